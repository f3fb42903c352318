// Package bundles reads what the runtime gave a container, from the config.json of its OCI bundle.
//
// That file has the environment as it was at the start, which /proc/PID/environ does not: nginx and PostgreSQL overwrite theirs.
// containerd removes it a moment after the exit. So each one is opened as it appears, and held open without being read. That costs
// a descriptor for each container, and keeps no secret in the agent's memory.
package bundles

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"epitaph.dev/epitaph/agent/internal/host"
	"epitaph.dev/epitaph/agent/internal/inotify"
	"epitaph.dev/epitaph/internal/sources"
)

const (
	maxHeld        = 4096
	maxConfigBytes = 4 << 20
	// linger is how long a file is held after its bundle has gone.
	linger = time.Minute
	// A bundle's folder comes before its file. The pause before the next look doubles from the first to the last.
	firstPause, lastPause = time.Millisecond, 2 * time.Second
)

var containerID = regexp.MustCompile(`^[0-9a-f]{64}$`)

// Config is a part of a container's config.json.
type Config struct {
	Process struct {
		// Env has the form NAME=value.
		Env  []string `json:"env"`
		Args []string `json:"args"`
	} `json:"process"`
	Mounts []struct {
		// Source is on the node.
		Source string `json:"source"`
	} `json:"mounts"`
	Annotations struct {
		ContainerdType string `json:"io.kubernetes.cri.container-type"`
		CRIOType       string `json:"io.kubernetes.cri-o.ContainerType"`
	} `json:"annotations"`
}

// IsSandbox tells the process that keeps a pod's namespaces open from the pod's containers, whatever its name.
func (c Config) IsSandbox() bool {
	return c.Annotations.ContainerdType == "sandbox" || c.Annotations.CRIOType == "sandbox"
}

// Holder holds each container's config.json.
type Holder struct {
	root   host.Root
	source sources.Source

	mu      sync.Mutex
	folders []folder
	held    map[string]*bundle // by the container's ID
}

type bundle struct {
	config *os.File
	gone   time.Time
}

// NewHolder returns one that holds nothing yet.
func NewHolder(root host.Root, source sources.Source) *Holder {
	return &Holder{root: root, source: source, held: map[string]*bundle{}}
}

// Run opens each file as it appears, until the context ends.
func (h *Holder) Run(ctx context.Context) error {
	watcher, err := inotify.Start(ctx)
	if err != nil {
		h.source.Fail(err)
		return nil
	}
	pause := firstPause
	for {
		watchErr := h.watch(watcher)
		found := h.scan()
		if err := errors.Join(watchErr, found.err); err != nil {
			h.source.Fail(err)
		} else {
			h.source.OK("")
		}
		var again <-chan time.Time
		switch {
		case found.incomplete && pause <= lastPause:
			again = time.After(pause)
			pause *= 2
		case found.lingering || watchErr != nil:
			again = time.After(linger)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-watcher.Changed():
			pause = firstPause
		case <-again:
		}
	}
}

func (h *Holder) watch(watcher *inotify.Watcher) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.knownFolders()) == 0 {
		return fmt.Errorf("found no bundles of containerd or CRI-O: %w", errors.ErrUnsupported)
	}
	var err error
	for _, f := range h.folders {
		err = errors.Join(err, watcher.Add(f.path, unix.IN_CREATE|unix.IN_DELETE))
	}
	return err
}

func (h *Holder) knownFolders() []folder {
	if len(h.folders) == 0 {
		h.folders = findFolders(h.root)
	}
	return h.folders
}

type scanResult struct {
	// incomplete says that a bundle has no file yet, and lingering that a file has no bundle any more.
	incomplete, lingering bool
	err                   error
}

func (h *Holder) scan() (result scanResult) {
	h.mu.Lock()
	defer h.mu.Unlock()
	present := map[string]bool{}
	for _, f := range h.knownFolders() {
		entries, _ := os.ReadDir(f.path) // watch reports a folder that has gone
		for _, entry := range entries {
			present[entry.Name()] = true
			if err := h.hold(f, entry.Name()); errors.Is(err, os.ErrNotExist) {
				result.incomplete = true
			} else if err != nil {
				result.err = err
			}
		}
	}
	for id, b := range h.held {
		if !present[id] && b.gone.IsZero() {
			b.gone = time.Now()
		}
		if !present[id] && time.Since(b.gone) >= linger {
			_ = b.config.Close()
			delete(h.held, id)
		} else if !present[id] {
			result.lingering = true
		}
	}
	return result
}

func (h *Holder) hold(f folder, id string) error {
	if h.held[id] != nil || !containerID.MatchString(id) {
		return nil
	}
	if len(h.held) >= maxHeld {
		return fmt.Errorf("the node has more than %d containers", maxHeld)
	}
	config, err := os.Open(f.configOf(id))
	if err == nil {
		h.held[id] = &bundle{config: config}
	}
	return err
}

// Config reads the file of a container that runs, or has just ended.
func (h *Holder) Config(id string) (Config, error) {
	file := h.file(id)
	if file == nil {
		h.scan()
		file = h.file(id)
	}
	if file == nil {
		return Config{}, errors.New("the container's bundle was not found")
	}
	var config Config
	if json.NewDecoder(io.NewSectionReader(file, 0, maxConfigBytes)).Decode(&config) != nil { // the error could quote a secret
		return Config{}, errors.New("the container's config.json is too large, or is no JSON")
	}
	return config, nil
}

func (h *Holder) file(id string) *os.File {
	h.mu.Lock()
	defer h.mu.Unlock()
	if b := h.held[id]; b != nil {
		return b.config
	}
	return nil
}
