package main

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"

	"epitaph.dev/epitaph/notifier/internal/notice"
	"epitaph.dev/epitaph/notifier/internal/receivers"
)

func deathsIn(namespaces ...string) (batch []notice.Message) {
	for _, namespace := range namespaces {
		batch = append(batch, notice.Message{Notice: notice.Notice{Topic: notice.Topic{Kind: notice.PodDeath, Namespace: namespace}, Record: "same"}})
	}
	return batch
}

func TestReplicasShareALookUpAndNamespacesDoNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lookUps := 0
		s := newSender(receivers.All[0], nil, func(_ context.Context, namespace, _ string) ([]string, error) {
			lookUps++
			time.Sleep(50 * time.Millisecond)
			return []string{namespace}, nil
		})
		var replicas sync.WaitGroup
		for range 3 {
			replicas.Go(func() {
				batch := deathsIn("a", "b")
				if err := s.addLastWords(t.Context(), batch); err != nil || fmt.Sprint(batch[0].LastWords, batch[1].LastWords) != "[a] [b]" {
					t.Errorf("got %v, %v", batch, err)
				}
			})
		}
		replicas.Wait()
		if lookUps != 2 {
			t.Errorf("it made %d look-ups", lookUps)
		}
	})
}

func TestAHungAPIServerLeavesTimeForTheReceiver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSender(receivers.All[0], nil, func(ctx context.Context, _, _ string) ([]string, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		})
		request, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		if err := s.addLastWords(request, deathsIn(slices.Repeat([]string{"a"}, 64)...)); err == nil || request.Err() != nil {
			t.Errorf("got %v and %v", err, request.Err())
		}
	})
}

func TestReplicasFollowTheSecret(t *testing.T) {
	for addresses, want := range map[string]int{"http://a\nhttp://b\n": 2, "not an address": 1} {
		secret := fstest.MapFS{"alertmanager-url": {Data: []byte(addresses)}}
		if got := newSender(receivers.All[0], secret, nil).Replicas(); got != want {
			t.Errorf("%q: got %d", addresses, got)
		}
	}
}
