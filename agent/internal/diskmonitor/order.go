package diskmonitor

import (
	"cmp"
	"slices"

	"epitaph.dev/epitaph/agent/internal/diskusage"
	"epitaph.dev/epitaph/internal/wire"
)

// Candidate is a pod that the kubelet may evict.
type Candidate struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	UID       string `json:"uid"`
	Priority  int32  `json:"priority"`
	// Use is in bytes or inodes, as the kubelet would see it. Request is in bytes.
	Use     int64 `json:"use"`
	Request int64 `json:"request"`
}

// evictionOrder ranks as the kubelet does: pods above their request, then the lower priority, then the larger excess.
// Logs and volumes count for nodefs wherever they are, and layers for the filesystem that they are on.
func evictionOrder(pods []pod, fs *filesystem, resource string) []Candidate {
	if !fs.serves(NodeFS) && !fs.serves(ImageFS) {
		return nil
	}
	var order []Candidate
	for _, p := range pods {
		if p.Finished || p.Critical {
			continue
		}
		counted := p.charged().where(func(f *diskusage.Usage) bool {
			if f.Kind == wire.Layer {
				return f.Device == fs.Device
			}
			return fs.serves(NodeFS)
		})
		named, _ := counted.sum()
		order = append(order, Candidate{p.Namespace, p.Name, p.UID, p.Priority, amount(named, resource), p.DiskRequest})
	}
	within := func(c Candidate) int {
		if c.Use > c.Request || resource == wire.Inodes && c.Use > 0 { // no pod can request inodes
			return 0
		}
		return 1
	}
	// For inodes too, the kubelet subtracts the request in bytes.
	slices.SortStableFunc(order, func(a, b Candidate) int {
		return cmp.Or(cmp.Compare(within(a), within(b)), cmp.Compare(a.Priority, b.Priority), cmp.Compare(b.Use-b.Request, a.Use-a.Request))
	})
	return order
}
