package diskusage

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"epitaph.dev/epitaph/bpf"
)

// programs is a *bpf.Marks, or a test's fake.
type programs interface {
	Watch(at bpf.Location, filesystem *unix.Statfs_t, folder uint32) error
	Unwatch(at bpf.Location, folder uint32)
	Take() (map[uint32]bpf.Changes, error)
	Close() error
}

// ensureLoaded loads the programs if they are missing and a try is due. Each folder moves to eBPF with its next walk.
func (l *Ledger) ensureLoaded() {
	if l.marks != nil || !l.retry.Due() {
		return
	}
	marks, err := l.loadPrograms()
	if err != nil {
		l.fallBack(err)
		return
	}
	l.marks = marks
	l.retry.Loaded()
}

func (l *Ledger) loadPrograms() (programs, error) {
	switch {
	case l.NoEBPF:
		return nil, fmt.Errorf("eBPF is switched off: %w", errors.ErrUnsupported)
	case l.load != nil:
		return l.load()
	}
	return bpf.WatchFiles()
}

// fallBack leaves every folder to walks until the programs are loaded again.
func (l *Ledger) fallBack(why error) {
	for _, f := range l.folders {
		l.unwatch(f, why)
	}
	l.unload()
	l.activeFiles = 0
	l.whyNoMarks = why
	l.retry.Failed(why)
	l.Source.Fail(fmt.Errorf("every folder is walked: %w", why))
}

func (l *Ledger) unload() {
	if l.marks != nil {
		_ = l.marks.Close() // closing the files detaches the programs in any case
		l.marks = nil
	}
}

// takeMarks applies the changes that eBPF has seen, and sets the source's state. It returns false if it had nothing to do.
func (l *Ledger) takeMarks(now time.Time, slow bool) bool {
	if l.marks == nil {
		return false
	}
	changes, err := l.marks.Take()
	if err != nil {
		l.fallBack(err)
		return true
	}
	if len(changes) == 0 && l.activeFiles == 0 && !slow {
		return false
	}
	var activeFiles int
	var problem error
	for _, f := range l.folders {
		if f.watched {
			l.applyMarks(f, changes[f.id], now)
		}
		activeFiles += len(f.active)
		driverFailed := !f.watched && errors.Is(f.whyWalked, bpf.ErrDriver)
		if driverFailed || errors.Is(f.whyWalked, errors.ErrUnsupported) {
			problem = fmt.Errorf("some folders are walked: %w", f.whyWalked)
		}
	}
	l.activeFiles = activeFiles
	if problem != nil {
		l.Source.Fail(problem)
	} else {
		l.Source.OK("")
	}
	return true
}
