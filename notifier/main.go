// The notifier tells owners of deaths and forecasts. It consumes the aggregator's stream, as any other tool can.
package main

import (
	"context"
	"io/fs"
	"log/slog"
	"os"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	_ "golang.org/x/crypto/x509roots/fallback" // the image has no certificates

	"epitaph.dev/epitaph/internal/program"
	"epitaph.dev/epitaph/internal/watchdog"
	"epitaph.dev/epitaph/notifier/internal/cluster"
	"epitaph.dev/epitaph/notifier/internal/digest"
	"epitaph.dev/epitaph/notifier/internal/notice"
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
			Pace:  o.pace,
			Store: client.Store(receiver.Name),
			Watch: cluster.Stream{Client: client, TokenFile: o.tokenFile}.Watch,
			Send:  sender(receiver, secret, client),
			Log:   slog.With("receiver", receiver.Name),
		}
		pipeline.Pace.Repeat = receiver.Repeat
		addMetrics(pipeline, prometheus.WrapRegistererWith(prometheus.Labels{"receiver": receiver.Name}, registry))
		parts = append(parts, pipeline.Run)
	}
	return program.RunAll(ctx, parts...)
}

// sender reads the Secret for each message, so that a new credential needs no restart. Last words are never stored here.
func sender(receiver receivers.Receiver, secret fs.FS, client *cluster.Client) func(context.Context, notice.Message) error {
	return func(ctx context.Context, m notice.Message) error {
		settings, err := receiver.Settings(secret)
		if err != nil {
			return err
		}
		if settings.LastWords && m.Kind == notice.PodDeath && m.Record != "" {
			m.LastWords, err = client.LastWords(ctx, m.Namespace, m.Record)
			if err != nil {
				slog.Warn("sending without last words; they need the component notify-last-words", "error", err)
			}
		}
		return receiver.Send(ctx, settings, m)
	}
}

func addMetrics(p *digest.Pipeline, registry prometheus.Registerer) {
	metrics := promauto.With(registry)
	p.Messages = metrics.NewCounterVec(prometheus.CounterOpts{
		Name: "epitaph_notifier_messages_total", Help: "Tries at sending a message.",
	}, []string{"result"})
	for _, result := range []string{"sent", "failed", "rejected"} {
		p.Messages.WithLabelValues(result)
	}
	p.Waiting = metrics.NewGauge(prometheus.GaugeOpts{
		Name: "epitaph_notifier_waiting", Help: "Deaths and warnings that have been read, and wait for their message.",
	})
	p.Connected = metrics.NewGauge(prometheus.GaugeOpts{Name: "epitaph_notifier_connected", Help: "Whether it has a stream."})
}
