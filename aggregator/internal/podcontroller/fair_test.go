package podcontroller

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"

	"epitaph.dev/epitaph/aggregator/internal/kube"
)

// A pod is its namespace, its owner and a number. With a mark, it is a Job's and has yet to end.
func classifyByName(key kube.PodKey) kube.PodClass {
	return kube.PodClass{Namespace: key.UID[:1], Controller: types.UID(key.UID[1:2]), RunsForJob: len(key.UID) > 3}
}

func TestWhoseTurnItIs(t *testing.T) {
	for pushed, want := range map[string]string{
		"ax1 ax2 ax3":             "ax1 ax2 ax3",
		"ax1 ax2 ax3 bx1":         "ax1 bx1 ax2 ax3",
		"ax1 ax2 ay1 az1 bx1 bx2": "ax1 bx1 ay1 bx2 az1 ax2",
		"ax1 ax2 ax3!":            "ax3! ax1 ax2",
		"ax1! ax2! ax3! ay1 bx1":  "ax1! bx1 ay1 ax2! ax3!",
	} {
		order := &fairOrder{classify: classifyByName}
		for pod := range strings.FieldsSeq(pushed) {
			order.Push(kube.PodKey{UID: pod})
		}
		var got []string
		for order.Len() > 0 {
			key := order.Pop()
			order.done(key)
			got = append(got, key.UID)
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s: got %v", pushed, got)
		}
	}
}

func TestANamespaceWhoseWritesHangLeavesWorkersForTheOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		order := &fairOrder{classify: classifyByName}
		queue := workqueue.NewTypedWithConfig(workqueue.TypedQueueConfig[kube.PodKey]{Queue: order})
		defer queue.ShutDown()
		const hanging = 26
		begun := make(chan string, hanging+1)
		answer := make(chan struct{})
		for range workers {
			go func() {
				for key, shutDown := queue.Get(); !shutDown; key, shutDown = queue.Get() {
					begun <- key.UID
					if key.UID[0] == 'a' {
						<-answer
					}
					order.done(key)
					queue.Done(key)
				}
			}()
		}
		expect := func(taken, waiting int) {
			t.Helper()
			synctest.Wait()
			if len(begun) != taken || order.waiting() != waiting {
				t.Errorf("%d were taken and %d wait; want %d and %d", len(begun), order.waiting(), taken, waiting)
			}
		}

		for i := range hanging {
			queue.Add(kube.PodKey{UID: fmt.Sprintf("ax%c", 'a'+i)})
		}
		expect(workersPerNamespace, hanging-workersPerNamespace)
		queue.Add(kube.PodKey{UID: "bx1"})
		expect(workersPerNamespace+1, hanging-workersPerNamespace)
		answer <- struct{}{}
		expect(workersPerNamespace+2, hanging-workersPerNamespace-1)
		close(answer)
		expect(hanging+1, 0)
	})
}
