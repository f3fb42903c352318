package simulation

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/fakeapi"
	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// history is the truth that the invariants hold the aggregators to.
type history struct {
	deaths    map[string]*death // by boot
	keysOf    map[string]*epitaphv1.BootKeys
	crashes   map[types.UID]*crash
	processOf map[*fakeapi.Client]*process

	// These are by node. shownBoot is the one that its Node has, or last had.
	shownBoot       map[string]string
	nodeSeen        map[string]time.Time
	removedByOthers map[string]bool
	// boundToDead has the boot that had died, for each pod that was on a Node while that showed a proven death.
	boundToDead map[types.UID]string

	// budgetSpentOn has each record that a leader has tried to store with an action, whether or not that arrived.
	budgetSpentOn map[string]bool

	pausedSince time.Time
	everPaused  bool

	hasHostileTenant bool
}

func newHistory() history {
	return history{
		deaths: map[string]*death{}, keysOf: map[string]*epitaphv1.BootKeys{}, crashes: map[types.UID]*crash{},
		processOf: map[*fakeapi.Client]*process{}, shownBoot: map[string]string{}, nodeSeen: map[string]time.Time{},
		removedByOthers: map[string]bool{}, boundToDead: map[types.UID]string{}, budgetSpentOn: map[string]bool{},
	}
}

// death is the end of a boot.
type death struct {
	machine *machine
	running []*corev1.Pod
	// proven says that the kernel sent its proof.
	proven  bool
	heardBy []*process
	// fenced says that an aggregator has begun to destroy, and nodeDeleted that it has finished.
	fenced, nodeDeleted bool
}

type crash struct {
	name    string
	machine *machine
	// seen says that the agent spooled the exit, and tombstone that it saw the pod's deletion.
	seen, tombstone bool
}

func (w *world) demand(err error) {
	if err != nil {
		w.violations = append(w.violations, err.Error())
		w.tracef("VIOLATION: %v", err)
	}
}

// checkWrite sees every write to the API server.
func (w *world) checkWrite(c fakeapi.Change) {
	if w.hasHostileTenant {
		w.checkTenants(c)
	}
	switch object := cmp.Or(c.After, c.Before).(type) {
	case *corev1.Node:
		w.traceWrite(c, "%s %v", object.Status.NodeInfo.BootID, object.Spec.Taints)
		w.noteBoundPods(object.Name)
		if c.By != nil {
			w.checkNodeWrite(c, object)
		}
		w.shownBoot[object.Name] = object.Status.NodeInfo.BootID
	case *corev1.Pod:
		w.traceWrite(c, "%s on %s: %s %s", object.UID, object.Spec.NodeName, object.Status.Phase, object.Annotations[api.PodCodeAnnotation])
		if c.By != nil {
			w.checkPodWrite(c, object)
		}
	case *api.NodeEpitaph:
		r := &object.Record
		w.traceWrite(c, "%s: %s %s, %d pods. %s", r.BootID, r.ReasonCode, r.Outcome, r.PodCount, r.OutcomeReason)
	case *api.PodEpitaph:
		w.traceWrite(c, "%s %s", object.Record.ReasonCode, object.Record.Evidence)
	}
}

func (w *world) traceWrite(c fakeapi.Change, format string, args ...any) {
	who, verb := "Kubernetes", "writes"
	if c.By != nil {
		who = w.processOf[c.By.Client].name
	}
	if c.After == nil {
		verb = "deletes"
	}
	w.tracef("%s %s %s/%s: %s", who, verb, c.Resource, cmp.Or(c.After, c.Before).GetName(), fmt.Sprintf(format, args...))
}

// noteBoundPods is called before the Node can show another boot, and before a pod's write is checked.
func (w *world) noteBoundPods(node string) {
	if d := w.deaths[w.shownBoot[node]]; d != nil && d.proven {
		for _, pod := range d.machine.pods() {
			w.boundToDead[pod.UID] = w.shownBoot[node]
		}
	}
}

func (w *world) checkNodeWrite(c fakeapi.Change, node *corev1.Node) {
	before := c.Before.(*corev1.Node)
	gained := func(key string) bool {
		is := func(t corev1.Taint) bool { return t.Key == key }
		return slices.ContainsFunc(node.Spec.Taints, is) && !slices.ContainsFunc(before.Spec.Taints, is)
	}
	for _, taint := range before.Spec.Taints {
		w.demand(unless(api.IsOurs(taint) || slices.Contains(node.Spec.Taints, taint), "%s has lost the taint %s", node.Name, taint.Key))
	}
	boot := before.Status.NodeInfo.BootID
	d := w.deaths[boot]
	removed := c.After == nil || gained(corev1.TaintNodeOutOfService)
	if !removed && !gained(api.PanickedTaint) {
		return
	}
	if d == nil || !d.proven {
		w.demand(fmt.Errorf("%s is fenced, and %s has had no proven panic", node.Name, boot))
		return
	}
	if removed {
		w.checkFencing(c.By, boot, 3*time.Second)
		w.demand(unless(!api.LeftAlone(before.Labels), "%s is removed in spite of its label", node.Name))
		d.nodeDeleted = c.After == nil
	}
}

func (w *world) checkPodWrite(c fakeapi.Change, pod *corev1.Pod) {
	before := c.Before.(*corev1.Pod)
	marked := func(p *corev1.Pod) bool {
		return podstate.Condition(p, api.RetryableCondition).Reason == api.SilentReason
	}
	w.demand(unless(!marked(pod) || marked(before) || !wire.Finished(before), "%s is marked for silence after its end", pod.Name))

	failed := pod.Status.Phase == corev1.PodFailed && before.Status.Phase != corev1.PodFailed
	deleted := c.By.Verb == "delete" && c.After != nil // the removal follows as a change of its own
	if !failed && !deleted {
		return
	}
	w.noteBoundPods(pod.Spec.NodeName)
	boot, ok := w.boundToDead[pod.UID]
	if !ok {
		w.demand(fmt.Errorf("%s is failed or deleted, and was on no node with a proven panic", pod.Name))
		return
	}
	// The pause is read once before the pods: after that come its answer, a patch, that one's answer and the deletion.
	w.checkFencing(c.By, boot, 4*maxDelay)
}

// checkFencing holds a destructive request to the guards. pauseLag is how old its sender's view of the pause may be.
func (w *world) checkFencing(by *fakeapi.Request, boot string, pauseLag time.Duration) {
	d := w.deaths[boot]
	m := d.machine
	d.fenced = true

	// After the Node's deletion, its last pods are failed without a challenge.
	answered := !m.answeringSince.IsZero() && by.Sent.Sub(m.answeringSince) > time.Second
	w.demand(unless(!answered || d.nodeDeleted || w.removedByOthers[m.name], "%s is fenced while it answers", m.name))

	paused := !w.pausedSince.IsZero() && by.Sent.Sub(w.pausedSince) > pauseLag
	w.demand(unless(!paused, "%s is fenced during a pause", m.name))

	fenced := 0
	for _, other := range w.deaths {
		if other.fenced {
			fenced++
		}
	}
	w.demand(unless(fenced <= w.options.Budget.Max, "%d nodes are fenced, with a budget of %d", fenced, w.options.Budget.Max))

	recorded := slices.ContainsFunc(w.nodeRecords(),
		func(e *api.NodeEpitaph) bool { return e.Record.NodeName == m.name && e.Record.Acted != nil })
	w.demand(unless(recorded, "%s is fenced before its record is stored", m.name))
}
