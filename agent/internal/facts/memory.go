package facts

import (
	"cmp"
	"slices"

	api "epitaph.dev/epitaph/api/v1alpha1"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// maxFileMounts bounds the mounts that a story names.
const maxFileMounts = 3

// memory tells the story of an OOM kill at the container's or the pod's limit, or returns nil.
func (g *Gatherer) memory(e ending) *epitaphv1.MemoryUse {
	kill := cmp.Or(e.exit.GetFatalSignal().GetOomKill(), e.exit.GetChildOom().GetOomKill())
	if kill.GetLimitBytes() == 0 || kill.GetScope() == epitaphv1.OOMScope_OOM_SCOPE_NODE {
		return nil
	}
	limit := int64(kill.GetLimitBytes())
	used := int64(kill.GetUsedBytes())
	story, held := g.Usage.Story(e.exit.GetContainerId(), limit, e.raw.Time-e.raw.Start)
	shared := used < limit/10*9 // the pod's other containers took the rest, so this one's shape says nothing
	if shared {
		story = &epitaphv1.MemoryUse{LimitBytes: limit, Samples: story.GetSamples(), StepSeconds: story.GetStepSeconds()}
	}
	// The processes' memory is free by now, but the files' is not.
	if now, err := e.tree.Memory(e.folder); err == nil {
		held.Files = max(held.Files, now.Files)
	}
	files := e.filesInMemory()
	var total int64
	for _, mount := range files {
		total += mount.GetUsedBytes()
	}
	// Files count against the container that wrote them.
	if len(e.pod.Containers) == 1 || held.Files >= total/2 || shared {
		story.Files = files[:min(len(files), maxFileMounts)]
		held.Files = total
	}
	story.ByExec = kill.GetOfExec()
	story.KernelBytes = held.Kernel
	story.ProcessBytes = max(used-held.Files-held.Kernel, 0)
	return story
}

// filesInMemory returns the largest first.
func (e ending) filesInMemory() (files []*epitaphv1.Mount) {
	table := e.mounts()
	for _, mount := range table.Own() {
		if !mount.InMemory || mount.Kind == api.MountVolume { // the kubelet has written a Secret's files
			continue
		}
		if used := table.Measure(mount).UsedBytes; used > 0 {
			files = append(files, &epitaphv1.Mount{Kind: mount.Kind, Name: mount.Name, UsedBytes: used})
		}
	}
	slices.SortFunc(files, func(a, b *epitaphv1.Mount) int { return cmp.Compare(b.GetUsedBytes(), a.GetUsedBytes()) })
	return files
}
