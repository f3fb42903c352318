package announce

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"epitaph.dev/epitaph/aggregator/internal/verdict"
	"epitaph.dev/epitaph/aggregator/internal/watch"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
)

func TestAStormsEventsAreMergedAndHideNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		counter := func() *prometheus.CounterVec {
			return prometheus.NewCounterVec(prometheus.CounterOpts{Name: "c"}, []string{"label"})
		}
		a := &Announcer{
			Events: NewEventWriter(nil, counter()), Log: slog.New(slog.DiscardHandler), Hub: watch.NewHub(""),
			Counters: Counters{PodVerdicts: counter(), Terminations: &Terminations{}},
		}
		die := func(namespace string, owner *api.Owner, pods int) {
			for i := range pods {
				pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: fmt.Sprint("pod", i)}}
				a.PodVerdict(pod, owner, verdict.Verdict{StoredVerdict: podstate.StoredVerdict{Code: api.ContainerOOM}, Time: time.Now()})
			}
		}
		written := func() (all []*corev1.Event) {
			for event := a.Events.next(); event != nil; event = a.Events.next() {
				all = append(all, event)
			}
			return all
		}
		job := &api.Owner{Kind: "Job", Name: "storm"}
		die("noisy", job, 3000)
		time.Sleep(4 * stormWindow)
		if got := written(); len(got) != 2*ownEvents+1 || !strings.HasPrefix(got[2*ownEvents].Message, "2980 more of its pods") || a.Hub.Published() != 3000 {
			t.Errorf("got %d Events, ending in %v", len(got), got[len(got)-1])
		}
		die("noisy", job, 1)
		if got := written(); len(got) != 2 {
			t.Errorf("after the storm, got %v", got)
		}

		lasting := &api.Owner{Kind: "Job", Name: "lasting"}
		for range 120 {
			die("noisy", lasting, 30)
			time.Sleep(time.Minute)
			for _, event := range written() {
				if result, err := a.Events.correlator.EventCorrelate(event); err != nil || result.Skip {
					t.Fatalf("in a long storm, the rate would drop %q: %v", event.Message, err)
				}
			}
		}
		time.Sleep(2 * longestWindow)
		written()

		die("noisy", nil, 3000)
		die("quiet", nil, 1)
		if got := written(); len(got) != crowded+1 || got[1].Namespace != "quiet" {
			t.Errorf("got %d Events, of which the second is %v", len(got), got[1])
		}
	})
}
