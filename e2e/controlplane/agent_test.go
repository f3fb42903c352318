//go:build lab

package controlplane

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"epitaph.dev/epitaph/e2e/lab"
	"epitaph.dev/epitaph/internal/gaspframe"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// agent is a stream. It leaves challenges unanswered, like a dead node's, unless answers is set.
type agent struct {
	stream             epitaphv1.AgentService_ReportClient
	answers, delivered atomic.Bool
	challenges         atomic.Int32
	// lastAnswers is how many challenges it answers before it falls silent.
	lastAnswers atomic.Int32
	newKeys     atomic.Pointer[epitaphv1.BootKeys]

	mu    sync.Mutex
	acked []uint64
}

func greet(
	ctx context.Context, client epitaphv1.AgentServiceClient, hello *epitaphv1.Hello,
) (epitaphv1.AgentService_ReportClient, *epitaphv1.BootKeys, error) {
	stream, err := client.Report(ctx)
	if err != nil {
		return nil, nil, err
	}
	_ = stream.Send(&epitaphv1.ReportRequest{Kind: &epitaphv1.ReportRequest_Hello{Hello: hello}}) // Recv has the reason
	response, err := stream.Recv()
	return stream, response.GetWelcome().GetKeys(), err
}

func (n *node) connect(t *testing.T) *agent {
	t.Helper()
	ctx, connection := lab.Dial(t, n.aggregator, n.token)
	a := &agent{}
	lab.Eventually(t, func() (err error) {
		n.keyBoot = n.bootID
		a.stream, n.keys, err = greet(ctx, epitaphv1.NewAgentServiceClient(connection), &epitaphv1.Hello{
			Node: n.name, BootId: n.bootID, SpoolId: "spool",
		})
		return err
	})
	secrets.Store(n.keys.GetSecret(), true)
	go func() {
		for response, err := a.stream.Recv(); err == nil; response, err = a.stream.Recv() {
			a.mu.Lock()
			a.acked = append(a.acked, response.GetAck().GetSequences()...)
			a.delivered.CompareAndSwap(false, response.GetDelivered().GetToken() == "token")
			a.newKeys.CompareAndSwap(nil, response.GetKeys())
			if response.GetChallenge() != nil {
				a.challenges.Add(1)
				if a.answers.Load() || a.lastAnswers.Add(-1) >= 0 {
					_ = a.stream.Send(&epitaphv1.ReportRequest{Kind: &epitaphv1.ReportRequest_Answer{Answer: &epitaphv1.Challenge{}}})
				}
			}
			a.mu.Unlock()
		}
	}()
	return a
}

// awaitNodesCached returns once the aggregator knows every Node made so far: it takes a later one's stream. Until then it
// refuses their streams and drops their datagrams.
func awaitNodesCached(t *testing.T) {
	t.Helper()
	newNode(t).connect(t)
}

// arm connects, and returns once a test has come by the node's channel.
func (n *node) arm(t *testing.T) *agent {
	t.Helper()
	a := n.connect(t)
	if !n.ebpf {
		a.send(t, registration(n.address, !n.byPort))
	}
	lab.Eventually(t, func() error {
		if n.ebpf {
			n.udp(t, 999, n.sign(gaspframe.Test, "token"))
		} else {
			n.kernelSays(t, 11, wire.TestLine+"token")
		}
		return lab.Unless(a.delivered.Load(), "no test line was confirmed")
	})
	return a
}

// keepBeating gives the stream a living agent's heartbeat.
func (a *agent) keepBeating(t *testing.T) *agent {
	go func() {
		for ; t.Context().Err() == nil; time.Sleep(time.Second) {
			a.mu.Lock()
			_ = a.stream.Send(&epitaphv1.ReportRequest{
				Kind: &epitaphv1.ReportRequest_Heartbeat{Heartbeat: &epitaphv1.Heartbeat{}},
			}) // it ends with the test
			a.mu.Unlock()
		}
	}()
	return a
}

func registration(address string, userdata bool) *epitaphv1.ReportRequest {
	target := &epitaphv1.NetconsoleTarget{SourceAddress: address, Userdata: userdata}
	return &epitaphv1.ReportRequest{Kind: &epitaphv1.ReportRequest_Registration{Registration: &epitaphv1.Registration{Target: target}}}
}

func (a *agent) register(t *testing.T, address string) {
	t.Helper()
	a.send(t, registration(address, true))
	a.sync(t)
}

func (a *agent) send(t *testing.T, request *epitaphv1.ReportRequest) {
	t.Helper()
	a.mu.Lock()
	defer a.mu.Unlock()
	lab.Check(t, a.stream.Send(request))
}

func (a *agent) report(t *testing.T, sequence uint64, event *epitaphv1.Event) {
	t.Helper()
	a.send(t, &epitaphv1.ReportRequest{
		Kind: &epitaphv1.ReportRequest_Event{Event: &epitaphv1.SequencedEvent{Sequence: sequence, Event: event}},
	})
}

func (a *agent) ackCount(sequence uint64) int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(slices.DeleteFunc(slices.Clone(a.acked), func(s uint64) bool { return s != sequence }))
}

func (a *agent) awaitAcks(t *testing.T, sequence uint64, count int) {
	t.Helper()
	lab.Eventually(t, func() error {
		if a.ackCount(sequence) < count {
			return fmt.Errorf("event %d is not acknowledged", sequence)
		}
		return nil
	})
}

// sync returns once the aggregator has handled all that was sent before. Event 0 never reaches a watcher.
func (a *agent) sync(t *testing.T) {
	t.Helper()
	before := a.ackCount(0)
	a.report(t, 0, &epitaphv1.Event{Kind: &epitaphv1.Event_Loss{Loss: &epitaphv1.Loss{Where: "test"}}})
	a.awaitAcks(t, 0, before+1)
}
