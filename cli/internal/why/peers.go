package why

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/utils/ptr"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/wire"

	"epitaph.dev/epitaph/cli/internal/kube"
)

// maxPeers bounds the addresses that are looked up.
const maxPeers = 5

// peerOf is the address of a death's failed connection, or empty.
func peerOf(r *api.PodRecord) string {
	if r.Facts == nil || r.Facts.Connection == nil {
		return ""
	}
	return r.Facts.Connection.Peer
}

// addPeers says what has each failed connection's address now, as far as the user may see.
func addPeers(ctx context.Context, c *kube.Cluster, ex *explanation) {
	ex.peers = map[string]string{}
	for _, e := range ex.latestOfEachGroup() {
		peer, err := netip.ParseAddrPort(peerOf(&e.Record))
		if _, known := ex.peers[peer.String()]; err == nil && !known && len(ex.peers) < maxPeers {
			ex.peers[peer.String()] = describePeer(ctx, c, e.Namespace, peer.Addr())
		}
	}
}

func describePeer(ctx context.Context, c *kube.Cluster, namespace string, address netip.Addr) string {
	if address.IsLoopback() {
		return fmt.Sprint(address, " is the pod itself, or with hostNetwork its node")
	}
	for _, service := range visible[corev1.Service](ctx, c, namespace, "services", "") {
		if slices.Contains(service.Spec.ClusterIPs, address.String()) {
			return fmt.Sprintf("%s is now Service %s/%s%s", address, service.Namespace, service.Name, readiness(ctx, c, &service))
		}
	}
	for _, pod := range visible[corev1.Pod](ctx, c, namespace, "pods", fields.OneTermEqualSelector("status.podIP", address.String()).String()) {
		if !pod.Spec.HostNetwork && !wire.Finished(&pod) {
			return fmt.Sprintf("%s is now Pod %s/%s", address, pod.Namespace, pod.Name)
		}
	}
	return ""
}

// visible lists every namespace's objects, or else one's. A name is only a help, so any error gives none.
func visible[T corev1.Service | corev1.Pod](ctx context.Context, c *kube.Cluster, namespace, resource, selector string) []T {
	options := metav1.ListOptions{FieldSelector: selector}
	all, err := kube.ListAll[T](ctx, c, "v1", metav1.NamespaceAll, resource, options)
	if apierrors.IsForbidden(err) {
		all, _ = kube.ListAll[T](ctx, c, "v1", namespace, resource, options)
	}
	return all
}

func readiness(ctx context.Context, c *kube.Cluster, service *corev1.Service) string {
	options := metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + service.Name}
	all, err := kube.ListAll[discoveryv1.EndpointSlice](ctx, c, "discovery.k8s.io/v1", service.Namespace, "endpointslices", options)
	ready := func(e discoveryv1.Endpoint) bool { return ptr.Deref(e.Conditions.Ready, true) }
	if err != nil || slices.ContainsFunc(all, func(s discoveryv1.EndpointSlice) bool { return slices.ContainsFunc(s.Endpoints, ready) }) {
		return ""
	}
	return ", which has no ready endpoints"
}
