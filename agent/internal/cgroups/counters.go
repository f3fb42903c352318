package cgroups

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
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
	if t.V1 {
		dir = filepath.Join(filepath.Dir(t.Root), "pids", strings.TrimPrefix(dir, t.Root))
	}
	return readNumber(dir, "pids.current")
}

// Counters reads the named values from a file of "name value" lines.
func Counters(dir, file string, wanted ...string) (map[string]int64, error) {
	content, err := os.ReadFile(filepath.Join(dir, file))
	if err != nil {
		return nil, err
	}
	counters := map[string]int64{}
	for line := range strings.Lines(string(content)) {
		if name, value, ok := strings.Cut(line, " "); ok && slices.Contains(wanted, name) {
			counters[name], _ = strconv.ParseInt(strings.TrimSpace(value), 10, 64)
		}
	}
	return counters, nil
}

func readNumber(dir, file string) (int64, error) {
	content, err := os.ReadFile(filepath.Join(dir, file))
	if err != nil {
		return 0, err
	}
	value := strings.TrimSpace(string(content))
	if value == "max" {
		return math.MaxInt64, nil
	}
	number, err := strconv.ParseInt(value, 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%s: %w", filepath.Join(dir, file), err)
	}
	return number, nil
}
