//go:build lab

package lab

import (
	"context"
	"crypto/x509"
	"fmt"
	"slices"
	"sync"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	authnv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// Token issues a token for a service account.
func Token(t *testing.T, namespace, account string, spec authnv1.TokenRequestSpec) string {
	t.Helper()
	issued, err := Client.CoreV1().ServiceAccounts(namespace).CreateToken(t.Context(), account,
		&authnv1.TokenRequest{Spec: spec}, metav1.CreateOptions{})
	Check(t, err)
	return issued.Status.Token
}

// WatcherToken makes a service account that may watch one namespace, or with an empty name everything.
func WatcherToken(t *testing.T, account, namespace string) string {
	t.Helper()
	Run(t, "kubectl", "create", "serviceaccount", account)
	binding := []string{"create", "clusterrolebinding", account}
	if namespace != "" {
		binding = []string{"create", "rolebinding", account, "-n", namespace}
	}
	Run(t, "kubectl", append(binding, "--clusterrole=epitaph-watcher", "--serviceaccount=default:"+account)...)
	return Token(t, "default", account, authnv1.TokenRequestSpec{Audiences: []string{wire.Audience}})
}

// Authority is the one that the aggregator has published.
func Authority(t *testing.T) *x509.CertPool {
	t.Helper()
	published, err := Client.CoreV1().ConfigMaps(Namespace).Get(t.Context(), wire.CAConfigMap, metav1.GetOptions{})
	Check(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(published.Data[wire.CAKey]))
	return roots
}

// Dial connects to the aggregator on a host, and returns a context with the token.
func Dial(t *testing.T, host, token string) (context.Context, *grpc.ClientConn) {
	t.Helper()
	connection, err := grpc.NewClient(host+":9470",
		grpc.WithTransportCredentials(credentials.NewClientTLSFromCert(Authority(t), wire.ServerName(Namespace))))
	Check(t, err)
	t.Cleanup(func() { _ = connection.Close() })
	if token == "" {
		return t.Context(), connection
	}
	return metadata.AppendToOutgoingContext(t.Context(), "authorization", "Bearer "+token), connection
}

// Watcher collects a Watch stream.
type Watcher struct {
	mu        sync.Mutex
	responses []*epitaphv1.WatchResponse
	ended     error
}

// TryWatch opens a stream, or returns why it was refused.
func TryWatch(t *testing.T, host, token string, request *epitaphv1.WatchRequest) (*Watcher, error) {
	t.Helper()
	ctx, connection := Dial(t, host, token)
	stream, err := epitaphv1.NewWatchServiceClient(connection).Watch(ctx, request)
	if err != nil {
		return nil, err
	}
	if header, _ := stream.Header(); header == nil {
		_, err := stream.Recv()
		return nil, err
	}
	w := &Watcher{}
	go func() {
		for w.ended == nil {
			response, err := stream.Recv()
			w.mu.Lock()
			w.ended = err
			if err == nil {
				w.responses = append(w.responses, response)
			}
			w.mu.Unlock()
		}
	}()
	return w, nil
}

// Watch opens a stream of one namespace or of all, once RBAC has caught up.
func Watch(t *testing.T, host, token, namespace string) *Watcher {
	t.Helper()
	return WatchFor(t, host, token, &epitaphv1.WatchRequest{Namespace: namespace})
}

// WatchFor is Watch for any request.
func WatchFor(t *testing.T, host, token string, request *epitaphv1.WatchRequest) (w *Watcher) {
	t.Helper()
	Eventually(t, func() (err error) { w, err = TryWatch(t, host, token, request); return err })
	return w
}

// Responses returns those so far, and why the stream has ended, if it has.
func (w *Watcher) Responses() ([]*epitaphv1.WatchResponse, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.responses), w.ended
}

// Matching returns the events so far that satisfy want.
func (w *Watcher) Matching(want func(*epitaphv1.Event) bool) (events []*epitaphv1.Event) {
	responses, _ := w.Responses()
	for _, response := range responses {
		if event := response.GetEvent(); event != nil && want(event) {
			events = append(events, event)
		}
	}
	return events
}

// Await returns the first event that satisfies want.
func (w *Watcher) Await(t *testing.T, want func(*epitaphv1.Event) bool) *epitaphv1.Event {
	t.Helper()
	Eventually(t, func() error {
		if len(w.Matching(want)) == 0 {
			return fmt.Errorf("no such event among %v", w.Matching(func(*epitaphv1.Event) bool { return true }))
		}
		return nil
	})
	return w.Matching(want)[0]
}
