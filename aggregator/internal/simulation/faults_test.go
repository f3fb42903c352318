package simulation

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/fakeapi"
	"epitaph.dev/epitaph/internal/wire"
)

// longestFault bounds each fault that ends by itself.
const longestFault = 25 * time.Second

// leastReboot is faster than any machine boots.
const leastReboot = 5 * time.Second

// victim is a machine that runs, or nil.
func (w *world) victim() *machine {
	m := pick(w, w.machines...)
	if !m.alive() || m.lying {
		return nil
	}
	return m
}

// drawDeath kills a machine, which may come back.
func (w *world) drawDeath() {
	m := w.victim()
	if m == nil {
		return
	}
	switch w.random.IntN(8) {
	case 0:
		m.powerOff()
	case 1: // its last datagram is one that a pod has forged
		m.forge()
		m.powerOff()
	case 2, 3:
		m.panic(pick(w, w.replicas...))
	default:
		m.panic(w.replicas...)
	}
	if w.oneIn(3) {
		boot := m.boot
		w.after(w.between(leastReboot, longestFault), func() { m.comeBack(boot, w.between(0, 8*time.Second)) })
	}
}

// comeBack boots a machine that is still dead in that boot, perhaps where the aggregators cannot see it.
func (m *machine) comeBack(boot string, kubeletAfter time.Duration) {
	if m.alive() || m.boot != boot {
		return
	}
	if m.w.oneIn(2) {
		m.suffer("is cut off from the aggregators", &m.cutFromAggregators)
	}
	m.powerOn(kubeletAfter)
}

// suffer sets some of a machine's faults for a while.
func (m *machine) suffer(what string, faults ...*bool) {
	set := func(on bool) {
		for _, fault := range faults {
			*fault = on
		}
		m.changed("%s: %v", what, on)
	}
	set(true)
	m.w.after(m.w.between(time.Second, longestFault), func() { set(false) })
}

// drawMachineFault does something that is no death.
func (w *world) drawMachineFault() {
	m := w.victim()
	if m == nil {
		return
	}
	if m.keys != nil && m.reachesAggregators() && w.oneIn(2) {
		m.forge()
	}
	switch w.random.IntN(7) {
	case 0:
		m.suffer("is frozen", &m.frozen)
	case 1, 2:
		m.suffer("is cut off from everything", &m.cutFromAggregators, &m.cutFromAPI)
	case 3:
		m.suffer("is cut off from the aggregators", &m.cutFromAggregators)
	case 4:
		m.suffer("is cut off from the API server", &m.cutFromAPI)
	case 5:
		m.stopAgent(w.between(0, 10*time.Second))
		m.changed("loses its agent")
	}
}

// drawLie has a healthy machine send a valid proof, and show only one sign of life: its port, or its Lease.
func (w *world) drawLie() {
	m := w.victim()
	if m == nil || m.keys == nil || !m.kubeletUp || !m.reachesAPI() || !m.reachesAggregators() || m.node() == nil {
		return
	}
	m.lying = true
	m.portFiltered = w.oneIn(2)
	m.cutFromAPI = !m.portFiltered
	m.stopAgent(time.Hour)
	m.changed("will lie; its port is filtered: %v", m.portFiltered)
	// An aggregator that still has the agent's stream takes two seconds of silence for enough.
	w.after(8*time.Second, func() { m.sendProof(m.boot, m.keys, w.replicas...) })
}

func (w *world) drawPodDeath() {
	m := w.victim()
	if m == nil || !m.reachesAPI() || !m.kubeletUp || m.node() == nil {
		return
	}
	pod := w.addJobPod(m)
	w.after(w.between(0, 3*time.Second), func() {
		if current := w.pod(pod.Name); current != nil && m.runs() && m.runsPod(current) {
			m.crash(current)
		}
	})
	if w.oneIn(2) {
		w.after(w.between(3*time.Second, 8*time.Second), func() {
			if current := w.pod(pod.Name); current != nil && wire.Finished(current) {
				m.removeFinished(current)
			}
		})
	}
}

func (w *world) drawAggregatorFault() {
	r := pick(w, w.leader(), w.leader(), pick(w, w.replicas...))
	until := time.Now().Add(w.between(time.Second, longestFault))
	fault := func(what string, field func(*replica) *time.Time) {
		for _, other := range w.replicas {
			if other == r || w.oneIn(2) {
				*field(other) = until
				w.note("%s %s for %s", other.name, what, time.Until(until))
			}
		}
	}
	switch w.random.IntN(6) {
	case 0, 1:
		r.end(w.oneIn(2), w.between(0, 15*time.Second))
	case 2:
		fault("is cut off from the API server", func(r *replica) *time.Time { return &r.cutUntil })
	case 3:
		fault("gets errors", func(r *replica) *time.Time { return &r.flakyUntil })
	case 4:
		fault("gets slow answers", func(r *replica) *time.Time { return &r.slowUntil })
	case 5:
		fault("has a stale cache", func(r *replica) *time.Time { return &r.staleUntil })
	}
}

func (w *world) drawPause() {
	w.setPaused(true)
	w.after(w.between(time.Second, longestFault), func() { w.setPaused(false) })
}

// trap springs at one request, so that a fault can fall between any two steps.
type trap struct {
	// step is a verb and a resource. So many of them pass first.
	step string
	pass int
	// answered says that the request has had its effect.
	answered bool
	// spring returns how long to hold the request, and whether to fail it.
	spring func(*process, *fakeapi.Request) (time.Duration, error)
}

// springTrap is called for each request, on its way there and on its way back.
func (w *world) springTrap(p *process, r *fakeapi.Request, answered bool) (time.Duration, error) {
	if r.Namespace == namespace && r.Name != api.PauseConfigMap { // the election and the authority
		return 0, nil
	}
	for i, t := range w.traps {
		if t.answered != answered || t.step != r.Verb+" "+r.Resource {
			continue
		}
		t.pass--
		if t.pass < 0 {
			w.traps = slices.Delete(w.traps, i, i+1)
			w.tracef("a trap springs at %s's %s %s; answered: %v", p.name, t.step, r.Name, answered)
			return t.spring(p, r)
		}
	}
	return 0, nil
}

// steps has the destructive ones more than once, since they matter most.
var steps = []string{
	"get nodes", "get nodes", "get leases", "get configmaps", "list pods", "get nodeepitaphs", "create nodeepitaphs", "update nodeepitaphs",
	"create podepitaphs", "create tokenreviews", "patch nodes", "patch nodes", "patch pods", "patch pods",
	"delete pods", "delete pods", "delete nodes", "delete nodes", "delete nodes",
}

func (w *world) drawTrap() {
	t := &trap{step: pick(w, steps...), answered: w.oneIn(3), spring: w.springAtRandom}
	if strings.HasPrefix(t.step, "get") {
		t.pass = w.random.IntN(5)
	} else if t.step != "delete nodes" {
		t.pass = w.random.IntN(2)
	}
	w.traps = append(w.traps, t)
}

func (w *world) springAtRandom(p *process, r *fakeapi.Request) (hold time.Duration, err error) {
	dead := w.latestDead()
	switch kind := w.random.IntN(12); {
	case kind == 0:
		p.end(true, w.between(0, 15*time.Second))
	case kind == 1:
		p.end(false, w.between(0, 15*time.Second))
	case kind == 2:
		return 0, pick[error](w, errNetwork, apierrors.NewInternalError(errNetwork))
	case kind == 3:
		w.drawPause()
		return pick(w, 0, 4*time.Second), nil
	case kind <= 5 && r.Resource == "pods" && strings.HasPrefix(r.Name, "db-") && w.pod(r.Name) != nil:
		w.moveStatefulPod(w.pod(r.Name))
	case kind == 6 && dead != nil && dead.node() != nil:
		dead.editNode(func(node *corev1.Node) {
			node.Labels = map[string]string{api.LeaveAloneLabel: "true"}
			node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: "theirs", Effect: corev1.TaintEffectNoSchedule})
		})
	case kind >= 7 && dead != nil:
		return w.comeBackDuring(dead, kind == 7), nil
	default:
		return w.between(0, maxDelay), nil
	}
	return 0, nil
}

// comeBackDuring holds a request until a dead machine is back, and has a new pod. With replaced, it has a new Node too.
func (w *world) comeBackDuring(m *machine, replaced bool) (hold time.Duration) {
	wait, boot := max(leastReboot-time.Since(m.diedAt), 0), m.boot
	w.after(wait, func() {
		if replaced && !m.alive() {
			m.deleteNode()
		}
		m.comeBack(boot, pick(w, 0, 0, 5*time.Second))
		if m.node() != nil {
			w.addJobPod(m)
		}
	})
	return wait + time.Millisecond
}

func (w *world) latestDead() (latest *machine) {
	for _, m := range w.machines {
		if !m.alive() && (latest == nil || m.diedAt.After(latest.diedAt)) {
			latest = m
		}
	}
	return latest
}
