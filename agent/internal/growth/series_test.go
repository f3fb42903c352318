package growth

import (
	"testing"
	"time"
)

func TestARiseSurvivesThinning(t *testing.T) {
	var s Series
	start := time.Unix(0, 0)
	// An earlier peak, a noisy low, 18 minutes of growth and a noisy top.
	for second := range int64(2 * 3600) {
		value := 3000 + second%7 + min(max(second-5400, 0), 1080)*40
		if second > 4000 && second < 4200 {
			value += 9000
		}
		s.Add(start.Add(time.Duration(second)*time.Second), value)
	}
	rise := s.Rise(time.Time{})
	if len(s.points) > maxPoints || rise.Amount < 43_190 || rise.Amount > 43_210 || rise.Over.Round(time.Minute) != 18*time.Minute {
		t.Errorf("got %+v from %d points", rise, len(s.points))
	}
	if late := s.Rise(start.Add(7000 * time.Second)); late.Amount > 7 {
		t.Errorf("got %+v on the top", late)
	}
}

func TestOldGrowthIsForgotten(t *testing.T) {
	var s Series
	start := time.Unix(0, 0)
	s.Add(start, 0)
	for minute := range 70 {
		s.Add(start.Add(time.Duration(minute+1)*time.Minute), 500)
	}
	if rise := s.Rise(time.Time{}); rise.Amount != 0 {
		t.Errorf("got %+v", rise)
	}
}
