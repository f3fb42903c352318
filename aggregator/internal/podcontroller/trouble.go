package podcontroller

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"epitaph.dev/epitaph/aggregator/internal/kube"
	"epitaph.dev/epitaph/aggregator/internal/verdict"
	"epitaph.dev/epitaph/aggregator/internal/verdict/cause"
	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/obstacle"
	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// statusWait is how long a kubelet usually takes to report an exit. Its report brings the whole pod, and saves a request.
const statusWait = 3 * time.Second

// NeedsPod says until when a pod must be held whole: while it is ending, stuck or without its verdict, and for a while
// after each death, since evidence may come late.
func NeedsPod(pod *corev1.Pod) time.Time {
	switch {
	case pod.DeletionTimestamp != nil:
		return kube.Forever
	case pod.Spec.NodeName == "":
		return time.Time{}
	case !wire.Finished(pod) && obstacle.InStatus(pod) != nil:
		return kube.Forever
	}
	due, died := verdict.Due(podstate.Trim(pod, nil))
	if due {
		return kube.Forever
	}
	return died.Add(keepFor)
}

// lookAt queues a pod that may be only an outline so far.
func (c *Controller) lookAt(key kube.PodKey) {
	c.Cache.Want(key)
	c.queue.Add(key)
}

// eventCame passes over most Events about healthy pods. They are still there when such a pod dies.
func (c *Controller) eventCame(key kube.PodKey, event *corev1.Event) {
	if _, whole := c.Cache.Pod(key); whole || cause.EndsPod(event.Reason) {
		c.lookAt(key)
	}
}

func (c *Controller) nodeDied(r *api.NodeRecord) {
	for _, lost := range r.Pods {
		key := kube.PodKey{Node: r.NodeName, UID: string(lost.UID)}
		if pod := c.Cache.PodWithUID(lost.UID); pod != nil {
			c.lookAt(kube.KeyOf(pod))
		} else {
			c.queue.Add(key) // it may have lately gone
		}
	}
}

// load makes an outline whole, and returns how long to wait where it has not. Only a Job's pod that may be failing is in a
// race with its kubelet.
func (c *Controller) load(ctx context.Context, s *snapshot) (wait time.Duration, err error) {
	exits := slices.Collect(maps.Values(s.evidence.Exits))
	failed := func(exit *epitaphv1.ContainerExit) bool { return exit.GetExitCode() != 0 }
	races := kube.ClassOf(s.pod).RunsForJob && (len(exits) == 0 || slices.ContainsFunc(exits, failed))
	if wait := statusWait - time.Since(s.began); wait > 0 && !races {
		return wait, nil
	}
	c.Cache.Want(s.key)
	return 0, c.Cache.Load(ctx, s.key.Node)
}

// missedDeletion stands in for the tombstone of a healthy pod, in case its node sends none.
func (c *Controller) missedDeletion(outline *corev1.Pod) {
	if wire.Finished(outline) { // it had its verdict, or it would have been whole
		return
	}
	pod := outline.DeepCopy()
	for _, statuses := range [][]corev1.ContainerStatus{pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses} {
		for i := range statuses {
			statuses[i].ContainerID = ""
		}
	}
	history := podstate.History{Gone: true, LostIDs: podstate.LostIDs(outline, pod)}
	c.addEvidenceAs(kube.KeyOf(pod), kube.ClassOf(pod), func(e *podEvidence) {
		if e.tombstone.pod == nil {
			e.tombstone = tombstone{podstate.Pack(pod), history, pendingAck{arrived: time.Now()}}
		}
	})
}

// fullIDs completes the short IDs that were taken from an outline, by those in the evidence.
func fullIDs(e evidence.Evidence) map[string]string {
	if len(e.LostIDs) == 0 {
		return nil
	}
	known := slices.Concat(slices.Collect(maps.Keys(e.Exits)), slices.Collect(maps.Keys(e.LogTails)))
	for _, oom := range e.OOMs {
		known = append(known, oom.GetContainerId())
	}
	full := maps.Clone(e.LostIDs)
	for name, short := range full {
		if i := slices.IndexFunc(known, func(id string) bool { return strings.HasPrefix(id, short) }); i >= 0 {
			full[name] = known[i]
		}
	}
	return full
}
