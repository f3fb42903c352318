// The notifier tells owners of deaths and forecasts. It consumes the aggregator's stream, as any other tool can.
package main

import (
	"context"
	"log/slog"
	"os"

	"github.com/prometheus/client_golang/prometheus"
	_ "golang.org/x/crypto/x509roots/fallback" // the image has no certificates

	"epitaph.dev/epitaph/internal/program"
	"epitaph.dev/epitaph/internal/watchdog"
	"epitaph.dev/epitaph/notifier/internal/cluster"
	"epitaph.dev/epitaph/notifier/internal/digest"
	"epitaph.dev/epitaph/notifier/internal/receivers"
)

func main() {
	var o options
	program.Main(o.flags(), o.validate, o.run)
}

func (o *options) run(ctx context.Context) error {
	secret := os.DirFS(o.secret)
	configured, err := receivers.Configured(secret)
	if err != nil {
		return err
	}
	config, err := program.Cluster(o.kubeconfig)
	if err != nil {
		return err
	}
	client, err := cluster.NewClient(config, o.namespace, o.names)
	if err != nil {
		return err
	}
	healthPort, err := program.Listen(ctx, "health-address", o.healthAddress)
	if err != nil {
		return err
	}

	registry := program.NewRegistry()
	dog, ctx := watchdog.New(ctx)
	checks := program.Health(registry, dog.Check, dog.Check)
	parts := []func(context.Context) error{func(ctx context.Context) error { return program.ServeHTTP(ctx, healthPort, checks) }}
	for _, receiver := range configured {
		pipeline := &digest.Pipeline{
			Pace:     o.pace,
			Store:    client.Store(receiver.Name),
			Watch:    cluster.Stream{Client: client, TokenFile: o.tokenFile}.Watch,
			Receiver: newSender(receiver, secret, client.LastWords),
			Log:      slog.With("receiver", receiver.Name),
			Metrics:  digest.NewMetrics(prometheus.WrapRegistererWith(prometheus.Labels{"receiver": receiver.Name}, registry)),
		}
		pipeline.Pace.Needs = receiver.Needs
		parts = append(parts, pipeline.Run)
	}
	return program.RunAll(ctx, parts...)
}
