package main

import api "epitaph.dev/epitaph/aggregator/api/v1alpha1"

const retryIt = "Nothing in the pod. Retry it; `kubectl epitaph audit` finds Jobs that would not."

var adviceByCode = map[api.ReasonCode]string{
	api.Completed:            "Nothing.",
	api.ApplicationError:     "The program gave up by itself. Read its log.",
	api.Crashed:              "The program has a bug, or runs on a library or a CPU that it was not built for. Read its log, or take a core dump.",
	api.Killed:               "Nothing in the pod. Ask the node's operator about the process that sent the signal.",
	api.StartError:           "Correct the container's command, mounts or postStart hook.",
	api.ContainerOOM:         "Raise the container's memory limit, or make it use less.",
	api.PodOOM:               "Raise the pod's memory limit, or make it use less. An emptyDir in memory counts too.",
	api.ProbeFailed:          "Fix what the probe checks, or give it a longer timeoutSeconds or failureThreshold. A slow start needs a startupProbe.",
	api.DeadlineExceeded:     "Raise activeDeadlineSeconds. If a helper kept the pod alive, make that a native sidecar.",
	api.StorageLimitExceeded: "Raise that limit, write less, or move the data to a persistent volume.",
	api.Preempted:            "Retry it. To be preempted less, give it a higher priorityClassName.",
	api.EvictedByAPI:         "Retry it. A PodDisruptionBudget bounds how many pods go at once.",
	api.TaintEviction:        "Retry it. Tolerate the taint only if the pod should stay on such a node.",
	api.Deleted:              "Nothing in the pod. The cluster's audit log says who deleted it.",
	api.AdmissionRejected:    "Retry it, and let the scheduler choose the node.",
	api.NodeShutdown:         retryIt, api.NodeKernelPanic: retryIt, api.NodeRebooted: retryIt, api.NodeLost: retryIt,
	api.Remedied: "For a disk, raise the limit or the ephemeral-storage request, or write less. For a back-off, nothing: the pod asked to be replaced.",
	api.Unknown:  "Read the pod's log. If no agent saw the end, see: kubectl epitaph status",
}

// shortOf names what a node ran out of.
var shortOf = map[api.ReasonCode]string{api.NodeOOM: "memory", api.MemoryPressureEviction: "memory", api.DiskPressureEviction: "ephemeral-storage"}

// advice is empty for a code that is newer than this plugin.
func advice(r *api.PodRecord) string {
	resource := shortOf[r.ReasonCode]
	own := r.Fault == api.FaultWorkload
	switch {
	case resource != "" && own:
		return "Request the " + resource + " that the pod needs, and set a limit, or make it use less."
	case resource != "":
		return "Retry it. A pod within its " + resource + " request is the last to be evicted, so request what it uses."
	case r.ReasonCode == api.PIDPressureEviction && own:
		return "Find what leaks processes or threads. An init such as tini reaps zombies."
	case r.ReasonCode == api.PIDPressureEviction:
		return "Retry it. The kubelet's podPidsLimit would keep one pod from taking them all."
	case adviceByCode[r.ReasonCode] == retryIt && r.Retryable != api.RetryableTrue:
		return "This workload may be what kills nodes. Stop it, and see: kubectl epitaph panics"
	case r.ReasonCode == api.Completed && r.Restart:
		return "Loop inside the container, use a Job, or bound the wait with the annotation " + api.MaxBackOffAnnotation + "."
	}
	return adviceByCode[r.ReasonCode]
}
