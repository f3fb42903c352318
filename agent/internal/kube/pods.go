package kube

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/tools/cache"

	"epitaph.dev/epitaph/agent/internal/notify"
	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/sources"
	"epitaph.dev/epitaph/internal/watchdog"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// storedPod is what the informer caches: its own metadata, the agent's view of the pod, and the fields that a verdict needs.
type storedPod struct {
	metav1.ObjectMeta
	pod  Pod
	last podstate.Packed
}

// Pods watches the pods of one node. Their number bounds its memory.
type Pods struct {
	informer  cache.SharedIndexInformer
	source    sources.Source
	gone      func(*epitaphv1.GonePod)
	histories map[string]podstate.History // by UID; this belongs to the informer's handler

	changes notify.Signal

	mu   sync.Mutex
	list []Pod // nil after a change
}

// Pods returns a watcher of the node's pods. gone is called for each pod that is deleted before it has a verdict.
func (c *Client) Pods(node string, gone func(*epitaphv1.GonePod), source sources.Source) *Pods {
	list := cache.NewListWatchFromClient(c.core, "pods", metav1.NamespaceAll, fields.OneTermEqualSelector("spec.nodeName", node))
	return &Pods{
		informer:  cache.NewSharedIndexInformer(list, &corev1.Pod{}, 0, nil),
		source:    source,
		gone:      gone,
		histories: map[string]podstate.History{},
	}
}

// Run follows the pods until the context ends.
func (p *Pods) Run(ctx context.Context) error {
	if err := p.informer.SetTransform(trim); err != nil {
		return err
	}
	_, err := p.informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: func(now any) {
			defer watchdog.Turn(ctx, "pods")()
			p.changed(nil, now.(*storedPod))
		},
		UpdateFunc: func(before, now any) {
			defer watchdog.Turn(ctx, "pods")()
			p.changed(before.(*storedPod), now.(*storedPod))
		},
		DeleteFunc: func(last any) {
			defer watchdog.Turn(ctx, "pods")()
			if tombstone, ok := last.(cache.DeletedFinalStateUnknown); ok {
				last = tombstone.Obj
			}
			if stored, ok := last.(*storedPod); ok {
				p.deleted(stored)
			}
		},
	})
	if err != nil {
		return err
	}
	return runInformer(ctx, p.informer, p.source)
}

func trim(object any) (any, error) {
	full, ok := object.(*corev1.Pod)
	if !ok {
		return object, nil
	}
	meta := metav1.ObjectMeta{Namespace: full.Namespace, Name: full.Name, UID: full.UID, ResourceVersion: full.ResourceVersion}
	return &storedPod{meta, podOf(full), podstate.Pack(podstate.Trim(full, slices.Collect(maps.Keys(full.Labels))))}, nil
}

func (p *Pods) changed(before, now *storedPod) {
	var earlier *corev1.Pod
	if before != nil && before.UID != now.UID { // a relist found the name reused
		p.deleted(before)
	} else if before != nil {
		earlier = before.last.Pod()
	}
	p.histories[string(now.UID)] = p.histories[string(now.UID)].After(earlier, now.last.Pod())
	p.invalidate()
}

func (p *Pods) deleted(stored *storedPod) {
	if pod := stored.last.Pod(); podstate.NeedsTombstone(pod) {
		p.gone(podstate.Tombstone(pod, p.histories[string(pod.UID)].After(nil, pod)))
	}
	delete(p.histories, string(stored.UID))
	p.invalidate()
}

func (p *Pods) invalidate() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.list = nil
	p.changes.Notify()
}

// Changed is closed at the next change. Take it before List.
func (p *Pods) Changed() <-chan struct{} { return p.changes.Next() }

// List returns the pods, sorted by namespace and name. It returns the same slice until one changes, so the caller must not modify it.
func (p *Pods) List() []Pod {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.list == nil {
		p.list = []Pod{}
		for _, object := range p.informer.GetStore().List() {
			p.list = append(p.list, object.(*storedPod).pod)
		}
		slices.SortFunc(p.list, func(a, b Pod) int { return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name)) })
	}
	return p.list
}
