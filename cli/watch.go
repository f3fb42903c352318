package main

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
)

const reconnectPause = 2 * time.Second

func watchCommand(c *cluster) *cobra.Command {
	var (
		from          since
		codes, faults words
	)
	request := &epitaphv1.WatchRequest{FillGaps: true}
	command := &cobra.Command{
		Use:     "watch",
		Short:   "Follow verdicts, exits and warnings as they happen",
		Args:    cobra.NoArgs,
		Long:    "It reconnects by itself, and replays the stored verdicts that it has missed. Events about nodes need -A.",
		Example: "  kubectl epitaph watch -A --kind podVerdict,nodeVerdict",
		RunE: c.runInstalled(func(ctx context.Context, p *printer, _ []string) error {
			request.Namespace, request.Codes = c.namespace, codes.chosen
			if !from.IsZero() {
				request.Since = timestamppb.New(from.Time)
			}
			return c.watch(ctx, p, request, faults)
		}),
	}
	kinds := wire.EventKindNames()
	command.Flags().StringSliceVar(&request.Kinds, "kind", nil, "only these kinds: "+strings.Join(kinds, ", "))
	command.Flags().StringSliceVar(&request.Nodes, "node", nil, "only these nodes")
	completeFlag(command, "kind", choices(kinds...))
	completeFlag(command, "node", c.completeNodes())
	addCodes(command, &codes)
	addFaults(command, &faults)
	addSince(command, &from, "begin with the verdicts stored since")
	c.addAddress(command)
	c.addAllNamespaces(command)
	addOutput(command, "wide")
	return command
}

// watch reconnects whenever the stream breaks. It gives up on a failure before the first cursor, and when access is denied.
func (c *cluster) watch(ctx context.Context, p *printer, request *epitaphv1.WatchRequest, faults words) error {
	for {
		var received bool
		a, err := c.access(ctx, c.namespace)
		if err == nil {
			err = c.withAggregator(ctx, a, func(ctx context.Context, connection *grpc.ClientConn) (err error) {
				received, err = c.printStream(ctx, p, connection, request, faults)
				return err
			})
		}
		if ctx.Err() != nil || p.err != nil {
			return nil
		}
		denied := apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) || status.Code(err) == grpccodes.PermissionDenied
		if denied || request.GetCursor() == "" {
			return describeWatchError(err)
		}
		if received {
			p.note("The stream broke; reconnecting.")
		}
		time.Sleep(reconnectPause)
	}
}

// printStream keeps the request's cursor current, until the stream or the output fails. It reports whether anything came.
func (c *cluster) printStream(
	ctx context.Context, p *printer, connection *grpc.ClientConn, request *epitaphv1.WatchRequest, faults words,
) (bool, error) {
	stream, err := epitaphv1.NewWatchServiceClient(connection).Watch(ctx, request)
	if err != nil {
		return false, err
	}
	scope := "the whole cluster"
	if c.namespace != "" {
		scope = "the namespace " + c.namespace
	}
	received := false
	for p.err == nil {
		response, err := stream.Recv()
		if err != nil {
			return received, err
		}
		if !received {
			p.note("Watching %s.", scope)
		}
		received = true
		request.Cursor = cmp.Or(response.GetCursor(), request.GetCursor())
		if event := response.GetEvent(); event == nil || faults.allows(event.GetPodVerdict().GetFault()) {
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
