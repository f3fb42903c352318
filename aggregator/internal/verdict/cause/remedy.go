package cause

import (
	"encoding/json"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// Remedy is why Epitaph evicts a pod. It has one of these.
type Remedy struct {
	detail
	Overrun *epitaphv1.StorageUse `json:"overrun,omitempty"`
	Threat  *epitaphv1.Threat     `json:"threat,omitempty"`
	Loop    *Loop                 `json:"loop,omitempty"`
}

// Loop is a container that keeps exiting by choice.
type Loop struct {
	Container           string
	ExitCode            int32
	BackOff, MaxBackOff time.Duration
}

// OfRemedy is the cause for a pod that Epitaph is about to evict.
func OfRemedy(r Remedy) *Cause {
	return &Cause{Code: api.Remedied, Caller: "epitaph", Detail: r, Stage: podstate.Ending, Outside: true}
}

// Condition keeps it in the pod's status, for any later leader.
func (r Remedy) Condition() corev1.PodCondition {
	message, _ := json.Marshal(r) // it has no field that can fail
	return corev1.PodCondition{Type: api.EvictingCondition, Status: corev1.ConditionTrue, Reason: string(api.Remedied), Message: string(message)}
}

// remedied needs a sign that the eviction went through. The kubelet overwrites that if it then evicts the pod too.
func remedied(p *evidence.Pod) *Cause {
	by := podstate.Condition(p.Pod, corev1.DisruptionTarget).Reason
	evicted := by == byEvictionAPI || by == string(api.Remedied) || by == corev1.PodReasonTerminationByKubelet
	if !evicted || !p.DeletedAlive() || p.EndedBefore(p.DeletedAt) {
		return nil
	}
	var remedy Remedy
	if json.Unmarshal([]byte(podstate.Condition(p.Pod, api.EvictingCondition).Message), &remedy) != nil {
		return nil
	}
	return OfRemedy(remedy)
}

// CleanLoop returns the longest back-off in a pod, if every container that is down chose one of the clean exit codes, and
// otherwise nil. A probe's kill can end in exit 0 too, so a container with a probe needs the agent's evidence.
func CleanLoop(p *evidence.Pod, clean []int32) (longest *Loop) {
	for _, r := range p.Runs {
		pause := r.BackOff()
		if pause > 0 {
			r = r.With("", r.Status.LastTerminationState.Terminated)
		} else if !r.Over() || !r.Restarts() {
			continue
		}
		if !r.Over() || r.Init && !r.Sidecar() || !slices.Contains(clean, r.Code()) || r.Exit == nil && r.KubeletMayStop() {
			return nil
		}
		if code := OfRun(r, podstate.Failing).Code; code != api.Completed && code != api.ApplicationError {
			return nil
		}
		if pause > 0 && (longest == nil || pause > longest.BackOff) {
			longest = &Loop{Container: r.Spec.Name, ExitCode: r.Code(), BackOff: pause}
		}
	}
	return longest
}
