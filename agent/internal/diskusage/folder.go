package diskusage

import (
	"cmp"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"epitaph.dev/epitaph/agent/internal/diskusage/walk"
	"epitaph.dev/epitaph/bpf"
	"epitaph.dev/epitaph/internal/wire"
)

// folder is the state of one Folder. It belongs to the ledger's own goroutine.
type folder struct {
	Folder
	id uint32

	path        string // resolved; empty until the folder has been found
	foundAt     time.Time
	at, staging bpf.Location
	filesystem  int64 // its magic number

	totals
	files              trackedFiles
	held               []heldFile
	counted            bool // a walk has finished
	watched            bool // eBPF reports its changes
	exact              bool // those reports have kept the total right since the last walk
	whyWalked, problem error
	dirRenamed         tick // when a subfolder was last renamed
	published          published

	schedule
}

// openDir is an open folder, with its device and inode number.
type openDir struct {
	*os.File
	at bpf.Location
}

func openFolder(path string) (openDir, error) {
	file, err := walk.Open(path)
	if err != nil {
		return openDir{}, err
	}
	var stat unix.Stat_t
	if err := unix.Fstat(int(file.Fd()), &stat); err != nil {
		return openDir{}, errors.Join(err, file.Close())
	}
	return openDir{file, bpf.Location{Device: stat.Dev, Inode: stat.Ino}}, nil
}

// open finds a folder and, for a layer, its staging folder. It starts afresh if the folder is not the one that it was.
func (l *Ledger) open(f *folder, now time.Time) ([]openDir, error) {
	var dirs []openDir
	var resolved string
	for i, path := range []string{f.Path, f.Staging} {
		if path == "" {
			break
		}
		var opened openDir
		path, err := l.Root.Path(path)
		if err == nil {
			opened, err = openFolder(path)
		}
		switch {
		case err == nil:
			dirs = append(dirs, opened)
			resolved = cmp.Or(resolved, path)
		case i == 0:
			l.reset(f)
			return nil, err
		}
	}
	if dirs[0].at != f.at {
		l.reset(f)
		f.foundAt = now
	}
	f.path, f.at = resolved, dirs[0].at
	return dirs, nil
}

// watch has eBPF report a folder's changes. Its total is exact again after the walk that follows.
func (l *Ledger) watch(f *folder, dirs []openDir) error {
	switch {
	case l.marks == nil:
		return l.whyNoMarks
	case f.Kind == wire.MemoryEmptyDir: // for a moment it is a plain folder, which its mount then hides
		return bpf.ErrOtherFilesystem
	case f.whyNotEBPF != nil:
		return f.whyNotEBPF
	}
	var filesystem unix.Statfs_t
	if err := unix.Fstatfs(int(dirs[0].Fd()), &filesystem); err != nil {
		return err
	}
	f.watched = true
	f.filesystem = filesystem.Type
	if len(dirs) > 1 {
		f.staging = dirs[1].at
	}
	for _, dir := range dirs {
		if err := l.marks.Watch(dir.at, &filesystem, f.id); err != nil {
			l.unwatch(f, err)
			return err
		}
	}
	return nil
}

// unwatch leaves a folder to walks. The next one tries eBPF again.
func (l *Ledger) unwatch(f *folder, why error) {
	if !f.watched {
		return
	}
	l.marks.Unwatch(f.at, f.id)
	l.marks.Unwatch(f.staging, f.id)
	f.watched = false
	f.exact = false
	f.whyWalked = why
	f.staging = bpf.Location{}
	f.active = nil
	f.deleted = walk.Sum{}
}

func (l *Ledger) reset(f *folder) {
	l.unwatch(f, nil)
	if f.walk != nil {
		f.walk.cancel()
	}
	*f = folder{Folder: f.Folder, id: f.id, schedule: schedule{misses: f.misses}}
}

// moving reports whether its files' growth or holders can change without a mark.
func (f *folder) moving() bool { return len(f.active) > 0 || len(f.held) > 0 || f.deleted.Inodes > 0 }

func (f *folder) usage(now time.Time) Usage {
	u := Usage{Folder: f.Folder, Sum: f.total, Method: MethodWalk, Device: f.at.Device, Resolved: f.path, Files: f.files.report(now)}
	if f.exact {
		u.Method = MethodEBPF
	} else {
		u.WhyWalked = errorText(f.whyWalked)
	}
	if !f.counted {
		u.Sum = walk.Sum{}
		u.Counting = true
		if f.recount != nil {
			u.Sum = f.recount.sum
		}
	}
	// Take the larger of two counts. eBPF misses a file that was deleted before it watched and has not changed since, and a
	// search of descriptors misses one that is only mapped.
	var held walk.Sum
	for _, file := range f.held {
		held = held.Plus(walk.Sum{Bytes: file.Bytes, Inodes: 1})
	}
	u.DeletedOpen = walk.Sum{Bytes: max(held.Bytes, f.deleted.Bytes), Inodes: max(held.Inodes, f.deleted.Inodes)}
	u.Problem = errorText(f.problem)
	return u
}
