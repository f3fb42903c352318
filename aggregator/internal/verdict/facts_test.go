package verdict

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

type wanted struct {
	code             api.ReasonCode
	fault            api.Fault
	sentence, advice string // the sentence's end, and a part of the advice
}

func (w wanted) demand(t *testing.T, name string, v Verdict) {
	t.Helper()
	if v.Code != w.code || v.Fault != w.fault || !strings.HasSuffix(v.Reason, w.sentence) || !strings.Contains(v.Advice, w.advice) {
		t.Errorf("%s: got %s, %s, %q and %q, want %+v", name, v.Code, v.Fault, v.Reason, v.Advice, w)
	}
}

type factCase struct {
	pod  *corev1.Pod
	exit string
	wanted
}

func factCases() map[string]factCase {
	const (
		own      = api.FaultWorkload
		failed   = api.ApplicationError
		plain    = "with code 1, after 0 ms."
		hit      = `exit_code: 1 facts {limit {process: "dd" milliseconds_before: 20 `
		fault    = `exit_code: 1 facts {node_fault {milliseconds_before: 20 `
		runtime  = `exit_code: 1 facts {limit {process: "runc:[2:INIT]" main: true subject: "/app" `
		segfault = `exit_code: 139 fatal_signal {number: 11 origin: ORIGIN_KERNEL} `
		crash    = `child_crash {signal: 7 process {name: "loader"} `
		stop     = `exit_code: 137 fatal_signal {number: 9 origin: ORIGIN_OUTSIDE sender {name: "runc"}} ` +
			`stop_signal {number: 15 origin: ORIGIN_OUTSIDE sender {name: "runc"} before_exit {seconds: 2} `
	)
	sidecar := func(second int64, why string) change {
		return func(p *corev1.Pod) {
			sidecarFailedFirst(p)
			p.Status.InitContainerStatuses[0].LastTerminationState = ended("earlier", 137, second)
			p.Status.InitContainerStatuses[0].LastTerminationState.Terminated.Reason = why
		}
	}
	succeeded := func(p *corev1.Pod) { p.Status.Phase = corev1.PodSucceeded }
	return map[string]factCase{
		"/dev/shm": {failedPod(1), hit + `kind: "NoSpace" limit: 67108864 mount {kind: "shm"}}}`,
			wanted{failed, own, `Process "dd" ran out of space on /dev/shm, which has 64 MiB, 20 ms before the end.`, "more than 64 MiB"}},
		"the node's disk": {failedPod(1), hit + `kind: "NoSpace" mount {kind: "node" name: "/"}}}`,
			wanted{failed, api.FaultUnknown, "the node's filesystem at /, 20 ms before the end.", "epitaph disk"}},
		"a quota":             {failedPod(1), hit + `kind: "Quota" mount {kind: "volume" name: "pv"}}}`, wanted{failed, own, `on volume "pv", 20 ms before the end.`, "quota"}},
		"the pod's processes": {failedPod(1), hit + `kind: "Processes" limit: 20}}`, wanted{failed, own, "20 processes and threads, 20 ms before the end.", "from 20"}},
		"the node's":          {failedPod(1), hit + `kind: "Processes"}}`, wanted{failed, api.FaultUnknown, "the end.", "podPidsLimit"}},
		"a newer agent's":     {failedPod(1), hit + `kind: "Luck"}}`, wanted{failed, own, plain, "last words"}},
		"a hard CPU limit": {failedPod(137), `exit_code: 137 fatal_signal {number: 9 origin: ORIGIN_KERNEL} facts {limit {kind: "CPUTime" limit: 5}}`,
			wanted{failed, own, "5 s of CPU time, 0 ms before the end.", "ulimit -t"}},
		"another machine": {failedPod(1), runtime + `kind: "Architecture" needs: "arm64" has: "amd64"}}`,
			wanted{api.StartError, own, "could not be started: /app is built for the architecture arm64, and the node is amd64.", "arch=arm64"}},
		"Windows line ends":     {failedPod(1), runtime + `kind: "Interpreter" needs: "/bin/sh\\x0d"}}`, wanted{api.StartError, own, "cannot run.", "Windows"}},
		"a script's later exec": {failedPod(1), hit + `kind: "Architecture" main: true}}`, wanted{failed, own, "the end.", "Build the image"}},

		"a child's crash": {failedPod(1), `exit_code: 1 ` + crash + `} facts {crash {file: "libx.so" offset: 31 symbol: "load"}}`,
			wanted{failed, own, `"loader" had crashed with SIGBUS, 0 ms before. The crash was at libx.so+0x1f, in load.`, "Start with the crash"}},
		"one long before": {failedPod(1), `exit_code: 1 ` + crash + `before_exit {seconds: 600}} facts {crash {file: "x"}}`, wanted{failed, own, plain, "last words"}},
		"one in a success": {failedPod(0, succeeded), crash + `before_exit {seconds: 600}}`,
			wanted{api.Completed, api.FaultNone, `code 0, but its process "loader" had crashed with SIGBUS.`, "pipefail"}},
		"a child's OOM kill":     {failedPod(1), `exit_code: 1 child_oom {before_exit {seconds: 8}}`, wanted{failed, own, "lack of memory, 8 s before.", "memory"}},
		"a sidecar's":            {failedPod(1, sidecar(97, "OOMKilled")), `exit_code: 1`, wanted{failed, own, `"proxy" had been killed for lack of memory, 3 s before.`, `"proxy"`}},
		"a sidecar's, long ago":  {failedPod(1, sidecar(20, "OOMKilled")), `exit_code: 1`, wanted{failed, own, plain, "last words"}},
		"a sidecar's, after":     {failedPod(1, sidecar(103, "OOMKilled")), `exit_code: 1`, wanted{failed, own, plain, "last words"}},
		"a sidecar's plain exit": {failedPod(1, sidecar(97, "Error")), `exit_code: 1`, wanted{failed, own, plain, "last words"}},
		"no handler": {failedPod(137, deleting), stop + `ignored: true}`,
			wanted{api.Deleted, api.FaultOperator, `"app" has no handler for SIGTERM, so the kernel dropped that.`, "tini"}},
		"a slow handler": {failedPod(137, deleting, preStop), stop + `}`, wanted{api.Deleted, api.FaultOperator, "2 s after SIGTERM.", "Nothing"}},

		"a GPU's fault": {failedPod(1), fault + `cause: "gpu-fault" kind: "xid-48" device: "3b" tie: "process"}}`,
			wanted{failed, api.FaultNode, "a GPU fault (Xid 48) on 3b under its process, 20 ms before.", "Retry"}},
		"the program's Xid": {failedPod(1), fault + `cause: "gpu-fault" kind: "xid-31" tie: "process"}}`, wanted{failed, own, "(Xid 31), 20 ms before.", "program"}},
		"a disk's":          {failedPod(1), fault + `cause: "io-error" device: "sdb" tie: "volume"}}`, wanted{failed, api.FaultNode, "its volumes, 20 ms before.", "Retry"}},
		"a coincidence":     {failedPod(1), fault + `cause: "conntrack-full"}}`, wanted{failed, own, "nothing ties that to this pod.", "last words"}},
		"a crash, long after a drop": {failedPod(139), segfault + `facts {node_fault {cause: "conntrack-full" tie: "packets" milliseconds_before: 59000}}`,
			wanted{api.Crashed, own, "dropped its packets 59 s before.", "has a bug"}},
		"a memory error's SIGBUS": {failedPod(135), `exit_code: 135 fatal_signal {number: 7 origin: ORIGIN_KERNEL} facts {node_fault {cause: "machine-check" tie: "process"}}`,
			wanted{api.Crashed, api.FaultNode, "a memory error under its process, 0 ms before.", "Retry"}},
		"a crash beside a memory error": {failedPod(139), segfault + `facts {node_fault {cause: "machine-check" tie: "process"}}`,
			wanted{api.Crashed, own, "0 ms before.", "has a bug"}},
		"a GPU that wants a reset": {failedPod(1), fault + `cause: "gpu-fault" kind: "xid-109" tie: "process"}}`, wanted{failed, api.FaultNode, "20 ms before.", "Retry"}},
		"the program's Xid 32":     {failedPod(1), fault + `cause: "gpu-fault" kind: "xid-32" tie: "process"}}`, wanted{failed, own, "(Xid 32), 20 ms before.", "program"}},
		"a GPU's clean-up":         {failedPod(1), fault + `cause: "gpu-fault" kind: "xid-45" tie: "process"}}`, wanted{failed, own, "20 ms before.", "last words"}},
		"a success anyway": {failedPod(0, succeeded), `facts {node_fault {cause: "io-error" tie: "volume"}}`,
			wanted{api.Completed, api.FaultNone, "code 0, after 0 ms.", "Nothing"}},
	}
}

func TestFactsBehindAFailure(t *testing.T) {
	for name, c := range factCases() {
		v, _ := judge(c.pod, evidenceOf(t, c.exit))
		c.demand(t, name, v)
		if free := v.Retryable == api.RetryableTrue; free != (c.fault == api.FaultNode || c.fault == api.FaultOperator) {
			t.Errorf("%s: retryable is %s", name, v.Retryable)
		}
	}
}

func TestASidecarsRunThatTheStatusHasDropped(t *testing.T) {
	e := evidenceOf(t, `exit_code: 1 lifetime {seconds: 9}`)
	e.Exits["earlier"] = evidenceOf(t, `container: "proxy" exit_code: 139 fatal_signal {number: 11}`).Exits["id"]
	for ended, end := range map[int64]string{96: `"proxy" had crashed with SIGSEGV, 4 s before.`, 80: "after 9 s."} {
		e.ExitTimes = map[string]time.Time{"id": time.Unix(100, 0), "earlier": time.Unix(ended, 0)}
		v, _ := judge(failedPod(1, sidecarFailedFirst), e)
		wanted{api.ApplicationError, api.FaultWorkload, end, ""}.demand(t, end, v)
	}
}

func TestTheStoryOfAnOOMKill(t *testing.T) {
	const kill = `exit_code: 137 lifetime {seconds: 3} fatal_signal {number: 9 oom_kill {scope: OOM_SCOPE_CONTAINER}} facts {memory {limit_bytes: 67108864 `
	for name, c := range map[string]struct {
		story            string
		sentence, advice string
		suggestedMiB     int64
	}{
		"a leak":    {`shape: "Leak" growth_bytes_per_minute: 2097152`, "by 2 MiB a minute, as in a leak.", "only buys a minute", 0},
		"a spike":   {`shape: "Spike" usual_bytes: 10485760`, "about 10 MiB.", "more than 54 MiB", 0},
		"too small": {`shape: "TooSmall" usual_bytes: 62914560`, "at about 60 MiB.", "Raise it to 96Mi", 96},
		"no start":  {`shape: "TooSmall"`, "3 s after its start.", "Try 128Mi", 128},
		"no shape":  {`files {kind: "shm" used_bytes: 4096}`, "killed a process.", "Raise the container's", 0},
		"files":     {`shape: "Spike" files {kind: "emptyDir" name: "cache" used_bytes: 41943040}`, `Files in emptyDir "cache" held 40 MiB of it.`, "add their 40 MiB", 0},
		"sockets":   {`kernel_bytes: 33554432`, "page tables and the like.", "", 0},
		"an exec":   {`shape: "TooSmall" by_exec: true`, "had started that process.", "kubectl debug", 0},
		"a resize":  {`shape: "Spike" earlier_limit_bytes: 134217728`, "The limit was 128 MiB before it was resized.", "back to 128Mi", 128},
	} {
		e := evidenceOf(t, kill+c.story+"}}")
		v, _ := judge(failedPod(137, func(p *corev1.Pod) { p.Spec.Containers[0].Image = "app:2" }), e)
		wanted{api.ContainerOOM, api.FaultWorkload, c.sentence, c.advice}.demand(t, name, v)
		if got := v.Facts.Memory.SuggestedLimitBytes; got != c.suggestedMiB<<20 {
			t.Errorf("%s: it suggests %d", name, got)
		}
	}
}

func TestThrottlingExplainsOnlyATimeout(t *testing.T) {
	pod := failedPod(1, probed, func(p *corev1.Pod) { p.Spec.Containers[0].Resources.Limits["cpu"] = resource.MustParse("50m") })
	for _, c := range []struct{ output, percent, end string }{
		{"command timed out", "90", "Its CPU limit of 50m had throttled it in 90% of its periods."},
		{"command timed out", "3", "stopped it."},
		{"status 500", "90", "stopped it."},
	} {
		e := evidenceOf(t, stopped+` facts {throttling {percent: `+c.percent+`}}`)
		e.Events = []evidence.Event{
			evidence.Event{Reason: "Unhealthy", Container: "main", Message: "Liveness probe failed: " + c.output}.SplitOutput(),
			{Reason: "Killing", Container: "main", Message: "Container main failed liveness probe"},
		}
		v, _ := judge(pod, e)
		wanted{api.ProbeFailed, api.FaultWorkload, c.end, ""}.demand(t, c.output, v)
	}
}

func TestAPodThatNeverRan(t *testing.T) {
	end := time.Unix(1000, 0)
	waiting := func(why, message string) change {
		return func(p *corev1.Pod) {
			p.Status.ContainerStatuses[0].State.Waiting = &corev1.ContainerStateWaiting{Reason: why, Message: message}
		}
	}
	creating := waiting("ContainerCreating", "")
	mount := func(count int32, ago time.Duration) []evidence.Event {
		return []evidence.Event{{Reason: "FailedMount", Message: `configmap "c" not found`, Count: count, Last: end.Add(-ago)}}
	}
	for name, c := range map[string]struct {
		before           change
		events           []evidence.Event
		fault            api.Fault
		sentence, advice string
	}{
		"a wrong tag":     {waiting("ErrImagePull", "a:b: not found"), nil, api.FaultWorkload, `It never ran. Container "main" could not get its image: a:b: not found.`, "tag"},
		"a slow registry": {waiting("ErrImagePull", "i/o timeout"), nil, api.FaultUnknown, "i/o timeout.", "registry"},
		"a Secret":        {waiting("CreateContainerConfigError", `secret "s" not found`), nil, api.FaultWorkload, `"s" not found.`, "Secret"},
		"a mount":         {creating, mount(5, time.Minute), api.FaultWorkload, `"c" not found.`, "ConfigMap"},
		"one that mended": {creating, mount(1, time.Minute), api.FaultWorkload, "activeDeadlineSeconds of 9.", "working or waiting"},
		"a sandbox":       {creating, []evidence.Event{{Reason: "FailedCreatePodSandBox", Message: "no IP", Last: end}}, api.FaultUnknown, "no IP.", "network"},
		"no node": {func(p *corev1.Pod) {
			p.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Message: "1 Insufficient cpu. preemption: no"}}
		}, nil, api.FaultUnknown, "could not be scheduled: 1 Insufficient cpu.", "Ask for less"},
		"128m": {func(p *corev1.Pod) { p.Spec.Containers[0].Resources.Limits["memory"] = resource.MustParse("128m") }, nil,
			api.FaultWorkload, "thousandths of a byte.", "128Mi"},
	} {
		before := failedPod(0, func(p *corev1.Pod) { p.Status.ContainerStatuses[0] = corev1.ContainerStatus{Name: "main"} }, c.before)
		pod := before.DeepCopy()
		pod.Spec.ActiveDeadlineSeconds = new(int64(9))
		pod.Status = corev1.PodStatus{Phase: corev1.PodFailed, Reason: "DeadlineExceeded", StartTime: &metav1.Time{}, ContainerStatuses: []corev1.ContainerStatus{{
			Name: "main", State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Reason: "ContainerStatusUnknown", ExitCode: 137}},
		}}}
		e := evidence.Evidence{Events: c.events, EndSeen: end, History: podstate.History{}.After(before, pod)}
		v, _ := judge(pod, e)
		wanted{api.DeadlineExceeded, c.fault, c.sentence, c.advice}.demand(t, name, v)

		pod.Status.ContainerStatuses[0].ContainerID = "containerd://id"
		if v, _ := judge(pod, e); v.Facts.GetObstacle() != nil {
			t.Errorf("%s, and then it ran: %s", name, v.Reason)
		}
	}
}

func TestLastWordsStayOutOfTheVerdict(t *testing.T) {
	message := func(text string) change {
		return func(p *corev1.Pod) { p.Status.ContainerStatuses[0].State.Terminated.Message = text }
	}
	e := evidenceOf(t, `exit_code: 1`)
	early, _ := judge(failedPod(1), e)
	e.LogTails = map[string]*epitaphv1.LogTail{"id": {Lines: []string{"private"}}}

	v, _ := judge(failedPod(1, message("token=abc\n")), e)
	if w := v.LastWords; !slices.Equal(w.Log, []string{"private"}) || !slices.Equal(w.Message, []string{"token=***"}) || v.Reason != early.Reason {
		t.Errorf("got %+v and %q", w, v.Reason)
	}
	if !v.Supersedes(early.StoredVerdict) || early.Supersedes(v.StoredVerdict) {
		t.Error("a log that comes late is not stored")
	}
	if v, _ := judge(failedPod(1, message("earlier\nprivate\n")), e); v.LastWords.Message != nil {
		t.Errorf("the kubelet's copy of the log is kept too: %+v", v.LastWords)
	}
	optedOut := func(p *corev1.Pod) { p.Labels = map[string]string{api.LastWordsKey: "false"} }
	if v, _ := judge(failedPod(1, message("x"), optedOut), e); v.LastWords != nil {
		t.Errorf("got %+v", v.LastWords)
	}
}
