package why

import (
	"context"
	"fmt"
	"slices"
	"time"

	api "epitaph.dev/epitaph/api/v1alpha1"

	"epitaph.dev/epitaph/cli/internal/kube"
)

const (
	// Each look lists the namespace's pods and records, so the pause grows with the wait.
	firstPause, longestPause = time.Second, 30 * time.Second
	// verdictsWithin is how long the verdicts may take once the subject has ended.
	verdictsWithin = time.Minute
)

// await explains once an owner has ended and its pods have their verdicts. For a subject that has no end of its own, it waits for a death.
func await(ctx context.Context, c *kube.Cluster, q question, limit time.Duration) (explanation, error) {
	began := time.Now()
	var ended time.Time
	for {
		ex, err := explain(ctx, c, q)
		if err != nil {
			return ex, err
		}
		over := ex.isOver()
		if over && ended.IsZero() {
			ended = time.Now()
		}
		lacksVerdicts := ex.unjudged || ex.stopping || ex.outcome.is(failed) && len(ex.pods) == 0
		if over && (!lacksVerdicts || time.Since(ended) > verdictsWithin || time.Since(began) >= limit) {
			return ex, nil
		}
		if time.Since(began) >= limit {
			return ex, fmt.Errorf("it has not ended within %s", limit)
		}
		pause := min(max(time.Since(began)/10, firstPause), longestPause, limit-time.Since(began))
		select {
		case <-ctx.Done():
			return ex, ctx.Err()
		case <-time.After(pause):
		}
	}
}

// endless are the owners that never succeed or fail.
var endless = []string{"Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "CronJob"}

func (ex explanation) isOver() bool {
	if ex.outcome.is(running, suspended) && !slices.Contains(endless, ex.kind) {
		return false
	}
	isDeath := func(e api.PodEpitaph) bool { return ex.title != "" || !e.Record.Latest().Restart }
	return ex.outcome.is(failed, succeeded, gone) || slices.ContainsFunc(ex.pods, isDeath) || len(ex.nodes) > 0
}
