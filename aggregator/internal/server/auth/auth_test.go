package auth

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	authnv1 "k8s.io/api/authentication/v1"

	"epitaph.dev/epitaph/aggregator/internal/apiclient"
	"epitaph.dev/epitaph/internal/fakeapi"
)

func TestAFleetsTokensWaitHereAndNotInTheAPIServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := fakeapi.New()
		server.Users["token"] = authnv1.UserInfo{
			Username: "system:serviceaccount:epitaph:agent",
			Extra:    map[string]authnv1.ExtraValue{nodeClaim: {"node1"}},
		}
		var arrived atomic.Int64
		answer := make(chan struct{})
		slow := &fakeapi.Client{Server: server, Before: func(context.Context, *fakeapi.Request) error {
			arrived.Add(1)
			<-answer
			time.Sleep(reviewTimeout / 10) // so the last caller waits for many timeouts
			return nil
		}}
		client, err := apiclient.New(slow.Config(), "epitaph-system", maxReviews)
		if err != nil {
			t.Fatal(err)
		}
		reviewer := NewReviewer(client, nil, "epitaph", "agent")
		ctx := metadata.NewIncomingContext(t.Context(), metadata.Pairs("authorization", "Bearer token"))

		var agents sync.WaitGroup
		for range maxReviews {
			agents.Go(func() {
				if node, err := reviewer.Agent(ctx); node.Node != "node1" {
					t.Errorf("got the node %q: %v", node, err)
				}
			})
		}
		synctest.Wait()
		if arrived.Load() != maxSent {
			t.Errorf("%d reviews are at the API server", arrived.Load())
		}
		if _, err := reviewer.Agent(ctx); status.Code(err) != codes.ResourceExhausted {
			t.Errorf("one more caller got %v", err)
		}
		close(answer)
		agents.Wait()
	})
}
