package oom

import (
	"strings"
	"testing"

	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

func TestReport(t *testing.T) {
	const pod = "/kubepods.slice/kubepods-pod0b1f3c52_7d0e_4a55_9c1d_2f6e8a9b0c3d.slice"
	id := strings.Repeat("ab", 32)
	container := pod + "/crio-" + id + ".scope"
	line := func(priority, exhausted, cgroup string) string {
		return priority + ",9,1,-;oom-kill:constraint=CONSTRAINT_MEMCG,nodemask=(null),cpuset=x,mems_allowed=0," + exhausted + ",task_memcg=" + cgroup + ",task=a,pid=1,pid=42,uid=0\n"
	}
	for exhausted, want := range map[string]epitaphv1.OOMScope{
		"oom_memcg=" + container + "/container": epitaphv1.OOMScope_OOM_SCOPE_CONTAINER,
		"oom_memcg=" + pod:                      epitaphv1.OOMScope_OOM_SCOPE_POD,
		"oom_memcg=/kubepods.slice":             epitaphv1.OOMScope_OOM_SCOPE_NODE,
		"global_oom":                            epitaphv1.OOMScope_OOM_SCOPE_NODE,
	} {
		var r reportParser
		r.read("6,8,1,-;memory: usage 32768kB, limit 32768kB, failcnt 7\n")
		uid, got := r.read(line("6", exhausted, container+"/container"))
		kill := got.GetKill()
		if uid != "0b1f3c52-7d0e-4a55-9c1d-2f6e8a9b0c3d" || got.GetContainerId() != id || kill.GetScope() != want ||
			kill.GetLimitBytes() != 32<<20 || kill.GetVictim().GetName() != "a,pid=1" || kill.GetVictim().GetPid() != 42 {
			t.Errorf("%s: got %s, %v", exhausted, uid, got)
		}
	}
	for _, ignored := range []string{line("14", "global_oom", container), line("6", "global_oom", "/system.slice/x.service"), "", ";"} {
		if _, got := new(reportParser).read(ignored); got != nil {
			t.Errorf("%q: got %v", ignored, got)
		}
	}
}

func TestCounters(t *testing.T) {
	for _, c := range []struct {
		before, now counts
		want        epitaphv1.OOMScope
	}{
		{counts{}, counts{1, 1, 1}, epitaphv1.OOMScope_OOM_SCOPE_POD},
		{counts{1, 1, 1}, counts{2, 2, 1}, epitaphv1.OOMScope_OOM_SCOPE_CONTAINER},
		{counts{}, counts{1, 0, 0}, epitaphv1.OOMScope_OOM_SCOPE_NODE},
		{counts{0, 1, 0}, counts{1, 1, 0}, epitaphv1.OOMScope_OOM_SCOPE_UNSPECIFIED},
	} {
		if got := c.now.killSince(c.before, 1); got == nil || got.GetScope() != c.want {
			t.Errorf("%v to %v: got %v", c.before, c.now, got)
		}
	}
	if got := (counts{1, 2, 2}).killSince(counts{1, 1, 1}, 1); got != nil {
		t.Errorf("a limit hit without a kill: got %v", got)
	}
}
