package kube

import (
	"cmp"
	"context"
	"net/netip"
	"slices"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"epitaph.dev/epitaph/internal/sources"
	"epitaph.dev/epitaph/internal/wire"
)

// Aggregators follows the endpoints of the aggregator's Service. netconsole cannot reach a ClusterIP, and a node in
// trouble may have lost DNS and kube-proxy, so the agent uses none of them.
type Aggregators struct {
	informer cache.SharedIndexInformer
	source   sources.Source
}

// Aggregators returns a watcher of the aggregators' addresses.
func (c *Client) Aggregators(service string, source sources.Source) *Aggregators {
	list := cache.NewFilteredListWatchFromClient(c.discovery, "endpointslices", c.namespace, func(options *metav1.ListOptions) {
		options.LabelSelector = discoveryv1.LabelServiceName + "=" + service
	})
	return &Aggregators{informer: cache.NewSharedIndexInformer(list, &discoveryv1.EndpointSlice{}, 0, nil), source: source}
}

// Run follows the endpoints until the context ends.
func (a *Aggregators) Run(ctx context.Context) error { return runInformer(ctx, a.informer, a.source) }

// OnChange calls a function whenever the addresses may have changed.
func (a *Aggregators) OnChange(changed func()) error {
	_, err := a.informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(any) { changed() },
		UpdateFunc: func(_, _ any) { changed() },
		DeleteFunc: func(any) { changed() },
	})
	return err
}

// Current returns the ready aggregators.
func (a *Aggregators) Current() []wire.Aggregator {
	var all []wire.Aggregator
	for _, object := range a.informer.GetStore().List() {
		if slice, ok := object.(*discoveryv1.EndpointSlice); ok {
			all = append(all, ready(slice)...)
		}
	}
	slices.SortFunc(all, func(a, b wire.Aggregator) int {
		return cmp.Or(a.GRPC.Compare(b.GRPC), a.Netconsole.Compare(b.Netconsole))
	})
	all = slices.Compact(all)
	return all[:min(len(all), wire.MaxAggregators)]
}

func ready(slice *discoveryv1.EndpointSlice) []wire.Aggregator {
	ports := map[string]uint16{}
	for _, port := range slice.Ports {
		ports[ptr.Deref(port.Name, "")] = uint16(ptr.Deref(port.Port, 0))
	}
	if ports["grpc"] == 0 || ports["netconsole"] == 0 {
		return nil
	}
	var found []wire.Aggregator
	for _, endpoint := range slice.Endpoints {
		if len(endpoint.Addresses) == 0 || !ptr.Deref(endpoint.Conditions.Ready, true) {
			continue
		}
		if address, err := netip.ParseAddr(endpoint.Addresses[0]); err == nil {
			found = append(found, wire.Aggregator{
				GRPC:       netip.AddrPortFrom(address, ports["grpc"]),
				Netconsole: netip.AddrPortFrom(address, ports["netconsole"]),
			})
		}
	}
	return found
}
