package audit

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"

	"epitaph.dev/epitaph/cli/internal/history"
	"epitaph.dev/epitaph/cli/internal/kube"
	"epitaph.dev/epitaph/cli/internal/output"
)

// workload is a top-level owner of pods, with the spec that they get.
type workload struct {
	api.Workload
	pod corev1.PodSpec
	job *batchv1.JobSpec
	// peaks are in bytes. The place with no name is the whole pod.
	peaks map[place]int64
	// growth is in bytes a second, for the fastest of its pods that is far from levelling off.
	growth int64
}

// runningPod is one whose use says something about its workload's.
type runningPod struct {
	*workload
	started time.Time
}

// addUse passes over a pod that is young and holds next to nothing, since its work may not have begun.
func (pod runningPod) addUse(use *epitaphv1.PodUse) {
	const young = 10 * time.Minute
	if time.Since(pod.started) < young && use.GetPeak() < minSize {
		return
	}
	pod.recordPeak(place{}, use.GetPeak())
	for _, at := range use.GetPlaces() {
		pod.recordPeak(place{at.GetPlace().GetKind(), at.GetPlace().GetName()}, at.GetPeak())
	}
	inAnHour := use.GetPerSecond() * 3600
	if inAnHour > max(use.GetPeak()/4, minSize) {
		pod.growth = max(pod.growth, use.GetPerSecond())
	}
}

type place struct{ kind, name string }

func (w *workload) recordPeak(at place, bytes int64) { w.peaks[at] = max(w.peaks[at], bytes) }

// inventory is the workloads that an audit checks.
type inventory struct {
	workloads map[api.Workload]*workload
	ofPod     map[types.UID]runningPod
	// topOwners has the owner of each ReplicaSet and Job that has one.
	topOwners map[history.OwnerKey]api.Workload
	// defaulted has the namespaces whose LimitRange gives containers a request.
	defaulted map[string]bool
}

func (inv *inventory) add(key api.Workload, pod corev1.PodSpec, job *batchv1.JobSpec) *workload {
	if inv.workloads[key] == nil {
		inv.workloads[key] = &workload{Workload: key, pod: pod, job: job, peaks: map[place]int64{}}
	}
	return inv.workloads[key]
}

// controller is what the kinds with a template have in common.
type controller struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
	Spec     struct {
		batchv1.JobSpec `json:",inline"`
		JobTemplate     *batchv1.JobTemplateSpec `json:"jobTemplate"`
	} `json:"spec"`
	Status struct {
		Conditions []batchv1.JobCondition `json:"conditions"`
	} `json:"status"`
}

// controllerKinds has the owners before the kinds that they own, so that a workload gets its top-level owner's template.
var controllerKinds = []schema.GroupKind{
	{Group: "apps", Kind: "Deployment"},
	{Group: "apps", Kind: "StatefulSet"},
	{Group: "apps", Kind: "DaemonSet"},
	{Group: "batch", Kind: "CronJob"},
	{Group: "apps", Kind: "ReplicaSet"},
	{Group: "batch", Kind: "Job"},
}

func takeInventory(ctx context.Context, c *kube.Cluster) (*inventory, error) {
	inv := &inventory{
		workloads: map[api.Workload]*workload{},
		ofPod:     map[types.UID]runningPod{},
		topOwners: map[history.OwnerKey]api.Workload{},
		defaulted: map[string]bool{},
	}
	for _, kind := range controllerKinds {
		resource := strings.ToLower(kind.Kind) + "s"
		err := kube.EachItem(ctx, c, kind.Group+"/v1", c.Namespace, resource, metav1.ListOptions{}, func(o controller) error {
			inv.addController(kind, &o)
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	podsErr := kube.EachItem(ctx, c, "v1", c.Namespace, "pods", metav1.ListOptions{}, func(pod corev1.Pod) error {
		inv.addPod(&pod)
		return nil
	})
	rangesErr := kube.EachItem(ctx, c, "v1", c.Namespace, "limitranges", metav1.ListOptions{}, func(r corev1.LimitRange) error {
		inv.addLimitRange(&r)
		return nil
	})
	return inv, cmp.Or(podsErr, rangesErr)
}

func (inv *inventory) addController(kind schema.GroupKind, o *controller) {
	key := api.Workload{Namespace: o.Metadata.Namespace, Kind: kind.Kind, Name: o.Metadata.Name}
	owner := metav1.GetControllerOfNoCopy(&o.Metadata)
	if owner != nil && (kind.Kind == "ReplicaSet" || kind.Kind == "Job") {
		key.Kind, key.Name = owner.Kind, owner.Name
		inv.topOwners[history.OwnerKey{Namespace: key.Namespace, UID: o.Metadata.UID}] = key
	}
	spec := &o.Spec.JobSpec
	if o.Spec.JobTemplate != nil {
		spec = &o.Spec.JobTemplate.Spec
	}
	var job *batchv1.JobSpec
	if kind.Group == "batch" {
		job = spec
	}
	finished := slices.ContainsFunc(o.Status.Conditions, func(c batchv1.JobCondition) bool {
		ends := []batchv1.JobConditionType{batchv1.JobComplete, batchv1.JobFailed, batchv1.JobSuccessCriteriaMet, batchv1.JobFailureTarget}
		return slices.Contains(ends, c.Type) && c.Status == corev1.ConditionTrue
	})
	if !finished {
		inv.add(key, spec.Template.Spec, job)
	}
}

func (inv *inventory) addPod(pod *corev1.Pod) {
	key := api.Workload{Namespace: pod.Namespace, Kind: "Pod", Name: pod.Name}
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		direct := api.Workload{Namespace: pod.Namespace, Kind: owner.Kind, Name: owner.Name}
		key = cmp.Or(inv.topOwners[history.OwnerKey{Namespace: pod.Namespace, UID: owner.UID}], direct)
	}
	if key.Kind == "Node" || wire.Finished(pod) || pod.DeletionTimestamp != nil { // a static pod's manifest is not in the cluster
		return
	}
	w := inv.add(key, pod.Spec, nil)
	if pod.Status.Phase == corev1.PodRunning && pod.Status.StartTime != nil {
		inv.ofPod[pod.UID] = runningPod{w, pod.Status.StartTime.Time}
	}
}

func (inv *inventory) addLimitRange(r *corev1.LimitRange) {
	for _, item := range r.Spec.Limits {
		if item.Type == corev1.LimitTypeContainer && !item.DefaultRequest.StorageEphemeral().IsZero() {
			inv.defaulted[r.Namespace] = true
		}
	}
}

// addPeaks takes peaks from the records and from the agents. If one of them fails, it still adds the other's.
func addPeaks(ctx context.Context, c *kube.Cluster, inv *inventory) error {
	records, recordsErr := history.PodRecords(ctx, c, nil)
	for _, e := range records {
		if w := inv.workloads[history.WorkloadOf(e)]; w != nil {
			for _, peak := range e.Record.Peaks {
				w.recordPeak(place{output.OnlyIf(peak.Volume != "", wire.EmptyDir), peak.Volume}, peak.Bytes)
			}
		}
	}
	nodes, err := c.Inspect(ctx, &epitaphv1.InspectRequest{Disk: true}, c.Namespace)
	for _, node := range nodes {
		for _, use := range node.GetState().GetPods() {
			if pod, running := inv.ofPod[types.UID(use.GetPod().GetUid())]; running {
				pod.addUse(use)
			}
		}
	}
	return cmp.Or(recordsErr, err)
}
