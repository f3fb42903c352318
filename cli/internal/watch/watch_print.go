package watch

import (
	"cmp"
	"encoding/json"
	"fmt"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/timestamppb"

	"epitaph.dev/epitaph/internal/text"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"

	"epitaph.dev/epitaph/cli/internal/output"
)

func printResponse(p *output.Printer, response *epitaphv1.WatchResponse) {
	event := response.GetEvent()
	switch {
	case event == nil && response.GetGap() == nil:
	case p.Format == "json": // one on each line
		encoded, err := json.Marshal(output.ProtoJSON[*epitaphv1.WatchResponse]{Value: response})
		p.Err = cmp.Or(p.Err, err)
		p.Write(append(output.EscapeUnicode(encoded), '\n'))
	case p.Format == "yaml":
		p.Line("---")
		p.Encode(output.ProtoJSON[*epitaphv1.WatchResponse]{Value: response})
	case p.Structured():
		p.Encode(output.ProtoJSON[*epitaphv1.WatchResponse]{Value: response})
		p.NoHeaders = true
	case event.GetContainerExit().GetSandbox() && !p.Wide():
	case event == nil:
		gap := response.GetGap()
		p.Line("Events may be missing here (%s). The stored verdicts since %s follow.", gap.GetReason(), clockTime(gap.GetSince()))
	default:
		printEvent(p, event, response.GetReplayed())
	}
}

func clockTime(t *timestamppb.Timestamp) string { return t.AsTime().Local().Format(time.TimeOnly) }

func printEvent(p *output.Printer, event *epitaphv1.Event, replayed bool) {
	subject := "node/" + event.GetNode()
	if pod := event.GetPod(); pod != nil {
		subject = pod.GetUid()
		if pod.GetName() != "" {
			subject = pod.GetNamespace() + "/" + pod.GetName()
		}
		subject += output.OnlyIf(p.Wide(), " on "+event.GetNode())
	}
	if job := event.GetJobFailure(); job != nil {
		subject = job.GetNamespace() + "/job/" + job.GetName()
	}
	kind := "unknown"
	body := ""
	if field := event.ProtoReflect().WhichOneof(wire.EventKinds); field != nil {
		kind = field.JSONName()
		body = summary(event, event.ProtoReflect().Get(field).Message())
	}
	p.Line("%s  %-17s  %s  %s%s", clockTime(event.GetTime()), kind, subject, body, output.OnlyIf(replayed, " (replayed)"))
}

func describeExit(exit *epitaphv1.ContainerExit) string {
	ended := fmt.Sprintf(`Process "%s" ended with code %d.`, exit.GetProcess().GetName(), exit.GetExitCode())
	kill := cmp.Or(exit.GetFatalSignal().GetOomKill(), exit.GetChildDeath().GetOomKill())
	switch {
	case kill != nil:
		limit := output.OnlyIf(kill.GetLimitBytes() > 0, ", at a limit of "+text.Bytes(int64(kill.GetLimitBytes())))
		return fmt.Sprintf(`OOM kill: the kernel killed process "%s"%s. %s`, kill.GetVictim().GetName(), limit, ended)
	case exit.GetSandbox():
		return "The pod's sandbox ended. That is none of its containers."
	}
	return ended
}

func summary(event *epitaphv1.Event, body protoreflect.Message) string {
	switch b := body.Interface().(type) {
	case *epitaphv1.PodVerdict:
		return b.GetReasonCode() + ": " + b.GetReason()
	case *epitaphv1.NodeVerdict:
		return b.GetReasonCode() + ", " + b.GetOutcome() + ": " + b.GetReason()
	case *epitaphv1.ContainerExit:
		return describeExit(b)
	case *epitaphv1.ProcessOOM:
		return fmt.Sprintf(`OOM kill: the kernel killed process "%s".`, b.GetKill().GetVictim().GetName())
	case *epitaphv1.StorageUse:
		holder := cmp.Or(b.GetVolume(), b.GetContainer(), "The pod")
		return fmt.Sprintf("%s holds %s of %s.", holder, text.Bytes(wire.Held(b)), text.Bytes(b.GetLimitBytes()))
	case *epitaphv1.FilesystemWarning:
		percent := int(100 * float64(b.GetAvailable()) / float64(max(b.GetCapacity(), 1)))
		cleared := output.OnlyIf(b.GetCleared(), ", and no longer fills")
		forecast := output.OnlyIf(b.GetTimeLeft() != nil, ", and the kubelet evicts in "+text.Duration(b.GetTimeLeft().AsDuration()))
		return fmt.Sprintf("%s has %d%% of its %s left%s%s.", b.GetFilesystem(), percent, b.GetResource(), cleared, forecast)
	case *epitaphv1.MemoryWarning:
		return fmt.Sprintf(`Container "%s" reaches its memory limit of %s in %s.`,
			b.GetContainer(), text.Bytes(b.GetLimitBytes()), text.Duration(b.GetTimeLeft().AsDuration()))
	case *epitaphv1.StallWarning:
		return fmt.Sprintf(`Container "%s" has been stalled for %s.`, b.GetContainer(), text.Duration(time.Duration(b.GetActivity().GetSeconds())*time.Second))
	case *epitaphv1.KernelReport:
		return b.GetMessage()
	case *epitaphv1.JobFailure:
		return event.GetMessage()
	case *epitaphv1.Remedy:
		return b.GetMessage()
	case *epitaphv1.Loss:
		return fmt.Sprintf("The %s of node %s lost %s.", b.GetWhere(), event.GetNode(), output.Plural(int(b.GetCount()), "event"))
	}
	return protojson.MarshalOptions{}.Format(body.Interface())
}
