package exits

import (
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"epitaph.dev/epitaph/agent/internal/cgroups"
	"epitaph.dev/epitaph/bpf"
	"epitaph.dev/epitaph/internal/text"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

var (
	origins = map[bpf.Origin]epitaphv1.Origin{
		bpf.OriginKernel:    epitaphv1.Origin_ORIGIN_KERNEL,
		bpf.OriginContainer: epitaphv1.Origin_ORIGIN_CONTAINER,
		bpf.OriginPod:       epitaphv1.Origin_ORIGIN_POD,
		bpf.OriginOutside:   epitaphv1.Origin_ORIGIN_OUTSIDE,
	}
	scopes = map[bpf.OOMScope]epitaphv1.OOMScope{
		bpf.OOMContainer: epitaphv1.OOMScope_OOM_SCOPE_CONTAINER,
		bpf.OOMPod:       epitaphv1.OOMScope_OOM_SCOPE_POD,
		bpf.OOMNode:      epitaphv1.OOMScope_OOM_SCOPE_NODE,
	}
)

// toEvent returns nil for a cgroup that is no container's.
func toEvent(raw bpf.Exit, at time.Time) *epitaphv1.Event {
	podUID, containerID, ok := cgroups.Container(raw.PodCgroup, raw.ContainerCgroup)
	if !ok {
		return nil
	}
	event := &epitaphv1.Event{Time: timestamppb.New(at), Pod: &epitaphv1.PodRef{Uid: podUID}}
	if raw.IsChild {
		kill := &epitaphv1.ProcessOOM{ContainerId: containerID, Kill: oomKill(raw.Fatal), Source: "ebpf"}
		event.Kind = &epitaphv1.Event_ProcessOom{ProcessOom: kill}
		return event
	}
	exit := &epitaphv1.ContainerExit{
		ContainerId: containerID,
		Process:     process(raw.Process),
		Lifetime:    durationpb.New(raw.Time - raw.Start),
		ExitCode:    int32(raw.Status.ExitStatus()),
		StopSignal:  signal(raw.Stop, raw.Time),
		ChildDeath:  childDeath(raw.Child, raw.Time),
		ChildOom:    childDeath(raw.OOM, raw.Time),
		ChildCrash:  childDeath(raw.Crash, raw.Time),
		Orphaned:    raw.Parent.PID == 1 || raw.Parent.Name == "systemd",
	}
	if raw.Status.Signaled() {
		number := int32(raw.Status.Signal())
		exit.ExitCode = 128 + number
		exit.FatalSignal = signal(raw.Fatal, raw.Time)
		if exit.FatalSignal == nil {
			exit.FatalSignal = &epitaphv1.Signal{Number: number}
		}
	}
	event.Kind = &epitaphv1.Event_ContainerExit{ContainerExit: exit}
	return event
}

func childDeath(info bpf.SignalInfo, exited time.Duration) *epitaphv1.ChildDeath {
	if info.Signal == 0 {
		return nil
	}
	return &epitaphv1.ChildDeath{
		Process:    process(info.Child),
		Signal:     info.Signal,
		BeforeExit: durationpb.New(exited - info.Time),
		OomKill:    oomKill(info),
		Origin:     origins[info.Origin],
		Sender:     process(info.Sender),
	}
}

func process(raw bpf.Process) *epitaphv1.Process {
	if raw.PID == 0 {
		return nil
	}
	return &epitaphv1.Process{Pid: raw.PID, Name: text.Escape(raw.Name)}
}

func signal(info bpf.SignalInfo, exited time.Duration) *epitaphv1.Signal {
	if info.Signal == 0 {
		return nil
	}
	return &epitaphv1.Signal{
		Number:       info.Signal,
		Origin:       origins[info.Origin],
		Sender:       process(info.Sender),
		BeforeExit:   durationpb.New(exited - info.Time),
		FaultAddress: info.FaultAddress,
		Ignored:      info.Ignored,
		OomKill:      oomKill(info),
	}
}

func oomKill(info bpf.SignalInfo) *epitaphv1.OOMKill {
	if info.OOMScope == bpf.OOMNone {
		return nil
	}
	return &epitaphv1.OOMKill{
		Scope:      scopes[info.OOMScope],
		LimitBytes: info.OOMLimit,
		UsedBytes:  info.OOMUsed,
		Victim:     process(info.OOMVictim),
		OfExec:     info.OOMOfExec,
	}
}
