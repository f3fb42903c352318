package diskusage

import (
	"context"
	"slices"
	"time"
)

const (
	// A search reads every descriptor on the node. The pause after it is the first of a pair, or the second for each
	// descriptor if that is longer.
	searchPause, pausePerDescriptor = 5 * time.Minute, 20 * time.Millisecond
	// The fast pair applies when a deleted file has no known holder, or a walked folder's filesystem loses space.
	fastSearchPause, fastPausePerDescriptor = 5 * time.Second, time.Millisecond
	// maxHeld bounds the deleted files that a search keeps for one folder: the largest.
	maxHeld = 256
)

// Holder is a process that keeps a deleted file open.
type Holder struct {
	PID  uint32 `json:"pid"`
	Name string `json:"name"`
}

// heldFile is a deleted file that a search has found.
type heldFile struct {
	fileStat
	descriptor, link string // in /proc, and what that points to
}

// search is the state of the search for processes that hold deleted files open.
type search struct {
	results     chan searchResult // nil between searches
	began       time.Time
	descriptors int
	// wanted says that the next search should come after the fast pause.
	wanted           bool
	availableAtStart map[uint64]int64 // the bytes available then, by device
}

// trackHolders keeps the known deleted files current, and searches for more when it is time.
func (l *Ledger) trackHolders(ctx context.Context, now time.Time) {
	s := &l.search
	select {
	case found := <-s.results:
		s.results, s.descriptors = nil, found.descriptors
		for _, f := range l.folders {
			f.held = found.files[f.id]
		}
	default:
	}
	for _, f := range l.folders {
		released := f.checkHeld(now) // another process may still hold such a file
		lostBytes := s.availableAtStart[f.at.Device] - l.space[f.at.Device].AvailableBytes
		filling := !f.exact && lostBytes >= fastAfterBytes
		if released || filling || f.lacksHolder(s.began) {
			s.wanted = true
		}
	}
	pause := max(searchPause, pausePerDescriptor*time.Duration(s.descriptors))
	if s.wanted {
		pause = max(fastSearchPause, fastPausePerDescriptor*time.Duration(s.descriptors))
	}
	if s.results == nil && now.Sub(s.began) >= pause {
		l.beginSearch(ctx, now)
	}
}

func (l *Ledger) beginSearch(ctx context.Context, now time.Time) {
	var targets []target
	for _, f := range l.folders {
		if f.path != "" {
			targets = append(targets, target{folder: f.id, path: f.path, overlay: f.Overlay})
		}
	}
	if len(targets) == 0 {
		return
	}
	results := make(chan searchResult, 1)
	l.search = search{results: results, began: now, availableAtStart: map[uint64]int64{}}
	for device, room := range l.space {
		l.search.availableAtStart[device] = room.AvailableBytes
	}
	l.walks.Go(func() { results <- findDeleted(ctx, l.Root, l.Limiter, targets) })
}

// lacksHolder reports whether a file was deleted since the last search and has no known holder. It is also true for a
// folder that was found since then, which may have had deleted files already.
func (f *folder) lacksHolder(searched time.Time) bool {
	return f.foundAt.After(searched) || slices.ContainsFunc(f.files, func(file trackedFile) bool {
		return file.Deleted && file.Holder == nil && !file.deletedAt.Before(searched)
	})
}

// checkHeld refreshes the folder's held files, and reports whether a holder has closed one.
func (f *folder) checkHeld(now time.Time) (released bool) {
	kept := f.held[:0]
	for _, held := range f.held {
		stillHeld := held.refresh()
		if !stillHeld {
			continue
		}
		kept = append(kept, held)
		if held.Bytes >= largeFileBytes {
			f.files.record(held.fileStat, held.Bytes, now)
		}
	}
	released = len(kept) < len(f.held)
	f.held = kept
	f.files.retain(func(file trackedFile) bool {
		return !file.Deleted || f.active[file.inode] != nil || file.seen.Equal(now)
	})
	return released
}
