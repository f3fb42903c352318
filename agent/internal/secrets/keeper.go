// Package secrets finds the values that a container got from Secrets, so that they can be masked in its last words. It reads them
// where the kubelet and the runtime have put them on the node. They stay in memory, and no error quotes one.
package secrets

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"epitaph.dev/epitaph/agent/internal/host"
	"epitaph.dev/epitaph/agent/internal/inotify"
	"epitaph.dev/epitaph/agent/internal/kube"
	"epitaph.dev/epitaph/internal/sources"
)

const (
	// The bounds of what is remembered for one pod. Each has its own, so that none can use up another's.
	maxHistoryBytes, maxVolumes = 128 << 10, 64
	// linger is how long a deleted pod is remembered, at least. A forced deletion comes before the containers end, so it also
	// stays for as long as its folder does, up to maxLinger.
	linger, maxLinger = time.Minute, time.Hour
)

// Pods is the node's pods.
type Pods interface {
	List() []kube.Pod
	Changed() <-chan struct{}
}

// Keeper follows the pods' secret volumes, since the kubelet overwrites a rotated value, and unmounts a volume soon after its pod ends.
type Keeper struct {
	root        host.Root
	kubeletRoot string
	list        Pods
	source      sources.Source

	mu      sync.Mutex
	watcher *inotify.Watcher // nil outside Run
	pods    map[string]*pod  // by UID
}

type pod struct {
	kube.Pod
	gone      time.Time
	histories map[string]*history // by the volume's name
}

// NewKeeper returns one that knows no value yet.
func NewKeeper(root host.Root, kubeletRoot string, pods Pods, source sources.Source) *Keeper {
	return &Keeper{root: root, kubeletRoot: kubeletRoot, list: pods, source: source, pods: map[string]*pod{}}
}

// Run reads each version of each volume, until the context ends.
func (k *Keeper) Run(ctx context.Context) error {
	watcher, startErr := inotify.Start(ctx)
	var rotated <-chan struct{}
	if startErr == nil {
		rotated = watcher.Changed()
		k.mu.Lock()
		k.watcher = watcher
		k.mu.Unlock()
	}
	for {
		changed := k.list.Changed()
		lingering, err := k.scan()
		if err := errors.Join(startErr, err); err != nil {
			k.source.Fail(fmt.Errorf("last words are withheld after a Secret's rotation: %w", err))
		} else {
			k.source.OK("")
		}
		var again <-chan time.Time
		if lingering {
			again = time.After(linger)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-changed:
		case <-rotated:
		case <-again:
		}
	}
}

// scan reports whether a deleted pod is still remembered, and the error of a watch.
func (k *Keeper) scan() (lingering bool, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	listed := k.takeList()
	for uid, p := range k.pods {
		if !listed[uid] && p.gone.IsZero() {
			p.gone = time.Now()
		}
		if !listed[uid] && k.canForget(p) {
			delete(k.pods, uid)
			continue
		}
		lingering = lingering || !listed[uid]
		if watchErr := k.follow(p); watchErr != nil {
			err = watchErr
		}
	}
	return lingering, err
}

func (k *Keeper) takeList() (listed map[string]bool) {
	listed = map[string]bool{}
	for _, current := range k.list.List() {
		listed[current.UID] = true
		if k.pods[current.UID] == nil {
			k.pods[current.UID] = &pod{}
		}
		k.pods[current.UID].Pod = current
		k.pods[current.UID].gone = time.Time{}
	}
	return listed
}

func (k *Keeper) canForget(p *pod) bool {
	if time.Since(p.gone) < linger {
		return false
	}
	folder, err := k.OpenPod(p.UID)
	if err != nil {
		return true
	}
	_ = folder.Close()
	return time.Since(p.gone) >= maxLinger
}

// OpenPod opens the kubelet's folder for a pod.
func (k *Keeper) OpenPod(uid string) (*os.File, error) {
	if uid == "" || strings.ContainsAny(uid, "/.") {
		return nil, fmt.Errorf("%q is no UID", uid)
	}
	return k.root.OpenBeneath(path.Join(k.kubeletRoot, "pods"), uid)
}

// Exited reads a pod's volumes while they are still mounted. It returns false for a pod that the agent does not know yet.
func (k *Keeper) Exited(uid string) (kube.Pod, bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.takeList()
	p := k.pods[uid]
	if p == nil {
		return kube.Pod{}, false
	}
	_ = k.follow(p) // Run reports it
	return p.Pod, true
}

// follow adds each new version to its volume's history. It keeps no file open, which would fail the kubelet's unmount.
func (k *Keeper) follow(p *pod) (watchErr error) {
	if p.NoLastWords {
		p.histories = nil
	}
	if p.NoLastWords || len(p.SecretVolumes) == 0 {
		return nil
	}
	folder, err := k.OpenPod(p.UID)
	if err != nil { // it is not there yet, or any more
		return nil
	}
	defer folder.Close()
	for _, spec := range p.SecretVolumes[:min(len(p.SecretVolumes), maxVolumes)] {
		if err := k.followVolume(p, folder, spec); err != nil {
			watchErr = err
		}
	}
	return watchErr
}

func (k *Keeper) followVolume(p *pod, folder *os.File, spec kube.SecretVolume) (watchErr error) {
	volume, err := host.OpenFolder(folder, volumePath(spec))
	if err != nil {
		return nil
	}
	defer volume.Close()
	if k.watcher != nil { // before the look, so that no version falls between the two
		watchErr = k.watcher.Add(host.PathOf(volume), unix.IN_MOVED_TO)
	}
	current, err := currentVersion(volume)
	if err != nil {
		return watchErr
	}
	h := p.history(spec.Name)
	if current != h.last {
		if values, err := current.read(volume, spec.MayHold); err == nil {
			h.add(current, values, maxHistoryBytes-p.historyBytes()+size(h.values))
		} else {
			h.miss(current)
		}
	}
	h.watched = k.watcher != nil && watchErr == nil
	return watchErr
}

func (p *pod) history(volume string) *history {
	if p.histories == nil {
		p.histories = map[string]*history{}
	}
	if p.histories[volume] == nil {
		p.histories[volume] = &history{}
	}
	return p.histories[volume]
}

func (p *pod) historyBytes() (bytes int) {
	for _, h := range p.histories {
		bytes += size(h.values)
	}
	return bytes
}
