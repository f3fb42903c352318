package noderecords

import (
	"math"
	"slices"
	"time"

	api "epitaph.dev/epitaph/aggregator/api/v1alpha1"
)

const (
	// Unexplained is the signature of a reboot that left no log.
	Unexplained = "unexplained"

	suspectWindow = 24 * time.Hour
	minDeaths     = 3
	// maxChance is how often an innocent workload on a dead node may be accused.
	maxChance = 0.05
	// Reboots that are closer than this are one event, such as a rack's loss of power.
	sameEvent = time.Minute
)

// Accuse names the workloads that chance does not explain among the deaths with the record's signature.
func (g *Registrar) Accuse(r *api.NodeRecord) {
	r.Suspects = suspects(r, g.Cache.Records(), g.Cache.Spread)
}

func workloads(r *api.NodeRecord) map[api.Workload]bool {
	all := map[api.Workload]bool{}
	for i := range r.Pods {
		if pod := &r.Pods[i]; len(pod.Containers) > 0 && pod.Movable() {
			all[pod.Workload()] = true
		}
	}
	return all
}

// suspects takes the share of the nodes that a workload is on.
func suspects(r *api.NodeRecord, others []*api.NodeEpitaph, spread func(api.Workload) float64) (found []api.Suspect) {
	if r.Signature == "" || r.ReasonCode == api.Unknown {
		return nil
	}
	// A machine that keeps dying has the same pods each time, so it counts once.
	deaths := []*api.NodeRecord{r}
	present := workloads(r)
	counts := map[api.Workload]int32{}
	slices.SortFunc(others, func(a, b *api.NodeEpitaph) int { return b.Record.Time.Compare(a.Record.Time.Time) })
	for _, e := range others {
		other := &e.Record
		repeats := func(d *api.NodeRecord) bool {
			return d.NodeName == other.NodeName || r.Signature == Unexplained && d.Time.Sub(other.Time.Time).Abs() < sameEvent
		}
		if other.Signature == r.Signature && other.ReasonCode != api.Unknown && r.Time.Sub(other.Time.Time) < suspectWindow && !slices.ContainsFunc(deaths, repeats) {
			deaths = append(deaths, other)
		}
	}
	for _, death := range deaths {
		for w := range workloads(death) {
			counts[w]++
		}
	}
	for i := range r.Pods {
		w := r.Pods[i].Workload()
		if !present[w] || counts[w] < minDeaths || slices.ContainsFunc(found, func(s api.Suspect) bool { return s.Workload == w }) {
			continue
		}
		// Each workload on the node is another chance to be wrong.
		if atLeast(int(counts[w]), len(deaths), spread(w))*float64(len(present)) <= maxChance {
			found = append(found, api.Suspect{Workload: w, Deaths: counts[w]})
		}
	}
	return found
}

// atLeast is the chance of k or more hits in n tries.
func atLeast(k, n int, p float64) (chance float64) {
	if p >= 1 {
		return 1
	}
	logFactorial := func(i int) float64 { value, _ := math.Lgamma(float64(i + 1)); return value }
	for i := k; i <= n; i++ {
		chance += math.Exp(logFactorial(n) - logFactorial(i) - logFactorial(n-i) + float64(i)*math.Log(p) + float64(n-i)*math.Log1p(-p))
	}
	return chance
}
