package main

import api "epitaph.dev/epitaph/aggregator/api/v1alpha1"

// advice is empty for a code that is newer than this plugin.
func advice(r *api.PodRecord) string {
	info := r.ReasonCode.Info()
	// Where a node's death has several suspects, none is at fault, but none gets a free retry.
	suspect := info.Fault == api.FaultNode && r.Retryable != api.RetryableTrue
	switch {
	case info.AdviceIfBlamed != "" && (r.Fault == api.FaultWorkload || suspect):
		return info.AdviceIfBlamed
	case r.ReasonCode == api.Completed && r.Restart:
		return "Loop inside the container, use a Job, or bound the wait with the annotation " + api.MaxBackOffAnnotation + "."
	}
	return info.Advice
}
