//go:build lab && bench

package controlplane

import (
	"bytes"
	"context"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	authnv1 "k8s.io/api/authentication/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/yaml"

	"epitaph.dev/epitaph/e2e/lab"
	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/uplink"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// putAll writes objects straight into the lab's etcd, which takes seconds where the API would take many minutes. It deletes for nil.
func putAll(objects map[string]runtime.Object) error {
	type put struct {
		Key   []byte `json:"key"`
		Value []byte `json:"value,omitempty"`
	}
	var puts []map[string]put
	for key, object := range objects {
		if object == nil {
			puts = append(puts, map[string]put{"requestDeleteRange": {Key: []byte("/registry/" + key)}})
			continue
		}
		kinds, _, err := scheme.Scheme.ObjectKinds(object)
		if err != nil {
			return err
		}
		object.GetObjectKind().SetGroupVersionKind(kinds[0])
		value, err := runtime.Encode(protobuf.NewSerializer(scheme.Scheme, scheme.Scheme), object)
		if err != nil {
			return err
		}
		puts = append(puts, map[string]put{"requestPut": {[]byte("/registry/" + key), value}})
	}
	for batch := range slices.Chunk(puts, 100) {
		body, _ := json.Marshal(map[string][]map[string]put{"success": batch})
		response, err := http.Post("http://127.0.0.1:2379/v3/kv/txn", "application/json", bytes.NewReader(body))
		if err != nil {
			return err
		}
		answer, _ := io.ReadAll(response.Body)
		if err := response.Body.Close(); err != nil || response.StatusCode != http.StatusOK {
			return fmt.Errorf("etcd says %s", answer)
		}
	}
	return nil
}

// member is a node of the fleet, and its agent. Its address is one of loopback's.
type member struct {
	number      int
	name, token string
	keys        atomic.Pointer[epitaphv1.BootKeys]
	address     net.IP
	leaseMeta   metav1.ObjectMeta
	exits       []*epitaphv1.Event
	outbox      chan *epitaphv1.ReportRequest
	// restartVerdict is what its restarted pods carry.
	restartVerdict *podstate.StoredVerdict
}

type fleet struct {
	members         []*member
	restartVerdict  *podstate.StoredVerdict
	sequence, acked atomic.Uint64
}

func newMeta(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name, UID: uuid.NewUUID(), CreationTimestamp: metav1.Now()}
}

func (m *member) lease(objects map[string]runtime.Object) {
	objects["leases/kube-node-lease/"+m.name] = &coordinationv1.Lease{
		ObjectMeta: m.leaseMeta, Spec: coordinationv1.LeaseSpec{
			HolderIdentity: &m.name, LeaseDurationSeconds: new(int32(40)), RenewTime: new(metav1.NowMicro()),
		},
	}
}

func typical(t *testing.T) *corev1.Pod {
	var template corev1.Pod
	lab.Check(t, yaml.UnmarshalStrict(typicalPod, &template))
	return &template
}

// setPods leaves each node with only a tenth of its pods, or gives it all again.
func (f *fleet) setPods(t *testing.T, members []*member, all bool) {
	template := typical(t)
	var group errgroup.Group
	group.SetLimit(4)
	for _, m := range members {
		group.Go(func() error { return putAll(m.otherPods(template, all)) })
	}
	lab.Check(t, group.Wait())
}

// grow adds nodes, each with a tenth of its pods.
func (f *fleet) grow(t *testing.T, size int) {
	template := typical(t)
	var group errgroup.Group
	group.SetLimit(4)
	for n := len(f.members); n < size; n++ {
		m := &member{
			number:  n,
			name:    fmt.Sprint("fleet-", n),
			address: net.IPv4(127, 1, byte(n/250), byte(n%250+1)),
			outbox:  make(chan *epitaphv1.ReportRequest, 16),
		}
		m.restartVerdict = f.restartVerdict
		m.leaseMeta = newMeta(corev1.NamespaceNodeLease, m.name)
		f.members = append(f.members, m)
		group.Go(func() error {
			if err := putAll(m.objects(template)); err != nil {
				return err
			}
			issued, err := lab.Client.CoreV1().ServiceAccounts(lab.Namespace).CreateToken(t.Context(),
				"epitaph-agent", &authnv1.TokenRequest{Spec: authnv1.TokenRequestSpec{
					Audiences: []string{wire.Audience}, BoundObjectRef: &authnv1.BoundObjectReference{
						Kind: "Pod", APIVersion: "v1", Name: "agent-" + m.name,
					},
				}}, metav1.CreateOptions{})
			m.token = issued.Status.Token
			return err
		})
	}
	lab.Check(t, group.Wait())
}

// renewLeases renews each every 10 s, until the test ends.
func (f *fleet) renewLeases(t *testing.T) {
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	second := 0
	running.Go(func() {
		wait.NonSlidingUntilWithContext(t.Context(), func(context.Context) {
			leases := map[string]runtime.Object{}
			for i := second % 10; i < len(f.members); i += 10 {
				f.members[i].lease(leases)
			}
			second++
			if putAll(leases) != nil {
				t.Error("cannot renew the Leases")
			}
		}, time.Second)
	})
}

// connect keeps each agent connected with the real one's pauses, until the test ends.
func (f *fleet) connect(t *testing.T) {
	roots := lab.Authority(t)
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	for _, m := range f.members {
		running.Go(func() {
			for pause := uplink.Backoff.First; t.Context().Err() == nil; pause = uplink.Backoff.After(pause) {
				select {
				case <-time.After(wait.Jitter(pause, 1)):
					_ = f.stream(t.Context(), m, roots) // it tries again
				case <-t.Context().Done():
				}
			}
		})
	}
}

func (f *fleet) stream(ctx context.Context, m *member, roots *x509.CertPool) error {
	connection, err := grpc.NewClient("passthrough:///127.0.0.1:9470",
		grpc.WithTransportCredentials(credentials.NewClientTLSFromCert(roots, wire.ServerName(lab.Namespace))),
		grpc.WithStaticStreamWindowSize(wire.MaxMessageBytes), grpc.WithStaticConnWindowSize(wire.MaxMessageBytes),
		grpc.WithReadBufferSize(0),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
			return (&net.Dialer{LocalAddr: &net.TCPAddr{IP: m.address}}).DialContext(ctx, "tcp", address)
		}))
	if err != nil {
		return err
	}
	defer connection.Close()
	ctx, cancel := context.WithCancel(metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+m.token))
	defer cancel()
	stream, keys, err := greet(ctx, epitaphv1.NewAgentServiceClient(connection), &epitaphv1.Hello{
		Node: m.name, BootId: "boot-1", SpoolId: "spool",
	})
	if err != nil {
		return err
	}
	go func() {
		defer cancel()
		for response, err := stream.Recv(); err == nil; response, err = stream.Recv() {
			f.acked.Add(uint64(len(response.GetAck().GetSequences())))
		}
	}()
	beat := time.NewTicker(wire.HeartbeatInterval)
	defer beat.Stop()
	m.keys.Store(keys)
	next := registration(m.address.String(), true)
	for {
		if err := stream.Send(next); err != nil {
			return err
		}
		select {
		case next = <-m.outbox:
		case <-beat.C:
			next = &epitaphv1.ReportRequest{Kind: &epitaphv1.ReportRequest_Heartbeat{Heartbeat: &epitaphv1.Heartbeat{}}}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
