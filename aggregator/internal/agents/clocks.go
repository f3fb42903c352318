package agents

import (
	"slices"
	"time"
)

// maxLags makes a clock's step count within 20 s.
const maxLags = 4

// NoteClock takes the date of a heartbeat that has just come.
func (s *Sessions) NoteClock(from *Session, sent time.Time) {
	s.with(from.Node, func(a *agent) {
		if len(a.lags) == maxLags {
			a.lags = slices.Delete(a.lags, 0, 1)
		}
		a.lags = append(a.lags, time.Since(sent))
	})
}

// ClockLag is what to add to a time by a node's clock to get one by this process's. It is too large by the delay of the
// quickest heartbeat, and zero for a node that has sent none.
func (s *Sessions) ClockLag(node string) (lag time.Duration) {
	s.with(node, func(a *agent) {
		if len(a.lags) > 0 {
			lag = slices.Min(a.lags)
		}
	})
	return lag
}
