package layers

import (
	"context"
	"path"
	"path/filepath"
	"regexp"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"epitaph.dev/epitaph/agent/internal/diskusage/walk"
	"epitaph.dev/epitaph/internal/timers"
)

const (
	measurePause = 20 * time.Second
	// maxLayers bounds the sizes that are remembered. Further layers count as in use.
	maxLayers = 16_384
	// containerdBlobs is where containerd keeps each layer once more, packed, as seen from its store.
	containerdBlobs = "../../io.containerd.content.v1.content/blobs"
)

// Unused is what the images that no container runs take from the filesystem of the store.
type Unused struct {
	walk.Sum
	Measured time.Time `json:"measured"` // when the measuring began
}

// Images measures unused images. That walks every image once, so it happens only on demand.
type Images struct {
	Finder  *Finder
	Limiter *rate.Limiter

	wanted atomic.Bool
	unused atomic.Pointer[Unused]
	sizes  map[string]layerSize // by folder
}

// layerSize is final once two walks agree: a layer changes only while it is unpacked.
type layerSize struct {
	walk.Sum
	final bool
}

// Unused returns the latest figure, and asks for a newer one.
func (i *Images) Unused() Unused {
	i.wanted.Store(true)
	if unused := i.unused.Load(); unused != nil {
		return *unused
	}
	return Unused{}
}

// Run measures until the context ends.
func (i *Images) Run(ctx context.Context) error {
	var ended time.Time
	timers.Repeat(ctx, time.Second, func(ctx context.Context) {
		began := time.Now()
		if began.Sub(ended) < measurePause || !i.wanted.Load() {
			return
		}
		i.wanted.Store(false)
		sum := i.measure(ctx)
		i.unused.Store(&Unused{Sum: sum, Measured: began})
		ended = time.Now()
	})
	return nil
}

// measure treats whatever it cannot read as in use, so that a failure hides no warning.
func (i *Images) measure(ctx context.Context) walk.Sum {
	root := i.Finder.Root
	store := i.Finder.Store()
	mounted, mountsErr := overlays(root)
	top, err := root.Path(store)
	if store == "" || mountsErr != nil || err != nil {
		return walk.Sum{}
	}
	writable := map[string]bool{}
	used := map[string]bool{}
	for _, o := range mounted {
		writable[path.Dir(o.upper)] = true
		for _, lower := range o.lower {
			lower, known := inStore(store, lower)
			if !known {
				return walk.Sum{}
			}
			if resolved, err := root.Path(lower); err == nil { // CRI-O lists symlinks
				used[filepath.Dir(resolved)] = true
			}
		}
	}
	var all, unused walk.Sum
	sizes := map[string]layerSize{}
	for name := range walk.Names(ctx, i.Limiter, top) {
		onNode := path.Join(store, name)
		dir := filepath.Join(top, name)
		if writable[onNode] || i.Finder.owns(onNode) || len(sizes) == maxLayers {
			continue
		}
		size := i.sizes[dir]
		if !size.final {
			sum, _ := walk.Measure(ctx, i.Limiter, dir)
			size = layerSize{sum, sum == size.Sum}
		}
		sizes[dir], all = size, all.Plus(size.Sum)
		if !used[dir] {
			unused = unused.Plus(size.Sum)
		}
	}
	i.sizes = sizes
	// Only containerd's database ties a blob to its layer, so the blobs are shared out by the layers' sizes.
	blobs, err := walk.Measure(ctx, i.Limiter, filepath.Join(top, containerdBlobs))
	if err == nil && all.Bytes > 0 {
		unused.Bytes += int64(float64(blobs.Bytes) * float64(unused.Bytes) / float64(all.Bytes))
	}
	return unused
}

// For a pod with a user namespace, containerd mounts the layers through a temporary folder that is gone afterwards. From
// containerd 2.1, if the image has several layers, that folder mirrors the store, and the rest of the path names the layer.
var idMapped = regexp.MustCompile(`/ovl-idmapped\d*(?:/.*?)??(/\d+/fs)?$`)

// inStore returns where a lower folder is on the node, unless that cannot be told.
func inStore(store, lower string) (folder string, known bool) {
	if m := idMapped.FindStringSubmatch(lower); m != nil {
		return store + m[1], m[1] != ""
	}
	if !path.IsAbs(lower) { // runtimes shorten a long list this way
		return path.Join(store, lower), true
	}
	return lower, true
}
