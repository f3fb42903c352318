package verdict

import (
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/resource"

	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/text"
)

const maxImageBytes, maxDevices = 200, 2

// addCost notes what ran, on which resources and for how long.
func (v Verdict) addCost(record *api.PodRecord, p *evidence.Pod) {
	pod := p.Pod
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
	for _, r := range p.Runs {
		if r.Spec.Name != v.Container {
			continue
		}
		if r.ID != v.Run {
			r = r.Previous()
		}
		image = r.Spec.Image
		if record.Restart {
			requests, limits = r.Spec.Resources.Requests, r.Spec.Resources.Limits
		}
		if record.Restart || r.Status.RestartCount > 0 {
			ran = r.Length()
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
		restarts = append(restarts, evidence.Later(last.FinishedAt.Time, started))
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
