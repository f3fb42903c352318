//go:build lab

package controlplane

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/e2e/lab"
)

// steps are the writes of the sequence, in order: an operation and a resource.
var steps = [][2]string{
	{"CREATE", "nodeepitaphs"},
	{"UPDATE", "nodes"},
	{"UPDATE", "pods/status"},
	{"DELETE", "pods"},
	{"DELETE", "nodes"},
	{"CREATE", "podepitaphs"},
	{"UPDATE", "nodeepitaphs"},
}

// holdAt has the API server refuse the aggregator one write about a node, until the returned function is called.
func holdAt(t *testing.T, n *node, operation, resource string) (allow func()) {
	t.Helper()
	lab.Apply(t, fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: %[1]s}, spec: {
  matchConstraints: {resourceRules: [{apiGroups: ["*"], apiVersions: ["*"], operations: [%s], resources: [%s]}, {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [secrets]}]},
  validations: [{message: held-%[1]s, reason: RequestEntityTooLarge, expression:
    "!request.name.matches('%[1]s($|-)') || request.resource.resource != 'secrets' && !request.userInfo.username.endsWith('epitaph-aggregator')"}]}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: %[1]s}, spec: {policyName: %[1]s, validationActions: [Deny]}}`,
		n.name, operation, resource))
	lab.Eventually(t, func() error {
		if _, err := lab.Try(nil, "kubectl", "create", "secret", "generic", n.name, "--dry-run=server"); err == nil || !strings.Contains(err.Error(), "held-") {
			return fmt.Errorf("the policy is not in force: %w", err)
		}
		return nil
	})
	return func() { lab.Run(t, "kubectl", "delete", "validatingadmissionpolicybinding", n.name) }
}

func awaitHeld(t *testing.T, n *node) {
	t.Helper()
	current.AwaitLog("held-" + n.name + `"`)
}

// One node is held at each step, and one more comes back to life while it is held. Then the leader is killed.
func TestKillingTheLeaderAtEachStepEndsTheSame(t *testing.T) {
	kill := startPair(t, "--denial-wait=1h")
	var nodes []*node
	var pods []*corev1.Pod
	var holds []func()
	for _, step := range append(steps, steps[4]) {
		n := newNode(t)
		nodes = append(nodes, n)
		pods = append(pods, n.runPod(t, "work", kept))
		holds = append(holds, holdAt(t, n, step[0], step[1]))
	}
	for _, n := range nodes {
		n.arm(t)
		n.panic(t)
	}
	// Only the standby's own copy can save a last gasp that was never recorded. The others resume from their records.
	nodes[0].onStandby().arm(t)
	nodes[0].onStandby().panic(t)
	for _, n := range nodes {
		awaitHeld(t, n)
	}
	for i := range 2 { // nothing is destroyed before the record is stored and the Node tainted
		demandUnharmed(t, nodes[i], pods[i])
	}
	kill()
	revived := nodes[len(steps)]
	revived.refuseConnections(t)
	late := nodes[4].runPod(t, "late", kept)
	spared := revived.runPod(t, "spared")
	for _, allow := range holds {
		allow()
	}

	for i, n := range nodes[:len(steps)] {
		if r := demandDeleted(t, n); !strings.Contains(r.KernelLog, panicLine) || r.PodCount != 2 || r.Acted == nil {
			t.Errorf("%v: got %+v", steps[i], r)
		}
		demandFailed(t, pods[i])
		lab.AwaitRecord(t, pods[i], api.NodeKernelPanic, api.FaultNode, panicReason)
	}
	demandFailed(t, late)
	lab.AwaitOutcome(t, revived.name, api.OutcomeCancelled)
	demandUnharmed(t, revived, spared)
}

// The other pod dies just after the sequence has taken its right of way.
func TestAStuckSequenceStarvesNoOtherVerdict(t *testing.T) {
	startAggregator(t, "--denial-wait=1h")
	stuck := newNode(t)
	other := newNode(t)
	stuck.runPod(t, "work", kept)
	pod := other.runPod(t, "crash")
	allow := holdAt(t, stuck, "UPDATE", "pods/status")
	a := other.connect(t).keepBeating(t)
	a.report(t, 1, segfault(pod))
	stuck.arm(t)
	stuck.panic(t)
	awaitHeld(t, stuck)
	setFailed(t, pod, 139)
	a.awaitAcks(t, 1, 1)
	lab.AwaitVerdict(t, pod.Name, api.Crashed, "kernel", api.RetryableUnknown, "SIGSEGV")
	allow()
	demandDeleted(t, stuck)
}
