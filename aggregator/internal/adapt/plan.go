package adapt

import (
	"fmt"
	"slices"
	"sort"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/sizes"
)

// plan is a changed pod, with a sentence for each change and for each that could not be made.
type plan struct {
	pod               *corev1.Pod
	changes, warnings []string
}

func unchanged(because string) plan {
	return plan{warnings: []string{"Epitaph leaves this pod unchanged: " + because + "."}}
}

// makePlan is a pure function.
func makePlan(pod *corev1.Pod, l lessons, w wish, operator Caps, s surroundings) plan {
	p := plan{pod: pod.DeepCopy()}
	for _, e := range l.limits {
		p.raise(e, boundsOn(p.pod, e.Limit, w.caps, operator, s))
	}
	if len(l.nodes) > 0 {
		p.avoid(l.nodes)
	}
	return p
}

// raise takes the size that a death asks for, or else the largest whole number of MiB that every bound allows.
func (p *plan) raise(e *api.Exceeded, bounds []bound) {
	from := sizes.Of(&p.pod.Spec, e.Limit)
	brokenAt := func(size int64) int {
		tried := p.pod.DeepCopy()
		sizes.Raise(&tried.Spec, e.Limit, size)
		return slices.IndexFunc(bounds, func(b bound) bool { return !b.allows(tried) })
	}
	to, heldBy := e.TryBytes, ""
	if brokenAt(to) >= 0 {
		sizeAt := func(steps int) int64 { return min((from/sizes.MiB+int64(steps))*sizes.MiB, e.TryBytes) }
		allowed := sort.Search(int((e.TryBytes-from)/sizes.MiB)+1, func(i int) bool { return brokenAt(sizeAt(i+1)) >= 0 })
		to, heldBy = sizeAt(allowed), bounds[brokenAt(sizeAt(allowed+1))].name
	}
	if to <= from {
		p.warnings = append(p.warnings, fmt.Sprintf("Epitaph leaves %s at %s: %s allows no more.", e.Limit, api.Size(from), heldBy))
		return
	}
	sizes.Raise(&p.pod.Spec, e.Limit, to)
	change := fmt.Sprintf("Raised %s from %s to %s, after a try that passed %s.", e.Limit, api.Size(from), api.Size(to), api.Size(e.LimitBytes))
	if heldBy != "" {
		change += fmt.Sprintf(" It would be %s, but %s allows no more.", api.Size(e.TryBytes), heldBy)
	}
	p.changes = append(p.changes, change)
}

// avoid only adds a preference. A requirement on a field takes one value.
func (p *plan) avoid(nodes []string) {
	term := corev1.PreferredSchedulingTerm{Weight: 100}
	for _, node := range nodes {
		other := corev1.NodeSelectorRequirement{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpNotIn, Values: []string{node}}
		term.Preference.MatchFields = append(term.Preference.MatchFields, other)
	}
	spec := &p.pod.Spec
	if spec.Affinity == nil {
		spec.Affinity = &corev1.Affinity{}
	}
	if spec.Affinity.NodeAffinity == nil {
		spec.Affinity.NodeAffinity = &corev1.NodeAffinity{}
	}
	affinity := spec.Affinity.NodeAffinity
	affinity.PreferredDuringSchedulingIgnoredDuringExecution = append(affinity.PreferredDuringSchedulingIgnoredDuringExecution, term)
	p.changes = append(p.changes, "Preferred other nodes to "+strings.Join(nodes, ", ")+", where a try died of the node or a neighbor.")
}
