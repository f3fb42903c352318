package tally

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
)

// MaxBytes bounds what Pack returns, as JSON.
const MaxBytes = 2560

// Pack returns a tally for each cause. Where there are too many causes, the deaths of the oldest count as Unknown.
func Pack(spans []Span) []api.Tally {
	causes := byCause(spans)
	for {
		if len(causes) <= maxCauses {
			thin(causes)
			var tallies []api.Tally
			for _, spans := range causes {
				tallies = append(tallies, pack(spans))
			}
			encoded, _ := json.Marshal(tallies) // it has no field that can fail
			if len(encoded) <= MaxBytes {
				return tallies
			}
		}
		if !forgetOldest(causes) {
			return []api.Tally{pack([]Span{joinAll(causes[0])})}
		}
		causes = byCause(slices.Concat(causes...))
	}
}

// forgetOldest returns false where no cause is left to forget.
func forgetOldest(causes [][]Span) bool {
	unknown := Cause{ReasonCode: api.Unknown, Fault: api.FaultUnknown}
	i := slices.IndexFunc(causes, func(spans []Span) bool { return !spans[0].equal(unknown) })
	if i < 0 {
		return false
	}
	for j := range causes[i] {
		causes[i][j].Cause = unknown
	}
	return true
}

func joinAll(spans []Span) Span {
	all := spans[0]
	for _, s := range spans[1:] {
		all = all.join(s)
	}
	return all
}

// pack takes the spans of one cause, oldest first.
func pack(spans []Span) api.Tally {
	all := joinAll(spans)
	var times []string
	for _, s := range spans {
		entry := fmt.Sprintf("%d/%d", all.Last.Unix()-s.Last.Unix(), s.RanSeconds)
		if length := s.Last.Unix() - s.First.Unix(); s.Count > 1 || length > 0 {
			entry += fmt.Sprintf("/%d/%d", s.Count, length)
		}
		times = append(times, entry)
	}
	return api.Tally{
		Last: metav1.NewTime(all.Last), ReasonCode: all.ReasonCode, Fault: all.Fault, Requests: all.Requests,
		BeforeRecord: all.BeforeRecord, Container: all.Container,
		Count: all.Count, RanSeconds: all.RanSeconds, Times: strings.Join(times, " "),
	}
}

// unpack returns false where a tally has no times, or times that do not add up to it.
func unpack(t api.Tally) (spans []Span, ok bool) {
	var count int64
	for entry := range strings.FieldsSeq(t.Times) {
		fields := strings.Split(entry, "/")
		if len(fields) == 2 {
			fields = append(fields, "1", "0")
		}
		if len(fields) != 4 {
			return nil, false
		}
		var numbers [4]int64
		for i, bits := range []int{32, 63, 31, 32} {
			number, err := strconv.ParseUint(fields[i], 10, bits)
			if err != nil {
				return nil, false
			}
			numbers[i] = int64(number)
		}
		s := At(t)
		s.Last = s.Last.Add(-time.Duration(numbers[0]) * time.Second)
		s.RanSeconds = numbers[1]
		s.Count = int32(numbers[2])
		s.First = s.Last.Add(-time.Duration(numbers[3]) * time.Second)
		if s.Count == 0 {
			return nil, false
		}
		count += int64(s.Count)
		spans = append(spans, s)
	}
	return spans, count == int64(t.Count)
}

// Earlier returns the spans of a record's field "earlier".
func Earlier(e *api.PodEpitaph) []Span { return spansOf(e, e.Record.Earlier) }

func spansOf(e *api.PodEpitaph, tallies []api.Tally) (all []Span) {
	for i, t := range tallies {
		if t.Count <= 0 {
			continue
		}
		spans, ok := unpack(t)
		if !ok {
			spans = []Span{undated(e, t, i == 0)}
		}
		all = append(all, spans...)
	}
	return all
}

// undated reads a tally of a release that stored no times. Each was of one day, but the first also took in older ones. They
// began with the record, or with the pod if that was then under an hour old.
func undated(e *api.PodEpitaph, t api.Tally, isFirst bool) Span {
	s := At(t)
	if t.Count == 1 {
		return s
	}
	began := e.CreationTimestamp.Time
	if started := e.Record.Started; started != nil && began.Sub(started.Time) < time.Hour {
		began = started.Time
	}
	if midnight := s.Last.Truncate(day); began.IsZero() || !isFirst && midnight.After(began) {
		began = midnight
	}
	if began.Before(s.Last) {
		s.First = began
	}
	return s
}
