package secrets

import (
	"slices"
	"time"
)

// history has the values that a volume has had. A program may have read any of them since it started.
type history struct {
	// last is the newest version that was seen. watched says that no later one can pass unseen.
	last    version
	watched bool
	// values has those of every version from since to last. since is zero while there is not even the last.
	values []string
	since  time.Time
}

// add takes the values of a new version. Where they do not fit in that many bytes, the history starts again.
func (h *history) add(v version, values []string, room int) {
	h.last = v
	all := slices.Concat(h.values, values)
	slices.Sort(all)
	all = slices.Compact(all)
	switch {
	case h.watched && !h.since.IsZero() && size(all) <= room:
		h.values = all
	case size(values) <= room:
		h.values, h.since = values, v.written
	default:
		h.miss(v)
	}
}

// miss notes a version whose values are not kept.
func (h *history) miss(v version) {
	h.last = v
	h.values, h.since = nil, time.Time{}
}

// covers reports whether the values are all that a container with that start can have read.
func (h *history) covers(started time.Time) bool {
	return !h.since.IsZero() && !h.since.After(started)
}

// size counts the strings' headers too, so that empty files have a cost.
func size(values []string) (bytes int) {
	for _, value := range values {
		bytes += len(value) + 16
	}
	return bytes
}
