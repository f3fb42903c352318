package auth

import (
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	authnv1 "k8s.io/api/authentication/v1"
	authzv1 "k8s.io/api/authorization/v1"

	"epitaph.dev/epitaph/aggregator/internal/apiclient"
	"epitaph.dev/epitaph/internal/fakeapi"
)

func TestNoCallerTakesEverySlot(t *testing.T) {
	server := fakeapi.New()
	server.Allow = func(authzv1.SubjectAccessReviewSpec) bool { return true }
	client, err := apiclient.New((&fakeapi.Client{Server: server}).Config(), "epitaph-system", 1000)
	if err != nil {
		t.Fatal(err)
	}
	reviewer := NewReviewer(client, nil, "epitaph", "agent")
	slots := NewSlots(Share{Each: 1, All: 2}, Share{Each: 1, All: 2})
	var releases []func()
	call := func(user, namespace string, want codes.Code) {
		t.Helper()
		server.Users[user] = authnv1.UserInfo{Username: user}
		release, err := reviewer.Admit(metadata.NewIncomingContext(t.Context(), metadata.Pairs("authorization", "Bearer "+user)), namespace, slots)
		if status.Code(err) != want {
			t.Fatalf("%s in %q: got %v, want %s", user, namespace, err, want)
		}
		if err == nil {
			releases = append(releases, release)
		}
	}
	call("first account", "greedy", codes.OK)
	call("second account", "greedy", codes.ResourceExhausted)
	call("ann", "modest", codes.OK)
	call("bob", "third", codes.ResourceExhausted)
	call("operator", "", codes.OK)
	call("operator", "", codes.ResourceExhausted)
	call("notifier", "", codes.OK)
	releases[0]()
	call("bob", "third", codes.OK)
	if slots.Taken() != 4 {
		t.Errorf("%d are taken", slots.Taken())
	}
}
