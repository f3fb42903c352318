package why

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"

	"epitaph.dev/epitaph/cli/internal/cmdline"
	"epitaph.dev/epitaph/cli/internal/output"
	"epitaph.dev/epitaph/cli/internal/output/outputtest"
)

func TestMemoryIsDrawnAgainstItsLimit(t *testing.T) {
	got := drawMemory(&api.MemoryUse{Samples: []int64{-1, 100, 400, 9999}, LimitBytes: 700, StepSeconds: 60})
	if !strings.HasPrefix(got, "▁▂▅██  over 4 min") || drawMemory(&api.MemoryUse{LimitBytes: 1}) != "" {
		t.Errorf("got %q", got)
	}
}

func TestAWaitingPodIsDiagnosed(t *testing.T) {
	now := time.Now()
	pod := &corev1.Pod{Status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{Name: "main"}}}}
	events := []corev1.Event{{Reason: "FailedMount", Message: `secret "s" not found`, LastTimestamp: metav1.NewTime(now)}}
	if got := diagnose(pod, events, now); got.Obstacle.Kind != api.ObstacleSecret || len(got.Warnings) != 1 {
		t.Errorf("got %+v", got)
	}
	pod.Status.ContainerStatuses[0].ContainerID = "containerd://id"
	if got := diagnose(pod, events, now); got.Obstacle != nil || len(got.Warnings) != 1 {
		t.Errorf("once it runs: got %+v", got)
	}
}

func TestEveryCodeHasAdvice(t *testing.T) {
	for _, code := range api.ReasonCodes() {
		if (&api.PodRecord{ReasonCode: code}).GeneralAdvice() == "" {
			t.Error(code)
		}
	}
}

func TestAdviceFollowsTheBlame(t *testing.T) {
	for says, r := range map[string]api.PodRecord{
		"what kills nodes":   {ReasonCode: api.NodeKernelPanic, Fault: api.FaultUnknown, Retryable: api.RetryableFalse},
		"stopped being free": {ReasonCode: api.NodeKernelPanic, Fault: api.FaultNode, Retryable: api.RetryableFalse},
		"the pod's spec":     {ReasonCode: api.AdmissionRejected, Fault: api.FaultWorkload, Retryable: api.RetryableFalse},
		"the node's load":    {ReasonCode: api.StartError, Fault: api.FaultNode, Retryable: api.RetryableTrue},
	} {
		if got := r.GeneralAdvice(); !strings.Contains(got, says) {
			t.Errorf("%+v: got %q", r, got)
		}
	}
}

func TestExitCodes(t *testing.T) {
	for deaths, want := range map[string]cmdline.ExitCode{"": 4, "true true": 0, "true unknown": 3, "unknown false true": 2, "true restart-false": 0, "restart-false": 2, "completed": 4} {
		var a explanation
		for death := range strings.FieldsSeq(deaths) {
			retryable, restart := strings.CutPrefix(death, "restart-")
			a.pods = append(a.pods, api.PodEpitaph{Record: api.PodRecord{Retryable: api.Retryable(retryable), Restart: restart, ReasonCode: api.ReasonCode(output.OnlyIf(death == "completed", "Completed"))}})
		}
		if got := a.exitCode(); got != want {
			t.Errorf("%q: got %d, want %d", deaths, got, want)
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

func TestAnExplanationCarriesNoEscapeCode(t *testing.T) {
	outputtest.DemandEscaped(t, func(p *output.Printer, evil string, pod api.PodEpitaph) {
		explanation{pods: []api.PodEpitaph{pod}, note: evil}.print(p)
		explanation{title: evil, pods: []api.PodEpitaph{pod}, nodes: []api.NodeEpitaph{{Record: api.NodeRecord{Reason: evil}}}}.print(p)
	})
}
