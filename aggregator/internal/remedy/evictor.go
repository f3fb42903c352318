package remedy

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	api "epitaph.dev/epitaph/aggregator/api/v1alpha1"
	"epitaph.dev/epitaph/aggregator/internal/apiclient"
	"epitaph.dev/epitaph/aggregator/internal/verdict"
	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/text"
	"epitaph.dev/epitaph/internal/wire"
)

// The outcomes of a try. One without an outcome is told to nobody.
const evicted, refused, dryRun = "Evicted", "Refused", "DryRun"

const evictedBecause = "Evicted by Epitaph because "

type result struct {
	outcome string
	// why is the reason for a refusal.
	why  error
	wait time.Duration
}

// These stop a try in silence: for a moment, or because the pod is not Epitaph's to evict.
var errNotYet, errExempt = errors.New("not yet"), errors.New("exempt")

func (r result) message(c charge) string {
	switch r.outcome {
	case evicted:
		return text.Clean(evictedBecause+c.because, 1024)
	case dryRun:
		return text.Clean("Dry run: Epitaph would evict this pod because "+c.because, 1024)
	}
	why := r.why.Error()
	if cause, ok := apierrors.StatusCause(r.why, "DisruptionBudget"); ok {
		why = cause.Message
	}
	return text.Clean(fmt.Sprintf("Epitaph has not evicted this pod: %s. It wanted to because %s", text.Clean(strings.TrimSuffix(why, "."), 300), c.because), 1024)
}

func (c *Controller) try(ctx context.Context, pod *corev1.Pod, charge charge) result {
	ctx, cancel := context.WithTimeout(ctx, tryTimeout)
	defer cancel()
	err := c.evict(ctx, pod, charge)
	switch {
	case errors.Is(err, errNotYet), apierrors.IsConflict(err), apierrors.IsNotFound(err), errors.Is(ctx.Err(), context.Canceled):
		return result{wait: 2 * roundInterval}
	case errors.Is(err, errExempt):
		return result{wait: time.Minute}
	case err != nil:
		return result{outcome: refused, why: err}
	case c.DryRun:
		return result{outcome: dryRun, wait: maxPause}
	}
	return result{outcome: evicted, wait: maxPause}
}

func (c *Controller) evict(ctx context.Context, cached *corev1.Pod, charge charge) error {
	if wire.Ending(cached) || cached.Status.Reason != "" {
		return errExempt
	}
	workload := c.Cache.Workload(cached)
	siblings := c.Cache.PodsOf(workload)
	if unsettled(cached, siblings, c.evictions[workload], time.Now()) {
		return errNotYet
	}
	pod, err := c.Client.CoreV1().Pods(cached.Namespace).Get(ctx, cached.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	if pod.ResourceVersion != cached.ResourceVersion || charge.version != "" && charge.version != pod.ResourceVersion {
		return errNotYet
	}
	if err := c.permit(ctx, pod, siblings, charge); err != nil {
		return err
	}
	var grace *int64
	if charge.grace > 0 {
		grace = new(max(min(ptr.Deref(pod.Spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds), int64(charge.grace.Seconds())), 1))
	}
	// A rehearsal spares a pod that a budget protects from getting and losing its verdict on each try.
	if err := c.Writer.EvictPod(ctx, pod, grace, true); err != nil || c.DryRun {
		return err
	}
	if err := c.carryOut(ctx, pod, verdict.Remedy(pod, evictedBecause+charge.because), grace); err != nil {
		return err
	}
	last := eviction{time.Now(), pod.UID, map[types.UID]bool{}}
	for _, sibling := range siblings {
		last.siblings[sibling.UID] = true
	}
	c.evictions[workload] = last
	return nil
}

// carryOut stores the verdict first, because the pod may be gone a moment after its eviction.
func (c *Controller) carryOut(ctx context.Context, pod *corev1.Pod, v verdict.Verdict, grace *int64) error {
	change := apiclient.PodChange{Annotations: v.RemedyAnnotations(pod, c.Titus), Status: corev1.PodStatus{Conditions: v.Condition(pod)}, IfUnchanged: true}
	if err := c.Writer.PatchPod(ctx, pod, change); err != nil {
		return err
	}
	c.limit.Allow()
	if err := c.Writer.EvictPod(ctx, pod, grace, false); err != nil {
		if failed := c.pardon(ctx, pod); failed != nil {
			slog.Warn("cannot take back a verdict yet", "namespace", pod.Namespace, "pod", pod.Name, "error", failed)
		}
		return err
	}
	return nil
}

// pardon takes the verdict back from a pod that has not been evicted.
func (c *Controller) pardon(ctx context.Context, known *corev1.Pod) error {
	pod, err := c.Client.CoreV1().Pods(known.Namespace).Get(ctx, known.Name, metav1.GetOptions{})
	if err == nil && verdict.RemedyReason(pod) != "" && !wire.Ending(pod) {
		err = c.Writer.WithdrawFromPod(ctx, pod, podstate.RemedyKeys(pod))
	}
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil
	}
	return err
}

// permit applies the guards that the Eviction API knows nothing of.
func (c *Controller) permit(ctx context.Context, pod *corev1.Pod, siblings []*corev1.Pod, charge charge) error {
	namespace, err := c.Client.CoreV1().Namespaces().Get(ctx, pod.Namespace, metav1.GetOptions{})
	if err != nil {
		return err
	}
	node := c.Cache.Node(pod.Spec.NodeName)
	if node == nil || wire.Critical(pod) || api.LeftAlone(pod.Labels) || api.LeftAlone(pod.Annotations) || api.LeftAlone(namespace.Labels) || api.LeftAlone(node.Labels) {
		return errExempt
	}
	if charge.futile != "" {
		return errors.New(charge.futile)
	}
	if paused, err := c.Paused(ctx); err != nil {
		return err
	} else if paused {
		return errors.New("the ConfigMap " + api.PauseConfigMap + " pauses all actions")
	}
	reserve := 0
	if charge.cause == causeBackOff {
		reserve = c.PerMinute / 2
		if err := c.demandController(ctx, pod); err != nil {
			return err
		}
	}
	if c.limit.Tokens() < float64(reserve+1) {
		return errors.New("it has reached its rate of evictions for the whole cluster")
	}
	if owner := metav1.GetControllerOfNoCopy(pod); charge.cause == causeLimit || !ready(pod) || owner != nil && owner.Kind == "Job" {
		return nil
	}
	return c.demandAnotherReplica(ctx, pod, siblings)
}
