// Package inotify says that a watched folder has changed, and not how: its users look for themselves, so a lost event loses nothing.
// Unlike fsnotify it takes a mask, so that the kubelet's regular visits to a volume wake nobody.
package inotify

import (
	"context"
	"os"

	"golang.org/x/sys/unix"
)

// Watcher watches folders. A watch ends when its folder is removed or unmounted, and prevents neither.
type Watcher struct {
	fd      int
	changed chan struct{}
}

// Start returns a Watcher that lasts as long as the context.
func Start(ctx context.Context) (*Watcher, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, os.NewSyscallError("inotify_init1", err)
	}
	w := &Watcher{fd: fd, changed: make(chan struct{}, 1)}
	events := os.NewFile(uintptr(fd), "inotify")
	context.AfterFunc(ctx, func() { _ = events.Close() })
	go w.read(events)
	return w, nil
}

func (w *Watcher) read(events *os.File) {
	buffer := make([]byte, 4096)
	for {
		if _, err := events.Read(buffer); err != nil { // it has been closed
			return
		}
		select {
		case w.changed <- struct{}{}:
		default:
		}
	}
}

// Add watches a folder for the events in the mask. Adding one twice does nothing.
func (w *Watcher) Add(folder string, mask uint32) error {
	_, err := unix.InotifyAddWatch(w.fd, folder, mask|unix.IN_ONLYDIR)
	return os.NewSyscallError("inotify_add_watch", err)
}

// Changed has a value if there has been an event since the last one was taken.
func (w *Watcher) Changed() <-chan struct{} { return w.changed }
