package audit

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/text"
	"epitaph.dev/epitaph/internal/wire"

	"epitaph.dev/epitaph/cli/internal/output"
)

// The checks.
const (
	checkEmptyDir   = "emptydir-size-limit"
	checkRequest    = "storage-request"
	checkLimitRange = "limit-range"
	checkNodeDeath  = "job-node-death"
)

// suggestedRules are those of deploy/examples/job.yaml.
const suggestedRules = `{action: Count, onPodConditions: [{type: epitaph.dev/Retryable, status: "False"}]}, ` +
	`{action: Ignore, onPodConditions: [{type: epitaph.dev/Retryable, status: "True"}, {type: DisruptionTarget, status: "True"}]}`

// risk is one finding of an audit.
type risk struct {
	api.Workload
	Check     string `json:"check"`
	Problem   string `json:"problem"`
	Fix       string `json:"fix"`
	Command   string `json:"command,omitempty"`
	PeakBytes int64  `json:"peakBytes,omitempty"`
}

// Without a peak, the sizes are a guess. A request also has to hold the logs that the kubelet keeps: 5 files of 10 MiB.
const mib, guessedLimit, minSize = 1 << 20, 1024 * mib, 64 * mib

// suggestSize returns a peak times a factor, rounded up, and a phrase that says what it is based on.
func suggestSize(peak int64, factor float64, guess int64) (size, basis string) {
	if peak == 0 {
		return resource.NewQuantity(guess, resource.BinarySI).String(), "as a start; no peak is known"
	}
	bytes := int64(float64(peak) * factor)
	step := int64(minSize)
	if bytes > 4096*mib {
		step = 1024 * mib
	}
	roundedUp := (bytes/step + 1) * step
	return resource.NewQuantity(roundedUp, resource.BinarySI).String(), "for a peak of " + text.Bytes(peak)
}

func (inv *inventory) risks() (risks []risk) {
	withoutDefault := map[string]bool{}
	for _, w := range inv.workloads {
		risks = slices.Concat(risks, w.unlessGrowing(w.unlimitedVolumes()), w.nodeDeathRisk())
		if !inv.defaulted[w.Namespace] {
			risks = append(risks, w.unlessGrowing(w.missingRequests())...)
			withoutDefault[w.Namespace] = true
		}
	}
	for namespace := range withoutDefault {
		risks = append(risks, inv.missingDefault(namespace))
	}
	slices.SortFunc(risks, func(a, b risk) int {
		return cmp.Or(
			cmp.Compare(a.Namespace, b.Namespace),
			cmp.Compare(a.Kind, b.Kind),
			cmp.Compare(a.Name, b.Name),
			cmp.Compare(a.Problem, b.Problem))
	})
	return risks
}

// unlessGrowing takes back the sizes that a pod is about to outgrow.
func (w *workload) unlessGrowing(risks []risk) []risk {
	if w.growth == 0 {
		return risks
	}
	for i := range risks {
		risks[i].Command = ""
		risks[i].Fix = fmt.Sprintf("no size yet: a pod holds %s and still grows by %s/s. Audit again once it has levelled off",
			text.Bytes(w.peaks[place{}]), text.Bytes(w.growth))
	}
	return risks
}

// patch returns a kubectl command, for the kinds whose template can be changed. It returns none for a name that a shell
// would interpret. The API server allows no quote in the names of namespaces, volumes or containers.
func (w *workload) patch(podSpec string) string {
	patch := `{"spec":{"template":{"spec":` + podSpec + `}}}`
	switch w.Kind {
	case "CronJob":
		patch = `{"spec":{"jobTemplate":` + patch + `}}`
	case "Deployment", "StatefulSet", "DaemonSet", "ReplicaSet":
	default:
		return ""
	}
	if strings.ContainsAny(w.Name, " '\"$;&|<>`()\\") {
		return ""
	}
	return fmt.Sprintf("kubectl -n %s patch %s %s -p '%s'", w.Namespace, strings.ToLower(w.Kind), w.Name, patch)
}

func (w *workload) unlimitedVolumes() (risks []risk) {
	for _, volume := range w.pod.Volumes {
		dir := volume.EmptyDir
		if dir == nil || dir.SizeLimit != nil && !dir.SizeLimit.IsZero() {
			continue
		}
		peak := max(w.peaks[place{wire.EmptyDir, volume.Name}], w.peaks[place{wire.MemoryEmptyDir, volume.Name}])
		size, basis := suggestSize(peak, 2, guessedLimit)
		risks = append(risks, risk{
			Workload:  w.Workload,
			Check:     checkEmptyDir,
			PeakBytes: peak,
			Problem:   `emptyDir "` + volume.Name + `" has no sizeLimit`,
			Fix:       "set sizeLimit: " + size + ", " + basis,
			Command:   w.patch(`{"volumes":[{"name":"` + volume.Name + `","emptyDir":{"sizeLimit":"` + size + `"}}]}`),
		})
	}
	return risks
}

// usesPlace reports whether a place is the container's logs or layer, or an emptyDir on disk that it mounts.
func usesPlace(c corev1.Container, at place) bool {
	switch at.kind {
	case wire.Logs, wire.Layer:
		return c.Name == at.name
	case wire.EmptyDir:
		return slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == at.name })
	}
	return false
}

// missingRequests charges an emptyDir to the first container that mounts it. The rest of the pod's peak goes to its first container.
func (w *workload) missingRequests() (risks []risk) {
	containers := slices.Concat(w.pod.Containers, w.pod.InitContainers)
	peaks := map[string]int64{}
	placed := int64(0)
	for at, bytes := range w.peaks {
		i := slices.IndexFunc(containers, func(c corev1.Container) bool { return usesPlace(c, at) })
		if i >= 0 {
			peaks[containers[i].Name] += bytes
			placed += bytes
		}
	}
	for i, c := range containers {
		hasRequest := !c.Resources.Requests.StorageEphemeral().IsZero()
		hasLimit := !c.Resources.Limits.StorageEphemeral().IsZero() // the request defaults to it
		if hasRequest || hasLimit {
			continue
		}
		peak, list := peaks[c.Name], "containers"
		if i == 0 {
			peak += max(w.peaks[place{}]-placed, 0)
		} else if i >= len(w.pod.Containers) {
			list = "initContainers"
		}
		size, basis := suggestSize(peak, 1.25, minSize)
		podSpec := `{"` + list + `":[{"name":"` + c.Name + `","resources":{"requests":{"ephemeral-storage":"` + size + `"}}}]}`
		risks = append(risks, risk{
			Workload:  w.Workload,
			Check:     checkRequest,
			PeakBytes: peak,
			Problem:   `container "` + c.Name + `" requests no ephemeral-storage, so it is among the first to be evicted`,
			Fix:       "request ephemeral-storage: " + size + ", " + basis,
			Command:   w.patch(podSpec),
		})
	}
	return risks
}

// missingDefault suggests a default request but no default limit, which would evict pods that run well today.
func (inv *inventory) missingDefault(namespace string) risk {
	var peaks []int64
	for _, w := range inv.workloads {
		if peak := w.peaks[place{}]; w.Namespace == namespace && peak > 0 && w.growth == 0 {
			peaks = append(peaks, peak)
		}
	}
	var typical int64
	slices.Sort(peaks)
	if len(peaks) > 0 {
		typical = peaks[(len(peaks)-1)/2]
	}
	size, basis := suggestSize(typical, 1.25, minSize)
	manifest := `{"apiVersion":"v1","kind":"LimitRange","metadata":{"name":"ephemeral-storage"},` +
		`"spec":{"limits":[{"type":"Container","defaultRequest":{"ephemeral-storage":"` + size + `"}}]}}`
	return risk{
		Workload:  api.Workload{Namespace: namespace, Kind: "Namespace", Name: namespace},
		Check:     checkLimitRange,
		PeakBytes: typical,
		Problem:   "no LimitRange gives containers a default ephemeral-storage request",
		Fix:       "add one with " + size + ", " + basis + output.OnlyIf(typical > 0, " in the median workload"),
		Command:   "echo '" + manifest + "' | kubectl -n " + namespace + " create -f -",
	}
}

func (w *workload) nodeDeathRisk() []risk {
	why := failsOnNodeDeath(w.job)
	if why == "" {
		return nil
	}
	first := output.OnlyIf(w.pod.RestartPolicy != corev1.RestartPolicyNever, "set restartPolicy: Never, and ")
	return []risk{{
		Workload: w.Workload,
		Check:    checkNodeDeath,
		Problem:  "it fails if a node dies under it: " + why,
		Fix:      first + "begin podFailurePolicy.rules with " + suggestedRules,
	}}
}

// matchesNodeDeath tests a rule against the worst case: after a reboot, the pod has the exit code 255 and no DisruptionTarget.
func matchesNodeDeath(rule batchv1.PodFailurePolicyRule) bool {
	for _, on := range rule.OnPodConditions {
		if on.Type == api.RetryableCondition && on.Status != corev1.ConditionFalse {
			return true
		}
	}
	if rule.OnExitCodes == nil {
		return false
	}
	listed := slices.Contains(rule.OnExitCodes.Values, 255)
	if rule.OnExitCodes.Operator == batchv1.PodFailurePolicyOnExitCodesOpIn {
		return listed
	}
	return !listed
}

// failsOnNodeDeath returns why one node's death would fail the Job, or "" if it would not.
func failsOnNodeDeath(job *batchv1.JobSpec) string {
	if job == nil {
		return ""
	}
	for i, rule := range ptr.Deref(job.PodFailurePolicy, batchv1.PodFailurePolicy{}).Rules {
		if !matchesNodeDeath(rule) {
			continue
		}
		if rule.Action == batchv1.PodFailurePolicyActionIgnore {
			return ""
		}
		if rule.Action != batchv1.PodFailurePolicyActionCount {
			return fmt.Sprintf("rule %d of its podFailurePolicy says %s", i+1, rule.Action)
		}
		break
	}
	if ptr.Deref(job.BackoffLimit, 6) == 0 || ptr.Deref(job.BackoffLimitPerIndex, 1) == 0 {
		return "it allows no retry, and no rule ignores " + api.RetryableCondition
	}
	return ""
}
