//go:build lab

package controlplane

import (
	"strings"
	"testing"

	"epitaph.dev/epitaph/e2e/lab"
)

const asAggregator = "--as=system:serviceaccount:" + lab.Namespace + ":epitaph-aggregator"

// The policy must hold even where RBAC would not.
func TestTheAggregatorIsConfinedToItsOwnFields(t *testing.T) {
	lab.Run(t, "kubectl", "create", "clusterrolebinding", "too-much", "--clusterrole=cluster-admin",
		"--serviceaccount="+lab.Namespace+":epitaph-aggregator")
	t.Cleanup(func() { lab.Run(t, "kubectl", "delete", "clusterrolebinding", "too-much") })
	n := newNode(t)
	pod := "pod/" + n.runPod(t, "confined").Name
	step := "patch --subresource=status pod/" + n.runPod(t, "confined-step", workflowStep).Name
	lab.Run(t, "kubectl", "taint", "node", n.name, "theirs:NoSchedule")
	patch := func(target, patch string) error {
		_, err := lab.Try(nil, "kubectl", append(strings.Fields(target), asAggregator, "--dry-run=server", "-p", patch)...)
		return err
	}
	status := "patch --subresource=status " + pod
	node := "patch node/" + n.name
	const ended = `"containerStatuses": [{"name": "main", "state": {"terminated": {"exitCode": 255}}}]`
	// The API server takes up each policy, and the binding above, a moment after it has stored it.
	awaitRefusal := func(why string, try func() error) {
		lab.Eventually(t, func() error {
			err := try()
			return lab.Unless(err != nil && strings.Contains(err.Error(), why), "want a refusal with %q, got %v", why, err)
		})
	}
	for _, c := range [][3]string{
		{"patch " + pod, `{"spec": {"containers": [{"name": "main", "image": "evil"}]}}`, "a pod's spec"},
		{status, `{"metadata": {"labels": {"app": "bank"}}}`, "no metadata but annotations"},
		{status, `{"metadata": {"labels": {"epitaph.dev/only-node": "true"}}}`, "no metadata but annotations"},
		{status, `{"metadata": {"finalizers": ["a.b/c"]}}`, "no metadata but annotations"},
		{status, `{"metadata": {"annotations": {"theirs": "x"}}}`, "its own annotations"},
		{status, `{"metadata": {"annotations": {"epitaph.dev/max-backoff": "10s"}}}`, "its own annotations"},
		{status, `{"status": {"podIP": "10.1.1.1", "podIPs": [{"ip": "10.1.1.1"}]}}`, "only a pod's conditions"},
		{status, `{"status": {"phase": "Failed", ` + ended + `}}`, "only a pod's conditions"},
		{step, `{"status": {` + ended + `}}`, "only a pod's conditions"},
		{status, `{"status": {"phase": "Succeeded"}}`, "no phase but Failed"},
		{status, `{"status": {"conditions": [{"type": "Ready", "status": "True"}]}}`, "no conditions but"},
		{node, `{"metadata": {"labels": {"pool": null}}}`, "no metadata but annotations"},
		{node, `{"metadata": {"labels": {"another": "x"}}}`, "no metadata but annotations"},
		{node, `{"spec": {"taints": [{"key": "theirs", "effect": "NoSchedule"}, {"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"},
			{"key": "epitaph.dev/restoring", "effect": "NoSchedule"}]}}`, "its own taints"},
		{node, `{"metadata": {"annotations": {"theirs": "x"}}}`, "its own annotations"},
		{node, `{"spec": {"unschedulable": true}}`, "spec but taints"},
		{node, `{"spec": {"taints": []}}`, "its own taints"},
		{node + " --subresource=status", `{"status": {"nodeInfo": {"bootID": "x"}}}`, "but volumesInUse"},
	} {
		awaitRefusal(c[2], func() error { return patch(c[0], c[1]) })
	}
	awaitRefusal("but its authority", func() error {
		_, err := lab.Try(nil, "kubectl", asAggregator, "--dry-run=server", "-n", lab.Namespace, "create", "secret", "generic", "another")
		return err
	})
	lab.Check(t, patch("patch "+pod, `{"metadata": {"annotations": {"epitaph.dev/pod-termination-reason": "x"}}}`))
	lab.Check(t, patch(step, `{"status": {"phase": "Failed", `+ended+`}}`))
}

// awaitDenied waits until RBAC, which the API server also takes up a moment late, refuses each request of an account.
func awaitDenied(t *testing.T, account string, requests ...string) {
	t.Helper()
	for _, request := range requests {
		lab.Eventually(t, func() error {
			answer, _ := lab.Try(nil, "kubectl",
				strings.Fields("-n "+lab.Namespace+" auth can-i --as system:serviceaccount:"+lab.Namespace+":"+account+" "+request)...)
			return lab.Unless(answer == "no\n", "can %s %s? %q", account, request, answer)
		})
	}
}

func TestTheTaintOverlayCannotDeleteANode(t *testing.T) {
	lab.Run(t, "kubectl", "apply", "-k", lab.Repo+"/deploy/overlays/taint")
	t.Cleanup(func() { lab.Run(t, "kubectl", "apply", "-k", lab.Repo+"/deploy/base") })
	awaitDenied(t, "epitaph-aggregator", "delete nodes")
	startAggregator(t, lab.Run(t, "kubectl", "-n", lab.Namespace, "get", "deployment", "epitaph-aggregator", "-o",
		"jsonpath={.spec.template.spec.containers[0].args[1]}"))
	n := newNode(t)
	pod := n.runPod(t, "work", kept)
	n.arm(t)
	n.panic(t)
	demandTainted(t, n, pod, "")
}
