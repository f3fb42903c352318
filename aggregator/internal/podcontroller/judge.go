package podcontroller

import (
	"net/netip"

	"epitaph.dev/epitaph/aggregator/internal/incidents"
	"epitaph.dev/epitaph/aggregator/internal/kube"
	"epitaph.dev/epitaph/aggregator/internal/verdict"
	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	"epitaph.dev/epitaph/internal/podstate"
)

// judge adds to the snapshot's evidence what depends on the verdict: the Job's free retries, and the tie to an earlier death.
func (c *Controller) judge(s *snapshot) (verdict.Verdict, bool) {
	v, ok := verdict.Judge(s.pod, s.evidence)
	if !ok {
		c.lookAtAll(c.incidents.Withdraw(s.pod.Namespace, s.pod.UID))
	}
	if !ok || s.isOld(v) {
		return v, ok
	}
	if !v.Fenced {
		v = c.grantRetry(s, v)
	}
	if v.End == nil {
		return v, true
	}
	tie, again := c.incidents.Note(c.deathOf(s, v))
	c.lookAtAll(again)
	if tie == nil {
		return v, true
	}
	s.evidence.Tie = tie
	v, _ = verdict.Judge(s.pod, s.evidence)
	return c.grantRetry(s, v), true
}

func (c *Controller) grantRetry(s *snapshot, v verdict.Verdict) verdict.Verdict {
	if !c.Retries.Grant(v, s.pod, s.evidence.Job) {
		s.evidence.RetriesSpent = true
		v, _ = verdict.Judge(s.pod, s.evidence)
	}
	return v
}

func (c *Controller) deathOf(s *snapshot, v verdict.Verdict) incidents.Death {
	pod := s.pod
	death := incidents.Death{
		Peer: evidence.Peer{
			UID: pod.UID, Name: pod.Name, Index: podstate.Index(pod), Code: v.Code, Fault: v.Fault, Retryable: v.Retryable,
			Reason: v.Reason, Fingerprint: v.Facts.GetError().GetFingerprint(),
		},
		End: *v.End, Key: s.key, Namespace: pod.Namespace, Subject: v.Subject, Group: c.Cache.Group(pod), HostNetwork: pod.Spec.HostNetwork,
	}
	for _, ip := range pod.Status.PodIPs {
		if address, err := netip.ParseAddr(ip.IP); err == nil {
			death.Addresses = append(death.Addresses, address.Unmap())
		}
	}
	return death
}

func (c *Controller) lookAtAll(keys []kube.PodKey) {
	for _, key := range keys {
		c.queue.Add(key)
	}
}
