//go:build guest

package main

import (
	"crypto/tls"
	"net"
	"os"
	"runtime"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"

	"epitaph.dev/epitaph/internal/gaspframe"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// startAggregators serves a leader and a standby. They are in a network namespace of their own, since an agent arms no
// last gasp towards its own node. The guest's two network cards are on one hub, since netconsole refuses a veth.
func startAggregators(config *tls.Config) {
	check(shell(`modprobe virtio_net; ip netns add peers; ip link set eth1 netns peers
		ip address add 10.90.0.1/24 dev eth0; ip link set eth0 up; ip -n peers link set eth1 up
		for n in 2 3; do ip -n peers address add 10.90.0.$n/24 dev eth1; done`).Run())
	var listening sync.WaitGroup
	listening.Go(func() {
		runtime.LockOSThread() // the thread ends with this goroutine
		namespace := must(os.Open("/run/netns/peers"))
		defer namespace.Close()
		check(unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET))
		(&aggregator{leads: true}).listen("10.90.0.2", config)
		(&aggregator{}).listen("10.90.0.3", config)
	})
	listening.Wait()
}

// aggregator acknowledges every event, and confirms every test of a last gasp.
type aggregator struct {
	epitaphv1.UnimplementedAgentServiceServer
	leads bool

	mu     sync.Mutex
	stream epitaphv1.AgentService_ReportServer
}

func (a *aggregator) listen(ip string, config *tls.Config) {
	pings := keepalive.EnforcementPolicy{MinTime: wire.HeartbeatInterval}
	server := grpc.NewServer(grpc.Creds(credentials.NewTLS(config)), grpc.KeepaliveEnforcementPolicy(pings))
	epitaphv1.RegisterAgentServiceServer(server, a)
	streams := must(net.Listen("tcp", ip+":9470"))
	datagrams := must(net.ListenPacket("udp", ip+":6666"))
	frames := must(net.Listen("tcp", ip+":6666"))
	go func() { check(server.Serve(streams)) }()
	go a.readDatagrams(datagrams)
	go func() {
		for {
			go a.readFrames(must(frames.Accept()))
		}
	}()
}

func (a *aggregator) Report(stream epitaphv1.AgentService_ReportServer) error {
	a.mu.Lock()
	a.stream = stream
	a.mu.Unlock()
	keys := &epitaphv1.BootKeys{Secret: strings.Repeat("K", 26), SourcePort: 7001, UserdataPort: 7002,
		SigningKey: make([]byte, gaspframe.KeyBytes)}
	a.send(&epitaphv1.ReportResponse{Kind: &epitaphv1.ReportResponse_Welcome{Welcome: &epitaphv1.Welcome{Keys: keys}}})
	if a.leads {
		a.send(&epitaphv1.ReportResponse{Kind: &epitaphv1.ReportResponse_Lead{Lead: &epitaphv1.Lead{}}})
	}
	for {
		request, err := stream.Recv()
		if err != nil {
			return err
		}
		if request.GetEvent() != nil {
			ack := &epitaphv1.Ack{Sequences: []uint64{request.GetEvent().GetSequence()}}
			a.send(&epitaphv1.ReportResponse{Kind: &epitaphv1.ReportResponse_Ack{Ack: ack}})
		}
	}
}

func (a *aggregator) send(response *epitaphv1.ReportResponse) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.stream != nil {
		_ = a.stream.Send(response) // Recv gets the error
	}
}

func (a *aggregator) readDatagrams(socket net.PacketConn) {
	for buffer := make([]byte, 2048); ; {
		n, _, err := socket.ReadFrom(buffer)
		check(err)
		a.confirm(buffer[:n])
	}
}

func (a *aggregator) readFrames(connection net.Conn) {
	defer connection.Close()
	for {
		packet, err := gaspframe.Read(connection, make([]byte, gaspframe.MaxFrameBytes))
		if err != nil {
			return
		}
		a.confirm(packet)
	}
}

func (a *aggregator) confirm(packet []byte) {
	_, rest, isTest := strings.Cut(string(packet), wire.TestLine)
	token, _, _ := strings.Cut(rest, "\n")
	if frame, err := gaspframe.Open(packet, make([]byte, gaspframe.KeyBytes)); err == nil {
		token, isTest = string(frame.Text), frame.Kind == gaspframe.Test
	}
	if isTest {
		a.send(&epitaphv1.ReportResponse{Kind: &epitaphv1.ReportResponse_Delivered{Delivered: &epitaphv1.Delivered{Token: token}}})
	}
}
