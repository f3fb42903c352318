package diskusage

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"epitaph.dev/epitaph/agent/internal/diskusage/walk"
	"epitaph.dev/epitaph/agent/internal/host"
	"epitaph.dev/epitaph/bpf"
)

const (
	// maxActive bounds the active files of all folders, at about 3 MiB.
	maxActive = 32_768
	// A file is active until it has not changed for idleTicks, or for idleTicksIfFull above half of maxActive.
	idleTicks, idleTicksIfFull = tick(64), tick(4)
	// A folder with more than maxMarks in one tick is walked, which costs no more, and does not delay the other folders.
	maxMarks = 2048
)

var (
	errNeedsRescan = errors.New("eBPF lost track: too many files changed at once, or one crossed the folder's border")
	errDeep        = fmt.Errorf("eBPF does not follow a tree that is %d folders deep", bpf.TooDeep)
)

// applyMarks activates the files that eBPF has marked in a watched folder, and stats the active ones that are due.
func (l *Ledger) applyMarks(f *folder, changes bpf.Changes, now time.Time) {
	if changes.DirRenamed {
		f.dirRenamed = l.tick
	}
	noRoom := len(changes.Marks) > 0 && l.activeFiles >= maxActive
	if changes.NeedsRescan || len(changes.Marks) > maxMarks || noRoom {
		l.unwatch(f, errNeedsRescan)
		return
	}
	for _, mark := range changes.Marks {
		if mark.Inode != f.staging.Inode {
			f.mark(mark, l.tick)
			f.changed = true
		}
	}
	idleAfter := idleTicks
	if l.activeFiles > maxActive/2 {
		idleAfter = idleTicksIfFull
	}
	var due []uint64
	for inode, file := range f.active {
		if file.idle(l.tick, idleAfter) {
			delete(f.active, inode)
		} else if file.needsStat(l.tick) {
			due = append(due, inode)
		}
	}
	if len(f.active) == 0 {
		f.active = nil // a map never shrinks
	}
	if err := f.statFiles(due, l.tick, now); err != nil {
		l.unwatch(f, err)
	}
}

// statFiles opens the folder anew each time, because a descriptor that stayed open would keep its filesystem from unmounting.
func (f *folder) statFiles(inodes []uint64, tick tick, now time.Time) error {
	if len(inodes) == 0 {
		return nil
	}
	dir, err := openFolder(f.path)
	if err != nil {
		return err
	}
	defer dir.Close()
	if dir.at != f.at {
		return errors.New("the folder was replaced")
	}
	for _, inode := range inodes {
		if err := f.statFile(dir.File, inode, tick, now); err != nil {
			return fmt.Errorf("reach a file by its handle: %w", err)
		}
	}
	return nil
}

// statFile reaches an inode without a path. O_PATH keeps it from opening a FIFO or a device.
func (f *folder) statFile(dir *os.File, inode uint64, tick tick, now time.Time) error {
	file := f.active[inode]
	fileHandle := host.Handle(f.filesystem, inode, file.generation)
	fd, err := unix.OpenByHandleAt(int(dir.Fd()), fileHandle, unix.O_PATH|unix.O_CLOEXEC)
	if errors.Is(err, unix.ESTALE) || errors.Is(err, unix.ENOMEM) { // the latter is for an inode that is being made
		f.update(file, nil, tick)
		f.files.remove(inode)
		return nil
	}
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	stat, err := statWithoutTimes(fd)
	if err != nil {
		return err
	}
	if isLarge(&stat) {
		name := relativeName(f.path, fd, stat.Nlink == 0)
		bytesBefore := file.counted.Bytes + file.deleted.Bytes
		f.files.record(newFileStat(&stat, name), bytesBefore, now)
	} else {
		f.files.remove(inode)
	}
	f.update(file, &stat, tick)
	return nil
}

// statWithoutTimes exists because from Linux 6.13, reading a file's times makes its next write update them, which fires a probe.
// Only a deleted file's time is needed, to find its holder.
func statWithoutTimes(fd int) (stat unix.Stat_t, err error) {
	var x unix.Statx_t
	const fields = unix.STATX_TYPE | unix.STATX_NLINK | unix.STATX_INO | unix.STATX_BLOCKS
	if err := unix.Statx(fd, "", unix.AT_EMPTY_PATH, fields, &x); err != nil {
		return stat, err
	}
	if x.Nlink == 0 {
		err := unix.Fstat(fd, &stat)
		return stat, err
	}
	stat = unix.Stat_t{Mode: uint32(x.Mode), Ino: x.Ino, Blocks: int64(x.Blocks), Nlink: 1}
	return stat, nil
}

// relativeName is empty where the kernel no longer remembers the file's name.
func relativeName(dir string, fd int, deleted bool) string {
	path, _ := os.Readlink("/proc/self/fd/" + strconv.Itoa(fd))
	if deleted {
		path = strings.TrimSuffix(path, deletedSuffix)
	}
	if name, inside := strings.CutPrefix(path, dir+"/"); inside {
		return walk.Tail(name)
	}
	return ""
}
