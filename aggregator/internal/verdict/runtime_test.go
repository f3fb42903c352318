package verdict

import (
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	api "epitaph.dev/epitaph/api/v1alpha1"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

func exitOf(id string, second int64, exit string) piece {
	parsed := &epitaphv1.ContainerExit{}
	if err := prototext.Unmarshal([]byte(exit), parsed); err != nil {
		panic(err)
	}
	return func(e *evidence.Evidence) { addExit(e, id, parsed, second) }
}

func notStarted(message string) *corev1.Pod {
	return failedPod(128, reason("StartError"), func(p *corev1.Pod) {
		p.Status.ContainerStatuses[0].State.Terminated.Message = "failed to create containerd task: " + message
	})
}

func neverRan(p *corev1.Pod) { p.Status.ContainerStatuses[0] = corev1.ContainerStatus{Name: "main"} }

func underGVisor(p *corev1.Pod) {
	p.Spec.RuntimeClassName = new("gvisor")
	p.Status.ContainerStatuses[0].State.Terminated.StartedAt = metav1.Unix(50, 0)
}

func asSidecar(p *corev1.Pod) {
	p.Spec.InitContainers, p.Spec.Containers = p.Spec.Containers, nil
	p.Status.InitContainerStatuses, p.Status.ContainerStatuses = p.Status.ContainerStatuses, nil
	p.Spec.InitContainers[0].RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
}

func sentBy(name string) string {
	return `exit_code: 137 lifetime {seconds: 90} fatal_signal {number: 9 origin: ORIGIN_OUTSIDE sender {name: "` + name + `"}}`
}

func deathsOnTheNode() map[string]death {
	const workload, ofNode, unknown = api.FaultWorkload, api.FaultNode, api.FaultUnknown
	const stoppedAfter50 = stopped + " lifetime {seconds: 50}"
	const podOOM = `exit_code: 137 lifetime {seconds: 90} fatal_signal {number: 9 oom_kill {scope: OOM_SCOPE_POD limit_bytes: 67108864}}`
	const forbidden = `Pod was rejected: forbidden sysctl: "net.core.somaxconn" not allowlisted`
	running := func(image string) piece {
		return func(e *evidence.Evidence) {
			e.Node = &corev1.Node{Status: corev1.NodeStatus{NodeInfo: corev1.NodeSystemInfo{OSImage: image}}}
		}
	}
	return map[string]death{
		"a forbidden sysctl": {failedPod(0, neverRan, status("SysctlForbidden", forbidden)), "", nil, api.AdmissionRejected, workload, "somaxconn"},
		"no room":            {failedPod(0, neverRan, status("OutOfcpu", "Pod was rejected: no room")), "", nil, api.AdmissionRejected, ofNode, "refused to run"},
		"a sysctl that a restarted kubelet forbids": {failedPod(1, status("SysctlForbidden", forbidden)), stopped, nil,
			api.AdmissionRejected, ofNode, "which had been running"},
		"a rejection that only its Event shows": {failedPod(1), stopped,
			[]piece{event("NodeAffinity", "kubelet", "Predicate NodeAffinity failed", 99)}, api.AdmissionRejected, ofNode, "NodeAffinity"},

		"a cancelled start":  {notStarted("failed to create shim task: context canceled"), "", nil, api.StartError, ofNode, "node's runtime"},
		"a start timed out":  {notStarted("context deadline exceeded"), "", nil, api.StartError, ofNode, "node's runtime"},
		"a command so named": {notStarted(`unable to start container process: exec: "context canceled": not found`), "", nil, api.StartError, workload, ""},
		"a new start error":  {notStarted("the moon is full"), "", nil, api.StartError, unknown, "that Epitaph does not know"},

		"systemd-oomd":          {failedPod(137), sentBy("systemd-oomd"), nil, api.NodeOOM, unknown, "killed by systemd-oomd, which does that when the node runs short of memory"},
		"earlyoom's SIGTERM":    {failedPod(1), strings.Replace(stopped, "runc", "earlyoom", 1), []piece{share("memory", 800, 1)}, api.NodeOOM, workload, "held 800 MiB"},
		"Talos":                 {failedPod(137), sentBy("init"), []piece{running("Talos (v1.12.0)")}, api.NodeOOM, unknown, "killed by Talos"},
		"another system's init": {failedPod(137), sentBy("init"), []piece{running("Alpine")}, api.Killed, api.FaultOperator, ""},

		"a sidecar's probe": {failedPod(137, probed, restarted, asSidecar), killedLate,
			[]piece{event("Killing", "kubelet", "Init container main failed liveness probe", 70)}, api.ProbeFailed, workload, "liveness probe"},
		"SIGPIPE in a pipeline": {failedPod(141), `exit_code: 141 child_death {signal: 13 process {name: "seq"}}`, nil,
			api.ApplicationError, workload, `process "seq" wrote to a closed pipe or socket and died of SIGPIPE`},
		"SIGPIPE": {failedPod(141), `exit_code: 141 fatal_signal {number: 13 origin: ORIGIN_CONTAINER}`, nil, api.ApplicationError, workload, "closed pipe"},
		"routine: one container stops another": {failedPod(0, succeeded), `stop_signal {number: 15 origin: ORIGIN_POD}`, nil,
			api.Completed, api.FaultNone, "another of the pod's containers"},

		"a killed shim":             {failedPod(255), sentBy("runc") + " orphaned: true", nil, api.Killed, ofNode, "its shim had died"},
		"an orphan's own failure":   {failedPod(1), "exit_code: 1 orphaned: true", nil, api.ApplicationError, workload, "by itself"},
		"a killed sandbox":          {failedPod(1), stoppedAfter50, []piece{exitOf("pause", 98, sentBy("bash"))}, api.Killed, api.FaultOperator, `sandbox, its pause container, had died of SIGKILL from process "bash"`},
		"a sandbox that exits":      {failedPod(1), stoppedAfter50, []piece{exitOf("pause", 98, "exit_code: 2 lifetime {seconds: 90}")}, api.Killed, ofNode, "with code 2"},
		"a sandbox that is told to": {failedPod(1), stoppedAfter50, []piece{exitOf("pause", 101, sentBy("runc"))}, api.Unknown, unknown, "for no reason"},
		"a container that began later is no sandbox": {failedPod(1), stoppedAfter50,
			[]piece{exitOf("debugger", 98, "exit_code: 2 lifetime {seconds: 10}")}, api.Unknown, unknown, "for no reason"},

		"an OOM kill under gVisor": {failedPod(128, underGVisor), "", []piece{exitOf("pause", 99, podOOM)}, api.ContainerOOM, workload, "limit of 64 MiB"},
		"128 under gVisor":         {failedPod(128, underGVisor), "", nil, api.Unknown, unknown, "gVisor"},
		"an error under gVisor":    {failedPod(1, underGVisor), "", []piece{exitOf("pause", 99, podOOM)}, api.ApplicationError, workload, "code 1"},
	}
}

func TestARebootExplainsARejection(t *testing.T) {
	pod := failedPod(255, reason("Unknown"), status("UnexpectedAdmissionError", "Pod was rejected: no healthy devices"))
	e := evidence.Evidence{Death: &api.NodeRecord{ReasonCode: api.NodeRebooted}, Lost: api.LostPod{Containers: []string{"id"}}}
	if v, _ := judge(pod, e); v.Code != api.NodeRebooted || !strings.Contains(v.Reason, "no healthy devices") {
		t.Errorf("got %+v", v)
	}
}
