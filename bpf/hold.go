package bpf

import (
	"errors"
	"fmt"
	"os"
	"time"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/rlimit"
	"golang.org/x/sys/unix"

	"epitaph.dev/epitaph/internal/gaspframe"
)

// WakeInterval is the longest that a sender sleeps through a hold. Until then its timer costs an interrupt each time, and
// wakes no process.
const WakeInterval = 10 * time.Millisecond

// Hold keeps a dying kernel's CPU waiting for the last gasp to be sent.
type Hold struct {
	objects holdObjects
	shared  *gaspframe.Shared
	closers closers
}

// StartHold attaches the probes. They hold the CPU for at most the limit.
func StartHold(limit time.Duration) (*Hold, error) {
	h := &Hold{}
	if err := h.start(limit); err != nil {
		return nil, errors.Join(err, h.Close())
	}
	return h, nil
}

func (h *Hold) start(limit time.Duration) (err error) {
	if err := rlimit.RemoveMemlock(); err != nil {
		return err
	}
	err = loadHoldObjects(&h.objects, nil)
	if err != nil {
		return wrapLoadError(err)
	}
	h.closers = append(h.closers, &h.objects)
	h.shared, err = gaspframe.MapShared(h.objects.Shared.FD())
	if err != nil {
		return fmt.Errorf("map the probes' state: %w", err)
	}
	h.closers = append(h.closers, h.shared)
	h.shared.LeftNanos.Store(uint64(limit))

	// In newer kernels panic calls vpanic, and so do others.
	if err := h.closers.probe(h.objects.NotePanic, "vpanic", "panic"); err != nil {
		return err
	}
	// A panic calls one of these two to stop the other CPUs. On x86, smp_send_stop is inline.
	if err := h.closers.probe(h.objects.HoldPanic, "smp_send_stop", "native_stop_other_cpus"); err != nil {
		return err
	}
	// A kernel without kexec lacks these. The first comes earliest, unless crash_kexec_post_notifiers is set.
	for _, hook := range []struct {
		program *ebpf.Program
		name    string
	}{
		{h.objects.HoldPanic, "__crash_kexec"},
		{h.objects.HoldPanic, "crash_smp_send_stop"},
		{h.objects.HoldCrash, "machine_crash_shutdown"},
	} {
		err := h.closers.probe(hook.program, hook.name)
		if err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	return nil
}

// Shared returns the state as a file, for a sender to map.
func (h *Hold) Shared() (*os.File, error) {
	fd, err := unix.FcntlInt(uintptr(h.objects.Shared.FD()), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), "shared"), nil
}

// Timer returns a perf event of one CPU, which becomes readable when the kernel is dying or a test has begun.
func (h *Hold) Timer(cpu int) (*os.File, error) {
	attributes := unix.PerfEventAttr{
		Type:   unix.PERF_TYPE_SOFTWARE,
		Config: unix.PERF_COUNT_SW_CPU_CLOCK,
		Size:   uint32(unsafe.Sizeof(unix.PerfEventAttr{})),
		Sample: uint64(WakeInterval),
		Wakeup: 1,
		Bits:   unix.PerfBitDisabled,
	}
	fd, err := unix.PerfEventOpen(&attributes, -1, cpu, -1, unix.PERF_FLAG_FD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("open a timer on CPU %d: %w", cpu, err)
	}
	attachErr := unix.IoctlSetInt(fd, unix.PERF_EVENT_IOC_SET_BPF, h.objects.WakeSender.FD())
	enableErr := unix.IoctlSetInt(fd, unix.PERF_EVENT_IOC_ENABLE, 0)
	if err := errors.Join(attachErr, enableErr); err != nil {
		return nil, errors.Join(fmt.Errorf("start the timer on CPU %d: %w", cpu, err), unix.Close(fd))
	}
	return os.NewFile(uintptr(fd), "timer"), nil
}

// Test has a kprobe wake the senders, as a panic would. It holds no CPU.
func (h *Hold) Test(token uint64) error {
	var attached closers
	if err := attached.probe(h.objects.BeginTest, "sys_getpgid"); err != nil {
		return err
	}
	h.shared.TestWanted.Store(token)
	_, err := unix.Getpgid(0)
	if err == nil && h.shared.Test.Load() != token {
		err = errors.New("a kprobe did not fire; kernel.ftrace_enabled or debugfs may have switched them off")
	}
	return errors.Join(err, attached.close())
}

// Close detaches the probes.
func (h *Hold) Close() error { return h.closers.close() }
