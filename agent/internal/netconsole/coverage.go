package netconsole

import (
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strconv"
	"time"

	"epitaph.dev/epitaph/agent/internal/coverage"
	"epitaph.dev/epitaph/agent/internal/host"
	"epitaph.dev/epitaph/internal/wire"
)

// confirmWithin is how long netconsole may stay unproven before the eBPF channel is armed.
const confirmWithin = 20 * time.Second

var errNoFlush = coverage.Because(wire.ReasonNoFlush, "this kernel reboots after a panic before it flushes netconsole, as Linux does from 7.0")

// kernel is what decides whether netconsole gets a panic out.
type kernel struct {
	release, consoles, rebootAfter string
	// kdumpFirst says that a crash kernel takes an oops before any panic line.
	kdumpFirst bool
}

func readKernel() kernel {
	return kernel{
		release: host.Setting("/proc/sys/kernel/osrelease"), consoles: host.Setting("/proc/consoles"), rebootAfter: host.Setting("/proc/sys/kernel/panic"),
		kdumpFirst: host.Setting("/sys/kernel/kexec_crash_loaded") == "1" && host.Setting("/sys/module/kernel/parameters/crash_kexec_post_notifiers") != "Y",
	}
}

// A console with the flag N is flushed only by a panic that does not reboot.
var deferredConsole = regexp.MustCompile(`(?m)^netcon\S* +\S+ \([^)]*N`)

// flushes reports whether a panic's lines are sent before the reboot. It also checks the version, since /proc/consoles
// lists netconsole only while a target is enabled.
func (k kernel) flushes() bool {
	var major int
	_, _ = fmt.Sscanf(k.release, "%d.", &major) // without a version, the flag decides
	return k.rebootAfter == "0" || major < 7 && !deferredConsole.MatchString(k.consoles)
}

func (k kernel) risks() (risks []string) {
	if k.kdumpFirst {
		risks = append(risks, wire.RiskKdump)
	}
	if !k.flushes() {
		risks = append(risks, wire.RiskKernel)
	}
	return risks
}

// Status is the channel's state.
type Status struct {
	coverage.Channel
	Risks []string
	// Suffices says that the eBPF channel is not needed: netconsole delivers any panic with its secret, or is still being tested.
	Suffices bool
}

// Status is unproven until the Keeper has run.
func (k *Keeper) Status() Status {
	k.mu.Lock()
	defer k.mu.Unlock()
	switch {
	case k.Off:
		return Status{Channel: coverage.ChannelOf(wire.Netconsole, coverage.Because(wire.ReasonFlag, "--netconsole is off"))}
	case k.status.State == "":
		return Status{Channel: coverage.ChannelOf(wire.Netconsole, coverage.ErrStarting), Suffices: true}
	}
	return k.status
}

// ConfirmTest records that an aggregator has received a test line. It ignores a token that is not netconsole's.
func (k *Keeper) Delivered(aggregator netip.AddrPort, token string) {
	number, err := strconv.ParseUint(token, 10, 64)
	if err != nil {
		return
	}
	k.mu.Lock()
	k.tests.Confirm(aggregator, number, time.Now())
	k.mu.Unlock()
	k.Wake()
}

// setArmed records the enabled targets. One that has changed must be tested again.
func (k *Keeper) setArmed(armed []settings) {
	k.mu.Lock()
	defer k.mu.Unlock()
	var remotes []netip.AddrPort
	for _, s := range armed {
		remotes = append(remotes, s.remote)
		if !slices.Contains(k.armed, s) {
			k.tests.Forget(func(remote netip.AddrPort) bool { return remote == s.remote })
		}
	}
	k.tests.Expect(remotes)
	k.armed = armed
}

// test writes a line if one is due. A write can wait for a slow console, so it holds no lock.
func (k *Keeper) test(now time.Time) {
	k.mu.Lock()
	token, due := k.tests.Due(now)
	k.mu.Unlock()
	if due {
		k.testErr = writeTestLine(token)
	}
}

// writeTestLine uses the mildest level that reaches the consoles, and never one that is broadcast to terminals.
func writeTestLine(token uint64) error {
	var limit int
	if _, err := fmt.Sscan(host.Setting("/proc/sys/kernel/printk"), &limit); err != nil || limit < 3 {
		return errors.New("the console's log level is below 3")
	}
	level := min(limit-1, 6)
	line := fmt.Appendf(nil, "<%d>%s%d\n", level, wire.TestLine, token)
	return os.WriteFile("/dev/kmsg", line, 0)
}

// setStatus takes the failure to arm the targets, if there was one.
func (k *Keeper) assess(failure error, on kernel, now time.Time) {
	k.mu.Lock()
	defer k.mu.Unlock()
	status := Status{Channel: coverage.ChannelOf(wire.Netconsole, k.gap(failure, now))}
	if status.State != wire.Unsupported || status.Reason == wire.ReasonNoFlush {
		status.Risks = on.risks()
	}
	if status.State == wire.Proven || status.Reason == wire.ReasonNoAggregator || k.unprovenSince.IsZero() {
		k.unprovenSince = now
	}
	lacksUserdata := slices.ContainsFunc(k.armed, func(s settings) bool { return s.secret == "" })
	works := status.State != wire.Unsupported && status.Reason != wire.ReasonFailed
	status.Suffices = works && len(status.Risks) == 0 && !lacksUserdata && now.Sub(k.unprovenSince) < confirmWithin
	if len(status.Risks) > 0 && !slices.Equal(status.Risks, k.status.Risks) {
		slog.Info("netconsole may never send this node's last gasp", "risks", status.Risks)
	}
	k.status = status
}

// gap returns why the channel is not proven, or nil.
func (k *Keeper) gap(failure error, now time.Time) error {
	var unconfirmed []netip.AddrPort
	for _, s := range k.armed {
		if !k.tests.Proven(s.remote, now) {
			unconfirmed = append(unconfirmed, s.remote)
		}
	}
	switch {
	case failure != nil || len(unconfirmed) == 0:
		return failure
	case k.testErr != nil:
		return fmt.Errorf("cannot write a test line: %w", k.testErr)
	}
	return coverage.Because(wire.ReasonUnconfirmed,
		"%v has confirmed no test line; a firewall may drop UDP, or a wrong guess may have ended its trust in the source port", unconfirmed)
}
