package podcontroller

import (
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

// fairOrder is the order of the work queue. Namespaces take turns, and so do the owners in each. Of a Job's pods, those that
// have yet to end go first, since its controller reads their conditions the moment that they do. They pass only their own
// Job's pods, or a Job that fails by the thousand would hold up everyone else.
type fairOrder struct {
	classify   func(kube.PodKey) kube.PodClass
	namespaces turns.Lines[string, kube.PodKey, *namespaceLine]
}

// These implement workqueue.Queue, whose user holds the lock.

func (o *fairOrder) Touch(kube.PodKey) {}
func (o *fairOrder) Len() int          { return o.namespaces.Len() }
func (o *fairOrder) Pop() kube.PodKey  { return o.namespaces.Take() }

func (o *fairOrder) Push(key kube.PodKey) {
	class := o.classify(key)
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
