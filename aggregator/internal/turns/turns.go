// Package turns makes a queue fair: it keeps a line for each name, and takes from each in turn.
package turns

import "slices"

// Line holds the items of one name.
type Line[Item any] interface {
	Len() int
	// Take needs a line that is not empty.
	Take() Item
}

// Lines is itself a Line, so turns can be nested. Its zero value is ready. It has no lock, and its user sets its bound.
type Lines[Name comparable, Item any, L Line[Item]] struct {
	lines map[Name]L
	order []Name
	count int
}

// Join returns a name's line, to which the caller must add one item.
func (t *Lines[Name, Item, L]) Join(name Name, empty L) L {
	t.count++
	if line, waits := t.lines[name]; waits {
		return line
	}
	if t.lines == nil {
		t.lines = map[Name]L{}
	}
	t.lines[name] = empty
	t.order = append(t.order, name)
	return empty
}

// Len is the number of items in all lines.
func (t *Lines[Name, Item, L]) Len() int { return t.count }

// LenOf is the number of items in one line.
func (t *Lines[Name, Item, L]) LenOf(name Name) int {
	if line, waits := t.lines[name]; waits {
		return line.Len()
	}
	return 0
}

// Has reports whether any line's name is wanted.
func (t *Lines[Name, Item, L]) Has(wanted func(Name) bool) bool {
	return slices.ContainsFunc(t.order, wanted)
}

// SkipTo gives the turn to the next wanted name, which must exist.
func (t *Lines[Name, Item, L]) SkipTo(wanted func(Name) bool) Name {
	for !wanted(t.order[0]) {
		t.order = append(t.order[1:], t.order[0])
	}
	return t.order[0]
}

// Take returns an item of the line whose turn it is.
func (t *Lines[Name, Item, L]) Take() Item {
	t.count--
	name := t.order[0]
	t.order = t.order[1:]
	item := t.lines[name].Take()
	if t.lines[name].Len() == 0 {
		delete(t.lines, name)
	} else {
		t.order = append(t.order, name)
	}
	return item
}

// Queue is the plain Line: first in, first out.
type Queue[Item any] []Item

// Add puts an item at the end.
func (q *Queue[Item]) Add(item Item) { *q = append(*q, item) }

// Len is the number of items.
func (q *Queue[Item]) Len() int { return len(*q) }

// Take returns the oldest item.
func (q *Queue[Item]) Take() Item {
	item := (*q)[0]
	*q = (*q)[1:]
	return item
}
