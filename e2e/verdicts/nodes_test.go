//go:build lab

package verdicts

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/e2e/lab"
)

// calm waits until a node has no taint, no pressure and no pod that an earlier scenario left running.
func (s scene) calm(t *testing.T) {
	t.Helper()
	lab.Eventually(t, func() error {
		node := lab.Node(t, s.node)
		pressed := slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
			return (c.Type == corev1.NodeReady) != (c.Status == corev1.ConditionTrue)
		})
		pods := lab.Run(t, "kubectl", "get", "pods", "--field-selector",
			"status.phase!=Failed,status.phase!=Succeeded,spec.nodeName="+s.node, "-o", "name")
		if pressed || len(node.Spec.Taints) > 0 || pods != "" {
			return fmt.Errorf("%s has the taints %v, the conditions %v and the pods %s",
				s.node, node.Spec.Taints, node.Status.Conditions, pods)
		}
		return nil
	})
}

// alone is a scenario that has its node to itself.
func alone(name, node string, run func(*testing.T, scene)) scenario {
	return scenario{name, node, func(t *testing.T, s scene) { s.calm(t); run(t, s) }}
}

func (s scene) taint(t *testing.T, taint string) {
	lab.Run(t, "kubectl", "taint", "node", s.node, taint)
	t.Cleanup(func() { lab.Run(t, "kubectl", "taint", "node", s.node, taint+"-") })
}

// crowdOut runs an innocent Job and a guilty one. The guilty pod's higher priority makes the kubelet take the other first.
func (s scene) crowdOut(t *testing.T, code api.ReasonCode, resource, script string, changes ...change) {
	innocent := s.job(t, s.pod(stubborn))
	awaitUp(t, innocent)
	culprit := s.also("hog")
	guilty := culprit.job(t, culprit.pod(script, append(changes, priority("high"))...))
	low := `^Evicted for node ` + resource + ` pressure\. This pod `
	r := lab.AwaitRecord(t, innocent, code, api.FaultNeighbor, low+`used .*; default/`+guilty.Name+` grew .*by \d`).Record
	if r.Retryable != api.RetryableTrue || r.Culprit.PodUID != guilty.UID {
		t.Errorf("got %+v", r)
	}
	lab.AwaitRecord(t, guilty, code, api.FaultWorkload, low+"grew")
	s.demandFreeRetry(t, innocent)
	culprit.demandNoRetry(t) // although its eviction set DisruptionTarget
}

// keepImage runs a pod that is never evicted, or the kubelet would collect the lab's only workload image.
func (s scene) keepImage(t *testing.T) {
	s.also("keeper").start(t, polite, priority("system-node-critical"))
}

var nodeScenarios = []scenario{
	alone("drained", "node2", func(t *testing.T, s scene) {
		pod := s.start(t, polite, unhurried)
		t.Cleanup(func() { lab.Run(t, "kubectl", "uncordon", s.node) })
		lab.Run(t, "kubectl", "drain", s.node, "--ignore-daemonsets", "--force", "--delete-emptydir-data")
		lab.AwaitRecord(t, pod, api.EvictedByAPI, api.FaultOperator,
			`^Evicted through the Eviction API while node node2 was cordoned, as in a drain\.$`)
	}),
	alone("consolidated", "node2", func(t *testing.T, s scene) {
		pod := s.start(t, polite, unhurried)
		s.taint(t, "karpenter.sh/disrupted:NoSchedule")
		evict(t, pod)
		lab.AwaitRecord(t, pod, api.EvictedByAPI, api.FaultOperator, `while karpenter was removing node node2\.$`)
	}),
	alone("tainted", "node2", func(t *testing.T, s scene) {
		pod := s.start(t, polite, unhurried)
		s.taint(t, "repair=now:NoExecute")
		lab.AwaitRecord(t, pod, api.TaintEviction, api.FaultOperator,
			`^Evicted because node node2 has the taint repair=now:NoExecute, which the pod does not tolerate\.$`)
	}),
	alone("disk", "node2", func(t *testing.T, s scene) {
		s.keepImage(t)
		s.crowdOut(t, api.DiskPressureEviction, "disk",
			`fallocate -l $(($(df -m /work | awk 'END {print $(NF-2)}') - 250))M /work/f; `+stubborn,
			work(corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}))
	}),
	alone("refused", "node2", func(t *testing.T, s scene) {
		s.keepImage(t)
		lab.SSH(t, s.node, `fallocate -l $(($(df -m --output=avail / | tail -n 1) - 250))M /ballast`)
		t.Cleanup(func() { lab.SSH(t, s.node, "rm /ballast") })
		lab.Run(t, "kubectl", "wait", "--for=condition=DiskPressure", "--timeout=5m", "node/"+s.node)
		pod := s.create(t, "true")
		lab.AwaitRecord(t, pod, api.AdmissionRejected, api.FaultNode,
			`refused to run this pod \(Evicted: The node had condition: \[DiskPressure\]\)\.$`)
	}),

	alone("memory", "node1", func(t *testing.T, s scene) {
		s.crowdOut(t, api.MemoryPressureEviction, "memory", "dd if=/dev/zero bs=400M count=1 | sleep 3600")
	}),
	alone("pids", "node1", func(t *testing.T, s scene) {
		before := strings.TrimSpace(lab.SSH(t, s.node,
			`sysctl -n kernel.threads-max; sysctl -qw kernel.threads-max=$(($(cut -d/ -f2 /proc/loadavg | cut -d' ' -f1) + 600))`))
		t.Cleanup(func() { lab.SSH(t, s.node, "sysctl -qw kernel.threads-max="+before) })
		s.crowdOut(t, api.PIDPressureEviction, "PID", "for i in $(seq 400); do sleep 3600 & done; wait")
	}),
	alone("node-oom", "node1", func(t *testing.T, s scene) {
		innocent := s.start(t, stubborn)
		lab.SSH(t, s.node, "mkdir -p /opt/oom")
		// The kernel spares a critical pod for as long as it can.
		guilty := s.also("hog").start(t,
			"touch /tmp/up; until [ -e /work/go ]; do sleep 1; done; exec dd if=/dev/zero of=/dev/null bs=700M count=1",
			hostFolder("/opt/oom"), priority("system-node-critical"))
		// The kubelet is paused, because its eviction would race with the kernel.
		lab.SSH(t, s.node, `pkill -STOP -x kubelet; touch /opt/oom/go
			until dmesg | grep -q 'Killed process .* (dd) total-vm:7'; do sleep 1; done; pkill -CONT -x kubelet`)
		lab.AwaitRecord(t, innocent, api.NodeOOM, api.FaultNeighbor,
			`the node ran out of memory, and the kernel killed process "sleep"\. It used .* of 5\d\d\S* MiB`)
		lab.AwaitRecord(t, guilty, api.NodeOOM, api.FaultWorkload,
			`killed process "dd"\. It used \d\S* MiB of .*, and had requested 0 bytes\.$`)
	}),
}

var hasRetryable = lab.Retryable(corev1.ConditionTrue)

// A kill from the host is the tightest race: the kubelet and the agent learn of it at the same moment. It sets no
// DisruptionTarget, so Epitaph's condition alone earns the free retry.
func testRace(t *testing.T) {
	const rounds = 20
	s := scene{"race", "node1"}
	s.calm(t)
	// Each index may fail once, so that a lost race neither ends the Job nor starts another pod.
	s.job(t, s.pod(stubborn), func(spec *batchv1.JobSpec) {
		spec.CompletionMode = new(batchv1.IndexedCompletion)
		spec.Completions = new(int32(rounds))
		spec.Parallelism = new(int32(1))
		spec.BackoffLimit = nil
		spec.BackoffLimitPerIndex = new(int32(0))
		spec.PodFailurePolicy = nil
	})
	// Without a version, the API server waits for its cache to catch up with etcd, and gives up if no pod changes meanwhile.
	changes, err := lab.Client.CoreV1().Pods("default").Watch(t.Context(), metav1.ListOptions{LabelSelector: "job-name=" + s.name, ResourceVersion: "0"})
	lab.Check(t, err)
	defer changes.Stop()
	killed := map[string]bool{}
	failed := map[string]bool{}
	won := 0
	for len(failed) < rounds {
		pod, ok := (<-changes.ResultChan()).Object.(*corev1.Pod)
		switch {
		case !ok:
			t.Fatal("the watch ended")
		case pod.Status.Phase == corev1.PodRunning && !killed[pod.Name]:
			killed[pod.Name] = true
			killFromHost(t, pod.Name)
		case pod.Status.Phase == corev1.PodFailed && !failed[pod.Name]:
			failed[pod.Name] = true
			if hasRetryable(pod) {
				won++
			}
		}
	}
	for name := range failed {
		lab.AwaitPod(t, name, hasRetryable)
	}
	t.Logf("the condition was there before the phase Failed in %d of %d kills", won, rounds)

	t.Log("with the kubelet held back until the condition is set, the Job's policy gives a free retry")
	s = s.also("won")
	pod := s.job(t, s.pod(stubborn))
	lab.AwaitPod(t, pod.Name, lab.InPhase(corev1.PodRunning))
	lab.SSH(t, s.node, "pkill -STOP -x kubelet")
	killFromHost(t, pod.Name)
	lab.AwaitPod(t, pod.Name, hasRetryable)
	lab.SSH(t, s.node, "pkill -CONT -x kubelet")
	s.demandFreeRetry(t, pod)
}

func testWithoutEBPF(t *testing.T) {
	lab.Run(t, "kubectl", "-n", lab.Namespace, "patch", "daemonset", "epitaph-agent", "--type=json", "-p",
		`[{"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": "--ebpf=false"}]`)
	var scenarios []scenario
	for _, node := range []string{"node1", "node2"} {
		lab.AwaitSource(t, node, "oom", "ok", "")
		scenarios = append(scenarios,
			dies("plain-oom-"+node, node, "exec "+hog, api.ContainerOOM, api.FaultWorkload,
				`memory limit of 32 MiB, and the kernel killed process "dd"\.$`, limit("memory", "32Mi")),
			dies("plain-exit-"+node, node, "exit 137", api.Unknown, api.FaultUnknown,
				`may have chosen or been made to\. No agent saw the end`))
	}
	play(t, "verdicts", 2, scenarios)
}

func testShutdown(t *testing.T) {
	s := scene{"shutdown", "node1"}
	lab.SSH(t, s.node, "until systemd-inhibit --list | grep -q kubelet; do sleep 1; done")
	pod := s.start(t, polite, unhurried)
	// The kubelet lets the shutdown go on once its pods have stopped, whether or not it has told the API server.
	lab.SSH(t, s.node, `systemd-run --quiet systemd-inhibit --what=shutdown --mode=delay --who=lab-test sleep infinity &&
		until systemd-inhibit --list | grep -q lab-test; do sleep 1; done && systemctl poweroff`)
	lab.AwaitRecord(t, pod, api.NodeShutdown, api.FaultNode, `^Stopped because node node1 was shutting down\.`)
}
