package diskmonitor

import (
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"epitaph.dev/epitaph/agent/internal/diskusage"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// A limit warns once at nearShare of it, and once when it is passed. Each warning clears limitMargin below its own share.
const nearShare, limitMargin = 0.8, 0.1

type limitKey struct{ pod, volume, container string }

// limit is one of a pod's limits, with the folders that count against it.
type limit struct {
	limitKey
	bytes   int64
	folders folders
}

type limitState struct {
	near, over alarm
	share      float64
	limit      limit
}

// limitsOf leaves layers on a disk of their own out of a container's limit, as the kubelet does.
func limitsOf(p pod, nodeFS uint64) []limit {
	limits := make([]limit, 0, len(p.EmptyDirs)+1)
	for _, dir := range p.EmptyDirs {
		if dir.LimitBytes > 0 {
			volume := p.folders.where(func(f *diskusage.Usage) bool { return isVolume(f) && f.Name == dir.Name })
			limits = append(limits, limit{limitKey{pod: p.UID, volume: dir.Name}, dir.LimitBytes, volume})
		}
	}
	if p.DiskLimit == 0 {
		return limits
	}
	charged := p.charged()
	for _, c := range p.Containers {
		// A container's limit that is no lower than the pod's is never the cause, since the kubelet checks the pod's first.
		if c.DiskLimit > 0 && c.DiskLimit < p.DiskLimit {
			own := charged.where(func(f *diskusage.Usage) bool {
				return f.Name == c.Name && (f.Kind == wire.Logs || f.Kind == wire.Layer && f.Device == nodeFS)
			})
			limits = append(limits, limit{limitKey{pod: p.UID, container: c.Name}, c.DiskLimit, own})
		}
	}
	return append(limits, limit{limitKey{pod: p.UID}, p.DiskLimit, charged})
}

// limitWatch has a state for each limit of a living pod.
type limitWatch struct {
	states   map[limitKey]*limitState
	overruns []*epitaphv1.Event
}

// check returns the events that are due.
func (w *limitWatch) check(pods []pod, nodeFS uint64, now time.Time) (events []*epitaphv1.Event) {
	states := make(map[limitKey]*limitState, len(w.states))
	w.overruns = nil
	for _, p := range pods {
		if p.Finished {
			continue
		}
		for _, l := range limitsOf(p, nodeFS) {
			state := w.states[l.limitKey]
			if state == nil {
				state = &limitState{}
			}
			named, deleted := l.folders.sum()
			held := named.Plus(deleted).Bytes
			states[l.limitKey] = state
			state.limit = l
			state.share = float64(held) / float64(l.bytes)
			// A volume in memory is mounted with its limit as its size, so it can only reach it.
			over := held > l.bytes || held == l.bytes && !onDisk(l.folders[0])
			becameNear := state.near.update(now, state.share >= nearShare, state.share < nearShare-limitMargin)
			becameOver := state.over.update(now, over, state.share < 1-limitMargin)
			if !over && !becameNear {
				continue
			}
			use := l.use()
			ref := &epitaphv1.PodRef{Uid: p.UID}
			overrun := &epitaphv1.Event_StorageOverrun{StorageOverrun: use}
			if over && len(w.overruns) < wire.MaxOverruns {
				w.overruns = append(w.overruns, &epitaphv1.Event{Pod: ref, Kind: overrun})
			}
			if becameOver {
				events = append(events, &epitaphv1.Event{Time: timestamppb.New(now), Pod: ref, Kind: overrun})
			} else if becameNear {
				warning := &epitaphv1.Event_StorageWarning{StorageWarning: use}
				events = append(events, &epitaphv1.Event{Time: timestamppb.New(now), Pod: ref, Kind: warning})
			}
		}
	}
	w.states = states
	return events
}

// nearest returns each pod's use of the limit that it is nearest to, or furthest past.
func (w *limitWatch) nearest() map[string]*epitaphv1.StorageUse {
	uses := map[string]*epitaphv1.StorageUse{}
	shares := map[string]float64{}
	for key, state := range w.states {
		if state.share >= shares[key.pod] {
			uses[key.pod] = state.limit.use()
			shares[key.pod] = state.share
		}
	}
	return uses
}

func (l limit) use() *epitaphv1.StorageUse {
	named, deleted := l.folders.sum()
	use := &epitaphv1.StorageUse{
		Volume:           l.volume,
		Container:        l.container,
		LimitBytes:       l.bytes,
		UsedBytes:        named.Bytes,
		DeletedOpenBytes: deleted.Bytes,
	}
	if file := l.folders.dominantFile(); file.Name != "" {
		use.LargestFile = file.Name
		use.LargestFileBytes = file.Bytes
	}
	return use
}
