// Package layers finds what the container runtime keeps on disk, from the node's overlay mounts. It needs no socket of
// the runtime, and works wherever the runtime's root is.
package layers

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"epitaph.dev/epitaph/agent/internal/cgroups"
	"epitaph.dev/epitaph/agent/internal/host"
	"epitaph.dev/epitaph/internal/sources"
)

const (
	// A container's status lags behind its exit, so a layer counts as missing only after this long.
	missingAfter = 15 * time.Second
	// The pause between searches is half of the time that a layer has been pending, and at most this.
	retryInterval = time.Minute
)

// Layer is a container's writable layer.
type Layer struct {
	// Path and Staging are on the node.
	Path, Staging string
	Overlay       uint64 // the mount's device
}

// Finder remembers the layer of each container that it is asked about.
type Finder struct {
	Root   host.Root
	Source sources.Source

	mu       sync.Mutex
	known    map[string]Layer
	pending  map[string]time.Time // running containers whose layer is not found yet, and since when
	searched time.Time
	store    string
	err      error
}

// Find takes the IDs of containers, and whether each is running. Only a running one's layer can be found, but it stays
// known afterwards. missing are the running ones whose layer has not been found for missingAfter.
func (f *Finder) Find(containers map[string]bool, now time.Time) (found map[string]Layer, missing map[string]bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	known := map[string]Layer{}
	pending := map[string]time.Time{}
	due := false
	for id, running := range containers {
		if layer, ok := f.known[id]; ok {
			known[id] = layer
		} else if running {
			pending[id] = f.pending[id]
			if pending[id].IsZero() {
				pending[id] = now
			}
			pause := min(now.Sub(pending[id])/2, retryInterval)
			due = due || now.Sub(f.searched) >= pause
		}
	}
	f.known, f.pending = known, pending
	if due {
		f.searched = now
		f.err = f.search()
	}
	missing = map[string]bool{}
	for id, since := range f.pending {
		if now.Sub(since) >= missingAfter {
			missing[id] = true
		}
	}
	if len(missing) > 0 {
		f.Source.Fail(errors.Join(fmt.Errorf("found no writable layer for %d running containers", len(missing)), f.err))
	} else {
		f.Source.OK("")
	}
	return maps.Clone(f.known), missing
}

func (f *Finder) search() error {
	mounted, err := overlays(f.Root)
	if err != nil {
		return err
	}
	if len(mounted) == 0 {
		return fmt.Errorf("the runtime uses no overlays: %w", errors.ErrUnsupported)
	}
	for _, dir := range f.Root.Processes() {
		membership, _ := os.ReadFile(dir + "/cgroup") // a process that has gone is in no container
		id, _ := cgroups.ContainerOf(string(membership))
		if _, pending := f.pending[id]; !pending {
			continue
		}
		var root unix.Stat_t
		if err := unix.Stat(dir+"/root", &root); err != nil {
			continue
		}
		if o, ok := mounted[root.Dev]; ok {
			f.known[id] = Layer{Path: o.upper, Staging: path.Join(o.work, "work"), Overlay: root.Dev}
			f.store = path.Dir(path.Dir(o.upper))
			delete(f.pending, id)
			if len(f.pending) == 0 {
				break
			}
		}
	}
	return nil
}

// Store is the folder on the node that has a subfolder for each layer. It is empty until a layer has been found.
func (f *Finder) Store() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.store
}

func (f *Finder) owns(upper string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, layer := range f.known {
		if path.Dir(layer.Path) == upper {
			return true
		}
	}
	return false
}

type overlay struct {
	upper, work string
	lower       []string
}

// overlays returns the node's writable overlay mounts by device, but for the node's own root.
func overlays(root host.Root) (map[uint64]overlay, error) {
	mounts, err := host.Mounts(root.Proc("1"))
	if err != nil {
		return nil, err
	}
	all := map[uint64]overlay{}
	var own uint64
	for _, mount := range mounts {
		o := parseOverlay(mount.VFSOptions)
		if mount.Mountpoint == "/" {
			own = host.Device(mount)
		} else if mount.FSType == "overlay" && path.IsAbs(o.upper) {
			all[host.Device(mount)] = o
		}
	}
	delete(all, own)
	return all, nil
}

func parseOverlay(options string) overlay {
	var o overlay
	for option := range strings.SplitSeq(options, ",") {
		option = strings.ReplaceAll(option, `\040`, " ")
		name, value, _ := strings.Cut(option, "=")
		switch name {
		case "upperdir":
			o.upper = value
		case "workdir":
			o.work = value
		case "lowerdir", "lowerdir+":
			o.lower = append(o.lower, strings.Split(value, ":")...)
		}
	}
	return o
}
