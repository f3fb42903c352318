// Package debug serves the agent's state, as JSON and as one HTML page.
package debug

import (
	"encoding/json"
	"net/http"
	"slices"
	"sync"

	"google.golang.org/protobuf/encoding/protojson"

	"epitaph.dev/epitaph/agent/internal/coverage"
	"epitaph.dev/epitaph/agent/internal/diskmonitor"
	"epitaph.dev/epitaph/agent/internal/eviction"
	"epitaph.dev/epitaph/agent/internal/kube"
	"epitaph.dev/epitaph/agent/internal/usage"
	"epitaph.dev/epitaph/internal/sources"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// maxRecent bounds the events that /debug/events shows.
const maxRecent = 256

// Recent remembers the latest events.
type Recent struct {
	mu     sync.Mutex
	events []jsonEvent
}

// Add remembers an event, and forgets the oldest. It notes the names of an exit's pod and container, which may soon be gone.
func (r *Recent) Add(event *epitaphv1.Event, pods func() []kube.Pod) {
	recent := jsonEvent{event: event}
	if event.GetContainerExit() != nil {
		recent.names = namesOf(event, pods())
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.events) == maxRecent {
		r.events = slices.Delete(r.events, 0, 1)
	}
	r.events = append(r.events, recent)
}

type jsonEvent struct {
	event *epitaphv1.Event
	names names
}

func (e jsonEvent) MarshalJSON() ([]byte, error) { return protojson.Marshal(e.event) }

func (r *Recent) list() []jsonEvent {
	r.mu.Lock()
	defer r.mu.Unlock()
	return append([]jsonEvent{}, r.events...)
}

// Pages has the functions that supply the pages' content.
type Pages struct {
	Node     string
	Level    int // of the disk warning, in percent
	Pods     func() []kube.Pod
	Disk     func() diskmonitor.Report
	History  func(podUID string) []int64
	Signals  func() eviction.Report
	Memory   func() []usage.Report
	Sources  func() map[string]sources.Status
	Coverage func() coverage.Coverage
	Events   *Recent
}

// Handler serves the HTML page at /, the JSON pages under /debug/, and a list of those at /debug/ itself.
func (p Pages) Handler() http.Handler {
	mux := http.NewServeMux()
	var paths []string
	for _, page := range []struct {
		path    string
		handler http.Handler
	}{
		{"/debug/pods", asJSON(p.Pods)},
		{"/debug/disk", asJSON(p.Disk)},
		{"/debug/memory", asJSON(p.Memory)},
		{"/debug/signals", asJSON(p.Signals)},
		{"/debug/events", asJSON(p.Events.list)},
		{"/debug/coverage", asJSON(p.Coverage)},
		{"/debug/sources", asJSON(p.Sources)},
	} {
		mux.Handle("GET "+page.path, page.handler)
		paths = append(paths, page.path)
	}
	mux.Handle("GET /debug/{$}", asJSON(func() []string { return paths }))
	mux.HandleFunc("GET /{$}", p.servePage)
	return mux
}

func asJSON[T any](content func() T) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		body, err := json.MarshalIndent(content(), "", "  ")
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		_, _ = w.Write(append(body, '\n'))
	})
}
