//go:build lab && bench

package controlplane

import (
	"bytes"
	"context"
	"crypto/sha256"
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

	api "epitaph.dev/epitaph/aggregator/api/v1alpha1"
	"epitaph.dev/epitaph/e2e/lab"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// podsPerNode includes the agent's. restartedPerNode of them have a stored verdict on a restart.
const podsPerNode, restartedPerNode = 30, 10

// typicalPod is a service with a proxy beside it.
const typicalPod = `
metadata:
  labels: {app: shop, app.kubernetes.io/name: shop, app.kubernetes.io/version: 1.24.3, pod-template-hash: 7c5ddbdf54, team: storefront}
  annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9090"}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: shop-7c5ddbdf54, uid: 6ec0bd7f-11c0-43da-975e-2a8ad9ebae0b, controller: true}]
spec:
  restartPolicy: Always
  terminationGracePeriodSeconds: 30
  volumes: [{name: work, emptyDir: {sizeLimit: 1Gi}}, {name: config, configMap: {name: shop}}]
  containers:
    - &container
      name: main
      image: registry.example/storefront/shop:1.24.3
      env: [{name: LOG_LEVEL, value: info}, {name: DATABASE, value: "postgres://shop.storefront.svc/shop"}]
      resources: {requests: {cpu: 250m, memory: 512Mi, ephemeral-storage: 1Gi}, limits: {memory: 1Gi}}
      livenessProbe: {httpGet: {path: /healthz, port: 8080}}
      volumeMounts: [{name: work, mountPath: /work}, {name: config, mountPath: /etc/shop}]
    - {<<: *container, name: proxy}
status:
  phase: Running
  conditions: [{type: Initialized, status: "True"}, {type: Ready, status: "True"}, {type: ContainersReady, status: "True"}, {type: PodScheduled, status: "True"}]`

// putAll writes objects straight into the lab's etcd, which takes seconds where the API would take many minutes.
func putAll(objects map[string]runtime.Object) error {
	type put struct {
		Key   []byte `json:"key"`
		Value []byte `json:"value"`
	}
	var puts []map[string]put
	for key, object := range objects {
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
	for batch := range slices.Chunk(puts, 128) {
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
	name, secret, token string
	address             net.IP
	leaseMeta           metav1.ObjectMeta
	exits               []*epitaphv1.Event
	outbox              chan *epitaphv1.ReportRequest
}

type fleet struct {
	members         []*member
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

func (m *member) objects(template *corev1.Pod) map[string]runtime.Object {
	node := (&node{name: m.name, address: m.address.String(), bootID: "boot-1"}).object()
	node.UID = uuid.NewUUID()
	node.Labels = template.Labels
	objects := map[string]runtime.Object{"minions/" + m.name: node}
	m.lease(objects)
	for i := range podsPerNode {
		pod := template.DeepCopy()
		meta := newMeta(fmt.Sprint("team-", i), fmt.Sprint("shop-7c5ddbdf54-", m.name, "-", i))
		if i == podsPerNode-1 {
			meta.Namespace = lab.Namespace
			meta.Name = "agent-" + m.name
			pod.Spec.ServiceAccountName = "epitaph-agent"
		}
		pod.Namespace = meta.Namespace
		pod.Name = meta.Name
		pod.UID = meta.UID
		pod.CreationTimestamp = meta.CreationTimestamp
		pod.Spec.NodeName = m.name
		pod.Status.StartTime = &meta.CreationTimestamp
		id := func(run string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(pod.Name+run))) }
		for _, c := range pod.Spec.Containers {
			pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, corev1.ContainerStatus{
				Name: c.Name, Image: c.Image, ContainerID: "containerd://" + id(c.Name), State: corev1.ContainerState{
					Running: &corev1.ContainerStateRunning{StartedAt: meta.CreationTimestamp},
				},
			})
		}
		if i < restartedPerNode {
			exit := segfault(pod)
			exit.GetContainerExit().ContainerId, m.exits = id("before"), append(m.exits, exit)
			pod.Status.ContainerStatuses[0].LastTerminationState.Terminated = &corev1.ContainerStateTerminated{
				ExitCode: 139, Reason: "Error", ContainerID: "containerd://" + id("before"),
			}
			pod.Annotations[api.RestartBasisAnnotation] = id("before")[:12] + "/exit0"
			pod.Annotations[api.RestartReasonAnnotation] = `Container "main" crashed: process "app\x1b" died of SIGSEGV from the kernel.`
		}
		objects["pods/"+pod.Namespace+"/"+pod.Name] = pod
	}
	return objects
}

func (f *fleet) grow(t *testing.T, size int) {
	var template corev1.Pod
	lab.Check(t, yaml.Unmarshal([]byte(typicalPod), &template))
	var group errgroup.Group
	group.SetLimit(4)
	for n := len(f.members); n < size; n++ {
		m := &member{name: fmt.Sprint("fleet-",
			n), address: net.IPv4(127, 1, byte(n/250), byte(n%250+1)), outbox: make(chan *epitaphv1.ReportRequest, 16)}
		m.secret, m.leaseMeta, f.members = secretPrefix+"OF-"+m.name, newMeta(corev1.NamespaceNodeLease, m.name), append(f.members, m)
		group.Go(func() error {
			if err := putAll(m.objects(&template)); err != nil {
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

// run renews each Lease every 10 s, and keeps each agent connected with the real one's pauses, until the test ends.
func (f *fleet) run(t *testing.T) {
	roots := lab.Authority(t)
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
	for _, m := range f.members {
		running.Go(func() {
			for pause := 500 * time.Millisecond; t.Context().Err() == nil; pause = min(2*pause, 10*time.Second) {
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
	stream, err := openStream(ctx, epitaphv1.NewAgentServiceClient(connection), &epitaphv1.Hello{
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
	next := &epitaphv1.ReportRequest{Kind: &epitaphv1.ReportRequest_Status{Status: &epitaphv1.Status{
		Netconsole: &epitaphv1.NetconsoleKey{SourceAddress: m.address.String(), SourcePort: secretPort, Secret: m.secret},
	}}}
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
