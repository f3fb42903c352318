package v1alpha1

// ReasonCode names a cause of death. Later releases add codes.
type ReasonCode string

// The reason codes. Each has a row in the table below, and a test fails for one that has none.
const (
	Completed              ReasonCode = "Completed"
	ApplicationError       ReasonCode = "ApplicationError"
	Crashed                ReasonCode = "Crashed"
	Killed                 ReasonCode = "Killed"
	StartError             ReasonCode = "StartError"
	ContainerOOM           ReasonCode = "ContainerOOM"
	PodOOM                 ReasonCode = "PodOOM"
	NodeOOM                ReasonCode = "NodeOOM"
	ProbeFailed            ReasonCode = "ProbeFailed"
	DeadlineExceeded       ReasonCode = "DeadlineExceeded"
	StorageLimitExceeded   ReasonCode = "StorageLimitExceeded"
	DiskPressureEviction   ReasonCode = "DiskPressureEviction"
	MemoryPressureEviction ReasonCode = "MemoryPressureEviction"
	PIDPressureEviction    ReasonCode = "PIDPressureEviction"
	Preempted              ReasonCode = "Preempted"
	EvictedByAPI           ReasonCode = "EvictedByAPI"
	TaintEviction          ReasonCode = "TaintEviction"
	Deleted                ReasonCode = "Deleted"
	AdmissionRejected      ReasonCode = "AdmissionRejected"
	NodeShutdown           ReasonCode = "NodeShutdown"
	NodeKernelPanic        ReasonCode = "NodeKernelPanic"
	NodeRebooted           ReasonCode = "NodeRebooted"
	NodeLost               ReasonCode = "NodeLost"
	Remedied               ReasonCode = "Remedied"
	PlannedRestart         ReasonCode = "PlannedRestart"
	Unknown                ReasonCode = "Unknown"
)

// ReasonInfo is all that follows from a reason code alone.
//
// +kubebuilder:object:generate=false
type ReasonInfo struct {
	Code ReasonCode
	// Fault and Retryable hold unless the evidence says otherwise, as it can for a node's shortage or its death.
	Fault     Fault
	Retryable Retryable
	// TitusCode goes in TitusPodCodeAnnotation. It is empty for a pod that ended by itself, or for no known reason.
	TitusCode string
	// Advice says what to change. AdviceIfBlamed, if set, replaces it where the evidence blames the workload.
	Advice, AdviceIfBlamed string
}

const (
	adviceRetry   = "Nothing in the pod. Retry it; `kubectl epitaph audit` finds Jobs that would not."
	adviceSuspect = "This workload may be what kills nodes. Stop it, and see: kubectl epitaph panics"
)

var reasons = []ReasonInfo{
	{
		Code: Completed, Fault: FaultNone, Retryable: RetryableFalse,
		Advice: "Nothing.",
	},
	{
		Code: ApplicationError, Fault: FaultWorkload, Retryable: RetryableUnknown,
		Advice: "The program chose this exit code. Start with its last words: kubectl epitaph why",
	},
	{
		Code: Crashed, Fault: FaultWorkload, Retryable: RetryableUnknown,
		Advice: "The program has a bug, or runs on a library or a CPU that it was not built for. Start with its last words, or take a core dump.",
	},
	{
		Code: Killed, Fault: FaultOperator, Retryable: RetryableTrue, TitusCode: "killed",
		Advice: "Nothing in the pod. Ask the node's operator what killed it.",
	},
	{
		Code: StartError, Fault: FaultWorkload, Retryable: RetryableFalse,
		Advice:         "Retry it. If that fails on one node alone, look at the node's load and its runtime's log.",
		AdviceIfBlamed: "Correct the container's command, mounts or postStart hook.",
	},
	{
		Code: ContainerOOM, Fault: FaultWorkload, Retryable: RetryableFalse, TitusCode: "killed",
		Advice: "Raise the container's memory limit, or make it use less.",
	},
	{
		Code: PodOOM, Fault: FaultWorkload, Retryable: RetryableFalse, TitusCode: "killed",
		Advice: "Raise the pod's memory limit, or make it use less. An emptyDir in memory counts too.",
	},
	{
		Code: NodeOOM, Fault: FaultWorkload, Retryable: RetryableFalse, TitusCode: "killed",
		Advice:         "Retry it. A pod within its memory request is the last to be evicted, so request what it uses.",
		AdviceIfBlamed: "Request the memory that the pod needs, and set a limit, or make it use less.",
	},
	{
		Code: ProbeFailed, Fault: FaultWorkload, Retryable: RetryableUnknown, TitusCode: "killed",
		Advice: "Fix what the probe checks, or give it a longer timeoutSeconds or failureThreshold. A slow start needs a startupProbe.",
	},
	{
		Code: DeadlineExceeded, Fault: FaultWorkload, Retryable: RetryableFalse, TitusCode: "killed",
		Advice: "See whether it was working or waiting. A longer activeDeadlineSeconds helps only one that works.",
	},
	{
		Code: StorageLimitExceeded, Fault: FaultWorkload, Retryable: RetryableFalse, TitusCode: "evicted",
		Advice: "Raise that limit, write less, or move the data to a persistent volume.",
	},
	{
		Code: DiskPressureEviction, Fault: FaultWorkload, Retryable: RetryableFalse, TitusCode: "evicted",
		Advice:         "Retry it. A pod within its ephemeral-storage request is the last to be evicted, so request what it uses.",
		AdviceIfBlamed: "Request the ephemeral-storage that the pod needs, and set a limit, or make it use less.",
	},
	{
		Code: MemoryPressureEviction, Fault: FaultWorkload, Retryable: RetryableFalse, TitusCode: "evicted",
		Advice:         "Retry it. A pod within its memory request is the last to be evicted, so request what it uses.",
		AdviceIfBlamed: "Request the memory that the pod needs, and set a limit, or make it use less.",
	},
	{
		Code: PIDPressureEviction, Fault: FaultWorkload, Retryable: RetryableFalse, TitusCode: "evicted",
		Advice:         "Retry it. The kubelet's podPidsLimit would keep one pod from taking them all.",
		AdviceIfBlamed: "Find what leaks processes or threads. An init such as tini reaps zombies.",
	},
	{
		Code: Preempted, Fault: FaultOperator, Retryable: RetryableTrue, TitusCode: "preempted",
		Advice: "Retry it. To be preempted less, give it a higher priorityClassName.",
	},
	{
		Code: EvictedByAPI, Fault: FaultOperator, Retryable: RetryableTrue, TitusCode: "evicted",
		Advice: "Retry it. A PodDisruptionBudget bounds how many pods go at once.",
	},
	{
		Code: TaintEviction, Fault: FaultOperator, Retryable: RetryableTrue, TitusCode: "evicted",
		Advice: "Retry it. Tolerate the taint only if the pod should stay on such a node.",
	},
	{
		Code: Deleted, Fault: FaultOperator, Retryable: RetryableTrue, TitusCode: "killed",
		Advice: "Nothing in the pod. Ask whoever deleted it: the audit log names them, as does the component name-callers.",
	},
	{
		Code: AdmissionRejected, Fault: FaultNode, Retryable: RetryableTrue, TitusCode: "evicted",
		Advice:         "Retry it, and let the scheduler choose the node.",
		AdviceIfBlamed: "Remove what the kubelet refuses from the pod's spec, or select nodes that allow it.",
	},
	{
		Code: NodeShutdown, Fault: FaultNode, Retryable: RetryableTrue, TitusCode: "lost",
		Advice:         adviceRetry,
		AdviceIfBlamed: adviceSuspect,
	},
	{
		Code: NodeKernelPanic, Fault: FaultNode, Retryable: RetryableTrue, TitusCode: "lost",
		Advice:         adviceRetry,
		AdviceIfBlamed: adviceSuspect,
	},
	{
		Code: NodeRebooted, Fault: FaultNode, Retryable: RetryableTrue, TitusCode: "lost",
		Advice:         adviceRetry,
		AdviceIfBlamed: adviceSuspect,
	},
	{
		Code: NodeLost, Fault: FaultNode, Retryable: RetryableTrue, TitusCode: "lost",
		Advice:         adviceRetry,
		AdviceIfBlamed: adviceSuspect,
	},
	{
		Code: Remedied, Fault: FaultWorkload, Retryable: RetryableFalse, TitusCode: "evicted",
		Advice: "For a disk, raise the limit or the ephemeral-storage request, or write less. For a back-off, nothing: the pod asked to be replaced.",
	},
	{
		Code: PlannedRestart, Fault: FaultOperator, Retryable: RetryableTrue, TitusCode: "killed",
		Advice: "Nothing. The pod's spec asked for this restart.",
	},
	{
		Code: Unknown, Fault: FaultUnknown, Retryable: RetryableUnknown,
		Advice: "Start with the pod's last words or its log. If no agent saw the end, see: kubectl epitaph status",
	},
}

// Info returns the code's row. A code that this release does not know blames nobody, and has no advice.
func (c ReasonCode) Info() ReasonInfo {
	for _, info := range reasons {
		if info.Code == c {
			return info
		}
	}
	return ReasonInfo{Code: c, Fault: FaultUnknown, Retryable: RetryableUnknown}
}

// ReasonCodes returns all that this release knows.
func ReasonCodes() []ReasonCode {
	codes := make([]ReasonCode, len(reasons))
	for i, info := range reasons {
		codes[i] = info.Code
	}
	return codes
}
