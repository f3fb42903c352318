package retries

import (
	"fmt"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"epitaph.dev/epitaph/aggregator/internal/verdict"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
)

func freeRetry(code api.ReasonCode) verdict.Verdict {
	return verdict.Verdict{StoredVerdict: podstate.StoredVerdict{Code: code}, FreeRetry: true, Time: time.Now()}
}

type deaths struct {
	*Ledger
	count int
}

// free kills a Job's pods until one counts, and returns how many did not.
func (d *deaths) free(job *batchv1.Job, code api.ReasonCode, ran time.Duration) (free int) {
	for ; free < 1000; free++ {
		d.count++
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: types.UID(fmt.Sprint(d.count))}}
		pod.Status.StartTime = new(metav1.NewTime(time.Now().Add(-ran)))
		granted := false
		for range 3 { // a pod is judged several times
			granted = d.Grant(freeRetry(code), pod, job)
		}
		if !granted {
			break
		}
	}
	return free
}

func jobOf(uid, ownerKind string) *batchv1.Job {
	job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{UID: types.UID(uid)}}
	if ownerKind != "" {
		job.OwnerReferences = []metav1.OwnerReference{{Kind: ownerKind, UID: types.UID(strings.ToLower(ownerKind)), Controller: new(true)}}
	}
	return job
}

func TestEveryCauseRunsOut(t *testing.T) {
	d := deaths{Ledger: NewLedger(5)}
	for _, code := range api.ReasonCodes() {
		if got := d.free(jobOf("a", ""), code, time.Second); got != 5 {
			t.Errorf("%s: got %d", code, got)
		}
	}
}

func TestWhatEarnsMore(t *testing.T) {
	d := deaths{Ledger: NewLedger(5)}
	wide := jobOf("wide", "")
	wide.Spec.Parallelism = new(int32(10))
	further := wide.DeepCopy()
	further.Status.Succeeded = 2
	for _, c := range []struct {
		name string
		job  *batchv1.Job
		ran  time.Duration
		want int
	}{
		{"ten pods", wide, 0, 50},
		{"no progress", wide, 0, 0},
		{"two more completions", further, 0, 10},
		{"pods that ran for long", jobOf("long", ""), time.Hour, 50},
		{"a CronJob's run", jobOf("monday", "CronJob"), 0, 5},
		{"its next", jobOf("tuesday", "CronJob"), 0, 5},
		{"a JobSet", jobOf("first", "JobSet"), 0, 5},
		{"its restart", jobOf("second", "JobSet"), 0, 0},
	} {
		if got := d.free(c.job, api.Preempted, c.ran); got != c.want {
			t.Errorf("%s: got %d, want %d", c.name, got, c.want)
		}
	}
}

func TestWhatAJobHasReadStays(t *testing.T) {
	d := deaths{Ledger: NewLedger(1)}
	spent := jobOf("spent", "")
	d.free(spent, api.NodeRebooted, 0)
	for name, c := range map[string]struct {
		job    *batchv1.Job
		phase  corev1.PodPhase
		status corev1.ConditionStatus
		reason string
		want   api.Retryable
	}{
		"a free retry":                   {spent, corev1.PodFailed, corev1.ConditionTrue, api.SilentReason, api.RetryableTrue},
		"a mark that it has yet to read": {spent, corev1.PodRunning, corev1.ConditionTrue, api.SilentReason, api.RetryableFalse},
		"a failure that has counted":     {jobOf("fresh", ""), corev1.PodFailed, corev1.ConditionFalse, api.RetriesSpentReason, api.RetryableFalse},
	} {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: types.UID(name)}, Status: corev1.PodStatus{
			Phase: c.phase, Conditions: []corev1.PodCondition{{Type: api.RetryableCondition, Status: c.status, Reason: c.reason}},
		}}
		if granted := d.Grant(freeRetry(api.NodeRebooted), pod, c.job); granted != (c.want == api.RetryableTrue) {
			t.Errorf("%s: granted is %v", name, granted)
		}
	}
	if d.AllowsReboot(&corev1.Pod{}, spent) || !d.AllowsReboot(&corev1.Pod{}, jobOf("fresh", "")) {
		t.Error("a silent node's pods are marked wrongly")
	}
}

func TestAnotherNamespaceCannotSpendThem(t *testing.T) {
	d := deaths{Ledger: NewLedger(5)}
	forged := jobOf("forged", "JobSet")
	forged.Namespace = "hostile"
	d.free(forged, api.Preempted, 0)
	if got := d.free(jobOf("real", "JobSet"), api.Preempted, 0); got != 5 {
		t.Errorf("the JobSet's own Job got %d", got)
	}
	for i := range maxCauses {
		forged.OwnerReferences = nil
		forged.UID = types.UID(fmt.Sprint(i))
		d.free(forged, api.Preempted, 0)
	}
	if got := d.free(jobOf("next", "JobSet"), api.Preempted, 0); got != 0 {
		t.Errorf("after a storm elsewhere it got %d more", got)
	}
}

func TestSavedCountsAndRecordsAreNotAddedUp(t *testing.T) {
	first := deaths{Ledger: NewLedger(3)}
	first.free(jobOf("a", ""), api.Preempted, 0)
	for records, want := range map[int]int{0: 2, 3: 2, 4: 1} { // the fourth came after the last save
		next := deaths{Ledger: NewLedger(5), count: 100}
		next.load(first.encode())
		for i := range records {
			_ = next.restore(&api.PodEpitaph{Record: api.PodRecord{
				PodUID: types.UID(fmt.Sprint(i)), ReasonCode: api.Preempted, Retryable: api.RetryableTrue,
				Owner: &api.Owner{APIVersion: "batch/v1", Kind: "Job", UID: "a"},
			}})
		}
		if got := next.free(jobOf("a", ""), api.Preempted, 0); got != want {
			t.Errorf("with %d records: got %d, want %d", records, got, want)
		}
	}
}

func TestTheCountsFitAConfigMap(t *testing.T) {
	l := NewLedger(1)
	for i := range 2 * maxCauses {
		c := cause{Job: types.UID(fmt.Sprintf("%063d", i)), Code: api.MemoryPressureEviction, LongLived: true}
		l.counts.Set(strings.Repeat("n", 63), c, count{granted: 1 << 20, last: time.Now()})
	}
	if size := len(l.encode()); size > 1<<20 {
		t.Errorf("they take %d bytes", size)
	}
}
