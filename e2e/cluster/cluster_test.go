//go:build lab

// Package cluster tests the shipped DaemonSet and Deployment on real kubelets and kernels. It follows the demo's path,
// and ends with node1's panic. The aggregator runs on node2.
package cluster

import (
	"os"
	"testing"

	"epitaph.dev/epitaph/e2e/lab"
)

const (
	aggregatorIP = "10.77.0.12"
	metrics      = aggregatorIP + ":9471"
)

func TestMain(m *testing.M) {
	lab.Connect()
	os.Exit(m.Run())
}

type step struct {
	name string
	run  func(*testing.T, *lab.Watcher)
}

// The steps share two slow guests, and so have an order. Each test ends with node1's death, so a lab runs only one.
func play(t *testing.T, steps []step) {
	token := lab.WatcherToken(t, "watcher", "")
	for _, step := range steps {
		if !t.Run(step.name, func(t *testing.T) { step.run(t, lab.Watch(t, aggregatorIP, token, "")) }) {
			return
		}
	}
}

func TestDemoPath(t *testing.T) {
	play(t, []step{
		{"sources", testSources},
		{"the demo's deaths", testDemoDeaths},
		{"false panics", testFalsePanics},
		{"a real panic", testRealPanic},
	})
}

func TestCluster(t *testing.T) {
	play(t, []step{
		{"sources", testSources},
		{"the demo's deaths", testDemoDeaths},
		{"odd deaths", testOddDeaths},
		{"replay", testReplay},
		{"a kernel that lacks everything", testPoorKernel},
		{"false panics", testFalsePanics},
		{"signals", testSignals}, // leaves node1 refusing new pods, for disk pressure
		{"a real panic", testRealPanic},
	})
}
