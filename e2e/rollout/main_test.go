//go:build lab

// Package rollout installs Epitaph as a new user would: with the chart in a namespace of their own, and from a release's files.
package rollout

import (
	"os"
	"testing"

	"epitaph.dev/epitaph/e2e/lab"
)

func TestMain(m *testing.M) {
	lab.Connect()
	os.Exit(m.Run())
}

// steps share slow guests, and so have an order.
type step struct {
	name string
	run  func(*testing.T)
}

func inOrder(t *testing.T, steps ...step) {
	for _, s := range steps {
		if !t.Run(s.name, s.run) {
			return
		}
	}
}

func write(t *testing.T, file, content string) {
	lab.Check(t, os.WriteFile(file, []byte(content), 0o600))
}
