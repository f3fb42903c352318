package v1alpha1

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Annotations on pods.
const (
	PodReasonAnnotation     = "epitaph.dev/pod-termination-reason"
	PodCodeAnnotation       = "epitaph.dev/pod-termination-reason-code"
	PodCallerAnnotation     = "epitaph.dev/pod-termination-by-caller"
	PodRetryableAnnotation  = "epitaph.dev/pod-termination-retryable"
	RestartReasonAnnotation = "epitaph.dev/last-restart-reason"
	RestartCodeAnnotation   = "epitaph.dev/last-restart-reason-code"
)

// Annotations by which a pod asks to be replaced in place of a long back-off.
const (
	MaxBackOffAnnotation     = "epitaph.dev/max-backoff"
	CleanExitCodesAnnotation = "epitaph.dev/clean-exit-codes"
)

// The keys of the component adapt-retries. A pod asks for it with the label, and may cap its sizes with the next two.
const (
	AdaptRetriesLabel    = "epitaph.dev/adapt-retries"
	MaxMemoryAnnotation  = "epitaph.dev/max-memory"
	MaxStorageAnnotation = "epitaph.dev/max-storage"
	// AdaptedAnnotation says what was changed.
	AdaptedAnnotation = "epitaph.dev/adapted"
)

// AsksToAdapt reports whether a pod has AdaptRetriesLabel, as a label or else as an annotation.
func AsksToAdapt(pod metav1.Object) bool {
	value := cmp.Or(pod.GetLabels()[AdaptRetriesLabel], pod.GetAnnotations()[AdaptRetriesLabel])
	return strings.EqualFold(strings.TrimSpace(value), "true")
}

// Epitaph's own bookkeeping on pods. It is in conditions, since a pod's owner cannot write those. The messages may change
// with any release.
const (
	// VerdictCondition holds the verdict on the pod's end, and RestartVerdictCondition that on its latest restart.
	VerdictCondition        corev1.PodConditionType = "epitaph.dev/Verdict"
	RestartVerdictCondition corev1.PodConditionType = "epitaph.dev/RestartVerdict"
	// EvictingCondition says why a remedy has set out to evict the pod.
	EvictingCondition corev1.PodConditionType = "epitaph.dev/Evicting"
	// SilentBootCondition holds the ID of the boot that had fallen silent when RetryableCondition got SilentReason.
	SilentBootCondition corev1.PodConditionType = "epitaph.dev/SilentBoot"
)

// IsOurCondition holds for those, and for RetryableCondition.
func IsOurCondition(kind corev1.PodConditionType) bool {
	return slices.Contains([]corev1.PodConditionType{
		RetryableCondition, VerdictCondition, RestartVerdictCondition, EvictingCondition, SilentBootCondition,
	}, kind)
}

// Annotations on PodEpitaphs, from which a reader can tell how far back the records reach.
const (
	// KeptForAnnotation is --record-max-age.
	KeptForAnnotation = "epitaph.dev/kept-for"
	// EarlierTrimmedAnnotation is the time up to which --record-max-count has removed some of the namespace's deaths.
	EarlierTrimmedAnnotation = "epitaph.dev/earlier-trimmed"
)

// Annotations on nodes.
const (
	NodeReasonAnnotation = "epitaph.dev/node-termination-reason"
	NodeCallerAnnotation = "epitaph.dev/node-termination-by-caller"
)

// The annotations of Titus, Netflix's container platform. --titus-annotations writes them too.
const (
	TitusPodReasonAnnotation  = "pod.titus.netflix.com/pod-termination-reason"
	TitusPodCodeAnnotation    = "pod.titus.netflix.com/pod-termination-reason-code"
	TitusPodCallerAnnotation  = "pod.titus.netflix.com/pod-termination-by-caller"
	TitusNodeReasonAnnotation = "node.titus.netflix.com/node-termination-reason"
	TitusNodeCallerAnnotation = "node.titus.netflix.com/node-termination-by-caller"
)

// RetryableCondition is the pod condition for a Job's podFailurePolicy to match.
const RetryableCondition = "epitaph.dev/Retryable"

// SilentReason is that of RetryableCondition while it rests on a node's silence alone.
const SilentReason = "NodeSilent"

// RetriesSpentReason is that of RetryableCondition where the cause lay outside the pod, but has come too often.
const RetriesSpentReason = "FreeRetriesSpent"

// PanickedTaint keeps new pods off a node while its old ones are failed.
const PanickedTaint = "epitaph.dev/panicked"

// RestoringTaint keeps pods off a Node that has registered again, until it has its labels back.
const RestoringTaint = "epitaph.dev/restoring"

// IsOurs reports whether Epitaph has set a taint: one of those two, or an out-of-service taint with the value "epitaph".
func IsOurs(taint corev1.Taint) bool {
	outOfService := taint.Key == corev1.TaintNodeOutOfService && taint.Value == OurTaintValue
	return taint.Key == PanickedTaint || taint.Key == RestoringTaint || outOfService
}

// OurTaintValue tells Epitaph's out-of-service taint from someone else's.
const OurTaintValue = "epitaph"

// LeaveAloneLabel keeps Epitaph from every action on a Node, in a namespace or on a pod, with any value but "false". A panic
// heeds only the Node's.
const LeaveAloneLabel = "epitaph.dev/leave-alone"

// LeftAlone reports whether labels have LeaveAloneLabel.
func LeftAlone(labels map[string]string) bool {
	value, has := labels[LeaveAloneLabel]
	return has && value != "false"
}

// PauseConfigMap pauses every action while it exists in Epitaph's namespace.
const PauseConfigMap = "epitaph-pause"

// RetriesConfigMap is in the same namespace, and has the count of each Job's free retries.
const RetriesConfigMap = "epitaph-retries"

// The reasons of the Events that the aggregator puts on its own Deployment.
const (
	// WriteDeniedReason says that the cluster's policies have refused one of its writes.
	WriteDeniedReason = "WriteDenied"
	// SequenceStuckReason says that it cannot finish with a panic.
	SequenceStuckReason = "PanicSequenceStuck"
)

// KernelReportReason is that of a Node's Event for trouble that its kernel survived. The Event has these two annotations.
const (
	KernelReportReason      = "KernelReport"
	SignatureAnnotation     = "epitaph.dev/signature"
	KernelMessageAnnotation = "epitaph.dev/kernel-message"
)

// Fault says whose fault a death was.
type Fault string

// The faults.
const (
	FaultNone     Fault = "None"
	FaultWorkload Fault = "Workload"
	FaultNeighbor Fault = "Neighbor"
	// FaultOperator is a decision by those who run the cluster, or by their tools: a drain, a preemption, a deletion.
	FaultOperator Fault = "Operator"
	FaultNode     Fault = "Node"
	FaultUnknown  Fault = "Unknown"
)

// Faults lists them all.
var Faults = []string{
	string(FaultWorkload), string(FaultNeighbor), string(FaultNode), string(FaultOperator), string(FaultUnknown), string(FaultNone),
}

// IsOutside holds for a fault that is known not to be the pod's own.
func (f Fault) IsOutside() bool { return f == FaultNode || f == FaultOperator || f == FaultNeighbor }

// Retryable says whether the cause lay outside the pod, so that the same spec may succeed.
type Retryable string

// The values of Retryable.
const (
	RetryableTrue    Retryable = "true"
	RetryableFalse   Retryable = "false"
	RetryableUnknown Retryable = "unknown"
)
