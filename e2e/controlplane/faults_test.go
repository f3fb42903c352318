//go:build lab

package controlplane

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"sync"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/e2e/lab"
	"epitaph.dev/epitaph/internal/podstate"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

func (n *node) runPods(t *testing.T, name string, count int) (pods []*corev1.Pod) {
	for i := range count {
		pods = append(pods, n.runPod(t, fmt.Sprint(name, i)))
	}
	return pods
}

// answers adds up the API server's answers to the aggregator that have each of the labels.
func answers(t *testing.T, labels ...string) (count float64) {
	for series, value := range lab.Metrics(t, metricsAddress, "epitaph_api_requests_total") {
		for _, label := range labels {
			if !strings.Contains(series, label) {
				value = 0
			}
		}
		count += value
	}
	return count
}

func TestThrottlingLosesNoVerdict(t *testing.T) {
	startAggregator(t)
	n := newNode(t)
	a := n.connect(t)
	pods := n.runPods(t, "throttled", 40)
	// With no share of its own, this level has only the one seat that the API server always lends.
	lab.Apply(t, `{apiVersion: flowcontrol.apiserver.k8s.io/v1, kind: PriorityLevelConfiguration, metadata: {name: starved},
  spec: {type: Limited, limited: {nominalConcurrencyShares: 0, borrowingLimitPercent: 0, limitResponse: {type: Reject}}}}
---
{apiVersion: flowcontrol.apiserver.k8s.io/v1, kind: FlowSchema, metadata: {name: starved}, spec: {matchingPrecedence: 100, priorityLevelConfiguration: {name: starved},
  rules: [{subjects: [{kind: ServiceAccount, serviceAccount: {namespace: epitaph-system, name: epitaph-aggregator}}],
    resourceRules: [{verbs: ["*"], apiGroups: ["*"], resources: [pods/status, podepitaphs], namespaces: ["*"]}]}]}}`)
	lift := sync.OnceFunc(func() { lab.Run(t, "kubectl", "delete", "flowschema/starved", "prioritylevelconfiguration/starved") })
	t.Cleanup(lift)
	lab.Run(t, "kubectl", "wait", "--for=condition=Dangling=False", "flowschema/starved")
	var dying sync.WaitGroup
	for i, pod := range pods {
		a.report(t, uint64(i+1), segfault(pod))
		dying.Go(func() { setFailed(t, pod, 139) })
	}
	dying.Wait()
	lab.Eventually(t, func() error { return lab.Unless(answers(t, `code="429"`) > 0, "nothing was throttled") })
	lift()
	lab.DemandOneVerdictEach(t, pods, api.Crashed, current.Log)
	for i := range pods {
		a.awaitAcks(t, uint64(i+1), 1)
	}
}

func TestConflictsLoseNoVerdict(t *testing.T) {
	startAggregator(t)
	n := newNode(t)
	a := n.connect(t)
	pods := n.runPods(t, "contended", 8)
	ctx, stop := context.WithCancel(t.Context())
	var rivals sync.WaitGroup
	for _, pod := range pods {
		rivals.Go(func() {
			for i := 0; ctx.Err() == nil; i++ {
				_, _ = lab.Client.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.MergePatchType,
					fmt.Appendf(nil, `{"metadata": {"labels": {"turn": "%d"}}}`, i), metav1.PatchOptions{})
			}
		})
	}
	for _, pod := range pods {
		crash(t, a, pod)
	}
	lab.Eventually(t, func() error { return lab.Unless(answers(t, `code="409"`) > 0, "there was no conflict") })
	stop()
	rivals.Wait()
	lab.DemandOneVerdictEach(t, pods, api.Crashed, current.Log)
}

func TestAPodThatWentWhileNoAggregatorRanGetsItsVerdictOnce(t *testing.T) {
	n := newNode(t)
	other := newNode(t)
	pod := n.runPod(t, "unseen")
	setFailed(t, pod, 139)
	last := podstate.Trim(lab.AwaitPod(t, pod.Name, lab.InPhase(corev1.PodFailed)), nil)
	lab.Run(t, "kubectl", "delete", "pod", pod.Name)
	tell := func(a *agent, pod *corev1.Pod) {
		gone := &epitaphv1.SequencedEvent{Sequence: 2, Gone: podstate.Tombstone(pod, podstate.History{DeletedLate: true})}
		a.send(t, &epitaphv1.ReportRequest{Kind: &epitaphv1.ReportRequest_Event{Event: gone}})
	}

	stop := startAggregator(t)
	first := current
	a := n.connect(t)
	a.report(t, 1, segfault(pod))
	tell(a, last)
	a.awaitAcks(t, 2, 1)

	t.Log("the next aggregator gets the pod again without its exit, and a forgery of it from another node")
	stop(syscall.SIGTERM)
	startAggregator(t)
	forged := last.DeepCopy()
	forged.Spec.NodeName = other.name
	forged.Status.ContainerStatuses[0].State.Terminated.ExitCode = 1
	a = n.connect(t)
	b := other.connect(t)
	tell(a, last)
	tell(b, last)
	tell(b, forged)
	a.awaitAcks(t, 2, 1)
	b.awaitAcks(t, 2, 2)
	lab.DemandOneVerdictEach(t, []*corev1.Pod{pod}, api.Crashed, func() string { return first.Log() + current.Log() })
}

func TestAnIdleClusterGetsNoWritesButTheLease(t *testing.T) {
	startAggregator(t)
	n := newNode(t)
	n.keepRenewingLease(t)
	n.runPod(t, "idle")
	n.arm(t).keepBeating(t)
	writes := func() map[string]float64 {
		all := lab.Metrics(t, metricsAddress, "epitaph_api_requests_total")
		maps.DeleteFunc(all, func(series string, _ float64) bool {
			return strings.Contains(series, `method="get"`) || strings.Contains(series, `lane="upkeep",method="put"`)
		})
		return all
	}
	// What earlier tests have left may still be due a write, so this waits for a quiet spell that spans every periodic task.
	const renewals = 12
	lab.Eventually(t, func() error {
		before := writes()
		until := answers(t, `lane="upkeep",method="put"`) + renewals
		lab.Eventually(t, func() error {
			return lab.Unless(answers(t, `lane="upkeep",method="put"`) >= until, "the Lease is not being renewed")
		})
		return lab.Unless(maps.Equal(before, writes()), "the writes went from %v to %v", before, writes())
	})
}
