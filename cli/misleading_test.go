package main

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/prototext"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

func emptyInventory() *inventory {
	return &inventory{workloads: map[api.Workload]*workload{}, ofPod: map[types.UID]runningPod{}, defaulted: map[string]bool{"": true}}
}

var withEmptyDir = corev1.PodSpec{Volumes: []corev1.Volume{{Name: "work", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}}}

func TestAuditSuggestsASizeOnlyFromUseThatHasSettled(t *testing.T) {
	for _, c := range []struct {
		phase           corev1.PodPhase
		age             time.Duration
		peak, perSecond int64
		want            string
	}{
		{corev1.PodPending, time.Hour, 4096, 0, "1Gi, as a start"},
		{corev1.PodRunning, time.Second, 4096, 0, "1Gi, as a start"},
		{corev1.PodRunning, time.Hour, 4096, 100, "64Mi, for a peak of 4 KiB"},
		{corev1.PodRunning, time.Hour, 330 * mib, mib, "no size yet: a pod holds 330 MiB and still grows by 1 MiB/s"},
		{corev1.PodRunning, time.Minute, 330 * mib, 100, "704Mi, for a peak of 330 MiB"},
	} {
		inv := emptyInventory()
		inv.addPod(&corev1.Pod{Spec: withEmptyDir, Status: corev1.PodStatus{Phase: c.phase, StartTime: new(metav1.NewTime(time.Now().Add(-c.age)))}})
		for _, pod := range inv.ofPod {
			places := []*epitaphv1.PlaceUse{{Place: &epitaphv1.Place{Kind: wire.EmptyDir, Name: "work"}, Peak: c.peak}}
			pod.addUse(&epitaphv1.PodUse{Peak: c.peak, PerSecond: c.perSecond, Places: places})
		}
		if got := inv.risks(); len(got) != 1 || !strings.Contains(got[0].Fix, c.want) {
			t.Errorf("%+v: got %+v", c, got)
		}
	}
}

func TestAuditLeavesFinishedJobs(t *testing.T) {
	for condition, want := range map[batchv1.JobConditionType]int{batchv1.JobComplete: 0, batchv1.JobFailed: 0, batchv1.JobSuspended: 1} {
		var job controller
		job.Spec.Template.Spec = withEmptyDir
		job.Status.Conditions = []batchv1.JobCondition{{Type: condition, Status: corev1.ConditionTrue}}
		inv := emptyInventory()
		inv.addController(schema.GroupKind{Group: "batch", Kind: "Job"}, &job)
		if got := inv.risks(); len(got) != want {
			t.Errorf("%s: got %+v", condition, got)
		}
	}
}

func TestWhyGivesEachOwnerItsOwnSentence(t *testing.T) {
	for deaths, want := range map[string]int{"a:one b:two": 2, "a:one a:two": 1, "a:one b:one": 1} {
		var ex explanation
		for death := range strings.FieldsSeq(deaths) {
			owner, reason, _ := strings.Cut(death, ":")
			ex.pods = append(ex.pods, api.PodEpitaph{Record: api.PodRecord{Owner: &api.Owner{Name: owner}, Reason: reason}})
		}
		if got := len(ex.groups()); got != want {
			t.Errorf("%s: got %d groups", deaths, got)
		}
	}
}

func TestWatchTellsExitsApart(t *testing.T) {
	for exit, want := range map[string]string{
		`process {name: "dd"} exit_code: 137 fatal_signal {oom_kill {victim {name: "dd"} limit_bytes: 1024}}`: `OOM kill: the kernel killed process "dd", at a limit of 1 KiB.`,
		`process {name: "dd"} exit_code: 137`:                        `  Process "dd" ended with code 137.`,
		`process {name: "pause"} exit_code: 137`:                     "",
		`process {name: "pause"} exit_code: 137 container: "filler"`: `Process "pause" ended`,
	} {
		var out bytes.Buffer
		response := &epitaphv1.WatchResponse{}
		err := prototext.Unmarshal([]byte("event {container_exit {"+exit+"}}"), response)
		printResponse(&printer{out: &out}, response)
		if err != nil || !strings.Contains(out.String(), want) || want == "" && out.Len() > 0 {
			t.Errorf("%s: got %q, %v", exit, &out, err)
		}
	}
}

func TestARemedyFitsItsError(t *testing.T) {
	for trouble, want := range map[string]string{
		`thresholds: Get "https://10.0.0.1:10250/configz": context deadline exceeded`: "The kubelet does not answer",
		"thresholds: the kubelet refuses /configz; it needs the feature gate":         "It needs Kubernetes 1.33",
		"thresholds: x509: certificate signed by unknown authority":                   "Name the kubelet's certificate",
		"thresholds: something new":       "Read the agent's log",
		"exits: eBPF is switched off":     "Take --ebpf=false",
		"exits: found no kubepods cgroup": "Check that the kubelet runs",
		"exits: no BTF found for kernel":  "It needs Linux 5.8",
		"pods: pods is forbidden":         "Apply the manifests again",
		"pods: dial tcp: i/o timeout":     "Check that the node reaches",
	} {
		name, detail, _ := strings.Cut(trouble, ": ")
		if got := remedyFor(&epitaphv1.Source{Name: name, State: "degraded", Detail: detail}); !strings.HasPrefix(got, want) {
			t.Errorf("%s: got %s", trouble, got)
		}
	}
}

func TestStatusReadsThePanicMode(t *testing.T) {
	for args, want := range map[string]string{"--a=b": "delete", "--on-panic=delete --x --on-panic=annotate": "annotate", "--on-panic taint": "taint"} {
		if got := panicMode(strings.Fields(args)); got != want {
			t.Errorf("%s: got %s", args, got)
		}
	}
}

func TestDiskShowsTheLimit(t *testing.T) {
	if got := describeLimit(&epitaphv1.StorageUse{UsedBytes: 100 * mib, DeletedOpenBytes: 36 * mib, LimitBytes: 100 * mib}); got != "136% of 100 MiB (pod)" {
		t.Error(got)
	}
}
