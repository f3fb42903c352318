// Package retries bounds the free retries that a Job gets for one cause. Without that, a cause that follows a Job from
// node to node would restart it for ever.
package retries

import (
	"sync"
	"sync/atomic"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"epitaph.dev/epitaph/aggregator/internal/fairmap"
	"epitaph.dev/epitaph/aggregator/internal/verdict"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/wire"
)

const (
	// A pod that ran for longLived may have made progress, as on spot instances. Such deaths get longLivedFactor times the retries.
	longLived       = 10 * time.Minute
	longLivedFactor = 10
	// Beyond these, the namespace that has the most loses its oldest. So many causes fit a ConfigMap.
	maxCauses, maxPods = 4000, 20_000
)

// Ledger counts free retries. An owner reference can name any UID, so all is kept by namespace.
type Ledger struct {
	perPod  int
	unsaved atomic.Bool

	mu     sync.Mutex
	counts *fairmap.Map[cause, count]
	free   *fairmap.Map[types.UID, struct{}] // the first failures that are counted
}

// cause is one way in which one Job's pods die.
type cause struct {
	Job       types.UID      `json:"job"`
	Code      api.ReasonCode `json:"code"`
	LongLived bool           `json:"long,omitempty"`
}

// count is the free retries for one cause. Those of earlier leaders are known in two ways, either of which may lack some.
type count struct {
	// saved is what the last leader wrote down, and found what records and pods show.
	saved, found int
	// granted are this leader's.
	granted int
	last    time.Time
}

func (c count) total() int { return max(c.saved, c.found) + c.granted }

// NewLedger allows so many retries for each pod that a Job needs.
func NewLedger(perPod int) *Ledger {
	return &Ledger{perPod: perPod, counts: fairmap.New[cause, count](maxCauses), free: fairmap.New[types.UID, struct{}](maxPods)}
}

// causeOf takes the Job's own controller, which may be nil. A JobSet makes new Jobs at each restart, so it counts as one.
func causeOf(job types.UID, above *api.Owner, code api.ReasonCode, started *metav1.Time, ended time.Time) cause {
	if above != nil && above.Kind == "JobSet" && len(validation.IsDNS1123Label(string(above.UID))) == 0 {
		job = above.UID
	}
	return cause{job, code, started != nil && ended.Sub(started.Time) >= longLived}
}

// firstFailure is what a death is counted as, so that one incident spends one retry. follows may be nil.
func firstFailure(pod types.UID, code api.ReasonCode, follows *api.PeerDeath) (types.UID, api.ReasonCode) {
	if follows != nil {
		return types.UID(follows.PodUid), api.ReasonCode(follows.ReasonCode)
	}
	return pod, code
}

// allowance grows with the Job's size and its progress. It also grows with each failure that has counted, which the
// Job's backoffLimit bounds.
func (l *Ledger) allowance(job *batchv1.Job, c cause) int {
	pods := int(max(ptr.Deref(job.Spec.Parallelism, 1), 1)) + int(job.Status.Succeeded) + int(job.Status.Failed)
	if c.LongLived {
		pods *= longLivedFactor
	}
	return l.perPod * pods
}

func (l *Ledger) spent(job *batchv1.Job, c cause) bool {
	counted, _ := l.counts.Get(job.Namespace, c)
	return counted.total() >= l.allowance(job, c)
}

func (l *Ledger) add(namespace string, pod types.UID, c cause, byEarlierLeader bool) {
	if _, counted := l.free.Get(namespace, pod); counted {
		return
	}
	l.free.Set(namespace, pod, struct{}{})
	counted, _ := l.counts.Get(namespace, c)
	if byEarlierLeader {
		counted.found++
	} else {
		counted.granted++
	}
	counted.last = time.Now()
	l.counts.Set(namespace, c, counted)
	l.unsaved.Store(true)
}

// Grant counts the free retry in a verdict. It returns false where the Job has had enough, and the pod must then be judged
// again with that in its evidence. The Job may be nil. It can be called for a pod any number of times.
func (l *Ledger) Grant(v verdict.Verdict, pod *corev1.Pod, job *batchv1.Job) bool {
	if job == nil || !v.FreeRetry {
		return true
	}
	first, code := firstFailure(pod.UID, v.Code, api.PeerDeathOf(v.Facts.GetFollows()))
	c := causeOf(job.UID, podstate.OwnerOf(metav1.GetControllerOfNoCopy(job)), code, pod.Status.StartTime, v.Time)
	// What the Job's controller may have read stays. A counted failure raises the allowance, which must not undo it.
	condition := podstate.Condition(pod, api.RetryableCondition)
	settled := condition.Reason != api.SilentReason || wire.Finished(pod)
	granted := settled && condition.Status == corev1.ConditionTrue
	refused := condition.Reason == api.RetriesSpentReason

	l.mu.Lock()
	defer l.mu.Unlock()
	_, counted := l.free.Get(job.Namespace, first)
	if refused || !counted && !granted && l.spent(job, c) {
		return false
	}
	_, judged := podstate.EndVerdict(pod)
	l.add(job.Namespace, first, c, judged || granted && condition.Reason != api.SilentReason)
	return true
}

// AllowsReboot reports whether a running pod would get a free retry if its node turned out to have rebooted.
func (l *Ledger) AllowsReboot(pod *corev1.Pod, job *batchv1.Job) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, code := range []api.ReasonCode{api.NodeRebooted, api.NodeKernelPanic} {
		c := causeOf(job.UID, podstate.OwnerOf(metav1.GetControllerOfNoCopy(job)), code, pod.Status.StartTime, time.Now())
		if l.spent(job, c) {
			return false
		}
	}
	return true
}
