package fencing

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"epitaph.dev/epitaph/internal/podstate"
)

// handover is how a dead pod is given to its owner, so that the owner runs it again.
type handover int

const (
	// failAndDelete suits Jobs, which read the conditions of a Failed pod, and StatefulSets, which need it gone.
	failAndDelete handover = iota
	// failOnly is for an owner that retries a Failed pod, but not one that is gone before it has looked. Kubernetes deletes
	// the pod about a minute after its Node.
	failOnly
	// deleteOnly is for an owner that counts a Failed pod against the workload, and makes a missing one again for free.
	deleteOnly
)

// handoverOf gives no owner a free retry for a pod whose verdict is not retryable.
func handoverOf(pod *corev1.Pod, retryable bool) handover {
	var group string
	if owner := podstate.Controller(pod); owner != nil {
		group, _, _ = strings.Cut(owner.APIVersion, "/")
	}
	prefersDeletion := group == "tekton.dev" || group == "flyte.lyft.com" || pod.Labels["spark-role"] == "executor"
	switch {
	case group == "argoproj.io" && pod.Labels["workflows.argoproj.io/workflow"] != "":
		return failOnly
	case prefersDeletion && retryable:
		return deleteOnly
	}
	return failAndDelete
}

// ActionOn names what a plan does to a pod that is no suspect.
func (p Plan) ActionOn(pod *corev1.Pod) string {
	if !p.Destroys() {
		return "Annotated"
	}
	return map[handover]string{failAndDelete: "FailedAndDeleted", failOnly: "Failed", deleteOnly: "Deleted"}[handoverOf(pod, true)]
}

func isKept(pod *corev1.Pod) bool { return handoverOf(pod, true) == failOnly }

// endedContainers reports the running containers as ended, the way containerd does after a reboot. Argo waits for a result from
// its container "wait" until that has failed, and gives the step up if the pod is deleted meanwhile.
func endedContainers(pod *corev1.Pod) []corev1.ContainerStatus {
	statuses := pod.Status.DeepCopy().ContainerStatuses
	for i := range statuses {
		status := &statuses[i]
		if running := status.State.Running; running != nil {
			status.Ready = false
			status.Started = new(false)
			status.State = corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{
				ExitCode: 255, Reason: "Unknown", ContainerID: status.ContainerID, StartedAt: running.StartedAt, FinishedAt: metav1.Now(),
			}}
		}
	}
	return statuses
}
