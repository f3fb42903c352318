package podcontroller

import (
	"testing"
	"time"

	"epitaph.dev/epitaph/aggregator/internal/verdict"
	"epitaph.dev/epitaph/internal/podstate"
)

func TestDelay(t *testing.T) {
	now := time.Unix(1000, 0)
	lately := progress{recorded: now.Add(-3 * time.Second), waitingSince: now.Add(-time.Second)}
	for name, c := range map[string]struct {
		progress progress
		verdict  verdict.Verdict
		want     time.Duration
	}{
		"a first restart":          {progress{}, verdict.Verdict{Stage: podstate.Restarted, StoredVerdict: podstate.StoredVerdict{Restart: true}}, 0},
		"the next one":             {lately, verdict.Verdict{Stage: podstate.Restarted, StoredVerdict: podstate.StoredVerdict{Restart: true}}, 7 * time.Second},
		"the end of a crash loop":  {lately, verdict.Verdict{Stage: podstate.Ended}, 0},
		"an end, evidence awaited": {lately, verdict.Verdict{Stage: podstate.Ended, Tentative: true}, 4 * time.Second},
		"an end, evidence given up": {progress{waitingSince: now.Add(-time.Minute)}, verdict.Verdict{
			Stage: podstate.Ended, Tentative: true,
		}, 0},
	} {
		if got := c.progress.delay(c.verdict, now); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
