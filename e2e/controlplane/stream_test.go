//go:build lab

package controlplane

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"
	authnv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/e2e/lab"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const crashReason = `^Container "main" crashed: process "app\\x1b" died of SIGSEGV from the kernel\.$`

func segfault(pod *corev1.Pod) *epitaphv1.Event {
	return &epitaphv1.Event{
		Pod: &epitaphv1.PodRef{Uid: string(pod.UID)},
		Kind: &epitaphv1.Event_ContainerExit{ContainerExit: &epitaphv1.ContainerExit{
			ContainerId: containerID(pod), ExitCode: 139, Process: &epitaphv1.Process{Pid: 7, Name: "app\x1b"},
			FatalSignal: &epitaphv1.Signal{Number: 11, Origin: epitaphv1.Origin_ORIGIN_KERNEL},
		}},
	}
}

func dropped(reason string) string {
	return `epitaph_agent_messages_dropped_total{reason="` + reason + `"}`
}

// awaitCached returns once the aggregator's cache has every pod made so far: it judges a later one.
func (n *node) awaitCached(t *testing.T, a *agent) {
	t.Helper()
	marker := n.runPod(t, "marker")
	a.report(t, 0, segfault(marker))
	setFailed(t, marker, 139)
	lab.AwaitVerdict(t, marker.Name, api.Crashed, "kernel", api.RetryableUnknown, crashReason)
	a.awaitAcks(t, 0, 1)
}

func TestOnlyANodesAgentSpeaksForIt(t *testing.T) {
	startAggregator(t)
	mine := newNode(t)
	other := newNode(t)
	awaitNodesCached(t)
	ours := authnv1.TokenRequestSpec{Audiences: []string{wire.Audience}}
	for name, c := range map[string]struct {
		token, node string
		want        codes.Code
	}{
		"no token":                {"", mine.name, codes.Unauthenticated},
		"no real token":           {"garbage", mine.name, codes.Unauthenticated},
		"expired":                 {resigned(t, mine.token, -time.Hour), mine.name, codes.Unauthenticated},
		"the same, in time":       {resigned(t, mine.token, time.Hour), mine.name, codes.OK},
		"another audience":        {lab.Token(t, lab.Namespace, "epitaph-agent", authnv1.TokenRequestSpec{}), mine.name, codes.Unauthenticated},
		"another service account": {lab.Token(t, "default", "default", ours), mine.name, codes.PermissionDenied},
		"bound to no pod":         {lab.Token(t, lab.Namespace, "epitaph-agent", ours), mine.name, codes.PermissionDenied},
		"another node's":          {mine.token, other.name, codes.PermissionDenied},
	} {
		ctx, connection := lab.Dial(t, lab.HostIP, c.token)
		_, _, err := greet(ctx, epitaphv1.NewAgentServiceClient(connection), &epitaphv1.Hello{Node: c.node, BootId: "b", SpoolId: "s"})
		if status.Code(err) != c.want {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}

	theirs := other.runPod(t, "theirs")
	a := mine.connect(t)
	mine.awaitCached(t, a)
	before := lab.Metric(t, metricsAddress, dropped("foreign"))
	a.report(t, 1, segfault(theirs))
	a.register(t, other.address)
	if got := lab.Metric(t, metricsAddress, dropped("foreign")) - before; got != 2 || lab.Metric(t, metricsAddress, "epitaph_netconsole_nodes_armed") != 0 {
		t.Errorf("%v messages about the other node were dropped, want 2", got)
	}
	other.connect(t)
	setFailed(t, theirs, 139)
	lab.AwaitVerdict(t, theirs.Name, api.Unknown, "unknown", api.RetryableUnknown, "from the API alone")
}

func TestMalformedInputIsCountedAndDropped(t *testing.T) {
	startAggregator(t)
	n := newNode(t)
	a := n.arm(t)
	// On the wire, the first is a truncated Hello and the second a Hello whose node's name is not UTF-8.
	for _, hello := range []string{"\x0a\x7f", "\x0a\x01\xff"} {
		lab.Check(t, a.stream.SendMsg(wrapperspb.Bytes([]byte(hello))))
	}
	a.report(t, 1, nil)
	a.report(t, 2, &epitaphv1.Event{Kind: &epitaphv1.Event_NodeVerdict{NodeVerdict: &epitaphv1.NodeVerdict{}}})
	a.report(t, 3, &epitaphv1.Event{Kind: &epitaphv1.Event_ContainerExit{ContainerExit: &epitaphv1.ContainerExit{}}})
	a.register(t, "no address")
	if got := lab.Metric(t, metricsAddress, dropped("malformed")); got != 6 || a.ackCount(1)+a.ackCount(2)+a.ackCount(3) != 3 {
		t.Errorf("%v messages were counted, want 6; the acknowledgements are %v", got, a.acked)
	}

	for _, datagram := range []string{"", "\x00\x01", "0,1,x,-;text", "0,1,2,-,ncfrag=9/3;text", strings.Repeat("x", 5000)} {
		n.udp(t, 1234, datagram)
	}
	(&node{address: "10.82.9.9", aggregator: lab.HostIP}).udp(t, 1234, "0,1,2,-;"+panicLine)
	lab.AwaitMetric(t, metricsAddress, `epitaph_netconsole_datagrams_total{result="malformed"}`, 5)
	lab.AwaitMetric(t, metricsAddress, `epitaph_netconsole_datagrams_total{result="unknown_sender"}`, 1)
}

func TestAnExitIsAcknowledgedOnlyOnceItsVerdictIsStored(t *testing.T) {
	stop := startAggregator(t)
	n := newNode(t)
	pod := n.runPod(t, "crash")
	a := n.connect(t)
	a.report(t, 1, segfault(pod))
	n.awaitCached(t, a)
	if a.ackCount(1) > 0 {
		t.Fatal("the exit was acknowledged while the pod still ran")
	}

	t.Log("the pod fails while no aggregator runs, and the next one judges it before the agent is back")
	stop(syscall.SIGTERM)
	setFailed(t, pod, 139)
	stop = startAggregator(t)
	lab.AwaitVerdict(t, pod.Name, api.Unknown, "unknown", api.RetryableUnknown, "from the API alone")
	a = n.connect(t)
	a.report(t, 1, segfault(pod))
	a.awaitAcks(t, 1, 1)
	stored := lab.AwaitPod(t, pod.Name, lab.InPhase(corev1.PodFailed))
	if code := stored.Annotations[api.PodCodeAnnotation]; code != string(api.Crashed) {
		t.Fatalf("acknowledged with the verdict %s", code)
	}

	t.Log("a third aggregator has no evidence, and leaves the verdict alone")
	stop(syscall.SIGTERM)
	startAggregator(t)
	n.connect(t)
	later := n.runPod(t, "later")
	setFailed(t, later, 3)
	lab.AwaitVerdict(t, later.Name, api.ApplicationError, "application", api.RetryableUnknown, "from the API alone")
	lab.AwaitVerdict(t, pod.Name, api.Crashed, "kernel", api.RetryableUnknown, crashReason)
}

func TestAnOverrunOutlastsTheLeaderThatHeardOfIt(t *testing.T) {
	stop := startAggregator(t)
	n := newNode(t)
	pod := n.runPod(t, "filler")
	a := n.connect(t)
	overrun := &epitaphv1.Event{Pod: &epitaphv1.PodRef{Uid: string(pod.UID)}, Kind: &epitaphv1.Event_StorageOverrun{
		StorageOverrun: &epitaphv1.StorageUse{
			Volume: "work", LimitBytes: gib, UsedBytes: 2 * gib, LargestFile: "core", LargestFileBytes: 2 * gib,
		},
	}}
	a.report(t, 1, overrun)
	n.awaitCached(t, a)
	if a.ackCount(1) > 0 {
		t.Fatal("the overrun was acknowledged while the pod still ran")
	}

	stop(syscall.SIGTERM)
	patchStatus(t, pod, corev1.PodStatus{
		Phase: corev1.PodFailed, Reason: "Evicted", Message: `Usage of EmptyDir volume "work" exceeds the limit "1Gi". `,
	})
	startAggregator(t)
	a = n.connect(t)
	a.report(t, 1, overrun)
	a.awaitAcks(t, 1, 1)
	const want = `Evicted because emptyDir "work" grew to 2 GiB, past its sizeLimit of 1 GiB. The file "core" took 2 GiB.`
	if got := lab.AwaitPod(t, pod.Name, lab.InPhase(corev1.PodFailed)).Annotations[api.PodReasonAnnotation]; got != want {
		t.Errorf("acknowledged with the verdict %q", got)
	}
}

func TestWatch(t *testing.T) {
	startAggregator(t)
	lab.Run(t, "kubectl", "create", "namespace", "other")
	allToken := lab.WatcherToken(t, "all", "")
	ownToken := lab.WatcherToken(t, "own", "default")
	all := lab.Watch(t, lab.HostIP, allToken, "")
	own := lab.Watch(t, lab.HostIP, ownToken, "default")
	for _, refused := range []struct {
		token, namespace string
		want             codes.Code
	}{{"", "", codes.Unauthenticated}, {ownToken, "", codes.PermissionDenied}, {ownToken, "other", codes.PermissionDenied}, {allToken, "no/name", codes.InvalidArgument}} {
		if _, err := lab.TryWatch(t, lab.HostIP, refused.token, &epitaphv1.WatchRequest{Namespace: refused.namespace}); status.Code(err) != refused.want {
			t.Errorf("namespace %q: got %v, want %v", refused.namespace, err, refused.want)
		}
	}

	n := newNode(t)
	lab.Run(t, "kubectl", "-n", "other", "wait", "--for=create", "serviceaccount/default")
	foreign := n.runPod(t, "foreign", func(p *corev1.Pod) { p.Namespace = "other" })
	pod := n.runPod(t, "watched")
	a := n.connect(t)
	n.awaitCached(t, a)
	a.report(t, 1, segfault(foreign))
	a.report(t, 2, segfault(pod))
	a.sync(t)
	a = n.connect(t)
	a.report(t, 2, segfault(pod)) // a replay
	a.sync(t)
	setFailed(t, pod, 139)

	about := func(e *epitaphv1.Event) bool { return e.GetPod().GetName() == pod.Name }
	for _, w := range []*lab.Watcher{all, own} {
		w.Await(t, func(e *epitaphv1.Event) bool { return about(e) && e.GetPodVerdict().GetReasonCode() == "Crashed" })
		if events := w.Matching(about); len(events) != 2 || events[0].GetContainerExit() == nil || events[0].GetNode() != n.name {
			t.Errorf("want one exit and one verdict, got %v", events)
		}
	}
	elsewhere := func(e *epitaphv1.Event) bool { return e.GetPod().GetNamespace() != "default" }
	if leaked := own.Matching(elsewhere); len(leaked) > 0 || len(all.Matching(elsewhere)) == 0 {
		t.Errorf("a watcher of one namespace got %v", leaked)
	}
}
