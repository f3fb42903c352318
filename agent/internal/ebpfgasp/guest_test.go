//go:build guest

package ebpfgasp

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"epitaph.dev/epitaph/agent/internal/guest"
	"epitaph.dev/epitaph/agent/internal/host"
	"epitaph.dev/epitaph/agent/internal/notify"
	"epitaph.dev/epitaph/bpf"
	"epitaph.dev/epitaph/internal/gaspframe"
	"epitaph.dev/epitaph/internal/sources"
	"epitaph.dev/epitaph/internal/wire"
)

func TestMain(m *testing.M) { guest.Main(m) }

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func TestATestWakesASenderAndHoldsNothing(t *testing.T) {
	hold, err := bpf.StartHold(DefaultHold)
	must(t, err)
	defer hold.Close()
	timer, timerErr := hold.Timer(runtime.NumCPU() - 1)
	file, fileErr := hold.Shared()
	must(t, timerErr, fileErr)
	defer timer.Close()
	defer file.Close()
	shared, sharedErr := gaspframe.MapShared(int(file.Fd()))
	_, ringErr := unix.Mmap(int(timer.Fd()), 0, 2*os.Getpagesize(), unix.PROT_READ, unix.MAP_SHARED)
	must(t, sharedErr, ringErr)

	var token uint64
	guest.Eventually(t, func() error {
		token++
		must(t, hold.Test(token))
		if n, err := unix.Poll([]unix.PollFd{{Fd: int32(timer.Fd()), Events: unix.POLLIN}}, 2000); n != 1 {
			return errors.Join(errors.New("the timer has woken nobody"), err)
		}
		return nil
	})
	if shared.Test.Load() != token || shared.Dying.Load() != 0 || shared.Panicking.Load() != 0 {
		t.Errorf("got %+v", shared)
	}

	t.Log("kprobes are switched off")
	guest.Sh(t, "mount -t debugfs none /sys/kernel/debug; echo 0 > /sys/kernel/debug/kprobes/enabled")
	defer guest.Sh(t, "echo 1 > /sys/kernel/debug/kprobes/enabled; umount /sys/kernel/debug")
	if err := hold.Test(token + 1); err == nil {
		t.Error("the test passes where no panic would be held")
	}
}

// reasonOn runs a Manager that has no key until it has looked once.
func reasonOn(t *testing.T, root host.Root) wire.Reason {
	ctx, cancel := context.WithCancel(t.Context())
	m := &Manager{
		Woken: &notify.Signal{},
		Root:  root, Hold: DefaultHold, Source: new(sources.Board).Add("lastgasp"), Needed: func() bool { return true }, OnChange: cancel,
		Aggregators: func() []netip.AddrPort { return []netip.AddrPort{netip.MustParseAddrPort("10.77.0.1:7777")} },
	}
	must(t, m.Run(ctx))
	return m.Status().Reason
}

func TestReasons(t *testing.T) {
	want := wire.ReasonNoKey
	if runtime.NumCPU() == 1 {
		want = wire.ReasonOneCPU
	}
	if got := reasonOn(t, "/"); got != want {
		t.Errorf("with %d CPUs: got %q", runtime.NumCPU(), got)
	}
	if got := reasonOn(t, guest.Container(t)); got != wire.ReasonContainer {
		t.Errorf("in a container: got %q", got)
	}
}
