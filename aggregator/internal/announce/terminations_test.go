package announce

import (
	"fmt"
	"testing"
	"time"
)

func TestSeriesAreBoundedAndEnd(t *testing.T) {
	var all Terminations
	start := time.Unix(0, 0)
	for i := range maxSeries + 7 {
		all.add(seriesKey{"Crashed", fmt.Sprint(i)}, start)
	}
	all.add(seriesKey{"Crashed", "0"}, start.Add(time.Hour))
	if got := all.current(start); len(got) != maxSeries+1 || got[seriesKey{"Crashed", ""}].count != 7 {
		t.Errorf("there are %d series", len(got))
	}
	if got := all.current(start.Add(seriesLife + time.Minute)); len(got) != 1 || got[seriesKey{"Crashed", "0"}].count != 2 {
		t.Errorf("got %v", got)
	}
}
