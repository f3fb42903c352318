package adapt

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"epitaph.dev/epitaph/aggregator/internal/apiclient"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/sizes"
)

const (
	byWork = "work"
	// maxAvoided bounds the nodes that a pod is steered away from.
	maxAvoided = 5
)

// Deaths follows the PodEpitaphs, which --record-max-count bounds. It holds about 500 bytes of each.
type Deaths struct{ informer cache.SharedIndexInformer }

// death is what a retry can learn from one record.
type death struct {
	metav1.TypeMeta
	metav1.ObjectMeta

	work     string
	at       time.Time
	exceeded *api.Exceeded
	// badNode is its node, where that or a neighbor on it was at fault.
	badNode string
}

// DeepCopyObject may share all, since nobody changes a death.
func (d *death) DeepCopyObject() runtime.Object { return new(*d) }

// workOf is the same for a pod and its retries.
func workOf(namespace string, controller *api.Owner, index, step string) string {
	if controller == nil {
		return ""
	}
	return strings.Join([]string{namespace, string(controller.UID), index, step}, "/")
}

// deathOf passes on what is a death already.
func deathOf(object runtime.Object) runtime.Object {
	stored, ok := object.(*api.PodEpitaph)
	if !ok {
		return object
	}
	r := &stored.Record
	d := &death{ObjectMeta: metav1.ObjectMeta{Namespace: stored.Namespace, Name: stored.Name, ResourceVersion: stored.ResourceVersion}}
	d.at = r.Time.Time
	d.exceeded = r.Exceeded
	if r.Follows() == nil && (r.Fault == api.FaultNode || r.Fault == api.FaultNeighbor) { // a follower's own node did nothing
		d.badNode = r.NodeName
	}
	if d.exceeded != nil || d.badNode != "" {
		d.work = workOf(stored.Namespace, r.OwnController(), r.Index, r.Step)
	}
	return d
}

// NewDeaths returns one that is empty until it runs.
func NewDeaths(client *apiclient.Client) *Deaths {
	index := func(object any) ([]string, error) { return []string{object.(*death).work}, nil }
	informer := cache.NewSharedIndexInformer(client.PodRecordWatch().Shrunk(deathOf), &api.PodEpitaph{}, 0, cache.Indexers{byWork: index})
	shrink := func(object any) (any, error) { return deathOf(object.(runtime.Object)), nil }
	_ = informer.SetTransform(shrink) // it fails only for an informer that runs
	return &Deaths{informer}
}

// Run follows the records until the context ends.
func (d *Deaths) Run(ctx context.Context) error {
	d.informer.RunWithContext(ctx)
	return nil
}

// before returns the deaths of a pod's earlier tries, the latest first.
func (d *Deaths) before(pod *corev1.Pod) (deaths []*death) {
	work := workOf(pod.Namespace, podstate.Controller(pod), podstate.Index(pod), podstate.Step(pod))
	if work == "" {
		return nil
	}
	found, _ := d.informer.GetIndexer().ByIndex(byWork, work) // it fails only for an index that does not exist
	for _, object := range found {
		deaths = append(deaths, object.(*death))
	}
	slices.SortFunc(deaths, func(a, b *death) int { return cmp.Or(b.at.Compare(a.at), cmp.Compare(a.Name, b.Name)) })
	return deaths
}

// lessons are what earlier deaths ask of a pod.
type lessons struct {
	// limits has, for each that is too small, the death that asks for the most.
	limits []*api.Exceeded
	nodes  []string
}

// lessonsFrom takes the latest death first.
func lessonsFrom(deaths []*death, pod *corev1.Pod) (l lessons) {
	for _, d := range deaths {
		if d.badNode != "" && pod.Spec.NodeName == "" && len(l.nodes) < maxAvoided && !slices.Contains(l.nodes, d.badNode) {
			l.nodes = append(l.nodes, d.badNode)
		}
		e := d.exceeded
		if e == nil {
			continue
		}
		if present := sizes.Of(&pod.Spec, e.Limit); present == 0 || present >= e.TryBytes {
			continue
		}
		i := slices.IndexFunc(l.limits, func(other *api.Exceeded) bool { return other.Limit == e.Limit })
		if i < 0 {
			l.limits = append(l.limits, e)
		} else if e.TryBytes > l.limits[i].TryBytes {
			l.limits[i] = e
		}
	}
	return l
}
