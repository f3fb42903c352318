package announce

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/tools/record/util"

	"epitaph.dev/epitaph/aggregator/internal/apiclient"
	"epitaph.dev/epitaph/aggregator/internal/turns"
)

const (
	// Beyond crowded Events, a line may still have reserved of its own waiting, up to maxWaiting in all.
	crowded, reserved, maxWaiting = 1000, 100, 10_000

	writeTimeout = 30 * time.Second
	maxTries     = 12
	retryPause   = 5 * time.Second
)

// Why an Event was dropped.
const (
	droppedQueue   = "queue"
	droppedRate    = "rate"
	droppedRefused = "refused"
	droppedMerged  = "merged"
)

// DropCauses are the values of the label of the count of dropped Events.
var DropCauses = []string{droppedQueue, droppedRate, droppedRefused, droppedMerged}

// EventWriter stores Kubernetes Events. client-go's own recorder has one queue for all, and one rate for each object, so
// that a flood of one reason hides every other. Here each reason has its own rate, and its own line in each namespace.
// The lines take turns.
type EventWriter struct {
	client     *apiclient.Client
	dropped    *prometheus.CounterVec
	correlator *record.EventCorrelator
	wake       chan struct{}

	mu       sync.Mutex
	waiting  turns.Lines[line, *corev1.Event, *eventQueue]
	lastName int64
}

type line struct{ namespace, reason string }

type eventQueue = turns.Queue[*corev1.Event]

// NewEventWriter returns one that holds its Events until it runs.
func NewEventWriter(client *apiclient.Client, dropped *prometheus.CounterVec) *EventWriter {
	rateKey := func(e *corev1.Event) string {
		about := e.InvolvedObject
		return e.Reason + "/" + about.Kind + "/" + about.Namespace + "/" + about.Name + "/" + string(about.UID)
	}
	return &EventWriter{
		client:     client,
		dropped:    dropped,
		correlator: record.NewEventCorrelatorWithOptions(record.CorrelatorOptions{SpamKeyFunc: rateKey}),
		wake:       make(chan struct{}, 1),
	}
}

// add never waits.
func (w *EventWriter) add(about *corev1.ObjectReference, kind, reason, message string) {
	w.addAnnotated(about, kind, reason, message, nil)
}

func (w *EventWriter) addAnnotated(about *corev1.ObjectReference, kind, reason, message string, annotations map[string]string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	own := line{about.Namespace, reason}
	if w.waiting.Len() >= maxWaiting || w.waiting.Len() >= crowded && w.waiting.LenOf(own) >= reserved {
		w.dropped.WithLabelValues(droppedQueue).Inc()
		return
	}
	now := metav1.Now()
	w.lastName = max(w.lastName+1, now.UnixNano())
	w.waiting.Join(own, &eventQueue{}).Add(&corev1.Event{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:   cmp.Or(about.Namespace, metav1.NamespaceDefault),
			Name:        util.GenerateEventName(about.Name, w.lastName),
			Annotations: annotations,
		},
		InvolvedObject:      *about,
		Type:                kind,
		Reason:              reason,
		Message:             message,
		Source:              corev1.EventSource{Component: "epitaph"},
		ReportingController: "epitaph",
		FirstTimestamp:      now,
		LastTimestamp:       now,
		Count:               1,
	})
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

// next returns nil where no Event waits.
func (w *EventWriter) next() *corev1.Event {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.waiting.Len() == 0 {
		return nil
	}
	return w.waiting.Take()
}

// Run writes until the context ends.
func (w *EventWriter) Run(ctx context.Context) error {
	for ctx.Err() == nil {
		if event := w.next(); event != nil {
			w.write(ctx, event)
			continue
		}
		select {
		case <-ctx.Done():
		case <-w.wake:
		}
	}
	return nil
}

// write merges a repeat into its earlier Event. It tries again only where the API server gave no final answer.
func (w *EventWriter) write(ctx context.Context, event *corev1.Event) {
	merged, err := w.correlator.EventCorrelate(event)
	if err != nil || merged.Skip {
		w.dropped.WithLabelValues(droppedRate).Inc()
		return
	}
	for range maxTries {
		err = w.send(ctx, merged)
		if err == nil || apierrors.IsAlreadyExists(err) { // an earlier try has arrived
			return
		}
		if apiclient.IsDenied(err) || apierrors.IsNotFound(err) {
			break
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(retryPause):
		}
	}
	w.dropped.WithLabelValues(droppedRefused).Inc()
	slog.Debug("an Event was refused", "reason", event.Reason, "namespace", event.Namespace, "error", err)
}

func (w *EventWriter) send(ctx context.Context, merged *record.EventCorrelateResult) (err error) {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	var stored *corev1.Event
	isRepeat := merged.Event.Count > 1
	if isRepeat {
		stored, err = w.client.PatchEvent(ctx, merged.Event, merged.Patch)
	}
	if !isRepeat || apierrors.IsNotFound(err) { // the first has expired
		merged.Event.ResourceVersion = ""
		stored, err = w.client.CreateEvent(ctx, merged.Event)
	}
	if err == nil {
		w.correlator.UpdateState(stored)
	}
	return err
}
