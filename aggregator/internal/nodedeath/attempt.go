package nodedeath

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	corev1 "k8s.io/api/core/v1"

	"epitaph.dev/epitaph/aggregator/internal/fencing"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/watchdog"
)

const (
	attemptTimeout = 2 * time.Minute
	// shortSilence is enough after a panic with a signature or the secret in its userdata, from a node whose stream was working.
	shortSilence = 2 * time.Second
	// shortSilenceWithin is how fresh a last gasp must be for that. The kubelet has its node reboot after 10 s.
	shortSilenceWithin = 3 * time.Second
	// dyingFor is how long after a proven last gasp a kernel's other CPUs may still run: the longest hold, and a slow console.
	dyingFor = 3 * time.Second
)

// attempt is one run through the sequence for one last gasp: read, challenge, record, fence, and close the record.
type attempt struct {
	*Panics
	*progress
	gasp       gasp
	log        *slog.Logger
	ledAtStart bool

	node   *corev1.Node     // nil where there is none
	stored *api.NodeEpitaph // nil until the death is recorded
	// challenge is nil where the Node is gone, or reports another boot.
	challenge *fencing.Challenge
	// life is empty while the node has shown none.
	life fencing.SignOfLife
	// renewedLease says that the node has renewed its Lease since the last gasp.
	renewedLease bool
}

func (a *attempt) run(ctx context.Context) error {
	ctx, done := watchdog.TurnWithTimeout(ctx, "panics", attemptTimeout)
	defer done()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	needed, err := a.read(ctx)
	if err != nil || !needed {
		return err
	}
	if a.node == nil && a.gasp.Proven() && a.proofIsNew() {
		later, err := a.laterPanic(ctx)
		if err != nil {
			return err
		}
		if later != nil {
			return a.recordOvertaken(ctx, later)
		}
	}
	if a.node == nil && a.stored == nil {
		a.dismiss("there is no such Node")
		return nil
	}

	defer a.endChallenge()
	if !a.nodeIsGone() {
		if err := a.noteLife(a.awaitSilence(ctx)); err != nil {
			return err
		}
	}
	if a.life != "" && !a.gasp.Proven() && !a.pending() {
		a.dismiss(string(a.life))
		return nil
	}

	needed, err = a.awaitLead(ctx)
	if err != nil || !needed {
		return err
	}
	defer context.AfterFunc(a.term, cancel)()
	if a.nodeIsGone() {
		return a.finishWithoutNode(ctx)
	}
	if a.challenge != nil { // it went on while this process waited to lead
		if err := a.noteLife(a.challenge.Err()); err != nil {
			return err
		}
	}
	return a.act(ctx)
}

// read gets the Node and the boot's record, and reports whether there is anything to do.
func (a *attempt) read(ctx context.Context) (needed bool, err error) {
	a.node, err = a.Client.Node(ctx, a.gasp.Node)
	if err != nil {
		return false, err
	}
	if a.node != nil {
		a.gasp.BootID = cmp.Or(a.gasp.BootID, bootOf(a.node))
	}
	return a.loadRecord(ctx)
}

// noteLife keeps a sign of life, and returns any other error.
func (a *attempt) noteLife(err error) error {
	a.life = fencing.SignIn(err)
	if a.life != "" {
		return nil
	}
	return err
}

func (a *attempt) trusted() bool {
	return a.gasp.Proven() || a.Fencer.Policy.TrustUnproven && !a.gasp.Inferred
}

func (a *attempt) pending() bool {
	return a.stored != nil && a.stored.Record.Outcome == api.OutcomePending
}

func (a *attempt) nodeIsGone() bool {
	return a.node == nil || a.stored != nil && a.stored.Record.NodeUID != a.node.UID
}

func (a *attempt) dismiss(why string) {
	a.Outcomes.WithLabelValues("Dismissed").Inc()
	a.log.Warn("dismissed a panic line", "because", why)
}

// awaitSilence returns nil for a silent node, and leaves the challenge running. A sign of life from a kernel that is
// still going down starts the challenge again, so the whole silence always comes after the last sign.
func (a *attempt) awaitSilence(ctx context.Context) (err error) {
	if err := fencing.SameBoot(a.node, a.gasp.BootID); err != nil {
		return err
	}
	for {
		a.challenge, err = a.Fencer.Challenge(ctx, a.node)
		if err != nil {
			return err
		}
		err = a.challenge.AwaitSilence(a.silenceNeeded())
		if fencing.SignIn(err) == "" || !a.mayStillBeDying() {
			return err
		}
		if errors.Is(err, fencing.RenewedLease) {
			a.renewedLease = true
		}
		a.endChallenge()
		sleep(ctx, fencing.AskInterval/2)
	}
}

func (a *attempt) mayStillBeDying() bool {
	return a.gasp.Proven() && a.proofIsNew() && time.Since(a.gasp.arrived) < dyingFor
}

// silenceNeeded is the long one for whoever resumes or retries.
func (a *attempt) silenceNeeded() time.Duration {
	fresh := a.stored == nil && time.Since(a.gasp.arrived) < shortSilenceWithin
	if fresh && a.gasp.Strong() && a.gasp.streamWorked && !a.renewedLease {
		return shortSilence
	}
	return a.challenge.RenewalTimeout
}

func (a *attempt) endChallenge() {
	if a.challenge != nil {
		a.challenge.End()
	}
}

// act stores the record before it changes anything else.
func (a *attempt) act(ctx context.Context) error {
	pods, err := a.Fencer.ListPods(ctx, a.gasp.Node)
	if err != nil {
		return err
	}
	if err := a.rereadNode(ctx); err != nil {
		return err
	}
	plan, err := a.Fencer.Plan(ctx, a.recordName(), a.node, a.trusted(), a.life)
	if err != nil {
		return err
	}
	firstAction := a.stored == nil || a.stored.Record.Acted == nil
	if err := a.record(ctx, pods, plan); err != nil {
		return err
	}
	if !plan.Destroys() {
		return a.spare(ctx, a.target(), plan)
	}
	if firstAction {
		a.takePriority()
	}
	return a.fence(ctx, plan, pods)
}

// rereadNode comes after the pods are listed. They are the dead boot's only if the Node still shows that boot, and the
// machine may have come back during the challenge or an election.
func (a *attempt) rereadNode(ctx context.Context) error {
	node, err := a.Client.Node(ctx, a.gasp.Node)
	if err != nil {
		return err
	}
	if node == nil || node.UID != a.node.UID {
		return fencing.ErrNodeGone
	}
	a.node = node
	a.life = cmp.Or(a.life, fencing.SignIn(fencing.SameBoot(node, a.gasp.BootID)))
	return nil
}

func (a *attempt) target() *fencing.Target {
	return &fencing.Target{
		Node: a.node, Record: &a.stored.Record, Trusted: a.trusted(), Verdict: a.verdictOn, Failed: a.addJudged, Denied: a.addDenial,
	}
}

// fence spares the node after all if it shows life on the way.
func (a *attempt) fence(ctx context.Context, plan fencing.Plan, pods []*corev1.Pod) error {
	target := a.target()
	done, err := a.Fencer.Fence(a.challenge, target, plan, pods)
	if err == nil {
		a.endChallenge()
		if !done.Destroys() {
			return a.spare(ctx, target, done)
		}
		return a.finishFenced(ctx, done)
	}
	a.life = cmp.Or(fencing.SignIn(a.challenge.Err()), fencing.SignIn(err))
	if a.life == "" {
		return err
	}
	plan, err = a.Fencer.Plan(ctx, a.recordName(), target.Node, a.trusted(), a.life)
	if err != nil {
		return err
	}
	return a.spare(ctx, target, plan)
}

// spare only annotates.
func (a *attempt) spare(ctx context.Context, target *fencing.Target, plan fencing.Plan) error {
	if err := a.Fencer.Spare(ctx, target); err != nil {
		return err
	}
	if err := a.annotatePods(ctx); err != nil {
		return err
	}
	return a.finish(ctx, plan)
}

func (a *attempt) finishFenced(ctx context.Context, plan fencing.Plan) error {
	if plan.Outcome == api.OutcomeDeleted { // Kubernetes itself clears a node that is out of service
		if err := a.Fencer.Sweep(ctx, a.target()); err != nil {
			a.log.Warn("left pods for PodGC", "error", err)
		}
	}
	return a.finish(ctx, plan)
}

func (a *attempt) finishWithoutNode(ctx context.Context) error {
	switch {
	case !a.pending():
		return nil
	case a.stored.Record.Acted == nil:
		return a.finish(ctx, fencing.Plan{Outcome: api.OutcomeCancelled, Why: "Something else has removed the Node."})
	}
	return a.finishFenced(ctx, fencing.Plan{Outcome: api.OutcomeDeleted, Why: "The Node was already gone when the sequence was resumed."})
}
