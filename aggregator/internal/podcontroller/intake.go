package podcontroller

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"epitaph.dev/epitaph/aggregator/internal/kube"
	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	"epitaph.dev/epitaph/aggregator/internal/verdict/wording"
	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// None of the functions in this file waits. Where one takes an ack, it calls that once no verdict that is still to be
// stored can need the evidence. ack must not wait either.

// addEvidence returns false where there is no room for it.
func (c *Controller) addEvidence(key kube.PodKey, apply func(*podEvidence)) bool {
	class, _ := c.Cache.Class(key)
	return c.addEvidenceAs(key, class, apply)
}

// addEvidenceAs is addEvidence for a pod that may have left the cache.
func (c *Controller) addEvidenceAs(key kube.PodKey, class kube.PodClass, apply func(*podEvidence)) bool {
	if !c.evidence.update(key, class, apply) {
		c.overflow(key.Node)
		return false
	}
	c.lookAt(key)
	return true
}

func (c *Controller) overflow(node string) {
	c.Overflows.Inc()
	c.Hub.Lose(node)
}

// AddExit takes a container's exit, at a time by its node's clock.
func (c *Controller) AddExit(key kube.PodKey, exit *epitaphv1.ContainerExit, at time.Time, sequence uint64, ack func()) {
	added := c.addEvidence(key, func(e *podEvidence) {
		if !e.addExit(&heldExit{exit, at, sequence, pendingAck{time.Now(), ack}}) {
			c.overflow(key.Node)
		}
	})
	if !added {
		ack()
	}
}

// AddLogTail takes the end of a container's log.
func (c *Controller) AddLogTail(key kube.PodKey, tail *epitaphv1.LogTail, ack func()) {
	added := c.addEvidence(key, func(e *podEvidence) {
		e.addLogTail(tail.GetContainerId(), &heldLogTail{tail, pendingAck{time.Now(), ack}})
	})
	if !added {
		ack()
	}
}

// AddOverrun takes a pod's use beyond a limit, from the status that its agent repeats.
func (c *Controller) AddOverrun(key kube.PodKey, overrun *epitaphv1.StorageUse) {
	c.addEvidence(key, func(e *podEvidence) { e.addOverrun(overrun) })
}

// AddOverrunEvent takes the event that tells of an overrun.
func (c *Controller) AddOverrunEvent(key kube.PodKey, overrun *epitaphv1.StorageUse, sequence uint64, ack func()) {
	added := c.addEvidence(key, func(e *podEvidence) {
		e.addOverrunEvent(overrun, &overrunEvent{sequence, pendingAck{time.Now(), ack}})
	})
	if !added {
		ack()
	}
}

// AddOOM takes an OOM kill that no exit tells of.
func (c *Controller) AddOOM(key kube.PodKey, oom evidence.OOM, sequence uint64, ack func()) {
	if !c.addEvidence(key, func(e *podEvidence) { e.addOOM(&heldOOM{oom, sequence, pendingAck{time.Now(), ack}}) }) {
		ack()
	}
}

// WarnOfOOM tells a pod's owner of an OOM kill that its container may survive.
func (c *Controller) WarnOfOOM(key kube.PodKey, oom evidence.OOM) {
	// The other sources cannot tell a child from the main process.
	if pod, _ := c.Cache.Pod(key); pod != nil && oom.GetSource() == "ebpf" {
		c.Announcer.WarnPod(pod, "ProcessOOMKilled", wording.ChildOOM(evidence.Join(pod, evidence.Evidence{}), oom))
	}
}

// AddPressure gives each pod its share of a resource that its node is short of.
func (c *Controller) AddPressure(node string, pressure *epitaphv1.Pressure) {
	for uid, share := range evidence.SharesOf(pressure) {
		c.addShare(kube.PodKey{Node: node, UID: uid}, pressure.GetResource(), share)
	}
}

func (c *Controller) addShare(key kube.PodKey, resource string, share evidence.Share) {
	pod, _ := c.Cache.Pod(key)
	if pod == nil {
		return
	}
	// The agent's report may lose the race with the eviction. From then on, a pod's share changes for that reason alone.
	isEviction := func(event *corev1.Event) bool { return event.Reason == "Evicted" }
	evicted := pod.Status.Reason == "Evicted" || slices.ContainsFunc(c.Cache.Events(pod), isEviction)
	_, judged := podstate.EndVerdict(pod)
	if wire.Finished(pod) && (!evicted || judged) {
		return
	}
	neighbor := &epitaphv1.PodRef{Uid: share.TopNeighbor.UID}
	c.NamePod(key.Node, neighbor)
	share.TopNeighbor = evidence.Neighbor{UID: neighbor.GetUid(), Namespace: neighbor.GetNamespace(), Name: neighbor.GetName()}
	c.addEvidence(key, func(e *podEvidence) {
		earlier, known := e.shares[resource]
		if share.TopNeighbor.Name == "" && earlier.TopNeighbor.UID == share.TopNeighbor.UID { // it has gone meanwhile
			share.TopNeighbor = earlier.TopNeighbor
		}
		if !known || !evicted {
			put(&e.shares, resource, share)
		}
	})
}

// AddTombstone takes the last version of a deleted pod from its node.
func (c *Controller) AddTombstone(key kube.PodKey, pod *corev1.Pod, history podstate.History, ack func()) {
	packed := podstate.Pack(podstate.Trim(pod, c.Records.Labels))
	added := c.addEvidence(key, func(e *podEvidence) {
		e.tombstone.ack()
		e.tombstone = tombstone{packed, history, pendingAck{time.Now(), ack}}
	})
	if !added {
		ack()
	}
}

// NamePod fills in a reference to a pod that exists or has lately gone. elsewhere says that it is another node's.
func (c *Controller) NamePod(node string, ref *epitaphv1.PodRef) (elsewhere bool) {
	known, elsewhere := c.Cache.NamePod(node, ref)
	if known {
		return elsewhere
	}
	if packed := c.lastSeen(kube.PodKey{Node: node, UID: ref.GetUid()}); packed != nil {
		pod := packed.Pod()
		ref.Uid = string(pod.UID)
		ref.Namespace = pod.Namespace
		ref.Name = pod.Name
	}
	return elsewhere
}

func (c *Controller) lastSeen(key kube.PodKey) (pod podstate.Packed) {
	c.evidence.visit(key, func(e *podEvidence) bool {
		pod = e.lastSeen
		return true
	})
	return pod
}

// podChanged notes what the pod's later versions will no longer show.
func (c *Controller) podChanged(change kube.PodChange) {
	before, now, gone := change.Before, change.Now, change.Gone
	if change.OnlyOutline {
		c.missedDeletion(now)
		return
	}
	key := kube.KeyOf(now)
	if key.Node == "" && !c.wasAwaited(now) {
		return
	}
	justFinished := before != nil && !wire.Finished(before) && wire.Finished(now)
	ending := gone || justFinished || now.DeletionTimestamp != nil
	if ending || podstate.LostIDs(before, now) != nil || c.lastSeen(key) != nil {
		added := c.addEvidenceAs(key, kube.ClassOf(now), func(e *podEvidence) {
			e.addChange(before, now, gone)
			if now.DeletionTimestamp != nil || gone {
				c.noteDeletion(e, now)
			}
		})
		if added {
			return
		}
	}
	if change.Held { // the API alone may give a verdict
		c.queue.Add(key)
	}
}

// wasAwaited reports whether the deletion of a pod that was never scheduled needs a verdict. Controllers delete such pods
// by the thousand, and only a deadline makes that a failure.
func (c *Controller) wasAwaited(pod *corev1.Pod) bool {
	job := c.Cache.Job(pod)
	return podstate.Controller(pod) == nil || job != nil && job.Spec.ActiveDeadlineSeconds != nil
}

// noteDeletion keeps what shows who deletes a pod. The Node may lose its taint, or be gone, before the pod has stopped.
func (c *Controller) noteDeletion(e *podEvidence, pod *corev1.Pod) {
	if node := c.Cache.Node(pod.Spec.NodeName); evidence.ExplainsDeletion(node) {
		e.node = node
	}
	if !e.callerSought {
		e.callerSought = true
		e.caller = c.Callers.OfPod(pod)
	}
}
