//go:build lab

package controlplane

import (
	"errors"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"

	"epitaph.dev/epitaph/e2e/lab"
)

func TestApplyingAgainChangesNothing(t *testing.T) {
	startAggregator(t)
	state := func() string {
		return lab.Run(t, "kubectl", "-n", lab.Namespace, "get", "secret/epitaph-ca", "configmap/epitaph-ca", "-o", "yaml")
	}
	before := state()
	for line := range strings.Lines(lab.Run(t, "kubectl", "apply", "-k", lab.Repo+"/deploy/base")) {
		// kubectl always sends a budget's selector again. The diff below shows that it changes nothing.
		if !strings.HasSuffix(line, " unchanged\n") && !strings.HasPrefix(line, "poddisruptionbudget") {
			t.Error(line)
		}
	}
	lab.Run(t, "kubectl", "diff", "-k", lab.Repo+"/deploy/base")
	if after := state(); after != before {
		t.Error("the authority changed")
	}
}

func TestRightsAreNarrow(t *testing.T) {
	for account, requests := range map[string][]string{
		"epitaph-agent": {
			"get nodes --subresource=proxy", "patch pods --subresource=status", "delete pods", "patch nodes", "create events",
			"get secrets/epitaph-ca", "update configmaps/epitaph-ca", "create nodeepitaphs",
		},
		"epitaph-aggregator": {
			"get nodes --subresource=proxy", "patch pods", "create pods", "create pods --subresource=exec", "list secrets",
			"get secrets/another", "get podlastwords", "update leases/node1 -n kube-node-lease",
		},
	} {
		awaitDenied(t, account, requests...)
	}
}

func TestTheClusterCanOptOutOfLastWords(t *testing.T) {
	rendered := lab.Run(t, "kubectl", "kustomize", "testdata/no-last-words")
	if got := strings.Count(rendered, "--last-words=false"); got != 2 {
		t.Errorf("%d programs have the flag", got)
	}
	startAggregator(t, "--last-words=false")
}

func TestAWrongFlagIsNamed(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	lab.Check(t, err)
	defer taken.Close()
	const agent = "epitaph-agent --node-name=n --host-root=/ --kubelet-root=/ --token-file=/dev/null "
	for commandLine, flag := range map[string]string{
		"epitaph-aggregator --on-panic=destroy":           "--on-panic",
		"epitaph-aggregator --delete-despite=everything":  "--delete-despite",
		"epitaph-aggregator --grpc-address=9470":          "--grpc-address",
		"epitaph-aggregator --netconsole-address=:70000":  "--netconsole-address",
		"epitaph-aggregator --kubeconfig=/does/not/exist": "--kubeconfig",
		"epitaph-aggregator --log-level=loud":             "--log-level",
		"epitaph-aggregator --record-max-age=0s":          "--record-max-age",
		"epitaph-aggregator --record-labels=a=b":          "--record-labels",
		"epitaph-aggregator --no-such-flag":               "--no-such-flag",
		"epitaph-aggregator --kubeconfig=" + os.Getenv("KUBECONFIG") + " --health-address=" + taken.Addr().String(): "--health-address",
		"epitaph-agent":                      "--node-name",
		agent + "--node-name=Not_A_Name":     "--node-name",
		agent + "--kubelet-root=/not/there":  "--kubelet-root",
		agent + "--kubelet-root=relative":    "--kubelet-root",
		agent + "--kubelet-ip=kubelet":       "--kubelet-ip",
		agent + "--token-file=/not/there":    "--token-file",
		agent + "--debug-address=localhost:": "--debug-address",
	} {
		words := strings.Fields(commandLine)
		output, err := exec.CommandContext(t.Context(), lab.Repo+"/bin/"+words[0], words[1:]...).CombinedOutput()
		if _, failed := errors.AsType[*exec.ExitError](err); !failed || !strings.Contains(string(output), flag) {
			t.Errorf("%s: got %v, %s", commandLine, err, output)
		}
	}
}
