//go:build lab

package verdicts

import (
	"fmt"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/e2e/lab"
)

// TestEveryday needs a lab of its own. The day ends with the removal of node2.
func TestEveryday(t *testing.T) {
	// For the restarted kubelet. One that has not yet seen the label refuses the pod at once.
	kubectl(t, "label node node1 pool=batch")
	t.Run("an ordinary day", testOrdinaryDay)
	play(t, "deaths", 2, everydayScenarios)
	t.Run("a restarted kubelet", testRestartedKubelet)
	t.Run("gVisor", testGVisor)
}

func kubectl(t *testing.T, commandLine string, more ...string) string {
	t.Helper()
	return lab.Run(t, "kubectl", append(strings.Fields(commandLine), more...)...)
}

func startReplicas(t *testing.T, kind, name, node string) {
	t.Helper()
	lab.Apply(t, `{apiVersion: apps/v1, kind: `+kind+`, metadata: {name: `+name+`}, spec: {selector: {matchLabels: {job-name: `+name+`}}, template: {
  metadata: {labels: {job-name: `+name+`}}, spec: {nodeSelector: {kubernetes.io/hostname: `+node+`},
    containers: [{name: main, image: "`+lab.Image+`", command: [sh, -c, "`+polite+`"]}]}}}}`)
	kubectl(t, "rollout status --timeout=5m "+kind+"/"+name)
}

func awaitNoPods(t *testing.T, name string) {
	t.Helper()
	lab.Eventually(t, func() error {
		pods := kubectl(t, "get pods -o name -l job-name="+name)
		return lab.Unless(pods == "", "%s has the pods %s", name, pods)
	})
}

func awaitPlannedRestart(t *testing.T, pod *corev1.Pod, says string) {
	t.Helper()
	lab.AwaitPod(t, pod.Name, func(p *corev1.Pod) bool { return strings.Contains(p.Annotations[api.RestartReasonAnnotation], says) })
	if got := lab.Run(t, lab.Repo+"/bin/kubectl-epitaph", "why", pod.Name); !strings.Contains(got, "PlannedRestart") || !strings.Contains(got, says) {
		t.Errorf("why says %s", got)
	}
}

var ordinaryScenarios = []scenario{
	{"web", "node1", func(t *testing.T, s scene) {
		startReplicas(t, "Deployment", s.name, s.node)
		kubectl(t, "rollout restart deployment/web")
		kubectl(t, "rollout status --timeout=5m deployment/web")
		kubectl(t, "scale deployment/web --replicas=0")
		awaitNoPods(t, s.name)
	}},
	{"resized", "node2", func(t *testing.T, s scene) {
		pod := s.start(t, polite, always, unhurried, limit("memory", "64Mi"), func(p *corev1.Pod) {
			p.Spec.Containers[0].ResizePolicy = []corev1.ContainerResizePolicy{{ResourceName: "memory", RestartPolicy: corev1.RestartContainer}}
			p.Spec.Containers[0].ImagePullPolicy = corev1.PullNever
			p.OwnerReferences = ownerOf(t, s.name)
		})
		kubectl(t, "patch pod resized --subresource=resize -p",
			`{"spec": {"containers": [{"name": "main", "resources": {"limits": {"memory": "96Mi"}, "requests": {"memory": "96Mi"}}}]}}`)
		awaitPlannedRestart(t, pod, "in-place resize")
		awaitUp(t, pod)
		lab.SSH(t, s.node, "ctr -n k8s.io images tag "+lab.Image+" lab.local/busybox:2")
		kubectl(t, "set image pod/resized main=lab.local/busybox:2")
		awaitPlannedRestart(t, pod, "new image")
	}},
	{"paused", "node1", func(t *testing.T, s scene) {
		pod := s.job(t, s.pod(stubborn, func(p *corev1.Pod) { p.Spec.TerminationGracePeriodSeconds = new(int64(15)) }))
		awaitUp(t, pod)
		kubectl(t, "patch job paused -p", `{"spec": {"suspend": true}}`)
		kubectl(t, "wait --for=condition=Suspended --timeout=5m job/paused")
		kubectl(t, "patch job paused -p", `{"spec": {"suspend": false}}`) // while the pod is still stopping
		awaitUp(t, lab.AwaitJobPod(t, s.name, func(p *corev1.Pod) bool { return p.UID != pod.UID }))
		kubectl(t, "patch job paused -p", `{"spec": {"parallelism": 0}}`)
		awaitNoPods(t, s.name)
	}},
	{"finished", "node2", func(t *testing.T, s scene) {
		s.job(t, s.pod("exit 0"), func(spec *batchv1.JobSpec) { spec.TTLSecondsAfterFinished = new(int32(0)) })
		awaitNoPods(t, s.name)
	}},
}

// ownerOf stands for an operator's resource.
func ownerOf(t *testing.T, name string) []metav1.OwnerReference {
	uid := types.UID(kubectl(t, "create configmap -o jsonpath={.metadata.uid} "+name))
	return []metav1.OwnerReference{{APIVersion: "v1", Kind: "ConfigMap", Name: name, UID: uid, Controller: new(true)}}
}

func testOrdinaryDay(t *testing.T) {
	startReplicas(t, "DaemonSet", "daemon", "node2")
	play(t, "workloads", 2, ordinaryScenarios)

	t.Log("Epitaph is upgraded, and a rollout goes by while no aggregator runs")
	lab.Run(t, lab.Repo+"/scripts/lab", "poweroff", "aggregator")
	kubectl(t, "rollout restart daemonset/daemon")
	kubectl(t, "rollout status --timeout=5m daemonset/daemon")
	lab.Run(t, lab.Repo+"/scripts/lab", "boot", "aggregator")
	kubectl(t, "-n "+lab.Namespace+" rollout restart daemonset/epitaph-agent")
	kubectl(t, "-n "+lab.Namespace+" rollout status --timeout=5m daemonset/epitaph-agent")

	t.Log("a node is drained and rebooted, and then removed")
	kubectl(t, "drain node2 --ignore-daemonsets --timeout=5m")
	lab.Run(t, lab.Repo+"/scripts/lab", "ssh", "node2", "sync")
	lab.Run(t, lab.Repo+"/scripts/lab", "poweroff", "node2")
	lab.Run(t, lab.Repo+"/scripts/lab", "boot", "node2")
	lab.AwaitJobPod(t, "daemon", func(p *corev1.Pod) bool { return p.Annotations[api.RestartCodeAnnotation] == string(api.NodeRebooted) })
	lab.Run(t, lab.Repo+"/scripts/lab", "poweroff", "node2")
	kubectl(t, "delete node node2")
	awaitNoPods(t, "daemon")

	// This takes longer than any verdict waits for evidence.
	witness := scene{"witness", "node1"}.create(t, "sleep 12")
	lab.AwaitVerdict(t, witness.Name, api.Completed, "application", api.RetryableFalse, "exited by itself")
	for _, trace := range []string{
		kubectl(t, "get podepitaphs,nodeepitaphs -A -o wide"),
		kubectl(t, "get events -A --field-selector source=epitaph"),
	} {
		if trace != "" {
			t.Errorf("the day has left:\n%s", trace)
		}
	}
}

var everydayScenarios = []scenario{
	dies("pipe", "node1", "set -e -o pipefail; seq 1000000 | head -n 1", api.ApplicationError, api.FaultWorkload,
		`process "seq" wrote to a closed pipe or socket and died of SIGPIPE`),
	dies("parent", "node1", "sleep 3600 & sleep 1; kill -9 $!; wait $!", api.ApplicationError, api.FaultWorkload,
		`lost process "sleep" to SIGKILL from within the pod`),
	dies("sidecar-probe", "node1", stubborn, api.ProbeFailed, api.FaultWorkload, `^Container "proxy" failed its liveness probe,`,
		func(p *corev1.Pod) {
			p.Spec.InitContainers = []corev1.Container{container("proxy", stubborn)}
			p.Spec.InitContainers[0].RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
			p.Spec.InitContainers[0].LivenessProbe = failingProbe()
		}),
	{"sysctl", "node1", func(t *testing.T, s scene) {
		pod := s.job(t, s.pod("true", func(p *corev1.Pod) {
			p.Spec.SecurityContext = &corev1.PodSecurityContext{Sysctls: []corev1.Sysctl{{Name: "net.core.somaxconn", Value: "1024"}}}
		}))
		lab.AwaitRecord(t, pod, api.AdmissionRejected, api.FaultWorkload, "somaxconn")
		s.demandNoRetry(t)
	}},
	{"sandbox", "node1", func(t *testing.T, s scene) {
		pod := s.start(t, polite, unhurried)
		onNode(t, pod.Name, `kill -9 $(pgrep -o -P $(ps -o ppid= -p $pid))`)
		lab.AwaitRecord(t, pod, api.Killed, api.FaultOperator, `sandbox, its pause container, had died of SIGKILL from process "bash"`)
	}},
	{"shim", "node1", func(t *testing.T, s scene) {
		pod := s.start(t, stubborn)
		onNode(t, pod.Name, `kill -9 $(ps -o ppid= -p $pid)`)
		lab.AwaitRecord(t, pod, api.Killed, api.FaultNode, "its shim had died")
	}},
	{"oomd", "node1", func(t *testing.T, s scene) {
		pod := s.start(t, stubborn)
		onNode(t, pod.Name, `cp /bin/sh /tmp/earlyoom; /tmp/earlyoom -c "kill -9 $pid"`)
		lab.AwaitRecord(t, pod, api.NodeOOM, api.FaultUnknown, "killed by earlyoom, which does that when the node runs short of memory")
	}},
}

func testRestartedKubelet(t *testing.T) {
	s := scene{"misplaced", "node1"}
	pod := s.start(t, stubborn, func(p *corev1.Pod) {
		scheduled(p)
		p.Spec.NodeSelector["pool"] = "batch"
	})
	kubectl(t, "label node node1 pool-")
	lab.SSH(t, s.node, "pkill -x kubelet")
	lab.AwaitRecord(t, pod, api.AdmissionRejected, api.FaultNode, `started again, and refused this pod, which had been running \(NodeAffinity`)
}

// Debian has runsc, but not its shim. Under containerd's own, the kernel's side is real, but the container is never seen to
// end. So the test stops the kubelet, and writes the status that gVisor's shim leads to. It comes last for that reason.
func testGVisor(t *testing.T) {
	s := scene{"gvisor", "node1"}
	lab.Upload(t, s.node, "/usr/bin/runsc", "/opt/runsc")
	// This runsc takes a pod's network namespace for the node's on newer kernels.
	lab.SSH(t, s.node, `printf '%s\n' > /usr/bin/runsc '#!/bin/sh' 'exec /opt/runsc --network=none "$@"'; chmod +x /usr/bin/runsc
		printf '%s\n' >> /etc/containerd/config.toml '[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runsc]' \
			'runtime_type = "io.containerd.runc.v2"' 'options.BinaryName = "/usr/bin/runsc"'
		pkill -x containerd; while pgrep -x containerd; do sleep 1; done
		setsid containerd >> /var/log/containerd.log 2>&1 < /dev/null &`)
	lab.Apply(t, "{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: gvisor}, handler: runsc}")
	pod := s.create(t, "sleep 5; dd if=/dev/zero of=/dev/null bs=400M count=1", limit("memory", "128Mi"),
		func(p *corev1.Pod) { p.Spec.RuntimeClassName = new("gvisor") })
	lab.AwaitEvent(t, pod.Name, "ProcessOOMKilled")
	running := lab.AwaitPod(t, pod.Name, lab.InPhase(corev1.PodRunning)).Status.ContainerStatuses[0]
	lab.SSH(t, s.node, "pkill -STOP -x kubelet")
	killedAt := kubectl(t, "get events --field-selector reason=ProcessOOMKilled,involvedObject.name=gvisor -o jsonpath={.items[0].firstTimestamp}")
	kubectl(t, "patch pod gvisor --subresource=status --type=merge -p", fmt.Sprintf(`{"status": {"phase": "Failed", "containerStatuses": [{
		"name": "main", "containerID": %[1]q, "state": {"terminated": {
			"containerID": %[1]q, "exitCode": 128, "reason": "Error", "startedAt": %q, "finishedAt": %q}}}]}}`,
		running.ContainerID, running.State.Running.StartedAt.UTC().Format(time.RFC3339), killedAt))
	lab.AwaitRecord(t, pod, api.ContainerOOM, api.FaultWorkload, "memory limit of 128 MiB")
}
