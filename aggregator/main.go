// The aggregator judges what the agents and the kernels report, and makes every write to the cluster.
package main

import (
	"context"
	"log/slog"
	"net/http/pprof"
	"os"

	"epitaph.dev/epitaph/aggregator/internal/app"
	"epitaph.dev/epitaph/aggregator/internal/server"
	"epitaph.dev/epitaph/internal/program"
	"epitaph.dev/epitaph/internal/watchdog"
)

func main() {
	var o options
	program.Main(o.flags(), o.validate, o.run)
}

func (o *options) run(ctx context.Context) error {
	config, err := program.Cluster(o.kubeconfig)
	if err != nil {
		return err
	}
	if o.Webhooks.Any() {
		o.addresses.Webhooks = o.webhookAddress
	}
	registry := program.NewRegistry()
	ports, err := server.Listen(ctx, o.addresses, registry)
	if err != nil {
		return err
	}
	defer ports.Close()
	healthPort, err := program.Listen(ctx, "health-address", o.healthAddress)
	if err != nil {
		return err
	}
	aggregator, err := app.New(o.Options, app.Environment{
		API:      config,
		Network:  ports,
		Registry: registry,
		DeathLog: slog.New(slog.NewJSONHandler(os.Stdout, nil)),
	})
	if err != nil {
		return err
	}

	dog, ctx := watchdog.New(ctx)
	checks := program.Health(registry, dog.Check, aggregator.Ready)
	if o.pprof {
		checks.HandleFunc("GET /debug/pprof/", pprof.Index)
		checks.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
	}
	return program.RunAll(ctx, aggregator.Run, func(ctx context.Context) error { return program.ServeHTTP(ctx, healthPort, checks) })
}
