package watchdog

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestATurnThatNeverEndsIsStuck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dog, ctx := New(t.Context())
		done := Turn(ctx, "exits")
		time.Sleep(Grace)
		if err := dog.Check(); err != nil {
			t.Errorf("a slow turn counts as stuck: %v", err)
		}
		time.Sleep(time.Second)
		if err := dog.Check(); err == nil || !strings.Contains(err.Error(), `"exits"`) {
			t.Errorf("got %v", err)
		}
		done()
		time.Sleep(time.Hour)
		if err := dog.Check(); err != nil {
			t.Errorf("an idle loop counts as stuck: %v", err)
		}
	})
}

func TestATurnIsNotStuckWhileItWaitsForItsDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dog, ctx := New(t.Context())
		ctx, done := TurnWithTimeout(ctx, "verdicts", time.Hour)
		defer done()
		<-ctx.Done()
		if err := dog.Check(); err != nil {
			t.Error(err)
		}
		time.Sleep(Grace + time.Second)
		if dog.Check() == nil {
			t.Error("a turn that ignores its deadline does not count as stuck")
		}
	})
}
