package podcontroller

import (
	"cmp"
	"time"

	"k8s.io/apimachinery/pkg/types"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"epitaph.dev/epitaph/aggregator/internal/kube"
	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	"epitaph.dev/epitaph/internal/podstate"
)

// snapshot is all that is known of one pod at one time.
type snapshot struct {
	key kube.PodKey
	pod *corev1.Pod // nil where the API server has yet to show it
	// outline says that the pod is only that, and cannot be judged yet.
	outline  bool
	evidence evidence.Evidence
	progress progress
	// These are when its first and its last evidence came. They are zero where it has none.
	began, updated time.Time
	// fromTombstone says that the pod is known only from its node. tombstoneWait is how much longer to wait for the API
	// server's own version, which may be on its way.
	fromTombstone bool
	tombstoneWait time.Duration
}

func (c *Controller) snapshot(key kube.PodKey) *snapshot {
	cached, whole := c.Cache.Pod(key)
	s := &snapshot{key: key, pod: cached}
	var gone podstate.Packed
	callerSought := false
	c.evidence.visit(key, func(e *podEvidence) bool {
		s.evidence = e.copy()
		s.progress = e.progress
		s.began, s.updated = e.began, e.updated
		gone = e.lastSeen
		callerSought = e.callerSought
		if gone == nil && s.pod == nil && e.tombstone.pod != nil {
			gone = e.tombstone.pod
			s.evidence.History = e.tombstone.history
			s.fromTombstone = true
			s.tombstoneWait = evidenceWait - time.Since(e.tombstone.arrived)
		}
		return true
	})
	if gone != nil {
		s.pod = gone.Pod()
	}
	s.outline = cached != nil && !whole && gone == nil
	s.evidence.LostIDs = fullIDs(s.evidence)
	if s.pod != nil && !s.outline {
		c.addClusterEvidence(&s.evidence, s.pod)
		if s.pod.DeletionTimestamp != nil && !callerSought { // the cache is ahead of podChanged
			s.evidence.Caller = c.Callers.OfPod(s.pod)
		}
	}
	return s
}

func (c *Controller) addClusterEvidence(e *evidence.Evidence, pod *corev1.Pod) {
	e.Now = time.Now()
	e.Death, e.Lost = evidence.LatestDeath(pod, c.Cache.NodeRecordsOf(pod))
	e.Events = evidence.EventsOf(c.Cache.Events(pod))
	e.NodeNotices = evidence.EventsOf(c.Cache.NodeNotices(pod.Spec.NodeName))
	e.Job = c.Cache.Job(pod)
	e.Preemptor = func(uid string) evidence.Neighbor { return c.preemptor(pod, uid) }
	e.NameNeighbors = c.NameNeighbors
	e.ImagesRemoved = c.Cache.ImagesRemoved(pod.Spec.NodeName)
	e.ClockLag = c.Agents.ClockLag(pod.Spec.NodeName)
	if run, cron := c.Cache.DeletedRun(pod); cron != nil {
		e.CronJob = cron
		e.RunCreated = run.CreationTimestamp.Time
	}
	if e.Job != nil {
		e.JobShrunkAt = c.Cache.ShrunkAt(e.Job)
	}
	if node := c.Cache.Node(pod.Spec.NodeName); e.Node == nil || evidence.ExplainsDeletion(node) {
		e.Node = node
	}
	if pod.DeletionTimestamp != nil {
		e.History = e.After(nil, pod) // the cache can be ahead of podChanged
	}
}

// preemptor checks an Event's claim, so that nobody can have another pod named or blamed by its UID.
func (c *Controller) preemptor(victim *corev1.Pod, uid string) evidence.Neighbor {
	pod := c.Cache.PodWithUID(types.UID(uid))
	if pod == nil {
		return evidence.Neighbor{}
	}
	sameNode := cmp.Or(pod.Spec.NodeName, pod.Status.NominatedNodeName) == victim.Spec.NodeName
	if !sameNode || ptr.Deref(pod.Spec.Priority, 0) <= ptr.Deref(victim.Spec.Priority, 0) {
		return evidence.Neighbor{}
	}
	return evidence.Neighbor{UID: uid, Namespace: pod.Namespace, Name: pod.Name}
}
