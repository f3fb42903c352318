package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// PodEpitaph records a pod's abnormal end, or its latest restart, and outlives the pod.
//
// +kubebuilder:object:root=true
// +kubebuilder:selectablefield:JSONPath=".record.podName"
// +kubebuilder:selectablefield:JSONPath=".record.podUID"
// +kubebuilder:selectablefield:JSONPath=".record.nodeName"
// +kubebuilder:selectablefield:JSONPath=".record.owner.kind"
// +kubebuilder:selectablefield:JSONPath=".record.owner.name"
// +kubebuilder:selectablefield:JSONPath=".record.reasonCode"
// +kubebuilder:printcolumn:name="Pod",type=string,JSONPath=".record.podName"
// +kubebuilder:printcolumn:name="Code",type=string,JSONPath=".record.reasonCode"
// +kubebuilder:printcolumn:name="Fault",type=string,JSONPath=".record.fault"
// +kubebuilder:printcolumn:name="Retryable",type=string,JSONPath=".record.retryable"
// +kubebuilder:printcolumn:name="Owner",type=string,JSONPath=".record.owner.name"
// +kubebuilder:printcolumn:name="Node",type=string,JSONPath=".record.nodeName"
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=".record.time"
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=".record.reason",priority=1
type PodEpitaph struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Record PodRecord `json:"record"`
}

// PodEpitaphList is a list of PodEpitaphs.
//
// +kubebuilder:object:root=true
type PodEpitaphList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []PodEpitaph `json:"items"`
}

// PodRecord is what is known of a pod's death.
type PodRecord struct {
	PodName  string    `json:"podName"`
	PodUID   types.UID `json:"podUID"`
	NodeName string    `json:"nodeName"`
	// The top-level one: a Deployment and not its ReplicaSet, a CronJob and not its Job.
	Owner *Owner `json:"owner,omitempty"`
	// The pod's own controller, where that is not the top-level owner.
	Controller *Owner `json:"controller,omitempty"`
	// Those of the pod's labels that --record-labels names.
	Labels map[string]string `json:"labels,omitempty"`

	// When its kubelet took the pod on. Older records lack this.
	Started *metav1.Time `json:"started,omitempty"`
	// The image of the container that the verdict is about, or else of the first.
	Image string `json:"image,omitempty"`
	// CPU, memory and devices: the container's for a restart, and otherwise the whole pod's.
	Requests corev1.ResourceList `json:"requests,omitempty"`
	Limits   corev1.ResourceList `json:"limits,omitempty"`
	// How long it had run: the pod or, once there has been a restart, the container.
	RanSeconds int64 `json:"ranSeconds,omitempty"`
	// The restarts before this death, oldest first.
	Earlier []Tally `json:"earlier,omitempty"`
	// When it ended.
	Time metav1.Time `json:"time"`
	// Whether the verdict is on a container's restart, in a pod that had not ended.
	Restart    bool       `json:"restart,omitempty"`
	ReasonCode ReasonCode `json:"reasonCode"`
	Reason     string     `json:"reason"`
	Caller     string     `json:"caller"`
	Fault      Fault      `json:"fault"`
	Retryable  Retryable  `json:"retryable"`
	// What to change. Older records lack this.
	Advice string `json:"advice,omitempty"`
	Facts  *Facts `json:"facts,omitempty"`
	// Whether there is a PodLastWords of the same name.
	HasLastWords bool `json:"hasLastWords,omitempty"`
	// APIOnly where the verdict lacked an agent's evidence, so that evidence which comes late may replace it. Otherwise
	// Complete. Older records have neither.
	Evidence Evidence `json:"evidence,omitempty"`
	// Another pod that caused the end.
	Culprit *Culprit `json:"culprit,omitempty"`
	// The most that it was seen to store, where it passed a limit or its node ran short.
	Peaks []Peak `json:"peaks,omitempty"`

	Containers []ContainerRecord `json:"containers,omitempty"`
	// The evidence, oldest first.
	Timeline []Moment `json:"timeline,omitempty"`
}

// OwnRun returns the container and the run that the verdict is about. The name is empty for a verdict on the whole pod.
func (r *PodRecord) OwnRun() (container string, run Attempt) {
	if len(r.Containers) == 0 { // the verdict's own container comes first
		return "", Attempt{}
	}
	runs := r.Containers[0].Attempts
	if len(runs) == 0 || runs[len(runs)-1].ReasonCode != r.ReasonCode {
		return "", Attempt{}
	}
	return r.Containers[0].Name, runs[len(runs)-1]
}

// Tally is the record's own death.
func (r *PodRecord) Tally() Tally {
	return Tally{Last: r.Time, ReasonCode: r.ReasonCode, Fault: r.Fault, Count: 1, RanSeconds: r.RanSeconds, Requests: r.Requests}
}

// Tally counts a pod's deaths of one cause on one day, in UTC.
type Tally struct {
	Last       metav1.Time `json:"last"`
	ReasonCode ReasonCode  `json:"reasonCode"`
	Fault      Fault       `json:"fault"`
	Count      int32       `json:"count"`
	// The sum for those whose length is known.
	RanSeconds int64               `json:"ranSeconds,omitempty"`
	Requests   corev1.ResourceList `json:"requests,omitempty"`
}

// Evidence says what a verdict could draw on.
type Evidence string

// The values of Evidence.
const (
	EvidenceComplete Evidence = "Complete"
	EvidenceAPIOnly  Evidence = "APIOnly"
)

// Owner is an object that owns a pod.
type Owner struct {
	APIVersion string    `json:"apiVersion"`
	Kind       string    `json:"kind"`
	Name       string    `json:"name"`
	UID        types.UID `json:"uid"`
}

// Peak is the largest size of an emptyDir or, with no volume named, of all that a pod stored.
type Peak struct {
	Volume string `json:"volume,omitempty"`
	Bytes  int64  `json:"bytes"`
}

// Culprit is another pod.
type Culprit struct {
	PodUID types.UID `json:"podUID"`
	// These two are only for a pod in the same namespace, unless the aggregator has --name-neighbors.
	PodNamespace string `json:"podNamespace,omitempty"`
	PodName      string `json:"podName,omitempty"`
}

// ContainerRecord is how a container ended last, and before that.
type ContainerRecord struct {
	Name string `json:"name"`
	// The kernel's where the agent saw the exit. Absent where the kubelet made one up.
	ExitCode *int32 `json:"exitCode,omitempty"`
	Signal   string `json:"signal,omitempty"`
	Restarts int32  `json:"restarts,omitempty"`
	// The last five runs, oldest first.
	Attempts []Attempt `json:"attempts,omitempty"`
}

// Attempt is one run of a container.
type Attempt struct {
	// The beginning of the runtime's ID.
	ID string `json:"id"`
	// 1 for the container's first run. Older records lack this.
	Number   int32        `json:"number,omitempty"`
	Finished *metav1.Time `json:"finished,omitempty"`
	ExitCode *int32       `json:"exitCode,omitempty"`
	Signal   string       `json:"signal,omitempty"`
	// For a run that a verdict was about.
	ReasonCode ReasonCode `json:"reasonCode,omitempty"`
}

// Moment is one piece of evidence.
type Moment struct {
	Time metav1.Time `json:"time"`
	What string      `json:"what"`
}
