package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	grpccodes "google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/timestamppb"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"epitaph.dev/epitaph/internal/text"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const reconnectPause = 2 * time.Second

func watchCommand(c *cluster) *cobra.Command {
	var (
		from   since
		wanted codes
	)
	request := &epitaphv1.WatchRequest{FillGaps: true}
	command := &cobra.Command{
		Use: "watch", Short: "Follow verdicts, exits and warnings as they happen", Args: cobra.NoArgs,
		Long:    "It reconnects by itself, and replays the stored verdicts that it has missed. Events about nodes need -A.",
		Example: "  kubectl epitaph watch -A --kind podVerdict,nodeVerdict",
		RunE: c.run(func(ctx context.Context, p *printer, _ []string) error {
			request.Namespace, request.Codes = c.namespace, wanted
			if !from.IsZero() {
				request.Since = timestamppb.New(from.Time)
			}
			return c.watch(ctx, p, request)
		}),
	}
	kinds := wire.EventKindNames()
	command.Flags().StringSliceVar(&request.Kinds, "kind", nil, "only these kinds: "+strings.Join(kinds, ", "))
	command.Flags().StringSliceVar(&request.Nodes, "node", nil, "only these nodes")
	completeFlag(command, "kind", choices(kinds...))
	completeFlag(command, "node", c.completeNodes())
	addCodes(command, &wanted)
	addSince(command, &from, "begin with the verdicts stored since")
	c.addAddress(command)
	c.addAllNamespaces(command)
	addOutput(command, "wide")
	return command
}

// watch gives up only on a failure before its first cursor, and on a refusal.
func (c *cluster) watch(ctx context.Context, p *printer, request *epitaphv1.WatchRequest) error {
	for {
		heard := false
		err := c.withAggregator(ctx, func(ctx context.Context, connection *grpc.ClientConn) error {
			stream, err := epitaphv1.NewWatchServiceClient(connection).Watch(ctx, request)
			for err == nil && p.err == nil {
				var response *epitaphv1.WatchResponse
				response, err = stream.Recv()
				if err == nil {
					if !heard {
						p.note("Watching %s.", when(c.namespace == "", "the whole cluster")+when(c.namespace != "", "the namespace "+c.namespace))
					}
					heard = true
					request.Cursor = cmp.Or(response.GetCursor(), request.GetCursor())
					printResponse(p, response)
				}
			}
			return err
		})
		if ctx.Err() != nil || p.err != nil {
			return nil
		}
		refusal, isRefusal := errors.AsType[interface {
			error
			GRPCStatus() *status.Status
		}](err)
		if request.GetCursor() == "" || apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) || status.Code(err) == grpccodes.PermissionDenied {
			if isRefusal {
				return errors.New(refusal.GRPCStatus().Message())
			} else if apierrors.IsForbidden(err) {
				return fmt.Errorf("%w\nwithout it, follow the records: kubectl get podepitaphs --watch -o wide", err)
			}
			return err
		}
		if heard {
			p.note("The stream broke; reconnecting.")
		}
		time.Sleep(reconnectPause)
	}
}

func printResponse(p *printer, response *epitaphv1.WatchResponse) {
	event := response.GetEvent()
	switch {
	case event == nil && response.GetGap() == nil:
	case p.format == "json": // one on each line
		encoded, err := json.Marshal(message[*epitaphv1.WatchResponse]{response})
		p.err = cmp.Or(p.err, err)
		p.write(append(escapeUnicode(encoded), '\n'))
	case p.format == "yaml":
		p.line("---")
		p.data(message[*epitaphv1.WatchResponse]{response})
	case event == nil:
		p.line("Events may be missing here (%s). The stored verdicts since %s follow.", response.GetGap().GetReason(), response.GetGap().GetSince().AsTime().Local().Format(time.TimeOnly))
	default:
		subject := "node/" + event.GetNode()
		kind := "unknown"
		body := ""
		if pod := event.GetPod(); pod != nil {
			subject = cmp.Or(when(pod.GetName() != "", pod.GetNamespace()+"/"+pod.GetName()), pod.GetUid()) + when(p.wide(), " on "+event.GetNode())
		}
		if field := event.ProtoReflect().WhichOneof(wire.EventKinds); field != nil {
			kind = field.JSONName()
			body = summary(event, event.ProtoReflect().Get(field).Message())
		}
		p.line("%s  %-17s  %s  %s%s", event.GetTime().AsTime().Local().Format(time.TimeOnly), kind, subject, body, when(response.GetReplayed(), " (replayed)"))
	}
}

func summary(event *epitaphv1.Event, body protoreflect.Message) string {
	switch b := body.Interface().(type) {
	case *epitaphv1.PodVerdict:
		return b.GetReasonCode() + ": " + b.GetReason()
	case *epitaphv1.NodeVerdict:
		return b.GetReasonCode() + ", " + b.GetOutcome() + ": " + b.GetReason()
	case *epitaphv1.ContainerExit:
		return fmt.Sprintf(`Process "%s" ended with code %d.`, b.GetProcess().GetName(), b.GetExitCode())
	case *epitaphv1.ProcessOOM:
		return fmt.Sprintf(`The kernel killed process "%s".`, b.GetKill().GetVictim().GetName())
	case *epitaphv1.StorageUse:
		return fmt.Sprintf("%s holds %s of %s.", cmp.Or(b.GetVolume(), b.GetContainer(), "The pod"), text.Bytes(wire.Held(b)), text.Bytes(b.GetLimitBytes()))
	case *epitaphv1.FilesystemWarning:
		return fmt.Sprintf("%s has %d%% of its %s left%s%s.", b.GetFilesystem(), int(100*float64(b.GetAvailable())/float64(max(b.GetCapacity(), 1))), b.GetResource(), when(b.GetCleared(), ", and no longer fills"),
			when(b.GetTimeLeft() != nil, ", and the kubelet evicts in "+text.Span(b.GetTimeLeft().AsDuration())))
	case *epitaphv1.KernelReport:
		return b.GetMessage()
	case *epitaphv1.Remedy:
		return b.GetMessage()
	case *epitaphv1.Loss:
		return fmt.Sprintf("The %s of node %s lost %s.", b.GetWhere(), event.GetNode(), count(int(b.GetCount()), "event"))
	}
	return protojson.MarshalOptions{}.Format(body.Interface())
}
