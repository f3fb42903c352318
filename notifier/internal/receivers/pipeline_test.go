package receivers

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/protobuf/types/known/timestamppb"

	"epitaph.dev/epitaph/notifier/internal/digest"
	"epitaph.dev/epitaph/notifier/internal/notice"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// pipeline is the real one, around a real Receiver. It stores nothing.
type pipeline struct {
	t        *testing.T
	receiver Receiver
	settings Settings
	metrics  *prometheus.Registry
	// log can be read after stop.
	log  bytes.Buffer
	stop func()
}

func (p *pipeline) Load(context.Context) ([]byte, error) { return nil, nil }
func (p *pipeline) Save(context.Context, []byte) error   { return nil }
func (p *pipeline) Wants(n notice.Notice) bool           { return p.settings.Filter.Passes(n) }
func (p *pipeline) Replicas() int                        { return p.settings.Replicas() }

func (p *pipeline) Send(ctx context.Context, replica int, batch []notice.Message) error {
	return p.receiver.Send(ctx, p.settings, replica, batch)
}

func deaths(namespace string, owners int) (events []*epitaphv1.Event) {
	for i := range owners {
		name := fmt.Sprint("job-", i)
		events = append(events, &epitaphv1.Event{
			Pod: &epitaphv1.PodRef{Uid: name, Namespace: namespace, Name: name}, Workload: &epitaphv1.Workload{Kind: "Job", Name: name},
			Kind: &epitaphv1.Event_PodVerdict{PodVerdict: &epitaphv1.PodVerdict{ReasonCode: "Crashed", Ended: timestamppb.Now()}},
		})
	}
	return events
}

func startPipeline(t *testing.T, receiver Receiver, settings Settings, events []*epitaphv1.Event) *pipeline {
	p := &pipeline{t: t, receiver: receiver, settings: settings, metrics: prometheus.NewRegistry()}
	run := (&digest.Pipeline{
		Pace: digest.Pace{Reminder: time.Hour, Needs: receiver.Needs}, Store: p, Receiver: p,
		Log: slog.New(slog.NewTextHandler(&p.log, nil)), Metrics: digest.NewMetrics(p.metrics),
		Watch: func(ctx context.Context, _ *epitaphv1.WatchRequest, take func(*epitaphv1.WatchResponse)) error {
			for _, event := range events {
				take(&epitaphv1.WatchResponse{Event: event})
			}
			<-ctx.Done()
			return ctx.Err()
		},
	}).Run
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { ended <- run(ctx) }()
	p.stop = sync.OnceFunc(func() {
		cancel()
		if err := <-ended; err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(p.stop)
	return p
}

func (p *pipeline) count(replica, result string) int {
	families, err := p.metrics.Gather()
	if err != nil {
		p.t.Fatal(err)
	}
	for _, family := range families {
		for _, series := range family.GetMetric() {
			labels := series.GetLabel()
			if family.GetName() == "epitaph_notifier_messages_total" && labels[0].GetValue() == replica && labels[1].GetValue() == result {
				return int(series.GetCounter().GetValue())
			}
		}
	}
	return 0
}

// inMemory is a server without a socket, which virtual time needs.
type inMemory http.HandlerFunc

func (handle inMemory) RoundTrip(request *http.Request) (*http.Response, error) {
	recorder := httptest.NewRecorder()
	handle(recorder, request)
	return recorder.Result(), nil
}

// playAgainst runs a pipeline for an hour of virtual time.
func playAgainst(t *testing.T, name string, events []*epitaphv1.Event, server inMemory) *pipeline {
	receiver, settings := configure(t, name+"-url", "http://receiver.invalid/SECRET")
	settings.client = &http.Client{Transport: server}
	p := startPipeline(t, receiver, settings, events)
	time.Sleep(time.Hour)
	p.stop()
	return p
}

func TestSlacksRateAndRetryAfterAreObserved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var allowed time.Time
		requests := 0
		p := playAgainst(t, "slack", append(deaths("storm", 500), deaths("quiet", 5)...), func(w http.ResponseWriter, _ *http.Request) {
			requests++
			if time.Now().Before(allowed) {
				t.Errorf("request %d came %s early", requests, time.Until(allowed))
			}
			allowed = time.Now().Add(time.Second)
			if requests == 3 {
				allowed = time.Now().Add(300 * time.Second)
				w.Header().Set("Retry-After", "300")
				http.Error(w, "rate_limited", http.StatusTooManyRequests)
			}
		})
		if got := p.count("1", "sent"); got != slackStorm+1+5 || !strings.Contains(p.log.String(), "429 Too Many Requests: rate_limited") {
			t.Errorf("it sent %d messages, and logged %s", got, &p.log)
		}
	})
}

func TestAForbiddenMessageIsGivenUpWithItsReason(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := playAgainst(t, "webhook", append(deaths("forbidden", 1), deaths("batch", 5)...), func(w http.ResponseWriter, r *http.Request) {
			var body bytes.Buffer
			if _, err := body.ReadFrom(r.Body); err != nil || strings.Contains(body.String(), "forbidden") {
				http.Error(w, "blocked by rule 7 at "+r.URL.String(), http.StatusForbidden)
			}
		})
		log := p.log.String()
		if p.count("1", "sent") != 5 || p.count("1", "failed") != 1 || p.count("1", "rejected") != 1 ||
			!strings.Contains(log, "gave up") || !strings.Contains(log, "blocked by rule 7") || strings.Contains(log, "SECRET") {
			t.Errorf("it logged %s", log)
		}
	})
}

// The Collector's own library, plogotlp, encoded these. Its receiver never sends one.
const (
	otlpRejection = "\n\v\x12\atoo old\b\x01"
	otlpWarning   = "\n\f\x12\ndeprecated"
	otlpSuccess   = "\n\x00"
)

func TestAPartialRejectionIsCountedAndNotRetried(t *testing.T) {
	for body, rejected := range map[string]int{otlpRejection: 1, otlpWarning: 0, otlpSuccess: 0, "": 0, "{}": 0, "OK": 0} {
		synctest.Test(t, func(t *testing.T) {
			p := playAgainst(t, "otlp", deaths("batch", 1), func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Content-Type", protobufType)
				fmt.Fprint(w, body)
			})
			if p.count("1", "rejected") != rejected || p.count("1", "sent") != 1-rejected || p.count("1", "failed") != 0 ||
				strings.Count(p.log.String(), "too old") != rejected {
				t.Errorf("%q: it logged %s", body, &p.log)
			}
		})
	}
}
