package ebpfgasp

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"epitaph.dev/epitaph/agent/internal/coverage"
	"epitaph.dev/epitaph/agent/internal/notify"
	"epitaph.dev/epitaph/bpf"
	"epitaph.dev/epitaph/internal/wire"
)

func TestAFailedLoadIsRetriedUnlessItIsUnsupported(t *testing.T) {
	for _, test := range []struct {
		failure                 error
		firstReason, lastReason wire.Reason
		wantLoads               int
	}{
		{errors.New("cannot allocate memory"), wire.ReasonFailed, "", 2},
		{bpf.ErrLockdown, wire.ReasonLockdown, wire.ReasonLockdown, 1},
		{bpf.ErrUnsupported, wire.ReasonNoProbes, wire.ReasonNoProbes, 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			loads := 0
			m := &Manager{Woken: &notify.Signal{}, load: func(time.Duration) (*bpf.Hold, error) {
				loads++
				if loads == 1 {
					return nil, test.failure
				}
				return &bpf.Hold{}, nil
			}}
			for range 2 {
				if got := coverage.ChannelOf(wire.EBPF, m.attach()); got.Reason != test.firstReason || loads != 1 {
					t.Errorf("%v: got %+v after %d loads, before the delay", test.failure, got, loads)
				}
			}
			for range 2 {
				time.Sleep(time.Hour)
				if got := coverage.ChannelOf(wire.EBPF, m.attach()); got.Reason != test.lastReason || loads != test.wantLoads {
					t.Errorf("%v: got %+v after %d loads", test.failure, got, loads)
				}
			}
		})
	}
}
