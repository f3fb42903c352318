package why

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"

	api "epitaph.dev/epitaph/api/v1alpha1"

	"epitaph.dev/epitaph/cli/internal/history"
	"epitaph.dev/epitaph/cli/internal/kube"
	"epitaph.dev/epitaph/cli/internal/output"
)

// whyOwner shows only the latest owner of that name, so that a Job that was created again is not judged by its earlier run.
func whyOwner(ctx context.Context, c *kube.Cluster, s history.Subject, since time.Time) (ex explanation, err error) {
	owner, missing, err := find(ctx, c, s) // first, so that the records are no older than its outcome
	if err != nil {
		return ex, err
	}
	all, err := history.PodRecords(ctx, c, nil)
	if err != nil {
		return ex, err
	}
	ex.title = s.Kind + " " + s.Name
	ex.kind = s.Kind
	named := func(r *api.PodRecord) bool { return s.Owning(r) != nil }
	present := func(r *api.PodRecord) bool { return named(r) && (owner == nil || s.Owning(r).UID == owner.GetUID()) }
	pods, err := history.SurveyPods(ctx, c, metav1.ListOptions{}, present)
	if err != nil {
		return ex, err
	}
	ex.pods = slices.DeleteFunc(slices.Clone(all), func(e api.PodEpitaph) bool { return !named(&e.Record) })
	ex.addSurvey(pods)
	ex.stopping = pods.Stopping
	if owner == nil && len(ex.pods) == 0 && !ex.unjudged {
		return ex, fmt.Errorf("found no %s %s, and no record of its pods\ncheck the kind and -n, or try -A", ex.title, c.InNamespace())
	}

	var latest metav1.Object = &metav1.ObjectMeta{}
	if owner != nil {
		latest = owner
	} else if c.Namespace != "" && len(ex.pods) > 0 {
		latest.SetUID(s.Owning(&ex.pods[0].Record).UID)
	}
	ex.keepLatest(s, latest, all)
	ex.leaveOutBefore(since)
	ex.outcome = &outcome{State: missing}
	if c.Namespace != "" { // owners in two namespaces have nothing in common
		ex.incident = latestIncident(ex.pods)
	}
	ex.addResizes(ctx, c)
	if owner != nil {
		ex.remarkOnMisplacedLabel(owner)
		ex.living = examine(ctx, c, pods.Waiting)
		ex.addOutcome(ctx, c, owner)
		if len(ex.pods) > 0 {
			ex.change = changeIn(ex.revisionsOf(ctx, c, owner))
		}
	}
	return ex, nil
}

// keepLatest leaves out the deaths of earlier owners of the same name. Without a UID, it keeps all.
func (ex *explanation) keepLatest(s history.Subject, owner metav1.Object, all []api.PodEpitaph) {
	isLatest := func(r *api.PodRecord) bool {
		return s.Owning(r) != nil && (owner.GetUID() == "" || s.Owning(r).UID == owner.GetUID())
	}
	found := len(ex.pods)
	ex.pods = slices.DeleteFunc(ex.pods, func(e api.PodEpitaph) bool { return !isLatest(&e.Record) })
	if earlier := found - len(ex.pods); earlier > 0 {
		ex.remark("An earlier %s had %s; see: kubectl epitaph list --owner %s", ex.title, output.Plural(earlier, "death"), s.Name)
	}
	above := metav1.GetControllerOf(owner)
	ex.addTrimming(all, owner.GetCreationTimestamp().Time, func(e *api.PodEpitaph) bool {
		ofSibling := above != nil && e.Trimmed.MixedControllers && e.Record.Owner != nil && e.Record.Owner.UID == above.UID
		return isLatest(&e.Record) || ofSibling
	})
}

// find returns the owner, or else says why it is missing.
func find(ctx context.Context, c *kube.Cluster, s history.Subject) (owner *unstructured.Unstructured, missing state, err error) {
	if c.Namespace == "" {
		return nil, unread, nil
	}
	if s.Resource.Empty() {
		return nil, gone, nil
	}
	owner, err = c.Get(ctx, s.Resource, s.Name)
	switch {
	case apierrors.IsNotFound(err):
		return nil, gone, nil
	case apierrors.IsForbidden(err):
		return nil, unread, nil
	}
	return owner, "", err
}

// ownerNamed returns the kind of an owner with that name, which a record names or which exists. It is only a hint, so an error gives none.
func ownerNamed(ctx context.Context, c *kube.Cluster, name string) (kind string) {
	if records, _ := history.PodRecords(ctx, c, fields.Set{"record.owner.name": name}); len(records) > 0 {
		return strings.ToLower(records[0].Record.Owner.Kind)
	}
	batch, apps := batchv1.SchemeGroupVersion.WithResource, appsv1.SchemeGroupVersion.WithResource
	for _, resource := range []schema.GroupVersionResource{batch("jobs"), batch("cronjobs"), apps("deployments"), apps("statefulsets"), apps("daemonsets")} {
		if _, err := c.Get(ctx, resource, name); err == nil {
			return strings.TrimSuffix(resource.Resource, "s")
		}
	}
	return ""
}
