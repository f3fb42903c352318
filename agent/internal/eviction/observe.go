package eviction

import (
	"bytes"
	"errors"
	"math"
	"strconv"

	"golang.org/x/sys/unix"

	"epitaph.dev/epitaph/agent/internal/cgroups"
	"epitaph.dev/epitaph/agent/internal/host"
	"epitaph.dev/epitaph/agent/internal/kube"
)

// Node says where to read a node's signals.
type Node struct {
	FindTree func() (cgroups.Tree, error)
	// NodeFS and ImageFS are resolved paths on those filesystems.
	NodeFS, ImageFS string

	Pods func() []kube.Pod

	tree cgroups.Tree
}

// Observe returns the signals that could be read, and the errors of the others.
func (n *Node) Observe() (map[string]Observation, error) {
	observed := map[string]Observation{}
	return observed, errors.Join(
		n.memory(observed),
		filesystem(observed, n.NodeFS, NodeFS, NodeFSInodes),
		filesystem(observed, n.ImageFS, ImageFS, ImageFSInodes),
		pids(observed))
}

func (n *Node) memory(observed map[string]Observation) (err error) {
	defer func() {
		if err != nil {
			n.tree = cgroups.Tree{}
		}
	}()
	if n.tree.Root == "" {
		n.tree, err = n.FindTree()
		if err != nil {
			return err
		}
	}
	var info unix.Sysinfo_t
	if err := unix.Sysinfo(&info); err != nil {
		return err
	}
	total := int64(info.Totalram) * int64(info.Unit)
	used, err := n.tree.WorkingSet(n.tree.Root)
	if err != nil {
		return err
	}
	observed[Memory] = Observation{Available: total - used, Capacity: total}

	limit, err := n.tree.MemoryLimit(n.tree.Pods)
	if err != nil || limit > total {
		return err // without a limit, the kubelet has no such signal
	}
	used, err = n.tree.WorkingSet(n.tree.Pods)
	if err != nil {
		return err
	}
	observed[AllocatableMemory] = Observation{Available: limit - used, Capacity: limit}
	return nil
}

func filesystem(observed map[string]Observation, path, bytes, inodes string) error {
	fs, err := host.Statfs(path)
	if err != nil {
		return err
	}
	observed[bytes] = Observation{Available: fs.AvailableBytes, Capacity: fs.CapacityBytes}
	observed[inodes] = Observation{Available: fs.InodesFree, Capacity: fs.Inodes}
	return nil
}

func pids(observed map[string]Observation) error {
	capacity := int64(math.MaxInt64)
	for _, file := range []string{"/proc/sys/kernel/pid_max", "/proc/sys/kernel/threads-max"} {
		limit, err := scan(file, "")
		if err != nil {
			return err
		}
		capacity = min(capacity, limit)
	}
	threads, err := scan("/proc/loadavg", "/")
	if err != nil {
		return err
	}
	observed[PIDs] = Observation{Available: capacity - threads, Capacity: capacity}
	return nil
}

// Hugepages returns the bytes in hugepages of all sizes, used or not.
func Hugepages() int64 {
	kib, _ := scan("/proc/meminfo", "Hugetlb:") // a kernel without them has no such line
	return kib << 10
}

// scan reads the number that follows the first occurrence of a mark in a file.
func scan(file, mark string) (number int64, _ error) {
	err := host.ReadSmall(file, func(content []byte) (err error) {
		_, rest, _ := bytes.Cut(content, []byte(mark))
		digits, _, _ := bytes.Cut(bytes.TrimSpace(rest), []byte{' '})
		number, err = strconv.ParseInt(string(digits), 10, 64)
		return err
	})
	return number, err
}
