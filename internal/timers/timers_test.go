package timers

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestLoopsThatBeginApartWakeTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		turns := func(interval, work time.Duration) (at []time.Duration) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			Repeat(ctx, interval, func(context.Context) {
				at = append(at, time.Since(began)/time.Millisecond)
				time.Sleep(work)
				if len(at) == 3 {
					cancel()
				}
			})
			return at
		}
		time.Sleep(300 * time.Millisecond)
		if got := turns(time.Second, 0); !slices.Equal(got, []time.Duration{300, 1000, 2000}) {
			t.Errorf("each second: got %d ms", got)
		}
		if got := turns(5*time.Second, 4*time.Second); !slices.Equal(got, []time.Duration{2000, 10_000, 15_000}) {
			t.Errorf("after work that overruns: got %d ms", got)
		}
	})
}

func TestABackoffDoublesUpToItsLongest(t *testing.T) {
	var pause time.Duration
	for _, want := range []time.Duration{2, 4, 7, 7} {
		if pause = (Backoff{First: 2, Longest: 7}).After(pause); pause != want {
			t.Errorf("got %v, want %v", pause, want)
		}
	}
}
