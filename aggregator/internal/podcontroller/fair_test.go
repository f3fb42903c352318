package podcontroller

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"epitaph.dev/epitaph/aggregator/internal/kube"
)

func TestWhoseTurnItIs(t *testing.T) {
	// A pod is its namespace, its owner and a number. With a mark, it is a Job's and has yet to end.
	for pushed, want := range map[string]string{
		"ax1 ax2 ax3":             "ax1 ax2 ax3",
		"ax1 ax2 ax3 bx1":         "ax1 bx1 ax2 ax3",
		"ax1 ax2 ay1 az1 bx1 bx2": "ax1 bx1 ay1 bx2 az1 ax2",
		"ax1 ax2 ax3!":            "ax3! ax1 ax2",
		"ax1! ax2! ax3! ay1 bx1":  "ax1! bx1 ay1 ax2! ax3!",
	} {
		order := &fairOrder{classify: func(key kube.PodKey) kube.PodClass {
			return kube.PodClass{Namespace: key.UID[:1], Controller: types.UID(key.UID[1:2]), RunsForJob: len(key.UID) > 3}
		}}
		for pod := range strings.FieldsSeq(pushed) {
			order.Push(kube.PodKey{UID: pod})
		}
		var got []string
		for order.Len() > 0 {
			got = append(got, order.Pop().UID)
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s: got %v", pushed, got)
		}
	}
}
