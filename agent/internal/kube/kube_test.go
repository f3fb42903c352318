package kube

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"epitaph.dev/epitaph/internal/fakeapi"
	"epitaph.dev/epitaph/internal/sources"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

type cluster struct {
	*Client
	t      *testing.T
	server *fakeapi.Server
}

func inCluster(t *testing.T, test func(cluster)) {
	synctest.Test(t, func(t *testing.T) {
		server := fakeapi.New()
		client, err := NewClient((&fakeapi.Client{Server: server}).Config(), "epitaph-system")
		if err != nil {
			t.Fatal(err)
		}
		server.StreamsLists = true
		test(cluster{client, t, server})
	})
}

func (c cluster) run(part func(context.Context) error) {
	go func() {
		if err := part(c.t.Context()); err != nil {
			c.t.Error(err)
		}
	}()
}

// change returns once the informers have seen it.
func (c cluster) change(apply func()) {
	c.server.Lock()
	apply()
	c.server.Unlock()
	time.Sleep(time.Second)
}

func TestTheNodesPodsAreFollowedToTheirEnd(t *testing.T) {
	inCluster(t, func(c cluster) {
		var gone atomic.Pointer[epitaphv1.GonePod]
		pods := c.Pods("node", gone.Store, new(sources.Board).Add("pods"))
		c.run(pods.Run)
		on := func(node, name string) *corev1.Pod {
			return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: name}, Spec: corev1.PodSpec{NodeName: node}}
		}
		first, second := on("node", "a"), on("node", "b")
		c.change(func() {
			for _, pod := range []*corev1.Pod{second, on("other", "c"), first} {
				c.server.Put("pods", pod)
			}
		})
		changed := pods.Changed()
		if got := pods.List(); len(got) != 2 || got[0].Name != "a" || gone.Load() != nil {
			t.Errorf("got %+v", got)
		}
		c.change(func() { c.server.Remove("pods", first) })
		<-changed
		if got := pods.List(); len(got) != 1 || gone.Load().GetUid() != string(first.UID) {
			t.Errorf("got %+v and the tombstone %v", got, gone.Load())
		}
	})
}

func TestOnlyReadyAggregatorsWithBothPortsCount(t *testing.T) {
	inCluster(t, func(c cluster) {
		aggregators := c.Aggregators("aggregator", new(sources.Board).Add("endpoints"))
		c.run(aggregators.Run)
		ports := []discoveryv1.EndpointPort{{Name: new("grpc"), Port: new(int32(9470))}, {Name: new("netconsole"), Port: new(int32(6666))}}
		put := func(name, service, address string, ready bool, ports []discoveryv1.EndpointPort) {
			c.server.Put("endpointslices", &discoveryv1.EndpointSlice{
				ObjectMeta: metav1.ObjectMeta{Namespace: "epitaph-system", Name: name, Labels: map[string]string{discoveryv1.LabelServiceName: service}},
				Endpoints:  []discoveryv1.Endpoint{{Addresses: []string{address}, Conditions: discoveryv1.EndpointConditions{Ready: &ready}}},
				Ports:      ports,
			})
		}
		c.change(func() {
			put("ready", "aggregator", "192.0.2.1", true, ports)
			put("twice", "aggregator", "192.0.2.1", true, ports)
			put("unready", "aggregator", "192.0.2.2", false, ports)
			put("one-port", "aggregator", "192.0.2.3", true, ports[:1])
			put("foreign", "another", "192.0.2.4", true, ports)
		})
		if got := fmt.Sprint(aggregators.Current()); got != "[{192.0.2.1:9470 192.0.2.1:6666}]" {
			t.Errorf("got %s", got)
		}
	})
}

func TestAContainerKnowsItsLastTwoRuns(t *testing.T) {
	terminated := func(id string) corev1.ContainerState {
		return corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ContainerID: id}}
	}
	pod := podOf(&corev1.Pod{
		Spec: corev1.PodSpec{HostNetwork: true, Containers: []corev1.Container{{Name: "restarted"}, {Name: "waiting"}}},
		Status: corev1.PodStatus{PodIPs: []corev1.PodIP{{IP: "192.0.2.1"}}, ContainerStatuses: []corev1.ContainerStatus{
			{Name: "waiting", ContainerID: "cri-o://only", LastTerminationState: terminated("cri-o://only")},
			{Name: "restarted", ContainerID: "containerd://new", LastTerminationState: terminated("containerd://old")},
		}},
	})
	restarted, waiting := pod.Containers[0], pod.Containers[1]
	if restarted.ID != "new" || restarted.LastID != "old" || waiting.ID != "only" || waiting.LastID != "" || pod.IPs != nil {
		t.Errorf("got %+v", pod)
	}
}
