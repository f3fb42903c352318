package eviction

import (
	"context"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"epitaph.dev/epitaph/internal/sources"
	"epitaph.dev/epitaph/internal/watchdog"
)

func TestASilentKubeletIsNotAStuckLoopButAHungSampleIs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dog, ctx := watchdog.New(t.Context())
		hangAt := time.Now().Add(time.Hour)
		var board sources.Board
		m := &Monitor{
			SignalsSource:   board.Add("signals"),
			ThresholdSource: board.Add("thresholds"),
			Config: func(ctx context.Context) (KubeletConfig, error) {
				<-ctx.Done()
				return KubeletConfig{}, ctx.Err()
			},
			Observe: func() (map[string]Observation, error) {
				if time.Now().After(hangAt) {
					<-ctx.Done()
				}
				return nil, nil
			},
		}
		var running sync.WaitGroup
		running.Go(func() {
			if err := m.Run(ctx); err != nil {
				t.Error(err)
			}
		})
		t.Cleanup(running.Wait)

		time.Sleep(time.Hour)
		if err, state := dog.Check(), board.All()["thresholds"].State; err != nil || state != sources.Degraded {
			t.Errorf("with a silent kubelet, got %v and the state %s", err, state)
		}
		time.Sleep(2 * watchdog.Grace)
		if err := dog.Check(); err == nil || !strings.Contains(err.Error(), `"signals"`) {
			t.Errorf("with a hung sample, got %v", err)
		}
	})
}
