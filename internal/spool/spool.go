// Package spool holds events until the aggregator acknowledges them, in memory and in a preallocated file.
//
// The file is written behind, by Run. A stalled disk therefore stops neither the events nor the answers that prove the
// node alive.
package spool

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"epitaph.dev/epitaph/internal/sources"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// Spool holds at most 2,048 events. When it is full it drops the one of least worth, and a Loss event follows as soon
// as there is room.
type Spool struct {
	id      string
	disk    Disk // nil where the file could not be opened
	source  sources.Source
	arrived chan struct{}
	changed chan struct{}

	mu               sync.Mutex
	events           [slots]*epitaphv1.SequencedEvent
	slotOf           map[uint64]int
	dirty            map[int]struct{}
	sequence         uint64
	lost, unreported uint64
}

// Disk keeps a spool's slots across restarts. In the agent it is a file.
type Disk interface {
	// Identity returns the spool's ID, and how often it has been opened.
	Identity() (id [16]byte, run uint32)
	// ReadSlot returns nil for a free slot, and an error for a damaged one.
	ReadSlot(slot int) (*epitaphv1.SequencedEvent, error)
	// Write makes changes durable. A nil event frees its slot.
	Write(changes map[int]*epitaphv1.SequencedEvent) error
	Close() error
}

// Open loads the file. If that fails it says so, and the spool works from memory.
func Open(path string, source sources.Source) *Spool {
	f, err := openFile(path)
	if err != nil {
		source.Fail(fmt.Errorf("events are held in memory only: %w", err))
		return newSpool(newHeader().ID, 0, source)
	}
	return Load(f, source)
}

// Load returns the spool that a disk holds.
func Load(disk Disk, source sources.Source) *Spool {
	id, run := disk.Identity()
	s := newSpool(id, run, source)
	s.disk = disk
	for slot := range slots {
		event, err := disk.ReadSlot(slot)
		if err != nil {
			s.lose()
			s.put(slot, nil)
		} else if event != nil {
			s.events[slot] = event
			s.slotOf[event.GetSequence()] = slot
		}
	}
	s.reportLoss()
	source.OK("")
	return s
}

func newSpool(id [16]byte, run uint32, source sources.Source) *Spool {
	return &Spool{
		id:       hex.EncodeToString(id[:]),
		sequence: uint64(run) << 32,
		source:   source,
		arrived:  make(chan struct{}, 1),
		changed:  make(chan struct{}, 1),
		slotOf:   map[uint64]int{},
		dirty:    map[int]struct{}{},
	}
}

// ID names the series of sequence numbers.
func (s *Spool) ID() string { return s.id }

// Arrived signals that After has something new. It serves one reader.
func (s *Spool) Arrived() <-chan struct{} { return s.arrived }

// Append adds an event, which nobody may change afterwards. It never waits.
func (s *Spool) Append(event *epitaphv1.Event) { s.add(&epitaphv1.SequencedEvent{Event: event}) }

// AppendGone is Append for a pod's last version.
func (s *Spool) AppendGone(gone *epitaphv1.GonePod) { s.add(&epitaphv1.SequencedEvent{Gone: gone}) }

// AppendLogTail is Append for the end of a container's log.
func (s *Spool) AppendLogTail(tail *epitaphv1.LogTail) {
	s.add(&epitaphv1.SequencedEvent{LogTail: tail})
}

func (s *Spool) add(entry *epitaphv1.SequencedEvent) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.append(entry)
	s.reportLoss()
}

func (s *Spool) append(entry *epitaphv1.SequencedEvent) {
	entry.Sequence = s.sequence + 1
	if proto.Size(entry) > slotBytes-slotOverhead {
		s.lose()
		return
	}
	slot := slices.Index(s.events[:], nil)
	if slot < 0 {
		s.lose()
		victim := leastWorth(append(s.events[:], entry))
		if victim == entry {
			return
		}
		slot = s.slotOf[victim.GetSequence()]
		s.unreported += victim.GetEvent().GetLoss().GetCount()
	}
	s.sequence++
	s.put(slot, entry)
	notify(s.arrived)
}

// leastWorth is an entry that tells of no termination, where there is one. Among those that are left it is the oldest of
// the pod that has the most, so that a flood from one pod pushes out only its own.
func leastWorth(entries []*epitaphv1.SequencedEvent) *epitaphv1.SequencedEvent {
	pod := func(e *epitaphv1.SequencedEvent) string {
		return cmp.Or(e.GetGone().GetUid(), e.GetLogTail().GetPodUid(), e.GetEvent().GetPod().GetUid())
	}
	rank := func(e *epitaphv1.SequencedEvent) int {
		if e.GetEvent().GetContainerExit() != nil || e.GetGone() != nil {
			return 1
		}
		return 0
	}
	counts := map[string]int{}
	for _, e := range entries {
		counts[pod(e)]++
	}
	return slices.MinFunc(entries, func(a, b *epitaphv1.SequencedEvent) int {
		return cmp.Or(
			cmp.Compare(rank(a), rank(b)),
			cmp.Compare(counts[pod(b)], counts[pod(a)]),
			cmp.Compare(a.GetSequence(), b.GetSequence()))
	})
}

func (s *Spool) lose() {
	s.lost++
	s.unreported++
}

func (s *Spool) reportLoss() {
	if s.unreported > 0 && len(s.slotOf) < slots {
		loss := &epitaphv1.Loss{Count: s.unreported, Where: "spool"}
		s.unreported = 0
		s.append(&epitaphv1.SequencedEvent{Event: &epitaphv1.Event{Time: timestamppb.Now(), Kind: &epitaphv1.Event_Loss{Loss: loss}}})
	}
}

func (s *Spool) put(slot int, event *epitaphv1.SequencedEvent) {
	if old := s.events[slot]; old != nil {
		delete(s.slotOf, old.GetSequence())
	}
	s.events[slot] = event
	if event != nil {
		s.slotOf[event.GetSequence()] = slot
	}
	s.dirty[slot] = struct{}{}
	notify(s.changed)
}

func notify(channel chan struct{}) {
	select {
	case channel <- struct{}{}:
	default:
	}
}

// Ack releases events. Unknown numbers are ignored.
func (s *Spool) Ack(sequences []uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, sequence := range sequences {
		if slot, ok := s.slotOf[sequence]; ok {
			s.put(slot, nil)
		}
	}
	s.reportLoss()
}

// After returns the events with a higher sequence number, in order.
func (s *Spool) After(sequence uint64) []*epitaphv1.SequencedEvent {
	s.mu.Lock()
	defer s.mu.Unlock()
	var events []*epitaphv1.SequencedEvent
	for held, slot := range s.slotOf {
		if held > sequence {
			events = append(events, s.events[slot])
		}
	}
	slices.SortFunc(events, func(a, b *epitaphv1.SequencedEvent) int { return cmp.Compare(a.GetSequence(), b.GetSequence()) })
	return events
}

// Counts returns how many events are held, and how many this run has dropped.
func (s *Spool) Counts() (held int, lost uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.slotOf), s.lost
}

// Run writes changes to the file until the context ends, and then closes it.
func (s *Spool) Run(ctx context.Context) error {
	if s.disk == nil {
		return nil
	}
	var retry <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return errors.Join(s.flush(), s.disk.Close())
		case <-s.changed:
		case <-retry:
		}
		if err := s.flush(); err != nil {
			s.source.Fail(err)
			retry = time.After(10 * time.Second)
		} else {
			s.source.OK("")
		}
	}
}

func (s *Spool) flush() error {
	s.mu.Lock()
	changes := make(map[int]*epitaphv1.SequencedEvent, len(s.dirty))
	for slot := range s.dirty {
		changes[slot] = s.events[slot]
	}
	clear(s.dirty)
	s.mu.Unlock()

	err := s.disk.Write(changes)
	if err != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		for slot := range changes {
			s.dirty[slot] = struct{}{}
		}
	}
	return err
}
