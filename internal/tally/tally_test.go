package tally

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
)

var midnight = time.Date(2026, 3, 8, 0, 0, 0, 0, time.UTC)

func total(spans []Span) (count int64) {
	for _, s := range spans {
		count += int64(s.Count)
	}
	return count
}

func TestManyCausesFitAndKeepTheirSum(t *testing.T) {
	for _, device := range []string{"", strings.Repeat("d", 300)} {
		var spans []Span
		for i := range 300 {
			s := At(api.Tally{Last: metav1.NewTime(midnight.Add(time.Duration(i) * time.Hour)), ReasonCode: api.Crashed, Count: 1})
			s.Requests = corev1.ResourceList{corev1.ResourceName(device + "/gpu"): *resource.NewQuantity(int64(i/10), resource.DecimalSI)}
			spans = append(spans, s)
		}
		tallies := Pack(spans)
		encoded, _ := json.Marshal(tallies)
		sum := total(Earlier(&api.PodEpitaph{Record: api.PodRecord{Earlier: tallies}}))
		if len(encoded) > MaxBytes || sum != 300 || tallies[0].ReasonCode != api.Unknown || tallies[len(tallies)-1].ReasonCode != api.Crashed {
			t.Errorf("got %d deaths in %s", sum, encoded)
		}
	}
}

func TestATallyWithoutTimesIsOfItsDay(t *testing.T) {
	at := func(hours int) metav1.Time { return metav1.NewTime(midnight.Add(time.Duration(hours) * time.Hour)) }
	e := &api.PodEpitaph{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: at(-40)}}
	e.Record.Started = new(at(-900))
	e.Record.Earlier = []api.Tally{{Last: at(-2), Count: 9}, {Last: at(17), Count: 204}, {Last: at(18), Count: 1}}
	var got []float64
	for _, s := range Earlier(e) {
		got = append(got, s.First.Sub(midnight).Hours())
	}
	if fmt.Sprint(got) != "[-40 0 18]" {
		t.Errorf("they begin at %v", got)
	}
}

func FuzzTimes(f *testing.F) {
	for _, times := range []string{"", "0/5", "600/9/2/300 0/5", "0/0/0/0", "-1/0", "1/2/3", "4294967295/9223372036854775807/3/4294967295", "a/b"} {
		f.Add(times, int32(3))
	}
	f.Fuzz(func(t *testing.T, times string, count int32) {
		e := &api.PodEpitaph{Record: api.PodRecord{Earlier: []api.Tally{{Last: metav1.NewTime(midnight), Count: count, Times: times}}}}
		spans := Earlier(e)
		for _, s := range spans {
			before, rest := s.Split(midnight.Add(-time.Minute))
			if s.First.After(s.Last) || s.Last.After(midnight) || before.Count < 0 || rest.Count < 0 {
				t.Errorf("got %+v", s)
			}
		}
		e.Record.Earlier = Pack(spans)
		if want := int64(max(count, 0)); total(spans) != want || total(Earlier(e)) != want {
			t.Errorf("got %+v, and then %+v", spans, e.Record.Earlier)
		}
	})
}
