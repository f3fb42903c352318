package program

import (
	"math"
	"runtime/debug"
	"testing"
)

func TestGosLimitFollowsTheContainers(t *testing.T) {
	for _, c := range []struct {
		limit, override string
		want            int64
		wrong           bool
	}{
		{"4294967296", "", 3 << 30, false},
		{"4294967296", "1GiB", math.MaxInt64, false}, // the runtime has read that at its start
		{"", "", math.MaxInt64, false},
		{"4Gi", "", math.MaxInt64, true},
	} {
		t.Setenv(memoryLimitVariable, c.limit)
		t.Setenv("GOMEMLIMIT", c.override)
		before := debug.SetMemoryLimit(math.MaxInt64)
		err := followMemoryLimit()
		if got := debug.SetMemoryLimit(before); got != c.want || (err != nil) != c.wrong {
			t.Errorf("%+v: got %d and %v", c, got, err)
		}
	}
}
