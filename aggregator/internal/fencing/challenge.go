package fencing

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync"
	"syscall"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"epitaph.dev/epitaph/aggregator/internal/kube"
)

const (
	// AskInterval is how often a challenge asks the agent and dials the kubelet.
	AskInterval   = 250 * time.Millisecond
	dialTimeout   = 2 * time.Second
	leaseInterval = time.Second
	leaseTimeout  = 3 * time.Second

	defaultKubeletPort = 10250
)

// SignOfLife shows that a node is alive. It is an error because it is the cause that cancels a challenge's context.
type SignOfLife string

// RenewedLease is the one sign of life that does not come straight from the node.
const RenewedLease SignOfLife = "it renewed its Lease"

func (s SignOfLife) Error() string { return string(s) }

// SignIn returns the sign of life in an error, or an empty one.
func SignIn(err error) SignOfLife {
	sign, _ := errors.AsType[SignOfLife](err)
	return sign
}

// Challenge keeps asking a node for a sign of life, from before the first destructive step until after the last.
// Those steps run under its context, which ends at the first sign, and also when the node's Lease cannot be read:
// silence means nothing while the API server is away.
type Challenge struct {
	// RenewalTimeout is how long the Lease must stand still to have missed a renewal.
	RenewalTimeout time.Duration

	fencer     *Fencer
	node       *corev1.Node
	began      time.Time
	firstLease *coordinationv1.Lease

	ctx     context.Context
	cancel  context.CancelCauseFunc
	running sync.WaitGroup
}

// Challenge begins one. It runs until End is called.
func (f *Fencer) Challenge(ctx context.Context, node *corev1.Node) (*Challenge, error) {
	ch := &Challenge{fencer: f, node: node, began: time.Now()}
	lease, err := ch.readLease(ctx)
	if err != nil {
		return nil, err
	}
	ch.firstLease = lease
	ch.RenewalTimeout = kube.RenewalTimeout(lease)
	ch.ctx, ch.cancel = context.WithCancelCause(ctx)
	ch.every(leaseInterval, ch.checkLease)
	ch.every(AskInterval, ch.ask)
	return ch, nil
}

func (ch *Challenge) every(interval time.Duration, do func()) {
	ch.running.Go(func() { wait.NonSlidingUntil(do, interval, ch.ctx.Done()) })
}

// readLease returns an empty Lease for a node that has none.
func (ch *Challenge) readLease(ctx context.Context) (*coordinationv1.Lease, error) {
	ctx, cancel := context.WithTimeout(ctx, leaseTimeout)
	defer cancel()
	lease, err := ch.fencer.Client.NodeLease(ctx, ch.node.Name)
	if err != nil {
		return nil, fmt.Errorf("read the node's Lease: %w", err)
	}
	return cmp.Or(lease, &coordinationv1.Lease{}), nil
}

func (ch *Challenge) checkLease() {
	lease, err := ch.readLease(ch.ctx)
	if err != nil {
		ch.cancel(err)
	} else if !lease.Spec.RenewTime.Equal(ch.firstLease.Spec.RenewTime) {
		ch.cancel(RenewedLease)
	}
}

func (ch *Challenge) ask() {
	if ch.fencer.Agents.AnsweredSince(ch.node.Name, ch.began) {
		ch.cancel(SignOfLife("its agent answered"))
	}
	ch.fencer.Agents.Challenge(ch.node.Name)
	for _, address := range kubeletAddresses(ch.node) {
		ch.running.Go(func() { ch.dial(address) })
	}
}

// kubeletAddresses returns at most two, which is one for each IP family on nearly every node.
func kubeletAddresses(node *corev1.Node) []string {
	port := strconv.Itoa(int(cmp.Or(node.Status.DaemonEndpoints.KubeletEndpoint.Port, defaultKubeletPort)))
	var addresses []string
	for _, kind := range []corev1.NodeAddressType{corev1.NodeInternalIP, corev1.NodeExternalIP} {
		for _, address := range node.Status.Addresses {
			if address.Type == kind && net.ParseIP(address.Address) != nil && len(addresses) < 2 {
				addresses = append(addresses, net.JoinHostPort(address.Address, port))
			}
		}
		if len(addresses) > 0 {
			break
		}
	}
	return addresses
}

// dial counts a refusal as life too: it takes a running kernel to refuse.
func (ch *Challenge) dial(address string) {
	ctx, cancel := context.WithTimeout(ch.ctx, dialTimeout)
	defer cancel()
	err := ch.fencer.Network.DialKubelet(ctx, address)
	switch {
	case err == nil:
		ch.cancel(SignOfLife("its kubelet's port accepted a connection"))
	case errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.ECONNRESET):
		ch.cancel(SignOfLife("it refused a connection to its kubelet's port"))
	case errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) || errors.Is(err, syscall.ENOBUFS):
		ch.cancel(fmt.Errorf("cannot ask the kubelet: %w", err))
	}
}

// AwaitSilence returns nil if the node stays silent for that much longer. Otherwise it returns as Err does.
func (ch *Challenge) AwaitSilence(d time.Duration) error {
	select {
	case <-ch.ctx.Done():
	case <-time.After(d):
		ch.checkLease()
	}
	return ch.Err()
}

// Err is nil while the node has been silent. Otherwise it is a SignOfLife, or why the challenge cannot tell.
func (ch *Challenge) Err() error { return context.Cause(ch.ctx) }

// End stops the challenge, and waits for its requests.
func (ch *Challenge) End() {
	ch.cancel(nil)
	ch.running.Wait()
}
