package diskusage

import (
	"context"
	"errors"
	"os"
	"sync"
	"time"

	"epitaph.dev/epitaph/agent/internal/diskusage/walk"
	"epitaph.dev/epitaph/agent/internal/host"
	"epitaph.dev/epitaph/bpf"
)

const (
	// A walk gives each folder its first total. It is repeated each auditInterval to check a total that eBPF keeps, or each
	// unchangedAuditInterval while neither eBPF nor an audit finds a change.
	auditInterval, unchangedAuditInterval = 10 * time.Minute, 30 * time.Minute
	// Any other folder is walked again after walkPause, or walkPauseFactor times its last walk if that is longer.
	walkPause, walkPauseFactor = 10 * time.Second, 20
	// The fast pair applies once its filesystem has lost fastAfterBytes or fastAfterInodes since the last walk began.
	fastWalkPause, fastWalkPauseFactor = time.Second, 2
	fastAfterBytes, fastAfterInodes    = 4 << 20, 1000
	// maxWalks run at once, so that a huge tree does not keep a new pod waiting.
	maxWalks = 8
	// A folder that does not exist yet is looked for on each of quickRetries ticks, and then after each walkPause.
	quickRetries = 120
)

var errScattered = errors.New("the folder's inode numbers are too scattered to count each once")

// schedule says when a folder is walked.
type schedule struct {
	walk         *runningWalk // nil between walks
	ended        time.Time
	took         time.Duration
	spaceAtStart host.Filesystem // when the last walk began
	changed      bool            // since then, or by its correction
	misses       int             // how often in a row the folder could not be opened
	whyNotEBPF   error           // why the last walk says not to try eBPF
}

// expectedSoon reports whether the folder is missing, and is still looked for on every tick.
func (s *schedule) expectedSoon() bool { return s.misses > 0 && s.misses < quickRetries }

// walkDue takes whether eBPF keeps the folder's total exact, and its filesystem's present space.
func (s *schedule) walkDue(now time.Time, exact bool, space host.Filesystem) bool {
	lostBytes := s.spaceAtStart.AvailableBytes - space.AvailableBytes
	lostInodes := s.spaceAtStart.InodesFree - space.InodesFree
	pause := max(walkPause, walkPauseFactor*s.took)
	switch {
	case s.expectedSoon():
		pause = 0
	case exact && s.changed:
		pause = max(pause, auditInterval)
	case exact:
		pause = max(pause, unchangedAuditInterval)
	case lostBytes >= fastAfterBytes || lostInodes >= fastAfterInodes:
		pause = max(fastWalkPause, fastWalkPauseFactor*s.took)
	}
	return s.walk == nil && now.Sub(s.ended) >= pause
}

// runningWalk is one walk, in a goroutine of its own.
type runningWalk struct {
	cancel  context.CancelFunc
	began   time.Time
	tick    tick
	watched bool

	mu      sync.Mutex
	results walkResults
}

// walkResults are what a walk has found since the last tick. The walks' rate limit bounds them.
type walkResults struct {
	single     walk.Sum // of inodes that cannot be counted twice, and so need no entry in inodes
	inodes     []inodeSize
	largeFiles []fileStat
	depth      int
	done       bool
	err        error
}

type inodeSize struct {
	inode uint64
	size  walk.Sum
}

func (p *runningWalk) visit(e *walk.Entry) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f := &p.results
	if p.watched || walk.HardLinked(&e.Stat) {
		f.inodes = append(f.inodes, inodeSize{e.Stat.Ino, walk.Of(&e.Stat)})
	} else {
		f.single = f.single.Plus(walk.Of(&e.Stat))
	}
	if isLarge(&e.Stat) {
		f.largeFiles = append(f.largeFiles, newFileStat(&e.Stat, e.Path()))
	}
	f.depth = max(f.depth, e.Depth)
}

func (p *runningWalk) take() walkResults {
	p.mu.Lock()
	defer p.mu.Unlock()
	taken := p.results
	p.results = walkResults{depth: taken.depth}
	return taken
}

func (l *Ledger) beginWalk(ctx context.Context, f *folder, now time.Time) {
	dirs, err := l.open(f, now)
	if err != nil {
		f.misses++
		f.ended = now
		if !errors.Is(err, os.ErrNotExist) {
			f.problem = err
		}
		return
	}
	if !f.watched {
		err := l.watch(f, dirs)
		if err != nil {
			f.whyWalked = err
		}
	}
	ctx, cancel := context.WithCancel(ctx)
	p := &runningWalk{cancel: cancel, began: now, tick: l.tick, watched: f.watched}
	f.walk = p
	f.misses = 0
	f.changed = false
	f.spaceAtStart, _ = host.Statfs(f.path) // without it, the next walk gets the normal pause
	f.beginRecount()
	l.walks.Go(func() {
		defer cancel()
		var errs []error
		for i, dir := range dirs {
			err := walk.Tree(ctx, l.Limiter, dir.File, func(e *walk.Entry) {
				if i == 0 || e.Depth > 0 { // the staging folder itself is the runtime's
					p.visit(e)
				}
			})
			errs = append(errs, err, dir.Close())
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		p.results.done = true
		p.results.err = errors.Join(errs...)
	})
}

// applyWalk adds a walk's results to the recount. They must have been taken before the marks that were just applied.
func (l *Ledger) applyWalk(f *folder, results walkResults, now time.Time) {
	f.recount.sum = f.recount.sum.Plus(results.single)
	for _, found := range results.inodes {
		f.include(found.inode, found.size)
	}
	for _, s := range results.largeFiles {
		if f.active[s.inode] == nil {
			f.files.record(s, s.Bytes, now)
		}
	}
	if results.done {
		l.endWalk(f, results, now)
	}
}

// endWalk replaces the folder's total with the recount, and decides whether eBPF can keep it from here on.
func (l *Ledger) endWalk(f *folder, results walkResults, now time.Time) {
	p, count := f.walk, f.recount
	f.walk = nil
	f.recount = nil
	f.ended = now
	f.took = now.Sub(p.began) - tickInterval
	f.problem = results.err
	switch {
	case results.depth >= bpf.TooDeep:
		f.whyNotEBPF = errDeep
	case count.seen.Overflowed:
		f.whyNotEBPF = errScattered
	case errors.Is(f.whyNotEBPF, errDeep):
		f.whyNotEBPF = nil
	}
	if f.whyNotEBPF != nil {
		l.unwatch(f, f.whyNotEBPF)
	}
	if count.seen.Overflowed {
		f.problem = errScattered
	}

	// A subfolder that was renamed during the walk may have been missed, with all that is in it.
	renamedDuringWalk := f.dirRenamed != 0 && f.dirRenamed >= p.tick-1
	whole := results.err == nil && !renamedDuringWalk
	if f.exact && !whole {
		return
	}
	if f.exact {
		drift := count.sum.Minus(f.total)
		f.changed = f.changed || drift != walk.Sum{}
		l.audits.Count++
		unsigned := walk.Sum{Bytes: max(drift.Bytes, -drift.Bytes), Inodes: max(drift.Inodes, -drift.Inodes)}
		l.audits.Drift = l.audits.Drift.Plus(unsigned)
	}
	f.total = count.sum
	f.counted = true
	f.exact = f.watched && whole
	if f.watched && !whole {
		f.whyWalked = errors.New("the tree changed shape during its walk")
	}
	f.files.retain(func(file trackedFile) bool {
		return file.Deleted || f.active[file.inode] != nil || !file.seen.Before(p.began)
	})
}
