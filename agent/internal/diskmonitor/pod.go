package diskmonitor

import (
	"slices"

	"epitaph.dev/epitaph/agent/internal/diskusage"
	"epitaph.dev/epitaph/agent/internal/diskusage/walk"
	"epitaph.dev/epitaph/agent/internal/kube"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// pod is a pod with its measured folders.
type pod struct {
	*kube.Pod
	folders folders
	// partial says that some of what it stores is not in the folders' figures.
	partial bool
}

type folders []*diskusage.Usage

func join(r *podSnapshot, report diskusage.Report) []pod {
	byPod := map[string]folders{}
	for i := range report.Folders {
		f := &report.Folders[i]
		byPod[f.PodUID] = append(byPod[f.PodUID], f)
	}
	pods := make([]pod, len(r.pods))
	for i := range r.pods {
		p := pod{Pod: &r.pods[i], folders: byPod[r.pods[i].UID]}
		layerMissing := slices.ContainsFunc(p.Containers, func(c kube.Container) bool { return r.missing[c.ID] })
		notCounted := slices.ContainsFunc(p.folders, func(f *diskusage.Usage) bool { return onDisk(f) && (f.Counting || f.Problem != "") })
		p.partial = layerMissing || notCounted
		pods[i] = p
	}
	return pods
}

func onDisk(f *diskusage.Usage) bool { return f.Kind != wire.MemoryEmptyDir }

func isVolume(f *diskusage.Usage) bool { return f.Kind != wire.Logs && f.Kind != wire.Layer }

// charged are the folders that the kubelet counts against the pod. It ignores containers that are not running.
func (p pod) charged() folders {
	return p.folders.where(func(f *diskusage.Usage) bool {
		if isVolume(f) {
			return onDisk(f)
		}
		return slices.ContainsFunc(p.Containers, func(c kube.Container) bool {
			return c.Name == f.Name && c.Running && (f.Kind == wire.Logs || f.ContainerID == c.ID)
		})
	})
}

// where may return the same slice, which nobody may change. It runs for every pod at every sample, and so avoids a copy.
func (all folders) where(want func(*diskusage.Usage) bool) folders {
	unwanted := func(f *diskusage.Usage) bool { return !want(f) }
	if !slices.ContainsFunc(all, unwanted) {
		return all
	}
	var some folders
	for _, f := range all {
		if want(f) {
			some = append(some, f)
		}
	}
	return some
}

func (all folders) on(device uint64) folders {
	return all.where(func(f *diskusage.Usage) bool { return onDisk(f) && f.Device == device })
}

// sum adds up the files that have a name, and those that are deleted but open.
func (all folders) sum() (named, deleted walk.Sum) {
	for _, f := range all {
		named = named.Plus(f.Sum)
		deleted = deleted.Plus(f.DeletedOpen)
	}
	return named, deleted
}

// dominantFile is the file with more than half of the bytes, if any. Not every file is tracked, so a smaller one might not
// be the largest.
func (all folders) dominantFile() diskusage.File {
	named, deleted := all.sum()
	for _, f := range all {
		if len(f.Files) > 0 && f.Files[0].Bytes > (named.Bytes+deleted.Bytes)/2 {
			return f.Files[0]
		}
	}
	return diskusage.File{}
}

func placeOf(f *diskusage.Usage) *epitaphv1.Place {
	return &epitaphv1.Place{Kind: f.Kind, Name: f.Name}
}

// describe fills in where the folders hold a resource: the place with over 90% of it, the dominant file, and the process
// that keeps the largest deleted file open.
func (all folders) describe(resource string, h *epitaphv1.Holding) {
	_, deleted := all.sum()
	h.DeletedOpen = amount(deleted, resource)
	if resource == wire.Disk {
		h.File = all.dominantFile().Name
	}
	var largest int64
	for _, f := range all {
		if amount(f.Held(), resource) > h.GetHeld()/10*9 {
			h.Place = placeOf(f)
		}
		for _, file := range f.Files {
			if file.Holder != nil && file.Bytes > largest {
				h.Holder = &epitaphv1.Process{Pid: file.Holder.PID, Name: file.Holder.Name}
				largest = file.Bytes
			}
		}
	}
}

func amount(sum walk.Sum, resource string) int64 {
	if resource == wire.Inodes {
		return sum.Inodes
	}
	return sum.Bytes
}

func isCounting(f *diskusage.Usage) bool { return f.Counting }
