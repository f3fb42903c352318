package simulation

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"epitaph.dev/epitaph/aggregator/internal/app"
	"epitaph.dev/epitaph/aggregator/internal/fencing"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/fakeapi"
	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/watchdog"
	"epitaph.dev/epitaph/internal/wire"
)

// story runs a test in a cluster of three nodes and one aggregator. Each also has to leave the invariants whole.
func story(t *testing.T, name string, play func(*world, *machine), options ...func(*app.Options)) {
	t.Run(name, func(t *testing.T) {
		simulate(t, 1, func(w *world) {
			for _, change := range options {
				change(&w.options)
			}
			w.start(3, 1)
			play(w, w.machines[1])
		})
	})
}

// awaitRecord waits until the record of a machine's first boot has a code and an outcome, for a reason.
func (w *world) awaitRecord(m *machine, code api.ReasonCode, outcome api.Outcome, because string) (r api.NodeRecord) {
	w.t.Helper()
	w.await(func() error {
		for _, e := range w.recordsOf(m.name + "-boot-1") {
			r = e.Record
		}
		return unless(r.ReasonCode == code && r.Outcome == outcome && strings.Contains(r.OutcomeReason, because), "the record is %+v", r)
	})
	return r
}

// awaitEvent waits for a Kubernetes Event about an object.
func (w *world) awaitEvent(name, reason, says string) {
	w.t.Helper()
	w.await(func() error {
		var messages []string
		for _, e := range fakeapi.List[*corev1.Event](w.api, "events") {
			if e.InvolvedObject.Name == name && e.Reason == reason {
				messages = append(messages, e.Message)
			}
		}
		return unless(strings.Contains(strings.Join(messages, "\n"), says), "the Events %s of %s say %q", reason, name, messages)
	})
}

func (m *machine) jobPod() *corev1.Pod {
	pods := m.pods()
	return pods[len(pods)-1]
}

func (m *machine) cutOff(cut bool) {
	m.cutFromAPI = cut
	m.cutFromAggregators = cut
	m.changed("is cut off: %v", cut)
}

func TestAnyOneSignOfLifeCancels(t *testing.T) {
	for sign, hideOthers := range map[string]func(*machine){
		"its agent answered":    func(m *machine) { m.portFiltered, m.cutFromAPI = true, true },
		"accepted a connection": func(m *machine) { m.cutFromAPI = true; m.stopAgent(time.Hour) },
		"refused a connection":  func(m *machine) { m.cutFromAPI, m.kubeletUp = true, false; m.stopAgent(time.Hour) },
		"it renewed its Lease":  func(m *machine) { m.portFiltered = true; m.stopAgent(time.Hour) },
		"reports another boot": func(m *machine) {
			m.editNode(func(n *corev1.Node) { n.Status.NodeInfo.BootID = "next" })
			m.cutOff(true)
		},
	} {
		story(t, sign, func(w *world, m *machine) {
			w.do(func() { hideOthers(m) })
			time.Sleep(time.Second)
			w.do(func() { m.sendProof(m.boot, m.keys, w.replicas...) })
			w.awaitRecord(m, api.NodeKernelPanic, api.OutcomeCancelled, sign)
		})
	}
}

func TestProtectedNodesStay(t *testing.T) {
	story(t, "a local volume", func(w *world, m *machine) {
		onNode := corev1.NodeSelectorRequirement{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{m.name}}
		volume := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "ssd"}}
		volume.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{
			NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{onNode}}},
		}}
		other := w.machines[0]
		w.do(func() {
			w.api.Put("persistentvolumes", volume)
			m.panic(w.replicas...)
			other.panic(w.replicas...)
		})
		w.awaitRecord(m, api.NodeKernelPanic, api.OutcomeTainted, "the local PersistentVolume ssd")
		w.awaitRecord(other, api.NodeKernelPanic, api.OutcomeDeleted, "")
		w.do(func() { m.powerOn(0) })
		w.await(w.settled)
	})

	story(t, "the taint, when the Lease was renewed just before the panic", func(w *world, m *machine) {
		time.Sleep(2 * time.Minute)
		w.await(func() error { return unless(time.Since(m.renewed) == 0, "no renewal") })
		w.do(func() { m.panic(w.replicas...) })
		time.Sleep(time.Minute)
		w.awaitRecord(m, api.NodeKernelPanic, api.OutcomeTainted, "")
		w.await(w.settled)
	}, func(o *app.Options) { o.Policy.Mode = fencing.ModeTaint })
}

func TestADeletionThatTimesOutIsRepeated(t *testing.T) {
	story(t, "", func(w *world, m *machine) {
		w.do(func() {
			hang := func(*process, *fakeapi.Request) (time.Duration, error) { return time.Minute, nil }
			w.traps = []*trap{{step: "delete nodes", spring: hang}}
			m.editNode(func(n *corev1.Node) {
				n.Labels = map[string]string{"pool": "batch"}
				n.Status.VolumesInUse = []corev1.UniqueVolumeName{"disk"}
			})
			m.panic(w.replicas...)
		})
		w.awaitRecord(m, api.NodeKernelPanic, api.OutcomeDeleted, "stayed silent")
		w.await(w.settled)
		w.do(func() { m.powerOn(0) })
		w.awaitEvent(m.name, "LabelsOrTaintsLost", "without 1 of its labels")
	})
}

func TestSilence(t *testing.T) {
	marked := func(m *machine, want bool) func() error {
		return func() error {
			pod := m.jobPod()
			hasCondition := podstate.Condition(pod, api.RetryableCondition).Reason == api.SilentReason
			hasBoot := podstate.Condition(pod, api.SilentBootCondition).Message == m.name+"-boot-1"
			return unless(hasCondition == want && hasBoot == want, "%s has %v and %v", pod.Name, pod.Status.Conditions, pod.Annotations)
		}
	}
	for name, edit := range map[string]func(*corev1.Pod){
		"the node returns": func(*corev1.Pod) {},
		"the pod's owner names another boot": func(pod *corev1.Pod) {
			metav1.SetMetaDataAnnotation(&pod.ObjectMeta, "epitaph.dev/pod-termination-silent-boot", "another")
		},
		"the pod does not name the boot": func(pod *corev1.Pod) {
			pod.Status.Conditions = slices.DeleteFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
				return c.Type == api.SilentBootCondition
			})
		},
	} {
		story(t, name, func(w *world, m *machine) {
			w.do(func() { m.cutOff(true) })
			w.await(marked(m, true))
			w.do(func() {
				fakeapi.Edit(w.api, "pods", m.jobPod(), edit)
				m.cutOff(false)
			})
			w.await(marked(m, false))
		})
	}

	story(t, "a pod that ends meanwhile is not marked", func(w *world, m *machine) {
		w.do(func() {
			end := func(*process, *fakeapi.Request) (time.Duration, error) {
				m.powerOn(0)
				return 0, nil
			}
			w.traps = []*trap{{step: "patch pods", spring: end}}
			m.powerOff()
		})
		w.awaitRecord(m, api.NodeRebooted, api.OutcomeAnnotated, "")
	})

	story(t, "an oops that the node outlives is withdrawn", func(w *world, m *machine) {
		w.do(func() {
			m.send(m.keys.GetSourcePort(),
				"2,7,1000,-;kernel BUG at mm/slub.c:1!\n "+wire.UserdataKey+"="+m.keys.GetSecret()+"\n", w.replicas...)
			m.cutOff(true)
		})
		if r := w.awaitRecord(m, api.NodeKernelPanic, api.OutcomeAnnotated, "Without proof"); !r.Inferred {
			w.t.Errorf("got %+v", r)
		}
		w.do(func() { m.cutOff(false) })
		w.awaitRecord(m, api.Unknown, api.OutcomeCancelled, "returned in the same boot")
		w.await(func() error { return unless(len(m.node().Annotations) == 0, "the Node has %v", m.node().Annotations) })
		w.await(w.settled)
	})
}

func TestAnAbsentAPIServerFailsNoHealthCheck(t *testing.T) {
	// Each second of every story checks the watchdogs. Here all but the election's requests hang.
	story(t, "", func(w *world, m *machine) {
		var p *process
		w.do(func() {
			p = w.replicas[0].process
			hang := func(*process, *fakeapi.Request) (time.Duration, error) { return time.Hour, nil }
			for _, step := range slices.Repeat([]string{"get nodes", "get nodeepitaphs", "get podepitaphs", "get leases"}, 100) {
				w.traps = append(w.traps, &trap{step: step, spring: hang})
			}
			m.panic(w.replicas...)
			w.machines[0].crash(w.machines[0].jobPod())
		})
		time.Sleep(3 * watchdog.Grace)
		w.do(func() {
			w.demand(unless(p.serving() && len(w.nodeRecords()) == 0, "the aggregator has ended, or was not held up"))
			w.traps = nil
		})
		w.await(w.settled)
	})
}

func TestOldRecordsGo(t *testing.T) {
	story(t, "", func(w *world, m *machine) {
		w.do(func() { m.panic(w.replicas...) })
		r := w.awaitRecord(m, api.NodeKernelPanic, api.OutcomeDeleted, "")
		w.await(func() error {
			return unless(len(w.nodeRecords())+len(w.podRecords(r.Pods[0].UID)) == 0, "records are left")
		})
	}, func(o *app.Options) {
		o.PodRecordAge = time.Minute
		o.NodeRecordAge = time.Minute
		o.Budget.Window = time.Minute
	})
}

func TestAPanicThatTheNextOneOvertakesIsRecorded(t *testing.T) {
	simulate(t, 1, func(w *world) {
		w.start(3, 2)
		time.Sleep(time.Minute)
		m := w.machines[1]
		var standby *replica
		w.do(func() {
			standby = w.replicas[1-slices.Index(w.replicas, w.leader())]
			standby.cutFromPeer = true
			m.panic(standby)
		})
		time.Sleep(time.Second)
		w.do(func() { m.powerOn(0) })
		w.await(func() error { return unless(m.keys != nil, "the second boot has no keys") })
		w.do(func() { m.panic(w.leader()) })
		w.await(func() error { return unless(m.node() == nil, "the Node is still there") })
		w.do(func() { standby.cutFromPeer = false })
		w.awaitRecord(m, api.NodeKernelPanic, api.OutcomeCancelled, "panicked again")
		w.await(w.settled)
	})
}
