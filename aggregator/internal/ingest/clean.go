package ingest

import (
	"epitaph.dev/epitaph/internal/text"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// maxNameBytes holds a process's 15 bytes, all escaped.
const maxNameBytes = 64

// identifier fits UIDs, boot and container IDs, and the names of volumes and signals.
func identifier(s string) bool {
	for i, c := range []byte(s) {
		if alphanumeric := c >= '0' && c <= '9' || c >= 'A' && c <= 'Z' || c >= 'a' && c <= 'z'; !alphanumeric && (i == 0 || c != '.' && c != '_' && c != '-') {
			return false
		}
	}
	return s != "" && len(s) <= 128
}

// clean reports whether an agent may send this event, and escapes and bounds its free text.
func clean(event *epitaphv1.Event) bool {
	if event == nil || event.Time != nil && !event.GetTime().IsValid() {
		return false
	}
	aboutPod := cleanRef(event.GetPod())
	switch kind := event.GetKind().(type) {
	case *epitaphv1.Event_ContainerExit:
		exit := kind.ContainerExit
		cleanNames(exit.GetProcess())
		for _, signal := range []*epitaphv1.Signal{exit.GetFatalSignal(), exit.GetStopSignal()} {
			cleanNames(signal.GetSender(), signal.GetOomKill().GetVictim())
		}
		for _, child := range []*epitaphv1.ChildDeath{exit.GetChildDeath(), exit.GetChildOom()} {
			cleanNames(child.GetProcess(), child.GetSender(), child.GetOomKill().GetVictim())
		}
		return aboutPod && identifier(exit.GetContainerId())
	case *epitaphv1.Event_ProcessOom:
		oom := kind.ProcessOom
		cleanNames(oom.GetKill().GetVictim())
		return aboutPod && identifier(oom.GetSource()) && optional(oom.GetContainerId())
	case *epitaphv1.Event_StorageOverrun:
		return aboutPod && cleanUse(kind.StorageOverrun)
	case *epitaphv1.Event_StorageWarning:
		return aboutPod && cleanUse(kind.StorageWarning)
	case *epitaphv1.Event_FilesystemWarning:
		return event.Pod == nil && cleanWarning(kind.FilesystemWarning)
	case *epitaphv1.Event_KernelReport:
		r := kind.KernelReport
		for _, name := range []*string{&r.Function, &r.Module, &r.Task, &r.Signature} {
			*name = text.Clean(*name, 192)
		}
		r.Message = text.Clean(r.GetMessage(), 512)
		return event.Pod == nil && identifier(r.GetCause())
	case *epitaphv1.Event_SignalCrossing:
		return event.Pod == nil && identifier(kind.SignalCrossing.GetSignal())
	case *epitaphv1.Event_Loss:
		return event.Pod == nil && identifier(kind.Loss.GetWhere())
	default: // a verdict among them: only the aggregator judges
		return false
	}
}

func cleanNames(processes ...*epitaphv1.Process) {
	for _, process := range processes {
		if process != nil {
			process.Name = text.Clean(process.GetName(), maxNameBytes)
		}
	}
}
