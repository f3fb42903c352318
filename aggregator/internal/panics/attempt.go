package panics

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	k8sretry "k8s.io/client-go/util/retry"

	api "epitaph.dev/epitaph/aggregator/api/v1alpha1"
)

const (
	// attemptTimeout bounds one run through the sequence, its challenge aside.
	attemptTimeout = 2 * time.Minute
	// deleteTimeout is short, so that a slow request cannot delete a node that has come back meanwhile.
	deleteTimeout = 3 * time.Second
	// quickWithin is how fresh a last gasp must be for the short challenge. The kubelet has its node reboot after 10 s.
	quickWithin = 3 * time.Second
	// dyingFor is how long after a proven last gasp a kernel's other CPUs may still run: the longest hold, and a slow console.
	dyingFor = 3 * time.Second
)

// attempt is one run through the sequence for one last gasp.
type attempt struct {
	*Controller
	gasp gasp
	log  *slog.Logger

	node       *corev1.Node
	stored     *api.NodeEpitaph // nil until the death is recorded
	ledAtStart bool
	judged     judged
	// renewed says that the node has renewed its Lease since the last gasp.
	renewed bool
}

func (a *attempt) trusted() bool {
	return a.gasp.Proven() || a.Policy.TrustUnproven && !a.gasp.Inferred
}

func (a *attempt) run(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	var err error
	a.node, err = a.readNode(ctx)
	if err != nil {
		return err
	}
	if a.node != nil {
		a.gasp.BootID = cmp.Or(a.gasp.BootID, a.node.Status.NodeInfo.BootID)
	}
	if open, err := a.loadRecord(ctx); err != nil || !open {
		return err
	}
	if a.node == nil && a.stored == nil {
		a.dismiss("there is no such Node")
		return nil
	}

	var ch *challenge
	if !a.nodeIsGone() {
		err = a.sameBoot(a.node)
		if err == nil {
			ch, err = a.awaitSilence(ctx)
			if ch == nil {
				return err
			}
			defer ch.end()
		}
	}
	sign := lifeIn(err)
	if err != nil && sign == "" {
		return err
	}
	if sign != "" && !a.gasp.Proven() && (a.stored == nil || a.stored.Record.Outcome != api.OutcomePending) {
		a.dismiss(sign)
		return nil
	}
	if err := a.awaitLead(ctx); err != nil {
		return err
	}
	defer a.endWithTerm(cancel)()
	if a.nodeIsGone() {
		return a.finishWithoutNode(ctx)
	}
	if ch != nil && ch.ctx.Err() != nil { // while it waited to lead
		sign = lifeIn(context.Cause(ch.ctx))
		if sign == "" {
			return context.Cause(ch.ctx)
		}
	}
	return a.act(ctx, ch, sign)
}

func (a *attempt) nodeIsGone() bool {
	return a.node == nil || a.stored != nil && a.stored.Record.NodeUID != a.node.UID
}

func (a *attempt) finishWithoutNode(ctx context.Context) error {
	switch {
	case a.stored == nil || a.stored.Record.Outcome != api.OutcomePending:
		return nil
	case a.stored.Record.Acted == nil:
		return a.finish(ctx, plan{api.OutcomeCancelled, "Something else has removed the Node."})
	}
	p := plan{api.OutcomeDeleted, "The Node was already gone when the sequence was resumed."}
	a.sweep(ctx, p)
	return a.finish(ctx, p)
}

// awaitSilence returns the running challenge, unless none could begin. A sign of life from a kernel that is still going
// down starts the challenge again, so the whole silence always comes after the last sign.
func (a *attempt) awaitSilence(ctx context.Context) (*challenge, error) {
	for {
		ch, err := a.challenge(ctx, a.node)
		if err != nil {
			return nil, err
		}
		err = ch.silent(a.patience(ch))
		if lifeIn(err) == "" || !a.gasp.Proven() || a.stored != nil && !a.proofIsNew() || time.Since(a.gasp.arrived) >= dyingFor {
			return ch, err
		}
		a.renewed = a.renewed || errors.Is(err, renewedLease)
		ch.end()
		sleep(ctx, askInterval/2)
	}
}

// patience is how long the node must be silent. Whoever resumes or retries gets the long challenge.
func (a *attempt) patience(ch *challenge) time.Duration {
	if a.gasp.Strong() && !a.renewed && a.gasp.streamWorked && a.stored == nil && time.Since(a.gasp.arrived) < quickWithin {
		return quickSilence
	}
	return ch.renewal
}

func (a *attempt) dismiss(why string) {
	a.Outcomes.WithLabelValues("Dismissed").Inc()
	a.log.Warn("dismissed a panic line", "because", why)
}

func (a *attempt) decide(ctx context.Context, sign string) (plan, error) {
	paused, err := a.Paused(ctx)
	return a.Policy.decide(facts{node: a.node, trusted: a.trusted(), paused: paused, life: sign, localVolume: a.LocalVolume(a.node)}), err
}

// act stores the record before it changes anything else.
func (a *attempt) act(ctx context.Context, ch *challenge, sign string) error {
	pods, err := a.listPods(ctx)
	if err != nil {
		return err
	}
	p, err := a.decide(ctx, sign)
	if err != nil {
		return err
	}
	if p.destroys() && !a.Budget.admit(a.recordName(), a.node.Name, time.Now()) {
		p = overBudget
	}
	first := a.stored == nil || a.stored.Record.Acted == nil
	if err := a.record(ctx, pods, p); err != nil {
		return err
	}
	if p.destroys() {
		if first {
			a.takeRightOfWay()
		}
		err := a.destroy(ch, p, pods)
		if err == nil {
			ch.end()
			a.sweep(ctx, p)
			return a.finish(ctx, p)
		}
		sign = cmp.Or(lifeIn(context.Cause(ch.ctx)), lifeIn(err))
		if sign == "" {
			return err
		}
		p, err = a.decide(ctx, sign)
		if err != nil {
			return err
		}
	}
	// An observer has no right to change a Node, since that would include tainting it.
	if err := a.markNode(ctx, ""); err != nil && (a.Policy.Mode != ModeAnnotate || !apierrors.IsForbidden(err)) {
		return err
	}
	if err := a.annotatePods(ctx); err != nil {
		return err
	}
	return a.finish(ctx, p)
}

// destroy runs under the challenge's context, so a sign of life stops it wherever it is.
func (a *attempt) destroy(ch *challenge, p plan, pods []*corev1.Pod) error {
	fence := func(ctx context.Context) error {
		if err := a.markNode(ctx, api.PanickedTaint); err != nil {
			return err
		}
		if now, err := a.decide(ctx, ""); err != nil || now != p {
			return cmp.Or(err, errors.New("something has changed that changes the plan"))
		}
		return nil
	}
	if err := fence(ch.ctx); err != nil {
		return err
	}
	began := time.Now()
	if err := a.failPods(ch.ctx, pods); err != nil {
		return err
	}
	if err := ch.silent(max(finalSilence-time.Since(began), askInterval)); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ch.ctx, deleteTimeout)
	defer cancel()
	return k8sretry.RetryOnConflict(k8sretry.DefaultRetry, func() error {
		if err := fence(ctx); err != nil { // also gets the version that the deletion is conditional on
			return err
		}
		if p.outcome == api.OutcomeTainted {
			return a.markNode(ctx, corev1.TaintNodeOutOfService)
		}
		node, err := a.Writer.ReleaseVolumes(ctx, a.node)
		if err == nil {
			err = a.Writer.DeleteNode(ctx, node)
		}
		if err != nil {
			return fmt.Errorf("delete the Node: %w", err)
		}
		return nil
	})
}

// readNode returns nil where there is no such Node.
func (a *attempt) readNode(ctx context.Context) (*corev1.Node, error) {
	node, err := a.Client.CoreV1().Nodes().Get(ctx, a.gasp.Node, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return node, err
}

func (a *attempt) sameBoot(node *corev1.Node) error {
	if node.Status.NodeInfo.BootID != a.gasp.BootID {
		return life("it reports another boot")
	}
	return nil
}
