package podrecords

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/fakeapi"
	"epitaph.dev/epitaph/internal/report"
)

func TestALoopThatOutlastsTheRecordsAgeKeepsItsCount(t *testing.T) {
	inWorld(t, func(w *world) {
		p := w.newPod("team", "job", 1)
		for range 6 {
			p.loop(1, 36*time.Hour)
			w.trim(100)
		}
		if r := w.demandDeaths(week, 5); r.Incomplete != nil {
			t.Errorf("got %q", r.Incomplete)
		}
		time.Sleep(week)
		w.trim(100)
		if left := len(w.records("")) + len(w.words()); left > 0 {
			t.Errorf("a week after the last death, %d objects are left", left)
		}
	})
}

func TestEveryContainersRestartsCountWithTheirOwnCause(t *testing.T) {
	inWorld(t, func(w *world) {
		p := w.newPod("team", "job", 3)
		for range 8 {
			time.Sleep(time.Minute)
			p.crash(0, api.ContainerOOM).crash(1, api.ApplicationError).crash(2, api.ApplicationError).judge().judge()
		}
		r := w.demandDeaths(week, 24)
		if len(r.Causes) != 2 || r.Causes[1].ReasonCode != api.ContainerOOM || r.Causes[1].Deaths != 8 {
			t.Errorf("got %+v", r.Causes)
		}
	})
}

func TestRoutineRestartsAreNoDeaths(t *testing.T) {
	inWorld(t, func(w *world) {
		p := w.newPod("team", "job", 2).crash(0, api.ApplicationError).judge()
		for range 10 {
			time.Sleep(time.Hour)
			p.crash(0, api.Completed).crash(1, api.Completed).start(0)
			p.start(1)
			p.judge()
		}
		time.Sleep(time.Hour)
		p.crash(0, api.ApplicationError).judge()
		w.demandDeaths(week, 2)
	})
}

func TestAWeeksLoopKeepsItsHourItsDaysAndItsTimeline(t *testing.T) {
	inWorld(t, func(w *world) {
		time.Sleep(time.Minute)
		w.newPod("team", "job", 3).loop(6*48-1, 30*time.Minute).loop(288, 5*time.Minute)
		time.Sleep(time.Minute)
		for period, want := range map[time.Duration]int{time.Hour: 36, week: len(w.deaths)} {
			if r := w.demandDeaths(period, want); !w.demandRight(period) || r.Incomplete != nil {
				t.Errorf("in %s: got %q", period, r.Incomplete)
			}
		}
		for _, period := range []time.Duration{3 * time.Hour, 8 * time.Hour, 12 * time.Hour} {
			w.demandRight(period)
			if got, want := w.report(period).Total.Deaths, int(period/(5*time.Minute))*3; max(got-want, want-got) > 3 {
				t.Errorf("in %s: the estimate is %d, for %d", period, got, want)
			}
		}
		r := w.records("")[0].Record
		encoded, _ := json.Marshal(r)
		if len(r.Timeline) < 4 || r.Facts == nil || !r.HasLastWords {
			t.Errorf("got %s", encoded)
		}
	})
}

func TestRestartsFromBeforeARecordAreNotDatedByGuess(t *testing.T) {
	inWorld(t, func(w *world) {
		p := w.newPod("team", "job", 1)
		for range 100 {
			time.Sleep(time.Minute)
			p.crash(0, api.ApplicationError)
		}
		time.Sleep(30 * day)
		p.crash(0, api.ApplicationError).judge()
		r := w.demandDeaths(week, 1)
		if !strings.Contains(strings.Join(r.Incomplete, " "), "between 1 and 101 deaths") {
			t.Errorf("got %q", r.Incomplete)
		}
	})
}

func TestWorkIsLostOnlyOnce(t *testing.T) {
	inWorld(t, func(w *world) {
		p := w.newPod("team", "", 1)
		time.Sleep(3 * time.Hour)
		p.crash(0, api.ApplicationError).judge().start(0)
		time.Sleep(8 * time.Hour)
		p.delete().judge()
		if r := w.demandDeaths(week, 2); r.Total.CPUHours != 11 {
			t.Errorf("got %+v", r.Total)
		}
	})
}

// demandRight holds a report to the deaths that happened. It returns whether the report claimed to be exact.
func (w *world) demandRight(period time.Duration) (exact bool) {
	w.t.Helper()
	r := w.report(period)
	total := 0
	want := map[string]int{}
	for _, d := range w.deaths {
		if !d.at.Before(r.Since) {
			total++
			want["cause "+string(d.code)]++
			want["workload "+d.namespace+"/"+d.workload]++
			want["day "+d.at.UTC().Format(time.DateOnly)]++
		}
	}
	doubts := strings.Join(r.Incomplete, " ")
	bounds := report.Range{Least: r.Total.Deaths, Most: r.Total.Deaths}
	if r.Range != nil {
		bounds = *r.Range
	}
	lossy := strings.Contains(doubts, "are missing")
	if min(total, r.Total.Deaths) < bounds.Least || !lossy && total > bounds.Most || r.Total.Deaths > bounds.Most {
		w.t.Fatalf("in %s: %d died, and the report has %d, within %v. %s", period, total, r.Total.Deaths, bounds, doubts)
	}
	if r.Range != nil || lossy {
		return false
	}
	got := map[string]int{}
	for _, cause := range r.Causes {
		got["cause "+string(cause.ReasonCode)] += cause.Deaths
	}
	for _, workload := range r.Workloads {
		got["workload "+workload.Namespace+"/"+workload.Name] = workload.Deaths
	}
	for _, day := range r.Days {
		got["day "+day.Date] = day.Deaths
	}
	unchecked := func(key string, deaths int) bool {
		return deaths == 0 || strings.HasPrefix(key, "day ") && strings.Contains(doubts, "The day is estimated")
	}
	maps.DeleteFunc(got, unchecked)
	maps.DeleteFunc(want, unchecked)
	if !maps.Equal(got, want) {
		w.t.Fatalf("in %s:\ngot  %v\nwant %v\n%s", period, got, want, doubts)
	}
	return true
}

// shake makes the trimmer's requests fail, some before and some after they have had their effect, and its cache lag.
func (w *world) shake(seed uint64) {
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(seed, 1))
	draw := func(n int) int {
		mu.Lock()
		defer mu.Unlock()
		return random.IntN(n)
	}
	fail := func(_ context.Context, r *fakeapi.Request) error {
		if r.Verb == "patch" && draw(5) == 0 || r.Verb == "delete" && draw(15) == 0 {
			return errors.New("the network has failed")
		}
		return nil
	}
	w.trimmerAPI.Before = fail
	w.trimmerAPI.After = fail
	w.trimmerAPI.BeforeEvent = func(ctx context.Context, _ *fakeapi.Request) error {
		if draw(20) == 0 {
			select {
			case <-ctx.Done():
			case <-time.After(12 * time.Second):
			}
		}
		return ctx.Err()
	}
}

// happen lets some pods die. Each container keeps its cause, since a restart without a verdict takes that of the next.
func (w *world) happen(random *rand.Rand, living []*pod) []*pod {
	// Both namespaces name the same owners.
	namespace, owner := []string{"team", "other"}[random.IntN(2)], fmt.Sprint("job-", random.IntN(2))
	switch i := random.IntN(len(living) + 1); {
	case i == len(living) || random.IntN(10) == 0:
		return append(living, w.newPod(namespace, owner, 1+random.IntN(3)))
	case random.IntN(4) == 0:
		for range 1 + random.IntN(8) {
			w.newPod(namespace, owner, 1).fail().judge()
		}
	case random.IntN(15) == 0:
		for container := range living[i].Spec.Containers { // its back-off has long passed
			living[i].start(container)
		}
		living[i].evidence.Job = &batchv1.Job{}
		living[i].delete().judge().judge()
		return slices.Delete(living, i, i+1)
	default:
		p := living[i]
		for range 1 + random.IntN(4) {
			container := random.IntN(len(p.Spec.Containers))
			p.start(container)
			time.Sleep(time.Duration(1+random.IntN(3)) * time.Second)
			p.crash(container, []api.ReasonCode{api.ApplicationError, api.ContainerOOM}[container%2])
			if random.IntN(2) == 0 {
				p.start(container)
			}
		}
		p.judge()
		if random.IntN(4) == 0 {
			p.judge()
		}
	}
	return living
}

var seeds = flag.Int("seeds", 6, "how many histories TestTheReportAddsUpToTheDeaths draws")

func TestTheReportAddsUpToTheDeaths(t *testing.T) {
	var exact, all, trimmed int
	for seed := range uint64(*seeds) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			inWorld(t, func(w *world) {
				random := rand.New(rand.NewPCG(seed, 0))
				w.shake(seed)
				var living []*pod
				for range 8 {
					stop := w.lead(30)
					for range 12 {
						living = w.happen(random, living)
						time.Sleep(time.Duration(1+random.IntN(5)) * time.Second)
						for _, period := range []time.Duration{week, day, time.Duration(1+random.IntN(3600)) * time.Second} {
							all++
							if w.demandRight(period) {
								exact++
							}
						}
					}
					stop()
					time.Sleep(time.Duration(random.Int64N(int64([]time.Duration{time.Minute, time.Hour, 2 * day}[seed%3]))).Truncate(time.Second))
				}
				for _, e := range w.records("") {
					if e.Trimmed != nil {
						trimmed += int(e.Trimmed.Records)
					}
				}
			})
		})
	}
	t.Logf("%d of %d reports were exact, with %d records trimmed", exact, all, trimmed)
	if exact < all*2/3 || trimmed < 20**seeds {
		t.Error("that is too few to show anything")
	}
}
