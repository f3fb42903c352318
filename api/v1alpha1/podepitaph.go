package v1alpha1

import (
	"cmp"
	"encoding/json"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// PodEpitaph records a pod's abnormal end, or its latest restart, and outlives the pod.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:shortName=pep,categories=epitaph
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
	// The deaths of earlier pods of the same owner, whose records were trimmed.
	Trimmed *Trimmed `json:"trimmed,omitempty"`
}

// TrimmedUntil reads EarlierTrimmedAnnotation. It is zero for a record without that.
func (e *PodEpitaph) TrimmedUntil() time.Time {
	value := e.Annotations[EarlierTrimmedAnnotation]
	until, err := time.Parse(time.RFC3339, value)
	if err != nil && value != "" { // an earlier release wrote "true" on the oldest record that stayed
		return e.CreationTimestamp.Time
	}
	return until
}

// StoredAt returns when the verdict in a PodEpitaph or a NodeEpitaph was last written, by the API server's clock. A write
// to the rest of the object does not count, such as the trimmer's or that of kubectl label.
func StoredAt(epitaph metav1.Object) time.Time {
	stored := epitaph.GetCreationTimestamp().Time
	for _, writer := range epitaph.GetManagedFields() {
		if writer.Time == nil || writer.FieldsV1 == nil || !writer.Time.After(stored) {
			continue
		}
		var owns struct {
			Record *struct{} `json:"f:record"`
		}
		fields, _ := writer.FieldsV1.MarshalJSON() // fields that cannot be read have no record
		if json.Unmarshal(fields, &owns) == nil && owns.Record != nil {
			stored = writer.Time.Time
		}
	}
	return stored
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
	// Its index or rank among its owner's pods.
	Index string `json:"index,omitempty"`
	// The same for each try of one step of an Argo workflow.
	Step string `json:"step,omitempty"`
	// The revision of its StatefulSet or DaemonSet.
	Revision string `json:"revision,omitempty"`

	// When its kubelet took the pod on. Older records lack this.
	Started *metav1.Time `json:"started,omitempty"`
	// The image of the container that the verdict is about, or else of the first.
	Image string `json:"image,omitempty"`
	// CPU, memory and devices: the container's for a restart, and otherwise the whole pod's.
	Requests corev1.ResourceList `json:"requests,omitempty"`
	Limits   corev1.ResourceList `json:"limits,omitempty"`
	// How long it had run: the pod or, once there has been a restart, the container.
	RanSeconds int64 `json:"ranSeconds,omitempty"`
	// The pod's other restarts, by cause.
	Earlier []Tally `json:"earlier,omitempty"`
	// How far the count of restarts has got. Older records lack this.
	Counted *Counted `json:"counted,omitempty"`
	// Restarts has an entry for each container, in the order of Counted. It only carries a new verdict's findings to the store.
	Restarts []Restarts `json:"-"`
	// When it ended.
	Time metav1.Time `json:"time"`
	// When its end began, by the aggregator's clock. For a follower, that is when it lost its peer.
	Began *metav1.MicroTime `json:"began,omitempty"`
	// Whether the podFailurePolicy of its Job ignores this failure.
	IgnoredByJob bool `json:"ignoredByJob,omitempty"`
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
	// How the pod ended, where it was deleted or evicted in a crash loop. The rest of the record is then about the loop.
	End *PodEnd `json:"end,omitempty"`
	// Another pod that caused the end.
	Culprit *Culprit `json:"culprit,omitempty"`
	// The limit of its own that it died of, for memory or storage.
	Exceeded *Exceeded `json:"exceeded,omitempty"`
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

// OwnController is the pod's own controller, whether or not that is its top-level owner. It is nil for a bare pod.
func (r *PodRecord) OwnController() *Owner { return cmp.Or(r.Controller, r.Owner) }

// Tally is the record's own death.
func (r *PodRecord) Tally() Tally {
	return Tally{Last: r.Time, ReasonCode: r.ReasonCode, Fault: r.Fault, Count: 1, RanSeconds: r.RanSeconds, Requests: r.Requests}
}

// APIOnly reports whether the verdict lacked an agent's evidence. A record from before Evidence says so in its last sentence.
func (r *PodRecord) APIOnly() bool {
	if r.Evidence == "" {
		return strings.HasSuffix(r.Reason, "No agent saw the end, so this comes from the API alone.")
	}
	return r.Evidence == EvidenceAPIOnly
}

// Latest returns the record as that of the pod's latest death. It differs only where the record has an End.
func (r *PodRecord) Latest() *PodRecord {
	end := r.End
	if end == nil {
		return r
	}
	return &PodRecord{
		PodName: r.PodName, PodUID: r.PodUID, NodeName: r.NodeName, Owner: r.Owner, Controller: r.Controller, Labels: r.Labels,
		Started: r.Started, Time: end.Time, ReasonCode: end.ReasonCode, Reason: end.Reason, Caller: end.Caller,
		Fault: end.Fault, Retryable: end.Retryable, Evidence: end.Evidence, Requests: end.Requests, RanSeconds: end.RanSeconds,
	}
}

// PodEnd is a verdict on the end of a pod. Its fields are as in a record.
type PodEnd struct {
	Time       metav1.Time         `json:"time"`
	ReasonCode ReasonCode          `json:"reasonCode"`
	Reason     string              `json:"reason"`
	Caller     string              `json:"caller"`
	Fault      Fault               `json:"fault"`
	Retryable  Retryable           `json:"retryable"`
	Evidence   Evidence            `json:"evidence,omitempty"`
	Requests   corev1.ResourceList `json:"requests,omitempty"`
	RanSeconds int64               `json:"ranSeconds,omitempty"`
}

// Counted keeps a restart from being counted twice.
type Counted struct {
	// The restarts of each container that the record has seen, in the order of the spec, init containers first.
	Restarts []int32 `json:"restarts,omitempty"`
	// How many of those that came after the record was made were no death of their own.
	Routine int32 `json:"routine,omitempty"`
}

// Restarts is what a pod's status shows of one container's restarts.
type Restarts struct {
	Container string `json:"-"`
	Count     int32  `json:"-"`
	// Latest is the latest of them. Judged says that the record's verdict is about it.
	Latest Tally `json:"-"`
	Judged bool  `json:"-"`
	// LatestRoutine says that it is no death of its own. EarlierRoutine says so of those before it that are not yet counted.
	LatestRoutine  bool `json:"-"`
	EarlierRoutine bool `json:"-"`
}

// Trimmed counts the deaths in records that were trimmed as repeats.
//
// +structType=atomic
type Trimmed struct {
	// Differs for each value that this field has had.
	ID string `json:"id"`
	// How many records those were.
	Records int32   `json:"records"`
	Deaths  []Tally `json:"deaths,omitempty"`
	// The labels in which they differed from this record.
	MixedLabels []string `json:"mixedLabels,omitempty"`
	// Whether they had other controllers, as a CronJob has several Jobs.
	MixedControllers bool `json:"mixedControllers,omitempty"`
	// Pods that may get a record again, by a hash of their UID, with how many of their deaths are counted.
	Pods map[string]Progress `json:"pods,omitempty"`
	// Pods that have lately ended for good. All of their deaths are counted here.
	EndedPods []string `json:"endedPods,omitempty"`
	// The IDs of other records' "trimmed" that are counted here. Those records may have yet to be deleted.
	Absorbed []string `json:"absorbed,omitempty"`
}

// Progress says how far a pod's life had got: first the number of its deaths that are of no one container, such as its end, and
// then each container's restarts, as in Counted.
type Progress []int32

// Deaths is the sum.
func (p Progress) Deaths() (sum int32) {
	for _, deaths := range p {
		sum += deaths
	}
	return sum
}

// Tally counts deaths of one cause.
type Tally struct {
	Last       metav1.Time `json:"last"`
	ReasonCode ReasonCode  `json:"reasonCode"`
	Fault      Fault       `json:"fault"`
	Count      int32       `json:"count"`
	// The sum for those whose length is known.
	RanSeconds int64               `json:"ranSeconds,omitempty"`
	Requests   corev1.ResourceList `json:"requests,omitempty"`
	// When they happened, oldest first, in seconds: AGO/RAN for one death, and AGO/RAN/COUNT/LENGTH for some within a span of
	// time. AGO is the time before "last". A tally without this is of one day, in UTC.
	Times string `json:"times,omitempty"`
	// Whether they are restarts from before the pod had this record, known only from the kubelet's count.
	BeforeRecord bool `json:"beforeRecord,omitempty"`
	// For those, which container's they are, from 1, in the order of "counted".
	Container int32 `json:"container,omitempty"`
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
