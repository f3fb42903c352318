package verdict

import (
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/resource"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/text"
)

const maxImageBytes, maxDevices = 200, 2

// ShortRun is the ID of the verdict's run, as a record has it.
func (v Verdict) ShortRun() string { return short(v.Run) }

// addCost notes what ran, on which resources and for how long.
func (v Verdict) addCost(record *api.PodRecord, pod *corev1.Pod, e Evidence) {
	requests := resource.PodRequests(pod, resource.PodResourcesOptions{})
	limits := resource.PodLimits(pod, resource.PodResourcesOptions{})
	var image string
	if len(pod.Spec.Containers) > 0 {
		image = pod.Spec.Containers[0].Image
	}
	var ran time.Duration
	if started := pod.Status.StartTime; started != nil && !v.Time.IsZero() {
		ran = v.Time.Sub(workBegan(pod, started.Time))
	}
	for _, r := range lastRuns(pod, e) {
		if r.spec.Name != v.Container {
			continue
		}
		if r.id != v.Run {
			r = r.previous(e)
		}
		image = r.spec.Image
		if record.Restart {
			requests, limits = r.spec.Resources.Requests, r.spec.Resources.Limits
		}
		if record.Restart || r.status.RestartCount > 0 {
			ran = r.length()
		}
	}
	record.Image = text.Clean(image, maxImageBytes)
	record.Requests = computeResources(requests)
	record.Limits = computeResources(limits)
	record.RanSeconds = wholeSeconds(ran)
}

func wholeSeconds(d time.Duration) int64 { return int64(max(d, 0).Round(time.Second).Seconds()) }

// workBegan is when the oldest work that ends with a pod began. What a container did before its last restart was lost then.
func workBegan(pod *corev1.Pod, started time.Time) time.Time {
	var restarts []time.Time
	for _, status := range pod.Status.ContainerStatuses {
		last := status.LastTerminationState.Terminated
		if status.RestartCount == 0 || last == nil {
			return started
		}
		restarts = append(restarts, later(last.FinishedAt.Time, started))
	}
	if len(restarts) == 0 {
		return started
	}
	return slices.MinFunc(restarts, time.Time.Compare)
}

// computeResources keeps CPU, memory and the first few devices, whose names have a domain.
func computeResources(all corev1.ResourceList) corev1.ResourceList {
	kept := corev1.ResourceList{}
	devices := 0
	for _, name := range slices.Sorted(maps.Keys(all)) {
		switch {
		case name == corev1.ResourceCPU || name == corev1.ResourceMemory:
			kept[name] = all[name]
		case strings.Contains(string(name), "/") && devices < maxDevices:
			kept[name] = all[name]
			devices++
		}
	}
	if len(kept) == 0 {
		return nil
	}
	return kept
}

// length is zero where it is not known.
func (r run) length() time.Duration {
	if r.exit != nil {
		return r.exit.GetLifetime().AsDuration()
	}
	if r.ended == nil || r.ended.StartedAt.Unix() <= 0 || r.ended.FinishedAt.IsZero() { // a failed start is dated 1970
		return 0
	}
	return r.ended.FinishedAt.Sub(r.ended.StartedAt.Time)
}

// number counts from 1. The kubelet counts a restart only once the next run has begun.
func (r run) number() int32 {
	isLastState := r.ended != nil && r.ended == r.status.LastTerminationState.Terminated
	if isLastState && r.status.State.Waiting == nil {
		return r.status.RestartCount
	}
	return r.status.RestartCount + 1
}
