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
	found       time.Time
	at, staging bpf.Location
	filesystem  int64 // its magic number

	tally
	files              files
	held               []heldFile
	counted            bool // a walk has finished
	watched            bool // eBPF reports its changes
	exact              bool // those reports have kept the total right since the last walk
	whyWalked, problem error
	shuffled           tick // when a subfolder was last renamed
	published          published

	schedule
}

// openDir is an open folder, with its device and inode number.
type top struct {
	*os.File
	at bpf.Location
}

func openTop(path string) (top, error) {
	file, err := walk.Open(path)
	if err != nil {
		return top{}, err
	}
	var stat unix.Stat_t
	if err := unix.Fstat(int(file.Fd()), &stat); err != nil {
		return top{}, errors.Join(err, file.Close())
	}
	return top{file, bpf.Location{Device: stat.Dev, Inode: stat.Ino}}, nil
}

// open finds a folder and, for a layer, its staging folder. It starts afresh if the folder is not the one that it was.
func (l *Ledger) open(f *folder, now time.Time) ([]top, error) {
	var tops []top
	var resolved string
	for i, path := range []string{f.Path, f.Staging} {
		if path == "" {
			break
		}
		var opened top
		path, err := l.Root.Path(path)
		if err == nil {
			opened, err = openTop(path)
		}
		switch {
		case err == nil:
			tops = append(tops, opened)
			resolved = cmp.Or(resolved, path)
		case i == 0:
			l.forget(f)
			return nil, err
		}
	}
	if tops[0].at != f.at {
		l.forget(f)
		f.found = now
	}
	f.path, f.at = resolved, tops[0].at
	return tops, nil
}

// watch has eBPF report a folder's changes. Its total is exact again after the walk that follows.
func (l *Ledger) watch(f *folder, tops []top) error {
	switch {
	case l.marks == nil:
		return l.whyNoMarks
	case f.Kind == wire.MemoryEmptyDir: // for a moment it is a plain folder, which its mount then hides
		return bpf.ErrOtherFilesystem
	case f.unfit != nil:
		return f.unfit
	}
	var filesystem unix.Statfs_t
	if err := unix.Fstatfs(int(tops[0].Fd()), &filesystem); err != nil {
		return err
	}
	f.watched = true
	f.filesystem = filesystem.Type
	if len(tops) > 1 {
		f.staging = tops[1].at
	}
	for _, top := range tops {
		if err := l.marks.Watch(top.at, &filesystem, f.id); err != nil {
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
	f.busy = nil
	f.deleted = walk.Sum{}
}

func (l *Ledger) forget(f *folder) {
	l.unwatch(f, nil)
	if f.walk != nil {
		f.walk.cancel()
	}
	*f = folder{Folder: f.Folder, id: f.id, schedule: schedule{misses: f.misses}}
}

func (f *folder) usage(now time.Time) Usage {
	u := Usage{Folder: f.Folder, Sum: f.total, Method: MethodWalk, Device: f.at.Device, Resolved: f.path, Files: f.files.report(now)}
	if f.exact {
		u.Method = MethodEBPF
	} else {
		u.WhyWalked = describe(f.whyWalked)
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
	u.Problem = describe(f.problem)
	return u
}
