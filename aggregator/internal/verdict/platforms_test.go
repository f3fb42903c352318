package verdict

import (
	"cmp"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	api "epitaph.dev/epitaph/api/v1alpha1"
)

func unhealthy(health corev1.ResourceHealthStatus) change {
	return func(p *corev1.Pod) {
		devices := []corev1.ResourceHealth{{ResourceID: "GPU-0", Health: corev1.ResourceHealthStatusHealthy}, {ResourceID: "GPU-1", Health: health}}
		p.Status.ContainerStatuses[0].AllocatedResourcesStatus = []corev1.ResourceStatus{{Name: "nvidia.com/gpu", Resources: devices}}
	}
}

// raised is on a Node that was made 15 minutes before the second 0.
func raised(kind corev1.NodeConditionType, status corev1.ConditionStatus, second int64) piece {
	return func(e *evidence.Evidence) {
		e.Node = cmp.Or(e.Node, &corev1.Node{})
		e.Node.Name, e.Node.CreationTimestamp = "n", metav1.Unix(-900, 0)
		e.Node.Status.Conditions = []corev1.NodeCondition{{Type: kind, Status: status, Reason: "Hung", LastTransitionTime: metav1.Unix(second, 0)}}
	}
}

func TestNewerKubernetesAndThePlatforms(t *testing.T) {
	const (
		own, failed, plain = api.FaultWorkload, api.ApplicationError, "with code 1, after 0 ms."
		yes, no            = corev1.ConditionTrue, corev1.ConditionFalse
	)
	exits := func(pieces ...piece) death { return death{pod: failedPod(1), exit: "exit_code: 1", pieces: pieces} }
	evicted := func(taint, reason string, second int64) death {
		made := func(p *corev1.Pod) { p.CreationTimestamp = metav1.Unix(10, 0) }
		notice := func(e *evidence.Evidence) {
			e.NodeNotices = []evidence.Event{{Reason: reason, Last: time.Unix(second, 0)}}
		}
		return death{pod: failedPod(1, disruption("EvictionByEvictionAPI"), made), exit: stopped, pieces: []piece{node(corev1.NodeSpec{Taints: []corev1.Taint{{Key: taint}}}), notice}}
	}
	for name, c := range map[string]struct {
		death
		code     api.ReasonCode
		fault    api.Fault
		sentence string
	}{
		"a spot reclaim":         {evicted("karpenter.sh/disrupted", "SpotInterrupted", 50), api.EvictedByAPI, api.FaultNode, "a spot instance"},
		"maintenance":            {evicted("karpenter.sh/disrupted", "InstanceUnhealthy", 50), api.EvictedByAPI, api.FaultNode, "maintenance"},
		"an earlier node's":      {evicted("karpenter.sh/disrupted", "SpotInterrupted", 5), api.EvictedByAPI, api.FaultOperator, "karpenter"},
		"an Event alone":         {evicted("other", "SpotInterrupted", 50), api.EvictedByAPI, api.FaultOperator, "Eviction API"},
		"a detector's condition": {exits(raised("KernelDeadlock", yes, 40)), failed, own, "Node n had got the condition KernelDeadlock=True (Hung), 60 s before."},
		"a cloud agent's":        {exits(raised("KernelReady", no, 40)), failed, own, "KernelReady=False (Hung), 60 s before."},
		"one that was lifted":    {exits(raised("KernelDeadlock", no, 40)), failed, own, "!condition"},
		"one that is well":       {exits(raised("KernelReady", yes, 40)), failed, own, "!condition"},
		"an old one":             {exits(raised("KernelDeadlock", yes, -600)), failed, own, "!condition"},
		"a later one":            {exits(raised("KernelDeadlock", yes, 130)), failed, own, "!condition"},
		"the kubelet's own":      {exits(raised(corev1.NodeDiskPressure, yes, 40)), failed, own, "!condition"},
		"an unhealthy device":    {death{pod: failedPod(1, unhealthy(corev1.ResourceHealthStatusUnhealthy)), exit: "exit_code: 1"}, failed, own, "its device GPU-1 (nvidia.com/gpu) as unhealthy"},
		"one of unknown health":  {death{pod: failedPod(1, unhealthy(corev1.ResourceHealthStatusUnknown)), exit: "exit_code: 1"}, failed, own, plain},
		"a group's preemption": {
			death{pod: failedPod(1, disrupted, deleting), exit: stopped, pieces: []piece{event("Preempted", "s", "Preempted by podgroup "+winner+" on node cluster", 70)}},
			api.Preempted, api.FaultOperator, "a group of pods",
		},
		"Volcano's, of a gang": {
			death{pod: failedPod(1, deleting), exit: stopped, pieces: []piece{event("Evict", "volcano", "Pod is evicted, because of gangreclaim", 70)}},
			api.Preempted, api.FaultOperator, "another queue",
		},
		"a single pod's preemption": {
			death{pod: failedPod(1, disrupted, deleting), exit: stopped, pieces: []piece{event("Preempted", "s", "Preempted by pod "+winner+" on node podgroup", 70)}},
			api.Preempted, api.FaultOperator, "!a group of pods",
		},
		"a group's Event alone": {exits(event("Preempted", "s", "Preempted by podgroup "+winner+" on node cluster", 70)), failed, own, "!a group of pods"},
		"another action of Volcano's on a gang": {
			death{pod: failedPod(1, deleting), exit: stopped, pieces: []piece{event("Evict", "volcano", "Pod is evicted, because of gangshuffle", 70)}},
			api.Deleted, api.FaultOperator, "!another queue",
		},
		"a newer rejection": {death{pod: failedPod(1, neverRan, status("PerPodPIDLimitNotSupported", "Pod was rejected: no"))}, api.AdmissionRejected, own, "PerPodPID"},
	} {
		v := c.judge(t)
		unwanted, negated := strings.CutPrefix(c.sentence, "!")
		if v.Code != c.code || v.Fault != c.fault || strings.Contains(v.Reason, unwanted) == negated {
			t.Errorf("%s: got %s, %s and %q", name, v.Code, v.Fault, v.Reason)
		}
	}
}
