package verdict

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/prototext"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

type change = func(*corev1.Pod)

// judge trims the pod as the cache does, so that no test can pass on a field that the real Judge never sees.
func judge(pod *corev1.Pod, e evidence.Evidence) (Verdict, bool) {
	return Judge(podstate.Pack(podstate.Trim(pod, nil)).Pod(), e)
}

// stopped is an exit with code 1 after the runtime's SIGTERM.
const stopped = `exit_code: 1 stop_signal {number: 15 origin: ORIGIN_OUTSIDE sender {name: "runc"}}`

func ended(id string, code int32, second int64) corev1.ContainerState {
	return corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{
		ContainerID: "containerd://" + id, ExitCode: code, Reason: "Error", FinishedAt: metav1.Unix(second, 0),
	}}
}

// failedPod has one container, "main", with the ID "id" and a memory limit of 64 MiB.
func failedPod(code int32, changes ...change) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{UID: "uid"},
		Spec: corev1.PodSpec{RestartPolicy: corev1.RestartPolicyNever, Containers: []corev1.Container{{
			Name: "main", Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{"memory": resource.MustParse("64Mi")}},
		}}},
		Status: corev1.PodStatus{Phase: corev1.PodFailed, ContainerStatuses: []corev1.ContainerStatus{{
			Name: "main", ContainerID: "containerd://id", State: ended("id", code, 100),
		}}},
	}
	for _, apply := range changes {
		apply(pod)
	}
	return pod
}

func reason(text string) change {
	return func(p *corev1.Pod) { p.Status.ContainerStatuses[0].State.Terminated.Reason = text }
}

func evictedWith(message string) change {
	return func(p *corev1.Pod) { p.Status.Reason, p.Status.Message = "Evicted", message }
}

func other(state corev1.ContainerState) change {
	return func(p *corev1.Pod) {
		p.Spec.Containers = append(p.Spec.Containers, corev1.Container{Name: "other"})
		p.Status.ContainerStatuses = append(p.Status.ContainerStatuses, corev1.ContainerStatus{Name: "other", State: state})
	}
}

func running(p *corev1.Pod)  { p.Status.Phase = corev1.PodRunning }
func always(p *corev1.Pod)   { p.Spec.RestartPolicy = corev1.RestartPolicyAlways }
func deleting(p *corev1.Pod) { p.DeletionTimestamp = new(metav1.NewTime(time.Unix(1, 0))) }
func probed(p *corev1.Pod)   { p.Spec.Containers[0].LivenessProbe = &corev1.Probe{} }

func preStop(p *corev1.Pod) {
	p.Spec.Containers[0].Lifecycle = &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{}}
}

func podLimitSet(p *corev1.Pod) { p.Spec.Resources = &p.Spec.Containers[0].Resources }

func disrupted(p *corev1.Pod) {
	p.Status.Conditions = []corev1.PodCondition{
		{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: "PreemptionByScheduler"},
	}
}

func sidecarFailedFirst(p *corev1.Pod) {
	p.Spec.InitContainers = []corev1.Container{{Name: "proxy", RestartPolicy: new(corev1.ContainerRestartPolicyAlways)}}
	p.Status.InitContainerStatuses = []corev1.ContainerStatus{{Name: "proxy", State: ended("proxy", 143, 1)}}
}

func evidenceOf(t *testing.T, exit string) evidence.Evidence {
	e := evidence.Evidence{Overruns: map[evidence.StorageLimit]*epitaphv1.StorageUse{
		{Volume: "work"}: {UsedBytes: 3 << 29, LargestFile: "a.csv", LargestFileBytes: 1 << 30},
	}}
	if exit != "" {
		parsed := &epitaphv1.ContainerExit{}
		if err := prototext.Unmarshal([]byte(`process {name: "app"} `+exit), parsed); err != nil {
			t.Fatal(err)
		}
		e.Exits = map[string]*epitaphv1.ContainerExit{"id": parsed}
	}
	return e
}

type exitCase struct {
	pod      *corev1.Pod
	exit     string
	want     api.ReasonCode
	sentence string
}

func exitCases() map[string]exitCase {
	const (
		oom      = `exit_code: 137 fatal_signal {number: 9 origin: ORIGIN_KERNEL oom_kill {victim {name: "hog"} `
		segfault = `exit_code: 139 fatal_signal {number: 11 origin: ORIGIN_KERNEL fault_address: 8}`
		outside  = ` origin: ORIGIN_OUTSIDE sender {name: "runc"} `
		host     = ` origin: ORIGIN_OUTSIDE sender {name: "bash" pid: 7} `
		none     = api.ReasonCode("")
	)
	return map[string]exitCase{
		"a chosen code":              {failedPod(2), `exit_code: 2 lifetime {seconds: 90}`, api.ApplicationError, `Container "main" exited by itself with code 2, after 90 s.`},
		"a chosen 137":               {failedPod(137), `exit_code: 137`, api.ApplicationError, "code 137"},
		"a segfault":                 {failedPod(139), segfault, api.Crashed, `process "app" died of SIGSEGV at address 0x8.`},
		"an abort":                   {failedPod(134), `exit_code: 134 fatal_signal {number: 6 origin: ORIGIN_CONTAINER sender {name: "app"}}`, api.Crashed, "SIGABRT"},
		"SIGSEGV from runc":          {failedPod(139), `exit_code: 139 fatal_signal {number: 11` + outside + `}`, api.Unknown, `SIGSEGV from the runtime`},
		"SIGKILL from runc":          {failedPod(137), `exit_code: 137 fatal_signal {number: 9` + outside + `}`, api.Unknown, "killed by SIGKILL"},
		"SIGKILL from a host":        {failedPod(137), `exit_code: 137 fatal_signal {number: 9` + host + `}`, api.Killed, `SIGKILL from process "bash" (PID 7) on the node`},
		"SIGTERM from a host":        {failedPod(1), `exit_code: 1 stop_signal {number: 15` + host + `}`, api.Killed, "got SIGTERM"},
		"SIGHUP from a host":         {failedPod(1), `exit_code: 1 stop_signal {number: 1` + host + `}`, api.ApplicationError, "code 1"},
		"SIGKILL from the pod":       {failedPod(137), `exit_code: 137 fatal_signal {number: 9 origin: ORIGIN_POD}`, api.ApplicationError, "another of the pod's containers"},
		"a child killed from a host": {failedPod(137), `exit_code: 137 child_death {signal: 9` + host + `}`, api.Killed, "passed that on"},
		"an unseen sender":           {failedPod(139), `exit_code: 139 fatal_signal {number: 11}`, api.Unknown, "an unknown sender"},

		"a wrapper passes on a crash":  {failedPod(139), `exit_code: 139 child_death {signal: 11 process {name: "job"}}`, api.Crashed, `process "job" died of SIGSEGV`},
		"a wrapper passes on a kill":   {failedPod(137), `exit_code: 137 child_death {signal: 9}`, api.ApplicationError, "SIGKILL from within the pod"},
		"a wrapper passes on an OOM":   {failedPod(137), `exit_code: 137 child_death {signal: 9} child_oom {oom_kill {scope: OOM_SCOPE_CONTAINER}}`, api.ContainerOOM, "memory limit"},
		"a child that died long ago":   {failedPod(139), `exit_code: 139 child_death {signal: 11 before_exit {seconds: 60}}`, api.ApplicationError, "code 139"},
		"an error after a child's OOM": {failedPod(1, reason("OOMKilled")), `exit_code: 1 child_oom {oom_kill {scope: OOM_SCOPE_CONTAINER}}`, api.ContainerOOM, "then exited with code 1"},
		"an error long after it":       {failedPod(1, reason("OOMKilled")), `exit_code: 1 child_oom {before_exit {seconds: 60} oom_kill {}}`, api.ApplicationError, "code 1"},

		"OOM at the container":          {failedPod(137), oom + `scope: OOM_SCOPE_CONTAINER limit_bytes: 67108864}}`, api.ContainerOOM, `limit of 64 MiB, and the kernel killed process "hog".`},
		"OOM at a lone container's pod": {failedPod(137), oom + `scope: OOM_SCOPE_POD limit_bytes: 67108864}}`, api.ContainerOOM, "64 MiB"},
		"OOM at a larger pod":           {failedPod(137), oom + `scope: OOM_SCOPE_POD limit_bytes: 134217728}}`, api.PodOOM, "128 MiB"},
		"OOM at a pod's own limit":      {failedPod(137, podLimitSet), oom + `scope: OOM_SCOPE_POD limit_bytes: 67108864}}`, api.PodOOM, "64 MiB"},
		"OOM of the node":               {failedPod(137, reason("OOMKilled")), oom + `scope: OOM_SCOPE_NODE}}`, api.NodeOOM, "the node ran out"},
		"OOM of unknown scope":          {failedPod(137, reason("OOMKilled")), oom + `}}`, api.Unknown, "whose limit"},

		"an error after SIGTERM":       {failedPod(1), `exit_code: 1 stop_signal {number: 15` + outside + `before_exit {seconds: 2}}`, api.Unknown, "got SIGTERM"},
		"a crash after SIGTERM":        {failedPod(139), segfault + ` stop_signal {number: 15` + outside + `}`, api.Unknown, "got SIGTERM"},
		"an error long after a SIGHUP": {failedPod(1), `exit_code: 1 stop_signal {number: 1` + outside + `before_exit {seconds: 3600}}`, api.ApplicationError, "code 1"},
		"a preStop hook and a probe":   {failedPod(1, probed, preStop), `exit_code: 1`, api.Unknown, "preStop"},

		"the status alone":              {failedPod(2), "", api.ApplicationError, "from the API alone"},
		"the status alone, with 137":    {failedPod(137), "", api.Unknown, "may have chosen"},
		"the status alone, and a probe": {failedPod(2, probed), "", api.Unknown, "may have chosen"},
		"the status alone, OOMKilled":   {failedPod(137, reason("OOMKilled")), "", api.Unknown, "OOM kill"},
		"a start error":                 {failedPod(128, reason("StartError")), `exit_code: 1`, api.StartError, "could not be started"},
		"an invented code":              {failedPod(137, reason("ContainerStatusUnknown")), "", api.Unknown, "made up"},
		"the kernel replaces it":        {failedPod(255, reason("Unknown")), segfault, api.Crashed, "SIGSEGV"},

		"an emptyDir": {failedPod(137, evictedWith(`Usage of EmptyDir volume "work" exceeds the limit "1Gi". `)), "", api.StorageLimitExceeded,
			`Evicted because emptyDir "work" grew to 1.5 GiB, past its sizeLimit of 1 GiB. The file "a.csv" took 1 GiB.`},
		"another emptyDir": {failedPod(0, evictedWith(`Usage of EmptyDir volume "tmp" exceeds the limit "20Mi". `)), "", api.StorageLimitExceeded,
			`emptyDir "tmp" grew past its sizeLimit of 20 MiB.`},
		"a pod's storage":        {failedPod(137, evictedWith(`Pod ephemeral local storage usage exceeds the total limit of containers 1536Mi. `)), "", api.StorageLimitExceeded, "1.5 GiB"},
		"a container's storage":  {failedPod(137, evictedWith(`Container main exceeded its local ephemeral storage limit "1Gi". `)), "", api.StorageLimitExceeded, `container "main"`},
		"a new kind of eviction": {failedPod(1, evictedWith("New rule. \x1b")), `exit_code: 1`, api.Unknown, `(Evicted: New rule. \x1b)`},
		"a preemption":           {failedPod(1, disrupted, deleting), stopped, api.Preempted, "higher priority"},

		"a deletion":                 {failedPod(1, deleting), stopped, api.Deleted, "Deleted before it had finished"},
		"a deletion of unknown time": {failedPod(1, deleting), "", none, ""},
		"a crash, then a deletion":   {failedPod(139, deleting), segfault, api.Crashed, "SIGSEGV"},
		"success":                    {failedPod(0, func(p *corev1.Pod) { p.Status.Phase = corev1.PodSucceeded }), `exit_code: 0`, api.Completed, "code 0"},

		"the first failure counts":    {failedPod(139, other(ended("o", 4, 50))), segfault, api.ApplicationError, `Container "other"`},
		"an earlier success does not": {failedPod(139, other(ended("o", 0, 50))), segfault, api.Crashed, `Container "main"`},
		"nor does a sidecar":          {failedPod(139, sidecarFailedFirst), segfault, api.Crashed, `Container "main"`},
		"while another one runs":      {failedPod(139, running, other(corev1.ContainerState{})), segfault, api.Crashed, "SIGSEGV"},
		"a restart":                   {failedPod(139, running, always), segfault, api.Crashed, "SIGSEGV"},
		"a restart after exit 0":      {failedPod(0, running, always), `exit_code: 0`, api.Completed, "code 0"},
		"the latest restart":          {failedPod(139, running, always, other(ended("o", 4, 200))), segfault, api.ApplicationError, `Container "other"`},
	}
}

func TestJudge(t *testing.T) {
	for name, c := range exitCases() {
		v, ok := judge(c.pod, evidenceOf(t, c.exit))
		if !ok {
			v = Verdict{}
		}
		if v.Code != c.want || !strings.Contains(v.Reason, c.sentence) || ok && (v.Stage == podstate.Ended) == (c.pod.Status.Phase == corev1.PodRunning) {
			t.Errorf("%s: got %+v, want %s with %q", name, v, c.want, c.sentence)
		}
	}
}
