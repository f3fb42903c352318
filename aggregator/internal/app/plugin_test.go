package app

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/coder/websocket"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/fakeapi"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

func TestADrillSaysWhatWouldHappenAndChangesNothing(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	drill := func(token, node string) (*epitaphv1.DrillResponse, error) {
		ctx, connection := c.dial(c.standby, token)
		return epitaphv1.NewDrillServiceClient(connection).Drill(ctx, &epitaphv1.DrillRequest{Node: node})
	}
	demand := func(heard bool, outcome api.Outcome, why, action string) {
		t.Helper()
		got, err := drill("sre", "node")
		c.must(err)
		if got.GetHeard() != heard || got.GetOutcome() != string(outcome) || !strings.Contains(got.GetOutcomeReason(), why) || got.GetPods()[0].GetAction() != action {
			t.Errorf("got %v", got)
		}
	}
	demand(false, api.OutcomeDeleted, "", "FailedAndDeleted")
	c.startAgent()
	c.await("the agent", func() bool { return c.leader.sessions.Connected() == 1 })
	demand(true, api.OutcomeDeleted, "", "FailedAndDeleted")
	for why, meta := range map[string]metav1.ObjectMeta{
		"finalizer":   {Finalizers: []string{"karpenter.sh/termination"}},
		"Cluster API": {Annotations: map[string]string{"cluster.x-k8s.io/machine": "worker"}},
		"OpenShift":   {Annotations: map[string]string{"machine.openshift.io/machine": "openshift-machine-api/worker"}},
	} {
		c.api.Lock()
		node := fakeapi.List[*corev1.Node](c.api, "nodes")[0].DeepCopy()
		node.Finalizers = meta.Finalizers
		node.Annotations = meta.Annotations
		c.api.Put("nodes", node)
		c.api.Unlock()
		demand(true, api.OutcomeTainted, why, "FailedAndDeleted")
	}
	if c.leader.fencer.BudgetLeft() != 1 {
		t.Error("a drill has spent the budget")
	}
	c.leader.fencer.Recall(&api.NodeEpitaph{Record: api.NodeRecord{NodeName: "other", Acted: new(metav1.Now())}})
	demand(true, api.OutcomeAnnotated, "budget", "Annotated")
	c.api.Lock()
	c.api.Put("configmaps", &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "epitaph-system", Name: api.PauseConfigMap}})
	c.api.Unlock()
	demand(true, api.OutcomeAnnotated, "pauses", "Annotated")

	if _, err := drill("team", "node"); status.Code(err) != codes.PermissionDenied {
		t.Errorf("a team got %v", err)
	}
	if _, err := drill("sre", "other"); status.Code(err) != codes.NotFound {
		t.Errorf("for another node, got %v", err)
	}
	c.api.Lock()
	defer c.api.Unlock()
	pods, nodes := fakeapi.List[*corev1.Pod](c.api, "pods"), fakeapi.List[*corev1.Node](c.api, "nodes")
	if pods[0].Annotations != nil || nodes[0].Spec.Taints != nil || len(fakeapi.List[*api.NodeEpitaph](c.api, "nodeepitaphs")) > 0 {
		t.Errorf("got %v and %v", pods, nodes)
	}
}

func TestATeamSeesItsOwnPodsThroughTheTunnel(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.startAgent()
	c.await("the agent", func() bool { return c.leader.sessions.Connected() == 1 })
	tunnel := "http://" + c.leader.ports.TunnelAddress() + wire.TunnelPath
	connection, err := grpc.NewClient("passthrough:///tunnel", grpc.WithTransportCredentials(credentials.NewTLS(c.leader.issuer.PeerConfig())),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			socket, _, err := websocket.Dial(ctx, tunnel, nil) //nolint:bodyclose // Dial does
			if err != nil {
				return nil, err
			}
			return websocket.NetConn(t.Context(), socket, websocket.MessageBinary), nil
		}))
	c.must(err)
	defer connection.Close()
	inspect := func(namespace string) (*epitaphv1.InspectResponse, error) {
		ctx, _ := c.dial(c.leader, "team")
		stream, err := epitaphv1.NewNodeServiceClient(connection).Inspect(ctx, &epitaphv1.InspectRequest{Disk: true, Namespace: namespace})
		c.must(err)
		return stream.Recv()
	}
	got, err := inspect("default")
	if pods := got.GetState().GetPods(); err != nil || len(pods) != 1 || pods[0].GetPod().GetName() != "work" || got.GetState().Coverage != nil {
		t.Errorf("got %v, %v", got, err)
	}
	if got, err := inspect("idle"); !errors.Is(err, io.EOF) {
		t.Errorf("a namespace without pods got %v, %v", got, err)
	}
	if got, err := inspect(""); status.Code(err) != codes.PermissionDenied {
		t.Errorf("for the cluster, got %v, %v", got, err)
	}
}
