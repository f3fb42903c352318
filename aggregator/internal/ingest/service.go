// Package ingest receives the agents' streams, checks what they say, and passes it on.
package ingest

import (
	"errors"
	"io"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"epitaph.dev/epitaph/aggregator/internal/agents"
	"epitaph.dev/epitaph/aggregator/internal/announce"
	"epitaph.dev/epitaph/aggregator/internal/kube"
	"epitaph.dev/epitaph/aggregator/internal/lastgasp"
	"epitaph.dev/epitaph/aggregator/internal/nodedeath"
	"epitaph.dev/epitaph/aggregator/internal/podcontroller"
	"epitaph.dev/epitaph/aggregator/internal/remedy"
	"epitaph.dev/epitaph/aggregator/internal/server/auth"
	"epitaph.dev/epitaph/aggregator/internal/server/certs"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const (
	helloTimeout = 30 * time.Second
	// A stream is read no faster than this, so that one node cannot take the others' share. The burst holds two full
	// spools, so an agent's answer to a challenge does not wait behind its replay.
	messagesPerSecond, messageBurst = 2000, 4096
)

// Service takes what each agent says of its own node, and nothing that it says of another.
type Service struct {
	epitaphv1.UnimplementedAgentServiceServer

	Reviewer *auth.Reviewer
	// Until they have been told to lead, the service takes only registrations and signs of life.
	Sessions  *agents.Sessions
	Cache     *kube.Cache
	Pods      *podcontroller.Controller
	Nodes     *nodedeath.Monitor
	LastGasps *lastgasp.Receiver
	Issuer    *certs.Issuer
	Announcer *announce.Announcer
	Remedies  *remedy.Controller
	// Dropped counts messages by reason: "malformed" or "foreign".
	Dropped *prometheus.CounterVec
}

type stream = epitaphv1.AgentService_ReportServer

// Report implements epitaphv1.AgentServiceServer.
func (s *Service) Report(stream stream) error {
	arrived := time.Now()
	agent, err := s.Reviewer.Agent(stream.Context())
	if err != nil {
		return err
	}
	hello, err := s.awaitHello(stream)
	if err != nil {
		return err
	}
	if err := s.checkHello(agent.Node, hello); err != nil {
		return err
	}
	session := s.Sessions.Open(agent.Pod, hello, arrived)
	defer s.Sessions.Close(session)
	s.LastGasps.Boot(session.Node, session.BootID)
	welcome := &epitaphv1.Welcome{Keys: s.Issuer.Root().BootKeys(session.Node, session.BootID)}
	if err := stream.Send(&epitaphv1.ReportResponse{Kind: &epitaphv1.ReportResponse_Welcome{Welcome: welcome}}); err != nil {
		return err
	}
	session.SendOn(stream)
	return s.listen(stream, session)
}

// awaitHello returns nil where none comes in time. Recv cannot be cancelled, but it ends with the call.
func (s *Service) awaitHello(stream stream) (*epitaphv1.Hello, error) {
	type received struct {
		request *epitaphv1.ReportRequest
		err     error
	}
	first := make(chan received, 1)
	go func() {
		request, err := s.receive(stream)
		first <- received{request, err}
	}()
	select {
	case r := <-first:
		return r.request.GetHello(), r.err
	case <-time.After(helloTimeout):
		return nil, nil
	}
}

func (s *Service) receive(stream stream) (*epitaphv1.ReportRequest, error) {
	request, err := stream.Recv()
	if status.Code(err) == codes.ResourceExhausted { // too large to skip, so it costs the stream
		s.Dropped.WithLabelValues("malformed").Inc()
	}
	return request, err
}

func (s *Service) listen(stream stream, from *agents.Session) error {
	pace := rate.NewLimiter(messagesPerSecond, messageBurst)
	for {
		request, err := s.receive(stream)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if from.Ended() {
			return status.Error(codes.Aborted, "the node has a newer stream, or its Node or its agent's pod was deleted")
		}
		s.handle(from, request)
		time.Sleep(pace.Reserve().Delay())
	}
}

func (s *Service) checkHello(node string, hello *epitaphv1.Hello) error {
	switch {
	case !identifier(hello.GetBootId()) || !identifier(hello.GetSpoolId()):
		s.Dropped.WithLabelValues("malformed").Inc()
		return status.Error(codes.InvalidArgument, "the first message must be a Hello with a boot ID and a spool ID")
	case hello.GetNode() != node:
		s.Dropped.WithLabelValues("foreign").Inc()
		return status.Errorf(codes.PermissionDenied, "the token is for the node %s", node)
	case s.Cache.Node(node) == nil:
		return status.Errorf(codes.FailedPrecondition, "there is no Node named %s", node)
	}
	return nil
}
