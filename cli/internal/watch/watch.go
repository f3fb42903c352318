// Package watch follows the aggregator's stream.
package watch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	grpccodes "google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"

	"epitaph.dev/epitaph/cli/internal/cmdline"
	"epitaph.dev/epitaph/cli/internal/history"
	"epitaph.dev/epitaph/cli/internal/kube"
	"epitaph.dev/epitaph/cli/internal/output"
)

const reconnectPause = 2 * time.Second

// Command returns "kubectl epitaph watch".
func Command(c *kube.Cluster) *cobra.Command {
	var (
		from          history.Since
		codes, faults history.Words
	)
	request := &epitaphv1.WatchRequest{FillGaps: true}
	command := &cobra.Command{
		Use:     "watch",
		Short:   "Follow verdicts, exits and warnings as they happen",
		Args:    cobra.NoArgs,
		Long:    "It reconnects by itself, and replays the stored verdicts that it has missed. Events about nodes need -A.",
		Example: "  kubectl epitaph watch -A --kind podVerdict,nodeVerdict",
		RunE: c.RunInstalled(func(ctx context.Context, p *output.Printer, _ []string) error {
			request.Namespace, request.Codes = c.Namespace, codes.Chosen
			if !from.IsZero() {
				request.Since = timestamppb.New(from.Time)
			}
			return watch(ctx, c, p, request, faults)
		}),
	}
	kinds := wire.EventKindNames()
	command.Flags().StringSliceVar(&request.Kinds, "kind", nil, "only these kinds: "+strings.Join(kinds, ", "))
	command.Flags().StringSliceVar(&request.Nodes, "node", nil, "only these nodes")
	cmdline.CompleteFlag(command, "kind", cmdline.Choices(kinds...))
	cmdline.CompleteFlag(command, "node", c.CompleteNodes())
	history.AddCodes(command, &codes)
	history.AddFaults(command, &faults)
	history.AddSince(command, &from, "begin with the verdicts stored since")
	c.AddAddress(command)
	c.AddAllNamespaces(command)
	output.AddOutput(command, "wide")
	return command
}

// watch reconnects whenever the stream breaks. It gives up on a failure before the first cursor, and when access is denied.
func watch(ctx context.Context, c *kube.Cluster, p *output.Printer, request *epitaphv1.WatchRequest, faults history.Words) error {
	for {
		var received bool
		a, err := c.Access(ctx, c.Namespace)
		if err == nil {
			err = c.WithAggregator(ctx, a, func(ctx context.Context, connection *grpc.ClientConn) (err error) {
				received, err = printStream(ctx, c, p, connection, request, faults)
				return err
			})
		}
		if ctx.Err() != nil || p.Err != nil {
			return nil
		}
		denied := apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) || status.Code(err) == grpccodes.PermissionDenied
		if denied || request.GetCursor() == "" {
			return describeWatchError(err)
		}
		if received {
			p.Note("The stream broke; reconnecting.")
		}
		time.Sleep(reconnectPause)
	}
}

// printStream keeps the request's cursor current, until the stream or the output fails. It reports whether anything came.
func printStream(
	ctx context.Context, c *kube.Cluster, p *output.Printer, connection *grpc.ClientConn, request *epitaphv1.WatchRequest, faults history.Words,
) (bool, error) {
	stream, err := epitaphv1.NewWatchServiceClient(connection).Watch(ctx, request)
	if err != nil {
		return false, err
	}
	scope := "the whole cluster"
	if c.Namespace != "" {
		scope = "the namespace " + c.Namespace
	}
	received := false
	for p.Err == nil {
		response, err := stream.Recv()
		if err != nil {
			return received, err
		}
		if !received {
			p.Note("Watching %s.", scope)
		}
		received = true
		request.Cursor = cmp.Or(response.GetCursor(), request.GetCursor())
		if event := response.GetEvent(); event == nil || faults.Allows(event.GetPodVerdict().GetFault()) {
			printResponse(p, response)
		}
	}
	return received, nil
}

type grpcError interface {
	error
	GRPCStatus() *status.Status
}

func describeWatchError(err error) error {
	if fromAggregator, ok := errors.AsType[grpcError](err); ok {
		return errors.New(fromAggregator.GRPCStatus().Message())
	}
	if apierrors.IsForbidden(err) {
		return fmt.Errorf("%w\nwithout it, follow the records: kubectl get podepitaphs --watch -o wide", err)
	}
	return err
}
