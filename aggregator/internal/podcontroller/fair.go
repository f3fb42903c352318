package podcontroller

import (
	"k8s.io/apimachinery/pkg/types"

	"epitaph.dev/epitaph/aggregator/internal/kube"
)

// turns keeps a line for each name, and takes from each in turn.
type turns[Name comparable, Line interface{ len() int }] struct {
	lines map[Name]Line
	order []Name
}

// line returns a name's line, which the caller must add to.
func (t *turns[Name, Line]) line(name Name, empty func() Line) Line {
	line, waits := t.lines[name]
	if !waits {
		if t.lines == nil {
			t.lines = map[Name]Line{}
		}
		line = empty()
		t.lines[name] = line
		t.order = append(t.order, name)
	}
	return line
}

// take needs a line that is not empty.
func (t *turns[Name, Line]) take(from func(Line) kube.PodKey) kube.PodKey {
	name := t.order[0]
	t.order = t.order[1:]
	key := from(t.lines[name])
	if t.lines[name].len() == 0 {
		delete(t.lines, name)
	} else {
		t.order = append(t.order, name)
	}
	return key
}

func (t *turns[Name, Line]) len() int { return len(t.order) }

// ownerLine has one controller's pods.
type ownerLine struct{ urgent, others []kube.PodKey }

func (l *ownerLine) len() int { return len(l.urgent) + len(l.others) }

func (l *ownerLine) take() kube.PodKey {
	from := &l.others
	if len(l.urgent) > 0 {
		from = &l.urgent
	}
	key := (*from)[0]
	*from = (*from)[1:]
	return key
}

type namespaceLine = turns[types.UID, *ownerLine]

// fairOrder is the order of the work queue. Namespaces take turns, and so do the owners in each. Of a Job's pods, those that
// have yet to end go first, since its controller reads their conditions the moment that they do. They pass only their own
// Job's pods, or a Job that fails by the thousand would hold up everyone else.
type fairOrder struct {
	classify   func(kube.PodKey) kube.PodClass
	namespaces turns[string, *namespaceLine]
	count      int
}

// These implement workqueue.Queue, whose user holds the lock.

func (o *fairOrder) Touch(kube.PodKey) {}
func (o *fairOrder) Len() int          { return o.count }

func (o *fairOrder) Push(key kube.PodKey) {
	class := o.classify(key)
	namespace := o.namespaces.line(class.Namespace, func() *namespaceLine { return &namespaceLine{} })
	owner := namespace.line(class.Controller, func() *ownerLine { return &ownerLine{} })
	if class.RunsForJob {
		owner.urgent = append(owner.urgent, key)
	} else {
		owner.others = append(owner.others, key)
	}
	o.count++
}

func (o *fairOrder) Pop() kube.PodKey {
	o.count--
	return o.namespaces.take(func(namespace *namespaceLine) kube.PodKey { return namespace.take((*ownerLine).take) })
}

// classify also knows a pod that has lately gone.
func (c *Controller) classify(key kube.PodKey) kube.PodClass {
	if class, exists := c.Cache.Class(key); exists {
		return class
	}
	return kube.ClassOf(c.lastSeen(key).Pod())
}
