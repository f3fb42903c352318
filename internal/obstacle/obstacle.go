// Package obstacle says what keeps a pod from running. The aggregator uses it once the pod has ended, and the plugin while it waits.
package obstacle

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/lastwords"
	"epitaph.dev/epitaph/internal/runtimeerror"
	"epitaph.dev/epitaph/internal/text"
)

const maxMessageBytes = 400

// kinds has the kubelet's reasons: those of a waiting container, and then those of its Events.
var kinds = map[string]string{
	"ErrImagePull":               api.ObstacleImage,
	"ImagePullBackOff":           api.ObstacleImage,
	"ErrImageNeverPull":          api.ObstacleImage,
	"InvalidImageName":           api.ObstacleImage,
	"ImageInspectError":          api.ObstacleImage,
	"RegistryUnavailable":        api.ObstacleImage,
	"SignatureValidationFailed":  api.ObstacleImage,
	"CreateContainerConfigError": api.ObstacleConfig,
	"CreateContainerError":       api.ObstacleConfig,

	"FailedMount":            api.ObstacleMount,
	"FailedAttachVolume":     api.ObstacleMount,
	"FailedMapVolume":        api.ObstacleMount,
	"FailedCreatePodSandBox": api.ObstacleSandbox,
	"NetworkNotReady":        api.ObstacleSandbox,

	"FailedPrepareDynamicResources": api.ObstacleDevice,
}

// IsEvent reports whether Events with that reason tell of an obstacle that no status shows.
func IsEvent(reason string) bool {
	return slices.Contains([]string{api.ObstacleMount, api.ObstacleSandbox, api.ObstacleDevice}, kinds[reason])
}

var (
	noSecret    = regexp.MustCompile(`secrets? "[^"]*" not found|couldn't find key \S+ in Secret|non-existent secret key`)
	noConfigMap = regexp.MustCompile(`configmaps? "[^"]*" not found|couldn't find key \S+ in ConfigMap|non-existent config key`)
	// tornDown is what a mount fails with once the kubelet has stopped following the Secrets of a pod that is ending.
	tornDown   = regexp.MustCompile(`object "[^"]*"/"[^"]*" not registered`)
	oomAtStart = regexp.MustCompile(`(?i)memory limit too low|OOM-killed|unable to set memory limit|minimum memory limit`)
)

func of(reason, container, message string) *api.Obstacle {
	kind := kinds[reason]
	switch {
	case kind == "":
		return nil
	case noSecret.MatchString(message):
		kind = api.ObstacleSecret
	case noConfigMap.MatchString(message):
		kind = api.ObstacleConfigMap
	}
	return &api.Obstacle{Kind: kind, Container: container, Message: quote(cmp.Or(runtimeerror.Quotable(message), reason))}
}

// quote masks a message, since that of a mount or a pull can hold credentials.
func quote(message string) string {
	line := strings.ReplaceAll(strings.TrimRight(message, ". \n"), "\n", " ")
	return text.Clean(strings.Join(lastwords.Message(line), ""), maxMessageBytes)
}

func statuses(pod *corev1.Pod) []corev1.ContainerStatus {
	return slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
}

// InStatus returns the obstacle that a pod's status shows, or nil. The pod may be nil.
func InStatus(pod *corev1.Pod) *api.Obstacle {
	if pod == nil {
		return nil
	}
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse && pod.Spec.NodeName == "" {
			// The scheduler goes on to list the remedies that it could not use.
			why, _, _ := strings.Cut(cmp.Or(c.Message, c.Reason), " preemption: ")
			why, _, _ = strings.Cut(why, " no new claims to deallocate")
			return &api.Obstacle{Kind: api.ObstacleScheduling, Message: quote(why)}
		}
	}
	for _, s := range statuses(pod) {
		if waiting := s.State.Waiting; waiting != nil && kinds[waiting.Reason] != "" {
			return of(waiting.Reason, s.Name, waiting.Message)
		}
	}
	return nil
}

// Event is a series of Kubernetes' Events about the pod.
type Event struct {
	Reason, Message string
	Count           int32
	Last            time.Time
}

// FailedCreate is the reason of a controller's Event about a pod that the API server has refused.
const FailedCreate = "FailedCreate"

// OfCreation returns the obstacle in the latest of such Events, or nil for none.
func OfCreation(events []corev1.Event) *api.Obstacle {
	if len(events) == 0 {
		return nil
	}
	last := slices.MaxFunc(events, func(a, b corev1.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) })
	message := strings.TrimPrefix(last.Message, "(combined from similar events): ")
	return &api.Obstacle{Kind: api.ObstacleCreation, Message: quote(strings.TrimPrefix(message, "Error creating: "))}
}

// holdsAt rules out a failure that the kubelet soon got past. It repeats one that lasts, but after 25 only every 5 minutes.
func (e Event) holdsAt(now time.Time) bool {
	age := now.Sub(e.Last)
	return IsEvent(e.Reason) && !tornDown.MatchString(e.Message) && (age <= 30*time.Second || e.Count >= 3 && age <= 6*time.Minute)
}

// Find returns what kept a pod from running at some time, or nil. shown is what its status showed then. started reports
// whether the named container, or with no name any, has ever run.
func Find(pod *corev1.Pod, shown *api.Obstacle, events []Event, now time.Time, started func(container string) bool) *api.Obstacle {
	if shown != nil && !started(shown.Container) {
		return cmp.Or(MemoryLimit(pod, shown.Message, needsMemory(shown)), shown)
	}
	if started("") {
		return nil
	}
	events = slices.DeleteFunc(slices.Clone(events), func(e Event) bool { return !e.holdsAt(now) })
	if len(events) == 0 {
		return MemoryLimit(pod, "", true)
	}
	last := slices.MaxFunc(events, func(a, b Event) int { return cmp.Or(a.Last.Compare(b.Last), cmp.Compare(a.Message, b.Message)) })
	found := of(last.Reason, "", last.Message)
	return cmp.Or(MemoryLimit(pod, last.Message, needsMemory(found)), found)
}

// needsMemory holds for the steps that the pod's limit binds. A token's volume is a tmpfs of that size.
func needsMemory(o *api.Obstacle) bool {
	return o.Kind == api.ObstacleSandbox || o.Kind == api.ObstacleMount || o.Kind == api.ObstacleConfig
}

// MemoryLimit returns the pod's lowest limit as the obstacle, where the runtime's message blames it. With orAbsurd, it also
// does so for one in which nothing could start, since the runtime then fails in many ways.
func MemoryLimit(pod *corev1.Pod, message string, orAbsurd bool) (found *api.Obstacle) {
	const absurd = 1 << 20
	var lowest int64
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		limit := c.Resources.Limits.Memory()
		if !limit.IsZero() && (found == nil || limit.Value() < lowest) {
			found = &api.Obstacle{Kind: api.ObstacleMemoryLimit, Container: c.Name, Message: limit.String()}
			lowest = limit.Value()
		}
	}
	if oomAtStart.MatchString(message) || orAbsurd && lowest < absurd {
		return found
	}
	return nil
}
