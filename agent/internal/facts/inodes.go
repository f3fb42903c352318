package facts

import (
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/text"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// noInodes finds a volume of the pod that has no inode left, or returns nil. No function of the kernel tells of that refusal.
func (e ending) noInodes() *epitaphv1.LimitHit {
	const maxNameBytes = 128
	table := e.mounts()
	for _, mount := range table.Own() {
		if !mount.Local {
			continue
		}
		if measured := table.Measure(mount); measured.Inodes > 0 && measured.InodesFree == 0 {
			full := &epitaphv1.Mount{Kind: mount.Kind, Name: text.Clean(mount.Name, maxNameBytes)}
			return &epitaphv1.LimitHit{Kind: api.LimitInodes, Limit: measured.Inodes, Mount: full}
		}
	}
	return nil
}
