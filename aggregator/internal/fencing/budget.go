package fencing

import (
	"maps"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// budget bounds how many nodes are fenced in a Window: Percent of the fleet, at least one and at most Max. Each action
// is in its record before it begins, and a new leader reads the records first.
type budget struct {
	BudgetLimits
	fleet fleet

	mu    sync.Mutex
	spent map[string]action // by the record's name
}

// fleet is the cache of Nodes.
type fleet interface {
	NodeCount() int
	Node(name string) *corev1.Node
}

func newBudget(limits BudgetLimits, fleet fleet) *budget {
	return &budget{BudgetLimits: limits, fleet: fleet, spent: map[string]action{}}
}

// BudgetLimits are what the operator sets.
type BudgetLimits struct {
	Percent, Max int
	Window       time.Duration
}

type action struct {
	node string
	at   time.Time
}

// restore counts an action that an earlier leader has recorded.
func (b *budget) restore(record, node string, at time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.spent[record] = action{node, at}
}

// spend reports whether there is room to fence a node, and takes it. A record that is counted already needs no more.
func (b *budget) spend(record, node string, now time.Time) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	left := b.left(now)
	_, counted := b.spent[record]
	if !counted && left == 0 {
		return false
	}
	b.spent[record] = action{node, now}
	return true
}

// leftNow is how many more nodes may be fenced now.
func (b *budget) leftNow() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.left(time.Now())
}

func (b *budget) left(now time.Time) int {
	maps.DeleteFunc(b.spent, func(_ string, a action) bool { return now.Sub(a.at) >= b.Window })
	nodes := b.fleet.NodeCount()
	for _, a := range b.spent {
		if b.fleet.Node(a.node) == nil { // deleting nodes must not shrink the budget
			nodes++
		}
	}
	allowed := min(max(nodes*b.Percent/100, 1), b.Max)
	return max(allowed-len(b.spent), 0)
}
