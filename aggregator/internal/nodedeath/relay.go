package nodedeath

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"epitaph.dev/epitaph/aggregator/internal/lastgasp"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/text"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const (
	// logArrivesIn is how long the log may take to follow its panic line.
	logArrivesIn = 250 * time.Millisecond
	relayTimeout = 5 * time.Second
)

// startRelay repeats a proven last gasp to the leader until stop is called, which is once the record is finished. The
// leader may change, or die before it has stored anything.
func (c *Panics) startRelay(ctx context.Context, g gasp, log *slog.Logger) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() {
		sleep(ctx, logArrivesIn)
		for ctx.Err() == nil && !c.leads() {
			if err := c.relay(ctx, g); err != nil && ctx.Err() == nil {
				log.Warn("cannot pass a last gasp on to the leader yet", "error", err)
			}
			sleep(ctx, standbyInterval)
		}
	})
	return func() {
		cancel()
		running.Wait()
	}
}

func (c *Panics) relay(ctx context.Context, g gasp) error {
	ctx, cancel := context.WithTimeout(ctx, relayTimeout)
	defer cancel()
	return c.Leader.SendLastGasp(ctx, &epitaphv1.RelayRequest{
		Node:      g.Node,
		BootId:    g.BootID,
		Proof:     string(g.Proof),
		Message:   g.Message,
		KernelLog: c.LastGasps.Log(g.Panic),
		Age:       durationpb.New(time.Since(g.arrived)),
	})
}

// TakeRelayed takes what a standby relays. The challenge and every guard then apply as to a last gasp heard at first hand.
func (c *Panics) TakeRelayed(request *epitaphv1.RelayRequest) error {
	p := lastgasp.Panic{
		Node:    request.GetNode(),
		BootID:  request.GetBootId(),
		Proof:   api.Proof(request.GetProof()),
		Message: text.Clean(request.GetMessage(), lastgasp.MaxMessageBytes),
	}
	age := request.GetAge().AsDuration()
	if !p.Proven() || p.BootID == "" || age < 0 {
		return status.Error(codes.InvalidArgument, "it must be the proven panic of a boot")
	}
	if !c.leads() {
		return status.Error(codes.Unavailable, "this aggregator does not lead")
	}
	c.LastGasps.KeepLog(p, request.GetKernelLog())
	c.reportAt(p, time.Now().Add(-age))
	return nil
}
