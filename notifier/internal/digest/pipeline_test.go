package digest

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"epitaph.dev/epitaph/notifier/internal/notice"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

func TestAStormIsOneMessage(t *testing.T) {
	play(t, func(w *world) {
		w.die("other", "only")
		for i := range 3000 {
			w.die("export", fmt.Sprint(i))
			time.Sleep(30 * time.Millisecond)
		}
		w.demand(3*time.Hour, "other:1/1 export:3000/3000")
	})
}

func TestACrashLoopGetsSpacedReminders(t *testing.T) {
	play(t, func(w *world) {
		for run := range 30 {
			w.die("loop", "pod", func(v *epitaphv1.PodVerdict) { v.Restart, v.Run = true, fmt.Sprint(run) })
			time.Sleep(5 * time.Minute)
		}
		w.demand(5*time.Hour, "loop:1/1 loop:12/13 loop:12/25 loop:5/30")
		w.die("loop", "later")
		w.demand(time.Minute, "loop:1/1 loop:12/13 loop:12/25 loop:5/30 loop:1/1")
	})
}

func TestWhatIsNoNewDeath(t *testing.T) {
	play(t, func(w *world) {
		w.die("done", "routine", func(v *epitaphv1.PodVerdict) { v.Routine = true })
		w.die("old", "from before the install", func(v *epitaphv1.PodVerdict) { v.Ended = timestamppb.New(time.Now().Add(-time.Hour)) })
		w.failOver()
		time.Sleep(5 * time.Second)
		w.die("export", "pod")
		w.die("export", "pod", func(v *epitaphv1.PodVerdict) { v.Reason = "In better words." })
		w.demand(time.Minute, "export:1/1")
		if w.got[0].Reason != "In better words." {
			t.Errorf("got %q", w.got[0].Reason)
		}
		w.failOver()
		w.demand(3*time.Hour, "export:1/1")
	})
}

func TestARestartLosesAndRepeatsNothing(t *testing.T) {
	for name, end := range map[string]func(*world){"a stop": func(w *world) { w.stop() }, "a kill": (*world).kill} {
		t.Run(name, func(t *testing.T) {
			play(t, func(w *world) {
				w.die("told", "pod")
				w.demand(time.Minute, "told:1/1")
				w.die("waiting", "pod")
				time.Sleep(5 * time.Second)
				end(w)
				time.Sleep(2 * time.Hour)
				w.die("meanwhile", "pod")
				w.failOver()
				w.start()
				time.Sleep(3 * time.Hour)
				if len(w.got) != 3 || w.told() != 3 {
					w.demand(0, "one message for each")
				}
			})
		})
	}
}

func TestALongOutageLosesNothingAndStaysBounded(t *testing.T) {
	play(t, func(w *world) {
		w.do(func() { w.answer = func(notice.Message) error { return errDown } })
		for i := range 1000 { // ten times what the book holds
			w.die(fmt.Sprint(i), "pod")
		}
		time.Sleep(time.Hour)
		w.failOver()
		time.Sleep(time.Hour)
		w.do(func() { w.answer = nil })
		time.Sleep(time.Hour)
		if summedUp := w.metric("summed_up_total"); w.told() != 1000 || len(w.got) != 1000-summedUp+1 || len(w.got) < 90 {
			t.Errorf("got %d messages of %d deaths, with %d in the summary", len(w.got), w.told(), summedUp)
		}
	})
}

func TestARejectedMessageIsGivenUpOnlyIfOthersPass(t *testing.T) {
	play(t, func(w *world) {
		w.do(func() { w.answer = func(notice.Message) error { return ErrRejected } })
		w.die("good", "pod")
		w.die("poison", "pod")
		w.demand(time.Hour, "")
		tries := 0
		w.do(func() {
			w.answer = func(m notice.Message) error {
				if m.OwnerName == "good" {
					return nil
				}
				tries++
				return ErrRejected
			}
		})
		w.demand(time.Hour, "good:1/1")
		if tries == 0 || tries > 3 {
			t.Errorf("it tried %d times more", tries)
		}
	})
}

func TestAnAlertIsRepeatedWhileItsTopicIsOpen(t *testing.T) {
	play(t, func(w *world) {
		w.stop()
		w.pace = Pace{Wait: time.Second, Reminder: 3 * time.Minute, Needs: Needs{Repeat: time.Minute}}
		w.start()
		w.die("export", "first")
		time.Sleep(30 * time.Second)
		w.die("export", "second")
		w.demand(time.Hour, "export:1/1 export:1/2 export:0/2 export:0/2")
	})
}

func TestEveryDeathIsToldOnceWhateverFails(t *testing.T) {
	for seed := range uint64(50) {
		play(t, func(w *world) {
			random := rand.New(rand.NewPCG(seed, 0))
			deaths := 0
			for range 40 {
				switch random.IntN(8) {
				case 0:
					w.kill()
					w.start()
				case 1:
					w.failOver()
				case 2:
					w.do(func() { w.answer = func(notice.Message) error { return errDown } })
				case 3:
					w.do(func() { w.answer = nil })
				default:
					deaths++
					w.die(fmt.Sprint(random.IntN(4)), fmt.Sprint(deaths))
				}
				time.Sleep(time.Duration(random.IntN(40)) * time.Second)
			}
			w.do(func() { w.answer = nil })
			time.Sleep(70 * time.Minute)
			if got := w.told(); got != deaths {
				t.Errorf("seed %d: told of %d deaths, of %d", seed, got, deaths)
			}
		})
	}
}
