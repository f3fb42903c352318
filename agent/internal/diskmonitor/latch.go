package diskmonitor

import "time"

// calmFor is how long a warning outlasts its cause.
const calmFor = 2 * time.Minute

// latch keeps a warning from flapping.
type latch struct {
	raised    bool
	calmSince time.Time
}

// update raises the latch at once where over holds, and lowers it once calm has held for calmFor.
func (l *latch) update(now time.Time, over, calm bool) (rose bool) {
	switch {
	case over:
		rose = !l.raised
		*l = latch{raised: true}
	case !calm || !l.raised:
		l.calmSince = time.Time{}
	case l.calmSince.IsZero():
		l.calmSince = now
	case now.Sub(l.calmSince) >= calmFor:
		*l = latch{}
	}
	return rose
}
