package digest

import (
	"fmt"
	"testing"
	"time"

	"epitaph.dev/epitaph/notifier/internal/notice"
)

func TestAHungReplicaDelaysNoAlert(t *testing.T) {
	playWith(t, alertmanager, []time.Duration{hung, 10 * time.Millisecond}, func(w *world) {
		w.storm("open", 20)
		time.Sleep(10 * time.Minute)
		w.storm("batch", 100)
		w.demandPrompt("batch", "last", 35*time.Second)
		time.Sleep(30 * time.Minute)
		for i := range 20 {
			w.demandRepeats("open", fmt.Sprint("job-", i), 1, 62*time.Second)
		}
		if w.metric("messages_total", "1", "failed") == 0 || w.metric("retrying", "1") != 121 ||
			w.metric("messages_total", "2", "failed") != 0 || w.metric("retrying", "2") != 0 || w.metric("waiting") != 0 {
			t.Error("the metrics do not tell the replicas apart")
		}

		w.do(func() { w.delays[0] = 0 })
		time.Sleep(80 * time.Second)
		w.demandRepeats("batch", "last", 0, 62*time.Second)
		if got := w.metric("retrying"); got != 0 {
			t.Errorf("%d are still retried", got)
		}
	})
}

func TestASlowReplicaKeepsUpInBatches(t *testing.T) {
	playWith(t, alertmanager, []time.Duration{10 * time.Second}, func(w *world) {
		w.storm("batch", 300)
		time.Sleep(30 * time.Minute)
		for i := range 300 {
			w.demandRepeats("batch", fmt.Sprint("job-", i), 0, 2*time.Minute)
		}
	})
}

func TestReplicasComeAndGo(t *testing.T) {
	playWith(t, alertmanager, []time.Duration{0, hung}, func(w *world) {
		w.demandPrompt("batch", "export", 2*time.Minute)
		w.do(func() { w.delays = []time.Duration{0} })
		time.Sleep(time.Minute)
		if got := w.metric("retrying"); got != 0 {
			t.Errorf("%d are retried on a replica that is gone", got)
		}
		w.do(func() { w.delays = []time.Duration{0, 0, 0} })
		time.Sleep(time.Minute)
		for replica := range 3 {
			w.demandRepeats("batch", "export", replica, 62*time.Second)
		}
	})
}

func TestADeathDuringARequestIsStillNews(t *testing.T) {
	playWith(t, webhook, []time.Duration{10 * time.Second}, func(w *world) {
		w.die("export", "first")
		time.Sleep(35 * time.Second)
		w.die("export", "second")
		w.demand(2*time.Hour, "export:1/1 export:1/2")
	})
}

func TestAStopWaitsForTheAnswer(t *testing.T) {
	playWith(t, webhook, []time.Duration{10 * time.Second}, func(w *world) {
		w.die("export", "pod")
		time.Sleep(35 * time.Second)
		w.stop()
		w.start()
		w.demand(time.Hour, "export:1/1")
	})
}

func TestASlowAPIServerDelaysNoMessage(t *testing.T) {
	play(t, func(w *world) {
		w.do(func() { w.slowStore = true })
		for i := range 10 {
			w.demandPrompt("batch", fmt.Sprint(i), 33*time.Second)
		}
		w.do(func() { w.slowStore = false })
		time.Sleep(time.Minute)
		w.kill()
		w.start()
		time.Sleep(time.Minute)
		if got := w.told(); got != 10 {
			t.Errorf("told of %d deaths", got)
		}
	})
}

func TestMessagesThatAlwaysFailDelayNobody(t *testing.T) {
	for name, err := range map[string]error{"rejected": ErrRejected, "failed": errDown} {
		t.Run(name, func(t *testing.T) {
			playWithEach(t, 10*time.Millisecond, func(w *world) {
				w.answerWith(func(m notice.Message) error {
					if m.Namespace == "bad" && m.OwnerName != "good" {
						return err
					}
					return nil
				})
				w.storm("bad", 800)
				time.Sleep(20 * time.Minute)
				w.demandPrompt("other", "first", 35*time.Second)
				w.demandPrompt("bad", "good", 35*time.Second)
				w.demandPrompt("other", "second", 35*time.Second)
			})
		})
	}
}

func TestABatchThatAnotherNamespaceSpoilsIsSplit(t *testing.T) {
	for _, err := range []error{ErrRejected, errDown} {
		playWith(t, alertmanager, []time.Duration{0}, func(w *world) {
			w.answerWith(failing("bad", err))
			w.storm("bad", 10)
			w.demandPrompt("good", "export", 35*time.Second)
			time.Sleep(10 * time.Minute)
			w.demandRepeats("good", "export", 0, 62*time.Second)
		})
	}
}

func TestRejectedMessagesAreGivenUpAndCounted(t *testing.T) {
	playWithEach(t, 0, func(w *world) {
		w.answerWith(failing("bad", ErrRejected))
		w.storm("bad", 10)
		w.storm("good", 10)
		time.Sleep(time.Minute)
		if got := newsIn(w.of("good", "")); got != 10 {
			w.Errorf("told of %d deaths", got)
		}
		time.Sleep(5 * time.Minute)
		w.demandPrompt("good", "later", 3*time.Minute)
		failed := w.metric("messages_total", "failed")
		time.Sleep(30 * time.Minute)
		if w.told() != 11 || w.metric("messages_total", "rejected") != 10 || w.metric("messages_total", "failed") != failed ||
			w.metric("waiting") != 0 || w.metric("retrying") != 0 {
			w.Errorf("told of %d deaths, and gave up %d", w.told(), w.metric("messages_total", "rejected"))
		}

		w.answerWith(nil)
		w.dieIn("bad", "job-0", "further news")
		time.Sleep(time.Hour)
		if got := newsIn(w.of("bad", "")); got != 1 {
			w.Errorf("told of %d deaths", got)
		}
	})
}

func TestAWrongCredentialLosesNothing(t *testing.T) {
	playWithEach(t, 0, func(w *world) {
		w.demandPrompt("before", "export", time.Minute)
		w.answerWith(func(notice.Message) error { return ErrRejected })
		w.storm("a", 10)
		w.storm("b", 10)
		time.Sleep(3 * time.Hour)
		if len(w.requests) > 3*200 {
			w.Errorf("it made %d requests", len(w.requests))
		}
		w.answerWith(nil)
		time.Sleep(2 * time.Minute)
		if w.told() != 21 || w.metric("messages_total", "rejected") != 0 {
			w.Errorf("told of %d deaths", w.told())
		}
	})
}

func TestADroppedMessageIsCountedAndNotSentAgain(t *testing.T) {
	play(t, func(w *world) {
		w.answerWith(failing("batch", ErrDropped))
		w.die("export", "pod")
		w.demand(time.Hour, "")
		if len(w.requests) != 1 || w.metric("messages_total", "rejected") != 1 || w.metric("messages_total") != 1 {
			t.Errorf("it made %d requests", len(w.requests))
		}
	})
}

func TestABusyReceiverGetsNoRequestOfAnyNamespace(t *testing.T) {
	for wait, most := range map[time.Duration]int{10 * time.Minute: 1, 0: 15} {
		play(t, func(w *world) {
			w.answerWith(func(notice.Message) error { return &BusyError{For: wait, Err: errDown} })
			for i := range 50 {
				w.storm(fmt.Sprint("team-", i), 1)
			}
			time.Sleep(10 * time.Minute)
			w.do(func() {
				if len(w.requests) > most {
					t.Errorf("it made %d requests", len(w.requests))
				}
			})
			w.answerWith(nil)
			time.Sleep(65 * time.Second)
			if got := w.told(); got != 50 {
				t.Errorf("told of %d deaths", got)
			}
		})
	}
}
