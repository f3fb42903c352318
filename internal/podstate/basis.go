package podstate

import (
	"slices"
	"strconv"
)

// Stage says how far a pod had got when it was judged.
type Stage int

// The stages.
const (
	// Ended is a pod that has finished, or is gone.
	Ended Stage = iota
	// Ending is a pod that Kubernetes is stopping.
	Ending
	// Failing is a pod that runs on, with a failed container that will not be restarted.
	Failing
	// Restarted is a pod that lives on, and the verdict is on one run of one container.
	Restarted
)

// Basis names the kinds of evidence that were at hand for a verdict. It keeps an aggregator that has less, because it has
// restarted or because Events have expired, from replacing a good verdict with a poorer one.
type Basis []EvidenceKind

// EvidenceKind is a part of a Basis.
type EvidenceKind string

// The kinds of evidence.
const (
	// From the pod's status.
	BasisEnded    EvidenceKind = "ended"
	BasisBackOff  EvidenceKind = "backoff"
	BasisLost     EvidenceKind = "lost" // the kubelet has lost the container, and no agent saw its end
	BasisDevice   EvidenceKind = "device"
	BasisObstacle EvidenceKind = "obstacle"

	// From the agent.
	BasisSandbox   EvidenceKind = "sandbox"
	BasisOOMDaemon EvidenceKind = "oomd"
	BasisOverrun   EvidenceKind = "disk"
	BasisShare     EvidenceKind = "share"
	BasisLog       EvidenceKind = "log"

	// From other objects, and from the webhook.
	BasisNodeDeath     EvidenceKind = "node-death"
	BasisPanic         EvidenceKind = "panic"
	BasisImagesRemoved EvidenceKind = "imagegc"
	BasisJob           EvidenceKind = "job"
	BasisJobShrunk     EvidenceKind = "shrunk"
	BasisNodeEmptied   EvidenceKind = "node"
	BasisOwnNode       EvidenceKind = "own-node"
	BasisTaint         EvidenceKind = "taint"
	BasisCordon        EvidenceKind = "cordon"
	BasisReclaim       EvidenceKind = "reclaim"
	BasisCondition     EvidenceKind = "condition"
	BasisRejection     EvidenceKind = "rejected"
	BasisPreemptor     EvidenceKind = "preemptor"
	BasisCaller        EvidenceKind = "caller"
	BasisPeer          EvidenceKind = "peer"
	BasisFirstFailure  EvidenceKind = "first"
	BasisReplaced      EvidenceKind = "replaced"
	BasisRetriesSpent  EvidenceKind = "spent"

	// BasisRecord says that the verdict was copied from the pod's record, and its evidence is no longer known.
	BasisRecord EvidenceKind = "record"
)

// BasisExit is the kernel's word on the exit of the pod's container with that index.
func BasisExit(container int) EvidenceKind { return EvidenceKind("exit" + strconv.Itoa(container)) }

// BasisOOM is a logged OOM kill of that container.
func BasisOOM(container int) EvidenceKind { return EvidenceKind("oom" + strconv.Itoa(container)) }

// BasisEvent is a Kubernetes Event with that reason.
func BasisEvent(reason string) EvidenceKind { return EvidenceKind(reason) }

// Has reports whether that kind was at hand.
func (b Basis) Has(kind EvidenceKind) bool { return slices.Contains(b, kind) }

// Covers reports whether it has all that the other has.
func (b Basis) Covers(other Basis) bool {
	return !slices.ContainsFunc(other, func(kind EvidenceKind) bool { return !b.Has(kind) })
}
