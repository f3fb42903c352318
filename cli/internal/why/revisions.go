package why

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	api "epitaph.dev/epitaph/api/v1alpha1"

	"epitaph.dev/epitaph/cli/internal/kube"
	"epitaph.dev/epitaph/cli/internal/output"
)

// change is the revision with which an owner's failures began.
type change struct {
	Revision    string   `json:"revision"`
	Differences []string `json:"differences"`
	// Recovered says that a later revision has had no failure, and works.
	Recovered bool `json:"recovered"`
}

// revision is one version of an owner's pods: a ReplicaSet, a ControllerRevision, or a CronJob's Job.
type revision struct {
	label   string
	order   int64
	created time.Time
	spec    corev1.PodSpec
	// proven says that it works, if it is the latest.
	died, proven bool
}

// revisionsOf returns the oldest first. Only deaths that were the workload's own fault count against one.
func (ex explanation) revisionsOf(ctx context.Context, c *kube.Cluster, owner *unstructured.Unstructured) (all []revision) {
	number := func(object *unstructured.Unstructured, path ...string) int64 {
		n, _, _ := unstructured.NestedInt64(object.Object, path...)
		return n
	}
	add := func(object *unstructured.Unstructured, r revision, template ...string) {
		r.created = object.GetCreationTimestamp().Time
		r.spec = field[corev1.PodSpec](object, append(template, "spec")...)
		r.died = slices.ContainsFunc(ex.pods, func(e api.PodEpitaph) bool {
			own := e.Record.Controller != nil && e.Record.Controller.UID == object.GetUID()
			named := e.Record.Revision != "" && strings.HasSuffix(object.GetName(), e.Record.Revision)
			return (own || named) && e.Record.Fault == api.FaultWorkload
		})
		all = append(all, r)
	}
	wanted := number(owner, "spec", "replicas") + number(owner, "status", "desiredNumberScheduled")
	ready := number(owner, "status", "readyReplicas") + number(owner, "status", "numberReady")
	updated := number(owner, "status", "updatedReplicas") + number(owner, "status", "updatedNumberScheduled")
	rolledOut := wanted > 0 && ready >= wanted && updated >= wanted
	switch owner.GetKind() {
	case "Deployment":
		for _, set := range children(ctx, c, owner, "apps/v1", "replicasets") {
			order, _ := strconv.ParseInt(set.GetAnnotations()["deployment.kubernetes.io/revision"], 10, 64) // zero sorts first
			add(set, revision{label: fmt.Sprint("revision ", order), order: order, proven: rolledOut}, "spec", "template")
		}
	case "StatefulSet", "DaemonSet":
		for _, stored := range children(ctx, c, owner, "apps/v1", "controllerrevisions") {
			order := number(stored, "revision")
			add(stored, revision{label: fmt.Sprint("revision ", order), order: order, proven: rolledOut}, "data", "spec", "template")
		}
	case "CronJob":
		for _, job := range children(ctx, c, owner, "batch/v1", "jobs") {
			if o := outcomeOf(job); o.is(failed, succeeded) {
				add(job, revision{label: "the template of Job " + job.GetName(), order: job.GetCreationTimestamp().Unix(), proven: o.is(succeeded)}, "spec", "template")
				all[len(all)-1].died = all[len(all)-1].died && o.is(failed)
			}
		}
	}
	slices.SortStableFunc(all, func(a, b revision) int { return cmp.Compare(a.order, b.order) })
	return all
}

// changeIn compares the first of the latest failing revisions with the sound one that ran before it. It returns nil where there is
// none, or where the two are the same.
func changeIn(all []revision) *change {
	last := len(all) - 1
	for last >= 0 && !all[last].died {
		last--
	}
	if last < 0 {
		return nil
	}
	first := last
	for first > 0 && all[first-1].died {
		first--
	}
	// A rollback gives the sound revision the next number, so it is the one that was made last before the failing one.
	var sound *revision
	for i, r := range all {
		if r.created.Before(all[first].created) && (sound == nil || r.created.After(sound.created)) {
			sound = &all[i]
		}
	}
	if sound == nil || sound.died {
		return nil
	}
	found := differences(sound.spec, all[first].spec)
	if len(found) == 0 {
		return nil
	}
	return &change{Revision: all[first].label, Differences: found, Recovered: last < len(all)-1 && all[len(all)-1].proven}
}

// differences shows no command and no variable's value, since those can hold secrets.
func differences(before, now corev1.PodSpec) (all []string) {
	earlier := map[string]corev1.Container{}
	for _, container := range slices.Concat(before.InitContainers, before.Containers) {
		earlier[container.Name] = container
	}
	for _, container := range slices.Concat(now.InitContainers, now.Containers) {
		old, existed := earlier[container.Name]
		delete(earlier, container.Name)
		found := []string{"is new"}
		if existed {
			found = containerDifferences(old, container)
		}
		for _, difference := range found {
			all = append(all, fmt.Sprintf(`Container "%s" %s.`, container.Name, difference))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(earlier)) {
		all = append(all, fmt.Sprintf(`Container "%s" was removed.`, name))
	}
	if len(all) == 0 && !equality.Semantic.DeepEqual(before, now) {
		return []string{"Its images, resources, commands and variables are the same, and other parts of the spec differ."}
	}
	return all
}

func containerDifferences(old, now corev1.Container) (found []string) {
	if old.Image != now.Image {
		found = append(found, fmt.Sprintf("has the image %s, in place of %s", now.Image, old.Image))
	}
	before, after := amounts(old.Resources), amounts(now.Resources)
	for _, name := range changedKeys(before, after) {
		found = append(found, fmt.Sprintf("has a %s of %s, in place of %s", name, cmp.Or(after[name], "none"), cmp.Or(before[name], "none")))
	}
	if !slices.Equal(old.Command, now.Command) || !slices.Equal(old.Args, now.Args) {
		found = append(found, "has another command")
	}
	if names := changedKeys(variables(old), variables(now)); len(names) > 0 {
		found = append(found, "differs in the variables "+output.JoinFirst(names, 10))
	}
	return found
}

func amounts(resources corev1.ResourceRequirements) map[string]string {
	all := map[string]string{}
	for kind, list := range map[string]corev1.ResourceList{"limit": resources.Limits, "request": resources.Requests} {
		for name, amount := range list {
			all[string(name)+" "+kind] = amount.String()
		}
	}
	return all
}

func variables(container corev1.Container) map[string]string {
	all := map[string]string{}
	for _, variable := range container.Env {
		all[variable.Name] = variable.String()
	}
	return all
}

func changedKeys(before, after map[string]string) []string {
	keys := slices.Concat(slices.Collect(maps.Keys(before)), slices.Collect(maps.Keys(after)))
	slices.Sort(keys)
	return slices.DeleteFunc(slices.Compact(keys), func(key string) bool { return before[key] == after[key] })
}

func (c *change) print(p *output.Printer) {
	p.Line("Its recorded failures began with %s. %s", c.Revision, cmp.Or(output.OnlyIf(c.Recovered, "It has recovered since."), "It has not recovered."))
	for _, difference := range c.Differences {
		p.Line("  %s", difference)
	}
}
