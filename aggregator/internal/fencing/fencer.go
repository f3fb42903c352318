// Package fencing holds all that fails pods or removes a Node, and the guards on that.
//
// A node is fenced only for a trusted last gasp together with silence, within the budget, and while nobody has paused
// Epitaph. Each step can be repeated, so a sequence that was cut short is resumed by running it again.
package fencing

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"epitaph.dev/epitaph/aggregator/internal/agents"
	"epitaph.dev/epitaph/aggregator/internal/announce"
	"epitaph.dev/epitaph/aggregator/internal/apiclient"
	"epitaph.dev/epitaph/aggregator/internal/kube"
	"epitaph.dev/epitaph/aggregator/internal/verdict"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/apiretry"
)

const (
	// finalSilence is the least time between the failing of the first pod and the removal of the Node.
	finalSilence = time.Second
	// removeTimeout is short, so that a slow request cannot delete a node that has come back meanwhile.
	removeTimeout = 3 * time.Second
)

// KubeletDialer opens a TCP connection and closes it again.
type KubeletDialer interface {
	DialKubelet(ctx context.Context, address string) error
}

// Config is what a Fencer works with.
type Config struct {
	Policy    Policy
	Budget    BudgetLimits
	Titus     bool
	Client    *apiclient.Client
	Cache     *kube.Cache
	Agents    *agents.Sessions
	Announcer *announce.Announcer
	Network   KubeletDialer
}

// Fencer fences dead nodes.
type Fencer struct {
	Config
	budget *budget
}

// New returns a Fencer with its whole budget.
func New(config Config) *Fencer {
	return &Fencer{Config: config, budget: newBudget(config.Budget, config.Cache)}
}

// Target is a node whose death is recorded.
type Target struct {
	// Node is the latest version that has been read or written.
	Node   *corev1.Node
	Record *api.NodeRecord
	// Trusted says that the last gasp is enough to act on.
	Trusted bool
	// Verdict gives the verdict on a pod that is being failed, and Failed gets the pod once it has been. Denied gets one
	// that is left as a policy demands. All are called for several pods at once.
	Verdict func(*corev1.Pod) verdict.Verdict
	Failed  func(*corev1.Pod)
	Denied  func(*corev1.Pod, error)

	// keepsPods says that some pods are failed, and left for their owner to read.
	keepsPods bool
}

// Plan says what to do about the death in a record, and spends the budget on a plan that destroys. life is what the
// challenge has found, if anything.
func (f *Fencer) Plan(ctx context.Context, record string, node *corev1.Node, trusted bool, life SignOfLife) (Plan, error) {
	plan, err := f.allowed(ctx, node, trusted, life)
	if err == nil && plan.Destroys() && !f.budget.spend(record, node.Name, time.Now()) {
		return OverBudget, nil
	}
	return plan, err
}

// Rehearse says what Plan would, after a proven panic and silence. It spends nothing.
func (f *Fencer) Rehearse(ctx context.Context, node *corev1.Node) (Plan, error) {
	plan, err := f.allowed(ctx, node, true, "")
	if err == nil && plan.Destroys() && f.BudgetLeft() == 0 {
		return OverBudget, nil
	}
	return plan, err
}

// BudgetLeft is how many more nodes may be fenced now.
func (f *Fencer) BudgetLeft() int { return f.budget.leftNow() }

// Recall counts what an earlier leader has spent on a record.
func (f *Fencer) Recall(stored *api.NodeEpitaph) {
	if acted := stored.Record.Acted; acted != nil {
		f.budget.restore(stored.Name, stored.Record.NodeName, acted.Time)
	}
}

// allowed says what the policy allows now, whatever the budget.
func (f *Fencer) allowed(ctx context.Context, node *corev1.Node, trusted bool, life SignOfLife) (Plan, error) {
	paused, err := f.Client.Paused(ctx)
	if err != nil {
		return Plan{}, err
	}
	return f.Policy.decide(facts{node: node, trusted: trusted, paused: paused, life: life, localVolume: f.Cache.LocalVolume(node)}), nil
}

// Fence carries out a plan that destroys: it fails the pods, and then deletes the Node or taints it out-of-service.
// Every request runs under the challenge's context, so a sign of life stops it wherever it is. It returns what was
// done, which is less than the plan where the cluster's policies deny a write to the Node.
func (f *Fencer) Fence(ch *Challenge, t *Target, plan Plan, pods []*corev1.Pod) (done Plan, err error) {
	err = f.Insist(ch.ctx, func() error { return f.cordonAndRecheck(ch.ctx, t, plan) })
	if apiclient.IsDenied(err) {
		return f.afterDenial(t, api.OutcomeAnnotated, "Tainting the Node", err), nil
	}
	if err != nil {
		return plan, err
	}
	began := time.Now()
	t.keepsPods = slices.ContainsFunc(pods, isKept)
	if err := f.failPods(ch.ctx, t, pods); err != nil {
		return plan, err
	}
	if err := ch.AwaitSilence(max(finalSilence-time.Since(began), AskInterval)); err != nil {
		return plan, err
	}
	return f.removeOrTaint(ch.ctx, t, plan)
}

func (f *Fencer) removeOrTaint(ctx context.Context, t *Target, plan Plan) (done Plan, err error) {
	remove := func(outcome api.Outcome) error {
		return f.Insist(ctx, func() error {
			ctx, cancel := context.WithTimeout(ctx, removeTimeout)
			defer cancel()
			return apiretry.OnConflict(func() error { return f.remove(ctx, t, plan, outcome) })
		})
	}
	done = plan
	err = remove(plan.Outcome)
	if apiclient.IsDenied(err) && plan.Outcome == api.OutcomeDeleted {
		done = f.afterDenial(t, api.OutcomeTainted, "Deleting the Node", err)
		err = remove(done.Outcome)
	}
	if apiclient.IsDenied(err) {
		return f.afterDenial(t, api.OutcomeAnnotated, "The pods were failed, but marking the Node out of service", err), nil
	}
	return done, err
}

// cordonAndRecheck keeps new pods off the node, and fails unless the plan still holds for the Node as it is now.
func (f *Fencer) cordonAndRecheck(ctx context.Context, t *Target, plan Plan) error {
	if err := f.markNode(ctx, t, api.PanickedTaint); err != nil {
		return err
	}
	current, err := f.allowed(ctx, t.Node, t.Trusted, "")
	if err != nil {
		return err
	}
	if current != plan {
		return errors.New("something has changed that changes the plan")
	}
	return nil
}

func (f *Fencer) remove(ctx context.Context, t *Target, plan Plan, outcome api.Outcome) error {
	// This also reads the version of the Node that the taint or the deletion is conditional on.
	if err := f.cordonAndRecheck(ctx, t, plan); err != nil {
		return err
	}
	if outcome == api.OutcomeTainted {
		return f.markVersion(ctx, t, t.Node, corev1.TaintNodeOutOfService)
	}
	node, err := f.Client.ReleaseVolumes(ctx, t.Node)
	if err == nil {
		err = f.Client.DeleteNode(ctx, node)
	}
	if err != nil {
		return fmt.Errorf("delete the Node: %w", err)
	}
	return nil
}

// Spare is for a node that stays: it gets the reason as an annotation, and loses any taint of Epitaph's.
func (f *Fencer) Spare(ctx context.Context, t *Target) error {
	err := f.markNode(ctx, t, "")
	// An observer has no right to change a Node, since that would include tainting it.
	if f.Policy.Mode == ModeAnnotate && apierrors.IsForbidden(err) {
		return nil
	}
	if apiclient.IsDenied(err) { // the Monitor goes on trying to remove the taint
		f.Announcer.Denied("node", t.Node.Name, err)
		return nil
	}
	return err
}

// SameBoot returns a SignOfLife where the Node reports another boot than the one that died.
func SameBoot(node *corev1.Node, bootID string) error {
	if node.Status.NodeInfo.BootID != bootID {
		return SignOfLife("it reports another boot")
	}
	return nil
}
