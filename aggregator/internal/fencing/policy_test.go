package fencing

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
)

// Every combination of circumstances, against the rules that must never break.
func TestDecide(t *testing.T) {
	for _, mode := range []string{ModeDelete, ModeTaint, ModeAnnotate} {
		for bits := range 1 << 13 {
			is := func(bit int) bool { return bits>>bit&1 == 1 }
			policy := Policy{Mode: mode}
			f := facts{node: &corev1.Node{}, trusted: is(0), paused: is(9)}
			if is(1) {
				f.life = "it answered"
			}
			if is(2) {
				f.node.Labels = map[string]string{"node-role.kubernetes.io/control-plane": ""}
			}
			if is(10) {
				f.node.Labels = map[string]string{api.LeaveAloneLabel: ""}
			}
			if is(3) {
				f.node.Finalizers = []string{"x"}
			}
			f.node.Spec.Unschedulable = is(4)
			if is(5) {
				f.localVolume = "pv"
			}
			if is(11) {
				f.node.Annotations = map[string]string{"cluster.x-k8s.io/machine": "m"}
			}
			if is(12) {
				policy.DeleteDespite = []string{ClusterAPI}
			}
			protected := is(11) && !is(12)
			for i, name := range []string{Finalizers, Cordon, LocalVolumes} {
				if is(6 + i) {
					policy.DeleteDespite = append(policy.DeleteDespite, name)
				} else if is(3 + i) {
					protected = true
				}
			}

			p := policy.decide(f)
			mayDestroy := is(0) && !is(1) && !is(2) && !is(9) && !is(10) && mode != ModeAnnotate
			if p.Destroys() != mayDestroy || (p.Outcome == api.OutcomeDeleted) != (mayDestroy && mode == ModeDelete && !protected) || p.Why == "" {
				t.Fatalf("%+v with %+v on %+v: got %+v", policy, f, f.node, p)
			}
		}
	}
}

func TestANodeWithAMachineIsOnlyTainted(t *testing.T) {
	const openShift, clusterAPI = "machine.openshift.io/machine", "cluster.x-k8s.io/machine"
	for name, c := range map[string]struct {
		annotation, despite string
		want                api.Outcome
		why                 string
	}{
		"OpenShift":                       {openShift, "", api.OutcomeTainted, "--delete-despite=openshift"},
		"OpenShift, despite Cluster API":  {openShift, ClusterAPI, api.OutcomeTainted, "--delete-despite=openshift"},
		"OpenShift, despite that":         {openShift, OpenShift, api.OutcomeDeleted, ""},
		"Cluster API, despite OpenShift":  {clusterAPI, OpenShift, api.OutcomeTainted, "--delete-despite=cluster-api"},
		"OpenShift without a machine API": {"machineconfiguration.openshift.io/currentConfig", "", api.OutcomeDeleted, ""},
	} {
		f := facts{node: &corev1.Node{}, trusted: true}
		f.node.Annotations = map[string]string{c.annotation: "openshift-machine-api/worker-a"}
		policy := Policy{Mode: ModeDelete, DeleteDespite: []string{c.despite}}
		if got := policy.decide(f); got.Outcome != c.want || !strings.Contains(got.Why, c.why) {
			t.Errorf("%s: got %+v", name, got)
		}
		policy.Mode = ModeAnnotate
		if got := policy.decide(f); !strings.Contains(got.Why, "the outcome would be "+string(c.want)) {
			t.Errorf("%s, only observed: got %+v", name, got)
		}
	}
}

func TestWithTaintTouchesOnlyOurs(t *testing.T) {
	theirs := []corev1.Taint{{Key: "gpu"}, {Key: corev1.TaintNodeOutOfService, Value: "nodeshutdown", Effect: corev1.TaintEffectNoExecute}}
	fenced := withTaint(withTaint(theirs, api.PanickedTaint, false), api.PanickedTaint, false)
	if len(fenced) != 3 || fenced[2].Key != api.PanickedTaint {
		t.Errorf("got %v", fenced)
	}
	if got := withTaint(withTaint(nil, corev1.TaintNodeOutOfService, true), "", false); len(got) > 0 {
		t.Errorf("a cancelled sequence leaves %v", got)
	}
	for _, key := range []string{"", corev1.TaintNodeOutOfService} {
		if got := withTaint(fenced, key, false); len(got) != 2 || got[1].Value != "nodeshutdown" {
			t.Errorf("%q: got %v", key, got)
		}
	}
}

type shrinking struct {
	was     int
	deleted *int
}

func (s shrinking) NodeCount() int         { return s.was - *s.deleted }
func (shrinking) Node(string) *corev1.Node { return nil }

func TestBudget(t *testing.T) {
	for fleet, want := range map[int]int{3: 1, 19: 1, 20: 2, 100: 10, 5000: 20} {
		deleted := 0
		b := newBudget(BudgetLimits{Percent: 10, Max: 20, Window: time.Minute}, shrinking{fleet, &deleted})
		now := time.Unix(0, 0)
		for b.spend(fmt.Sprint(deleted), "node", now) {
			deleted++
		}
		if deleted != want || !b.spend("0", "node", now) || !b.spend("later", "node", now.Add(time.Minute)) {
			t.Errorf("of %d nodes, %d were admitted, want %d", fleet, deleted, want)
		}
	}
}
