package simulation

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"epitaph.dev/epitaph/aggregator/internal/app"
	"epitaph.dev/epitaph/aggregator/internal/fencing"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/fakeapi"
	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/wire"
)

// The schedules meet these races only once in thousands. Here each is brought about, and the test fails if it was not.

func TestANodeIsLabelledJustBeforeItIsMarkedOutOfService(t *testing.T) {
	outOfService := func(taint corev1.Taint) bool { return taint.Key == corev1.TaintNodeOutOfService }
	for _, step := range []string{"get nodes", "get configmaps", "patch nodes"} {
		racesAfterThePodsFailed := 0
		for pass := range 10 {
			story(t, fmt.Sprint(step, " ", pass), func(w *world, m *machine) {
				labelled := false
				label := func() {
					if slices.ContainsFunc(m.node().Spec.Taints, outOfService) {
						return
					}
					labelled = true
					if !slices.ContainsFunc(m.pods(), func(pod *corev1.Pod) bool { return !wire.Finished(pod) }) {
						racesAfterThePodsFailed++
					}
					m.editNode(func(node *corev1.Node) { node.Labels = map[string]string{api.LeaveAloneLabel: "true"} })
				}
				w.do(func() {
					w.traps = []*trap{{step: step, pass: pass, spring: func(*process, *fakeapi.Request) (time.Duration, error) {
						label()
						return 0, nil
					}}}
					m.panic(w.replicas...)
				})
				w.await(func() error {
					records := w.recordsOf(m.boot)
					return unless(len(records) == 1 && records[0].Record.Outcome != api.OutcomePending, "the records are %v", records)
				})
				w.do(func() {
					tainted := slices.ContainsFunc(m.node().Spec.Taints, outOfService)
					w.demand(unless(tainted != labelled, "labelled: %v; out of service: %v", labelled, tainted))
				})
			}, func(o *app.Options) { o.Policy.Mode = fencing.ModeTaint })
		}
		if racesAfterThePodsFailed == 0 {
			t.Errorf("%s: no label came between the pods' end and the taint", step)
		}
	}
}

func TestASilentNodesNextBootShowsInItsPodsFirst(t *testing.T) {
	story(t, "", func(w *world, m *machine) {
		var fresh *corev1.Pod
		w.do(func() {
			w.replicas[0].onlyStale = "nodes"
			w.replicas[0].staleUntil = time.Now().Add(time.Minute)
			m.powerOff()
			m.agentDue = time.Now().Add(time.Hour)
		})
		time.Sleep(leastReboot)
		w.do(func() {
			m.powerOn(time.Hour)
			m.register() // it has yet to renew its Lease
			fresh = w.addJobPod(m)
			m.startContainer(fresh, nil)
		})
		w.awaitMetric("epitaph_nodes_silent", 1)
		time.Sleep(10 * time.Second)
		w.do(func() {
			marked := podstate.Condition(w.pod(fresh.Name), api.RetryableCondition)
			w.demand(unless(marked.Type == "", "a pod of the next boot got %+v", marked))
		})
	})
}
