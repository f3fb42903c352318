package diskusage

import (
	"epitaph.dev/epitaph/agent/internal/diskusage/walk"
	"epitaph.dev/epitaph/internal/text"
)

// Folder is a folder to measure.
type Folder struct {
	PodUID string `json:"-"`
	Kind   string `json:"kind"` // one of wire's kinds of place
	Name   string `json:"name"` // the volume's or the container's
	Path   string `json:"path"` // on the node

	// The rest is for a writable layer. Staging is where the overlay prepares the files that it copies up, and Overlay
	// the device of its mount.
	ContainerID string `json:"containerID,omitempty"`
	Staging     string `json:"-"`
	Overlay     uint64 `json:"-"`
}

// The methods that a figure can come from.
const (
	MethodEBPF = "ebpf"
	MethodWalk = "walk"
)

// Usage is what a folder holds.
type Usage struct {
	Folder
	// Sum counts each inode that has a name once: the kubelet's figure.
	walk.Sum
	DeletedOpen walk.Sum `json:"deletedOpen"`
	Method      string   `json:"method"`
	WhyWalked   string   `json:"whyWalked,omitempty"`
	// Counting says that the first walk is still under way, and Problem what the last one could not count.
	Counting bool   `json:"counting,omitempty"`
	Problem  string `json:"problem,omitempty"`
	Files    []File `json:"files,omitempty"` // the largest first
	Device   uint64 `json:"device"`
	Resolved string `json:"-"` // the Path, as the agent reaches it
}

// Held is all that the folder takes from its filesystem.
func (u *Usage) Held() walk.Sum { return u.Plus(u.DeletedOpen) }

// Audits are the walks that checked a figure of eBPF.
type Audits struct {
	Count int64 `json:"count"`
	// Drift adds up their corrections, without the sign.
	Drift walk.Sum `json:"drift"`
}

// Report is the state of the ledger.
type Report struct {
	Folders []Usage
	Audits  Audits
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return text.Clean(err.Error(), 512)
}
