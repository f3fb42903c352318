// Package walk visits a tree as the kubelet's du does: it follows no symlink and enters no other filesystem. Every
// step is relative to an open folder, so a pod that swaps a folder for a symlink cannot lead it outside.
package walk

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"

	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"

	"epitaph.dev/epitaph/internal/wire"
)

const (
	// batch is how many names are read, and taken from the rate limiter, at a time.
	batch = 256
	// A walk holds a descriptor for each level that it is in. To bound those, a folder below deferDepth waits in a queue of
	// at most maxDeferred open folders. If that is full, the walk goes on down to maxNesting.
	deferDepth, maxDeferred, maxNesting = 64, 256, 256
)

var errTooDeep = fmt.Errorf(
	"more than %d branches are more than %d folders deep, and the further ones are not counted", maxDeferred, maxNesting)

// DefaultRate is in names a second.
const DefaultRate = 20_000

// NewLimiter returns a rate limiter for walks to share.
func NewLimiter(namesPerSecond int) *rate.Limiter {
	return rate.NewLimiter(rate.Limit(namesPerSecond), batch)
}

// Entry is one name in a tree. It is valid only during its visit.
type Entry struct {
	Stat  unix.Stat_t
	Depth int

	folder, name string
}

// Path is relative to the tree's top. A long one lacks its beginning.
func (e *Entry) Path() string { return Tail(e.folder + e.name) }

// Tail shortens a long path to its end, which is the more useful part.
func Tail(path string) string {
	const cut = "…"
	if len(path) <= wire.MaxFileNameBytes {
		return path
	}
	return cut + path[len(path)-wire.MaxFileNameBytes+len(cut):]
}

// Open opens a folder, and refuses a symlink to one.
func Open(path string) (*os.File, error) { return openAt(unix.AT_FDCWD, path) }

func openAt(parent int, name string) (*os.File, error) {
	const flags = unix.O_RDONLY | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC
	fd, err := unix.Openat(parent, name, flags|unix.O_NOATIME, 0)
	if errors.Is(err, unix.EPERM) { // only root and the owner may use O_NOATIME
		fd, err = unix.Openat(parent, name, flags, 0)
	}
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: name, Err: err}
	}
	return os.NewFile(uintptr(fd), name), nil
}

// Names yields the names in one folder, for as long as it can be read.
func Names(ctx context.Context, limiter *rate.Limiter, path string) iter.Seq[string] {
	return func(yield func(string) bool) {
		dir, err := Open(path)
		if err != nil {
			return
		}
		defer dir.Close()
		for {
			names, err := dir.Readdirnames(batch)
			if err != nil {
				return
			}
			if err := limiter.WaitN(ctx, len(names)); err != nil {
				return
			}
			for _, name := range names {
				if !yield(name) {
					return
				}
			}
		}
	}
}

type folder struct {
	*os.File
	path  string // empty, or ending in a slash
	depth int
}

type walker struct {
	limiter  *rate.Limiter
	visit    func(*Entry)
	device   uint64
	entry    Entry
	deferred []folder
	firstErr error
}

// Tree visits top and everything under it. Unless the context ends it, the walk goes past what it cannot read, and
// returns the first such error.
func Tree(ctx context.Context, limiter *rate.Limiter, top *os.File, visit func(*Entry)) error {
	w := walker{limiter: limiter, visit: visit}
	if err := unix.Fstat(int(top.Fd()), &w.entry.Stat); err != nil {
		return err
	}
	w.device = w.entry.Stat.Dev
	visit(&w.entry)
	w.children(ctx, folder{File: top}, 0)
	for len(w.deferred) > 0 {
		next := w.deferred[len(w.deferred)-1]
		w.deferred = w.deferred[:len(w.deferred)-1]
		w.children(ctx, next, 0)
		err := next.Close()
		w.noteError(err)
	}
	return errors.Join(ctx.Err(), w.firstErr)
}

func (w *walker) children(ctx context.Context, dir folder, nesting int) {
	for {
		names, err := dir.Readdirnames(batch)
		if err == nil {
			err = w.limiter.WaitN(ctx, len(names))
		}
		if err != nil {
			w.noteError(err)
			return
		}
		for _, name := range names {
			e := &w.entry
			err := unix.Fstatat(int(dir.Fd()), name, &e.Stat, unix.AT_SYMLINK_NOFOLLOW|unix.AT_NO_AUTOMOUNT)
			if err != nil || e.Stat.Dev != w.device {
				w.noteError(err)
				continue
			}
			e.Depth = dir.depth + 1
			e.folder = dir.path
			e.name = name
			w.visit(e)
			if e.Stat.Mode&unix.S_IFMT == unix.S_IFDIR {
				w.descend(ctx, dir, name, nesting+1)
			}
		}
	}
}

func (w *walker) descend(ctx context.Context, parent folder, name string, nesting int) {
	file, err := openAt(int(parent.Fd()), name)
	if err != nil {
		w.noteError(err)
		return
	}
	dir := folder{file, Tail(parent.path + name + "/"), parent.depth + 1}
	switch {
	case nesting >= deferDepth && len(w.deferred) < maxDeferred:
		w.deferred = append(w.deferred, dir)
		return
	case nesting >= maxNesting:
		w.noteError(errTooDeep)
	default:
		w.children(ctx, dir, nesting)
	}
	w.noteError(dir.Close())
}

// noteError keeps the first error, unless it only means that the tree changed during the walk.
func (w *walker) noteError(err error) {
	for _, harmless := range []error{io.EOF, unix.ENOENT, unix.ENOTDIR, unix.ELOOP} {
		if errors.Is(err, harmless) {
			return
		}
	}
	if w.firstErr == nil {
		w.firstErr = err
	}
}
