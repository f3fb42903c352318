package cgroups

import (
	"bytes"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"epitaph.dev/epitaph/agent/internal/host"
)

// WorkingSet is a cgroup's memory use less its inactive file cache, which is what the kubelet counts as used.
func (t Tree) WorkingSet(dir string) (int64, error) {
	stat, err := Counters(dir, "memory.stat", "anon", "file", "inactive_file", "total_inactive_file")
	if err != nil {
		return 0, err
	}
	usage := stat["anon"] + stat["file"] // the root of v2 has no memory.current
	inactive := stat["inactive_file"]
	switch {
	case t.V1:
		usage, err = readNumber(dir, "memory.usage_in_bytes")
		inactive = stat["total_inactive_file"]
	case dir != t.Root:
		usage, err = readNumber(dir, "memory.current")
	}
	return max(usage-inactive, 0), err
}

// MemoryLimit is a cgroup's limit, or a huge number where it has none.
func (t Tree) MemoryLimit(dir string) (int64, error) {
	if t.V1 {
		return readNumber(dir, "memory.limit_in_bytes")
	}
	return readNumber(dir, "memory.max")
}

// Tasks counts a cgroup's threads.
func (t Tree) Tasks(dir string) (int64, error) {
	return readNumber(t.under("pids", dir), "pids.current")
}

// TaskLimit is a cgroup's limit on threads, or a huge number where it has none.
func (t Tree) TaskLimit(dir string) (int64, error) {
	return readNumber(t.under("pids", dir), "pids.max")
}

// under returns the same cgroup in another controller's hierarchy.
func (t Tree) under(controller, dir string) string {
	if !t.V1 {
		return dir
	}
	return filepath.Join(filepath.Dir(t.Root), controller, strings.TrimPrefix(dir, t.Root))
}

// CPU is a cgroup's use so far. Periods counts those under a CPU limit, and Throttled those in which it reached that.
type CPU struct {
	Used               time.Duration
	Periods, Throttled int64
}

// CPU reads that. What a missing controller would count is zero.
func (t Tree) CPU(dir string) CPU {
	stat, _ := Counters(t.under("cpu", dir), "cpu.stat", "usage_usec", "nr_periods", "nr_throttled")
	cpu := CPU{time.Duration(stat["usage_usec"]) * time.Microsecond, stat["nr_periods"], stat["nr_throttled"]}
	if t.V1 {
		nanoseconds, _ := readNumber(t.under("cpuacct", dir), "cpuacct.usage")
		cpu.Used = time.Duration(nanoseconds)
	}
	return cpu
}

// MemoryStall is how long all of a cgroup's threads have waited for memory so far. It is zero where the kernel does not count that.
func (t Tree) MemoryStall(dir string) time.Duration {
	var microseconds int64
	_ = host.ReadSmall(dir+"/memory.pressure", func(content []byte) (err error) {
		_, full, _ := strings.Cut(string(content), "full ")
		_, total, _ := strings.Cut(full, "total=")
		microseconds, err = strconv.ParseInt(strings.TrimSpace(total), 10, 64)
		return err
	})
	return time.Duration(microseconds) * time.Microsecond
}

// ThreadsFile lists a cgroup's threads.
func (t Tree) ThreadsFile(dir string) string {
	if t.V1 {
		return dir + "/tasks"
	}
	return dir + "/cgroup.threads"
}

// Charged is all of a cgroup's memory. It is much cheaper to read than Memory.
func (t Tree) Charged(dir string) (int64, error) {
	if t.V1 {
		return readNumber(dir, "memory.usage_in_bytes")
	}
	return readNumber(dir, "memory.current")
}

// Memory is what a cgroup holds that the kernel cannot take back, in bytes. Files are those of a tmpfs.
type Memory struct{ Processes, Files, Kernel int64 }

// Total adds the three up.
func (m Memory) Total() int64 { return m.Processes + m.Files + m.Kernel }

// Memory reads that. cgroup v1 does not tell which of the kernel's memory could be freed, so none of it counts there.
func (t Tree) Memory(dir string) (Memory, error) {
	stat, err := Counters(dir, "memory.stat", "total_rss", "total_shmem", "anon", "shmem", "slab_unreclaimable", "kernel_stack", "pagetables", "sock")
	return Memory{
		Processes: stat["anon"] + stat["total_rss"],
		Files:     stat["shmem"] + stat["total_shmem"],
		Kernel:    stat["slab_unreclaimable"] + stat["kernel_stack"] + stat["pagetables"] + stat["sock"],
	}, err
}

// Counters reads the named values from a file of "name value" lines.
func Counters(dir, file string, wanted ...string) (map[string]int64, error) {
	counters := map[string]int64{}
	err := host.ReadSmall(dir+"/"+file, func(content []byte) error {
		for line := range bytes.Lines(content) {
			name, value, _ := bytes.Cut(line, []byte{' '})
			if i := slices.IndexFunc(wanted, func(w string) bool { return w == string(name) }); i >= 0 {
				counters[wanted[i]], _ = strconv.ParseInt(string(bytes.TrimSpace(value)), 10, 64)
			}
		}
		return nil
	})
	return counters, err
}

func readNumber(dir, file string) (number int64, _ error) {
	err := host.ReadSmall(dir+"/"+file, func(content []byte) (err error) {
		value := string(bytes.TrimSpace(content))
		number = math.MaxInt64
		if value != "max" {
			number, err = strconv.ParseInt(value, 10, 64)
		}
		return err
	})
	if err != nil {
		return 0, err
	}
	return number, nil
}
