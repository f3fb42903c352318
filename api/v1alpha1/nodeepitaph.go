package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// NodeEpitaph records the death of a node, and outlives the Node.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,shortName=nep,categories=epitaph
// +kubebuilder:selectablefield:JSONPath=".record.nodeName"
// +kubebuilder:selectablefield:JSONPath=".record.signature"
// +kubebuilder:printcolumn:name="Node",type=string,JSONPath=".record.nodeName"
// +kubebuilder:printcolumn:name="Code",type=string,JSONPath=".record.reasonCode"
// +kubebuilder:printcolumn:name="Outcome",type=string,JSONPath=".record.outcome"
// +kubebuilder:printcolumn:name="Pods",type=integer,JSONPath=".record.podCount"
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=".record.time"
// +kubebuilder:printcolumn:name="Signature",type=string,JSONPath=".record.signature",priority=1
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=".record.reason",priority=1
type NodeEpitaph struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Record NodeRecord `json:"record"`
}

// NodeEpitaphList is a list of NodeEpitaphs.
//
// +kubebuilder:object:root=true
type NodeEpitaphList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []NodeEpitaph `json:"items"`
}

// NodeRecord is what is known of a node's death.
type NodeRecord struct {
	NodeName string    `json:"nodeName"`
	NodeUID  types.UID `json:"nodeUID"`
	// The machine's, as its kubelet reported it.
	SystemUUID string `json:"systemUUID,omitempty"`
	// The boot that died.
	BootID string `json:"bootID"`
	// When the last gasp arrived, or else when the node booted again or its Node went.
	Time       metav1.Time `json:"time"`
	ReasonCode ReasonCode  `json:"reasonCode"`
	Reason     string      `json:"reason"`
	// Who deleted the Node, for NodeLost, where that is known.
	RemovedBy string `json:"removedBy,omitempty"`
	// The text after "Kernel panic - not syncing:", or the heading of the oops.
	Message string `json:"message,omitempty"`
	// What showed that the kernel sent the panic line: Signature, Userdata, SourcePort, Pstore, Kdump or None.
	Proof Proof `json:"proof"`
	// There was no panic line, but an oops and then silence.
	Inferred bool `json:"inferred,omitempty"`
	// What the log says, as in the output of kubectl epitaph kernel-log.
	Cause    string `json:"cause,omitempty"`
	Function string `json:"function,omitempty"`
	Module   string `json:"module,omitempty"`
	Task     string `json:"task,omitempty"`
	// The same for the same bug on different nodes, and "unexplained" for a reboot without a log.
	Signature string `json:"signature,omitempty"`
	// Workloads that were at so many deaths with this signature that chance does not explain it.
	Suspects []Suspect `json:"suspects,omitempty"`
	// Workloads that were at as many, but can run on so few nodes that the cause may be those nodes. They are not blamed.
	PossibleSuspects []Suspect `json:"possibleSuspects,omitempty"`
	KernelRelease    string    `json:"kernelRelease,omitempty"`
	// The last 32 KiB that the last gasp delivered, or that pstore or kdump saved.
	KernelLog string `json:"kernelLog,omitempty"`

	// The Node's labels and taints. A machine that registers again lacks those that were added through the API.
	NodeLabels map[string]string `json:"nodeLabels,omitempty"`
	NodeTaints []corev1.Taint    `json:"nodeTaints,omitempty"`

	// The pods that had not finished, at most 1,000. One that was made after the death is not among them.
	Pods []LostPod `json:"pods,omitempty"`
	// How many there were.
	PodCount int32 `json:"podCount"`

	// What was done: Pending, Deleted, Tainted, Annotated or Cancelled.
	Outcome Outcome `json:"outcome"`
	// Why that was done and not more.
	OutcomeReason string `json:"outcomeReason,omitempty"`
	// When Epitaph began to fail the pods. The budget counts these.
	Acted *metav1.Time `json:"acted,omitempty"`
	// When the machine was seen again: as a new Node, or in the same boot after all.
	Returned *metav1.Time `json:"returned,omitempty"`
}

// Withdrawn reports whether the node turned out not to have died.
func (r *NodeRecord) Withdrawn() bool {
	return r.ReasonCode == Unknown && r.Outcome == OutcomeCancelled && r.Returned != nil
}

// Workload is the top-level owner of pods, or a pod that has none.
type Workload struct {
	Namespace string `json:"namespace"`
	Kind      string `json:"kind"`
	Name      string `json:"name"`
}

// Suspect is a workload that may kill nodes.
type Suspect struct {
	Workload `json:",inline"`
	// On how many of the nodes that died this way it was running.
	Deaths int32 `json:"deaths"`
}

// LostPod is a pod that was on the node.
type LostPod struct {
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	UID       types.UID `json:"uid"`
	// Its controller, as Kind/name.
	Controller string `json:"controller,omitempty"`
	// The top-level one.
	Owner *Owner `json:"owner,omitempty"`
	// The first 12 digits of the ID of each container that was running.
	Containers []string `json:"containers,omitempty"`
	// The API server's answer, where it refused to let Epitaph fail or delete the pod.
	Denial string `json:"denial,omitempty"`
}

// Workload returns what the pod is a part of.
func (p *LostPod) Workload() Workload {
	if p.Owner == nil {
		return Workload{p.Namespace, "Pod", p.Name}
	}
	return Workload{p.Namespace, p.Owner.Kind, p.Owner.Name}
}

// Movable is false for a pod that belongs to its node, and that a drain leaves.
func (p *LostPod) Movable() bool {
	return p.Owner == nil || p.Owner.Kind != "DaemonSet" && p.Owner.Kind != "Node"
}

// Proof is what showed that a panic line came from the node's kernel.
type Proof string

// The kinds of proof.
const (
	ProofSignature  Proof = "Signature"
	ProofUserdata   Proof = "Userdata"
	ProofSourcePort Proof = "SourcePort"
	ProofPstore     Proof = "Pstore"
	ProofKdump      Proof = "Kdump"
	ProofNone       Proof = "None"
)

// Saved reports whether the proof is a log that was read after the reboot.
func (p Proof) Saved() bool { return p == ProofPstore || p == ProofKdump }

// Outcome is what Epitaph did about a node's death.
type Outcome string

// The outcomes.
const (
	// OutcomePending is a sequence under way. Whichever aggregator leads resumes it.
	OutcomePending Outcome = "Pending"
	// OutcomeDeleted means that the pods were failed and deleted, and then the Node.
	OutcomeDeleted Outcome = "Deleted"
	// OutcomeTainted means that the pods were failed and deleted, and the Node was tainted out-of-service.
	OutcomeTainted Outcome = "Tainted"
	// OutcomeAnnotated means that the Node got nothing but annotations. So did its pods, unless a policy stopped the rest halfway.
	OutcomeAnnotated Outcome = "Annotated"
	// OutcomeCancelled means that the node showed life, or that its Node was replaced or removed, before the end.
	OutcomeCancelled Outcome = "Cancelled"
)
