package podrecords

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"epitaph.dev/epitaph/internal/tally"
)

const (
	// More than burstPercent of the count within one hour is a burst, but never fewer records than leastBurst.
	burstPercent, leastBurst = 2, 20
	// fewRepeats are the latest records of one kind, which stay unless their own namespace must give way.
	fewRepeats = 10
	// maxPerTurn is as many as one turn has time to delete.
	maxPerTurn = 2000
)

// plan says what to trim.
type plan struct {
	expired []*entry
	folds   []*fold
	// dropped are the records that go with their counts.
	dropped []*entry
}

// namespace is one namespace's records, as a plan takes them away.
type namespace struct {
	now, horizon time.Time
	// all are oldest first, and include those that are on their way out.
	all                 []*entry
	podKeys, trimmedIDs sets.Set[string]
	counted             *tally.Index

	// kept are those that stay so far. byHour counts those of them that count no trimmed ones.
	kept   sets.Set[*entry]
	byHour map[int64]int
	peak   int
	groups []*group
}

// group is the repeats of one kind in one namespace.
type group struct {
	namespace *namespace
	// rest are those that may yet be folded, oldest first. The last of the folds may have the first of them as its holder.
	rest  []*entry
	folds []*fold
	// peak is the most that it has had in one hour, trimmed ones included.
	peak float64
}

// makePlan takes records away one at a time, each by the first of these rules that finds one:
//
//  1. A repeat in the densest burst of repeats.
//  2. A record of the namespace with the densest burst.
//  3. A repeat of the kind that has the most.
//  4. A record of the namespace that has the most.
func makePlan(all []*entry, now time.Time, maxAge time.Duration, maxCount int) (p plan) {
	horizon := now.Add(-maxAge)
	var kept []*entry
	for _, e := range all {
		switch {
		case e.DeletionTimestamp != nil:
		case e.storedAt.Before(horizon):
			p.expired = append(p.expired, e)
		default:
			kept = append(kept, e)
		}
	}
	if len(kept) <= maxCount {
		return p
	}

	namespaces := byNamespace(all, kept, now, horizon)
	var groups []*group
	for _, n := range namespaces {
		groups = append(groups, n.groups...)
	}
	burst := max(maxCount*burstPercent/100, leastBurst)
	bursts := slices.DeleteFunc(slices.Clone(groups), func(g *group) bool { return g.peak <= float64(burst) })
	for range min(len(kept)-maxCount, maxPerTurn) {
		if foldOne(bursts, fewRepeats, denser) {
			continue
		}
		densest := slices.MaxFunc(namespaces, func(a, b *namespace) int { return cmp.Compare(a.peak, b.peak) })
		if densest.peak > burst && p.takeFrom(densest, true) || foldOne(groups, fewRepeats, longer) {
			continue
		}
		largest := slices.MaxFunc(namespaces, func(a, b *namespace) int { return cmp.Compare(len(a.kept), len(b.kept)) })
		if !p.takeFrom(largest, false) {
			break // it has only this plan's holders left, which the next can take
		}
	}
	for _, g := range groups {
		p.folds = append(p.folds, g.folds...)
	}
	return p
}

func denser(a, b *group) int { return cmp.Compare(a.peak, b.peak) }
func longer(a, b *group) int { return cmp.Compare(len(a.rest), len(b.rest)) }

// byNamespace puts the namespace with the oldest record first, so that it is the one to give way in a tie.
func byNamespace(all, kept []*entry, now, horizon time.Time) (namespaces []*namespace) {
	byName := map[string]*namespace{}
	for _, e := range slices.SortedFunc(slices.Values(all), older) {
		n := byName[e.Namespace]
		if n == nil {
			n = &namespace{
				now: now, horizon: horizon,
				podKeys: sets.New[string](), trimmedIDs: sets.New[string](), kept: sets.New[*entry](), byHour: map[int64]int{},
			}
			byName[e.Namespace] = n
			namespaces = append(namespaces, n)
		}
		n.all = append(n.all, e)
		n.podKeys.Insert(e.podKey)
		n.trimmedIDs.Insert(e.trimmedID)
	}
	for _, e := range kept {
		n := byName[e.Namespace]
		n.kept.Insert(e)
		if e.trimmedID == "" {
			n.byHour[e.hour]++
			n.peak = max(n.peak, n.byHour[e.hour])
		}
	}
	for _, n := range namespaces {
		n.findGroups()
	}
	return namespaces
}

func (n *namespace) findGroups() {
	byKind := map[kind]*group{}
	for _, e := range n.all {
		if !n.kept.Has(e) {
			continue
		}
		if byKind[e.kind] == nil {
			byKind[e.kind] = &group{namespace: n}
		}
		g := byKind[e.kind]
		g.rest = append(g.rest, e)
		if len(g.rest) == 2 {
			n.groups = append(n.groups, g)
		}
	}
	for _, g := range n.groups {
		byHour := map[int64]float64{}
		for _, e := range g.rest {
			byHour[e.hour] += 1 + e.perHour
			g.peak = max(g.peak, byHour[e.hour])
		}
	}
}

// index is made only for a namespace that has something to fold.
func (n *namespace) index() *tally.Index {
	if n.counted == nil {
		n.counted = tally.NewIndex()
		for _, e := range n.all {
			if e.trimmedID != "" {
				n.counted.Add(e.decode().Trimmed)
			}
		}
	}
	return n.counted
}

func (n *namespace) remove(e *entry) {
	n.kept.Delete(e)
	if e.trimmedID == "" {
		n.byHour[e.hour]--
		n.peak = slices.Max(slices.Collect(maps.Values(n.byHour)))
	}
}

// foldOne takes one record from the greatest of the groups that have more than so many. It reports whether it found one.
func foldOne(groups []*group, keep int, compare func(a, b *group) int) bool {
	for {
		var greatest *group
		for _, g := range groups {
			if len(g.rest) > keep && (greatest == nil || compare(g, greatest) > 0) {
				greatest = g
			}
		}
		if greatest == nil {
			return false
		}
		if greatest.advance() {
			return true
		}
	}
}

// advance folds the oldest of the rest into the next. Where that has no room, the oldest stays, and it returns false.
func (g *group) advance() bool {
	oldest := g.rest[0]
	g.rest = g.rest[1:]
	earlier := g.folds
	var open *fold
	if last := len(g.folds) - 1; last >= 0 && g.folds[last].holder == oldest {
		earlier, open = g.folds[:last], g.folds[last]
	} else {
		open = g.namespace.startFold(oldest)
	}
	extended := g.namespace.extend(open, g.rest[0])
	if extended == nil {
		return false
	}
	g.folds = append(earlier, extended) //nolint:gocritic // it takes the open one's place
	g.namespace.remove(oldest)
	return true
}

// takeFrom takes a repeat from a namespace. Failing that it drops the oldest record, or the oldest in its densest hour. One
// that counts others goes last.
func (p *plan) takeFrom(n *namespace, inPeak bool) bool {
	if foldOne(n.groups, 1, longer) {
		return true
	}
	holders := sets.New[*entry]()
	for _, g := range n.groups {
		for _, f := range g.folds {
			holders.Insert(f.holder)
		}
	}
	var oldest *entry
	for _, e := range n.all {
		if !n.kept.Has(e) || holders.Has(e) {
			continue
		}
		if e.trimmedID == "" && (!inPeak || n.byHour[e.hour] == n.peak) {
			oldest = e
			break
		}
		if oldest == nil && !inPeak {
			oldest = e
		}
	}
	if oldest == nil {
		return false
	}
	n.remove(oldest)
	p.dropped = append(p.dropped, oldest)
	return true
}
