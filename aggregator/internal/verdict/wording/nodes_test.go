package wording

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
)

func TestANodesSentence(t *testing.T) {
	const unproven = `a panic line that anything on it could have sent: "x".`
	spot := []corev1.Taint{{Key: "aws-node-termination-handler/spot-itn"}}
	for want, r := range map[string]api.NodeRecord{
		`The kernel panicked: "x".`:                                        {ReasonCode: api.NodeKernelPanic, Message: "x"},
		`The kernel reported "x" and fell silent, so a panic is inferred.`: {ReasonCode: api.NodeKernelPanic, Message: "x", Inferred: true},
		"The node fell silent after " + unproven:                           {ReasonCode: api.Unknown, Message: "x"},
		"The node rebooted, after " + unproven:                             {ReasonCode: api.NodeRebooted, Message: "x"},
		"The node rebooted, and left no word of why.":                      {ReasonCode: api.NodeRebooted},
		"Something else removed the Node while pods ran on it.":            {ReasonCode: api.NodeLost},
		"The Node was removed by alice while pods ran on it. The cloud was reclaiming node n, a spot instance.": {
			ReasonCode: api.NodeLost, RemovedBy: "alice", NodeName: "n", NodeTaints: spot,
		},
	} {
		if got := Node(&r); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
