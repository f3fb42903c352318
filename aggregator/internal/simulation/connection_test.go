package simulation

import (
	"cmp"
	"context"
	"io"
	"net/netip"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// methods are a process's gRPC handlers, by their full names. It implements grpc.ServiceRegistrar.
type methods map[string]func(grpc.ServerStream) error

func (m methods) RegisterService(service *grpc.ServiceDesc, implementation any) {
	for _, stream := range service.Streams {
		m["/"+service.ServiceName+"/"+stream.StreamName] = func(s grpc.ServerStream) error { return stream.Handler(implementation, s) }
	}
	for _, method := range service.Methods {
		m["/"+service.ServiceName+"/"+method.MethodName] = func(s grpc.ServerStream) error {
			response, err := method.Handler(implementation, s.Context(), s.RecvMsg, nil)
			if err != nil {
				return err
			}
			return s.SendMsg(response)
		}
	}
}

// connection carries gRPC calls without HTTP/2 and TLS, which would take most of a schedule's time.
type connection struct {
	w  *world
	to netip.AddrPort
	// up reports whether packets pass. While they do not, messages wait, and neither end notices.
	up func() bool
}

// keepaliveTimeout is how long a server takes to notice that its client has vanished.
const keepaliveTimeout = time.Minute

func (c *connection) Close() error { return nil }

func (c *connection) Invoke(ctx context.Context, method string, request, response any, _ ...grpc.CallOption) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := c.NewStream(ctx, nil, method)
	if err != nil {
		return err
	}
	return cmp.Or(stream.SendMsg(request), stream.RecvMsg(response))
}

func (c *connection) NewStream(ctx context.Context, _ *grpc.StreamDesc, method string, _ ...grpc.CallOption) (grpc.ClientStream, error) {
	var p *process
	err := c.w.waitUntil(ctx, func() bool {
		for _, r := range c.w.replicas {
			if r.address.GRPC == c.to && r.process.serving() {
				p = r.process
			}
		}
		return c.up()
	})
	if err != nil || p == nil {
		return nil, status.Error(codes.Unavailable, "no connection")
	}
	headers, _ := metadata.FromOutgoingContext(ctx)
	serverCtx, hangUp := context.WithCancel(metadata.NewIncomingContext(p.ctx, headers))
	toServer, toClient := make(chan message, 256), make(chan message, 256)
	c.w.running.Go(func() {
		defer hangUp()
		err := p.methods[method](&streamEnd{c, serverCtx, toServer, toClient})
		toClient <- message{end: cmp.Or(err, io.EOF)}
	})
	context.AfterFunc(ctx, func() {
		silence := time.AfterFunc(keepaliveTimeout, hangUp)
		if c.w.waitUntil(serverCtx, c.up) == nil {
			hangUp()
		}
		silence.Stop()
	})
	return &streamEnd{c, ctx, toClient, toServer}, nil
}

type message struct {
	body proto.Message
	end  error
	// arrived says that the network was up when it was sent.
	arrived bool
}

// streamEnd is a client's or a server's.
type streamEnd struct {
	*connection
	ctx     context.Context
	in, out chan message
}

func (s *streamEnd) SendMsg(body any) error {
	m := message{body: body.(proto.Message)}
	s.w.do(func() { m.arrived = s.up() })
	if len(s.out) < cap(s.out)-8 { // the rest is room for the stream's end
		s.out <- m
		return s.ctx.Err()
	}
	return status.Error(codes.Unavailable, "the window is full")
}

func (s *streamEnd) RecvMsg(into any) error {
	var m message
	select {
	case m = <-s.in:
	case <-s.ctx.Done():
		return s.ctx.Err()
	}
	if !m.arrived {
		if err := s.w.waitUntil(s.ctx, s.up); err != nil {
			return err
		}
	}
	if m.end == nil {
		proto.Merge(into.(proto.Message), m.body)
	}
	return m.end
}

func (s *streamEnd) Context() context.Context     { return s.ctx }
func (s *streamEnd) Header() (metadata.MD, error) { return nil, nil }
func (s *streamEnd) Trailer() metadata.MD         { return nil }
func (s *streamEnd) CloseSend() error             { return nil }
func (s *streamEnd) SetHeader(metadata.MD) error  { return nil }
func (s *streamEnd) SendHeader(metadata.MD) error { return nil }
func (s *streamEnd) SetTrailer(metadata.MD)       {}
