package podrecords

import (
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/tally"
)

const (
	// maxFoldedPods bounds the pods that one record lists as counted, and maxFoldedIDs the rest of its lists.
	maxFoldedPods, maxFoldedIDs = 200, 16
	// settledAfter is the age from which a well-founded verdict on a pod's end is not stored again.
	settledAfter = time.Hour
)

// fold moves the counts of some records into a later repeat, the holder, so that they can be deleted. That takes one write, which
// also says whose deaths are now counted. So the sums are right whether or not the deletions follow.
type fold struct {
	holder  *entry
	victims []*entry

	records          int32
	spans            []tally.Span
	pods             map[string]api.Progress
	endedPods        sets.Set[string]
	absorbed         sets.Set[string]
	mixedLabels      sets.Set[string]
	mixedControllers bool
}

// startFold returns one that has no victims yet.
func (n *namespace) startFold(holder *entry) *fold {
	f := &fold{
		holder: holder, pods: map[string]api.Progress{},
		endedPods: sets.New[string](), absorbed: sets.New[string](), mixedLabels: sets.New[string](),
	}
	if holder.trimmedID == "" {
		return f
	}
	stored := holder.decode()
	trimmed := stored.Trimmed
	if n.index().Absorbed(trimmed) {
		return f
	}
	f.records = trimmed.Records
	f.spans = n.index().Trimmed(stored)
	f.mixedLabels.Insert(trimmed.MixedLabels...)
	f.mixedControllers = trimmed.MixedControllers
	for key, progress := range trimmed.Pods {
		if progress.Deaths() == n.index().Counted(key).Deaths() { // otherwise another record has a later death of that pod
			f.pods[key] = progress
		}
	}
	for _, key := range trimmed.EndedPods {
		if n.now.Sub(holder.storedAt) < settledAfter || n.podKeys.Has(key) {
			f.endedPods.Insert(key)
		}
	}
	for _, id := range trimmed.Absorbed {
		if n.trimmedIDs.Has(id) {
			f.absorbed.Insert(id)
		}
	}
	return f
}

// extend returns a fold in which f's holder is a victim too, and next is the holder. It returns nil where that has no room.
func (n *namespace) extend(f *fold, next *entry) *fold {
	victim, holder := f.holder.decode(), next.decode()
	extended := n.startFold(next)
	extended.victims = append(slices.Clip(f.victims), f.holder)
	extended.records += f.records
	for key, progress := range f.pods {
		extended.pods[key] = tally.Further(extended.pods[key], progress)
	}
	maps.Copy(extended.endedPods, f.endedPods)
	maps.Copy(extended.absorbed, f.absorbed)
	if f.holder.trimmedID != "" {
		extended.absorbed.Insert(f.holder.trimmedID)
	}

	own := n.index().Own(victim)
	for i := range own {
		own[i].Container = 0
	}
	if len(own) > 0 {
		extended.records++
	}
	if isFinal(victim.Record.Latest()) {
		extended.endedPods.Insert(f.holder.podKey)
	} else {
		extended.pods[f.holder.podKey] = tally.ProgressOf(&victim.Record)
	}
	maps.Copy(extended.mixedLabels, f.mixedLabels)
	extended.mixedLabels.Insert(differingKeys(victim.Record.Labels, holder.Record.Labels)...)
	sameController := ptr.Equal(victim.Record.Controller, holder.Record.Controller)
	extended.mixedControllers = extended.mixedControllers || f.mixedControllers || !sameController

	spans := slices.Concat(extended.spans, f.spans, own)
	spans = slices.DeleteFunc(spans, func(s tally.Span) bool { return s.Last.Before(n.horizon) })
	var fits bool
	extended.spans, fits = tally.Thin(spans)
	if !fits || extended.listedPods() > maxFoldedPods || len(extended.absorbed) > maxFoldedIDs || len(extended.mixedLabels) > maxFoldedIDs {
		return nil
	}
	return extended
}

// listedPods counts a pod once more for each three of its containers, which take as much room as its key.
func (f *fold) listedPods() int {
	listed := len(f.endedPods)
	for _, progress := range f.pods {
		listed += 1 + len(progress)/3
	}
	return listed
}

// isFinal holds for an end that late evidence will not change. What is known of a node's death can change for days.
func isFinal(r *api.PodRecord) bool {
	return !r.Restart && r.Evidence != api.EvidenceAPIOnly && r.ReasonCode != api.Unknown && r.ReasonCode.Info().Fault != api.FaultNode
}

func differingKeys(a, b map[string]string) (keys []string) {
	for key := range sets.KeySet(a).Union(sets.KeySet(b)) {
		inA, hasA := a[key]
		inB, hasB := b[key]
		if inA != inB || hasA != hasB {
			keys = append(keys, key)
		}
	}
	return keys
}

// trimmed is what to write into the holder. Only one write can follow on a resource version, which therefore names it.
func (f *fold) trimmed() *api.Trimmed {
	return &api.Trimmed{
		ID: f.holder.ResourceVersion, Records: f.records, Deaths: tally.Pack(f.spans),
		MixedLabels: sets.List(f.mixedLabels), MixedControllers: f.mixedControllers,
		Pods: f.pods, EndedPods: sets.List(f.endedPods), Absorbed: sets.List(f.absorbed),
	}
}
