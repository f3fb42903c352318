package main

import (
	"context"
	"errors"
	"log/slog"
	"os"

	"epitaph.dev/epitaph/agent/internal/host"
	"epitaph.dev/epitaph/agent/internal/netconsole"
	"epitaph.dev/epitaph/internal/program"
)

// cleanUp removes what the agent has left on the node. It then stays Ready, which is how `kubectl epitaph uninstall` knows.
func (o *options) cleanUp(ctx context.Context) error {
	container, err := host.Root(o.hostRoot).IsContainer()
	if err == nil && !container { // a target in a shared kernel may be another cluster's
		err = netconsole.Disarm(targetName)
	}
	for _, file := range []string{o.spool, o.spool + bootSuffix} {
		failed := os.Remove(file)
		if !errors.Is(failed, os.ErrNotExist) {
			err = errors.Join(err, failed)
		}
	}
	if err != nil {
		return err
	}
	slog.Info("removed the netconsole targets and the spool")
	port, err := program.Listen(ctx, "health-address", o.healthAddress)
	if err != nil {
		return err
	}
	fine := func() error { return nil }
	return program.ServeHTTP(ctx, port, program.Health(program.NewRegistry(), fine, fine))
}
