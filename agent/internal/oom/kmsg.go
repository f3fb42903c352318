package oom

import (
	"regexp"
	"strconv"
	"strings"

	"epitaph.dev/epitaph/agent/internal/cgroups"
	"epitaph.dev/epitaph/internal/kmsgrecord"
	"epitaph.dev/epitaph/internal/text"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

var (
	limitLine = regexp.MustCompile(`^memory: usage \d+kB, limit (\d+)kB,`)
	// A process chooses its name, which may hold commas. So that field matches anything, and the pattern is anchored at the end.
	killLine = regexp.MustCompile(
		`^oom-kill:constraint=\w+,.*?,(?:oom_memcg=([^,]*)|global_oom),task_memcg=([^,]*),task=(.*),pid=(\d+),uid=\d+$`)
)

// reportParser reads the OOM killer's report, which is several records long.
type reportParser struct{ limit uint64 }

// read takes one record of /dev/kmsg. If that reports the kill of a container's process, it returns the kill.
func (r *reportParser) read(raw string) (podUID string, kill *epitaphv1.ProcessOOM) {
	record, ok := kmsgrecord.Parse(raw)
	if !ok || !record.Priority.ByKernel() {
		return "", nil
	}
	line := record.Text()
	if m := limitLine.FindStringSubmatch(line); m != nil {
		kibibytes, _ := strconv.ParseUint(m[1], 10, 50)
		r.limit = kibibytes << 10
	}
	m := killLine.FindStringSubmatch(line)
	if m == nil {
		return "", nil
	}
	exhausted := m[1]
	path := strings.Split(m[2], "/")
	limit := r.limit
	r.limit = 0
	pid, _ := strconv.ParseUint(m[4], 10, 32)
	for i := 1; i < len(path); i++ {
		podUID, id, ok := cgroups.Container(path[i-1], path[i])
		if !ok {
			continue
		}
		found := &epitaphv1.OOMKill{
			Scope:      epitaphv1.OOMScope_OOM_SCOPE_NODE,
			LimitBytes: limit,
			Victim:     &epitaphv1.Process{Pid: uint32(pid), Name: text.Clean(m[3], 64)},
		}
		if exhausted == strings.Join(path[:i], "/") {
			found.Scope = epitaphv1.OOMScope_OOM_SCOPE_POD
		} else if strings.HasPrefix(exhausted, strings.Join(path[:i+1], "/")) {
			found.Scope = epitaphv1.OOMScope_OOM_SCOPE_CONTAINER
		}
		return podUID, &epitaphv1.ProcessOOM{ContainerId: id, Kill: found, Source: "kmsg"}
	}
	return "", nil
}
