package diskusage

import (
	"golang.org/x/sys/unix"

	"epitaph.dev/epitaph/agent/internal/diskusage/walk"
	"epitaph.dev/epitaph/bpf"
)

// tick counts the ledger's rounds.
type tick int64

// tally keeps a folder's total current without remembering its quiet files. A quiet file is counted at its real size,
// and its next mark says what that size was, so the total can move by the difference.
type tally struct {
	total   walk.Sum
	deleted walk.Sum // of files that have no name left but are still open
	busy    map[uint64]*busyFile
	recount *recount // nil between walks
}

// busyFile is an inode that changed lately, or is deleted and still open.
type busyFile struct {
	generation       uint32
	counted, deleted walk.Sum // its parts of the two totals
	changed, asked   tick
}

// recount is the total that a walk is making. Changes to what it has seen go into it too.
type recount struct {
	sum  walk.Sum
	seen walk.Set
}

func (t *tally) mark(mark bpf.Mark, now tick) {
	file := t.busy[mark.Inode]
	if file == nil {
		file = &busyFile{}
		if mark.Named {
			file.counted = walk.Sum{Bytes: mark.Bytes, Inodes: 1}
		}
		if t.busy == nil {
			t.busy = map[uint64]*busyFile{}
		}
		t.busy[mark.Inode] = file
		t.include(mark.Inode, file.counted)
	}
	file.generation, file.changed = mark.Generation, now
}

// due says whether to ask for a file's size. A mark comes ahead of its change, and a slow system call makes only one,
// so a file is asked after again 1, 4, 16 and 64 ticks after it was last seen to change.
func (f *busyFile) due(now tick) bool {
	age := now - f.changed
	return age <= 1 || age == 4 || age == 16 || age%64 == 0 || f.deleted.Inodes > 0 && age%4 == 0 // nothing marks a last close
}

// quiet says whether a file can be forgotten. That takes a tick without a mark after the last question, since a mark
// from before the answer would hold a size that is no longer the counted one.
func (f *busyFile) quiet(now, patience tick) bool {
	return f.deleted.Inodes == 0 && f.asked-f.changed >= patience && now > f.asked
}

// answer takes a busy file's present state, which is nil where it does not exist.
func (t *tally) answer(file *busyFile, stat *unix.Stat_t, now tick) {
	var counted, deleted walk.Sum
	switch {
	case stat == nil:
	case stat.Nlink == 0:
		deleted = walk.Of(stat)
	default:
		counted = walk.Of(stat)
	}
	if counted != file.counted || deleted != file.deleted {
		file.changed = now
	}
	t.total = t.total.Plus(counted.Minus(file.counted))
	t.deleted = t.deleted.Plus(deleted.Minus(file.deleted))
	if t.recount != nil {
		t.recount.sum = t.recount.sum.Plus(counted.Minus(file.counted))
	}
	file.counted = counted
	file.deleted = deleted
	file.asked = now
}

func (t *tally) beginRecount() {
	t.recount = &recount{}
	for inode, file := range t.busy {
		t.include(inode, file.counted)
	}
}

// include counts an inode in the recount, unless it is there. What a walk found may be included only after the marks
// that were made until then: a file that changed meanwhile is busy by then, and the walk's stale size is passed over.
func (t *tally) include(inode uint64, size walk.Sum) {
	if t.recount != nil && t.recount.seen.Add(inode) {
		t.recount.sum = t.recount.sum.Plus(size)
	}
}
