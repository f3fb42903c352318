package eviction

import (
	"slices"
	"time"

	"epitaph.dev/epitaph/agent/internal/growth"
	"epitaph.dev/epitaph/agent/internal/kube"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// idleInterval is how often each pod is measured while there is no shortage. A shorter one shows in an idle agent's CPU.
const idleInterval = time.Minute

// trackedResource is memory or process IDs. Package diskmonitor tracks the disks.
type trackedResource struct {
	growth.Tracker
	// signals[0] gives the node's use. Any of them can make it short.
	signals []string
	sampled time.Time
}

func newResources() []*trackedResource {
	return []*trackedResource{
		{Tracker: growth.Tracker{Resource: wire.Memory}, signals: []string{Memory, AllocatableMemory}},
		{Tracker: growth.Tracker{Resource: wire.PIDs}, signals: []string{PIDs}},
	}
}

func (m *Monitor) track(report Report, now time.Time) (pressures []*epitaphv1.Pressure) {
	for _, r := range m.resources {
		short := slices.ContainsFunc(report.Thresholds, func(c Check) bool { return c.Met && slices.Contains(r.signals, c.Signal) })
		node, observed := report.Signals[r.signals[0]]
		due := short || r.Pressure() != nil || now.Sub(r.sampled) >= idleInterval
		if observed && due {
			r.sampled = now
			r.Add(now, growth.Sample{Used: node.Capacity - node.Available - node.Hugepages, Short: short, Pods: m.Uses(r.Resource)})
		}
		if r.Pressure() != nil {
			pressures = append(pressures, r.Pressure())
		}
	}
	return pressures
}

// Uses returns each pod's memory or process IDs. Call it from the goroutine that calls Observe.
func (n *Node) Uses(resource string) map[string]growth.Use {
	measure := n.tree.WorkingSet
	if resource == wire.PIDs {
		measure = n.tree.Tasks
	}
	pods := map[string]kube.Pod{}
	for _, pod := range n.Pods() {
		pods[pod.UID] = pod
	}
	uses := map[string]growth.Use{}
	for uid, folder := range n.tree.PodFolders() {
		held, err := measure(folder)
		if err != nil { // the pod has just gone
			continue
		}
		use := growth.Use{Held: held, Started: pods[uid].Started}
		if use.Started.IsZero() && pods[uid].UID != "" { // its status is behind
			use.Started = time.Now()
		}
		if resource == wire.Memory {
			use.Request = pods[uid].MemoryRequest
		}
		uses[uid] = use
	}
	return uses
}
