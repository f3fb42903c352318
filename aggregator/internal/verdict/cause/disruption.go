package cause

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"

	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
)

// The reasons of DisruptionTarget that Kubernetes' API has no constant for.
const byEvictionAPI, byPodGC = "EvictionByEvictionAPI", "DeletionByPodGC"

// Who takes a pod away, and leaves a mark.
type (
	// Preemption is the scheduler's. By is nil where no Event names the winner.
	Preemption struct {
		detail
		By *evidence.Culprit
		// ByGroup says that the winner is a PodGroup.
		ByGroup bool `json:",omitempty"`
	}
	// Kueue has preempted or deleted it, as the code says.
	Kueue struct {
		detail
		Reason, Message string
	}
	// Volcano has done so, with that action.
	Volcano struct {
		detail
		Action string
	}
	// Eviction went through the API. At most one of Strategy, Tool, Emptier and Source is set.
	Eviction struct {
		detail
		// Strategy is the descheduler's.
		Strategy *string
		// Tool is a known source of an Event, and Source any other. Message is that Event's.
		Tool, Source, Message string
		Emptier, Node         string
		// User is whom the webhook saw.
		User string
	}
	// NodeTaint is one that the pod does not tolerate. Taint is nil where it was never seen.
	NodeTaint struct {
		detail
		Node  string
		Taint *corev1.Taint
	}
	// DeviceTaint is one of a device's.
	DeviceTaint struct{ detail }
)

// The actions with which Volcano preempts. For a whole gang, "gang" goes before them.
const (
	VolcanoPreempt = "preempt"
	VolcanoReclaim = "reclaim"
)

func byKueue(p *evidence.Pod) *Cause {
	c := podstate.Condition(p.Pod, podstate.KueueCondition)
	if c.Status != corev1.ConditionTrue {
		return nil
	}
	code := api.Deleted
	if strings.Contains(c.Reason, "Preempted") {
		code = api.Preempted
	}
	return &Cause{Code: code, Caller: "kueue", Detail: Kueue{Reason: c.Reason, Message: c.Message}}
}

func byVolcano(p *evidence.Pod) *Cause {
	const says = "Pod is evicted, because of "
	event, ok := p.Latest(func(event evidence.Event) bool {
		return event.Reason == "Evict" && strings.HasPrefix(event.Message, says)
	})
	if !ok {
		return nil
	}
	action := strings.TrimPrefix(event.Message, says)
	code := api.Deleted
	if single := strings.TrimPrefix(action, "gang"); single == VolcanoPreempt || single == VolcanoReclaim {
		code, action = api.Preempted, single
	}
	return &Cause{Code: code, Caller: "volcano", Detail: Volcano{Action: action}}
}

// disrupted goes by the condition DisruptionTarget.
func disrupted(p *evidence.Pod) *Cause {
	switch disruption := p.Disruption(); disruption.Reason {
	case "":
		return nil
	case corev1.PodReasonPreemptionByScheduler:
		return preempted(p)
	case byEvictionAPI:
		return evicted(p)
	case "DeletionByTaintManager":
		return tainted(p)
	case byPodGC:
		return nodeLost(NodeDeath{Node: p.Spec.NodeName})
	case "DeletionByDeviceTaintManager":
		return &Cause{Code: api.TaintEviction, Caller: controllerManager, Detail: DeviceTaint{}}
	default:
		return &Cause{Code: api.Unknown, Caller: unknown, Detail: NewReason{Reason: disruption.Reason, Message: disruption.Message, Deleted: true}}
	}
}

var preemptor = regexp.MustCompile(`^Preempted by pod ([0-9a-f-]{36}) `)

var groupPreemptor = regexp.MustCompile(`^Preempted by (composite)?podgroup `)

func preempted(p *evidence.Pod) *Cause {
	byGroup := func(event evidence.Event) bool {
		return event.Reason == "Preempted" && groupPreemptor.MatchString(event.Message)
	}
	if _, ok := p.Latest(byGroup); ok {
		return &Cause{Code: api.Preempted, Caller: "scheduler", Detail: Preemption{ByGroup: true}}
	}
	event, ok := p.Latest(func(event evidence.Event) bool {
		return event.Reason == "Preempted" && preemptor.MatchString(event.Message)
	})
	var winner evidence.Neighbor
	if ok {
		winner = p.Preemptor(preemptor.FindStringSubmatch(event.Message)[1])
	}
	if winner.UID == "" {
		return &Cause{Code: api.Preempted, Caller: "scheduler", Detail: Preemption{}, Tentative: true}
	}
	culprit := p.Culprit(winner)
	return &Cause{
		Code: api.Preempted, Caller: "scheduler", Detail: Preemption{By: &culprit},
		Culprit: &culprit.Culprit, Basis: podstate.Basis{podstate.BasisPreemptor},
	}
}

// evictors are the tools that an Event may name as the caller. It could name any person.
var evictors = []string{"karpenter", "cluster-autoscaler", "vpa-updater"}

func evicted(p *evidence.Pod) *Cause {
	strategy, descheduled := p.Latest(func(event evidence.Event) bool { return event.Action == evidence.Descheduled })
	event, _ := p.Latest(func(event evidence.Event) bool {
		return event.Source != kubelet && slices.Contains([]string{"Evicted", "ScaleDown", "EvictedByVPA", "EvictedPod"}, event.Reason)
	})
	eviction := Eviction{User: callerOf(p)}
	var caller string
	switch emptier := evidence.Emptier(p.Node); {
	case descheduled:
		caller = "descheduler"
		eviction.Strategy = &strategy.Reason
	case slices.Contains(evictors, event.Source):
		caller = event.Source
		eviction.Tool, eviction.Message = event.Source, event.Message
	case emptier != "":
		caller = emptier
		eviction.Emptier, eviction.Node = emptier, p.Node.Name
	case eviction.User == "":
		eviction.Source, eviction.Message = event.Source, event.Message
	}
	nobodyKnows := caller == "" && eviction.User == "" && eviction.Source == ""
	return &Cause{
		Code: api.EvictedByAPI, Caller: cmp.Or(eviction.User, caller, unknown), Detail: eviction,
		Tentative: nobodyKnows, Basis: callerBasis(eviction.User),
	}
}

// nodeFailures are the taints that say that a node has failed.
var nodeFailures = []string{corev1.TaintNodeUnreachable, corev1.TaintNodeNotReady, corev1.TaintNodeOutOfService}

func tainted(p *evidence.Pod) *Cause {
	taint := untolerated(p)
	c := &Cause{Code: api.TaintEviction, Caller: controllerManager, Detail: NodeTaint{Node: p.Spec.NodeName, Taint: taint}}
	switch {
	case taint == nil: // an operator may have set it, or the node's failure
		c.Blames = api.FaultUnknown
		c.Cleared = true
	case slices.Contains(nodeFailures, taint.Key):
		c.Blames = api.FaultNode
	}
	return c
}

// untolerated returns the node's NoExecute taint that the pod does not tolerate for ever, or nil.
func untolerated(p *evidence.Pod) *corev1.Taint {
	if p.Node == nil {
		return nil
	}
	temporary := func(t corev1.Toleration) bool { return t.TolerationSeconds != nil }
	permanent := slices.DeleteFunc(slices.Clone(p.Spec.Tolerations), temporary)
	evicts := func(taint *corev1.Taint) bool { return taint.Effect == corev1.TaintEffectNoExecute }
	const compareNumbers = false // the operators Lt and Gt are alpha
	taint, found := corev1helpers.FindMatchingUntoleratedTaint(klog.Background(), p.Node.Spec.Taints, permanent, evicts, compareNumbers)
	if !found {
		return nil
	}
	return &taint
}
