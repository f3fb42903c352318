package bpf

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

var errNoMemory = errors.New("cannot allocate memory")

// nextDelay fails once, and returns the virtual time until the next load.
func nextDelay(t *testing.T, r *Retry) time.Duration {
	t.Helper()
	failed := time.Now()
	r.Failed(errNoMemory)
	if r.Due() {
		t.Error("a load is due right after a failure")
	}
	r.Wait(t.Context())
	if !r.Due() {
		t.Error("no load is due after the wait")
	}
	return time.Since(failed)
}

func TestTheDelayDoublesUpToItsBound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r Retry
		var seconds []float64
		for range 8 {
			seconds = append(seconds, nextDelay(t, &r).Seconds())
		}
		if want := []float64{10, 20, 40, 80, 160, 320, 600, 600}; !slices.Equal(seconds, want) {
			t.Errorf("got %v, want %v", seconds, want)
		}
	})
}

func TestOnlyALongRunResetsTheDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r Retry
		nextDelay(t, &r)
		r.Loaded()
		time.Sleep(loadBackoff.Longest - time.Second)
		if got := nextDelay(t, &r); got != 2*loadBackoff.First {
			t.Errorf("after a short run, got %v", got)
		}
		r.Loaded()
		time.Sleep(loadBackoff.Longest)
		if got := nextDelay(t, &r); got != loadBackoff.First {
			t.Errorf("after a long run, got %v", got)
		}
	})
}

func TestADriverIsAttachedAgainUnlessItIsUnsupported(t *testing.T) {
	for _, test := range []struct {
		failure   error
		wantCalls int
		wantErr   error
	}{
		{errNoMemory, 2, nil},
		{fmt.Errorf("no BTF for xfs: %w", ErrUnsupported), 1, ErrUnsupported},
	} {
		synctest.Test(t, func(t *testing.T) {
			var d driver
			calls := 0
			attach := func() ([2]int32, error) {
				calls++
				if calls == 1 {
					return [2]int32{}, test.failure
				}
				return [2]int32{8, 16}, nil
			}
			d.ensureAttached(attach)
			d.ensureAttached(attach)
			if calls != 1 || !errors.Is(d.err, test.failure) || errors.Is(d.err, ErrDriver) != (test.wantErr == nil) {
				t.Errorf("%v: got %d calls and %v before the delay", test.failure, calls, d.err)
			}
			for range 3 {
				time.Sleep(time.Hour)
				d.ensureAttached(attach)
			}
			if calls != test.wantCalls || !errors.Is(d.err, test.wantErr) {
				t.Errorf("%v: got %d calls and %v", test.failure, calls, d.err)
			}
		})
	}
}
