package wording

import (
	"cmp"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"epitaph.dev/epitaph/aggregator/internal/verdict/cause"
	"epitaph.dev/epitaph/aggregator/internal/verdict/decision"
	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/text"
)

const callerUnknown = "Kubernetes does not say by whom; Epitaph's component name-callers would."

// ofCause words what stopped a whole pod, and leaves the rest to ofRun.
func ofCause(decided decision.Decision) words {
	c := decided.Cause
	switch d := c.Detail.(type) {
	case cause.Remedy:
		return says("%s", Evicted(d))
	case cause.Rejection:
		if d.WasRunning {
			return says("The kubelet of node %s started again, and refused this pod, which had been running (%s: %s).", d.Node, d.Reason, quote(d.Message))
		}
		return says("The kubelet of node %s refused to run this pod (%s: %s).", d.Node, d.Reason, quote(d.Message))
	case cause.Overrun:
		return says("%s", overrun(d))
	case cause.Pressure:
		return says("%s", pressure(d))
	case cause.Deadline:
		return deadline(d)
	case cause.CriticalPod:
		return says("Preempted by the kubelet, to make room for a critical pod.")
	case cause.Shutdown:
		return says("Stopped because node %s was shutting down.", d.Node)
	case cause.NewReason:
		ended := "Ended"
		if d.Deleted {
			ended = "Deleted"
		}
		return says("%s for a reason that Epitaph does not know (%s: %s).", ended, d.Reason, quote(d.Message))
	case cause.NodeDeath:
		return podsNode(c.Code, d)
	case cause.Preemption:
		if d.By == nil {
			return says("Preempted by a %s of higher priority.", cmp.Or(when(d.ByGroup, "group of pods"), "pod"))
		}
		return says("Preempted by %s, which has a higher priority.", culprit(*d.By))
	case cause.Kueue:
		if c.Code == api.Preempted {
			return says(`Preempted by Kueue: "%s".`, quote(d.Message))
		}
		return says("Deleted by Kueue (%s: %s).", quote(d.Reason), quote(d.Message))
	case cause.Volcano:
		return volcano(d)
	case cause.Eviction:
		return says("Evicted through the Eviction API%s", eviction(d))
	case cause.NodeTaint:
		return says("Evicted because node %s %s.", d.Node, taint(d.Taint))
	case cause.DeviceTaint:
		return says("Evicted because one of its devices got a taint that it does not tolerate.")
	case cause.Deletion:
		return says("%s", deletion(d))
	case cause.Replaced:
		return says(`Stopped because the next run of CronJob "%s" was due, and its concurrencyPolicy is Replace. This run had taken %s.`, d.CronJob, text.Duration(d.Ran)).
			advises("Make a run quicker, schedule it less often, or set concurrencyPolicy: Forbid so that it can finish.")
	case cause.NoFailure:
		return says("The pod ended, and its status names no container that failed.")
	}
	w := ofRun(decided)
	kind := "Container"
	if c.Init {
		kind = "Init container"
	}
	w.sentence = fmt.Sprintf(`%s "%s" %s`, kind, c.Container, w.sentence)
	return w
}

func deadline(d cause.Deadline) words {
	whose := "The pod"
	if d.Job != "" {
		whose = `Job "` + d.Job + `"`
	}
	w := says("%s ran past its activeDeadlineSeconds of %d.", whose, d.Seconds)
	h := d.Holdout
	if h == nil {
		return w
	}
	return says(`%s Container "%s" had exited with code %d, %s before the deadline, but container "%s" kept the pod alive; a native sidecar would not.`,
		w.sentence, h.Done, h.DoneCode, text.Duration(h.DoneBefore), h.Container).
		advises(`If container "%s" is a helper, make it a native sidecar.`, h.Container)
}

func culprit(c evidence.Culprit) string {
	switch {
	case c.Hidden:
		return "a pod in another namespace"
	case c.PodName == "":
		return "another pod"
	}
	return c.PodNamespace + "/" + c.PodName
}

func volcano(d cause.Volcano) words {
	switch d.Action {
	case cause.VolcanoPreempt:
		return says("Preempted by Volcano, for a job of higher priority.")
	case cause.VolcanoReclaim:
		return says("Preempted by Volcano, to give another queue its share.")
	}
	return says("Deleted by Volcano (%s).", quote(d.Action))
}

func requestFrom(user string) string { return when(user != "", " The request came from "+user+".") }

// eviction goes on from "Evicted through the Eviction API".
func eviction(d cause.Eviction) string {
	switch {
	case d.Strategy != nil:
		return fmt.Sprintf(" by the descheduler, for its strategy %s.", quote(*d.Strategy)) + requestFrom(d.User)
	case d.Tool != "":
		return fmt.Sprintf(` by %s: "%s".`, d.Tool, quote(d.Message)) + requestFrom(d.User)
	case d.Emptier == evidence.Drain:
		return fmt.Sprintf(" while node %s was cordoned, as in a drain.", d.Node) + requestFrom(d.User)
	case d.Emptier != "":
		return fmt.Sprintf(" while %s was removing node %s.", d.Emptier, d.Node) + requestFrom(d.User)
	case d.User != "":
		return " by " + d.User + "."
	case d.Source != "":
		return fmt.Sprintf(`. An Event that names %s as its source says: "%s".`, d.Source, quote(d.Message))
	}
	return ". " + callerUnknown
}

var nodeFailures = map[string]string{
	corev1.TaintNodeUnreachable:  "was unreachable",
	corev1.TaintNodeNotReady:     "was not ready",
	corev1.TaintNodeOutOfService: "was marked out of service",
}

func taint(t *corev1.Taint) string {
	switch {
	case t == nil:
		return "had a NoExecute taint, which the pod does not tolerate"
	case nodeFailures[t.Key] != "":
		return fmt.Sprintf("%s for longer than the pod tolerates (%s)", nodeFailures[t.Key], t.ToString())
	}
	return fmt.Sprintf("has the taint %s, which the pod does not tolerate", t.ToString())
}

// cleanUpsOfJobs have a place for the Job's name.
var cleanUpsOfJobs = map[cause.Why]string{
	cause.JobDeleted:   `Deleted along with Job "%s".`,
	cause.JobSuspended: `Deleted because Job "%s" was suspended.`,
	cause.JobRequeued:  `Deleted because Kueue suspended Job "%s", which waits in its queue again.`,
	cause.JobEnded:     `Deleted because Job "%s" had already succeeded or failed.`,
	cause.JobShrunk:    `Deleted because the parallelism of Job "%s" was lowered.`,
}

func deletion(d cause.Deletion) string {
	owner := d.Owner
	switch d.Why {
	case cause.Unexplained:
		if d.User != "" {
			return "Deleted by " + d.User + "."
		}
		return "Deleted before it had finished. " + callerUnknown
	case cause.Forced:
		return "Force-deleted" + when(d.User != "", " by "+d.User) + ", without waiting for its containers to stop."
	case cause.NodeEmptied:
		return fmt.Sprintf("Deleted while %s was removing node %s.", d.Emptier, d.Node)
	case cause.ManifestRemoved:
		return fmt.Sprintf("Stopped because its static manifest on node %s was removed or changed.", d.Node)
	case cause.ByKubernetes:
		return fmt.Sprintf("Deleted by Kubernetes itself, as %s.", d.User)
	case cause.ScaledDown:
		return fmt.Sprintf(`Deleted, as %s "%s" does in a scale-down or a rollout.`, owner.Kind, owner.Name) + requestFrom(d.User)
	case cause.ByOwner:
		return fmt.Sprintf(`Deleted, probably by its controller, %s "%s" of %s.`, owner.Kind, owner.Name, owner.APIVersion) + requestFrom(d.User)
	default:
		return fmt.Sprintf(cleanUpsOfJobs[d.Why], owner.Name) + requestFrom(d.User)
	}
}
