// Package eviction computes the kubelet's eviction signals, and compares them with the kubelet's own thresholds.
package eviction

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
)

// The signals, by the kubelet's names.
const (
	Memory            = "memory.available"
	AllocatableMemory = "allocatableMemory.available"
	NodeFS            = "nodefs.available"
	NodeFSInodes      = "nodefs.inodesFree"
	ImageFS           = "imagefs.available"
	ImageFSInodes     = "imagefs.inodesFree"
	PIDs              = "pid.available"
)

// KubeletConfig is the part of a kubelet's configuration that decides its thresholds.
type KubeletConfig struct {
	Hard           map[string]string `json:"evictionHard"`
	Soft           map[string]string `json:"evictionSoft"`
	MinimumReclaim map[string]string `json:"evictionMinimumReclaim"`
	Enforced       []string          `json:"enforceNodeAllocatable"`
	// Hugepages are the bytes that the kubelet takes off memory.available.
	Hugepages int64 `json:"-"`
}

// amount is a quantity, or a share of capacity. The share has the kubelet's precision, so that both round alike.
type amount struct {
	quantity int64
	share    float32
}

func (a amount) of(capacity int64) int64 {
	return a.quantity + int64(float64(capacity)*float64(a.share))
}

func parseAmount(value string) (amount, error) {
	if percent, ok := strings.CutSuffix(value, "%"); ok {
		number, err := strconv.ParseFloat(percent, 32)
		return amount{share: float32(number) / 100}, err
	}
	quantity, err := resource.ParseQuantity(value)
	return amount{quantity: quantity.Value()}, err
}

type threshold struct {
	signal         string
	hard           bool
	value, reclaim amount
}

func (c KubeletConfig) thresholds() ([]threshold, error) {
	var all []threshold
	for _, hard := range []bool{true, false} {
		values := c.Soft
		if hard {
			values = c.Hard
		}
		for _, signal := range slices.Sorted(maps.Keys(values)) {
			if values[signal] == "0%" || values[signal] == "100%" { // both switch the threshold off
				continue
			}
			t := threshold{signal: signal, hard: hard}
			var err error
			t.value, err = parseAmount(values[signal])
			if err != nil {
				return nil, fmt.Errorf("the kubelet's threshold for %s: %w", signal, err)
			}
			if reclaim, ok := c.MinimumReclaim[signal]; ok {
				t.reclaim, err = parseAmount(reclaim)
				if err != nil {
					return nil, fmt.Errorf("the kubelet's minimum reclaim for %s: %w", signal, err)
				}
			}
			all = append(all, t)
			if signal == Memory && hard && slices.Contains(c.Enforced, "pods") {
				t.signal = AllocatableMemory
				all = append(all, t)
			}
		}
	}
	return all, nil
}

// Observation is a signal's value, in bytes, inodes or process IDs.
type Observation struct {
	Available int64 `json:"available"`
	Capacity  int64 `json:"capacity"`
	// Hugepages are neither available nor anybody's use.
	Hugepages int64 `json:"hugepages,omitempty"`
}

// Check is a threshold compared with an observation.
type Check struct {
	Signal    string `json:"signal"`
	Hard      bool   `json:"hard"`
	Threshold int64  `json:"threshold"`
	Met       bool   `json:"met"`
	Observation
}

// check returns the state of each threshold, and those that changed since before. As in the kubelet, a threshold is
// met strictly below its value, and stays met until the minimum reclaim is free too.
func check(thresholds []threshold, observed map[string]Observation, before []Check) (now, crossed []Check) {
	for _, t := range thresholds {
		var was Check
		if i := slices.IndexFunc(before, func(c Check) bool { return c.Signal == t.signal && c.Hard == t.hard }); i >= 0 {
			was = before[i]
		}
		observation, ok := observed[t.signal]
		if !ok {
			if was.Met { // a failed reading is no recovery
				now = append(now, was)
			}
			continue
		}
		c := Check{Signal: t.signal, Hard: t.hard, Threshold: t.value.of(observation.Capacity), Observation: observation}
		reclaimed := c.Available >= c.Threshold+t.reclaim.of(c.Capacity)
		c.Met = c.Available < c.Threshold || was.Met && !reclaimed
		now = append(now, c)
		if c.Met != was.Met {
			crossed = append(crossed, c)
		}
	}
	return now, crossed
}
