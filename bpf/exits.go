package bpf

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/cilium/ebpf/link"
	"github.com/cilium/ebpf/ringbuf"
	"golang.org/x/sys/unix"
)

// Exit is the end of a container's main process, or with IsChild the OOM kill of another one. Times are on
// CLOCK_MONOTONIC, and names are raw bytes.
type Exit struct {
	IsChild                    bool
	Time, Start                time.Duration
	Status                     unix.WaitStatus
	Process, Parent            Process
	PodCgroup, ContainerCgroup string
	CgroupID                   uint64 // the container's
	// Fatal is the signal that ended it, Stop the last other signal from outside the container, Child the death
	// of another process whose signal matches the exit code, and OOM and Crash the last OOM kill and the last crash of
	// another process. A zero Signal means that there was none.
	Fatal, Stop, Child, OOM, Crash SignalInfo
}

// Process names a process in the node's PID namespace.
type Process struct {
	PID  uint32
	Name string
}

// SignalInfo describes a signal, or a child's death by one.
type SignalInfo struct {
	Time          time.Duration
	Signal        int32
	Origin        Origin
	Sender, Child Process
	FaultAddress  uint64
	OOMScope      OOMScope
	OOMLimit      uint64 // in bytes
	OOMUsed       uint64 // by the container
	OOMVictim     Process
	OOMOfExec     bool // the victim does not descend from the main process
	Ignored       bool // the kernel dropped the signal
}

// Origin says where a signal came from.
type Origin uint32

// The origins.
const (
	OriginKernel    = Origin(exitsOriginORIGIN_KERNEL)
	OriginContainer = Origin(exitsOriginORIGIN_CONTAINER)
	OriginPod       = Origin(exitsOriginORIGIN_POD)
	OriginOutside   = Origin(exitsOriginORIGIN_OUTSIDE)
)

// OOMScope says whose memory ran out.
type OOMScope uint32

// The scopes. OOMNone is a signal that the OOM killer did not send.
const (
	OOMNone      = OOMScope(exitsOomScopeOOM_NONE)
	OOMUnknown   = OOMScope(exitsOomScopeOOM_UNKNOWN)
	OOMContainer = OOMScope(exitsOomScopeOOM_CONTAINER)
	OOMPod       = OOMScope(exitsOomScopeOOM_POD)
	OOMNode      = OOMScope(exitsOomScopeOOM_NODE)
)

// Exits reports container exits.
type Exits struct {
	objects exitsObjects
	reader  *ringbuf.Reader
	closers closers
}

// WatchExits loads and attaches the programs. They report nothing before SetPodParents.
func WatchExits() (*Exits, error) {
	e := &Exits{}
	err := load(&e.objects, loadExitsObjects)
	if err != nil {
		return nil, err
	}
	e.closers = closers{&e.objects}
	e.reader, err = ringbuf.NewReader(e.objects.Events)
	if err != nil {
		return nil, errors.Join(err, e.Close())
	}
	e.closers = append(e.closers, e.reader)
	err = errors.Join(
		e.closers.attach("signal_generate", e.objects.OnSignal),
		e.closers.attach("sched_process_exit", e.objects.OnExit))
	if err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return e, nil
}

// TraceOOMScope attaches the kprobes that tell whose limit an OOM kill hit. Without them its scope is OOMUnknown.
// After a failure none is attached, so it can be called again.
func (e *Exits) TraceOOMScope() error {
	// The return probe goes first: an entry without its return would make later kills look like OOM kills.
	end, err := link.Kretprobe("oom_kill_process", e.objects.OomEnd, nil)
	if err != nil {
		return err
	}
	attached := closers{end}
	if err := attached.probe(e.objects.OomBegin, "oom_kill_process"); err != nil {
		return errors.Join(err, attached.close())
	}
	e.closers = append(e.closers, attached...)
	return nil
}

// SetPodParents gives the IDs of the memory cgroups that hold pods: kubepods and its two QoS children.
func (e *Exits) SetPodParents(ids [3]uint64) error { return e.objects.PodParents.Set(ids) }

// Next waits for an exit. It returns false at the deadline, and after Wake.
func (e *Exits) Next(deadline time.Time) (Exit, bool, error) {
	e.reader.SetDeadline(deadline)
	record, err := e.reader.Read()
	if errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, ringbuf.ErrFlushed) {
		return Exit{}, false, nil
	}
	if err != nil {
		return Exit{}, false, fmt.Errorf("read exits: %w", err)
	}
	var raw exitsExitEvent
	if _, err := binary.Decode(record.RawSample, binary.NativeEndian, &raw); err != nil {
		return Exit{}, false, fmt.Errorf("decode an exit: %w", err)
	}
	return Exit{
		Time:            time.Duration(raw.TimeNs),
		Start:           time.Duration(raw.StartNs),
		Status:          unix.WaitStatus(raw.WaitStatus),
		Process:         process(raw.Process.Pid, raw.Process.Name),
		Parent:          process(raw.Parent.Pid, raw.Parent.Name),
		PodCgroup:       unix.ByteSliceToString(raw.PodCgroup[:]),
		ContainerCgroup: unix.ByteSliceToString(raw.ContainerCgroup[:]),
		Fatal:           signalInfo(raw.Fatal),
		Stop:            signalInfo(raw.Stop),
		Child:           signalInfo(raw.Child),
		OOM:             signalInfo(raw.Oom),
		Crash:           signalInfo(raw.Crash),
		CgroupID:        raw.CgroupId,
		IsChild:         raw.IsChild,
	}, true, nil
}

func process(pid uint32, name [16]byte) Process {
	return Process{PID: pid, Name: unix.ByteSliceToString(name[:])}
}

func signalInfo(raw exitsNote) SignalInfo {
	return SignalInfo{
		Time:         time.Duration(raw.TimeNs),
		Signal:       int32(raw.Signal),
		Origin:       Origin(raw.Origin),
		Sender:       process(raw.Sender.Pid, raw.Sender.Name),
		Child:        process(raw.Child.Pid, raw.Child.Name),
		OOMUsed:      raw.OomUsedPages * uint64(os.Getpagesize()),
		FaultAddress: raw.FaultAddress,
		OOMScope:     OOMScope(raw.OomScope),
		OOMLimit:     raw.OomLimitPages * uint64(os.Getpagesize()),
		OOMVictim:    process(raw.OomVictim.Pid, raw.OomVictim.Name),
		OOMOfExec:    raw.OomOfExec,
		Ignored:      raw.Ignored,
	}
}

// Wake makes Next return. It may be called from any goroutine.
func (e *Exits) Wake() { _ = e.reader.Flush() }

// Lost counts the exits that found the ring buffer full.
func (e *Exits) Lost() (uint64, error) {
	var lost uint64
	err := e.objects.LostEvents.Get(&lost)
	return lost, err
}

// Close detaches the programs.
func (e *Exits) Close() error { return e.closers.close() }
