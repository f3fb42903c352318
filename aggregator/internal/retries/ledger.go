// Package retries bounds the free retries that a Job gets for one cause. Without that, a cause that follows a Job from
// node to node would restart it for ever.
package retries

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/lru"
	"k8s.io/utils/ptr"

	api "epitaph.dev/epitaph/aggregator/api/v1alpha1"
	"epitaph.dev/epitaph/aggregator/internal/apiclient"
	"epitaph.dev/epitaph/aggregator/internal/verdict"
	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/wire"
)

const (
	// A pod that ran for longLived may have made progress, as on spot instances. Such deaths get longLivedFactor times the retries.
	longLived       = 10 * time.Minute
	longLivedFactor = 10
	// Beyond these, the least recently used are forgotten.
	maxCauses, maxPods = 10_000, 20_000
)

// Ledger counts free retries.
type Ledger struct {
	perPod int

	mu     sync.Mutex
	counts *lru.Cache // an int, by cause
	free   *lru.Cache // the UIDs of the pods that are counted
}

// cause is one way in which one Job's pods die.
type cause struct {
	job       types.UID
	code      api.ReasonCode
	longLived bool
}

// NewLedger allows so many retries for each pod that a Job needs.
func NewLedger(perPod int) *Ledger {
	return &Ledger{perPod: perPod, counts: lru.New(maxCauses), free: lru.New(maxPods)}
}

// causeOf takes the Job's own controller, which may be nil. A JobSet makes new Jobs at each restart, so it counts as one.
func causeOf(job types.UID, above *api.Owner, code api.ReasonCode, started *metav1.Time, ended time.Time) cause {
	if above != nil && above.Kind == "JobSet" {
		job = above.UID
	}
	return cause{job, code, started != nil && ended.Sub(started.Time) >= longLived}
}

// allowance grows with the Job's size and its progress. It also grows with each failure that has counted, which the
// Job's backoffLimit bounds.
func (l *Ledger) allowance(job *batchv1.Job, c cause) int {
	pods := int(max(ptr.Deref(job.Spec.Parallelism, 1), 1)) + int(job.Status.Succeeded) + int(job.Status.Failed)
	if c.longLived {
		pods *= longLivedFactor
	}
	return l.perPod * pods
}

func (l *Ledger) count(c cause) int {
	stored, _ := l.counts.Get(c)
	count, _ := stored.(int)
	return count
}

func (l *Ledger) add(pod types.UID, c cause) {
	if _, counted := l.free.Get(pod); !counted {
		l.free.Add(pod, true)
		l.counts.Add(c, l.count(c)+1)
	}
}

// Charge counts the free retry in a verdict, or takes it out where the Job has had enough. The Job may be nil. It can
// be called for a pod any number of times.
func (l *Ledger) Charge(v *verdict.Verdict, pod *corev1.Pod, job *batchv1.Job) {
	// Where the verdict cannot tell, a Job's rule on DisruptionTarget still makes the retry free.
	disrupted := podstate.Condition(pod, corev1.DisruptionTarget).Status == corev1.ConditionTrue
	free := v.Retryable == api.RetryableTrue || v.Retryable == api.RetryableUnknown && disrupted
	if job == nil || !free || v.Routine || v.Stage == verdict.Restarted {
		return
	}
	ended := v.Time
	if ended.IsZero() {
		ended = time.Now()
	}
	c := causeOf(job.UID, podstate.OwnerOf(metav1.GetControllerOfNoCopy(job)), v.Code, pod.Status.StartTime, ended)
	// What the Job's controller may have read stays. A counted failure raises the allowance, which must not undo it.
	condition := podstate.Condition(pod, api.RetryableCondition)
	settled := condition.Reason != api.SilentReason || wire.Finished(pod)
	granted := settled && condition.Status == corev1.ConditionTrue
	refused := condition.Reason == api.RetriesSpentReason

	l.mu.Lock()
	defer l.mu.Unlock()
	_, counted := l.free.Get(pod.UID)
	if refused || !counted && !granted && l.count(c) >= l.allowance(job, c) {
		v.RefuseRetry()
		return
	}
	l.add(pod.UID, c)
}

// AllowsReboot reports whether a running pod would get a free retry if its node turned out to have rebooted.
func (l *Ledger) AllowsReboot(pod *corev1.Pod, job *batchv1.Job) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, code := range []api.ReasonCode{api.NodeRebooted, api.NodeKernelPanic} {
		c := causeOf(job.UID, podstate.OwnerOf(metav1.GetControllerOfNoCopy(job)), code, pod.Status.StartTime, time.Now())
		if l.count(c) >= l.allowance(job, c) {
			return false
		}
	}
	return true
}

// Restore counts the retries that earlier leaders have given, as far as their records are kept. It tries until it
// succeeds, or the context ends.
func (l *Ledger) Restore(ctx context.Context, client *apiclient.Client) {
	_ = wait.PollUntilContextCancel(ctx, 10*time.Second, true, func(ctx context.Context) (bool, error) { // it fails only at the end
		err := client.EachPodRecord(ctx, "", l.restore)
		if err != nil && ctx.Err() == nil {
			slog.Warn("cannot count the earlier free retries yet", "error", err)
		}
		return err == nil, nil
	})
}

func (l *Ledger) restore(e *api.PodEpitaph) error {
	r := &e.Record
	job := r.Controller
	if job == nil {
		job = r.Owner
	}
	evicted := slices.Contains([]api.ReasonCode{api.DiskPressureEviction, api.MemoryPressureEviction, api.PIDPressureEviction}, r.ReasonCode)
	free := r.Retryable == api.RetryableTrue || r.Retryable == api.RetryableUnknown && evicted
	if podstate.IsJob(job) && free && !r.Restart {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.add(r.PodUID, causeOf(job.UID, r.Owner, r.ReasonCode, r.Started, r.Time.Time))
	}
	return nil
}
