// Package sources keeps the state of each part of the agent, so that one that cannot work says so and stops no other.
package sources

import (
	"errors"
	"log/slog"
	"maps"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"epitaph.dev/epitaph/internal/text"
)

// State says how well a source works.
type State string

// The states.
const (
	Starting    State = "starting"
	OK          State = "ok"
	Degraded    State = "degraded"    // it should work here, and does not, or only in part
	Unsupported State = "unsupported" // the kernel lacks what it needs
)

// Status is a source's state and the reason for it.
type Status struct {
	State  State     `json:"state"`
	Detail string    `json:"detail,omitempty"`
	Since  time.Time `json:"since"`
}

// Board holds the status of each source. It is a Prometheus collector.
type Board struct {
	mu       sync.Mutex
	statuses map[string]Status // one for each call of Add
}

// Source is one part's handle on the Board.
type Source struct {
	board *Board
	name  string
}

// Add puts a source on the board.
func (b *Board) Add(name string) Source {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.statuses == nil {
		b.statuses = map[string]Status{}
	}
	b.statuses[name] = Status{State: Starting, Since: time.Now()}
	return Source{b, name}
}

// All returns the statuses by name.
func (b *Board) All() map[string]Status {
	b.mu.Lock()
	defer b.mu.Unlock()
	return maps.Clone(b.statuses)
}

// Started returns an error while one of the named sources has yet to succeed or fail.
func (b *Board) Started(names ...string) error {
	all := b.All()
	for _, name := range names {
		if all[name].State == Starting {
			return errors.New(name + " is starting")
		}
	}
	return nil
}

// Remove takes the source off the board, for a part that has stopped. Call Add to start it again.
func (s Source) Remove() {
	s.board.mu.Lock()
	defer s.board.mu.Unlock()
	delete(s.board.statuses, s.name)
}

// OK says that the source works.
func (s Source) OK(detail string) { s.set(OK, detail) }

// Fail says why it does not. An error that wraps errors.ErrUnsupported makes it Unsupported.
func (s Source) Fail(err error) {
	if errors.Is(err, errors.ErrUnsupported) {
		s.set(Unsupported, err.Error())
	} else {
		s.set(Degraded, err.Error())
	}
}

// set logs only changes of state, because the detail of a lasting failure may differ on each try.
func (s Source) set(state State, detail string) {
	s.board.mu.Lock()
	status := s.board.statuses[s.name]
	changed := status.State != state
	if changed {
		status.Since = time.Now()
	}
	status.State = state
	status.Detail = text.Clean(detail, 1024)
	s.board.statuses[s.name] = status
	s.board.mu.Unlock()
	if changed {
		slog.Info("source changed state", "source", s.name, "state", state, "detail", status.Detail)
	}
}

var up = prometheus.NewDesc("epitaph_agent_source_up", "Whether a source that the node supports works in full.", []string{"source"}, nil)

// Describe implements prometheus.Collector.
func (b *Board) Describe(to chan<- *prometheus.Desc) { to <- up }

// Collect implements prometheus.Collector.
func (b *Board) Collect(to chan<- prometheus.Metric) {
	for name, status := range b.All() {
		if status.State == Unsupported { // a normal state, which no alert should stand on
			continue
		}
		value := 0.0
		if status.State == OK {
			value = 1
		}
		to <- prometheus.MustNewConstMetric(up, prometheus.GaugeValue, value, name)
	}
}
