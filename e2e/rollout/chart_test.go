//go:build lab

package rollout

import (
	"os"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/e2e/lab"
)

const values = `
namePrefix: acme-
clusterName: lab
components: {kind: true, notify: true, notify-last-words: true, evict-culprits: true, name-callers: true}
aggregator: {nodeSelector: {kubernetes.io/hostname: node2}, args: [--record-labels=team]}
notifier: {nodeSelector: {kubernetes.io/hostname: node2}, args: [--group-wait=1m]}
`

// newValues are those that the released chart lacks. Nothing listens at the proxy's address.
const newValues = `
commonLabels: {team: sre}
notifier: {env: [{name: HTTPS_PROXY, value: "http://127.0.0.1:1"}]}
`

// helm takes the chart as Flux delivers it, without any symlink.
func helm(t *testing.T, args ...string) {
	dir := t.TempDir()
	lab.Run(t, "cp", "-a", lab.Repo+"/deploy/chart", dir)
	lab.Run(t, "find", dir, "-type", "l", "-delete")
	write(t, dir+"/values.yaml", values)
	write(t, dir+"/new.yaml", newValues)
	lab.Run(t, "helm", append(args, "epitaph", dir+"/chart", "--namespace=ops", "-f", dir+"/values.yaml", "-f", dir+"/new.yaml", "--wait", "--timeout=10m")...)
}

// testUpgradeFromRelease installs the released chart and image, and leaves no release behind.
func testUpgradeFromRelease(t *testing.T) {
	previous := os.Getenv("EPITAPH_LAB_STATE") + "/previous"
	file := t.TempDir() + "/values.yaml"
	write(t, file, values)
	tag := lab.Run(t, "sh", "-c", "cat "+previous+"/bin/epitaph-* | sha256sum")[:12]
	lab.Run(t, "helm", "install", "epitaph", previous+"/deploy/chart", "--namespace=ops", "-f", file, "--set-string", "image.tag="+tag, "--wait", "--timeout=10m")
	lab.Run(t, "kubectl", "create", "namespace", "earlier")
	pod := lab.NewPod("before", "node1", "exit 3")
	pod.Namespace = "earlier"
	pod = lab.Create(t, pod)
	before := lab.Plugin(t, "why -n earlier before -o jsonpath={.items[0].record.reason}", 0, "code 3")
	lab.Run(t, "kubectl", "-n", pod.Namespace, "delete", "pod", pod.Name)

	helm(t, "upgrade")
	leaveOutFailedJobs(t)
	lab.Plugin(t, "status", 0, `^On a panic: +annotate`)
	lab.Plugin(t, "why -n earlier before", 0, regexp.QuoteMeta(strings.TrimSpace(before)))
	lab.Run(t, "kubectl", "-n", pod.Namespace, "delete", "pep", "--all")
	lab.Run(t, "helm", "uninstall", "epitaph", "--namespace=ops", "--wait", "--cascade=foreground")
}

func TestTheChart(t *testing.T) {
	t.Setenv("EPITAPH_NAMESPACE", "ops")
	lab.Run(t, "kubectl", "create", "namespace", "ops")
	lab.Run(t, "kubectl", "label", "namespace", "ops", "pod-security.kubernetes.io/enforce=privileged")
	r := startReceivers(t)
	inOrder(t,
		step{"an upgrade from the last release", testUpgradeFromRelease}, step{"a new install", func(t *testing.T) { helm(t, "install") }},
		step{"observing", testObserving}, step{"notifications", r.test}, step{"a team", testTeam}, step{"the report", testReport},
		step{"an upgrade", r.testUpgrade}, step{"removal", testRemoval})
}

func testObserving(t *testing.T) {
	lab.Plugin(t, "status", 0, `^On a panic: +annotate`, `^node1 .* proven by netconsole$`)
	lab.Plugin(t, "drill node1", 0, `would be heard`, `netconsole: a test has just arrived`, `the Node left as it is`,
		`With delete, the outcome would be Deleted`, `^ops +acme-epitaph-agent-\w+ +DaemonSet/acme-epitaph-agent +given its verdict`)
	lab.Plugin(t, "drill node2", 2, `would not be heard`, `Run a second aggregator`)
	lab.Plugin(t, "drill -l kubernetes.io/os=linux", 2, `^node1 +would be heard +the panic would be recorded`, `^node2 +would not be heard`)
	lab.Plugin(t, "drill -l pool=none", 1, "no Node matches")

	t.Log("a drill does not rest on an earlier test")
	const rule = " INPUT -p udp --dport 6666 -j DROP"
	lab.SSH(t, "node2", "iptables -I"+rule)
	lab.Plugin(t, "drill node1", 2, `an earlier test arrived, but not this one`)
	lab.SSH(t, "node2", "iptables -D"+rule)
	lab.Plugin(t, "drill node1", 0)

	t.Log("the policies and the webhook follow the prefix")
	lab.Create(t, lab.NewPod("guarded", "node1", "sleep 3600"))
	asAggregator := rest.CopyConfig(lab.Config)
	asAggregator.Impersonate.UserName = "system:serviceaccount:ops:acme-epitaph-aggregator"
	_, err := kubernetes.NewForConfigOrDie(asAggregator).CoreV1().Pods("default").Patch(t.Context(),
		"guarded", types.MergePatchType, []byte(`{"metadata": {"annotations": {"a": "b"}}}`), metav1.PatchOptions{}, "status")
	if err == nil || !strings.Contains(err.Error(), "Epitaph may change only its own annotations") {
		t.Errorf("got %v", err)
	}
	lab.Eventually(t, func() error {
		path := lab.Run(t, "kubectl", "get", "validatingwebhookconfiguration/acme-epitaph-name-callers", "-ojsonpath={.webhooks[0].clientConfig.service.path}")
		return lab.Unless(path != "", "the webhook has no path")
	})

	t.Log("an observer's remedy evicts nothing")
	lab.Apply(t, `{apiVersion: v1, kind: Pod, metadata: {name: hoarder}, spec: {nodeName: node1, terminationGracePeriodSeconds: 1,
  volumes: [{name: work, emptyDir: {sizeLimit: 25Mi}}], containers: [{name: main, image: "`+lab.Image+`", volumeMounts: [{name: work, mountPath: /work}],
    command: [sh, -c, 'exec 3> /work/f; rm /work/f; fallocate -l 34M /proc/self/fd/3; sleep 3600']}]}}`)
	lab.AwaitEvent(t, "hoarder", "RemedyDryRun")
	lab.AwaitPod(t, "hoarder", func(pod *corev1.Pod) bool {
		return pod.DeletionTimestamp == nil && pod.Status.Phase == corev1.PodRunning
	})
}

func testTeam(t *testing.T) {
	const team = " --as=ann --as-group=my-team"
	lab.Plugin(t, "disk"+team, 1, "the Role (acme-)?epitaph-operator", "team access")
	lab.Run(t, "kubectl", "apply", "-f", lab.Repo+"/deploy/examples/team.yaml")
	lab.Plugin(t, "disk"+team, 1, "the Role (acme-)?epitaph-connect")
	lab.Run(t, "kubectl", "-n", "ops", "create", "rolebinding", "my-team", "--role=acme-epitaph-connect", "--group=my-team")
	if got := lab.Plugin(t, "disk -o wide"+team, 0, `hoarder .* 136% of 25 MiB \(emptyDir/work\)`); strings.Contains(got, "acme-") {
		t.Error("it shows pods of another namespace")
	}
	lab.Plugin(t, "disk -A"+team, 1, "the Role acme-epitaph-operator")
	lab.Check(t, lab.Fails("forbidden", "kubectl", "--as=ann", "--as-group=my-team", "get", "--raw", "/api/v1/namespaces/ops/services/acme-epitaph-aggregator:grpc/proxy/"))

	t.Log("the metrics, which name other teams' workloads, are out of its reach")
	for service, refusal := range map[string]string{"acme-epitaph-tunnel": "NotFound", "acme-epitaph-tunnel:9471": "forbidden"} {
		metrics := "/api/v1/namespaces/ops/services/" + service + "/proxy/metrics"
		lab.Check(t, lab.Fails(refusal, "kubectl", "--as=ann", "--as-group=my-team", "get", "--raw", metrics))
	}

	watch := lab.Start(t, "kubectl", strings.Fields("epitaph watch"+team)...)
	watch.AwaitLog("Watching the namespace default")
	lab.Apply(t, `{apiVersion: v1, kind: Pod, metadata: {name: hog}, spec: {nodeName: node1, restartPolicy: Never, containers: [{name: main,
  image: "`+lab.Image+`", resources: {limits: {memory: 32Mi}}, command: [dd, if=/dev/zero, of=/dev/null, bs=64M]}]}}`)
	watch.AwaitLog(`(?s)containerExit +default/hog +OOM kill: .*podVerdict +default/hog +ContainerOOM`)

	t.Log("a sandbox is known as one, whatever its process is called")
	wide := lab.Start(t, "kubectl", "epitaph", "watch", "-o", "wide")
	wide.AwaitLog("Watching the namespace default")
	lab.Create(t, lab.NewPod("brief", "node1", "true"))
	wide.AwaitLog(`default/brief on node1 +The pod's sandbox ended`)
	if log := watch.Log(); strings.Count(log, "containerExit      default/hog") != 1 {
		t.Errorf("got %s", log)
	}
}

func testReport(t *testing.T) {
	lab.Plugin(t, "report", 0, `^5 deaths in the namespace default of lab`, `^ApplicationError +Workload +4 `, `^Job/export +3 `)
	document := lab.Browse(t, lab.Plugin(t, "report -A --since 1h --by-label team -o html", 0), "report.png")
	var shown strings.Builder
	for node := range document.Descendants() {
		shown.WriteString(node.Data + " ")
	}
	for _, want := range []string{"all namespaces of lab", "By 5 min", "By team", "Job/export", "ContainerOOM", "CPU hours lost"} {
		if !strings.Contains(shown.String(), want) {
			t.Errorf("the page lacks %s: %s", want, &shown)
		}
	}
}

func (r *receivers) testUpgrade(t *testing.T) {
	helm(t, "upgrade", "--set", "mode=delete")
	lab.Plugin(t, "status", 0, `^On a panic: +delete`, `^node1 .* proven by netconsole$`)
	lab.Plugin(t, "drill node1", 0, `the Node would be deleted`, `^default +guarded +Pod/guarded +failed and deleted`)
	lab.Panic(t, "node1")
	lab.AwaitOutcome(t, "node1", api.OutcomeDeleted)
	if got := r.alertmanager.Await(t, "node1"); got.Labels["code"] != string(api.NodeKernelPanic) || !strings.Contains(got.Annotations["description"], "Outcome: Deleted") {
		t.Errorf("got %+v", got)
	}
	r.demandOnce(t, "export")
}

func testRemoval(t *testing.T) {
	lab.Plugin(t, "uninstall", 0, "Every node is clean")
	lab.Run(t, "helm", "uninstall", "epitaph", "--namespace=ops", "--wait")
	const kinds = "daemonsets,deployments,services,configmaps,roles,clusterroles,clusterrolebindings,validatingadmissionpolicies,validatingwebhookconfigurations"
	if left := lab.Run(t, "kubectl", "get", kinds, "-A", "-l", "app.kubernetes.io/name=epitaph", "-oname"); left != "" {
		t.Errorf("it has left %s", left)
	}
	lab.Plugin(t, "why job/export", 0, "3 pods")
}
