package podstate

import (
	"encoding/json"

	corev1 "k8s.io/api/core/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/wire"
)

// StoredVerdict is a verdict as Epitaph keeps it in a pod's status. Whoever may edit a pod can write its annotations but
// not its status, so Epitaph writes the annotations for others and believes only this.
type StoredVerdict struct {
	// Restart says that it is about a container's restart, and not about the pod's end.
	Restart   bool           `json:"-"`
	Code      api.ReasonCode `json:"-"`
	Reason    string         `json:"reason"`
	Caller    string         `json:"caller,omitempty"`
	Retryable api.Retryable  `json:"retryable,omitempty"`
	Fault     api.Fault      `json:"fault,omitempty"`
	Routine   bool           `json:"routine,omitempty"`
	// Subject tells one death from the next, and Digest two decisions on the same death.
	Subject string `json:"subject"`
	Digest  string `json:"digest,omitempty"`
	Basis   Basis  `json:"basis,omitempty"`
	// Restarts is how many the pod's containers had had in all, for a verdict on one of them.
	Restarts int32 `json:"restarts,omitempty"`
}

// Condition is the form in which it is stored.
func (v StoredVerdict) Condition() corev1.PodCondition {
	kind := api.VerdictCondition
	if v.Restart {
		kind = api.RestartVerdictCondition
	}
	message, _ := json.Marshal(v) // it has no field that can fail
	return corev1.PodCondition{Type: kind, Status: corev1.ConditionTrue, Reason: string(v.Code), Message: string(message)}
}

// Annotations are the verdict as its pod shows it to others. Another tool's reason under Titus's keys stays.
func (v StoredVerdict) Annotations(pod *corev1.Pod, titus bool) map[string]string {
	if v.Restart {
		return map[string]string{api.RestartReasonAnnotation: v.Reason, api.RestartCodeAnnotation: string(v.Code)}
	}
	annotations := map[string]string{api.PodReasonAnnotation: v.Reason}
	annotations[api.PodCodeAnnotation] = string(v.Code)
	annotations[api.PodCallerAnnotation] = v.Caller
	annotations[api.PodRetryableAnnotation] = string(v.Retryable)
	if titus && v.Code != api.Completed && ForeignReason(pod) == "" {
		annotations[api.TitusPodReasonAnnotation] = v.Reason
		annotations[api.TitusPodCallerAnnotation] = v.Caller
		if code := v.Code.Info().TitusCode; code != "" {
			annotations[api.TitusPodCodeAnnotation] = code
		}
	}
	return annotations
}

// EndVerdict returns the verdict on a pod's end. The pod may have yet to finish; see Judged.
func EndVerdict(pod *corev1.Pod) (StoredVerdict, bool) {
	return readVerdict(Condition(pod, api.VerdictCondition))
}

// RestartVerdict returns the verdict on the latest restart in a pod.
func RestartVerdict(pod *corev1.Pod) (StoredVerdict, bool) {
	return readVerdict(Condition(pod, api.RestartVerdictCondition))
}

func readVerdict(c corev1.PodCondition) (StoredVerdict, bool) {
	v := StoredVerdict{Restart: c.Type == api.RestartVerdictCondition, Code: api.ReasonCode(c.Reason)}
	if c.Type == "" || json.Unmarshal([]byte(c.Message), &v) != nil {
		return StoredVerdict{}, false
	}
	return v, true
}

// Judged reports whether a pod carries the verdict on its end, from after it had finished.
func Judged(pod *corev1.Pod) bool {
	v, _ := EndVerdict(pod)
	return v.Basis.Has(BasisEnded)
}

// AwaitsEndWithNode reports whether a pod that lives on has the verdict that it ends with its node.
func AwaitsEndWithNode(pod *corev1.Pod) bool {
	v, _ := EndVerdict(pod)
	return !wire.Ending(pod) && v.Basis.Has(BasisNodeDeath)
}

// Evicting reports whether a remedy has set out to evict a pod.
func Evicting(pod *corev1.Pod) bool { return Condition(pod, api.EvictingCondition).Type != "" }

// ForeignReason is a reason under Titus's key that Epitaph did not write.
func ForeignReason(pod *corev1.Pod) string {
	if reason := pod.Annotations[api.TitusPodReasonAnnotation]; reason != pod.Annotations[api.PodReasonAnnotation] {
		return reason
	}
	return ""
}

// Marks name some of what Epitaph has written on a pod.
type Marks struct {
	Annotations []string
	Conditions  []corev1.PodConditionType
}

// SilenceMarks are what a pod gets while its node is silent.
func SilenceMarks() Marks {
	return Marks{Conditions: []corev1.PodConditionType{api.RetryableCondition, api.SilentBootCondition}}
}

// EndMarks are all that foretell a pod's end, and must go if it does not come.
func EndMarks(pod *corev1.Pod) Marks {
	marks := Marks{
		Annotations: []string{api.PodReasonAnnotation, api.PodCodeAnnotation, api.PodCallerAnnotation, api.PodRetryableAnnotation},
		Conditions:  append(SilenceMarks().Conditions, api.VerdictCondition, api.EvictingCondition),
	}
	if ForeignReason(pod) == "" {
		marks.Annotations = append(marks.Annotations, api.TitusPodReasonAnnotation, api.TitusPodCodeAnnotation, api.TitusPodCallerAnnotation)
	}
	return marks
}
