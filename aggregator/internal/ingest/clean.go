package ingest

import (
	"google.golang.org/protobuf/reflect/protoreflect"

	"epitaph.dev/epitaph/internal/text"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// maxNameBytes holds a process's 15 bytes, all escaped.
const maxNameBytes = 64

// identifier fits UIDs, boot and container IDs, and the names of volumes and signals.
func identifier(s string) bool {
	for i, c := range []byte(s) {
		alphanumeric := c >= '0' && c <= '9' || c >= 'A' && c <= 'Z' || c >= 'a' && c <= 'z'
		punctuation := c == '.' || c == '_' || c == '-'
		if !alphanumeric && (i == 0 || !punctuation) {
			return false
		}
	}
	return s != "" && len(s) <= 128
}

// eventRule says how one kind of event is checked.
type eventRule struct {
	// aboutPod demands a pod. An event of any other kind must name none.
	aboutPod bool
	// clean escapes and bounds the free text, and reports whether the rest is valid. It is nil for a kind that only the
	// aggregator may make.
	clean func(*epitaphv1.Event) bool
}

// eventRules has a row for each kind of event. A test fails for a kind that has none, and for any text field that its
// row lets through unchecked.
var eventRules = map[protoreflect.Name]eventRule{
	"container_exit":     {aboutPod: true, clean: func(e *epitaphv1.Event) bool { return cleanExit(e.GetContainerExit()) }},
	"process_oom":        {aboutPod: true, clean: func(e *epitaphv1.Event) bool { return cleanOOM(e.GetProcessOom()) }},
	"storage_overrun":    {aboutPod: true, clean: func(e *epitaphv1.Event) bool { return cleanUse(e.GetStorageOverrun()) }},
	"storage_warning":    {aboutPod: true, clean: func(e *epitaphv1.Event) bool { return cleanUse(e.GetStorageWarning()) }},
	"memory_warning":     {aboutPod: true, clean: func(e *epitaphv1.Event) bool { return cleanMemoryWarning(e.GetMemoryWarning()) }},
	"filesystem_warning": {clean: func(e *epitaphv1.Event) bool { return cleanWarning(e.GetFilesystemWarning()) }},
	"kernel_report":      {clean: func(e *epitaphv1.Event) bool { return cleanKernelReport(e.GetKernelReport()) }},
	"signal_crossing":    {clean: func(e *epitaphv1.Event) bool { return identifier(e.GetSignalCrossing().GetSignal()) }},
	"loss":               {clean: func(e *epitaphv1.Event) bool { return identifier(e.GetLoss().GetWhere()) }},
	"pod_verdict":        {},
	"node_verdict":       {},
	"remedy":             {},
}

// clean reports whether an agent may send this event, and escapes and bounds its free text.
func clean(event *epitaphv1.Event) bool {
	if event.GetKind() == nil || event.Time != nil && !event.GetTime().IsValid() {
		return false
	}
	rule := eventRules[event.ProtoReflect().WhichOneof(wire.EventKinds).Name()]
	if rule.clean == nil || !rule.clean(event) {
		return false
	}
	if rule.aboutPod {
		return cleanRef(event.GetPod())
	}
	return event.Pod == nil
}

func cleanExit(exit *epitaphv1.ContainerExit) bool {
	cleanNames(exit.GetProcess())
	for _, signal := range []*epitaphv1.Signal{exit.GetFatalSignal(), exit.GetStopSignal()} {
		cleanNames(signal.GetSender(), signal.GetOomKill().GetVictim())
	}
	for _, child := range []*epitaphv1.ChildDeath{exit.GetChildDeath(), exit.GetChildOom(), exit.GetChildCrash()} {
		cleanNames(child.GetProcess(), child.GetSender(), child.GetOomKill().GetVictim())
	}
	cleanFacts(exit.GetFacts())
	return identifier(exit.GetContainerId()) && optional(exit.GetContainer())
}

func cleanOOM(oom *epitaphv1.ProcessOOM) bool {
	cleanNames(oom.GetKill().GetVictim())
	return identifier(oom.GetSource()) && optional(oom.GetContainerId())
}

func cleanKernelReport(r *epitaphv1.KernelReport) bool {
	for _, name := range []*string{&r.Function, &r.Module, &r.Task, &r.Signature, &r.Device} {
		*name = text.Clean(*name, 192)
	}
	r.Message = text.Clean(r.GetMessage(), 512)
	return identifier(r.GetCause())
}

func cleanNames(processes ...*epitaphv1.Process) {
	for _, process := range processes {
		if process != nil {
			process.Name = text.Clean(process.GetName(), maxNameBytes)
		}
	}
}
