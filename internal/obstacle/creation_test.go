package obstacle

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
)

func TestOnlyAMissingAccountMakesARefusedPodTheWorkloadsFault(t *testing.T) {
	for message, want := range map[string]api.Fault{
		`error looking up service account team/trainer: serviceaccount "trainer" not found`: api.FaultWorkload,
		`exceeded quota: gpus`:                         api.FaultUnknown,
		`failed calling webhook "policy.example": EOF`: api.FaultUnknown,
	} {
		if got := Blames(OfCreation([]corev1.Event{{Message: "Error creating: " + message}})); got != want {
			t.Errorf("%s: got %s", message, got)
		}
	}
}
