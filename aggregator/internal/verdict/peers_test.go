package verdict

import (
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	api "epitaph.dev/epitaph/api/v1alpha1"
)

const lostPeer = ` lost_peers {address: "10.0.0.1" milliseconds_before: 40}`

func tied(change func(*evidence.Tie)) piece {
	first := evidence.Peer{
		UID: "first", Name: "train-2", Index: "2", Code: api.EvictedByAPI, Fault: api.FaultOperator, Retryable: api.RetryableTrue, Reason: "Evicted.",
	}
	return func(e *evidence.Evidence) {
		e.Tie = &evidence.Tie{Loss: evidence.Loss{Age: 40 * time.Millisecond}, Lost: first, First: first}
		change(e.Tie)
	}
}

func ofCronJob(policy batchv1.ConcurrencyPolicy, due int64) death {
	return death{pod: failedPod(143, deleting, ownedBy("Job")), pieces: []piece{func(e *evidence.Evidence) {
		e.CronJob = &batchv1.CronJob{ObjectMeta: metav1.ObjectMeta{Name: "export"}}
		e.CronJob.Spec.ConcurrencyPolicy = policy
		e.CronJob.Status.LastScheduleTime = new(metav1.Unix(due, 0))
		e.RunCreated = time.Unix(10, 0)
		e.DeletedAt = time.Unix(70, 0)
	}}}
}

func peerDeaths() map[string]death {
	follower := func(change func(*evidence.Tie)) death {
		return death{pod: failedPod(1), exit: "exit_code: 1" + lostPeer, pieces: []piece{tied(change)}}
	}
	return map[string]death{
		"a follower":            follower(func(*evidence.Tie) {}),
		"a follower's follower": follower(func(tie *evidence.Tie) { tie.Lost = evidence.Peer{Name: "train-1"} }),
		"a silent peer":         follower(func(tie *evidence.Tie) { tie.Loss.Silent = true }),
		"another owner's pod":   follower(func(tie *evidence.Tie) { tie.OtherGroup = true }),
		"a replaced run":        ofCronJob(batchv1.ReplaceConcurrent, 70),
	}
}

func TestOnlyAFollowerTakesTheFirstOnesFault(t *testing.T) {
	if v := peerDeaths()["a follower"].judge(t); v.Fault != api.FaultOperator || !v.FreeRetry || v.Culprit.PodName != "train-2" || v.Code != api.ApplicationError {
		t.Errorf("a follower got %+v", v)
	}
	if v := peerDeaths()["another owner's pod"].judge(t); v.Fault != api.FaultWorkload || v.FreeRetry || v.Culprit != nil {
		t.Errorf("a client got %+v", v)
	}
}

func TestWhichDeathsMayHaveFollowed(t *testing.T) {
	loggedAt := func(class string, before int64) []piece {
		return []piece{loggedClass(class, ""), func(e *evidence.Evidence) { e.LogTails["id"].Error.MillisecondsBefore = before }}
	}
	const own = "exit_code: 1" + lostPeer
	for name, c := range map[string]struct {
		death
		may bool
	}{
		"exit 1":                   {death{pod: failedPod(1), exit: own}, true},
		"an abort":                 {death{pod: failedPod(134), exit: "exit_code: 134 fatal_signal {number: 6 origin: ORIGIN_CONTAINER}" + lostPeer}, true},
		"a worker's abort":         {death{pod: failedPod(1), exit: own + ` child_crash {signal: 6 process {name: "python"}}`}, true},
		"an exception after it":    {death{pod: failedPod(1), exit: own, pieces: loggedAt(api.ClassUnhandledException, 20)}, true},
		"a timeout":                {death{pod: failedPod(1), exit: own, pieces: loggedAt(api.ClassTimeout, 900)}, true},
		"an exception before it":   {death{pod: failedPod(1), exit: own, pieces: loggedAt(api.ClassUnhandledException, 900)}, false},
		"an error of another kind": {death{pod: failedPod(1), exit: own, pieces: loggedAt(api.ClassFileNotFound, 20)}, false},
		"a segfault":               {death{pod: failedPod(139), exit: "exit_code: 139 fatal_signal {number: 11 origin: ORIGIN_KERNEL}" + lostPeer}, false},
		"an OOM kill":              {death{pod: failedPod(137), exit: "exit_code: 137 fatal_signal {number: 9 oom_kill {scope: OOM_SCOPE_CONTAINER}}" + lostPeer}, false},
		"a full disk":              {death{pod: failedPod(1), exit: own + ` facts {limit {kind: "NoSpace" main: true mount {kind: "shm"}}}`}, false},
	} {
		if end := c.judge(t).End; len(end.Losses) > 0 != c.may {
			t.Errorf("%s: got %+v", name, end)
		}
	}
}

func TestOnlyTheNextRunReplacesOne(t *testing.T) {
	if v := peerDeaths()["a replaced run"].judge(t); v.Routine || v.Fault != api.FaultWorkload || v.Retryable != api.RetryableFalse {
		t.Errorf("got %+v", v)
	}
	for name, d := range map[string]death{
		"before the next is due": ofCronJob(batchv1.ReplaceConcurrent, 10),
		"long before":            ofCronJob(batchv1.ReplaceConcurrent, 100),
		"with another policy":    ofCronJob(batchv1.ForbidConcurrent, 70),
	} {
		if v := d.judge(t); !v.Routine {
			t.Errorf("a deletion %s: got %+v", name, v)
		}
	}
}

func TestAJobIgnoresAFailureByItsFirstMatchingRule(t *testing.T) {
	onCondition := func(action batchv1.PodFailurePolicyAction) batchv1.PodFailurePolicyRule {
		return batchv1.PodFailurePolicyRule{Action: action, OnPodConditions: []batchv1.PodFailurePolicyOnPodConditionsPattern{
			{Type: api.RetryableCondition, Status: corev1.ConditionTrue},
		}}
	}
	onCode := func(code int32) batchv1.PodFailurePolicyRule {
		return batchv1.PodFailurePolicyRule{Action: batchv1.PodFailurePolicyActionCount, OnExitCodes: &batchv1.PodFailurePolicyOnExitCodesRequirement{
			Operator: batchv1.PodFailurePolicyOnExitCodesOpIn, Values: []int32{code},
		}}
	}
	ignore := onCondition(batchv1.PodFailurePolicyActionIgnore)
	for name, c := range map[string]struct {
		rules   []batchv1.PodFailurePolicyRule
		ignored bool
	}{
		"the example":        {[]batchv1.PodFailurePolicyRule{ignore}, true},
		"after another code": {[]batchv1.PodFailurePolicyRule{onCode(2), ignore}, true},
		"after its code":     {[]batchv1.PodFailurePolicyRule{onCode(1), ignore}, false},
		"a JobSet's":         {[]batchv1.PodFailurePolicyRule{onCondition(batchv1.PodFailurePolicyActionFailJob)}, false},
		"no rule":            {nil, false},
	} {
		d := peerDeaths()["a follower"]
		d.pieces = append(d.pieces, job(batchv1.JobSpec{PodFailurePolicy: &batchv1.PodFailurePolicy{Rules: c.rules}}))
		if got := d.judge(t).IgnoredByJob; got != c.ignored {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
