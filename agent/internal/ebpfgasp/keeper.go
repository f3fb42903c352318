// Package ebpfgasp gets a panic's message out without netconsole. Kprobes hold the dying CPU for a moment, while a sender
// process on another CPU sends signed frames to the aggregators. The package keeps both running, and tests that they deliver.
package ebpfgasp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"epitaph.dev/epitaph/agent/internal/coverage"
	"epitaph.dev/epitaph/agent/internal/host"
	"epitaph.dev/epitaph/agent/internal/notify"
	"epitaph.dev/epitaph/bpf"
	"epitaph.dev/epitaph/internal/gaspframe"
	"epitaph.dev/epitaph/internal/sources"
	"epitaph.dev/epitaph/internal/watchdog"
	"epitaph.dev/epitaph/internal/wire"
)

// DefaultHold leaves a sender about half of the hold to send in, since its timer may take bpf.WakeInterval to wake it.
const DefaultHold = 500 * time.Millisecond

const (
	// checkInterval is how long a changed route or cpuset can go unnoticed. retryInterval is for a channel that is unproven.
	checkInterval, retryInterval = 30 * time.Second, 2 * time.Second
)

var (
	errNotNeeded = coverage.Because(wire.ReasonNotNeeded, "netconsole suffices")
	errNoKey     = coverage.Because(wire.ReasonNoKey, "no aggregator has given this boot's key; none is connected, or they are older than the agent")
)

// Keeper owns the probes and the senders. They end with the agent.
type Keeper struct {
	Node, BootID string
	Root         host.Root
	Sender       string // the program
	Hold         time.Duration
	Aggregators  func() []netip.AddrPort
	// Off disables the channel. Source may then be unset.
	Off    bool
	Needed func() bool
	Source sources.Source
	// OnChange is called whenever the status may have changed.
	Checked func()

	wake notify.Signal
	// These belong to Run.
	hold    *bpf.Hold
	holdErr error // why the last load failed
	retry   bpf.Retry
	load    func(time.Duration) (*bpf.Hold, error) // nil except in tests
	links   links
	senders *senders
	testErr error

	mu     sync.Mutex
	key    []byte
	tests  coverage.Tests[path]
	status coverage.Channel
}

// path is one sender's link to one aggregator.
type path struct {
	aggregator netip.AddrPort
	cpu        int
	transport  string
}

// Status is unproven until the Keeper has run.
func (k *Keeper) Status() coverage.Channel {
	k.mu.Lock()
	defer k.mu.Unlock()
	switch {
	case k.Off:
		return coverage.ChannelOf(wire.EBPF, coverage.Because(wire.ReasonFlag, "--ebpf or --ebpf-last-gasp is off"))
	case k.status.State == "":
		return coverage.ChannelOf(wire.EBPF, coverage.ErrStarting)
	}
	return k.status
}

// SetKey takes the signing key from an aggregator that has connected, and so can confirm a test. The key may be nil.
func (k *Keeper) Welcomed(key []byte) {
	k.mu.Lock()
	if len(key) == gaspframe.KeyBytes {
		k.key = key
	}
	k.tests.Hurry()
	k.mu.Unlock()
	k.Wake()
}

// ConfirmTest records that an aggregator has received a test. It ignores a text that no sender wrote.
func (k *Keeper) Delivered(aggregator netip.AddrPort, text string) {
	var token uint64
	by := path{aggregator: aggregator}
	if _, err := fmt.Sscanf(text, "%d %d %s", &token, &by.cpu, &by.transport); err != nil {
		return
	}
	k.mu.Lock()
	k.tests.Confirm(by, token, time.Now())
	k.mu.Unlock()
	k.Wake()
}

// Wake makes Run check the aggregators again, and whether the channel is needed.
func (k *Keeper) Wake() { k.wake.Notify() }

// Run keeps the channel armed while it is needed, until the context ends.
func (k *Keeper) Run(ctx context.Context) error {
	if k.Off {
		return nil
	}
	if err := coverage.CheckOwnKernel(k.Root); err != nil {
		k.report(err)
		return nil
	}
	defer k.disarm()
	for {
		woken := k.wake.Next()
		// The turn's waits are bounded by dialTimeout and startTimeout, which add up to less than the watchdog's grace.
		done := watchdog.Turn(ctx, "lastgasp")
		err := k.reconcile(ctx)
		k.report(err)
		done()
		pause := checkInterval
		if k.Status().State == wire.Unproven {
			pause = retryInterval
		}
		select {
		case <-ctx.Done():
			return nil
		case <-woken:
		case <-time.After(pause):
		}
	}
}

// reconcile returns nil once the senders run as they should.
func (k *Keeper) reconcile(ctx context.Context) error {
	if !k.Needed() {
		k.disarm()
		return errNotNeeded
	}
	cpus, err := chooseCPUs()
	if err != nil {
		k.disarm()
		return err
	}
	aggregators := k.Aggregators()
	linkErr := k.links.update(ctx, aggregators, k.needsTCP, k.Wake)
	if errors.Is(linkErr, coverage.ErrLocal) {
		k.disarm()
		return linkErr
	}
	if err := k.attach(); err != nil {
		k.disarm()
		return err
	}
	k.mu.Lock()
	key := k.key
	k.mu.Unlock()
	if len(k.links) == 0 {
		return linkErr
	}
	if key == nil {
		return errNoKey
	}
	if err := k.runSenders(setup{cpus, key, slices.Clone(k.links)}); err != nil {
		return err
	}
	k.test()
	return linkErr
}

// attach loads the probes if they are missing. Until a retry is due, it repeats the last failure.
func (k *Keeper) attach() error {
	if k.hold != nil {
		return nil
	}
	if !k.retry.Due() {
		return k.holdErr
	}
	load := bpf.StartHold
	if k.load != nil {
		load = k.load
	}
	hold, err := load(k.Hold)
	if err == nil {
		k.hold = hold
		k.retry.Loaded()
		return nil
	}
	k.retry.Failed(err)
	switch {
	case errors.Is(err, bpf.ErrLockdown):
		err = coverage.Because(wire.ReasonLockdown, "%v", err)
	case errors.Is(err, bpf.ErrUnsupported):
		err = coverage.Because(wire.ReasonNoProbes, "%v", err)
	}
	k.holdErr = err
	return err
}

// runSenders starts new ones before it stops the old, so that a change leaves no gap.
func (k *Keeper) runSenders(wanted setup) error {
	old := k.senders
	if old != nil && old.serves(wanted) {
		return nil
	}
	started, err := k.startSenders(wanted)
	if err != nil {
		return err
	}
	k.senders = started
	k.mu.Lock()
	k.tests.Forget(func(p path) bool { return old == nil || !old.keeps(p, wanted) })
	k.mu.Unlock()
	old.stop()
	return nil
}

// test sends a test message if one is due.
func (k *Keeper) test() {
	var paths []path
	for _, l := range k.links {
		for _, cpu := range k.senders.cpus {
			paths = append(paths, path{l.aggregator, cpu, l.transport})
		}
	}
	k.mu.Lock()
	k.tests.Expect(paths)
	token, due := k.tests.Due(time.Now())
	k.mu.Unlock()
	if due {
		k.testErr = k.hold.Test(token)
		for _, l := range k.links {
			l.firstTested = cmp.Or(l.firstTested, time.Now())
		}
	}
}

// proven reports whether both senders have reached an aggregator by a transport.
func (k *Keeper) proven(aggregator netip.AddrPort, transport string) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.senders == nil {
		return false
	}
	for _, cpu := range k.senders.cpus {
		if !k.tests.Proven(path{aggregator, cpu, transport}, time.Now()) {
			return false
		}
	}
	return true
}

// needsTCP is true once UDP has stayed unconfirmed for retryInterval. It waits because each connection costs the aggregator memory.
func (k *Keeper) needsTCP(udp *link) bool {
	return !udp.firstTested.IsZero() && time.Since(udp.firstTested) >= retryInterval && !k.proven(udp.aggregator, gaspframe.UDP)
}

// confirmed describes the links that are proven, or returns why there is an aggregator without one.
func (k *Keeper) confirmed() (detail string, err error) {
	var proven []string
	var unconfirmed []netip.AddrPort
	for _, l := range k.links {
		switch {
		case k.proven(l.aggregator, l.transport):
			proven = append(proven, fmt.Sprintf("%s by %s", l.aggregator, strings.ToUpper(l.transport)))
		case l.transport == gaspframe.UDP && !k.proven(l.aggregator, gaspframe.TCP):
			unconfirmed = append(unconfirmed, l.aggregator)
		}
	}
	switch {
	case len(unconfirmed) == 0:
		return fmt.Sprintf("from CPUs %v to %s", k.senders.cpus, strings.Join(proven, " and ")), nil
	case k.testErr != nil:
		return "", fmt.Errorf("cannot begin a test: %w", k.testErr)
	}
	return "", coverage.Because(wire.ReasonUnconfirmed, "%v has confirmed no test; a firewall may drop both UDP and TCP to that port", unconfirmed)
}

func (k *Keeper) report(failure error) {
	var detail string
	if failure == nil {
		detail, failure = k.confirmed()
	}
	switch {
	case failure == nil:
		k.Source.OK(detail)
	case errors.Is(failure, errNotNeeded):
		k.Source.OK("not armed, since netconsole suffices")
	default:
		k.Source.Fail(failure)
	}
	k.mu.Lock()
	k.status = coverage.ChannelOf(wire.EBPF, failure)
	k.mu.Unlock()
	k.Checked()
}

// disarm ends the hold first, so that no panic waits for a sender that has gone.
func (k *Keeper) disarm() {
	if k.hold != nil {
		_ = k.hold.Close() // closing the files detaches the probes in any case
	}
	k.senders.stop()
	k.links.closeAll()
	k.hold, k.senders = nil, nil
}
