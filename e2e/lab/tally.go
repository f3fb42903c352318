//go:build lab

package lab

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
)

// Announced returns the codes in the log lines about a pod's death.
func Announced(pod *corev1.Pod, log string) (codes []string) {
	for line := range strings.Lines(log) {
		var entry struct{ Msg, Code string }
		if strings.Contains(line, string(pod.UID)) && json.Unmarshal([]byte(line), &entry) == nil && entry.Msg == "pod died" {
			codes = append(codes, entry.Code)
		}
	}
	return codes
}

// DemandOneVerdictEach counts terminations in and verdicts out: each pod has one record with the code, on the kernel's
// evidence, and one line in all of the aggregators' logs.
func DemandOneVerdictEach(t *testing.T, pods []*corev1.Pod, code api.ReasonCode, log func() string) {
	t.Helper()
	for _, pod := range pods {
		Eventually(t, func() error {
			records := PodRecords(t, "record.podUID="+string(pod.UID))
			return Unless(len(records) == 1 && records[0].Record.ReasonCode == code && len(Announced(pod, log())) > 0,
				"%s has the records %+v", pod.Name, records)
		})
	}
	all := log()
	for _, pod := range pods {
		if codes := Announced(pod, all); !slices.Equal(codes, []string{string(code)}) {
			t.Errorf("%s was announced as %q", pod.Name, codes)
		}
	}
	if !t.Failed() {
		t.Logf("%d terminations in, and as many verdicts out", len(pods))
	}
}
