package app

import (
	"context"
	"crypto/x509"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"
	authnv1 "k8s.io/api/authentication/v1"
	authzv1 "k8s.io/api/authorization/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"epitaph.dev/epitaph/aggregator/internal/fencing"
	"epitaph.dev/epitaph/aggregator/internal/server"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/fakeapi"
	"epitaph.dev/epitaph/internal/gaspframe"
	"epitaph.dev/epitaph/internal/sources"
	"epitaph.dev/epitaph/internal/spool"
	"epitaph.dev/epitaph/internal/uplink"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// cluster is a leader and a standby on loopback, with real ports and TLS, and an API server in memory.
type cluster struct {
	*testing.T
	api             *fakeapi.Server
	pod             *corev1.Pod
	roots           *x509.CertPool
	leader, standby *replica
}

type replica struct {
	*Aggregator
	ports    *server.Ports
	registry *prometheus.Registry
}

func newCluster(t *testing.T) *cluster {
	c := &cluster{T: t, api: fakeapi.New(), roots: x509.NewCertPool()}
	c.api.Users["agent"] = authnv1.UserInfo{
		Username: "system:serviceaccount:epitaph-system:epitaph-agent",
		Extra:    map[string]authnv1.ExtraValue{"authentication.kubernetes.io/node-name": {"node"}},
	}
	c.api.Users["sre"] = authnv1.UserInfo{Username: "sre"}
	c.api.Users["team"] = authnv1.UserInfo{Username: "team"}
	c.api.Users["guest"] = authnv1.UserInfo{Username: "guest"}
	c.api.Allow = func(review authzv1.SubjectAccessReviewSpec) bool {
		return review.User == "sre" || review.User == "team" && review.ResourceAttributes.Namespace != ""
	}
	// The Node has no address, so that no challenge dials anything.
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node"}}
	node.Status.NodeInfo.BootID = "boot"
	c.api.Put("nodes", node)
	c.pod = &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "work"},
		Spec:       corev1.PodSpec{NodeName: "node", RestartPolicy: corev1.RestartPolicyNever},
		Status:     corev1.PodStatus{Phase: corev1.PodRunning},
	}
	c.api.Put("pods", c.pod)
	c.api.Put("leases", &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Namespace: corev1.NamespaceNodeLease, Name: "node"},
		Spec:       coordinationv1.LeaseSpec{LeaseDurationSeconds: new(int32(1))},
	})

	c.leader = c.start()
	c.await("a leader", c.leader.sessions.Leads)
	c.standby = c.start()
	c.await("the leader's address", func() bool { return c.standby.election.LeaderAddress() != "" })
	c.roots = c.leader.issuer.PeerConfig().RootCAs
	return c
}

func (c *cluster) must(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

func (c *cluster) await(what string, holds func() bool) {
	c.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			c.Fatal("waited in vain for ", what)
		}
	}
}

func (c *cluster) run(part func(context.Context) error) {
	var running sync.WaitGroup
	running.Go(func() {
		if err := part(c.Context()); err != nil {
			c.Error(err)
		}
	})
	c.Cleanup(running.Wait)
}

func (c *cluster) start() *replica {
	registry := prometheus.NewRegistry()
	ports, err := server.Listen(c.Context(), server.Addresses{GRPC: "127.0.0.1:0", Netconsole: "127.0.0.1:0", Tunnel: "127.0.0.1:0"}, registry)
	c.must(err)
	c.Cleanup(ports.Close)
	options := Options{
		Namespace: "epitaph-system", AgentAccount: "epitaph-agent",
		PodRecordAge: time.Hour, NodeRecordAge: time.Hour, PodRecords: 10, NodeRecords: 10,
		Policy: fencing.Policy{Mode: fencing.ModeDelete}, Budget: fencing.BudgetLimits{Percent: 10, Max: 1, Window: time.Hour},
	}
	client := &fakeapi.Client{Server: c.api}
	a, err := New(options, Environment{API: client.Config(), Network: ports, Registry: registry, DeathLog: slog.Default()})
	c.must(err)
	if a.Ready() == nil {
		c.Error("it is ready before it has run")
	}
	c.run(a.Run)
	c.await("readiness", func() bool { return a.Ready() == nil })
	return &replica{a, ports, registry}
}

func (c *cluster) dial(r *replica, token string) (context.Context, grpc.ClientConnInterface) {
	connection, err := r.ports.DialPeer(r.ports.PeerAddress(), r.issuer.PeerConfig())
	c.must(err)
	ctx, cancel := context.WithTimeout(c.Context(), time.Minute)
	c.Cleanup(func() {
		cancel()
		c.must(connection.Close())
	})
	return metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+token), connection
}

func (c *cluster) watch(r *replica, token string, request *epitaphv1.WatchRequest) epitaphv1.WatchService_WatchClient {
	ctx, connection := c.dial(r, token)
	stream, err := epitaphv1.NewWatchServiceClient(connection).Watch(ctx, request)
	c.must(err)
	return stream
}

// next returns the next response that has an event.
func (c *cluster) next(stream epitaphv1.WatchService_WatchClient) *epitaphv1.WatchResponse {
	c.Helper()
	for {
		response, err := stream.Recv()
		c.must(err)
		if response.GetEvent() != nil {
			return response
		}
	}
}

func TestAPanicThatOnlyTheStandbyHearsReachesItsWatcher(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	live := c.watch(c.standby, "sre", &epitaphv1.WatchRequest{})
	_, err := live.Recv()
	c.must(err)

	connection, err := net.Dial("tcp", c.standby.ports.LastGaspAddress())
	c.must(err)
	defer connection.Close()
	sealer := gaspframe.NewSealer("node", "boot", c.leader.issuer.Root().BootKeys("node", "boot").GetSigningKey())
	_, err = connection.Write(sealer.Append(nil, gaspframe.Panic, 0, 0, []byte("simulated")))
	c.must(err)

	demandVerdicts := func(stream epitaphv1.WatchService_WatchClient, replayed bool) {
		pod, node := c.next(stream), c.next(stream)
		if pod.GetEvent().GetPodVerdict().GetReasonCode() != "NodeKernelPanic" || pod.GetEvent().GetPod().GetName() != "work" ||
			node.GetEvent().GetNodeVerdict().GetOutcome() != "Deleted" || node.GetReplayed() != replayed {
			t.Errorf("got %v and %v", pod, node)
		}
	}
	demandVerdicts(live, false)
	demandVerdicts(c.watch(c.leader, "sre", &epitaphv1.WatchRequest{Since: timestamppb.New(time.Now().Add(-time.Hour))}), true)
}

func TestCallersAreChecked(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	for token, want := range map[string]codes.Code{"guest": codes.PermissionDenied, "unknown": codes.Unauthenticated} {
		if _, err := c.watch(c.leader, token, &epitaphv1.WatchRequest{}).Recv(); status.Code(err) != want {
			t.Errorf("%s watching: %v", token, err)
		}
		ctx, connection := c.dial(c.leader, token)
		stream, err := epitaphv1.NewAgentServiceClient(connection).Report(ctx)
		c.must(err)
		if _, err := stream.Recv(); status.Code(err) != want {
			t.Errorf("%s reporting: %v", token, err)
		}
		request := &epitaphv1.RelayRequest{Node: "node", BootId: "boot", Proof: string(api.ProofSignature)}
		if _, err := epitaphv1.NewPeerServiceClient(connection).Relay(ctx, request); status.Code(err) != codes.Unauthenticated {
			t.Errorf("%s relaying: %v", token, err)
		}
	}
}

// provenByEBPF implements uplink.LastGasp.
type provenByEBPF struct{}

func (provenByEBPF) Welcomed(*epitaphv1.BootKeys)      {}
func (provenByEBPF) Delivered(wire.Aggregator, string) {}
func (provenByEBPF) Changed() <-chan struct{}          { return nil }

func (provenByEBPF) Registration(wire.Aggregator) *epitaphv1.Registration {
	channels := []*epitaphv1.Channel{{Name: wire.EBPF, State: wire.Proven}}
	return &epitaphv1.Registration{Coverage: &epitaphv1.Coverage{State: wire.Proven, Channels: channels}}
}

func (c *cluster) startAgent() {
	token := filepath.Join(c.TempDir(), "token")
	c.must(os.WriteFile(token, []byte("agent\n"), 0o600))
	dialer := &uplink.TLSDialer{
		ServerName: wire.ServerName("epitaph-system"), TokenFile: token,
		Authority: func(context.Context) (*x509.CertPool, error) { return c.roots, nil },
	}
	board := &sources.Board{}
	retested := false
	link := &uplink.Uplink{
		Node: "node", BootID: "boot", Dial: dialer.Dial, LastGasp: provenByEBPF{}, Source: board.Add("uplink"),
		Spool: spool.Open(filepath.Join(c.TempDir(), "spool"), board.Add("spool")),
		Aggregators: func() []wire.Aggregator {
			return []wire.Aggregator{{GRPC: netip.MustParseAddrPort(c.leader.ports.PeerAddress())}}
		},
		Status:       func() *epitaphv1.Status { return &epitaphv1.Status{} },
		PreviousBoot: func() *epitaphv1.PreviousBoot { return nil },
		Inspect: func(inquiry *epitaphv1.Inquiry) *epitaphv1.NodeState {
			arrived := retested // a test takes until the next question
			retested = retested || inquiry.GetRetest()
			return &epitaphv1.NodeState{
				Version:  "v1\x1b",
				Coverage: &epitaphv1.Coverage{Channels: []*epitaphv1.Channel{{Tested: arrived}}},
				Pods: []*epitaphv1.PodUse{
					{Pod: &epitaphv1.PodRef{Uid: string(c.pod.UID)}}, {Pod: &epitaphv1.PodRef{Uid: "foreign", Namespace: "default"}},
				},
			}
		},
	}
	c.run(link.Run)
	c.run(link.Spool.Run)
}

func TestAnAgentIsCountedAndAsked(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.startAgent()
	c.await("the coverage metric", func() bool {
		families, err := c.leader.registry.Gather()
		c.must(err)
		return slices.ContainsFunc(families, func(f *dto.MetricFamily) bool {
			return f.GetName() == "epitaph_last_gasp_nodes" && f.GetMetric()[0].GetGauge().GetValue() == 1
		})
	})
	inspect := func(r *replica) *epitaphv1.InspectResponse {
		ctx, connection := c.dial(r, "sre")
		stream, err := epitaphv1.NewNodeServiceClient(connection).Inspect(ctx, &epitaphv1.InspectRequest{Disk: true})
		c.must(err)
		response, err := stream.Recv()
		c.must(err)
		return response
	}
	if state := inspect(c.leader).GetState(); state.GetVersion() != `v1\x1b` || state.GetPods()[0].GetPod().GetName() != "work" {
		t.Errorf("got %v", state)
	}
	if got := inspect(c.standby); !strings.Contains(got.GetProblem(), "no stream") {
		t.Errorf("got %v", got)
	}
}
