// Package diskusage knows the allocated bytes and inodes of the folders in which pods store files.
//
// A walk gives each folder its first total. On ext4 and XFS, eBPF then marks each inode that is about to change, with
// its size until then. Only marked inodes are statted again, and the total moves by the difference. On other
// filesystems, and without eBPF, the walk repeats.
package diskusage

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"epitaph.dev/epitaph/agent/internal/diskusage/walk"
	"epitaph.dev/epitaph/agent/internal/host"
	"epitaph.dev/epitaph/bpf"
	"epitaph.dev/epitaph/internal/sources"
	"epitaph.dev/epitaph/internal/timers"
	"epitaph.dev/epitaph/internal/watchdog"
)

const (
	tickInterval = 250 * time.Millisecond
	// quietTicks is how often a ledger with nothing to follow looks for marks. A crossed limit must show within a second.
	quietTicks = 2
	// slowTicks is how often the folders are listed, filesystems measured, and deleted files looked at.
	slowTicks = 4
	// reportTicks is how often a Report is made while nothing changes.
	reportTicks = 40
)

// Ledger measures the folders that Folders names, which also bounds their number.
type Ledger struct {
	Root    host.Root
	Folders func() []Folder
	Limiter *rate.Limiter
	// Changed, if set, is called with each new Report. It must not wait.
	Changed func()
	Source  sources.Source
	NoEBPF  bool

	load       func() (programs, error) // nil except in tests
	marks      programs                 // nil without eBPF
	whyNoMarks error
	retry      bpf.Retry
	report     atomic.Pointer[Report]
	walks      sync.WaitGroup
	auditNow   atomic.Bool

	// The rest belongs to Run's goroutine.
	tick        tick
	lastID      uint32
	folders     []*folder
	activeFiles int // in all folders
	// everyTick says that a folder is being walked or looked for. Without that or a mark, only the slow ticks have work.
	everyTick bool
	// settled says that only a mark can change a folder, so that slow ticks have no work either until a report is due.
	settled bool
	space   map[uint64]host.Filesystem // by device
	audits  Audits
	search  search
}

// Run measures until the context ends.
func (l *Ledger) Run(ctx context.Context) error {
	defer l.unload()
	defer l.walks.Wait()
	for {
		done := watchdog.Turn(ctx, "disk")
		l.ensureLoaded()
		l.round(ctx, time.Now())
		done()
		quiet := !l.everyTick && l.activeFiles == 0
		pause := tickInterval
		if quiet {
			pause = quietTicks * tickInterval
		}
		select {
		case <-ctx.Done():
			return nil
		case <-timers.Aligned(pause):
		}
		if quiet { // no file's age is being counted, so the slow ticks can move to where the other loops wake
			l.tick = max(l.tick, tick(timers.Count(tickInterval)))
		}
	}
}

// round is one tick's work.
func (l *Ledger) round(ctx context.Context, now time.Time) {
	slow := l.tick%slowTicks == 0
	reportDue := l.tick%reportTicks == 0
	l.tick++
	if slow {
		foldersChanged := l.reconcile()
		reportDue = reportDue || foldersChanged
		slow = reportDue || !l.settled
	}
	// The walks' results are taken before the marks and applied after them; see totals.include.
	results := map[*folder]walkResults{}
	for _, f := range l.folders {
		if f.walk != nil {
			results[f] = f.walk.take()
		}
	}
	audit := l.auditNow.Swap(false)
	hadMarks := l.takeMarks(now, slow)
	if !hadMarks && !slow && !l.everyTick && !audit {
		return
	}
	walking := 0
	for f, found := range results {
		l.applyWalk(f, found, now)
		if f.walk != nil {
			walking++
		}
	}
	l.everyTick = false
	for _, f := range l.folders {
		if audit {
			f.ended = time.Time{}
		}
		if walking < maxWalks && f.walkDue(now, f.exact && f.total.Inodes > 0, l.space[f.at.Device]) {
			l.beginWalk(ctx, f, now)
			if f.walk != nil {
				walking++
			}
		}
		l.everyTick = l.everyTick || f.walk != nil || f.expectedSoon()
	}
	if slow {
		l.measureSpace()
		l.trackHolders(ctx, now)
	}
	l.publish(now, slow, reportDue)
	l.settled = l.search.results == nil && !l.search.wanted && !slices.ContainsFunc(l.folders, l.needsSlowTicks)
}

func (l *Ledger) needsSlowTicks(f *folder) bool {
	return !f.exact || f.walk != nil || f.moving() || f.lacksHolder(l.search.began)
}

// reconcile adds the folders of new pods and drops those of old ones.
func (l *Ledger) reconcile() (changed bool) {
	wanted := l.Folders()
	if slices.EqualFunc(wanted, l.folders, func(a Folder, b *folder) bool { return a == b.Folder }) {
		return false
	}
	old := map[Folder]*folder{}
	for _, f := range l.folders {
		old[f.Folder] = f
	}
	l.folders = nil
	for _, spec := range wanted {
		f := old[spec]
		if f == nil {
			l.lastID++
			f = &folder{Folder: spec, id: l.lastID}
		}
		delete(old, spec)
		l.folders = append(l.folders, f)
	}
	for _, f := range old {
		l.reset(f)
	}
	return true
}

// measureSpace calls statfs on the filesystems of the folders that are walked.
func (l *Ledger) measureSpace() {
	l.space = map[uint64]host.Filesystem{}
	for _, f := range l.folders {
		if _, measured := l.space[f.at.Device]; !measured && f.path != "" && !f.exact {
			l.space[f.at.Device], _ = host.Statfs(f.path) // a folder that has gone seems full, so a walk soon notices
		}
	}
}

// published is a folder as the last Report has it.
type published struct {
	total, deleted walk.Sum
	held           int
	exact          bool
}

// publish stores a new Report if one is due or anything has changed.
func (l *Ledger) publish(now time.Time, slow, due bool) {
	// An audit that finds no drift changes only the count of audits, which can wait until no walk is running.
	changed := due || !l.everyTick && l.audits != l.Report().Audits
	for _, f := range l.folders {
		state := published{f.total, f.deleted, len(f.held), f.exact}
		walked := !f.exact && (f.walk != nil || f.ended.Equal(now))
		changed = changed || walked || state != f.published || slow && f.moving()
		f.published = state
	}
	if !changed {
		return
	}
	report := Report{Folders: make([]Usage, 0, len(l.folders)), Audits: l.audits}
	for _, f := range l.folders {
		if f.path != "" || f.problem != nil {
			report.Folders = append(report.Folders, f.usage(now))
		}
	}
	l.report.Store(&report)
	if l.Changed != nil {
		l.Changed()
	}
}

// Report lists the folders that exist. The caller must not modify it.
func (l *Ledger) Report() Report {
	if report := l.report.Load(); report != nil {
		return *report
	}
	return Report{}
}
