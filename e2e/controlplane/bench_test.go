//go:build lab && bench

package controlplane

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"

	"epitaph.dev/epitaph/e2e/lab"
)

const benchPods, benchRuns = 110, 3

// TestMeasurePanics gives the slowest of each kind of run.
func TestMeasurePanics(t *testing.T) {
	lab.WaitLimit = lab.LongWait
	for _, name := range []string{"panic_to_deleted_s", "panic_ebpf_s", "panic_source_port_s", "panic_leader_died_s"} {
		var slowest time.Duration
		for range benchRuns {
			t.Run(name, func(t *testing.T) {
				kill := startPair(t)
				n := newNode(t)
				n.ebpf = name == "panic_ebpf_s"
				if name != "panic_to_deleted_s" {
					n.byPort = true
				}
				slowest = max(slowest, n.timePanic(t, func() { n.onStandby().arm(t).keepBeating(t) }, func() {
					n.onStandby().panic(t)
					if name == "panic_leader_died_s" {
						kill()
					} else {
						n.panic(t)
					}
				}))
			})
		}
		lab.Figure(t, name, slowest.Seconds())
	}
}

// follow returns the changes of what a field selector picks, after a version. It resumes, since a busy API server closes watches.
func follow(t *testing.T, resource, selector, version string) <-chan watch.Event {
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
	t.Cleanup(cancel)
	source := cache.NewListWatchFromClient(lab.Client.CoreV1().RESTClient(), resource,
		metav1.NamespaceAll, fields.ParseSelectorOrDie(selector))
	changes, err := watchtools.NewRetryWatcherWithContext(ctx, version, source)
	lab.Check(t, err)
	return changes.ResultChan()
}

// timePanic ends when the Node's deletion is seen, and then checks that every pod had been failed by then.
func (n *node) timePanic(t *testing.T, prepare, lastGasp func()) time.Duration {
	n.fill(t)
	return n.timeFilledPanic(t, prepare, lastGasp)
}

func (n *node) fill(t *testing.T) {
	n.setLeaseDuration(t, 40) // the kubelet's default
	for i := range benchPods {
		n.runPod(t, fmt.Sprint("work", i), kept)
	}
}

func (n *node) timeFilledPanic(t *testing.T, prepare, lastGasp func()) time.Duration {
	changes := follow(t, "nodes", "metadata.name="+n.name, lab.Node(t, n.name).ResourceVersion)
	n.arm(t).keepBeating(t)
	prepare()
	began := time.Now()
	lastGasp()
	for change := range changes {
		if change.Type == watch.Error {
			t.Fatal(change.Object)
		} else if change.Type != watch.Deleted {
			continue
		}
		took := time.Since(began)
		pods, err := lab.Client.CoreV1().Pods("default").List(t.Context(), metav1.ListOptions{
			FieldSelector: "status.phase=Failed,spec.nodeName=" + n.name,
		})
		deleted := change.Object.(*corev1.Node).ResourceVersion // the lab's API server numbers all resources together
		late := func(p corev1.Pod) bool {
			return len(p.Annotations) == 0 || fmt.Sprintf("%20s", p.ResourceVersion) > fmt.Sprintf("%20s", deleted)
		}
		lab.Check(t, err)
		if len(pods.Items) != benchPods || slices.ContainsFunc(pods.Items, late) {
			t.Fatalf("%d pods had failed, or one lacked its verdict", len(pods.Items))
		}
		t.Log(took, " ", demandDeleted(t, n).OutcomeReason)
		return took
	}
	t.Fatal("the Node was not deleted")
	return 0
}
