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
	// A walk gives each folder its first figure, audits one that eBPF keeps, and repeats for any other.
	auditInterval = 10 * time.Minute
	// A walked folder rests for restTime or restFactor times its walk, whichever is longer. The hurried pair applies once
	// its filesystem has lost hurryBytes or hurryInodes.
	restTime, restFactor               = 10 * time.Second, 20
	hurriedRestTime, hurriedRestFactor = time.Second, 2
	hurryBytes, hurryInodes            = 4 << 20, 1000
	// maxWalks run at once, so that a huge tree does not keep a new pod waiting.
	maxWalks = 8
	// A folder that is missing is looked for on each of the first eagerLooks ticks, and then after each restTime.
	eagerLooks = 120
)

var errScattered = errors.New("the folder's inode numbers are too scattered to count each once")

// schedule says when a folder is walked.
type schedule struct {
	walk   *pass // nil between walks
	ended  time.Time
	took   time.Duration
	room   host.Filesystem // when the last walk began
	misses int
	unfit  error // why the last walk says not to try eBPF
}

func (s *schedule) sought() bool { return s.misses > 0 && s.misses < eagerLooks }

func (s *schedule) rested(now time.Time, exact bool, room host.Filesystem) bool {
	rest := max(restTime, restFactor*s.took)
	switch {
	case s.sought():
		rest = 0
	case exact:
		rest = max(rest, auditInterval)
	case s.room.AvailableBytes-room.AvailableBytes >= hurryBytes || s.room.InodesFree-room.InodesFree >= hurryInodes:
		rest = max(hurriedRestTime, hurriedRestFactor*s.took)
	}
	return s.walk == nil && now.Sub(s.ended) >= rest
}

// pass is one walk, in a goroutine of its own.
type pass struct {
	cancel  context.CancelFunc
	began   time.Time
	tick    tick
	watched bool

	mu       sync.Mutex
	findings findings
}

// findings are what a walk has met since the last tick. The pace of walks bounds them.
type findings struct {
	single    walk.Sum // of inodes that cannot be met twice
	inodes    []found
	sightings []sighting
	depth     int
	done      bool
	err       error
}

type found struct {
	inode uint64
	size  walk.Sum
}

func (p *pass) visit(e *walk.Entry) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f := &p.findings
	if p.watched || walk.HardLinked(&e.Stat) {
		f.inodes = append(f.inodes, found{e.Stat.Ino, walk.Of(&e.Stat)})
	} else {
		f.single = f.single.Plus(walk.Of(&e.Stat))
	}
	if isNotable(&e.Stat) {
		f.sightings = append(f.sightings, sight(&e.Stat, e.Path()))
	}
	f.depth = max(f.depth, e.Depth)
}

func (p *pass) take() findings {
	p.mu.Lock()
	defer p.mu.Unlock()
	taken := p.findings
	p.findings = findings{depth: taken.depth}
	return taken
}

func (l *Ledger) beginWalk(ctx context.Context, f *folder, now time.Time) {
	tops, err := l.open(f, now)
	if err != nil {
		f.misses, f.ended = f.misses+1, now
		if !errors.Is(err, os.ErrNotExist) {
			f.problem = err
		}
		return
	}
	if !f.watched {
		if err := l.watch(f, tops); err != nil {
			f.whyWalked = err
		}
	}
	ctx, cancel := context.WithCancel(ctx)
	p := &pass{cancel: cancel, began: now, tick: l.tick, watched: f.watched}
	f.walk, f.misses = p, 0
	f.room, _ = host.Statfs(f.path) // without it, the next walk is not hurried
	f.beginRecount()
	l.walks.Go(func() {
		defer cancel()
		var errs []error
		for i, top := range tops {
			errs = append(errs, walk.Tree(ctx, l.Pace, top.File, func(e *walk.Entry) {
				if i == 0 || e.Depth > 0 { // the staging folder itself is the runtime's
					p.visit(e)
				}
			}), top.Close())
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		p.findings.done = true
		p.findings.err = errors.Join(errs...)
	})
}

// absorb takes findings that are older than the marks just applied.
func (l *Ledger) absorb(f *folder, news findings, now time.Time) {
	f.recount.sum = f.recount.sum.Plus(news.single)
	for _, found := range news.inodes {
		f.include(found.inode, found.size)
	}
	for _, s := range news.sightings {
		if f.busy[s.inode] == nil {
			f.files.see(s, s.Bytes, now)
		}
	}
	if news.done {
		l.endWalk(f, news, now)
	}
}

func (l *Ledger) endWalk(f *folder, news findings, now time.Time) {
	p, count := f.walk, f.recount
	f.walk = nil
	f.recount = nil
	f.ended = now
	f.took = now.Sub(p.began) - tickInterval
	f.problem = news.err
	switch {
	case news.depth >= bpf.TooDeep:
		f.unfit = errDeep
	case count.seen.Overflowed:
		f.unfit = errScattered
	case errors.Is(f.unfit, errDeep):
		f.unfit = nil
	}
	if f.unfit != nil {
		l.unwatch(f, f.unfit)
	}
	if count.seen.Overflowed {
		f.problem = errScattered
	}

	// A folder that moved during the walk may have been missed, with all that is in it.
	whole := news.err == nil && (f.shuffled == 0 || f.shuffled < p.tick-1)
	if f.exact && !whole {
		return
	}
	if f.exact {
		drift := count.sum.Minus(f.total)
		l.audits.Count++
		l.audits.Drift = l.audits.Drift.Plus(walk.Sum{Bytes: max(drift.Bytes, -drift.Bytes), Inodes: max(drift.Inodes, -drift.Inodes)})
	}
	f.total, f.counted, f.exact = count.sum, true, f.watched && whole
	if f.watched && !whole {
		f.whyWalked = errors.New("the tree changed shape during its walk")
	}
	f.files.keep(func(file followedFile) bool {
		return file.Deleted || f.busy[file.inode] != nil || !file.seen.Before(p.began)
	})
}
