package watch

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"
	"google.golang.org/protobuf/proto"

	"epitaph.dev/epitaph/aggregator/internal/server"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func numbered(n, padding int) *epitaphv1.Event {
	return &epitaphv1.Event{Node: strconv.Itoa(n), Kind: &epitaphv1.Event_KernelReport{
		KernelReport: &epitaphv1.KernelReport{Message: strings.Repeat("x", padding)},
	}}
}

var errEnough = errors.New("enough")

// follow gives the responses, as a client would decode them, until take has had enough.
func follow(t *testing.T, hub *Hub, from cursor, take func(*epitaphv1.WatchResponse) (more bool)) {
	t.Helper()
	w := &watcher{Service: &Service{Hub: hub, Gaps: prometheus.NewCounterVec(prometheus.CounterOpts{Name: "gaps"}, []string{"reason"})}}
	w.out = func(sent any) error {
		encoded, err := server.NewCodec().Marshal(sent)
		received := &epitaphv1.WatchResponse{}
		err = errors.Join(err, proto.Unmarshal(encoded.Materialize(), received))
		if err == nil && !take(received) {
			return errEnough
		}
		return err
	}
	if err := w.follow(t.Context(), from); !errors.Is(err, errEnough) {
		t.Fatal(err)
	}
}

func TestACursorResumesWithNoLossAndNoRepeat(t *testing.T) {
	const total = 3000
	hub := NewHub("")
	random := rand.New(rand.NewPCG(1, 2))
	at := hub.end()
	next := 0
	go func() {
		for n := range total {
			hub.Publish(numbered(n, 0))
		}
	}()
	for next < total {
		follow(t, hub, at, func(r *epitaphv1.WatchResponse) bool {
			if r.GetEvent() != nil {
				next++
				if r.GetEvent().GetNode() != strconv.Itoa(next-1) {
					t.Fatalf("got %v in the place of %d", r, next-1)
				}
			}
			var err error
			at, err = parseCursor(r.GetCursor())
			if err != nil {
				t.Fatal(r, err)
			}
			return next < total && random.IntN(100) > 0
		})
	}
}

func TestWhoFallsBehindIsToldAndGoesOn(t *testing.T) {
	for name, c := range map[string]struct{ events, padding int }{"by count": {maxEvents + 5, 0}, "by bytes": {maxBytes>>16 + 5, 1 << 16}} {
		hub := NewHub("")
		start := hub.end()
		for n := range c.events {
			hub.Publish(numbered(n, c.padding))
		}
		var got []*epitaphv1.WatchResponse
		follow(t, hub, start, func(r *epitaphv1.WatchResponse) bool { got = append(got, r); return len(got) < 2 })
		if got[0].GetGap().GetReason() != gapExpired || got[0].GetCursor() != "" || !got[0].GetGap().GetSince().AsTime().Before(start.at) ||
			got[1].GetEvent().GetNode() != strconv.Itoa(int(hub.first)) || hub.first < 5 || hub.bytes > maxBytes {
			t.Errorf("%s: got %.300v, with %d bytes from %d", name, got, hub.bytes, hub.first)
		}
	}
}

func TestLossesReachTheStream(t *testing.T) {
	hub := NewHub("")
	start := hub.end()
	hub.Lose("n")
	hub.Publish(&epitaphv1.Event{Node: "n", Pod: &epitaphv1.PodRef{Name: "\xff"}})
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	go func() { _ = hub.Run(ctx) }()
	follow(t, hub, start, func(r *epitaphv1.WatchResponse) bool {
		if r.GetEvent() != nil && r.GetEvent().GetLoss().GetCount() != 2 {
			t.Errorf("got %v", r)
		}
		return r.GetEvent() == nil
	})
}

func TestFilters(t *testing.T) {
	topics := []topic{{
		"a", "n1", "pod_verdict", "Crashed",
	}, {"b", "n2", "container_exit", ""}, {"", "n1", "node_verdict", "NodeLost"}, {"", "n2", "loss", ""}}
	for want, request := range map[string]*epitaphv1.WatchRequest{
		"0123": {}, "03": {Namespace: "a"}, "02": {Nodes: []string{"n1"}}, "123": {Kinds: []string{
			"containerExit", "node_verdict",
		}}, "23": {Codes: []string{"NodeLost"}},
		"": {Namespace: "b", Nodes: []string{"n1"}},
	} {
		f, err := newFilter(request)
		got := ""
		for _, topic := range slices.DeleteFunc(slices.Clone(topics), func(t topic) bool { return !f.passes(t) }) {
			got += strconv.Itoa(slices.Index(topics, topic))
		}
		if got != want || err != nil {
			t.Errorf("%v: got %q and %v, want %q", request, got, err, want)
		}
	}
}

func TestAJobsFailureGoesOnlyToItsNamespace(t *testing.T) {
	failure := topicOf(&epitaphv1.Event{Kind: &epitaphv1.Event_JobFailure{JobFailure: &epitaphv1.JobFailure{Namespace: "own"}}})
	for namespace, want := range map[string]bool{"": true, "own": true, "other": false} {
		if got := (filter{namespace: namespace}).passes(failure); got != want {
			t.Errorf("a watcher of %q: got %v", namespace, got)
		}
	}
}
