package uplink

import (
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"epitaph.dev/epitaph/internal/timers"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const (
	// statusInterval is how often the status is looked at for a change.
	statusInterval = time.Second
	// maxInquiries bounds those that wait. Further ones get no answer.
	maxInquiries = 32
)

// Stream is the agent's end of a call to Report.
type Stream = epitaphv1.AgentService_ReportClient

// send leaves the error of a closed stream to Recv, which knows the reason.
func send(s Stream, request *epitaphv1.ReportRequest) error {
	if err := s.Send(request); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

func (l *link) greet(s Stream) (*epitaphv1.BootKeys, error) {
	hello := &epitaphv1.Hello{Node: l.Node, BootId: l.BootID, SpoolId: l.Spool.ID()}
	if err := send(s, &epitaphv1.ReportRequest{Kind: &epitaphv1.ReportRequest_Hello{Hello: hello}}); err != nil {
		return nil, err
	}
	response, err := s.Recv()
	return response.GetWelcome().GetKeys(), err
}

// pump runs a stream until it breaks. When its aggregator leads, it replays all that is unacknowledged.
func (l *link) pump(s Stream) error {
	challenged := make(chan struct{}, 1)
	leads := make(chan struct{}, 1)
	broken := make(chan error, 1)
	inquiries := make(chan *epitaphv1.Inquiry, maxInquiries)
	reports := make(chan *epitaphv1.ReportRequest)
	go func() { broken <- l.receive(s, challenged, leads, inquiries) }()
	report := func(request *epitaphv1.ReportRequest) {
		select {
		case reports <- request:
		case <-s.Context().Done():
		}
	}
	go l.register(s.Context(), report)
	go l.observe(s.Context(), inquiries, report)

	heartbeat := timers.Aligned(wire.HeartbeatInterval)
	var (
		sent    uint64
		status  *epitaphv1.Status
		arrived <-chan struct{} // nil until the aggregator leads
	)
	err := sendHeartbeat(s) // the aggregator reads the node's clock from it, and needs that before any exit
	for err == nil {
		select {
		case err = <-broken:
		case <-challenged:
			err = send(s, &epitaphv1.ReportRequest{Kind: &epitaphv1.ReportRequest_Answer{Answer: &epitaphv1.Challenge{}}})
		case <-heartbeat:
			heartbeat = timers.Aligned(wire.HeartbeatInterval)
			err = sendHeartbeat(s)
		case report := <-reports:
			status = cmp.Or(report.GetStatus(), status)
			err = send(s, report)
		case <-leads:
			l.setState(nil)
			arrived = l.Spool.Arrived()
			err = l.catchUp(s, status)
		case <-arrived:
		}
		if err == nil && arrived != nil { // on every turn, since the stream to a dead leader can take the signal
			sent, err = l.sendAfter(s, sent)
		}
	}
	return err
}

// catchUp tells a new leader what it ignored as a standby.
func (l *link) catchUp(s Stream, status *epitaphv1.Status) (err error) {
	if status != nil {
		err = send(s, &epitaphv1.ReportRequest{Kind: &epitaphv1.ReportRequest_Status{Status: status}})
	}
	if previous := l.PreviousBoot(); err == nil && previous != nil {
		err = send(s, &epitaphv1.ReportRequest{Kind: &epitaphv1.ReportRequest_PreviousBoot{PreviousBoot: previous}})
	}
	return err
}

// register has its own goroutine because a stalled disk must not keep the registration from the aggregator.
func (l *link) register(ctx context.Context, report func(*epitaphv1.ReportRequest)) {
	for last := (*epitaphv1.Registration)(nil); ; {
		changed := l.LastGasp.Changed()
		if now := l.LastGasp.Registration(l.to); !proto.Equal(now, last) {
			last = now
			report(&epitaphv1.ReportRequest{Kind: &epitaphv1.ReportRequest_Registration{Registration: now}})
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

// observe has its own goroutine because the status waits for the disk, and an answer to a challenge must not.
func (l *link) observe(ctx context.Context, inquiries <-chan *epitaphv1.Inquiry, report func(*epitaphv1.ReportRequest)) {
	for last := (*epitaphv1.Status)(nil); ; {
		if status := l.Status(); !proto.Equal(status, last) {
			last = status
			report(&epitaphv1.ReportRequest{Kind: &epitaphv1.ReportRequest_Status{Status: status}})
		}
		select {
		case inquiry := <-inquiries:
			findings := &epitaphv1.Findings{Id: inquiry.GetId(), State: l.Inspect(inquiry)}
			report(&epitaphv1.ReportRequest{Kind: &epitaphv1.ReportRequest_Findings{Findings: findings}})
		case <-timers.Aligned(statusInterval):
		case <-ctx.Done():
			return
		}
	}
}

func (l *link) sendAfter(s Stream, sent uint64) (uint64, error) {
	for _, event := range l.Spool.After(sent) {
		if err := send(s, &epitaphv1.ReportRequest{Kind: &epitaphv1.ReportRequest_Event{Event: event}}); err != nil {
			return sent, err
		}
		sent = event.GetSequence()
	}
	return sent, nil
}

func (l *link) receive(s Stream, challenged, leads chan<- struct{}, inquiries chan<- *epitaphv1.Inquiry) error {
	signal := func(to chan<- struct{}) {
		select {
		case to <- struct{}{}:
		default:
		}
	}
	for {
		response, err := s.Recv()
		if err != nil {
			return err
		}
		switch kind := response.GetKind().(type) {
		case *epitaphv1.ReportResponse_Ack:
			l.Spool.Ack(kind.Ack.GetSequences())
		case *epitaphv1.ReportResponse_Challenge:
			signal(challenged)
		case *epitaphv1.ReportResponse_Lead:
			signal(leads)
		case *epitaphv1.ReportResponse_Inquiry:
			select {
			case inquiries <- kind.Inquiry:
			default:
			}
		case *epitaphv1.ReportResponse_Delivered:
			l.LastGasp.Delivered(l.to, kind.Delivered.GetToken())
		case *epitaphv1.ReportResponse_Keys:
			l.LastGasp.Welcomed(kind.Keys)
		}
	}
}

func sendHeartbeat(s Stream) error {
	return send(s, &epitaphv1.ReportRequest{Kind: &epitaphv1.ReportRequest_Heartbeat{Heartbeat: &epitaphv1.Heartbeat{Sent: timestamppb.Now()}}})
}
