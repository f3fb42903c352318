package eviction

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestThresholds(t *testing.T) {
	thresholds, err := KubeletConfig{
		Hard:     map[string]string{Memory: "100Mi", NodeFS: "10%", ImageFS: "0%", PIDs: "100%"},
		Soft:     map[string]string{Memory: "1Gi"},
		Enforced: []string{"pods"},
	}.thresholds()
	var got []string
	for _, th := range thresholds {
		got = append(got, fmt.Sprint(th.signal, " ", th.hard, " ", th.value.of(4143677440)))
	}
	// The kubelet's 10% is a float32, and so a little more than a tenth.
	want := []string{"memory.available true 104857600", "allocatableMemory.available true 104857600", "nodefs.available true 414367750", "memory.available false 1073741824"}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v", got, err)
	}
	if _, err := (KubeletConfig{Hard: map[string]string{NodeFS: "lots"}}).thresholds(); err == nil || !strings.Contains(err.Error(), NodeFS) {
		t.Errorf("got %v", err)
	}
}

func TestCrossings(t *testing.T) {
	thresholds, err := KubeletConfig{Hard: map[string]string{NodeFS: "100"}, MinimumReclaim: map[string]string{NodeFS: "50"}}.thresholds()
	if err != nil {
		t.Fatal(err)
	}
	const unreadable = -1
	var state, crossed []Check
	for _, step := range []struct {
		available int64
		want      string
	}{{100, ""}, {99, "met"}, {10, ""}, {unreadable, ""}, {149, ""}, {150, "cleared"}, {120, ""}, {0, "met"}} {
		observed := map[string]Observation{}
		if step.available != unreadable {
			observed[NodeFS] = Observation{Available: step.available, Capacity: 1000}
		}
		state, crossed = check(thresholds, observed, state)
		got := ""
		for _, c := range crossed {
			got += map[bool]string{true: "met", false: "cleared"}[c.Met]
		}
		if got != step.want {
			t.Errorf("at %d: got %q, want %q", step.available, got, step.want)
		}
	}
}
