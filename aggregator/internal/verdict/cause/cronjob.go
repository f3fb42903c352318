package cause

import (
	"time"

	batchv1 "k8s.io/api/batch/v1"

	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
)

// Replaced is a run that its CronJob has deleted for the next one.
type Replaced struct {
	detail
	CronJob string
	Ran     time.Duration
}

func mayBeReplaced(p *evidence.Pod) bool {
	return p.CronJob != nil && p.CronJob.Spec.ConcurrencyPolicy == batchv1.ReplaceConcurrent
}

// replaced holds where the next run was due by the time of the deletion, which is known only to the second.
func replaced(p *evidence.Pod) *Cause {
	if !mayBeReplaced(p) || p.CronJob.Status.LastScheduleTime == nil {
		return nil
	}
	due := p.CronJob.Status.LastScheduleTime.Time
	if !due.After(p.RunCreated) || due.After(p.DeletedAt.Add(time.Second)) {
		return nil
	}
	return &Cause{
		Code: api.Deleted, Caller: "cronjob-controller", Blames: api.FaultWorkload,
		Detail: Replaced{CronJob: p.CronJob.Name, Ran: p.DeletedAt.Sub(p.RunCreated)}, Basis: podstate.Basis{podstate.BasisReplaced},
	}
}
