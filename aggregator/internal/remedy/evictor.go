package remedy

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"epitaph.dev/epitaph/aggregator/internal/apiclient"
	"epitaph.dev/epitaph/aggregator/internal/verdict"
	"epitaph.dev/epitaph/aggregator/internal/verdict/cause"
	"epitaph.dev/epitaph/aggregator/internal/verdict/wording"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/watchdog"
	"epitaph.dev/epitaph/internal/wire"
)

// The outcomes of a try. One without an outcome is told to nobody.
const evicted, refused, dryRun = "Evicted", "Refused", "DryRun"

type result struct {
	outcome string
	// why is the reason for a refusal.
	why  error
	wait time.Duration
}

// These stop a try in silence: for a moment, or because the pod is not Epitaph's to evict.
var errNotYet, errExempt = errors.New("not yet"), errors.New("exempt")

func (r result) message(c candidate) string {
	switch r.outcome {
	case evicted:
		return wording.Evicted(c.why)
	case dryRun:
		return wording.WouldEvict(c.why)
	}
	if budget, ok := apierrors.StatusCause(r.why, "DisruptionBudget"); ok {
		return wording.NotEvicted(c.why, budget.Message)
	}
	return wording.NotEvicted(c.why, r.why.Error())
}

func (c *Controller) try(ctx context.Context, pod *corev1.Pod, cand candidate) result {
	ctx, done := watchdog.TurnWithTimeout(ctx, "remedies", tryTimeout)
	defer done()
	err := c.evict(ctx, pod, cand)
	switch {
	case errors.Is(err, errNotYet), apierrors.IsConflict(err), apierrors.IsNotFound(err), errors.Is(ctx.Err(), context.Canceled):
		return result{wait: 2 * roundInterval}
	case errors.Is(err, errExempt):
		return result{wait: time.Minute}
	case err != nil:
		return result{outcome: refused, why: err}
	case c.DryRun:
		return result{outcome: dryRun, wait: refusalBackoff.Longest}
	}
	return result{outcome: evicted, wait: refusalBackoff.Longest}
}

func (c *Controller) evict(ctx context.Context, cached *corev1.Pod, cand candidate) error {
	if wire.Ending(cached) || cached.Status.Reason != "" {
		return errExempt
	}
	workload := c.Cache.Workload(cached)
	siblings := c.Cache.PodsOf(workload)
	if recovering(cached, siblings, c.evictions[workload], time.Now()) {
		return errNotYet
	}
	pod, err := c.Client.Pod(ctx, cached.Namespace, cached.Name)
	if err != nil {
		return err
	}
	if pod == nil || pod.ResourceVersion != cached.ResourceVersion || cand.version != "" && cand.version != pod.ResourceVersion {
		return errNotYet
	}
	if pod.Status.Reason != "" { // an outline does not show it
		return errExempt
	}
	if err := c.checkGuards(ctx, pod, siblings, cand); err != nil {
		return err
	}
	grace := cand.graceSeconds(pod)
	// A dry run first spares a pod that a budget protects from getting and losing its verdict on each try.
	if err := c.Client.EvictPod(ctx, pod, grace, true); err != nil || c.DryRun {
		return err
	}
	if err := c.annotateAndEvict(ctx, pod, cand.why, grace); err != nil {
		return err
	}
	last := eviction{time.Now(), pod.UID, map[types.UID]bool{}}
	for _, sibling := range siblings {
		last.siblings[sibling.UID] = true
	}
	c.evictions[workload] = last
	return nil
}

// annotateAndEvict stores the verdict first, because the pod may be gone a moment after its eviction.
func (c *Controller) annotateAndEvict(ctx context.Context, pod *corev1.Pod, why cause.Remedy, grace *int64) error {
	v := verdict.Remedy(pod, why)
	change := apiclient.PodChange{
		Annotations: v.Annotations(pod, c.Titus),
		Status:      corev1.PodStatus{Conditions: append(v.JobConditions(pod), v.Condition(), why.Condition())},
		IfUnchanged: true,
	}
	leftOut, err := c.Client.PatchPodAnyway(ctx, pod, change)
	if err != nil {
		return err
	}
	c.Announcer.NotWritten(pod, leftOut)
	c.limit.Allow()
	if err := c.Client.EvictPod(ctx, pod, grace, false); err != nil {
		if failed := c.rollBack(ctx, pod); failed != nil {
			slog.Warn("cannot take back a verdict yet", "namespace", pod.Namespace, "pod", pod.Name, "error", failed)
		}
		return err
	}
	return nil
}

// rollBack takes the verdict back from a pod that has not been evicted.
func (c *Controller) rollBack(ctx context.Context, known *corev1.Pod) error {
	ctx, done := watchdog.TurnWithTimeout(ctx, "remedies", tryTimeout)
	defer done()
	pod, err := c.Client.Pod(ctx, known.Namespace, known.Name)
	if pod == nil || !UnevictedPods.Match(pod) {
		return err
	}
	return apiclient.IgnoreStale(c.Client.RemoveFromPod(ctx, pod, podstate.EndMarks(pod)))
}

// graceSeconds is nil where the pod keeps its own grace period.
func (c candidate) graceSeconds(pod *corev1.Pod) *int64 {
	if c.grace <= 0 {
		return nil
	}
	own := ptr.Deref(pod.Spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds)
	return new(max(min(own, int64(c.grace.Seconds())), 1))
}

// checkGuards applies the guards that the Eviction API knows nothing of.
func (c *Controller) checkGuards(ctx context.Context, pod *corev1.Pod, siblings []*corev1.Pod, cand candidate) error {
	namespace, err := c.Client.Namespace(ctx, pod.Namespace)
	if err != nil {
		return err
	}
	node := c.Cache.Node(pod.Spec.NodeName)
	if node == nil || wire.Critical(pod) {
		return errExempt
	}
	if slices.ContainsFunc([]map[string]string{pod.Labels, pod.Annotations, namespace.Labels, node.Labels}, api.LeftAlone) {
		return errExempt
	}
	if cand.futile != "" {
		return errors.New(cand.futile)
	}
	if paused, err := c.Client.Paused(ctx); err != nil {
		return err
	} else if paused {
		return errors.New("the ConfigMap " + api.PauseConfigMap + " pauses all actions")
	}
	reserve := 0
	if cand.cause == causeBackOff {
		reserve = c.PerMinute / 2
		if err := c.requireController(ctx, pod); err != nil {
			return err
		}
	}
	if c.limit.Tokens() < float64(reserve+1) {
		return errors.New("it has reached its rate of evictions for the whole cluster")
	}
	if owner := metav1.GetControllerOfNoCopy(pod); cand.cause == causeLimit || !ready(pod) || owner != nil && owner.Kind == "Job" {
		return nil
	}
	return c.requireAnotherReplica(ctx, pod, siblings)
}
