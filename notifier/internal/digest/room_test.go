package digest

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"epitaph.dev/epitaph/notifier/internal/notice"
)

func TestOneNamespacesStormDelaysNoOther(t *testing.T) {
	playWithEach(t, time.Second, func(w *world) {
		w.storm("storm", 5400) // 90 minutes' worth
		w.demandPrompt("quiet", "behind", 70*time.Second)
		w.demandPrompt("quiet", "later", 35*time.Second)
		time.Sleep(20 * time.Minute)
		if got := newsIn(w.of("storm", "")); got != 5400 {
			w.Errorf("told of %d deaths", got)
		}
	})
}

func TestAStormLeavesAnothersAlertOpen(t *testing.T) {
	playWith(t, alertmanager, []time.Duration{10 * time.Millisecond}, func(w *world) {
		w.storm("quiet", 20)
		time.Sleep(5 * time.Minute)
		w.storm("storm", 2000)
		time.Sleep(30 * time.Minute)
		for i := range 20 {
			w.demandRepeats("quiet", fmt.Sprint("job-", i), 0, 62*time.Second)
		}
	})
}

func TestAStormLeavesAnothersCountAndPace(t *testing.T) {
	play(t, func(w *world) {
		w.demandPrompt("quiet", "told", time.Minute)
		w.demandPrompt("quiet", "loop", time.Minute)
		w.dieIn("quiet", "loop", "second")
		w.storm("storm", 2000)
		time.Sleep(5 * time.Minute)
		w.dieIn("quiet", "told", "second")
		time.Sleep(50 * time.Minute)
		if got := w.of("quiet", ""); len(got) != 2 {
			t.Errorf("got %d messages within the hour", len(got))
		}
		time.Sleep(10 * time.Minute)
		if got := w.of("quiet", ""); len(got) != 4 || got[2].Count != 2 || got[3].Count != 2 {
			t.Errorf("got %d messages", len(got))
		}
	})
}

func TestAStormMakesNoOthersDeathCountTwice(t *testing.T) {
	play(t, func(w *world) {
		w.demandPrompt("quiet", "export", time.Minute)
		for i := range 30_000 {
			w.dieIn("storm", "export", fmt.Sprint(i), usualLength)
		}
		time.Sleep(time.Minute)
		w.stop()
		w.do(func() { w.events = w.events[:1] }) // the storm's records have been trimmed
		w.failOver()
		w.start()
		time.Sleep(2 * time.Hour)
		if got := newsIn(w.of("quiet", "")); got != 1 {
			t.Errorf("told of %d deaths", got)
		}
	})
}

func TestAPodWithAnothersUIDAndOwnerHidesNoDeath(t *testing.T) {
	play(t, func(w *world) {
		w.dieIn("impostor", "export", "pod")
		w.dieIn("batch", "export", "pod")
		w.demand(time.Minute, "export:1/1 export:1/1")
	})
}

func TestAChatGetsAStormSummedUp(t *testing.T) {
	for owners, want := range map[int]int{20: 20, 21: 21, 5000: 21} {
		playWith(t, slack, []time.Duration{0}, func(w *world) {
			w.storm("storm", owners)
			time.Sleep(11 * time.Minute)
			got := w.of("storm", "")
			if last := got[len(got)-1]; len(got) != want || newsIn(got) != owners || last.IsSummary() != (owners > 20) {
				t.Errorf("%d owners: got %d messages, the last being %q", owners, len(got), last.Title())
			}
			if got := w.metric("summed_up_total"); got != owners-20 {
				t.Errorf("counted %d", got)
			}
			w.demandPrompt("storm", "after it", 35*time.Second)
		})
	}
}

func TestAQuickReceiverGetsAMessageForEachOwner(t *testing.T) {
	for _, needs := range []Needs{webhook, alertmanager} {
		playWith(t, needs, []time.Duration{5 * time.Millisecond}, func(w *world) {
			w.storm("storm", 2000)
			time.Sleep(2 * time.Minute)
			if w.told() != 2000 || w.metric("summed_up_total") != 0 {
				t.Errorf("told of %d deaths, with %d in a summary", w.told(), w.metric("summed_up_total"))
			}
		})
	}
}

func TestMoreNamespacesThanTheBookHolds(t *testing.T) {
	play(t, func(w *world) {
		w.answerWith(func(m notice.Message) error {
			if m.Namespace != "quiet" {
				return errDown
			}
			return nil
		})
		for i := range 2000 {
			w.storm(fmt.Sprint("team-", i), 1)
		}
		w.demandPrompt("quiet", "export", 70*time.Second)
		w.answerWith(nil)
		time.Sleep(5 * time.Minute)
		if got := w.told(); got != 2001 || len(w.of("", "")) != 1 {
			t.Errorf("told of %d deaths, with %d messages for the cluster", got, len(w.of("", "")))
		}
	})
}

func TestStormsAndOutagesLoseAndRepeatNoDeath(t *testing.T) {
	for seed := range uint64(6) {
		random := rand.New(rand.NewPCG(seed, 0))
		playWith(t, []Needs{webhook, slack, alertmanager}[seed%3], []time.Duration{0}, func(w *world) {
			deaths := map[string]int{}
			for step := range 25 {
				switch random.IntN(8) {
				case 0:
					w.stop()
					w.start()
				case 1:
					w.failOver()
				case 2:
					w.answerWith(func(notice.Message) error { return errDown })
				case 3:
					w.answerWith(nil)
				case 4:
					w.do(func() { w.delays[0] = []time.Duration{0, time.Second, hung}[random.IntN(3)] })
				default:
					namespace := fmt.Sprint("team-", random.IntN(3))
					for i := range random.IntN(100) {
						w.dieIn(namespace, fmt.Sprint(random.IntN(200)), fmt.Sprint(step, "-", i))
						deaths[namespace]++
					}
				}
				time.Sleep(time.Duration(random.IntN(40)) * time.Second)
			}
			w.do(func() { w.answer, w.delays[0] = nil, 0 })
			time.Sleep(70 * time.Minute)
			for namespace, want := range deaths {
				got := w.of(namespace, "")
				if newsIn(got) != want || slices.ContainsFunc(got, func(d delivery) bool { return d.IsSummary() && d.Codes["Crashed"] != d.Count }) {
					t.Errorf("seed %d: told of %d deaths in %s, of %d", seed, newsIn(got), namespace, want)
				}
			}
		})
	}
}
