package kube

import (
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
)

func TestTheAggregatorsFlagsAreRead(t *testing.T) {
	for args, want := range map[string]string{"--a=b": "", "--on-panic=delete --x --on-panic=annotate": "annotate", "--on-panic taint": "taint"} {
		aggregator := &appsv1.Deployment{}
		aggregator.Spec.Template.Spec.Containers = []corev1.Container{{Args: strings.Fields(args)}}
		if got := FlagOf(aggregator, "on-panic"); got != want {
			t.Errorf("%s: got %s", args, got)
		}
	}
}
