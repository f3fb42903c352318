package podrecords

import (
	"cmp"
	"encoding/json"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/tally"
)

// entry is what the Trimmer holds of a PodEpitaph: about 1 KiB, and as much again as its counts take.
type entry struct {
	metav1.TypeMeta
	metav1.ObjectMeta

	storedAt time.Time
	// hour is that of its death, counted from 1970.
	hour   int64
	kind   kind
	podKey string
	// trimmedID is empty unless it counts trimmed records. perHour is then the rate at which those came.
	trimmedID string
	perHour   float64
	// lostUntil is from api.EarlierTrimmedAnnotation.
	lostUntil time.Time
	// counts is the PodEpitaph as JSON, with only the fields that counting reads.
	counts []byte
}

// kind is what repeats have in common, within their namespace.
type kind struct {
	workload  api.Workload
	owner     types.UID
	code, end api.ReasonCode
	fault     api.Fault
	retryable api.Retryable
	restart   bool
	// origin and fingerprint are the first failure's. That is never trimmed as a repeat of its followers.
	origin      api.ReasonCode
	fingerprint string
	follows     bool
}

// DeepCopyObject may share all, since nobody changes an entry.
func (e *entry) DeepCopyObject() runtime.Object { return new(*e) }

// entryOf passes on what is an entry already.
func entryOf(object runtime.Object) runtime.Object {
	stored, ok := object.(*api.PodEpitaph)
	if !ok {
		return object
	}
	r := &stored.Record
	e := &entry{
		ObjectMeta: identity(stored), storedAt: api.StoredAt(stored), hour: r.Time.Unix() / 3600,
		podKey: tally.PodKey(r.PodUID), lostUntil: stored.TrimmedUntil(),
	}
	e.kind = kind{
		workload: (&api.LostPod{Name: r.PodName, Owner: r.Owner}).Workload(),
		code:     r.ReasonCode, end: r.Latest().ReasonCode, fault: r.Fault, retryable: r.Latest().Retryable, restart: r.Restart,
	}
	e.kind.origin, e.kind.fingerprint = r.Origin()
	e.kind.follows = r.Follows() != nil
	if r.Owner != nil {
		e.kind.owner = r.Owner.UID
	}
	if stored.Trimmed != nil {
		e.trimmedID = stored.Trimmed.ID
		first := r.Time.Time
		for _, span := range tally.NewIndex().Trimmed(stored) {
			if !span.BeforeRecord && span.Last.Before(first) {
				first = span.Last
			}
		}
		e.perHour = float64(stored.Trimmed.Records) / max(r.Time.Sub(first).Hours(), 1)
	}
	e.counts, _ = json.Marshal(countsOf(stored)) // it has no field that can fail
	return e
}

func identity(object metav1.Object) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: object.GetNamespace(), Name: object.GetName(), UID: object.GetUID(),
		ResourceVersion: object.GetResourceVersion(), DeletionTimestamp: object.GetDeletionTimestamp(),
	}
}

func countsOf(stored *api.PodEpitaph) *api.PodEpitaph {
	r := &stored.Record
	counts := &api.PodEpitaph{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: stored.CreationTimestamp}, Trimmed: stored.Trimmed}
	counts.Record = api.PodRecord{
		PodUID: r.PodUID, Labels: r.Labels, Started: r.Started, Requests: r.Requests, RanSeconds: r.RanSeconds,
		Earlier: r.Earlier, Counted: r.Counted, Time: r.Time, Restart: r.Restart, ReasonCode: r.ReasonCode, Fault: r.Fault,
		Evidence: r.Evidence, End: r.End,
	}
	if r.Controller != nil {
		counts.Record.Controller = &api.Owner{UID: r.Controller.UID}
	}
	if r.Counted == nil && r.Restart {
		counts.Record.Containers = r.Containers
	}
	return counts
}

func (e *entry) decode() *api.PodEpitaph {
	counts := &api.PodEpitaph{}
	_ = json.Unmarshal(e.counts, counts) // these bytes never left the process
	return counts
}

func older(a, b *entry) int {
	return cmp.Or(a.storedAt.Compare(b.storedAt), cmp.Compare(a.hour, b.hour), cmp.Compare(a.Name, b.Name))
}
