package oom

import (
	"epitaph.dev/epitaph/agent/internal/cgroups"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// counts are a pod's cgroup v2 counters. They include its containers, whose own cgroups are removed too soon to be read.
type counts struct{ kills, limitHits, ownLimitHits int64 }

func readCounts(folder string) (counts, bool) {
	all, allErr := cgroups.Counters(folder, "memory.events", "oom_kill", "oom")
	own, ownErr := cgroups.Counters(folder, "memory.events.local", "oom")
	return counts{all["oom_kill"], all["oom"], own["oom"]}, allErr == nil && ownErr == nil
}

// killSince returns the kill that the counters show, if any.
func (c counts) killSince(before counts, podLimit int64) *epitaphv1.OOMKill {
	switch {
	case c.kills <= before.kills:
		return nil
	case c.ownLimitHits > before.ownLimitHits:
		return &epitaphv1.OOMKill{Scope: epitaphv1.OOMScope_OOM_SCOPE_POD, LimitBytes: uint64(podLimit)}
	case c.limitHits > before.limitHits:
		return &epitaphv1.OOMKill{Scope: epitaphv1.OOMScope_OOM_SCOPE_CONTAINER}
	case c.limitHits == 0:
		return &epitaphv1.OOMKill{Scope: epitaphv1.OOMScope_OOM_SCOPE_NODE}
	default: // the last reading may have fallen between the hit and the kill
		return &epitaphv1.OOMKill{}
	}
}
