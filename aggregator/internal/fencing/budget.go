package fencing

import (
	"maps"
	"sync"
	"time"
)

// Budget bounds how many nodes are fenced in a Window: Percent of the fleet, at least one and at most Max. Each action
// is in its record before it begins, and a new leader reads the records first.
type Budget struct {
	BudgetLimits
	NodeCount  func() int
	NodeExists func(node string) bool

	mu    sync.Mutex
	spent map[string]action // by the record's name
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

// Restore counts an action that an earlier leader has recorded.
func (b *Budget) Restore(record, node string, at time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.add(record, action{node, at})
}

func (b *Budget) add(record string, a action) {
	if b.spent == nil {
		b.spent = map[string]action{}
	}
	b.spent[record] = a
}

// Spend reports whether there is room to fence a node, and takes it. A record that is counted already needs no more.
func (b *Budget) Spend(record, node string, now time.Time) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	left := b.left(now)
	_, counted := b.spent[record]
	if !counted && left == 0 {
		return false
	}
	b.add(record, action{node, now})
	return true
}

// Left is how many more nodes may be fenced now.
func (b *Budget) Left() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.left(time.Now())
}

func (b *Budget) left(now time.Time) int {
	maps.DeleteFunc(b.spent, func(_ string, a action) bool { return now.Sub(a.at) >= b.Window })
	fleet := b.NodeCount()
	for _, a := range b.spent {
		if !b.NodeExists(a.node) { // deleting nodes must not shrink the budget
			fleet++
		}
	}
	allowed := min(max(fleet*b.Percent/100, 1), b.Max)
	return max(allowed-len(b.spent), 0)
}
