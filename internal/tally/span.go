// Package tally counts deaths by cause and by time in bounded room. The aggregator writes the counts into records, and the
// plugin adds them up.
package tally

import (
	"maps"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	api "epitaph.dev/epitaph/api/v1alpha1"
)

const (
	// maxSpans and maxCauses bound the tallies of one record.
	maxSpans, maxCauses = 64, 10
	day                 = 24 * time.Hour
)

// Cause is what the deaths in one tally have in common.
type Cause struct {
	ReasonCode api.ReasonCode
	Fault      api.Fault
	Requests   corev1.ResourceList
	// BeforeRecord and Container are as in api.Tally.
	BeforeRecord bool
	Container    int32
}

func (c Cause) equal(other Cause) bool {
	return c.ReasonCode == other.ReasonCode && c.Fault == other.Fault && c.BeforeRecord == other.BeforeRecord &&
		c.Container == other.Container && maps.EqualFunc(c.Requests, other.Requests, resource.Quantity.Equal)
}

// Span is some deaths of one cause, none before First and none after Last.
type Span struct {
	Cause
	First, Last time.Time
	Count       int32
	RanSeconds  int64
}

// At returns a tally's deaths as if all had happened at its last time. That is exact for a single death.
func At(t api.Tally) Span {
	at := t.Last.Truncate(time.Second)
	return Span{Cause{t.ReasonCode, t.Fault, t.Requests, t.BeforeRecord, t.Container}, at, at, t.Count, t.RanSeconds}
}

// CutBy reports whether the span may have deaths both before a time and from then on.
func (s Span) CutBy(at time.Time) bool { return s.First.Before(at) && !s.Last.Before(at) }

// Split divides the deaths into those before a time and the rest. Where the time cuts the span this is an estimate, which takes
// them to be evenly spaced, as those of a crash loop are.
func (s Span) Split(at time.Time) (before, rest Span) {
	before, rest = s, s
	switch {
	case s.CutBy(at):
		share := s.Last.Sub(at).Seconds() / s.Last.Sub(s.First).Seconds()
		rest.Count = int32(share*float64(s.Count-1)) + 1
		rest.RanSeconds = int64(float64(s.RanSeconds) * float64(rest.Count) / float64(s.Count))
		before.Last, rest.First = at, at
	case s.Last.Before(at):
		rest.Count, rest.RanSeconds = 0, 0
	}
	before.Count -= rest.Count
	before.RanSeconds -= rest.RanSeconds
	return before, rest
}

// SpansDays reports whether the span includes a midnight, in UTC.
func (s Span) SpansDays() bool { return s.CutBy(s.Last.Truncate(day)) }

// join takes a later span of the same cause.
func (s Span) join(later Span) Span {
	if s.First.Before(later.First) {
		later.First = s.First
	}
	later.Count += s.Count
	later.RanSeconds += s.RanSeconds
	return later
}

func byLast(a, b Span) int { return a.Last.Compare(b.Last) }

// byCause has each cause's spans together, oldest first. The cause with the latest death comes last.
func byCause(spans []Span) (causes [][]Span) {
	for _, s := range slices.SortedStableFunc(slices.Values(spans), byLast) {
		i := slices.IndexFunc(causes, func(known []Span) bool { return known[0].equal(s.Cause) })
		if i < 0 {
			causes = append(causes, []Span{s})
		} else {
			causes[i] = append(causes[i], s)
		}
	}
	slices.SortStableFunc(causes, func(a, b []Span) int { return byLast(a[len(a)-1], b[len(b)-1]) })
	return causes
}

// Thin joins spans until they are within their bound. It keeps the sums of each cause, and gives up only precision in time. It
// returns false where there are more causes than a record has room for.
func Thin(spans []Span) (_ []Span, fits bool) {
	causes := byCause(spans)
	thin(causes)
	return slices.Concat(causes...), len(causes) <= maxCauses
}

func thin(causes [][]Span) {
	var count int
	var newest time.Time
	for _, spans := range causes {
		count += len(spans)
		newest = spans[len(spans)-1].Last
	}
	for ; count > max(maxSpans, len(causes)); count-- {
		least, cause, index := math.Inf(1), 0, 0
		for c, spans := range causes {
			for i := range len(spans) - 1 {
				if blur := blur(spans[i].join(spans[i+1]), newest); blur < least {
					least, cause, index = blur, c, i
				}
			}
		}
		spans := causes[cause]
		causes[cause] = slices.Replace(spans, index, index+2, spans[index].join(spans[index+1]))
	}
}

// blur is a span's length in relation to its age, so that spans grow as they get old. Reports are most often asked for the last
// hour, and are always by the day, so those two stay sharp the longest.
func blur(s Span, newest time.Time) float64 {
	const lastHourWeight, midnightPenalty = 16, 1e9
	age := newest.Sub(s.Last)
	blur := s.Last.Sub(s.First).Seconds() / (age + time.Minute).Seconds()
	if age <= time.Hour {
		blur *= lastHourWeight
	}
	if s.SpansDays() {
		blur += midnightPenalty
	}
	return blur
}
