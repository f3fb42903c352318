//go:build lab

package controlplane

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/e2e/lab"
)

func TestTheReportAddsUpKnownDeaths(t *testing.T) {
	stop := startAggregator(t, "--record-labels=team")
	n := newNode(t)
	n.connect(t).keepBeating(t)
	inNamespace := newNamespace(t, "reported")
	lab.Run(t, "kubectl", "-n", "reported", "create", "rolebinding", "reader", "--clusterrole=view", "--user=reader")
	run := func(name, team string, policy corev1.RestartPolicy) *corev1.Pod {
		return n.runPod(t, name, inNamespace, func(pod *corev1.Pod) {
			pod.Labels = map[string]string{"team": team}
			pod.Spec.RestartPolicy = policy
			pod.Spec.Containers[0].Resources.Limits = corev1.ResourceList{
				"cpu": resource.MustParse("2"), "memory": resource.MustParse("8Gi"), "nvidia.com/gpu": resource.MustParse("1"),
			}
		})
	}
	now := time.Now().Truncate(time.Second)
	ago := func(d time.Duration) metav1.Time { return metav1.NewTime(now.Add(-d)) }
	ended := func(id string, from, to time.Duration) corev1.ContainerState {
		return corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{
			ExitCode: 3, Reason: "Error", ContainerID: "containerd://" + id, StartedAt: ago(from), FinishedAt: ago(to),
		}}
	}

	t.Log("one pod fails after 3 hours, one is preempted after 1, and one restarts three times, each after 30 minutes")
	failed := run("failed", "blue", corev1.RestartPolicyNever)
	patchStatus(t, failed, corev1.PodStatus{
		Phase: corev1.PodFailed, StartTime: new(ago(3 * time.Hour)),
		ContainerStatuses: []corev1.ContainerStatus{{Name: "main", State: ended(containerID(failed), 3*time.Hour, 0)}},
	})
	preempted := run("preempted", "red", corev1.RestartPolicyNever)
	patchStatus(t, preempted, corev1.PodStatus{Conditions: []corev1.PodCondition{{
		Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: "PreemptionByScheduler", LastTransitionTime: ago(0),
	}}})
	lab.Run(t, "kubectl", "-n", "reported", "delete", "pod", preempted.Name, "--wait=false")
	now = time.Now().Truncate(time.Second).Add(time.Second)
	stopped := ended(containerID(preempted), time.Hour, 0)
	stopped.Terminated.ExitCode = 143
	patchStatus(t, preempted, corev1.PodStatus{
		Phase: corev1.PodFailed, StartTime: new(ago(time.Hour)), ContainerStatuses: []corev1.ContainerStatus{{Name: "main", State: stopped}},
	})
	looping := run("looping", "blue", corev1.RestartPolicyAlways)
	for i := range int32(3) {
		end := time.Duration(2-i) * 30 * time.Minute
		patchStatus(t, looping, corev1.PodStatus{Phase: corev1.PodRunning, StartTime: new(ago(90 * time.Minute)), ContainerStatuses: []corev1.ContainerStatus{{
			Name: "main", RestartCount: i + 1, ContainerID: fmt.Sprint("containerd://run", i+1),
			State:                corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: ago(end)}},
			LastTerminationState: ended(fmt.Sprint("run", i), end+30*time.Minute, end),
		}}})
		lab.Eventually(t, func() error {
			records := lab.PodRecords(t, "record.podUID="+string(looping.UID))
			return lab.Unless(len(records) == 1 && records[0].Record.Containers[0].Restarts == i+1, "got %+v", records)
		})
	}
	demand := func(want string, args ...string) {
		t.Helper()
		lab.Eventually(t, func() error {
			got, err := lab.Try(nil, lab.Repo+"/bin/kubectl-epitaph", append(args, "-n", "reported", "--as=reader")...)
			return lab.Unless(err == nil && strings.Contains(got, want), "%v: got %s, %v", args, got, err)
		})
	}
	const sums = "-ojsonpath={.total} {.platform} {.causes[*].reasonCode} {.causes[*].deaths} {.incomplete};"
	demand(`{"cpuHours":11,"deaths":5,"gpuHours":5.5,"memoryGiBHours":44} {"cpuHours":2,"deaths":1,"gpuHours":1,"memoryGiBHours":8} `+
		fmt.Sprint(api.ApplicationError, " ", api.Preempted, " 4 1 ;"), "report", sums)
	demand("4 deaths in the namespace reported", "report", "-l", "team=blue")
	demand("1 death in", "report", "--fault", "operator")
	demand(preempted.Name+"\n", "list", "--fault=Operator", "--no-headers", "-ocustom-columns=POD:.record.podName")
	if got := lab.Run(t, "kubectl", "-n", "reported", "get", "podepitaphs", "-l", "team=blue", "-oname"); strings.Count(got, "\n") != 2 {
		t.Errorf("kubectl selects %s", got)
	}

	t.Log("trimming cuts the period short")
	lab.Run(t, "kubectl", "delete", "podepitaphs", "-A", "--field-selector=metadata.namespace!=reported")
	stop(syscall.SIGTERM)
	startAggregator(t, "--record-max-count=2")
	demand("--record-max-count has removed", "report")
}
