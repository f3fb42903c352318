package diskmonitor

import "time"

// clearAfter is how long an alarm outlasts its cause.
const calmFor = 2 * time.Minute

// alarm is a warning's state, with hysteresis so that it does not flap.
type latch struct {
	raised    bool
	calmSince time.Time
}

// update raises the alarm as soon as over is true, and clears it once below has been true for clearAfter. It reports
// whether this call raised it.
func (l *latch) update(now time.Time, over, below bool) (rose bool) {
	switch {
	case over:
		rose = !l.raised
		*l = latch{raised: true}
	case !below || !l.raised:
		l.calmSince = time.Time{}
	case l.calmSince.IsZero():
		l.calmSince = now
	case now.Sub(l.calmSince) >= calmFor:
		*l = latch{}
	}
	return rose
}
