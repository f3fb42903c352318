package lastgasp

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"time"

	"epitaph.dev/epitaph/internal/gaspframe"
)

const (
	// proofTimeout is how long a connection may stay without a valid frame. An agent sends a test at once.
	proofTimeout = time.Minute
	acceptPause  = time.Second
)

// ServeTCP reads frames from connections until the context ends. They are for networks that drop UDP between nodes.
// The listener must bound them. report must not wait.
func (s *Receiver) ServeTCP(ctx context.Context, listener net.Listener, report func(Panic)) error {
	var reading sync.WaitGroup
	defer reading.Wait()
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	for {
		connection, err := listener.Accept()
		switch {
		case err == nil:
			reading.Go(func() {
				defer connection.Close()
				defer context.AfterFunc(ctx, func() { _ = connection.Close() })()
				s.readFrames(connection, report)
			})
		case ctx.Err() != nil:
			return nil
		default:
			slog.Warn("cannot accept a connection for last gasps", "error", err)
			time.Sleep(acceptPause)
		}
	}
}

// readFrames returns at the first frame that is not valid.
func (s *Receiver) readFrames(connection net.Conn, report func(Panic)) {
	buffer := make([]byte, gaspframe.MaxFrameBytes)
	for deadline := time.Now().Add(proofTimeout); connection.SetReadDeadline(deadline) == nil; deadline = (time.Time{}) {
		packet, err := gaspframe.Read(connection, buffer)
		if errors.Is(err, gaspframe.ErrMalformed) {
			s.malformed.Inc()
		}
		if err != nil {
			return
		}
		s.mu.Lock()
		found, valid := s.receiveFrame(packet)
		s.mu.Unlock()
		if !valid {
			return
		}
		if found.Proven() {
			report(found)
		}
	}
}
