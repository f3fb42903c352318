package diskusage

import (
	"cmp"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"epitaph.dev/epitaph/agent/internal/diskusage/walk"
	"epitaph.dev/epitaph/internal/text"
	"epitaph.dev/epitaph/internal/wire"
)

const (
	// A folder tracks at most maxFiles files of at least largeFileBytes: its keptLargest largest, and the latest to change.
	maxFiles, keptLargest = 8, 4
	largeFileBytes        = 256 << 10
	// A file's growth is measured over one to two of these.
	growthSpan = 150 * time.Second
)

// File is a large file, or a growing one.
type File struct {
	Name           string  `json:"name"` // relative to its folder; empty where the kernel no longer knows it
	Bytes          int64   `json:"bytes"`
	BytesPerSecond int64   `json:"bytesPerSecond,omitempty"`
	Deleted        bool    `json:"deleted,omitempty"`
	Holder         *Holder `json:"holder,omitempty"`
}

// fileStat is a file as one call of stat found it.
type fileStat struct {
	File
	inode    uint64
	modified time.Time
}

func isLarge(stat *unix.Stat_t) bool {
	return stat.Mode&unix.S_IFMT == unix.S_IFREG && walk.Of(stat).Bytes >= largeFileBytes
}

func newFileStat(stat *unix.Stat_t, name string) fileStat {
	file := File{Name: text.Clean(name, wire.MaxFileNameBytes), Bytes: walk.Of(stat).Bytes, Deleted: stat.Nlink == 0}
	return fileStat{file, stat.Ino, time.Unix(stat.Mtim.Unix())}
}

type sample struct {
	at    time.Time
	bytes int64
}

type trackedFile struct {
	fileStat
	seen, deletedAt time.Time
	older, newer    sample
}

// trackedFiles are a folder's large files, the largest first.
type trackedFiles []trackedFile

// record adds or updates a file. For a new one, its growth is measured from the size before.
func (all *trackedFiles) record(s fileStat, before int64, now time.Time) {
	i := slices.IndexFunc(*all, func(f trackedFile) bool {
		// A search of descriptors sees a file through its overlay, where a copied-up file has another inode number.
		sameThroughOverlay := f.Deleted && s.Holder != nil && f.Name == s.Name && f.modified.Equal(s.modified)
		return f.inode == s.inode || sameThroughOverlay
	})
	if i < 0 {
		i = len(*all)
		*all = append(*all, trackedFile{fileStat: s, older: sample{now, before}, newer: sample{now, before}})
	}
	f := &(*all)[i]
	s.Name = cmp.Or(s.Name, f.Name)
	s.inode = f.inode
	if s.Deleted && s.Holder == nil {
		s.Holder = f.Holder
	}
	if s.Deleted && f.deletedAt.IsZero() {
		f.deletedAt = now
	}
	f.fileStat, f.seen = s, now
	slices.SortStableFunc(*all, func(a, b trackedFile) int { return cmp.Compare(b.Bytes, a.Bytes) })
	if len(*all) > maxFiles {
		stalest := slices.MinFunc((*all)[keptLargest:], func(a, b trackedFile) int {
			const precision = 10 * time.Second // among files that changed at about the same time, the smallest goes
			byAge := a.modified.Truncate(precision).Compare(b.modified.Truncate(precision))
			return cmp.Or(byAge, cmp.Compare(a.Bytes, b.Bytes))
		})
		all.remove(stalest.inode)
	}
}

func (all *trackedFiles) remove(inode uint64) {
	all.retain(func(f trackedFile) bool { return f.inode != inode })
}

func (all *trackedFiles) retain(want func(trackedFile) bool) {
	*all = slices.DeleteFunc(*all, func(f trackedFile) bool { return !want(f) })
}

func (all *trackedFiles) report(now time.Time) []File {
	var report []File
	for i := range *all {
		f := &(*all)[i]
		if now.Sub(f.newer.at) >= growthSpan {
			f.older = f.newer
			f.newer = sample{now, f.Bytes}
		}
		grown := max(f.Bytes-f.older.bytes, 0)
		seconds := max(now.Sub(f.older.at).Seconds(), 1)
		f.BytesPerSecond = int64(float64(grown) / seconds)
		report = append(report, f.File)
	}
	return report
}
