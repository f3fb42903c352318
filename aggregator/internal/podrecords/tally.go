package podrecords

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"

	api "epitaph.dev/epitaph/aggregator/api/v1alpha1"
)

const (
	maxTallies = 10
	// young is the age up to which a pod's first record also counts its earlier restarts. Those of an older pod cannot be dated.
	young = time.Hour
)

// earlierDeaths counts the death in the old record, where the new one is about a later death. Restarts that fell between
// the two had no verdict of their own, and are put down to the later one's cause.
func earlierDeaths(old, now api.PodRecord) []api.Tally {
	tallies := slices.Clone(old.Earlier)
	container, run := now.OwnRun()
	lastJudged, judgedBefore := judgedRuns(old, container, run.ID)
	if judgedBefore || old.Restart && now.Restart && container == "" && old.Time.Unix() == now.Time.Unix() {
		return tallies
	}
	if old.Restart {
		tallies = addTally(tallies, old.Tally())
	}
	isYoung := now.Started != nil && now.Time.Sub(now.Started.Time) < young
	if missed := run.Number - lastJudged - 1; missed > 0 && (lastJudged > 0 || isYoung) && now.Restart {
		between := now.Tally()
		between.Count = missed
		between.RanSeconds = 0
		tallies = addTally(tallies, between)
	}
	return tallies
}

// judgedRuns returns the number of a container's last run that has had a verdict, and whether the run with that ID has.
func judgedRuns(r api.PodRecord, container, id string) (last int32, hasID bool) {
	for _, c := range r.Containers {
		for _, run := range c.Attempts {
			if c.Name == container && run.ReasonCode != "" {
				last = max(last, run.Number)
				hasID = hasID || run.ID == id
			}
		}
	}
	return last, hasID
}

func addTally(tallies []api.Tally, added api.Tally) []api.Tally {
	day := func(t api.Tally) time.Time { return t.Last.Truncate(24 * time.Hour) }
	i := slices.IndexFunc(tallies, func(t api.Tally) bool {
		sameCause := t.ReasonCode == added.ReasonCode && t.Fault == added.Fault
		return sameCause && day(t).Equal(day(added)) && equality.Semantic.DeepEqual(t.Requests, added.Requests)
	})
	if i >= 0 {
		added.Count += tallies[i].Count
		added.RanSeconds += tallies[i].RanSeconds
		tallies = slices.Delete(tallies, i, i+1)
	}
	tallies = append(tallies, added)
	if len(tallies) > maxTallies {
		return joinOldest(tallies)
	}
	return tallies
}

// joinOldest saves room and keeps the sums. The oldest deaths take the day and the cause of the next.
func joinOldest(tallies []api.Tally) []api.Tally {
	joined := slices.Clone(tallies[1:])
	joined[0].Count += tallies[0].Count
	joined[0].RanSeconds += tallies[0].RanSeconds
	return joined
}
