// Package endpoints finds the aggregators for a client of their gRPC port, with neither DNS nor kube-proxy.
package endpoints

import (
	"net"
	"slices"
	"strconv"

	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"

	"epitaph.dev/epitaph/internal/wire"
)

// Selector picks the EndpointSlices of the aggregator's Service.
func Selector(names wire.Names) string {
	return discoveryv1.LabelServiceName + "=" + names.Of(wire.Service)
}

// Aggregator is one replica. Pod is empty for one outside the cluster.
type Aggregator struct{ Pod, Port, Address string }

// Ready returns the replicas that serve.
func Ready(all []discoveryv1.EndpointSlice) (ready []Aggregator) {
	for _, slice := range all {
		i := slices.IndexFunc(slice.Ports, func(p discoveryv1.EndpointPort) bool {
			return ptr.Deref(p.Name, "") == "grpc" && p.Port != nil
		})
		for _, endpoint := range slice.Endpoints {
			if i < 0 || len(endpoint.Addresses) == 0 || !ptr.Deref(endpoint.Conditions.Ready, true) {
				continue
			}
			a := Aggregator{Port: strconv.Itoa(int(*slice.Ports[i].Port))}
			a.Address = net.JoinHostPort(endpoint.Addresses[0], a.Port)
			if endpoint.TargetRef != nil {
				a.Pod = endpoint.TargetRef.Name
			}
			ready = append(ready, a)
		}
	}
	return ready
}
