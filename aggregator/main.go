// The aggregator judges what the agents and the kernels report, and makes every write to the cluster.
package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/pprof"
	"net/netip"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"epitaph.dev/epitaph/aggregator/internal/apiclient"
	"epitaph.dev/epitaph/aggregator/internal/lastgasp"
	"epitaph.dev/epitaph/internal/program"
	"epitaph.dev/epitaph/internal/watchdog"
)

func main() {
	var o options
	program.Main(o.flags(), o.validate, o.run)
}

// lane is a client with a rate limit of its own. A storm of ordinary deaths or of reconnecting agents then cannot
// delay a panic, or the leader's Lease.
type lane struct {
	client kubernetes.Interface
	writer *apiclient.Writer
}

// reviewsPerSecond is how fast a whole fleet of agents can connect.
const reviewsPerSecond = 100

func (a *aggregator) newLane(name string, perSecond int) (lane, error) {
	config := rest.CopyConfig(a.config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return promhttp.InstrumentRoundTripperCounter(a.metrics.requests.MustCurryWith(prometheus.Labels{"lane": name}), next)
	})
	config.QPS = float32(perSecond)
	config.Burst = 2 * perSecond
	config.ContentType = runtime.ContentTypeProtobuf
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return lane{}, err
	}
	w, err := apiclient.New(client, config)
	return lane{client, w}, err
}

type aggregator struct {
	*options
	config                                           *rest.Config
	pods, events, reviews, panics, evictions, upkeep lane
	grpcPort                                         net.Listener
	lastGaspPort                                     net.Listener // TCP, with netconsole's number; nil where that is taken
	netconsolePort                                   *lastgasp.Port
	metrics                                          metrics
	ready                                            atomic.Bool
}

func (o *options) run(ctx context.Context) error {
	config, err := program.Cluster(o.kubeconfig)
	if err != nil {
		return err
	}
	a := &aggregator{options: o, config: config, metrics: newMetrics()}
	for _, l := range []struct {
		to        *lane
		name      string
		perSecond int
	}{
		{&a.pods, "pods", 200}, {&a.events, "events", 100}, {&a.reviews, "reviews", reviewsPerSecond},
		{&a.panics, "panics", 500}, {&a.evictions, "evictions", 50}, {&a.upkeep, "upkeep", 10},
	} {
		*l.to, err = a.newLane(l.name, l.perSecond)
		if err != nil {
			return err
		}
	}
	a.grpcPort, err = program.Listen(ctx, "grpc-address", o.grpcAddress)
	if err != nil {
		return err
	}
	a.netconsolePort, err = lastgasp.Listen(ctx, o.netconsoleAddress)
	if err != nil {
		return fmt.Errorf("--netconsole-address: %w", err)
	}
	defer a.netconsolePort.Close()
	a.lastGaspPort, err = program.Listen(ctx, "netconsole-address", a.netconsolePort.Address)
	if err != nil {
		slog.Warn("last gasps can come only by UDP", "error", err) // an upgrade must not fail on a port that it did not need before
	}
	healthPort, err := program.Listen(ctx, "health-address", o.healthAddress)
	if err != nil {
		return err
	}
	dog, ctx := watchdog.New(ctx)
	health := program.Health(a.metrics.registry, dog.Check, func() error {
		if !a.ready.Load() {
			return errors.New("waiting for the caches")
		}
		return nil
	})
	if o.pprof {
		health.HandleFunc("GET /debug/pprof/", pprof.Index)
		health.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
	}
	return program.RunAll(ctx, a.serve, func(ctx context.Context) error { return program.ServeHTTP(ctx, healthPort, health) })
}

// peerAddress is where the other replica reaches this one's gRPC port. It is empty where that is not known.
func (a *aggregator) peerAddress() string {
	address := a.grpcPort.Addr().(*net.TCPAddr).AddrPort()
	if ip, err := netip.ParseAddr(a.peerIP); err == nil {
		address = netip.AddrPortFrom(ip, address.Port())
	}
	if address.Addr().IsUnspecified() {
		return ""
	}
	return address.String()
}
