package status

import (
	"strings"
	"testing"

	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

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
