package panics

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
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"epitaph.dev/epitaph/aggregator/internal/kube"
)

const (
	// quickSilence is enough after a panic with a signature or the secret in its userdata, from a node whose stream was working.
	quickSilence = 2 * time.Second
	// finalSilence is the least between the first pod and the Node.
	finalSilence = time.Second

	askInterval   = 250 * time.Millisecond
	dialTimeout   = 2 * time.Second
	leaseInterval = time.Second
	leaseTimeout  = 3 * time.Second

	defaultKubeletPort = 10250
)

// life is a sign of life. It is an error because it is the cause that cancels a challenge's context.
type life string

const renewedLease life = "it renewed its Lease"

func (l life) Error() string { return string(l) }

// lifeIn returns the sign of life in an error, if there is one.
func lifeIn(err error) string {
	sign, _ := errors.AsType[life](err)
	return string(sign)
}

// challenge keeps asking a node for a sign of life, from before the first destructive step until after the last.
// Those steps run under its context, which ends at the first sign, and also when the node's Lease cannot be read:
// silence means nothing while the API server is away.
type challenge struct {
	ctx     context.Context
	cancel  context.CancelCauseFunc
	running sync.WaitGroup
	// renewal is how long the Lease must stand still to have missed a renewal.
	renewal    time.Duration
	checkLease func()
}

func (c *Controller) challenge(ctx context.Context, node *corev1.Node) (*challenge, error) {
	began := time.Now()
	first, err := c.lease(ctx, node.Name)
	if err != nil {
		return nil, err
	}
	ch := &challenge{renewal: kube.Renewal(first)}
	ch.ctx, ch.cancel = context.WithCancelCause(ctx)
	ch.checkLease = func() {
		if lease, err := c.lease(ch.ctx, node.Name); err != nil {
			ch.cancel(err)
		} else if !lease.Spec.RenewTime.Equal(first.Spec.RenewTime) {
			ch.cancel(renewedLease)
		}
	}
	ch.every(leaseInterval, ch.checkLease)
	ch.every(askInterval, func() {
		if c.Agents.AnsweredSince(node.Name, began) {
			ch.cancel(life("its agent answered"))
		}
		c.Agents.Challenge(node.Name)
		for _, address := range kubeletAddresses(node) {
			ch.running.Go(func() { ch.dial(address) })
		}
	})
	return ch, nil
}

func (ch *challenge) every(interval time.Duration, do func()) {
	ch.running.Go(func() { wait.NonSlidingUntil(do, interval, ch.ctx.Done()) })
}

// lease reads the node's Lease from the API server, never from a cache.
func (c *Controller) lease(ctx context.Context, node string) (*coordinationv1.Lease, error) {
	ctx, cancel := context.WithTimeout(ctx, leaseTimeout)
	defer cancel()
	lease, err := c.Client.CoordinationV1().Leases(corev1.NamespaceNodeLease).Get(ctx, node, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return &coordinationv1.Lease{}, nil
	}
	if err != nil {
		return nil, fmt.Errorf("read the node's Lease: %w", err)
	}
	return lease, nil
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

// dial takes a refusal for life too: it takes a running kernel to refuse.
func (ch *challenge) dial(address string) {
	connection, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ch.ctx, "tcp", address)
	switch {
	case err == nil:
		_ = connection.Close()
		ch.cancel(life("its kubelet's port accepted a connection"))
	case errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.ECONNRESET):
		ch.cancel(life("it refused a connection to its kubelet's port"))
	case errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) || errors.Is(err, syscall.ENOBUFS):
		ch.cancel(fmt.Errorf("cannot ask the kubelet: %w", err))
	}
}

// silent returns nil if the node stays silent for that much longer. Otherwise it returns a life, or why it cannot tell.
func (ch *challenge) silent(d time.Duration) error {
	select {
	case <-ch.ctx.Done():
	case <-time.After(d):
		ch.checkLease()
	}
	return context.Cause(ch.ctx)
}

func (ch *challenge) end() {
	ch.cancel(nil)
	ch.running.Wait()
}
