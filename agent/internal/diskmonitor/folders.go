package diskmonitor

import (
	"path"
	"time"

	"epitaph.dev/epitaph/agent/internal/diskusage"
	"epitaph.dev/epitaph/agent/internal/diskusage/layers"
	"epitaph.dev/epitaph/agent/internal/kube"
	"epitaph.dev/epitaph/internal/wire"
)

// Layout says where the node keeps things. Without ImageFS, the images are where the writable layers are.
type Layout struct{ KubeletRoot, PodLogs, ImageFS string }

// podSnapshot is the pods and folders that the ledger was last given.
type podSnapshot struct {
	pods []kube.Pod
	// missing are the containers whose layer cannot be found.
	missing map[string]bool
	folders []diskusage.Folder
	// complete says that every running container's layer was found, so folders is valid until the pods change.
	complete bool
}

// sameSlice compares identity and not content, since Config.Pods returns another slice after any change.
func sameSlice(a, b []kube.Pod) bool {
	return len(a) == len(b) && (len(a) == 0 || &a[0] == &b[0])
}

// Folders lists the folders of the node's pods, for the ledger.
func (m *Monitor) Folders() []diskusage.Folder {
	pods := m.Pods()
	last := m.snapshot.Load()
	if last.complete && sameSlice(pods, last.pods) {
		return last.folders
	}
	containers := map[string]bool{} // whether each ID is running
	for _, pod := range pods {
		for _, c := range pod.Containers {
			containers[c.LastID] = false
			containers[c.ID] = c.Running
		}
	}
	delete(containers, "")
	found, missing := m.Layers.Find(containers, time.Now())
	r := &podSnapshot{pods: pods, missing: missing, complete: true}
	for id, running := range containers {
		if _, ok := found[id]; running && !ok {
			r.complete = false
		}
	}
	for _, pod := range pods {
		r.folders = append(r.folders, m.Layout.folders(pod, found)...)
	}
	m.snapshot.Store(r)
	return r.folders
}

// folders leaves out the volumes of a finished pod, which the kubelet removes.
func (l Layout) folders(pod kube.Pod, found map[string]layers.Layer) []diskusage.Folder {
	var folders []diskusage.Folder
	add := func(kind, name string, parent ...string) {
		dir := path.Join(append(parent, name)...)
		folders = append(folders, diskusage.Folder{PodUID: pod.UID, Kind: kind, Name: name, Path: dir})
	}
	if !pod.Finished {
		volumes := path.Join(l.KubeletRoot, "pods", pod.UID, "volumes")
		for _, dir := range pod.EmptyDirs {
			kind := wire.EmptyDir
			if dir.InMemory {
				kind = wire.MemoryEmptyDir
			}
			add(kind, dir.Name, volumes, "kubernetes.io~empty-dir")
		}
		for _, name := range pod.ConfigMaps {
			add(wire.ConfigMap, name, volumes, "kubernetes.io~configmap")
		}
	}
	for _, c := range pod.Containers {
		add(wire.Logs, c.Name, l.PodLogs, pod.Namespace+"_"+pod.Name+"_"+pod.UID)
		for _, id := range []string{c.ID, c.LastID} {
			if layer, ok := found[id]; ok {
				folders = append(folders, diskusage.Folder{
					PodUID:      pod.UID,
					Kind:        wire.Layer,
					Name:        c.Name,
					Path:        layer.Path,
					ContainerID: id,
					Staging:     layer.Staging,
					Overlay:     layer.Overlay,
				})
			}
		}
	}
	return folders
}
