package main

import api "epitaph.dev/epitaph/aggregator/api/v1alpha1"

const adviceRetriesSpent = "The same cause keeps ending this Job's pods, so retrying has stopped being free. " +
	"Remove that cause, or run it on other nodes."

// advice is empty for a code that is newer than this plugin.
func advice(r *api.PodRecord) string {
	info := r.ReasonCode.Info()
	refused := r.Retryable == api.RetryableFalse
	// Where a node's death has several suspects, none is at fault, but none gets a free retry.
	suspect := info.Fault == api.FaultNode && r.Fault == api.FaultUnknown && refused
	outside := r.Fault == api.FaultNode || r.Fault == api.FaultOperator || r.Fault == api.FaultNeighbor
	switch {
	case info.AdviceIfBlamed != "" && (r.Fault == api.FaultWorkload || suspect):
		return info.AdviceIfBlamed
	case outside && refused:
		return adviceRetriesSpent
	case r.ReasonCode == api.Completed && r.Restart:
		return "Loop inside the container, use a Job, or bound the wait with the annotation " + api.MaxBackOffAnnotation + "."
	}
	return info.Advice
}
