//go:build lab

package controlplane

import (
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/e2e/lab"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// transcript waits until a stream is as wanted, leaving out its bare cursors, and returns its last cursor.
func transcript(t *testing.T, w *lab.Watcher, want ...string) (cursor string) {
	t.Helper()
	lab.Eventually(t, func() error {
		var got []string
		responses, _ := w.Responses()
		for _, r := range responses {
			cursor = r.GetCursor()
			if r.GetGap() != nil {
				got = append(got, r.GetGap().GetReason())
			} else if r.GetEvent() != nil {
				got = append(got, map[bool]string{true: "replayed "}[r.GetReplayed()]+r.GetEvent().GetPod().GetName())
			}
		}
		if len(got) > len(want) {
			t.Fatalf("got %q, want %q", got, want)
		}
		return lab.Unless(slices.Equal(got, want) && cursor != "", "got %q, want %q", got, want)
	})
	return cursor
}

func TestAStreamResumesOrSaysThatItCannot(t *testing.T) {
	stop := startAggregator(t)
	token := lab.WatcherToken(t, "resuming", "")
	n := newNode(t)
	other := newNode(t)
	a := n.connect(t)
	b := other.connect(t)
	die := func(n *node, a *agent, name string) *corev1.Pod {
		pod := n.runPod(t, name)
		crash(t, a, pod)
		return lab.AwaitVerdict(t, pod.Name, api.Crashed, "kernel", api.RetryableUnknown, crashReason)
	}
	watch := func(r *epitaphv1.WatchRequest) *lab.Watcher {
		r.Nodes = []string{n.name}
		r.Kinds = []string{"podVerdict"}
		r.Codes = []string{"Crashed"}
		return lab.WatchFor(t, lab.HostIP, token, r)
	}

	first := watch(&epitaphv1.WatchRequest{})
	die(other, b, "filtered")
	one := die(n, a, "a").Name
	cursor := transcript(t, first, one)
	two := die(n, a, "b").Name
	transcript(t, first, one, two)
	cursor = transcript(t, watch(&epitaphv1.WatchRequest{Cursor: cursor}), two)

	stop(syscall.SIGTERM)
	startAggregator(t)
	bare := watch(&epitaphv1.WatchRequest{Cursor: cursor})
	transcript(t, watch(&epitaphv1.WatchRequest{Cursor: cursor, FillGaps: true}), "restarted", "replayed "+one, "replayed "+two)
	transcript(t, watch(&epitaphv1.WatchRequest{Since: timestamppb.New(time.Now().Add(-time.Hour))}), "replayed "+one, "replayed "+two)
	transcript(t, watch(&epitaphv1.WatchRequest{Since: timestamppb.New(time.Now().Add(time.Hour))}))
	transcript(t, bare, "restarted", die(n, n.connect(t), "c").Name)

	for _, bad := range []*epitaphv1.WatchRequest{{Cursor: "nonsense"}, {Kinds: []string{"rumour"}}, {Nodes: make([]string, 65)}, {Since: &timestamppb.Timestamp{Nanos: -1}}} {
		if _, err := lab.TryWatch(t, lab.HostIP, token, bad); status.Code(err) != codes.InvalidArgument {
			t.Errorf("%v: got %v", bad, err)
		}
	}
}

func TestAccessEndsWhenItIsRevoked(t *testing.T) {
	startAggregator(t)
	kept := lab.Watch(t, lab.HostIP, lab.WatcherToken(t, "kept", "default"), "default")
	streams := map[codes.Code]*lab.Watcher{
		codes.PermissionDenied: lab.Watch(t, lab.HostIP, lab.WatcherToken(t, "unbound", "default"), "default"),
		codes.Unauthenticated:  lab.Watch(t, lab.HostIP, lab.WatcherToken(t, "deleted", "default"), "default"),
	}
	lab.Run(t, "kubectl", "delete", "rolebinding/unbound", "serviceaccount/deleted")
	for want, w := range streams {
		lab.Eventually(t, func() error {
			_, err := w.Responses()
			return lab.Unless(status.Code(err) == want, "got %v, want %v", err, want)
		})
	}
	if _, err := kept.Responses(); err != nil {
		t.Errorf("the other stream ended: %v", err)
	}
}

// One watcher never reads, and one node sends exits of pods that do not exist, beyond every bound.
func TestAFloodAndAStuckWatcherHideNoDeath(t *testing.T) {
	startAggregator(t)
	token := lab.WatcherToken(t, "flooded", "")
	noisy := newNode(t)
	quiet := newNode(t)
	ctx, connection := lab.Dial(t, lab.HostIP, token)
	reading := lab.WatchFor(t, lab.HostIP, token, &epitaphv1.WatchRequest{Kinds: []string{"pod_verdict"}})
	_, err := epitaphv1.NewWatchServiceClient(connection).Watch(ctx, &epitaphv1.WatchRequest{})
	lab.Check(t, err)
	flood := noisy.connect(t)
	a := quiet.connect(t)
	pod := quiet.runPod(t, "victim")
	const room, beyond = 4096, 500
	for i := range room + beyond {
		made := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: types.UID(fmt.Sprint("made-up-", i))}}
		flood.report(t, uint64(i+1), segfault(made))
		if i == room {
			crash(t, a, pod)
		}
	}
	reading.Await(t, func(e *epitaphv1.Event) bool {
		return e.GetPod().GetName() == pod.Name && e.GetPodVerdict().GetReasonCode() == "Crashed"
	})
	lab.Eventually(t, func() error {
		var lost uint64
		for _, e := range reading.Matching(func(e *epitaphv1.Event) bool { return e.GetNode() == noisy.name }) {
			lost += e.GetLoss().GetCount()
		}
		// The pod of its agent may hold a file too.
		return lab.Unless(lost >= beyond && float64(lost) == lab.Metric(t, metricsAddress, dropped("overflow")),
			"the stream tells of %d losses", lost)
	})
}

func TestStreamsThatEndLeaveNoGoroutines(t *testing.T) {
	startAggregator(t)
	token := lab.WatcherToken(t, "passing", "")
	n := newNode(t)
	const streams = 40
	before := lab.Metric(t, metricsAddress, "go_goroutines")
	t.Run("streams", func(t *testing.T) {
		for range streams {
			n.connect(t)
			lab.Watch(t, lab.HostIP, token, "")
		}
		lab.AwaitMetric(t, metricsAddress, "epitaph_watchers", streams)
	})
	lab.Eventually(t, func() error { // the leader's own parts may have been starting
		now := lab.Metric(t, metricsAddress, "go_goroutines")
		return lab.Unless(now < before+streams/2 && lab.Metric(t, metricsAddress, "epitaph_watchers") == 0, "%v goroutines, from %v",
			now, before)
	})
}
