// Package adapt changes a new pod by what killed the earlier tries of the same work: it raises a limit, or prefers other
// nodes. It works from the records, and has no state of its own.
package adapt

import (
	"context"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"epitaph.dev/epitaph/aggregator/internal/announce"
	"epitaph.dev/epitaph/aggregator/internal/apiclient"
	"epitaph.dev/epitaph/aggregator/internal/kube"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/text"
)

const (
	// readTimeout leaves time to answer within the webhook's second.
	readTimeout = 700 * time.Millisecond
	// maxNoteBytes bounds the annotation, and maxWarningBytes is what the API server passes on of a warning.
	maxNoteBytes, maxWarningBytes = 1024, 256
)

// Caps are the operator's, in bytes. Zero is none.
type Caps struct{ Memory, Storage int64 }

// Adapter answers for each replica.
type Adapter struct {
	Caps      Caps
	Deaths    *Deaths
	Cache     *kube.Cache
	Client    *apiclient.Client
	Announcer *announce.Announcer
}

// Adapt returns a changed copy of a pod, or nil, and warnings for whoever creates it. That is mostly a controller, so the
// pod's owner gets both as Events.
func (a *Adapter) Adapt(ctx context.Context, pod *corev1.Pod, dryRun bool) (adapted *corev1.Pod, warnings []string) {
	p := a.plan(ctx, pod)
	if len(p.changes) > 0 {
		adapted = p.pod
		note := text.Clean(strings.Join(p.changes, " "), maxNoteBytes)
		metav1.SetMetaDataAnnotation(&adapted.ObjectMeta, api.AdaptedAnnotation, note)
		if !dryRun {
			a.Announcer.RetryAdapted(pod, note)
		}
	}
	for _, warning := range p.warnings {
		warnings = append(warnings, text.Clean(warning, maxWarningBytes))
	}
	if len(warnings) > 0 && !dryRun {
		a.Announcer.RetryNotAdapted(pod, strings.Join(warnings, " "))
	}
	return adapted, warnings
}

// plan makes no request for a pod that has nothing to learn from.
func (a *Adapter) plan(ctx context.Context, pod *corev1.Pod) plan {
	w, err := wishOf(pod)
	if err != nil {
		return unchanged(err.Error())
	}
	if !w.wanted || api.LeftAlone(pod.Labels) || api.LeftAlone(pod.Annotations) {
		return plan{}
	}
	l := lessonsFrom(a.Deaths.before(pod), pod)
	if len(l.limits)+len(l.nodes) == 0 {
		return plan{}
	}
	if queue := reservedBy(pod); queue != "" {
		return unchanged(queue + " has reserved its quota")
	}
	s, err := a.read(ctx, pod.Namespace)
	switch {
	case err != nil:
		return unchanged(err.Error())
	case s.paused:
		return unchanged("Epitaph is paused")
	case s.leftAlone:
		return plan{}
	}
	return makePlan(pod, l, w, a.Caps, s)
}

// reservedBy names the queue that has counted a pod at the size of its template, or is empty.
func reservedBy(pod *corev1.Pod) string {
	switch {
	case pod.Labels["kueue.x-k8s.io/podset"] != "", pod.Labels["kueue.x-k8s.io/queue-name"] != "",
		pod.Annotations["kueue.x-k8s.io/workload"] != "":
		return "Kueue"
	case pod.Spec.SchedulerName == "volcano", pod.Annotations["scheduling.k8s.io/group-name"] != "":
		return "Volcano"
	}
	return ""
}

// surroundings are what bounds a pod of one namespace.
type surroundings struct {
	paused, leftAlone bool
	ranges            []corev1.LimitRange
	quotas            []corev1.ResourceQuota
	nodes             []*corev1.Node
}

func (a *Adapter) read(ctx context.Context, namespace string) (surroundings, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	s := surroundings{nodes: a.Cache.Nodes()}
	var reads errgroup.Group
	reads.Go(func() (err error) {
		s.paused, err = a.Client.Paused(ctx)
		return err
	})
	reads.Go(func() (err error) {
		s.ranges, err = a.Client.LimitRanges(ctx, namespace)
		return err
	})
	reads.Go(func() (err error) {
		s.quotas, err = a.Client.ResourceQuotas(ctx, namespace)
		return err
	})
	reads.Go(func() error {
		stored, err := a.Client.Namespace(ctx, namespace)
		s.leftAlone = err == nil && api.LeftAlone(stored.Labels)
		return err
	})
	err := reads.Wait()
	return s, err
}
