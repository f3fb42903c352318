package ingest

import (
	"regexp"
	"slices"

	"google.golang.org/protobuf/reflect/protoreflect"

	api "epitaph.dev/epitaph/api/v1alpha1"

	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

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
	// valid reports whether all but the free text is. It is nil for a kind that only the aggregator may make.
	valid func(*epitaphv1.Event) bool
	// textBytes bounds each of its strings.
	textBytes int
}

const nameBytes, fileBytes, lineBytes = 128, wire.MaxFileNameBytes, 512

// eventRules has a row for each kind of event. A test fails for a kind that has none.
var eventRules = map[protoreflect.Name]eventRule{
	"container_exit":     {true, func(e *epitaphv1.Event) bool { return validExit(e.GetContainerExit()) }, nameBytes},
	"process_oom":        {true, func(e *epitaphv1.Event) bool { return validOOM(e.GetProcessOom()) }, nameBytes},
	"storage_overrun":    {true, func(e *epitaphv1.Event) bool { return validUse(e.GetStorageOverrun()) }, fileBytes},
	"storage_warning":    {true, func(e *epitaphv1.Event) bool { return validUse(e.GetStorageWarning()) }, fileBytes},
	"memory_warning":     {true, func(e *epitaphv1.Event) bool { return identifier(e.GetMemoryWarning().GetContainer()) }, nameBytes},
	"stall_warning":      {true, func(e *epitaphv1.Event) bool { return identifier(e.GetStallWarning().GetContainer()) }, nameBytes},
	"filesystem_warning": {false, func(e *epitaphv1.Event) bool { return validWarning(e.GetFilesystemWarning()) }, fileBytes},
	"kernel_report":      {false, func(e *epitaphv1.Event) bool { return identifier(e.GetKernelReport().GetCause()) }, lineBytes},
	"signal_crossing":    {false, func(e *epitaphv1.Event) bool { return identifier(e.GetSignalCrossing().GetSignal()) }, nameBytes},
	"loss":               {false, func(e *epitaphv1.Event) bool { return identifier(e.GetLoss().GetWhere()) }, nameBytes},
	"pod_verdict":        {},
	"node_verdict":       {},
	"remedy":             {},
	"job_failure":        {},
}

// clean reports whether an agent may send this event, and escapes and bounds its text.
func clean(event *epitaphv1.Event) bool {
	if event.GetKind() == nil || event.Time != nil && !event.GetTime().IsValid() {
		return false
	}
	kind := event.ProtoReflect().WhichOneof(wire.EventKinds)
	rule := eventRules[kind.Name()]
	if rule.valid == nil || !rule.valid(event) {
		return false
	}
	if exit := event.GetContainerExit(); exit != nil {
		trimFacts(exit.GetFacts())
		exit.LostPeers = exit.GetLostPeers()[:min(len(exit.GetLostPeers()), wire.MaxLostPeers)]
	}
	wire.CleanStrings(event.ProtoReflect().Get(kind).Message().Interface(), rule.textBytes)
	if rule.aboutPod {
		return cleanRef(event.GetPod())
	}
	return event.Pod == nil
}

func validExit(exit *epitaphv1.ContainerExit) bool {
	return identifier(exit.GetContainerId()) && optional(exit.GetContainer())
}

func validOOM(oom *epitaphv1.ProcessOOM) bool {
	return identifier(oom.GetSource()) && optional(oom.GetContainerId())
}

var fingerprint = regexp.MustCompile(`^(?:[0-9a-f]{8})?$`)

// validError holds where nothing but our own words and a hash would leave the last words.
func validError(logged *epitaphv1.LoggedError) bool {
	runtimes := []string{api.RuntimeJVM, api.RuntimeNode, api.RuntimeDotNet}
	if logged.GetClass() != api.ClassHeap {
		runtimes = []string{""}
	}
	return slices.Contains(api.Classes, logged.GetClass()) && slices.Contains(runtimes, logged.GetRuntime()) && fingerprint.MatchString(logged.GetFingerprint())
}

// trimFacts bounds their lists, and drops what is the aggregator's own to find. An exit is worth more than its details, so
// it is never refused for them.
func trimFacts(facts *epitaphv1.Facts) {
	const maxSamples, maxFileMounts = 32, 3
	if facts == nil {
		return
	}
	facts.Obstacle = nil
	facts.Bystander = nil
	facts.UnhandledSignal = ""
	facts.Error = nil
	facts.Follows = nil
	facts.Dependency = nil
	facts.Listening = facts.GetListening()[:min(len(facts.GetListening()), wire.MaxListeners)]
	if use := facts.GetMemory(); use != nil {
		use.EarlierImage = ""
		use.Samples = use.GetSamples()[:min(len(use.GetSamples()), maxSamples)]
		use.Files = use.GetFiles()[:min(len(use.GetFiles()), maxFileMounts)]
	}
}
