//go:build lab

// Package controlplane tests the real aggregator, under its shipped RBAC, against the real API server, controller
// manager and scheduler. Nodes are simulated at the wire: real gRPC, UDP and TCP, and no kubelet.
package controlplane

import (
	"cmp"
	"fmt"
	"os"
	"syscall"
	"testing"

	"epitaph.dev/epitaph/e2e/lab"
)

const metricsAddress = "127.0.0.1:9471"

// current is the aggregator that was started last.
var current *lab.Process

func TestMain(m *testing.M) {
	lab.Connect()
	for _, command := range [][]string{
		{"kubectl", "apply", "-k", lab.Repo + "/deploy/base"},
		{"kubectl", "wait", "--for=condition=Established", "crd", "--all"},
		// A simulated node's address is silent, like a dead machine's, until a test puts it on the loopback device.
		{"ip", "route", "replace", "10.82.0.0/16", "dev", "br0"},
	} {
		if _, err := lab.Try(nil, command[0], command[1:]...); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
	}
	os.Exit(m.Run())
}

// The tests share a cluster, so they lift the budget unless they ask for this.
var defaultBudget = []string{"--budget-percent=10", "--budget-window=10m"}

// startAggregator runs the built binary until the test ends, or until the returned function sends it a signal.
func startAggregator(t *testing.T, flags ...string) (stop func(syscall.Signal)) {
	t.Helper()
	stop = startReplica(t, metricsAddress, flags...)
	lab.AwaitMetric(t, metricsAddress, "epitaph_judging", 1)
	return stop
}

func startReplica(t *testing.T, health string, flags ...string) (stop func(syscall.Signal)) {
	t.Helper()
	binary := cmp.Or(os.Getenv("EPITAPH_AGGREGATOR"), lab.Repo+"/bin/epitaph-aggregator")
	p := lab.StartAggregator(t, binary, health, append([]string{
		"--log-level=debug", "--budget-percent=100", "--budget-window=1s",
	}, flags...)...)
	t.Cleanup(func() { demandNoSecret(t, "the log", p.Log()) })
	current = p
	return p.Stop
}
