package podrecords

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/tally"
)

// counter brings a record's count of restarts up to a new verdict.
type counter struct {
	old, now *api.PodRecord
	earlier  []tally.Span
	counted  api.Counted
}

// count returns a merged record's fields Earlier and Counted. replaced says that the new verdict takes the old one's place in
// the record. Deaths before the horizon are dropped.
func count(stored *api.PodEpitaph, now *api.PodRecord, replaced bool, horizon time.Time) ([]api.Tally, *api.Counted) {
	c := counter{old: &stored.Record, now: now, earlier: tally.Earlier(stored)}
	if c.old.Counted != nil {
		c.counted = *c.old.Counted.DeepCopy()
	}
	if replaced && c.old.Restart && !sameDeath(c.old, now) {
		c.earlier = append(c.earlier, tally.At(c.old.Tally()))
	}
	for i, restarts := range now.Restarts {
		if i == len(c.counted.Restarts) {
			c.counted.Restarts = append(c.counted.Restarts, countedBefore(c.old, restarts))
		}
		c.addContainer(i, restarts)
	}
	c.earlier = slices.DeleteFunc(c.earlier, func(s tally.Span) bool { return s.Count == 0 || s.Last.Before(horizon) })
	return tally.Pack(c.earlier), &c.counted
}

// sameDeath holds where two verdicts are about one run, or are on a whole pod's restart at one time.
func sameDeath(old, now *api.PodRecord) bool {
	oldContainer, oldRun := old.OwnRun()
	container, run := now.OwnRun()
	switch {
	case container == "" || oldContainer == "":
		return old.Restart && now.Restart && old.Time.Unix() == now.Time.Unix()
	case container != oldContainer:
		return false
	case run.ID == "" || oldRun.ID == "": // the kubelet has lost the container
		return run.Number == oldRun.Number
	}
	return run.ID == oldRun.ID
}

// countedBefore is how many of a container's restarts a record without Counted has dealt with.
func countedBefore(old *api.PodRecord, restarts api.Restarts) int32 {
	i := slices.IndexFunc(old.Containers, func(c api.ContainerRecord) bool { return c.Name == restarts.Container })
	if i < 0 {
		return 0
	}
	counted := min(tally.LastJudged(old.Containers[i]), restarts.Count)
	if counted > 0 && counted == restarts.Count && restarts.Latest.Last.Unix() > old.Time.Unix() {
		counted--
	}
	return counted
}

// addContainer counts the restarts that are new, but for the one that the verdict is about.
func (c *counter) addContainer(index int, restarts api.Restarts) {
	counted := &c.counted.Restarts[index]
	latest := tally.At(restarts.Latest)
	added := restarts.Count - *counted
	if added < 0 && restarts.Count > 0 && latest.Last.Unix() > c.old.Latest().Time.Unix() {
		added = 1 // the kubelet has begun to count afresh, as it may after a reboot
	}
	if added <= 0 {
		if restarts.Judged && !c.old.Restart { // an end has been taken back, and the restart before it has the verdict again
			c.remove(latest)
		}
		return
	}
	known := *counted > 0 || c.old.Counted != nil
	*counted = restarts.Count
	switch {
	case restarts.Judged:
	case restarts.LatestRoutine:
		c.skip(1)
	default:
		c.earlier = append(c.earlier, latest)
	}
	if restarts.EarlierRoutine {
		c.skip(added - 1)
		return
	}
	// Restarts that had no verdict are put down to the cause of the next. They ended before that run began.
	missed := tally.Span{Cause: latest.Cause, Count: added - 1, First: c.old.Time.Truncate(time.Second)}
	missed.Last = latest.Last.Add(-time.Duration(latest.RanSeconds) * time.Second)
	if !known {
		missed.Cause = tally.Cause{ReasonCode: latest.ReasonCode, Fault: latest.Fault, BeforeRecord: true, Container: int32(index) + 1}
		missed.First = ptr.Deref(c.now.Started, metav1.Time{}).Truncate(time.Second)
	}
	if missed.First.IsZero() || missed.First.After(missed.Last) {
		missed.First = missed.Last
	}
	c.earlier = append(c.earlier, missed)
}

func (c *counter) skip(restarts int32) {
	if c.old.Counted != nil {
		c.counted.Routine += restarts
	}
}

func (c *counter) remove(death tally.Span) {
	i := slices.IndexFunc(c.earlier, func(s tally.Span) bool { return !s.BeforeRecord && s.Last.Equal(death.Last) })
	if i >= 0 {
		c.earlier[i].Count--
		c.earlier[i].RanSeconds = max(c.earlier[i].RanSeconds-death.RanSeconds, 0)
	}
}
