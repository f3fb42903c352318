package timers

import "time"

// Backoff is a pause that doubles from First up to Longest.
type Backoff struct{ First, Longest time.Duration }

// After returns the pause that follows another, or the first one for zero.
func (b Backoff) After(pause time.Duration) time.Duration {
	return min(max(2*pause, b.First), b.Longest)
}
