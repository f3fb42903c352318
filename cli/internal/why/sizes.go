package why

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/sizes"

	"epitaph.dev/epitaph/cli/internal/history"
	"epitaph.dev/epitaph/cli/internal/kube"
	"epitaph.dev/epitaph/cli/internal/output"
)

// maxResizes bounds the stories that are printed as text.
const maxResizes = 5

// resize is the story of one limit that a workload's pods died of.
type resize struct {
	api.Limit
	// DiedAt has the sizes from the smallest. SucceededAt is the largest with which a retry has succeeded.
	DiedAt      []*resource.Quantity `json:"diedAt"`
	SucceededAt *resource.Quantity   `json:"succeededAt,omitempty"`
	// The rest is absent where a larger size would not help. Patch is a strategic merge patch for the spec of a pod.
	Suggested *resource.Quantity `json:"suggested,omitempty"`
	Patch     string             `json:"patch,omitempty"`
	Command   string             `json:"command,omitempty"`
}

// addResizes is for the deaths of one pod, or of one owner's.
func (ex *explanation) addResizes(ctx context.Context, c *kube.Cluster) {
	deaths := slices.DeleteFunc(slices.Clone(ex.pods), func(e api.PodEpitaph) bool { return e.Record.Exceeded == nil })
	if len(deaths) == 0 || c.Namespace == "" && len(ex.pods) > 1 {
		return
	}
	retried := succeededRetries(ctx, c, deaths)
	byLimit := output.GroupBy(deaths, func(e api.PodEpitaph) [2]string {
		return [2]string{e.Record.Exceeded.String(), e.Record.Step}
	})
	for _, same := range byLimit {
		ex.resizes = append(ex.resizes, resizeOf(same, retried))
	}
}

// work is the same for a pod and its retries.
type work struct {
	controller  types.UID
	index, step string
}

func workOf(r *api.PodRecord) work {
	return work{cmp.Or(r.OwnController(), &api.Owner{}).UID, r.Index, r.Step}
}

// succeededRetries only adds to a story, so an error gives none. A success leaves no record, so they must still exist.
func succeededRetries(ctx context.Context, c *kube.Cluster, deaths []api.PodEpitaph) map[work]*corev1.PodSpec {
	retried := map[work]*corev1.PodSpec{}
	if !slices.ContainsFunc(deaths, func(e api.PodEpitaph) bool { return e.Record.Owner != nil }) {
		return retried
	}
	_ = history.EachPod(ctx, c, metav1.ListOptions{FieldSelector: "status.phase=Succeeded"}, func(pod *corev1.Pod) error {
		if owner := podstate.Controller(pod); owner != nil && pod.Annotations[api.AdaptedAnnotation] != "" {
			retried[work{owner.UID, podstate.Index(pod), podstate.Step(pod)}] = &pod.Spec
		}
		return nil
	})
	return retried
}

// resizeOf takes deaths at one limit, the latest first.
func resizeOf(deaths []api.PodEpitaph, retried map[work]*corev1.PodSpec) resize {
	latest := &deaths[0]
	e := latest.Record.Exceeded
	r := resize{Limit: e.Limit}
	var diedAt []int64
	var succeededAt, needed int64
	for _, death := range deaths {
		own := death.Record.Exceeded
		diedAt = append(diedAt, own.LimitBytes)
		if spec := retried[workOf(&death.Record)]; spec != nil && sizes.Of(spec, e.Limit) > own.LimitBytes {
			succeededAt = max(succeededAt, sizes.Of(spec, e.Limit))
		} else if e.TryBytes > 0 && workOf(&death.Record).controller == workOf(&latest.Record).controller {
			needed = max(needed, own.TryBytes)
		}
	}
	slices.Sort(diedAt)
	for _, bytes := range slices.Compact(diedAt) {
		r.DiedAt = append(r.DiedAt, api.Size(bytes))
	}
	if succeededAt > 0 {
		r.SucceededAt = api.Size(succeededAt)
	}
	if size := max(succeededAt, needed); size > 0 {
		r.Suggested = api.Size(size)
		r.Patch = patchOf(e, size)
		r.Command = commandFor(latest, r.Patch)
	}
	return r
}

func patchOf(e *api.Exceeded, size int64) string {
	type named struct {
		Name      string                       `json:"name"`
		Resources *corev1.ResourceRequirements `json:"resources,omitempty"`
		EmptyDir  *corev1.EmptyDirVolumeSource `json:"emptyDir,omitempty"`
	}
	list, entry := "volumes", named{Name: e.Volume, EmptyDir: &corev1.EmptyDirVolumeSource{SizeLimit: api.Size(size)}}
	if e.Volume == "" {
		own := &corev1.ResourceRequirements{Limits: corev1.ResourceList{e.Resource: *api.Size(size)}}
		if e.RequestBytes > 0 {
			own.Requests = corev1.ResourceList{e.Resource: *api.Size(sizes.Request(e.RequestBytes, e.LimitBytes, size))}
		}
		list, entry = cmp.Or(output.OnlyIf(e.Init, "initContainers"), "containers"), named{Name: e.Container, Resources: own}
	}
	patch, _ := json.Marshal(map[string][]named{list: {entry}}) // it has no field that can fail
	return string(patch)
}

// commandFor is empty for an owner of another kind. The spec of a pod and the template of a Job cannot be changed, so
// their commands are for a manifest.
func commandFor(death *api.PodEpitaph, patch string) string {
	const template = `{"spec":{"template":{"spec":%s}}}`
	owner := cmp.Or(death.Record.Owner, &api.Owner{APIVersion: "v1", Kind: "Pod", Name: "pod"})
	if len(validation.IsDNS1123Subdomain(owner.Name)) > 0 || strings.Contains(patch, "'") { // a tenant writes its owner references
		return ""
	}
	live := fmt.Sprintf("kubectl -n %s patch %s %s -p ", death.Namespace, strings.ToLower(owner.Kind), owner.Name)
	switch owner.APIVersion + " " + owner.Kind {
	case "v1 Pod":
		return fmt.Sprintf(`kubectl patch --local -f pod.yaml -o yaml -p '{"spec":%s}'`, patch)
	case "batch/v1 Job":
		return fmt.Sprintf("kubectl patch --local -f job.yaml -o yaml -p '"+template+"'", patch)
	case "batch/v1 CronJob":
		return live + fmt.Sprintf(`'{"spec":{"jobTemplate":`+template+`}}'`, patch)
	case "apps/v1 Deployment", "apps/v1 StatefulSet", "apps/v1 DaemonSet":
		return live + fmt.Sprintf("'"+template+"'", patch)
	}
	return ""
}

func (r resize) print(p *output.Printer) {
	var all []string
	for _, size := range r.DiedAt {
		all = append(all, size.String())
	}
	last := len(all) - 1
	died := strings.Join(all[:last], ", ") + output.OnlyIf(last > 0, " and ") + all[last]
	story := cmp.Or(output.OnlyIf(r.Resource == corev1.ResourceMemory, "OOM-killed"), "Evicted") + " at " + died
	p.Line("")
	switch {
	case r.Suggested == nil:
		p.Line("%s. Nothing shows that raising %s would help.", story, r.Limit)
		return
	case r.SucceededAt == nil:
		p.Line("%s. To try %s as %s:", story, r.Suggested, r.Limit)
	default:
		p.Line("%s; succeeded at %s. To make %s %s:", story, r.SucceededAt, r.Suggested, r.Limit)
	}
	p.Line("  %s", cmp.Or(r.Command, "merge this into its pods' spec, as with Argo's podSpecPatch: "+r.Patch))
}

// remarkOnMisplacedLabel tells of the one mistake that the webhook cannot see.
func (ex *explanation) remarkOnMisplacedLabel(owner *unstructured.Unstructured) {
	spec, _ := json.Marshal(owner.Object["spec"]) // it came from JSON
	if owner.GetLabels()[api.AdaptRetriesLabel] != "" && !strings.Contains(string(spec), api.AdaptRetriesLabel) {
		ex.remark("The label %s is on the %s, and has no effect there. Put it in the template of its pods.", api.AdaptRetriesLabel, ex.kind)
	}
}
