// Package notice turns events of the stream into what people are told.
package notice

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// Kind says what a notice is about.
type Kind string

// The kinds.
const (
	PodDeath  Kind = "PodDeath"
	NodeDeath Kind = "NodeDeath"
	Forecast  Kind = "Forecast"
)

// Topic is what notices must have in common to share a message.
type Topic struct {
	Kind      Kind   `json:"kind"`
	Cluster   string `json:"cluster"`
	Namespace string `json:"namespace,omitempty"`
	// The owner is the pod's top-level one, the pod itself, or the Node.
	OwnerKind string `json:"ownerKind"`
	OwnerName string `json:"ownerName"`
	Code      string `json:"code"`
	Fault     string `json:"fault,omitempty"`
	// Fingerprint is that of the error in the log. For a follower it is the first failure's, as Code is.
	Fingerprint string `json:"fingerprint,omitempty"`
}

// JobFailed is the code of a Job's failure that no death leads.
const JobFailed = "JobFailed"

// The codes of forecasts.
const (
	diskFilling        = "DiskFilling"
	memoryGrowing      = "MemoryGrowing"
	stalled            = "Stalled"
	storageLimitNear   = "StorageLimitNear"
	storageLimitPassed = "StorageLimitPassed"
)

// OwnCodes are those that no verdict has.
var OwnCodes = []string{JobFailed, diskFilling, memoryGrowing, stalled, storageLimitNear, storageLimitPassed}

// SameOwner reports whether two topics are about the same kind of news of one owner.
func (t Topic) SameOwner(other Topic) bool {
	return t.Kind == other.Kind && t.Cluster == other.Cluster && t.Namespace == other.Namespace &&
		t.OwnerKind == other.OwnerKind && t.OwnerName == other.OwnerName
}

// Notice is one death or one warning.
type Notice struct {
	Topic
	Labels    map[string]string `json:"labels,omitempty"`
	Pod       string            `json:"pod,omitempty"`
	PodUID    string            `json:"podUID,omitempty"`
	Container string            `json:"container,omitempty"`
	Node      string            `json:"node,omitempty"`
	Time      time.Time         `json:"time"`
	Retryable string            `json:"retryable,omitempty"`
	Reason    string            `json:"reason"`
	Advice    string            `json:"advice"`
	Command   string            `json:"command"`
	// Follows says that the pod only followed another. IgnoredByJob says that a free retry covers its death.
	Follows      bool `json:"follows,omitempty"`
	IgnoredByJob bool `json:"ignoredByJob,omitempty"`
	// SecondsLeft is until what a forecast warns of, if it has a time.
	SecondsLeft *int64 `json:"secondsLeft,omitempty"`
	// Record is the name of the PodEpitaph or the NodeEpitaph.
	Record string `json:"record,omitempty"`
	// ID is the same each time that the stream tells of the same thing.
	ID string `json:"id"`
}

// Message stands for all notices of a topic since First. It has the latest one's text, and the first one's labels.
type Message struct {
	Notice
	First time.Time `json:"first"`
	Count int       `json:"count"`
	// New is how many of those the receiver has not been told of.
	New int `json:"new"`
	// Outcome says that the Job has failed for good, where that is known.
	Outcome string `json:"outcome,omitempty"`
	// Codes splits a summary's Count by reason code.
	Codes     map[string]int `json:"codes,omitempty"`
	LastWords []string       `json:"lastWords,omitempty"`
	// OpenUntil is when the topic closes, unless there is further news.
	OpenUntil time.Time `json:"-"`
}

// Title is one line, such as "Job batch/export in prod: 3 deaths, ContainerOOM".
func (m Message) Title() string {
	owner := strings.TrimPrefix(m.Namespace+"/"+m.OwnerName, "/")
	noun := "death"
	if m.Kind == Forecast {
		noun = "warning"
	} else if m.Code == JobFailed {
		noun = "failure"
	}
	if m.Count != 1 {
		noun += "s"
	}
	if m.IsSummary() {
		return fmt.Sprintf("%s: a storm of %d %s", m.scope(), m.Count, noun)
	}
	title := fmt.Sprintf("%s %s in %s: %d %s, %s", m.OwnerKind, owner, m.Cluster, m.Count, noun, m.Code)
	if m.Outcome != "" {
		title += ", and the Job failed"
	}
	return title
}

// Kinds are the kinds of event that can become a notice.
var Kinds = []string{
	"pod_verdict", "node_verdict", "job_failure", "filesystem_warning", "memory_warning", "stall_warning", "storage_warning", "storage_overrun",
}

// Of returns false for an event that nobody needs to be told of.
func Of(event *epitaphv1.Event) (Notice, bool) {
	const storageAdvice = "Write less, or raise that limit. The kubelet evicts a pod that is past it."
	switch {
	case event.GetPodVerdict() != nil:
		return podDeath(event), !event.GetPodVerdict().GetRoutine()
	case event.GetNodeVerdict() != nil:
		v := event.GetNodeVerdict()
		withdrawn := v.GetReasonCode() == string(api.Unknown) && v.GetOutcome() == string(api.OutcomeCancelled)
		return nodeDeath(event), !withdrawn
	case event.GetJobFailure() != nil:
		return jobFailure(event), true
	case event.GetMessage() == "":
		return Notice{}, false
	case event.GetFilesystemWarning() != nil:
		w := event.GetFilesystemWarning()
		advice := "Stop or limit the pods that grow, or free space on the node."
		if wire.FillsOutsidePods(w) {
			advice = "Look on the node for an image pull, a hostPath, a local volume or the system's logs."
		}
		n := forecast(aboutNode(event), event, diskFilling, advice)
		n.Command = "kubectl epitaph disk " + n.Node
		return n, w.GetCause() == wire.CauseForecast && !w.GetCleared()
	case event.GetWorkload() == nil: // the pod is gone
		return Notice{}, false
	case event.GetMemoryWarning() != nil:
		return forecast(aboutPod(event), event, memoryGrowing, "Look for a leak. A higher limit only delays the kill."), true
	case event.GetStallWarning() != nil:
		return forecast(aboutPod(event), event, stalled, stallAdvice(event.GetStallWarning())), true
	case event.GetStorageWarning() != nil:
		return forecast(aboutPod(event), event, storageLimitNear, storageAdvice), true
	case event.GetStorageOverrun() != nil:
		return forecast(aboutPod(event), event, storageLimitPassed, storageAdvice), true
	}
	return Notice{}, false
}

func stallAdvice(w *epitaphv1.StallWarning) string {
	if w.GetActivity().GetState() == api.ActivityThrashing {
		return "Raise its memory limit."
	}
	return "Check the storage or the device that it uses on that node."
}

func aboutPod(event *epitaphv1.Event) Notice {
	pod, workload := event.GetPod(), event.GetWorkload()
	return Notice{
		Topic: Topic{
			Cluster: event.GetCluster(), Namespace: pod.GetNamespace(),
			OwnerKind: cmp.Or(workload.GetKind(), "Pod"), OwnerName: cmp.Or(workload.GetName(), pod.GetName()),
		},
		Labels: workload.GetLabels(), Pod: pod.GetName(), PodUID: pod.GetUid(), Node: event.GetNode(), Time: event.GetTime().AsTime(),
		Command: whyCommand(pod.GetNamespace(), "pod", pod.GetName()),
	}
}

func aboutNode(event *epitaphv1.Event) Notice {
	return Notice{
		Topic: Topic{Cluster: event.GetCluster(), OwnerKind: "Node", OwnerName: event.GetNode()},
		Node:  event.GetNode(), Time: event.GetTime().AsTime(), Command: "kubectl epitaph why node/" + event.GetNode(),
	}
}

// whyCommand is empty for a name that a shell would interpret. A pod can name anything as its owner.
func whyCommand(namespace, kind, name string) string {
	kind = strings.ToLower(kind)
	if len(validation.IsDNS1123Subdomain(kind+"."+name)) > 0 || len(validation.IsDNS1123Label(namespace)) > 0 {
		return ""
	}
	return "kubectl epitaph why -n " + namespace + " " + kind + "/" + name
}

func podDeath(event *epitaphv1.Event) Notice {
	v := event.GetPodVerdict()
	n := aboutPod(event)
	n.Kind, n.Code, n.Fault = PodDeath, v.GetReasonCode(), v.GetFault()
	n.Container, n.Retryable, n.Record = v.GetContainer(), v.GetRetryable(), v.GetRecord()
	n.Reason, n.Advice = v.GetReason(), v.GetAdvice()
	if v.Ended != nil {
		n.Time = v.GetEnded().AsTime()
	}
	if n.OwnerKind != "Node" { // a static pod's
		n.Command = cmp.Or(whyCommand(n.Namespace, n.OwnerKind, n.OwnerName), n.Command)
	}
	n.ID = n.PodUID + "/" + n.Code
	if v.GetRestart() {
		n.ID += "/" + cmp.Or(v.GetRun(), n.Time.Format(time.RFC3339))
	}
	n.Fingerprint = v.GetFacts().GetError().GetFingerprint()
	n.IgnoredByJob = v.GetIgnoredByJob()
	if first := v.GetFacts().GetFollows(); first != nil {
		n.Follows = true
		n.Code = first.GetReasonCode()
		n.Fingerprint = first.GetFingerprint()
	}
	return n
}

func jobFailure(event *epitaphv1.Event) Notice {
	job := event.GetJobFailure()
	n := aboutPod(event)
	n.Kind, n.Code, n.Namespace = PodDeath, JobFailed, job.GetNamespace()
	n.Reason = cmp.Or(event.GetMessage(), fmt.Sprintf(`Job "%s" has failed for good (%s).`, job.GetName(), job.GetReason()))
	n.Advice = "Nothing will retry it. Ask why it failed."
	n.Command = whyCommand(n.Namespace, "job", job.GetName())
	n.ID = job.GetUid() + "/" + JobFailed
	return n
}

func nodeDeath(event *epitaphv1.Event) Notice {
	v := event.GetNodeVerdict()
	n := aboutNode(event)
	n.Kind, n.Code, n.Record = NodeDeath, v.GetReasonCode(), v.GetRecord()
	n.Reason = fmt.Sprintf("%s Outcome: %s. %s", v.GetReason(), v.GetOutcome(), v.GetOutcomeReason())
	n.Advice = "See whether other nodes die this way, and on which kernels: kubectl epitaph panics"
	if v.Died != nil {
		n.Time = v.GetDied().AsTime()
	}
	n.ID = n.Record + "/" + n.Code
	return n
}

func forecast(n Notice, event *epitaphv1.Event, code, advice string) Notice {
	n.Kind, n.Code = Forecast, code
	n.Reason, n.Advice = event.GetMessage(), advice
	if left := cmp.Or(event.GetFilesystemWarning().GetTimeLeft(), event.GetMemoryWarning().GetTimeLeft()); left != nil {
		n.SecondsLeft = new(max(left.GetSeconds(), 0))
	}
	n.ID = cmp.Or(n.PodUID, n.Node) + "/" + code + "/" + n.Time.Format(time.RFC3339Nano)
	return n
}
