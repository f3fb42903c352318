package v1alpha1

const adviceRetriesSpent = "The same cause keeps ending this Job's pods, so retrying has stopped being free. " +
	"Remove that cause, or run it on other nodes."

// GeneralAdvice is what follows from a record's code and fault, without its facts. It is empty for a code that this release
// does not know.
func (r *PodRecord) GeneralAdvice() string {
	info := r.ReasonCode.Info()
	refused := r.Retryable == RetryableFalse
	// Where a node's death has several suspects, none is at fault, but none gets a free retry.
	suspect := info.Fault == FaultNode && r.Fault == FaultUnknown && refused
	switch {
	case info.AdviceIfBlamed != "" && (r.Fault == FaultWorkload || suspect):
		return info.AdviceIfBlamed
	case r.Fault.IsOutside() && refused:
		return adviceRetriesSpent
	case r.ReasonCode == Completed && r.Restart:
		return "Loop inside the container, use a Job, or bound the wait with the annotation " + MaxBackOffAnnotation + "."
	}
	return info.Advice
}
