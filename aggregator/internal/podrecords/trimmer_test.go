package podrecords

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/fakeapi"
	"epitaph.dev/epitaph/internal/report"
)

// failures lets so many pods fail. With an owner that has %d, each has its own.
func (w *world) failures(namespace, owner string, count int, every time.Duration) {
	for i := range count {
		w.newPod(namespace, strings.ReplaceAll(owner, "%d", fmt.Sprint(i)), 1).fail().judge()
		time.Sleep(every)
	}
}

func (w *world) lost(cause string) int {
	registry := prometheus.NewRegistry()
	registry.MustRegister(w.store.Lost.WithLabelValues(cause))
	families, err := registry.Gather()
	w.must(err)
	return int(families[0].GetMetric()[0].GetCounter().GetValue())
}

func TestABurstPushesOutItsOwnRecords(t *testing.T) {
	for _, steadyOwner := range []string{"cron", "job-%d"} {
		for burstOwner, keepsCounts := range map[string]bool{"job": true, "job-%d": false, "": false} {
			t.Run(steadyOwner+" beside "+burstOwner, func(t *testing.T) {
				inWorld(t, func(w *world) {
					w.failures("steady", steadyOwner, 280, 30*time.Minute)
					w.failures("burst", burstOwner, 450, 0)
					w.trim(300)
					if steady, all := len(w.records("steady")), len(w.records("")); steady != 280 || all != 300 {
						t.Errorf("the steady namespace has %d of %d records", steady, all)
					}
					doubts := strings.Join(w.report(week).Incomplete, " ")
					if w.demandRight(week) != keepsCounts || strings.Contains(doubts, "namespace steady") {
						t.Errorf("got %s", doubts)
					}
					if (w.lost(lostTrimmed) == 0) != keepsCounts || w.lost(lostTrimmed)+w.lost(lostRepeat) != 430 {
						t.Errorf("%d are counted as trimmed, and %d as repeats", w.lost(lostTrimmed), w.lost(lostRepeat))
					}
				})
			})
		}
	}
}

func TestAQuietNamespaceKeepsItsFewRepeats(t *testing.T) {
	inWorld(t, func(w *world) {
		w.failures("quiet", "job", 5, 0)
		w.failures("noisy", "job-%d", 60, time.Hour)
		w.trim(40)
		noisy := w.records("noisy")
		isOld := func(e api.PodEpitaph) bool { return time.Since(e.Record.Time.Time) > 36*time.Hour }
		if len(w.records("quiet")) != 5 || len(noisy) != 35 || slices.ContainsFunc(noisy, isOld) {
			t.Errorf("got %d and %d records", len(w.records("quiet")), len(noisy))
		}
	})
}

func TestRepeatsGoBeforeRecordsThatAreAlone(t *testing.T) {
	inWorld(t, func(w *world) {
		w.failures("team", "job-%d", 40, time.Hour)
		w.failures("other", "cron", 30, time.Hour)
		w.trim(55)
		if !w.demandRight(week) || len(w.records("team")) != 40 || len(w.records("other")) != 15 {
			t.Errorf("got %d and %d records", len(w.records("team")), len(w.records("other")))
		}
	})
}

func TestTheLoopsOfABadRolloutAreCountedOnce(t *testing.T) {
	inWorld(t, func(w *world) {
		var pods []*pod
		for range 250 {
			pods = append(pods, w.newPod("team", "web", 1))
		}
		for round := range 4 {
			for _, p := range pods {
				p.crash(0, api.ApplicationError).judge()
			}
			w.trim(20)
			if w.demandDeaths(week, 250*(round+1)); len(w.records("")) != 20 {
				t.Errorf("got %d records", len(w.records("")))
			}
		}
	})
}

func TestALeaderMayDieAtAnyWrite(t *testing.T) {
	for fatal := 1; fatal < 12; fatal++ {
		inWorld(t, func(w *world) {
			w.failures("team", "job", 8, time.Second)
			w.trim(4)
			w.failures("team", "job", 6, time.Second)
			writes := 0
			w.trimmerAPI.Before = func(_ context.Context, r *fakeapi.Request) error {
				if r.Verb == "patch" || r.Verb == "delete" {
					if writes++; writes > fatal {
						return errors.New("this leader is dead")
					}
				}
				return nil
			}
			w.trim(2)
			w.demandDeaths(week, 14)
			w.trimmerAPI.Before = nil
			w.failures("team", "job", 3, time.Second)
			w.trim(1)
			if w.demandDeaths(week, 17); len(w.records("")) != 1 {
				t.Errorf("got %d records", len(w.records("")))
			}
		})
	}
}

func TestLateEvidenceForATrimmedRecordIsNoNewDeath(t *testing.T) {
	inWorld(t, func(w *world) {
		first := w.newPod("team", "job", 1).fail().judge()
		w.failures("team", "job", 3, time.Second)
		w.trim(2)
		first.judge()
		w.demandDeaths(week, 4)
		time.Sleep(2 * time.Hour)
		w.trim(1)
		w.demandDeaths(week, 4)
	})
}

func TestASelectorOnTrimmedRecords(t *testing.T) {
	inWorld(t, func(w *world) {
		w.store.Labels = []string{"app", "run"}
		for i := range 5 {
			p := w.newPod("team", "cron", 1)
			p.Labels["run"] = fmt.Sprint(i)
			p.fail().judge()
			time.Sleep(time.Minute)
		}
		w.trim(2)
		for selector, want := range map[string]string{"app=cron": "5 <nil>", "app=other,run=1": "0 <nil>", "run=1": "0 &{0 3}", "run=4": "1 &{1 4}"} {
			in := w.input(week)
			in.Selector, _ = labels.Parse(selector)
			if r := report.Make(in); fmt.Sprint(r.Total.Deaths, " ", r.Range) != want {
				t.Errorf("%s: got %d and %v", selector, r.Total.Deaths, r.Range)
			}
		}
	})
}

func TestALossIsToldForAsLongAsItMatters(t *testing.T) {
	inWorld(t, func(w *world) {
		told := func(period time.Duration) bool {
			return strings.Contains(strings.Join(w.report(period).Incomplete, " "), "--record-max-count has removed")
		}
		w.failures("team", "job-%d", 3, time.Hour)
		w.trim(1)
		w.failures("team", "job-2", 3, time.Hour) // the record that tells of it becomes a repeat
		w.trim(1)
		if !told(week) || told(4*time.Hour) {
			t.Errorf("got %+v", w.records(""))
		}
	})
}

func TestAPolicyAgainstPatchesDoesNotLiftTheBound(t *testing.T) {
	inWorld(t, func(w *world) {
		w.failures("team", "job", 5, time.Second)
		w.trimmerAPI.Before = func(_ context.Context, r *fakeapi.Request) error {
			if r.Verb == "patch" {
				return apierrors.NewForbidden(schema.GroupResource{}, r.Name, errors.New("no"))
			}
			return nil
		}
		w.trim(2)
		if len(w.records("")) != 2 || w.lost(lostTrimmed) != 3 {
			t.Errorf("got %d records, and %d lost", len(w.records("")), w.lost(lostTrimmed))
		}
	})
}

func TestTrimmingIsNotStoring(t *testing.T) {
	inWorld(t, func(w *world) {
		w.failures("team", "job", 2, time.Second)
		w.failures("team", "", 2, time.Second)
		before := time.Now()
		w.trim(3)
		w.trim(2)
		var written int
		for _, e := range w.records("") {
			written += len(e.ManagedFields) - 1
			if !api.StoredAt(&e).Before(before) {
				t.Errorf("%s counts as stored at %s", e.Name, api.StoredAt(&e))
			}
		}
		if written != 2 {
			t.Errorf("the trimmer wrote to %d records", written)
		}
	})
}

// The simulated API server has no garbage collector.
func TestLastWordsGoWithTheirRecordAndNeverHaveALostOwner(t *testing.T) {
	inWorld(t, func(w *world) {
		for range 6 {
			w.newPod("team", "job", 1).fail().judge(saying("bye"))
			time.Sleep(time.Second)
		}
		records := w.records("")
		for i, words := range w.words() {
			if len(words.OwnerReferences) > 0 {
				t.Errorf("got %+v", words)
			}
			if i%2 == 0 { // as an earlier release stored them
				words = words.DeepCopy()
				words.OwnerReferences = []metav1.OwnerReference{{Kind: "PodEpitaph", Name: records[i].Name, UID: records[i].UID}}
				w.put("podlastwords", words)
			}
		}
		w.server.Remove("podepitaphs", &records[5]) // while no aggregator runs
		w.server.OnChange = func(c fakeapi.Change) {
			if c.After != nil || c.Resource != "podepitaphs" {
				return
			}
			if words := fakeapi.Get[*api.PodLastWords](w.server, "podlastwords", "team", c.Before.GetName()); len(words.OwnerReferences) > 0 {
				t.Errorf("%s is left to the garbage collector", words.Name)
			}
		}
		defer w.lead(2)()
		time.Sleep(time.Minute)
		w.server.Lock()
		w.server.Remove("podepitaphs", &records[4])
		w.server.Unlock()
		time.Sleep(time.Minute)
		if words := w.words(); len(words) != 1 || words[0].Name != records[3].Name {
			t.Errorf("got %+v", words)
		}
	})
}

func TestLastWordsStayWhileTheCacheLacksTheirRecord(t *testing.T) {
	inWorld(t, func(w *world) {
		sweeper := newSweeper(w.store.Client, cache.NewStore(cache.MetaNamespaceKeyFunc))
		w.newPod("team", "job", 1).fail().judge(saying("bye"))
		w.must(sweeper.words.Add(&metav1.PartialObjectMetadata{ObjectMeta: identity(w.words()[0])}))
		w.must(sweeper.sweep(w.t.Context()))
		if len(w.words()) != 1 {
			t.Error("they are gone")
		}
	})
}
