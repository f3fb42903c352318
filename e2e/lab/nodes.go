//go:build lab

package lab

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/yaml"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
)

// AwaitDeath waits until the record of a boot has a code and an outcome.
func AwaitDeath(t *testing.T, node, bootID string, code api.ReasonCode, outcome api.Outcome) (found api.NodeRecord) {
	t.Helper()
	Eventually(t, func() error {
		for _, e := range Records(t, node) {
			if e.Record.BootID == bootID {
				found = e.Record
			}
		}
		if found.ReasonCode != code || found.Outcome != outcome {
			return fmt.Errorf("want %s and %s for %s, got %.2000s", code, outcome, node, fmt.Sprintf("%+v", found))
		}
		return nil
	})
	t.Logf("%s: %s %s (%s)", node, found.Reason, found.OutcomeReason, found.Signature)
	return found
}

// AwaitNode waits until a Node, which may be nil, satisfies want.
func AwaitNode(t *testing.T, name string, want func(*corev1.Node) bool) {
	t.Helper()
	Eventually(t, func() error {
		if node := Node(t, name); !want(node) {
			return fmt.Errorf("the Node %s is %+v", name, node)
		}
		return nil
	})
}

// Retryable is a condition for AwaitPod: epitaph.dev/Retryable has that status, or with an empty one is absent.
func Retryable(status corev1.ConditionStatus) func(*corev1.Pod) bool {
	return func(pod *corev1.Pod) bool { return podstate.Condition(pod, api.RetryableCondition).Status == status }
}

// StartJob runs a Job with the example's policy and no retries of its own, and returns its first pod. The rest of the
// pod's spec is given as the inside of a YAML mapping.
func StartJob(t *testing.T, name, spec string) *corev1.Pod {
	t.Helper()
	patch, err := yaml.ToJSON(fmt.Appendf(nil, `
metadata: {name: %s}
spec: {template: {spec: {%s, terminationGracePeriodSeconds: 1, automountServiceAccountToken: false, containers: [{name: main, image: "%s"}]}}}`, name, spec, Image))
	Check(t, err)
	Apply(t,
		Run(t, "kubectl", "patch", "--local", "-f", Repo+"/deploy/examples/job.yaml", "-o", "yaml", "--type=merge", "-p", string(patch)))
	return AwaitJobPod(t, name, func(*corev1.Pod) bool { return true })
}

// Restore runs the built plugin, and demands what it says.
func Restore(t *testing.T, node string, says ...string) {
	t.Helper()
	if got := Run(t, Repo+"/bin/kubectl-epitaph", "restore", node); slices.ContainsFunc(says, func(part string) bool { return !strings.Contains(got, part) }) {
		t.Errorf("got %q, want %q", got, says)
	}
}
