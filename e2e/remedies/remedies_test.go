//go:build lab

// Package remedies runs both remedies on real kubelets. node1's disk fills, and node2 has the replicas.
package remedies

import (
	"fmt"
	"os"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/e2e/lab"
	"epitaph.dev/epitaph/internal/podstate"
)

const (
	idle = "trap 'exit 0' TERM; sleep 3600 & wait"
	// fill grows a file by an eightieth of its filesystem each second, until 4% are left.
	fill = `size=0; while set -- $(stat -f -c '%a %b %S' /work); [ $1 -gt $(($2 / 25)) ]; do
		step=$(($2 / 80 * $3)); fallocate -o $size -l $step /work/export.csv; size=$((size + step)); sleep 1; done; `
	// hide breaks a limit of 16 MiB where the kubelet cannot see it, once the test has opened the gate.
	hide = `until [ -e /gate/%s ]; do sleep 1; done; exec 3> /work/f; rm /work/f; fallocate -l 32M /proc/self/fd/3; `
)

func TestMain(m *testing.M) {
	lab.Connect()
	os.Exit(m.Run())
}

func TestRemedies(t *testing.T) {
	lab.Apply(t, "{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: high}, value: 1000}")
	keeper := lab.NewPod("keeper", "node1", idle) // it keeps the kubelet from collecting the lab's only workload image
	keeper.Spec.PriorityClassName = "system-node-critical"
	lab.Create(t, keeper)
	if !t.Run("the incident, with the remedy off", testOff) {
		return
	}
	lab.Run(t, lab.Repo+"/scripts/lab", "deploy", "overlay")
	t.Run("the incident, with the remedy on", testOn)
	t.Run("a budget", testBudget)
	t.Run("three replicas", testReplicas)
	t.Run("clean exits", testBackOff)
}

func spec(node, limit, script string) string {
	return fmt.Sprintf(`nodeName: %s, terminationGracePeriodSeconds: 1, automountServiceAccountToken: false,
  volumes: [{name: work, emptyDir: {sizeLimit: %s}}, {name: gate, hostPath: {path: /run/gate, type: DirectoryOrCreate}}],
  containers: [{name: main, image: "%s", command: [sh, -c, %q], volumeMounts: [{name: work, mountPath: /work}, {name: gate, mountPath: /gate}]}]`, node, limit, lab.Image, script)
}

// incident runs the export job among bystanders. The Job ignores every disruption, as Kubernetes' manual recommends.
func incident(t *testing.T, name string) (culprit *corev1.Pod, bystanders []*corev1.Pod) {
	lab.Run(t, "kubectl", "wait", "--for=condition=DiskPressure=false", "--timeout=5m", "node/node1")
	for _, service := range []string{"api", "shop"} {
		lab.Apply(t, `{apiVersion: v1, kind: Pod, metadata: {name: `+service+name+`}, spec: {`+spec("node1", "1Gi",
			"fallocate -l 8M /work/f; "+idle)+`}}`)
		bystanders = append(bystanders, lab.AwaitPod(t, service+name, lab.InPhase(corev1.PodRunning)))
	}
	lab.Apply(t, `{apiVersion: batch/v1, kind: Job, metadata: {name: export`+name+`}, spec: {backoffLimit: 0,
  podFailurePolicy: {rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]},
  template: {spec: {restartPolicy: Never, priorityClassName: high, `+spec("node1", "1Ti", fill+idle)+`}}}}`)
	t.Cleanup(func() { lab.Run(t, "kubectl", "delete", "job", "export"+name, "--cascade=foreground") })
	return lab.AwaitJobPod(t, "export"+name, func(*corev1.Pod) bool { return true }), bystanders
}

func testOff(t *testing.T) {
	_, bystanders := incident(t, "-off")
	for _, pod := range bystanders {
		lab.AwaitRecord(t, pod, api.DiskPressureEviction, api.FaultNeighbor, "default/export-off")
	}
}

func testOn(t *testing.T) {
	culprit, bystanders := incident(t, "-on")
	lab.AwaitRecord(t, culprit, api.Remedied, api.FaultWorkload,
		`^Evicted by Epitaph because emptyDir "work" grew by .* would have reached .* "export\.csv"`)
	lab.Run(t, "kubectl", "wait", "--for=condition=Failed", "--timeout=5m", "job/export-on")
	lab.Eventually(t, func() error {
		room := lab.Metric(t, "10.77.0.11:9472", `epitaph_agent_filesystem_headroom_bytes{filesystem="nodefs"}`)
		return lab.Unless(room > 1<<30, "node1 has %v bytes to spare", room)
	})
	// This outlasts the kubelet's next look at the disk, and a node under pressure would refuse it.
	lab.Create(t, lab.NewPod("admitted", "node1", "sleep 15"))
	lab.AwaitPod(t, "admitted", lab.InPhase(corev1.PodSucceeded))
	for _, pod := range bystanders {
		demandRunning(t, pod)
	}
}

func demandRunning(t *testing.T, pod *corev1.Pod) {
	t.Helper()
	if got := lab.Run(t, "kubectl", "get", "pod", pod.Name, "-o", "jsonpath={.status.phase}{.metadata.deletionTimestamp}{.metadata.annotations}"); got != "Running" {
		t.Errorf("%s is %s", pod.Name, got)
	}
}

func deploy(t *testing.T, name string, replicas int, annotations, script string) []corev1.Pod {
	lab.Apply(t, fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: %[1]s}, spec: {replicas: %[2]d, selector: {matchLabels: {app: %[1]s}},
  template: {metadata: {labels: {app: %[1]s}, annotations: {%[3]s}}, spec: {%[4]s}}}}`, name, replicas, annotations, spec("node2", "16Mi", script)))
	t.Cleanup(func() { lab.Run(t, "kubectl", "delete", "deployment", name) })
	var pods *corev1.PodList
	lab.Eventually(t, func() (err error) {
		pods, err = lab.Client.CoreV1().Pods("default").List(t.Context(), metav1.ListOptions{
			LabelSelector: "app=" + name, FieldSelector: "status.phase=Running",
		})
		return lab.Unless(err == nil && len(pods.Items) == replicas, "%s is not up: %v", name, err)
	})
	return pods.Items
}

func testBudget(t *testing.T) {
	pod := &deploy(t, "guarded", 1, "", fmt.Sprintf(hide, "guarded")+idle)[0]
	lab.Run(t, "kubectl", "create", "pdb", "guarded", "--selector=app=guarded", "--min-available=1")
	lab.SSH(t, "node2", "touch /run/gate/guarded")
	lab.Eventually(t, func() error {
		told := lab.OurEvents(t, pod.Name)
		return lab.Unless(len(slices.DeleteFunc(told, func(reason string) bool { return reason != "RemedyRefused" })) >= 3,
			"it was not refused three times")
	})
	demandRunning(t, pod)
	lab.Run(t, "kubectl", "delete", "pdb", "guarded")
	lab.AwaitRecord(t, pod, api.Remedied, api.FaultWorkload,
		`past its sizeLimit of 16 MiB.* Deleted files that were still open took 32 MiB`)
}

// Every replacement breaks the limit too.
func testReplicas(t *testing.T) {
	deploy(t, "three", 3, "", fmt.Sprintf(hide, "three")+idle)
	lab.Run(t, "kubectl", "rollout", "status", "deployment/three")
	changes, err := lab.Client.CoreV1().Pods("default").Watch(t.Context(), metav1.ListOptions{
		LabelSelector: "app=three", ResourceVersion: "0", TimeoutSeconds: new(int64(600)),
	})
	lab.Check(t, err)
	defer changes.Stop()
	up := map[types.UID]bool{}
	evicted := 0
	for change := range changes.ResultChan() {
		pod := change.Object.(*corev1.Pod)
		was := len(up)
		delete(up, pod.UID)
		if pod.DeletionTimestamp == nil && podstate.Condition(pod, corev1.PodReady).Status == corev1.ConditionTrue {
			up[pod.UID] = true
		}
		if len(up) == 3 && evicted == 0 {
			lab.SSH(t, "node2", "touch /run/gate/three")
		} else if len(up) < was && len(up) < 2 {
			t.Fatalf("only %d of three replicas are ready", len(up))
		}
		if change.Type == watch.Deleted && pod.Annotations[api.PodCodeAnnotation] == string(api.Remedied) {
			evicted++
			if evicted == 4 {
				return
			}
		}
	}
	t.Fatalf("only %d were evicted", evicted)
}

func testBackOff(t *testing.T) {
	const asks = api.MaxBackOffAnnotation + ": 10s"
	twin := &deploy(t, "twin", 1, "", "sleep 2")[0]
	crasher := &deploy(t, "crasher", 1, asks, "sleep 2; exit 1")[0]
	worker := &deploy(t, "worker", 1, asks, "sleep 2")[0]
	lab.AwaitRecord(t, worker, api.Remedied, api.FaultWorkload,
		`container "main" keeps exiting with code 0, and its back-off of 20 s is longer than its max-backoff of 10 s\.$`)
	lab.Run(t, "kubectl", "wait", "--for=create", "--timeout=5m", "pod", "-l", "app=worker")
	for _, pod := range []*corev1.Pod{twin, crasher} {
		lab.AwaitPod(t, pod.Name, func(p *corev1.Pod) bool {
			return p.Status.ContainerStatuses[0].RestartCount >= 4 && p.DeletionTimestamp == nil
		})
	}
}
