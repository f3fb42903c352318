package cause

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/wire"
)

// What a kubelet does to a whole pod.
type (
	// Rejection is a pod that it did not admit. A kubelet that starts admits the running pods anew, and what it then refuses
	// is a change on the node.
	Rejection struct {
		detail
		Node, Reason, Message string
		WasRunning            bool
	}
	// Deadline is the pod's or, with a name, its Job's.
	Deadline struct {
		detail
		Job     string
		Seconds int64
		Holdout *Holdout
	}
	// CriticalPod has needed the room.
	CriticalPod struct{ detail }
	// Shutdown is a graceful one of the node.
	Shutdown struct {
		detail
		Node string
	}
	// NewReason is one that Kubernetes gives, and no rule knows.
	NewReason struct {
		detail
		Reason, Message string
		Deleted         bool
	}
)

// Holdout is a container that kept a pod alive after another was done.
type Holdout struct {
	Container, Done string
	DoneCode        int32
	DoneBefore      time.Duration
}

// kubeletsStatus finds a pod that its kubelet ended or refused.
func kubeletsStatus(p *evidence.Pod) *Cause {
	reason, message := p.Status.Reason, p.Status.Message
	if reason == "" || reason == "NodeLost" { // the node controller's note on a pod that may well be running
		reason, message = kubeletsDisruption(p)
	}
	if reason == "" || reason == string(api.NodeKernelPanic) { // that is Epitaph's own
		return nil
	}
	return kubeletSays(p, reason, message)
}

// kubeletsDisruption reads the condition that is all that a shutdown leaves on a pod that exits 0.
func kubeletsDisruption(p *evidence.Pod) (reason, message string) {
	c := p.Disruption()
	switch {
	case c.Reason != corev1.PodReasonTerminationByKubelet:
		return "", ""
	case lowOn.MatchString(c.Message):
		return "Evicted", c.Message
	case strings.Contains(c.Message, "critical pod"):
		return "Preempting", c.Message
	}
	return "Terminated", c.Message
}

// kubeletsEvent is for the time between the kubelet's Event, which comes before the kill, and the status, which comes
// after it. For a pod that exits 0 the status may never say. But the pod's owner can make such an Event too. So it does
// not count against what the kernel saw, and it earns a retry only where the kernel bears it out.
func kubeletsEvent(p *evidence.Pod) *Cause {
	event, ok := p.Latest(func(event evidence.Event) bool {
		return event.Source == kubelet && (EndsPod(event.Reason) || evidence.IsRejection(event.Reason) && wire.Finished(p.Pod))
	})
	if !ok || p.Status.Reason == string(api.NodeKernelPanic) || p.EndedBefore(event.First) {
		return nil
	}
	withNode := p.Any(evidence.Run.DiedWithNode)
	goesOn := !p.Over() && !p.Any(evidence.Run.StoppedByRuntime) && p.LastRestarted().Exit != nil
	if goesOn || withNode && !evidence.IsRejection(event.Reason) {
		return nil
	}
	c := kubeletSays(p, event.Reason, event.Message)
	if withNode || !c.excuses() {
		return c
	}
	// A probe or a deletion would have the runtime stop it too. The agent's word that the node ran short outweighs a probe.
	unexplained := func(r evidence.Run) bool { return r.StoppedByRuntime() && (!r.KubeletMayStop() || len(p.Shares) > 0) }
	deleted := p.DeletionTimestamp != nil && !p.DeletedLate
	switch {
	case !deleted && p.Any(unexplained):
		return c
	case !p.Over() || deleted || p.Any(func(r evidence.Run) bool { return r.FailedCheck() != "" }):
		return nil
	}
	c.Claimed = true
	return c
}

// excuses reports whether the cause lies outside the pod.
func (c *Cause) excuses() bool { return c.Cleared || cmp.Or(c.Blames, c.Code.Info().Fault).IsOutside() }

// kubeletSays reads a reason and a message of the kubelet's.
func kubeletSays(p *evidence.Pod, reason, message string) *Cause {
	refusal, refused := strings.CutPrefix(message, "Pod was rejected: ")
	unrecognized := &Cause{Code: api.Unknown, Caller: unknown, Detail: NewReason{Reason: reason, Message: message}}
	switch {
	case refused || evidence.IsRejection(reason) || strings.HasPrefix(message, "The node had condition"): // its reason can be "Evicted"
		return rejected(p, reason, refusal)
	case reason == "Evicted":
		return cmp.Or(overLimit(p, message), underPressure(p, message), unrecognized)
	case reason == "DeadlineExceeded" && p.Spec.ActiveDeadlineSeconds != nil && p.Status.StartTime != nil:
		return pastDeadline(p, kubelet, "", p.Status.StartTime.Time, *p.Spec.ActiveDeadlineSeconds)
	case reason == "Preempting":
		return &Cause{Code: api.Preempted, Caller: kubelet, Detail: CriticalPod{}}
	case reason == "Terminated" && strings.Contains(message, "node shutdown"):
		return &Cause{Code: api.NodeShutdown, Caller: kubelet, Detail: Shutdown{Node: p.Spec.NodeName}}
	}
	return unrecognized
}

func rejected(p *evidence.Pod, reason, message string) *Cause {
	rejection := Rejection{Node: p.Spec.NodeName, Reason: reason, Message: message, WasRunning: p.Any(evidence.Run.Started)}
	if p.Any(evidence.Run.DiedWithNode) {
		return ofNodeRecord(p.Death, NodeDeath{ThenRejected: &rejection})
	}
	c := &Cause{Code: api.AdmissionRejected, Caller: kubelet, Detail: rejection}
	if !rejection.WasRunning && evidence.RejectsSpec(reason) {
		c.Blames = api.FaultWorkload
	}
	return c
}

// pastDeadline points out the container that kept a finished pod alive.
func pastDeadline(p *evidence.Pod, caller, job string, began time.Time, seconds int64) *Cause {
	deadline := Deadline{Job: job, Seconds: seconds}
	due := began.Add(time.Duration(seconds) * time.Second)
	early := func(r evidence.Run) bool { return !r.Init && r.Finished().Before(due) && !r.Restarts() }
	first := slices.IndexFunc(p.Runs, early)
	late := slices.IndexFunc(p.Runs, func(r evidence.Run) bool { return !r.Init && r.Started() && !early(r) })
	if first >= 0 && late >= 0 {
		done := p.Runs[first]
		deadline.Holdout = &Holdout{Container: p.Runs[late].Spec.Name, Done: done.Spec.Name, DoneCode: done.Code(), DoneBefore: due.Sub(done.Finished())}
	}
	return &Cause{Code: api.DeadlineExceeded, Caller: caller, Detail: deadline}
}

var lowOn = regexp.MustCompile(`^The node was low on resource: ([a-z-]+)\.`)

// EndsPod holds for the reasons of the Events in which a kubelet says that it will end a pod that still looks healthy.
func EndsPod(reason string) bool {
	return slices.Contains([]string{"Evicted", "DeadlineExceeded", "Preempting"}, reason)
}
