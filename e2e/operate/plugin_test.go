//go:build lab

package operate

import (
	"encoding/json"
	"os"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/e2e/lab"
)

func testStatus(t *testing.T) {
	operator := as(t, "operator", lab.Namespace, "--role=epitaph-operator")
	lab.Plugin(t, "status"+operator, 0, `1 of 1 ready`, `^On a panic: +taint`, `^node1 +v\S+ +17 ok +proven by netconsole$`,
		`^node2 .* netconsole unsupported +unsupported \(netconsole: local-aggregator, ebpf: \S+\)$`, `^Note: netconsole on node2`)
	lab.Plugin(t, "status node1 -o json", 0, `"healthy": true`)
	lab.Plugin(t, "status node9", 2, "If the Node was deleted")
	lab.SSH(t, "node1", "kill -STOP $(pidof epitaph-agent)")
	lab.Plugin(t, "status", 2, `^node1 +absent`, `^Problem: agent on node1`, `Remedy: +Check that the node is up`)
	lab.SSH(t, "node1", "kill -CONT $(pidof epitaph-agent)")
	lab.Plugin(t, "status", 0)
	lab.Plugin(t, "version", 0, `^kubectl-epitaph v`)
}

func testWhy(t *testing.T) {
	lab.Apply(t, `{apiVersion: batch/v1, kind: CronJob, metadata: {name: nightly}, spec: {schedule: "@yearly", jobTemplate: {spec: {
  completionMode: Indexed, completions: 3, parallelism: 3, backoffLimitPerIndex: 0, template: {metadata: {labels: {app: export}}, spec: {
    nodeName: node1, restartPolicy: Never, containers: [{name: main, image: "`+lab.Image+`", resources: {limits: {memory: 32Mi}},
      command: [sh, -c, '[ $JOB_COMPLETION_INDEX = 0 ] && exit 3; exec dd if=/dev/zero of=/dev/null bs=64M']}]}}}}}}`)
	lab.Run(t, "kubectl", "create", "job", "export", "--from=cronjob/nightly")
	lab.Create(t, lab.NewPod("fine", "node2", "true"))
	lab.Create(t, lab.NewPod("escaping", "node2", `printf '\033[2J' > /proc/self/comm; `+lab.Overflow))
	lab.Create(t, lab.NewPod("drained", "node2", "trap 'exit 0' TERM; sleep 3600 & wait"))
	lab.AwaitPod(t, "drained", lab.InPhase(corev1.PodRunning))
	viewer := as(t, "viewer", "default", "--clusterrole=view")

	lab.Plugin(t, "why drained --exit-code"+viewer, 4, "is Running, and has not died")
	lab.Run(t, "kubectl", "delete", "pod", "drained")
	lab.Plugin(t, "why drained --exit-code"+viewer, 0, `^Pod default/drained: Deleted`, `Retryable: +true`, `To change: +\w`, `Timeline:`,
		`deletion was asked for`)
	lab.Plugin(t, "why pod/escaping -o wide --exit-code"+viewer, 3, `process "\\x1b\[2J" died of SIGSEGV`, `^main .* 139 +SIGSEGV +Crashed`)
	lab.Plugin(t, "why fine"+viewer, 0, `^Pod default/fine: Completed`)
	lab.Plugin(t, "why job/export --exit-code"+viewer, 2, `\AJob export failed`, `^Job export: 3 pods`,
		`(?s)ContainerOOM: 2 pods.*To change: [^\n]*limit`, `^ApplicationError: 1 pod,`)
	lab.Run(t, "kubectl", "delete", "job", "export", "--cascade=foreground")
	for _, subject := range []string{"jobs.batch/export", "cj/nightly", "-l app=export", "node/node1"} {
		lab.Plugin(t, "why "+subject+viewer, 0, `: 3 pods with`, `^ContainerOOM: 2 pods`)
	}
	lab.Plugin(t, "why nobody"+viewer, 1, "there is no pod nobody in the namespace default", "try -A")
	lab.Plugin(t, "why deploy/nobody"+viewer, 1, "found no Deployment nobody")

	lab.Plugin(t, "list"+viewer, 0, `^POD +CODE +FAULT +RETRYABLE +OWNER +AGE +ERROR$`,
		`^export-0-\w+ +ApplicationError +Workload +unknown +CronJob/nightly`)
	lab.Plugin(t, "list -A -o wide --node node2 --since 1h --context lab", 0, `^default +escaping +Crashed .* node2 +Container`)
	lab.Plugin(t, "list --since 2100-01-01T00:00:00Z", 0, "No deaths found")
	lab.Plugin(t, "list -o yaml --code crashed", 0, `^kind: List`, `kind: PodEpitaph`)
	var listed api.PodEpitaphList
	if err := json.Unmarshal([]byte(lab.Plugin(t, "list -o json --owner job/export --code ContainerOOM"+viewer, 0)), &listed); err != nil || len(listed.Items) != 2 {
		t.Errorf("got %+v and %v", listed, err)
	}

	for _, name := range []string{"pep", "epitaph"} {
		if got := lab.Run(t, "kubectl", "get", name); !strings.Contains(got, "escaping") {
			t.Errorf("kubectl get %s has %s", name, got)
		}
	}

	lab.Plugin(t, "list -n kube-system"+viewer, 1, `ask an administrator for the role "view" in the namespace kube-system`)
	lab.Plugin(t, "panics"+viewer, 1, "the ClusterRole epitaph-watcher")
	lab.Plugin(t, "watch"+viewer, 1, "the Role epitaph-operator", "kubectl get podepitaphs --watch")
	lab.Plugin(t, "audit"+viewer, 0, "Not every peak could be read", `^default CronJob/nightly: it fails if a node dies`)
	if got := lab.Run(t, "kubectl", "__complete", "epitaph", "why", ""); !strings.Contains(got, "\nescaping\n") {
		t.Errorf("kubectl completes %q", got)
	}
}

func testDiskAndAudit(t *testing.T) {
	lab.Apply(t, `{apiVersion: apps/v1, kind: Deployment, metadata: {name: hoarder}, spec: {selector: {matchLabels: {app: hoarder}},
  template: {metadata: {labels: {app: hoarder}}, spec: {nodeName: node1, terminationGracePeriodSeconds: 1, volumes: [{name: work, emptyDir: {}}],
    containers: [{name: main, image: "`+lab.Image+`", volumeMounts: [{name: work, mountPath: /work}], command: [sh, -c, 'fallocate -l 200M /work/f; sleep 3600']}]}}}}`)
	lab.Plugin(t, "disk node1", 0, `^node1 +nodefs +ephemeral-storage +\d+% +[\d.]+ [MG]iB( \+\S+ \S+/s)? +[\d.]+ [MG]iB +[\d.]+ MiB`,
		`^default +hoarder-\S+ +200(\.\d)? MiB +[\d.]+ MiB/s +- +- +1 +emptyDir/work$`)
	lab.Plugin(t, "disk", 0, `^node2 +nodefs`, `^node1 +default +hoarder`)
	lab.Plugin(t, "disk node1 -o json -n default", 0, `"evictionRank": 1`)
	lab.Plugin(t, "disk node9", 1, "there is no such Node")

	found := lab.Plugin(t, "audit", 0, `Deployment/hoarder: emptyDir "work" has no sizeLimit\n.*sizeLimit: 448Mi, for a peak of 200 MiB`,
		`Deployment/hoarder: container "main" requests no .*\n.*256Mi, for a peak of 200(\.\d)? MiB`, `^default: no LimitRange`)
	for _, fix := range regexp.MustCompile(`(?m)^ +((?:kubectl|echo) .*)$`).FindAllStringSubmatch(found, -1) {
		lab.Run(t, "sh", "-c", fix[1])
	}
	lab.Plugin(t, "audit", 0, `Found 1 risk in`, "it fails if a node dies")
	lab.Plugin(t, "audit -A -o json", 0, `"check": "job-node-death"`)
	lab.Plugin(t, "audit --exit-code", 2)
	lab.Plugin(t, "audit --exit-code --check storage-request,limit-range", 0, "Found 0 risks")

	lab.Tool(t, "disk", `{"node": "node1"}`, `"outsidePods":\d+`, `"name":"hoarder-`)
	lab.Tool(t, "audit", `{}`, `"check":"job-node-death"`)
	lab.Tool(t, "status", `{}`, `"healthy":true`)
}

func testPause(t *testing.T) {
	lab.Plugin(t, "pause --epitaph-namespace default", 1, "not installed in the namespace default")
	operator := as(t, "pauser", lab.Namespace, "--role=epitaph-operator")
	for range 2 {
		lab.Plugin(t, "pause"+operator, 0, "is paused")
	}
	lab.Plugin(t, "status", 0, `Actions: +paused`)
	for range 2 {
		lab.Plugin(t, "resume"+operator, 0, "acts again")
	}
	lab.Plugin(t, "status", 0, `Actions: +not paused`)
}

func testUninstall(t *testing.T) {
	traces := func() string {
		return lab.SSH(t, "node1", "mountpoint -q /sys/kernel/config || mount -t configfs none /sys/kernel/config; find /sys/kernel/config/netconsole /var/lib/epitaph -mindepth 1 -maxdepth 1")
	}
	lab.Create(t, lab.NewPod("marked", "node1", "sleep 3600"))
	lab.AwaitPod(t, "marked", lab.InPhase(corev1.PodRunning))
	lab.Run(t, "kubectl", "patch", "pod", "marked", "--subresource=status", "-p",
		`{"status": {"conditions": [{"type": "epitaph.dev/Retryable", "status": "True", "reason": "NodeSilent"}]}}`)
	lab.Plugin(t, "uninstall --dry-run", 0, `default/marked \(dry run\)`)
	if before := traces(); !strings.Contains(before, "netconsole/epitaph") || !strings.Contains(before, "spool") {
		t.Fatalf("node1 has %q", before)
	}
	lab.Plugin(t, "uninstall", 0, "Every node is clean")
	if after := traces(); after != "" {
		t.Errorf("node1 still has %q", after)
	}
	lab.AwaitPod(t, "marked", lab.Retryable(""))
	lab.Plugin(t, "status", 2, "no aggregator is ready")

	lab.Run(t, "kubectl", "apply", "-k", os.Getenv("EPITAPH_LAB_STATE")+"/kustomization")
	lab.Plugin(t, "status", 0, `^node1 .* proven by netconsole$`)
}

func testPanic(t *testing.T) {
	lab.Panic(t, "node1")
	record := lab.AwaitOutcome(t, "node1", api.OutcomeTainted).Record
	lab.Plugin(t, "panics", 0, `^`+regexp.QuoteMeta(record.Signature)+` +6\.12\.\S+ +NodeKernelPanic +1 +\w+ +node1 +sysrq triggered crash`)
	lab.Plugin(t, "why node/node1", 0, `1 death of its own`, `Outcome: +Tainted`, `^NodeKernelPanic: \d pods`)
	lab.Plugin(t, "why marked --exit-code", 0, `kernel of node node1 panicked`)
	lab.Check(t, os.WriteFile(os.Getenv("EPITAPH_LAB_STATE")+"/kernel.txt", []byte(record.KernelLog), 0o600))
	lab.Plugin(t, "kernel-log "+os.Getenv("EPITAPH_LAB_STATE")+"/kernel.txt", 0, regexp.QuoteMeta(record.Signature))

	lab.Apply(t, `{apiVersion: epitaph.dev/v1alpha1, kind: NodeEpitaph, metadata: {name: earlier}, record: {nodeName: node2, nodeUID: earlier, bootID: b,
  time: "2026-01-01T00:00:00Z", reasonCode: NodeKernelPanic, reason: x, proof: Userdata, podCount: 0, outcome: Deleted, nodeLabels: {pool: batch}}}`)
	lab.Plugin(t, "restore node2", 0, "restored the label pool=batch")

	lab.Plugin(t, "uninstall --timeout=90s", 2, "Removed Epitaph's taint from node1", `Could not reach 1 node\..*\n  node1$`)
	if taints := lab.Run(t, "kubectl", "get", "node", "node1", "-o", "jsonpath={.spec.taints}"); strings.Contains(taints, "epitaph") {
		t.Errorf("node1 has %s", taints)
	}
}

func testNotInstalled(t *testing.T) {
	lab.Run(t, "kubectl", "delete", "-k", lab.Repo+"/deploy/base", "--wait=false")
	for _, commandLine := range []string{"list", "why x --kubeconfig=" + lab.Kubeconfig(t, "default", "viewer"), "status", "disk", "uninstall"} {
		lab.Plugin(t, commandLine, 1, "install it with: kubectl apply")
	}
}
