package podcontroller

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"epitaph.dev/epitaph/aggregator/internal/apiclient"
	"epitaph.dev/epitaph/aggregator/internal/kube"
	"epitaph.dev/epitaph/aggregator/internal/verdict"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
)

const (
	// evidenceWait is how long a tentative verdict waits for better evidence. Evidence that comes even later still replaces it.
	evidenceWait = 5 * time.Second
	// restartInterval spaces the writes for a crash loop.
	restartInterval = 10 * time.Second
	// slowKubelet is how long a kubelet may take to report a failure before the kernel's word is passed on.
	slowKubelet = 30 * time.Second
	// oldAfter is the age from which a death that nobody saw is history, as at a first install.
	oldAfter = time.Hour
	// webhookTries is how often a write is repeated for an admission webhook that is down. That takes about 80 s.
	webhookTries = 12
)

// write judges a pod and stores the verdict. It returns how long to wait where the verdict is not due yet.
func (c *Controller) write(ctx context.Context, s *snapshot) (wait time.Duration, err error) {
	v, ok := c.judge(s)
	if !ok || v.Fenced {
		return 0, nil
	}
	isNew := v.Supersedes(v.Predecessor(s.pod)) && v.Supersedes(s.progress.stored)
	switch {
	case v.Stage == podstate.Failing || v.Stage == podstate.Ending:
		c.tellOfFailure(s, v)
		return 0, c.writeEarly(ctx, s, v, isNew)
	case !isNew:
		return 0, nil
	}

	if v.Tentative && (s.progress.waitingSince.IsZero() || !c.Agents.Synced(s.key.Node)) {
		s.progress.waitingSince = time.Now()
		if !c.saveProgress(s) { // with nowhere to note the wait, it would never end
			return 0, c.writeFinal(ctx, s, v)
		}
	}
	wait = max(s.progress.delay(v, time.Now()), time.Until(c.Panics.UrgentUntil()))
	if wait > 0 {
		return wait, nil
	}
	return 0, c.writeFinal(ctx, s, v)
}

// sawEnd reports whether this process saw the pod end, or has evidence from its node.
func (s *snapshot) sawEnd() bool {
	e := &s.evidence
	return s.fromTombstone || !e.EndSeen.IsZero() || len(e.Exits)+len(e.OOMs)+len(e.Overruns) > 0
}

// isOld holds for a death that is recorded, but neither announced nor counted.
func (s *snapshot) isOld(v verdict.Verdict) bool {
	over := v.Stage == podstate.Ended || v.Restart
	return over && !s.sawEnd() && time.Since(v.Time) > oldAfter
}

// delay is how long a verdict has yet to wait.
func (p progress) delay(v verdict.Verdict, now time.Time) (wait time.Duration) {
	if v.Restart {
		wait = max(wait, restartInterval-now.Sub(p.recorded))
	}
	if v.Tentative {
		wait = max(wait, evidenceWait-now.Sub(p.waitingSince))
	}
	return wait
}

func (c *Controller) saveProgress(s *snapshot) bool {
	c.Cache.Want(s.key)
	return c.evidence.update(s.key, kube.ClassOf(s.pod), func(e *podEvidence) { e.progress = s.progress })
}

// writeEarly writes to a pod before its end. A Job reads the condition the moment that its pod is Failed, and a deleted
// pod is gone a moment after that.
func (c *Controller) writeEarly(ctx context.Context, s *snapshot, v verdict.Verdict, isNew bool) error {
	conditions := v.JobConditions(s.pod)
	if isNew && v.Stage == podstate.Ending && !v.Tentative && (!v.Routine || s.evidence.Job != nil) {
		return c.patchVerdict(ctx, s, v.StoredVerdict, conditions)
	}
	if len(conditions) == 0 {
		return nil
	}
	return c.patch(ctx, s, nil, conditions)
}

// tellOfFailure puts an Event on a pod that lives on after the kernel has seen a container fail. Where the pod is only
// waiting for its kubelet, that is worth telling only after a while. Such a pod is looked at every reviewInterval.
func (c *Controller) tellOfFailure(s *snapshot, v verdict.Verdict) {
	if v.Stage != podstate.Failing || s.evidence.Exits[v.Run] == nil || s.progress.failureTold {
		return
	}
	if s.progress.failingSince.IsZero() {
		s.progress.failingSince = time.Now()
	}
	if v.OthersRun && !v.Tentative || time.Since(s.progress.failingSince) >= slowKubelet {
		c.Announcer.WarnPod(s.pod, "ContainerFailed", v.Reason)
		s.progress.failureTold = true
	}
	c.evidence.visit(s.key, func(e *podEvidence) bool {
		e.progress = s.progress
		return true
	})
}

// writeFinal stores a verdict, unless the pod's record has one that is as good. The pod then gets that, and nobody is told again.
func (c *Controller) writeFinal(ctx context.Context, s *snapshot, v verdict.Verdict) error {
	record, err := c.earlierRecord(ctx, s, v)
	if err != nil {
		return err
	}
	stored, repeats := v.Recorded(record)
	if !repeats {
		stored = v.StoredVerdict
	}
	switch {
	case record != nil && record.NodeName != s.key.Node: // a tombstone that names another node's pod
	case repeats:
		err = c.patchVerdict(ctx, s, stored, nil)
	default:
		err = c.store(ctx, s, v)
	}
	if err != nil {
		return err
	}
	s.progress.stored = stored
	c.saveProgress(s)
	return nil
}

// earlierRecord looks for one where an earlier leader may have stored a verdict that the pod does not show. A tombstone
// can be older than the verdict, and a pod's status may have refused it. It returns nil where there is none.
func (c *Controller) earlierRecord(ctx context.Context, s *snapshot, v verdict.Verdict) (*api.PodRecord, error) {
	unmarked := v.Predecessor(s.pod).Code == "" && s.progress.stored.Code == ""
	if s.fromTombstone || unmarked && !s.sawEnd() {
		return c.Records.Load(ctx, s.pod)
	}
	return nil, nil
}

// store writes the record first, because the verdict on the pod says that all is done.
func (c *Controller) store(ctx context.Context, s *snapshot, v verdict.Verdict) error {
	owner := c.Cache.Owner(s.pod)
	if !v.Routine {
		record := v.Record(s.pod, s.evidence)
		record.Owner = owner
		if err := c.Records.SaveWithLastWords(ctx, s.pod, record, v.LastWords); err != nil {
			return err
		}
	}
	if err := c.patchVerdict(ctx, s, v.StoredVerdict, v.JobConditions(s.pod)); err != nil {
		return err
	}
	if !s.isOld(v) {
		c.announce(s, owner, v)
	}
	if v.Stage == podstate.Ended && !v.Tentative && !s.updated.IsZero() {
		c.Latency.Observe(time.Since(s.updated).Seconds())
	}
	s.progress.waitingSince = time.Time{}
	if !v.Routine {
		s.progress.recorded = time.Now()
	}
	return nil
}

// announce tells of each death once, however often its sentence is improved.
func (c *Controller) announce(s *snapshot, owner *api.Owner, v verdict.Verdict) {
	this := announcement{stage: v.Stage, code: v.Code, routine: v.Routine}
	if v.Restart {
		this.run = v.Run
	}
	earlier := v.Predecessor(s.pod)
	final := v.Restart || podstate.Judged(s.pod)
	byEarlierLeader := final && earlier.Subject == v.Subject && earlier.Code == v.Code && s.progress.announced == announcement{}
	if this == s.progress.announced || byEarlierLeader {
		c.Announcer.Reworded(s.pod, owner, v)
	} else {
		c.Announcer.PodVerdict(s.pod, owner, v)
	}
	s.progress.announced = this
}

func (c *Controller) patchVerdict(ctx context.Context, s *snapshot, v podstate.StoredVerdict, conditions []corev1.PodCondition) error {
	return c.patch(ctx, s, v.Annotations(s.pod, c.Titus), append(conditions, v.Condition()))
}

// patch writes only to the pod as it was judged, so that a stale cache cannot undo a newer verdict.
func (c *Controller) patch(ctx context.Context, s *snapshot, annotations map[string]string, conditions []corev1.PodCondition) error {
	if s.evidence.Gone {
		return nil
	}
	change := apiclient.PodChange{Annotations: annotations, Status: corev1.PodStatus{Conditions: conditions}, IfUnchanged: true}
	leftOut, err := c.Client.PatchPodAnyway(ctx, s.pod, change)
	mayRecover := apiclient.IsWebhookDown(err) && c.queue.NumRequeues(s.key) < webhookTries
	if apiclient.IsDenied(err) && !mayRecover {
		leftOut, err = err, nil
	}
	c.Announcer.NotWritten(s.pod, leftOut)
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
