package fairmap

import (
	"fmt"
	"slices"
	"testing"
)

func TestAStormPushesOutOnlyItsOwn(t *testing.T) {
	m := New[int, string](5)
	m.Set("quiet", 1, "first")
	m.Set("quiet", 1, "again")
	m.Set("quiet", 2, "second")
	for i := range 100 {
		if dropped := m.Set("storm", i, ""); (dropped != nil) != (i >= 3) || dropped != nil && *dropped != (Entry[int, string]{"storm", i - 3, ""}) {
			t.Fatalf("entry %d dropped %v", i, dropped)
		}
	}
	m.Set("new", 1, "a newcomer gets room too")
	m.Delete("quiet", 2)
	m.Delete("quiet", 2)
	var left []string
	for entry := range m.All() {
		left = append(left, fmt.Sprint(entry.Namespace, entry.Key))
	}
	slices.Sort(left)
	if value, _ := m.Get("quiet", 1); value != "again" || fmt.Sprint(left) != "[new1 quiet1 storm98 storm99]" || m.size != 4 {
		t.Errorf("got %q, %v and a size of %d", value, left, m.size)
	}
}
