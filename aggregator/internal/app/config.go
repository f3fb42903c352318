package app

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"k8s.io/client-go/rest"

	"epitaph.dev/epitaph/aggregator/internal/adapt"
	"epitaph.dev/epitaph/aggregator/internal/apiclient"
	"epitaph.dev/epitaph/aggregator/internal/fencing"
	"epitaph.dev/epitaph/aggregator/internal/peers"
	"epitaph.dev/epitaph/aggregator/internal/remedy"
	"epitaph.dev/epitaph/aggregator/internal/server"
	"epitaph.dev/epitaph/aggregator/internal/webhooks"
	"epitaph.dev/epitaph/internal/wire"
)

// Options are what the operator sets.
type Options struct {
	Namespace, AgentAccount, ClusterName string
	Names                                wire.Names
	Titus, NameNeighbors, LastWords      bool
	// RecordLabels are the pod labels to keep in a PodEpitaph.
	RecordLabels                []string
	PodRecordAge, NodeRecordAge time.Duration
	PodRecords, NodeRecords     int
	Policy                      fencing.Policy
	Budget                      fencing.BudgetLimits
	Remedies                    remedy.Options
	Webhooks                    webhooks.Options
	AdaptCaps                   adapt.Caps
	FreeRetries                 int
}

// Environment is all that an aggregator reaches outside its process. The simulation supplies its own.
type Environment struct {
	API      *rest.Config
	Network  Network
	Registry prometheus.Registerer
	// DeathLog gets a line for each abnormal end of a pod.
	DeathLog *slog.Logger
}

// Network is implemented by server.Ports.
type Network interface {
	Serve(context.Context, server.Handlers) error
	PeerAddress() string
	peers.Dialer
	fencing.KubeletDialer
}

// clients each have a rate limit of their own. A storm of ordinary deaths or of reconnecting agents then cannot delay
// a panic, or the leader's Lease.
type clients struct{ pods, events, reviews, panics, evictions, admissions, upkeep *apiclient.Client }

func newClients(config *rest.Config, namespace string, requests *prometheus.CounterVec) (_ clients, failures error) {
	client := func(name string, perSecond int) *apiclient.Client {
		counted := rest.CopyConfig(config)
		counted.Wrap(func(next http.RoundTripper) http.RoundTripper {
			return promhttp.InstrumentRoundTripperCounter(requests.MustCurryWith(prometheus.Labels{"lane": name}), next)
		})
		c, err := apiclient.New(counted, namespace, perSecond)
		failures = cmp.Or(failures, err)
		return c
	}
	all := clients{
		pods:       client("pods", 200),
		events:     client("events", 100),
		reviews:    client("reviews", 500),
		panics:     client("panics", 500),
		evictions:  client("evictions", 50),
		admissions: client("admissions", 400),
		upkeep:     client("upkeep", 10),
	}
	return all, failures
}
