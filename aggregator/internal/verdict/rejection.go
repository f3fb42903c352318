package verdict

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
)

// The reasons for which a kubelet rejects a pod.
var (
	// refusedSpec are about something that the pod asks for. The scheduler knows none of them, so a retry ends the same.
	refusedSpec = []string{
		"SysctlForbidden", "AppArmor", "PodOSSelectorNodeLabelDoesNotMatch", "PodOSNotSupported", "SMTAlignmentError",
		"InitContainerRestartPolicyForbidden", "SupplementalGroupsPolicyNotSupported", "PodLevelResourcesNotSupported",
		"PodFeatureUnsupported",
	}
	// refusedPlace are about the node as it is now. So is each that begins with "OutOf".
	refusedPlace = []string{
		"NodeAffinity", "NodePorts", "NodeName", "TaintToleration", "TopologyAffinityError", "UnexpectedAdmissionError",
		"VolumeAttachmentLimitExceeded", "NodeShutdown",
	}
)

func isRejection(reason string) bool {
	return slices.Contains(refusedSpec, reason) || slices.Contains(refusedPlace, reason) || strings.HasPrefix(reason, "OutOf")
}

// rejected judges a pod that its kubelet did not admit. A kubelet that starts admits the running pods anew, and what
// it then refuses is a change on the node.
func rejected(pod *corev1.Pod, e Evidence, runs []run, reason, message string) Verdict {
	why := reason + ": " + quote(message)
	if slices.ContainsFunc(runs, func(r run) bool { return r.diedWithNode(e) }) {
		v := NodeDeath(pod, e.Death, e.Lost, false)
		v.add("The kubelet then refused to run it again (%s).", why)
		return v
	}
	if slices.ContainsFunc(runs, func(r run) bool { return r.id != "" }) {
		return newVerdict(api.AdmissionRejected, "kubelet",
			"The kubelet of node %s started again, and refused this pod, which had been running (%s).", pod.Spec.NodeName, why)
	}
	v := newVerdict(api.AdmissionRejected, "kubelet", "The kubelet of node %s refused to run this pod (%s).", pod.Spec.NodeName, why)
	if slices.Contains(refusedSpec, reason) {
		v.setFault(api.FaultWorkload)
	}
	return v
}
