package announce

import (
	"fmt"
	"testing"
	"time"
)

func crashed(namespace, workload string) seriesKey {
	return seriesKey{code: "Crashed", fault: "Workload", namespace: namespace, workload: workload}
}

func TestSeriesAreBoundedAndEnd(t *testing.T) {
	var all Terminations
	start := time.Unix(0, 0)
	for i := range maxSeries + 7 {
		all.add(crashed(fmt.Sprint(i), "web"), start)
	}
	all.add(crashed("0", "web"), start.Add(time.Hour))
	got := all.current(start)
	if len(got) != maxSeries+1 || got[crashed("", "")].count != 7 || got[crashed(fmt.Sprint(maxWithWorkload), "")].count != 1 {
		t.Errorf("there are %d series", len(got))
	}
	if got := all.current(start.Add(seriesLife + time.Minute)); len(got) != 1 || got[crashed("0", "web")].count != 2 {
		t.Errorf("got %v", got)
	}
}

func TestOneNamespaceLeavesRoomForAnothersWorkloads(t *testing.T) {
	var all Terminations
	start := time.Unix(0, 0)
	for i := range maxSeries {
		all.add(crashed("busy", fmt.Sprint(i)), start)
	}
	all.add(crashed("quiet", "web"), start)
	if got := all.current(start); got[crashed("quiet", "web")].count != 1 || got[crashed("busy", "")].count != maxSeries-maxPerNamespace {
		t.Errorf("there are %d series", len(got))
	}
}
