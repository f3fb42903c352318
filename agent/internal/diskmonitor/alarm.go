package diskmonitor

import "time"

// clearAfter is how long an alarm outlasts its cause.
const clearAfter = 2 * time.Minute

// alarm is a warning's state, with hysteresis so that it does not flap.
type alarm struct {
	raised     bool
	belowSince time.Time
}

// update raises the alarm as soon as over is true, and clears it once below has been true for clearAfter. It reports
// whether this call raised it.
func (a *alarm) update(now time.Time, over, below bool) (rose bool) {
	switch {
	case over:
		rose = !a.raised
		*a = alarm{raised: true}
	case !below || !a.raised:
		a.belowSince = time.Time{}
	case a.belowSince.IsZero():
		a.belowSince = now
	case now.Sub(a.belowSince) >= clearAfter:
		*a = alarm{}
	}
	return rose
}
