package fencing

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
)

// The values of --on-panic.
const (
	ModeDelete   = "delete"
	ModeTaint    = "taint"
	ModeAnnotate = "annotate"
)

// The values of --delete-despite: what makes deleting a Node lose more than the panic did.
const (
	Finalizers   = "finalizers"
	Cordon       = "cordon"
	LocalVolumes = "local-volumes"
	ClusterAPI   = "cluster-api"
	OpenShift    = "openshift"
)

// Protections lists the values of --delete-despite.
var Protections = []string{Finalizers, ClusterAPI, OpenShift, Cordon, LocalVolumes}

// Policy is what the operator allows.
type Policy struct {
	Mode          string
	DeleteDespite []string
	// TrustUnproven takes any panic line from a node's address as proof. Silence is still needed.
	TrustUnproven bool
	// DenialWait is how long a write that the cluster's policies deny is repeated, before the sequence goes on without it.
	DenialWait time.Duration
}

// facts are what a decision rests on.
type facts struct {
	node            *corev1.Node
	trusted, paused bool
	life            SignOfLife
	localVolume     string
}

// Plan is what to do, and why not more.
type Plan struct {
	Outcome api.Outcome
	Why     string
}

// OverBudget replaces a plan that the budget has no room for.
var OverBudget = Plan{api.OutcomeAnnotated, "Too many nodes have panicked lately, and the budget is spent; see --budget-percent."}

// Destroys reports whether the plan fails pods.
func (p Plan) Destroys() bool {
	return p.Outcome == api.OutcomeDeleted || p.Outcome == api.OutcomeTainted
}

// decide allows destruction only for a trusted last gasp together with silence.
func (p Policy) decide(f facts) Plan {
	_, controlPlane := f.node.Labels["node-role.kubernetes.io/control-plane"]
	_, master := f.node.Labels["node-role.kubernetes.io/master"]
	switch {
	case f.life != "":
		return Plan{api.OutcomeCancelled, "The node is alive: " + string(f.life) + "."}
	case !f.trusted:
		return Plan{api.OutcomeAnnotated, "Without proof of the panic, the node may be alive and cut off."}
	case controlPlane || master:
		return Plan{api.OutcomeAnnotated, "Control-plane nodes are left alone."}
	case api.LeftAlone(f.node.Labels):
		return Plan{api.OutcomeAnnotated, "The Node has the label " + api.LeaveAloneLabel + "."}
	case f.paused:
		return Plan{api.OutcomeAnnotated, "The ConfigMap " + api.PauseConfigMap + " pauses all actions."}
	case p.Mode == ModeTaint:
		return Plan{api.OutcomeTainted, "The aggregator runs with --on-panic=taint."}
	}
	full := Plan{api.OutcomeDeleted, "The panic was trusted and the node stayed silent."}
	if name, what := p.protection(f); name != "" {
		full = Plan{api.OutcomeTainted, fmt.Sprintf("The Node has %s; see --delete-despite=%s.", what, name)}
	}
	if p.Mode != ModeDelete {
		const format = "The aggregator runs with --on-panic=annotate. With delete, the outcome would be %s. %s"
		return Plan{api.OutcomeAnnotated, fmt.Sprintf(format, full.Outcome, full.Why)}
	}
	return full
}

// protection returns what keeps the Node from being deleted, if anything: as a value of --delete-despite, and in words.
func (p Policy) protection(f facts) (name, what string) {
	holds := func(name string) bool { return !slices.Contains(p.DeleteDespite, name) }
	switch {
	case len(f.node.Finalizers) > 0 && holds(Finalizers):
		return Finalizers, "the finalizer " + f.node.Finalizers[0]
	case f.node.Annotations["cluster.x-k8s.io/machine"] != "" && holds(ClusterAPI):
		return ClusterAPI, "a Machine that Cluster API would replace"
	case f.node.Annotations["machine.openshift.io/machine"] != "" && holds(OpenShift):
		return OpenShift, "a Machine that OpenShift would replace"
	case f.node.Spec.Unschedulable && holds(Cordon):
		return Cordon, "a cordon"
	case f.localVolume != "" && holds(LocalVolumes):
		return LocalVolumes, "the local PersistentVolume " + f.localVolume
	}
	return "", ""
}
