//go:build lab

// Package operate uses Epitaph as its manual says to: the plugin through kubectl, grpcurl, the example consumer and a real
// Prometheus. The aggregator is a pod on node2.
package operate

import (
	"os"
	"strings"
	"testing"

	"epitaph.dev/epitaph/e2e/lab"
)

func TestMain(m *testing.M) {
	lab.Connect()
	os.Exit(m.Run())
}

// The steps share two slow guests, and so have an order.
func TestOperate(t *testing.T) {
	startPrometheus(t)
	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"status", testStatus}, {"why and list", testWhy}, {"disk and audit", testDiskAndAudit}, {"prometheus", testPrometheus},
		{
			"streams across a restart", testStreams,
		}, {"pause", testPause}, {"uninstall", testUninstall}, {"a panic", testPanic}, {"not installed", testNotInstalled},
	} {
		if !t.Run(step.name, step.run) {
			return
		}
	}
}

// as makes an account with one role in one namespace, and returns the flag for its kubeconfig.
func as(t *testing.T, account, namespace, role string) string {
	lab.Run(t, "kubectl", "create", "serviceaccount", account)
	lab.Run(t, "kubectl", "-n", namespace, "create", "rolebinding", account, role, "--serviceaccount=default:"+account)
	return " --kubeconfig=" + lab.Kubeconfig(t, "default", account)
}

func TestAFreshCloneBuildsAndSaysItsVersion(t *testing.T) {
	clone := t.TempDir()
	repo := strings.TrimSpace(lab.Run(t, "git", "-C", lab.Repo, "rev-parse", "--show-toplevel"))
	lab.Run(t, "git", "clone", "--quiet", "file://"+repo, clone)
	lab.Run(t, "git", "-C", clone, "tag", "v0.99.0")
	lab.Run(t, "make", "-C", clone, "build")
	for _, program := range []string{"epitaph-agent", "epitaph-aggregator", "kubectl-epitaph"} {
		if got := lab.Run(t, clone+"/bin/"+program, "--version"); got != program+" v0.99.0\n" {
			t.Errorf("got %q", got)
		}
	}
}
