package podcontroller

import (
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"

	"epitaph.dev/epitaph/aggregator/internal/kube"
	"epitaph.dev/epitaph/aggregator/internal/turns"
)

// ownerLine has one controller's pods.
type ownerLine struct{ urgent, others turns.Queue[kube.PodKey] }

func (l *ownerLine) Len() int { return l.urgent.Len() + l.others.Len() }

func (l *ownerLine) Take() kube.PodKey {
	if l.urgent.Len() > 0 {
		return l.urgent.Take()
	}
	return l.others.Take()
}

type namespaceLine = turns.Lines[types.UID, kube.PodKey, *ownerLine]

// workersPerNamespace leaves workers for the others while a namespace has a storm, or a webhook that hangs. More of a
// storm's writes at a time would only queue in a busy API server, ahead of everyone else's.
const workersPerNamespace = 4

// fairOrder is the order of the work queue. Namespaces take turns, and so do the owners in each. Of a Job's pods, those that
// have yet to end go first, since its controller reads their conditions the moment that they do. They pass only their own
// Job's pods, or a Job that fails by the thousand would hold up everyone else.
type fairOrder struct {
	classify func(kube.PodKey) kube.PodClass

	mu         sync.Mutex
	namespaces turns.Lines[string, kube.PodKey, *namespaceLine]
	taken      []takenPod // at most one for each worker
}

type takenPod struct {
	key       kube.PodKey
	namespace string
}

func (o *fairOrder) hasRoom(namespace string) bool {
	room := workersPerNamespace
	for _, pod := range o.taken {
		if pod.namespace == namespace {
			room--
		}
	}
	return room > 0
}

// done makes room in a pod's namespace. It wakes no worker, so the caller must ask for more work.
func (o *fairOrder) done(key kube.PodKey) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.taken = slices.DeleteFunc(o.taken, func(pod takenPod) bool { return pod.key == key })
}

func (o *fairOrder) waiting() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.namespaces.Len()
}

// These implement workqueue.Queue.

func (o *fairOrder) Touch(kube.PodKey) {}

// Len is zero while no waiting pod's namespace has room.
func (o *fairOrder) Len() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.namespaces.Has(o.hasRoom) {
		return 0
	}
	return o.namespaces.Len()
}

func (o *fairOrder) Pop() kube.PodKey {
	o.mu.Lock()
	defer o.mu.Unlock()
	namespace := o.namespaces.SkipTo(o.hasRoom)
	key := o.namespaces.Take()
	o.taken = append(o.taken, takenPod{key, namespace})
	return key
}

func (o *fairOrder) Push(key kube.PodKey) {
	class := o.classify(key)
	o.mu.Lock()
	defer o.mu.Unlock()
	namespace := o.namespaces.Join(class.Namespace, &namespaceLine{})
	owner := namespace.Join(class.Controller, &ownerLine{})
	if class.RunsForJob {
		owner.urgent.Add(key)
	} else {
		owner.others.Add(key)
	}
}

// classify also knows a pod that has lately gone.
func (c *Controller) classify(key kube.PodKey) kube.PodClass {
	if class, exists := c.Cache.Class(key); exists {
		return class
	}
	return kube.ClassOf(c.lastSeen(key).Pod())
}
