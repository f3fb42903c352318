// Package election decides which replica writes. A process leads at most once, and ends when it loses the Lease.
package election

import (
	"context"
	"crypto/rand"
	"errors"
	"net/netip"
	"os"
	"strings"
	"sync"
	"time"

	"k8s.io/client-go/tools/leaderelection"

	"epitaph.dev/epitaph/aggregator/internal/apiclient"
)

// Election is one process's part in it.
type Election struct {
	elector *leaderelection.LeaderElector
	elected chan context.Context
	won     chan struct{}
}

// New puts the address into this replica's identity, "HOST_RANDOM_ADDRESS", for the standby to find.
func New(client *apiclient.Client, namespace, lease, address string) (*Election, error) {
	host, err := os.Hostname()
	if err != nil {
		return nil, err
	}
	identity := host + "_" + rand.Text()[:8] + "_" + address
	e := &Election{elected: make(chan context.Context, 1), won: make(chan struct{})}
	e.elector, err = leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock:            client.LeaderLock(namespace, lease, identity),
		LeaseDuration:   15 * time.Second,
		RenewDeadline:   10 * time.Second,
		RetryPeriod:     time.Second,
		ReleaseOnCancel: true,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(term context.Context) { e.elected <- term },
			OnStoppedLeading: func() {},
		},
	})
	return e, err
}

// Won is closed once this process leads.
func (e *Election) Won() <-chan struct{} { return e.won }

// Leads reports whether Won is closed.
func (e *Election) Leads() bool {
	select {
	case <-e.won:
		return true
	default:
		return false
	}
}

// LeaderAddress is empty where it is not known.
func (e *Election) LeaderAddress() string {
	identity := e.elector.GetLeader()
	if address, err := netip.ParseAddrPort(identity[strings.LastIndex(identity, "_")+1:]); err == nil {
		return address.String()
	}
	return ""
}

// Run calls lead while this process holds the Lease, and releases that only after lead has returned.
func (e *Election) Run(ctx context.Context, lead func(context.Context) error) error {
	electing, resign := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	running.Go(func() { e.elector.Run(electing) })
	defer running.Wait()
	defer resign()

	select {
	case <-ctx.Done():
		return nil
	case term := <-e.elected:
		work, stop := context.WithCancel(ctx)
		defer stop()
		defer context.AfterFunc(term, stop)()
		close(e.won)
		err := lead(work)
		if term.Err() != nil {
			return errors.New("lost the leader's Lease")
		}
		return err
	}
}
