package diskusage

import (
	"golang.org/x/sys/unix"

	"epitaph.dev/epitaph/agent/internal/diskusage/walk"
	"epitaph.dev/epitaph/bpf"
)

// tick counts the ledger's rounds.
type tick int64

// totals keeps a folder's total current without remembering its idle files. An idle file is in the total at its real
// size. When it next changes, its mark says what that size was, so the total can move by the difference.
type totals struct {
	total   walk.Sum
	deleted walk.Sum // of files that have no name left but are still open
	active  map[uint64]*activeFile
	recount *recount // nil between walks
}

// activeFile is an inode that changed lately, or is deleted and still open.
type activeFile struct {
	generation           uint32
	counted, deleted     walk.Sum // its parts of the two totals
	lastChange, lastStat tick
}

// recount is the total that a walk is building. Changes to inodes that it has already seen go into it too.
type recount struct {
	sum  walk.Sum
	seen walk.Set
}

func (t *totals) mark(mark bpf.Mark, now tick) {
	file := t.active[mark.Inode]
	if file == nil {
		file = &activeFile{}
		if mark.Named {
			file.counted = walk.Sum{Bytes: mark.Bytes, Inodes: 1}
		}
		if t.active == nil {
			t.active = map[uint64]*activeFile{}
		}
		t.active[mark.Inode] = file
		t.include(mark.Inode, file.counted)
	}
	file.generation, file.lastChange = mark.Generation, now
}

// needsStat says whether to stat the file on this tick. A mark comes before its change, and a slow system call makes only
// one mark, so a file is statted again 1, 4, 16 and 64 ticks after it was last seen to change.
func (f *activeFile) needsStat(now tick) bool {
	age := now - f.lastChange
	if f.deleted.Inodes > 0 && age%4 == 0 { // no probe sees the last close of a deleted file, so it is polled
		return true
	}
	return age <= 1 || age == 4 || age == 16 || age%64 == 0
}

// idle says whether the file can be dropped from memory. That also takes one tick without a mark after the last stat,
// since a mark from before that stat would carry a size that is no longer the one in the total.
func (f *activeFile) idle(now, idleAfter tick) bool {
	return f.deleted.Inodes == 0 && f.lastStat-f.lastChange >= idleAfter && now > f.lastStat
}

// update moves the totals to an active file's present size. stat is nil if the file no longer exists.
func (t *totals) update(file *activeFile, stat *unix.Stat_t, now tick) {
	var counted, deleted walk.Sum
	switch {
	case stat == nil:
	case stat.Nlink == 0:
		deleted = walk.Of(stat)
	default:
		counted = walk.Of(stat)
	}
	if counted != file.counted || deleted != file.deleted {
		file.lastChange = now
	}
	t.total = t.total.Plus(counted.Minus(file.counted))
	t.deleted = t.deleted.Plus(deleted.Minus(file.deleted))
	if t.recount != nil {
		t.recount.sum = t.recount.sum.Plus(counted.Minus(file.counted))
	}
	file.counted = counted
	file.deleted = deleted
	file.lastStat = now
}

func (t *totals) beginRecount() {
	t.recount = &recount{}
	for inode, file := range t.active {
		t.include(inode, file.counted)
	}
}

// include adds an inode to the recount, unless it is already there. Include a walk's results only after the marks made
// until then. A file that changed meanwhile is then active and already included, so the walk's stale size is ignored.
func (t *totals) include(inode uint64, size walk.Sum) {
	if t.recount != nil && t.recount.seen.Add(inode) {
		t.recount.sum = t.recount.sum.Plus(size)
	}
}
