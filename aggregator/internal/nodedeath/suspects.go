package nodedeath

import (
	"math"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"epitaph.dev/epitaph/aggregator/internal/kube"
	api "epitaph.dev/epitaph/api/v1alpha1"
)

const (
	// unexplained is the signature of a reboot that left no log.
	unexplained = "unexplained"

	suspectWindow = 24 * time.Hour
	minDeaths     = 3
	// maxChance is how often an innocent workload on a dead node may be accused.
	maxChance = 0.05
	// Reboots that are closer than this are one event, such as a rack's loss of power.
	sameEvent = time.Minute
)

// setSuspects names the workloads that chance does not explain among the deaths with the record's signature. pods
// returns the dead node's, untrimmed, and is called only if there is a candidate.
func setSuspects(r *api.NodeRecord, cache *kube.Cache, pods func() []*corev1.Pod) {
	if !cache.IsListed() { // nobody knows yet how widely a workload runs. Its next death counts this one too.
		return
	}
	pods = sync.OnceValue(pods)
	r.Suspects, r.PossibleSuspects = suspects(r, cache.NodeRecords(), func(lost *api.LostPod) spread {
		return spreadOf(lost, pods(), cache)
	})
}

func isSuspect(suspects []api.Suspect, w api.Workload) bool {
	return slices.ContainsFunc(suspects, func(s api.Suspect) bool { return s.Workload == w })
}

// workloads are those that had a container running. Each maps to whether its pods can move to another node, by their
// owner's kind. That is only a claim.
func workloads(r *api.NodeRecord) map[api.Workload]bool {
	all := map[api.Workload]bool{}
	for i := range r.Pods {
		if pod := &r.Pods[i]; len(pod.Containers) > 0 {
			all[pod.Workload()] = pod.Movable()
		}
	}
	return all
}

// movableWorkloads counts those that a drain would not have left.
func movableWorkloads(r *api.NodeRecord) (count int) {
	for _, movable := range workloads(r) {
		if movable {
			count++
		}
	}
	return count
}

// suspects compares how often a workload was at such deaths with the share of its pool that it is on. One that stands
// out only against the whole cluster is a possible suspect: the pool itself may be what is wrong.
func suspects(r *api.NodeRecord, others []*api.NodeEpitaph, spreadOf func(*api.LostPod) spread) (found, possible []api.Suspect) {
	if r.Signature == "" || r.ReasonCode == api.Unknown {
		return nil, nil
	}
	deaths := similarDeaths(r, others)
	counts := map[api.Workload]int32{}
	for _, death := range deaths {
		for w := range workloads(death) {
			counts[w]++
		}
	}
	present := workloads(r)
	threshold := maxChance / float64(max(movableWorkloads(r), 1)) // each workload that can be accused is another chance to be wrong
	for i := range r.Pods {
		w := r.Pods[i].Workload()
		if _, ran := present[w]; !ran || counts[w] < minDeaths {
			continue
		}
		delete(present, w) // its other pods need no look
		s := spreadOf(&r.Pods[i])
		suspect := api.Suspect{Workload: w, Deaths: counts[w]}
		switch {
		case s.ofItsNode:
		case s.chanceInPool(w, deaths) <= threshold:
			found = append(found, suspect)
		case atLeast(int(counts[w]), len(deaths), float64(s.used)/float64(s.cluster)) <= threshold:
			possible = append(possible, suspect)
		}
	}
	return found, possible
}

// similarDeaths returns a death and the recent ones with its signature. A machine that keeps dying has the same pods
// each time, so it counts once.
func similarDeaths(r *api.NodeRecord, others []*api.NodeEpitaph) []*api.NodeRecord {
	deaths := []*api.NodeRecord{r}
	slices.SortFunc(others, func(a, b *api.NodeEpitaph) int { return b.Record.Time.Compare(a.Record.Time.Time) })
	for _, e := range others {
		other := &e.Record
		similar := other.Signature == r.Signature && other.ReasonCode != api.Unknown && r.Time.Sub(other.Time.Time) < suspectWindow
		repeats := func(d *api.NodeRecord) bool {
			return d.NodeName == other.NodeName || r.Signature == unexplained && d.Time.Sub(other.Time.Time).Abs() < sameEvent
		}
		if similar && !slices.ContainsFunc(deaths, repeats) {
			deaths = append(deaths, other)
		}
	}
	return deaths
}

// atLeast is the chance of k or more hits in n tries.
func atLeast(k, n int, p float64) (chance float64) {
	if p >= 1 {
		return 1
	}
	for i := k; i <= n; i++ {
		logWays := logFactorial(n) - logFactorial(i) - logFactorial(n-i)
		chance += math.Exp(logWays + float64(i)*math.Log(p) + float64(n-i)*math.Log1p(-p))
	}
	return chance
}

func logFactorial(n int) float64 {
	value, _ := math.Lgamma(float64(n + 1))
	return value
}
