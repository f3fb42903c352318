package main

import (
	"errors"
	"time"

	"github.com/spf13/pflag"

	"epitaph.dev/epitaph/internal/program"
	"epitaph.dev/epitaph/internal/wire"
	"epitaph.dev/epitaph/notifier/internal/digest"
)

type options struct {
	kubeconfig, namespace, tokenFile, secret, healthAddress string
	names                                                   wire.Names
	pace                                                    digest.Pace
}

func (o *options) flags() *pflag.FlagSet {
	f := pflag.NewFlagSet("epitaph-notifier", pflag.ContinueOnError)
	f.StringVar(&o.kubeconfig, "kubeconfig", "", "a kubeconfig file, in place of the pod's service account")
	program.Checked(f, &o.namespace, "namespace", "epitaph-system", "where Epitaph is installed", program.ObjectName)
	program.ServiceFlag(f, &o.names)
	program.Checked(f, &o.tokenFile, "token-file", "/var/run/secrets/epitaph.dev/token", "the token for the aggregator", program.AbsolutePath)
	program.Checked(f, &o.secret, "receivers", "/etc/epitaph/receivers", "where the receivers' Secret is mounted", program.AbsolutePath)
	program.Checked(f, &o.healthAddress, "health-address", ":9475", "where to serve /healthz, /readyz and /metrics", program.ListenAddress)
	f.DurationVar(&o.pace.Wait, "group-wait", 30*time.Second,
		"how long a workload must have no further death before the first message; it waits at most ten times as long")
	f.DurationVar(&o.pace.Reminder, "reminder", time.Hour, "the least time between two messages on one workload and cause")
	return f
}

func (o *options) validate() error {
	switch {
	case o.pace.Wait < 0:
		return errors.New("--group-wait cannot be negative")
	case o.pace.Reminder < time.Minute:
		return errors.New("--reminder must be at least 1m")
	}
	return nil
}
