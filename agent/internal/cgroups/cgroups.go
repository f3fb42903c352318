// Package cgroups knows how the kubelet and the runtimes lay out and name cgroups.
package cgroups

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"golang.org/x/sys/unix"
)

// Tree is the hierarchy of the memory controller.
type Tree struct {
	Root string // its top folder
	Pods string // the kubepods folder
	V1   bool
}

// Find looks for the kubepods cgroup under a cgroup mount, down to the third level.
func Find(mount string) (Tree, error) {
	tree := Tree{Root: mount}
	if _, err := os.Stat(filepath.Join(mount, "memory", "memory.usage_in_bytes")); err == nil {
		tree = Tree{Root: filepath.Join(mount, "memory"), V1: true}
	}
	for _, above := range []string{"", "*", "*/*"} {
		for _, name := range []string{"kubepods", "kubepods.slice", "*-kubepods.slice"} {
			matches, _ := filepath.Glob(filepath.Join(tree.Root, above, name))
			for _, match := range matches {
				tree.Pods = match
				if _, err := tree.PodParents(); err == nil { // a change of cgroup driver can leave an empty one behind
					return tree, nil
				}
			}
		}
	}
	return Tree{}, fmt.Errorf("found no kubepods cgroup under %s", tree.Root)
}

// PodParents returns the IDs of the cgroups that hold pods: kubepods itself, burstable and besteffort.
func (t Tree) PodParents() ([3]uint64, error) {
	var ids [3]uint64
	for i, dir := range t.parents() {
		var stat unix.Stat_t
		if err := unix.Stat(dir, &stat); err != nil {
			return ids, fmt.Errorf("the cgroup %s: %w", dir, err)
		}
		ids[i] = stat.Ino // a cgroup's ID is its inode number
	}
	return ids, nil
}

func (t Tree) parents() [3]string {
	dirs := [3]string{"", "burstable", "besteffort"}
	for i, class := range dirs {
		if prefix, systemd := strings.CutSuffix(filepath.Base(t.Pods), ".slice"); systemd && class != "" {
			class = prefix + "-" + class + ".slice"
		}
		dirs[i] = filepath.Join(t.Pods, class)
	}
	return dirs
}

// PodFolders returns each pod's cgroup, by its UID.
func (t Tree) PodFolders() map[string]string {
	folders := map[string]string{}
	for _, parent := range t.parents() {
		entries, _ := os.ReadDir(parent) // PodParents reports one that is missing
		for _, entry := range entries {
			if uid, ok := Pod(entry.Name()); ok {
				folders[uid] = filepath.Join(parent, entry.Name())
			}
		}
	}
	return folders
}

var (
	podName       = regexp.MustCompile(`(?:^|-)pod([0-9a-f][0-9a-f_-]{31,35})(?:\.slice)?$`)
	containerName = regexp.MustCompile(`^(?:(?:cri-containerd|crio|docker)-)?([0-9a-f]{64})(?:\.scope)?$`)
)

// Container reads a pod's UID and a container's ID from the names of their cgroups. Others, such as CRI-O's monitor
// process, give false.
func Container(podCgroup, containerCgroup string) (podUID, containerID string, ok bool) {
	podUID, isPod := Pod(podCgroup)
	container := containerName.FindStringSubmatch(containerCgroup)
	if !isPod || container == nil {
		return "", "", false
	}
	return podUID, container[1], true
}

// ContainerOf finds the container in the content of a /proc/PID/cgroup.
func ContainerOf(membership string) (id string, ok bool) {
	for line := range strings.Lines(membership) {
		names := strings.Split(strings.TrimSpace(line), "/")
		for i := 1; i < len(names); i++ {
			if _, id, ok := Container(names[i-1], names[i]); ok {
				return id, true
			}
		}
	}
	return "", false
}

// Pod reads a pod's UID from the name of its cgroup.
func Pod(cgroup string) (uid string, ok bool) {
	match := podName.FindStringSubmatch(cgroup)
	if match == nil {
		return "", false
	}
	return strings.ReplaceAll(match[1], "_", "-"), true
}

// ContainerFolders returns the cgroup of each container and sandbox in a pod's, by its ID.
func ContainerFolders(pod string) map[string]string {
	folders := map[string]string{}
	entries, _ := os.ReadDir(pod) // a pod that has gone has none
	for _, entry := range entries {
		if match := containerName.FindStringSubmatch(entry.Name()); match != nil {
			folders[match[1]] = filepath.Join(pod, entry.Name())
		}
	}
	return folders
}

// PodFolder returns the cgroup of that name among the pods', or nothing.
func (t Tree) PodFolder(name string) string {
	for _, parent := range t.parents() {
		folder := filepath.Join(parent, name)
		if _, err := os.Stat(folder); err == nil {
			return folder
		}
	}
	return ""
}
