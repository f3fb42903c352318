// Package watch streams events and verdicts to other tools.
package watch

import (
	"context"
	"crypto/rand"
	"sync"
	"time"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/util/wait"

	"epitaph.dev/epitaph/internal/watchdog"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// The Hub keeps the latest events within both bounds.
const maxEvents, maxBytes = 1 << 16, 32 << 20

// The fields of a WatchResponse.
const eventField, cursorField = 1, 2

// Hub is a log that each watcher reads at its own pace, so a slow one delays nobody and takes no memory.
type Hub struct {
	cluster string // goes into every event
	epoch   string // tells this process's cursors from another's

	mu          sync.Mutex
	ring        []*entry
	first, next uint64 // the oldest entry that is kept, and the one to come
	bytes       int
	grown       chan struct{}     // closed at the next event; nil while nobody waits
	lost        map[string]uint64 // by node, since the last second
}

type entry struct {
	topic
	at time.Time
	// response is a WatchResponse, encoded once for all watchers.
	response mem.BufferSlice
}

// NewHub returns an empty hub.
func NewHub(cluster string) *Hub {
	return &Hub{cluster: cluster, epoch: rand.Text()[:10], ring: make([]*entry, maxEvents), lost: map[string]uint64{}}
}

// Publish never waits.
func (h *Hub) Publish(event *epitaphv1.Event) {
	e := &entry{topic: topicOf(event), at: time.Now()}
	event.Cluster = h.cluster
	if event.Time == nil {
		event.Time = timestamppb.New(e.at)
	}
	size := proto.Size(event)
	encoded := protowire.AppendTag(make([]byte, 0, size+48), eventField, protowire.BytesType)
	encoded = protowire.AppendVarint(encoded, uint64(size))
	encoded, err := proto.MarshalOptions{UseCachedSize: true}.MarshalAppend(encoded, event)
	if err != nil { // a string that is not UTF-8
		h.Lose(event.GetNode())
		return
	}

	h.mu.Lock()
	defer h.mu.Unlock()
	encoded = protowire.AppendTag(encoded, cursorField, protowire.BytesType)
	encoded = protowire.AppendString(encoded, cursor{h.epoch, h.next + 1, e.at}.String())
	e.response = mem.BufferSlice{mem.SliceBuffer(encoded)}
	h.bytes += len(encoded)
	for ; h.next-h.first == maxEvents || h.bytes > maxBytes; h.first++ {
		oldest := &h.ring[h.first%maxEvents]
		h.bytes -= (*oldest).response.Len()
		*oldest = nil
	}
	h.ring[h.next%maxEvents] = e
	h.next++
	if h.grown != nil {
		close(h.grown)
		h.grown = nil
	}
}

// Published counts the events so far.
func (h *Hub) Published() uint64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.next
}

// Lose counts evidence from a node that the aggregator had to drop.
func (h *Hub) Lose(node string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.lost[node]++
}

// Run publishes each second's losses until the context ends.
func (h *Hub) Run(ctx context.Context) error {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		defer watchdog.Turn(ctx, "watch")()
		h.mu.Lock()
		lost := h.lost
		h.lost = map[string]uint64{}
		h.mu.Unlock()
		for node, count := range lost {
			h.Publish(&epitaphv1.Event{Node: node, Kind: &epitaphv1.Event_Loss{Loss: &epitaphv1.Loss{Count: count, Where: "aggregator"}}})
		}
	}, time.Second)
	return nil
}

// end is the cursor of a watcher that has seen everything.
func (h *Hub) end() cursor {
	h.mu.Lock()
	defer h.mu.Unlock()
	return cursor{h.epoch, h.next, time.Now()}
}

// batch is what follows a cursor.
type batch struct {
	// gap is why the entries do not begin at the cursor, or empty.
	gap     string
	entries []*entry
	// from is the cursor before the first entry, and to the one after the last.
	from, to cursor
	// grown is closed once there is more. It is nil where there is already.
	grown <-chan struct{}
}

// read fills the room in a slice.
func (h *Hub) read(from cursor, room []*entry) batch {
	h.mu.Lock()
	defer h.mu.Unlock()
	b := batch{entries: room[:0], from: from}
	switch {
	case from.epoch != h.epoch || from.next > h.next:
		b.gap = gapRestarted
		b.from = cursor{h.epoch, h.first, from.at}
	case from.next < h.first:
		b.gap, b.from.next = gapExpired, h.first
	}
	for b.to = b.from; b.to.next < h.next && len(b.entries) < cap(room); b.to.next++ {
		e := h.ring[b.to.next%maxEvents]
		b.entries = append(b.entries, e)
		b.to.at = e.at
	}
	if b.to.next == h.next {
		if h.grown == nil {
			h.grown = make(chan struct{})
		}
		b.grown = h.grown
		b.to.at = time.Now()
	}
	return b
}
