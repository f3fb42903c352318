// Package auth finds out who a gRPC caller is and what it may see. Its errors are gRPC statuses.
package auth

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	authnv1 "k8s.io/api/authentication/v1"
	authzv1 "k8s.io/api/authorization/v1"

	"epitaph.dev/epitaph/aggregator/internal/apiclient"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/wire"
)

const (
	// maxReviews bounds the tokens that wait for the API server. Further callers are told to come back. It fits a whole
	// fleet, because each caller that comes back costs another TLS handshake.
	maxReviews = 6000
	// maxSent of them are sent at a time. The API server queues by user, so more would stand ahead of a panic's requests.
	maxSent = 16
	// reviewTimeout starts when a review is sent. Its caller decides how long to wait before that.
	reviewTimeout = 15 * time.Second
	// nodeClaim is set by the API server for a token that is bound to a pod, from Kubernetes 1.30.
	nodeClaim = "authentication.kubernetes.io/node-name"
	podClaim  = "authentication.kubernetes.io/pod-uid"
)

// AgentPods knows the pods of the agents' service account.
type AgentPods interface {
	IsAgent(name string, uid types.UID) bool
}

// Agent is a caller that speaks for a node.
type Agent struct {
	Node string
	Pod  types.UID
}

// Reviewer checks callers.
type Reviewer struct {
	pods    AgentPods
	keys    atomic.Pointer[signingKeys]
	client  *apiclient.Client
	agent   string
	waiting *semaphore.Weighted
	sent    *semaphore.Weighted
}

// NewReviewer returns a reviewer that takes the named service account for the agents'.
func NewReviewer(client *apiclient.Client, pods AgentPods, namespace, agentAccount string) *Reviewer {
	return &Reviewer{
		client:  client,
		pods:    pods,
		agent:   "system:serviceaccount:" + namespace + ":" + agentAccount,
		waiting: semaphore.NewWeighted(maxReviews),
		sent:    semaphore.NewWeighted(maxSent),
	}
}

func unavailable(err error) error {
	slog.Warn("cannot review a caller", "error", err)
	return status.Error(codes.Unavailable, "the API server could not review the call")
}

// tokenOf is empty for a call that has none.
func tokenOf(ctx context.Context) string {
	token, isBearer := strings.CutPrefix(strings.Join(metadata.ValueFromIncomingContext(ctx, "authorization"), ","), "Bearer ")
	if !isBearer {
		return ""
	}
	return token
}

// user asks the API server for the owner of the call's token.
func (r *Reviewer) user(ctx context.Context) (authnv1.UserInfo, error) {
	token := tokenOf(ctx)
	if token == "" {
		return authnv1.UserInfo{}, status.Error(codes.Unauthenticated, `the call needs "authorization: Bearer TOKEN"`)
	}
	if !r.waiting.TryAcquire(1) {
		return authnv1.UserInfo{}, status.Error(codes.ResourceExhausted, "too many calls are waiting for review")
	}
	defer r.waiting.Release(1)
	if err := r.sent.Acquire(ctx, 1); err != nil {
		return authnv1.UserInfo{}, status.FromContextError(err).Err()
	}
	defer r.sent.Release(1)
	ctx, cancel := context.WithTimeout(ctx, reviewTimeout)
	defer cancel()
	review, err := r.client.ReviewToken(ctx, token, wire.Audience)
	if err != nil {
		return authnv1.UserInfo{}, unavailable(err)
	}
	if !review.Authenticated || !slices.Contains(review.Audiences, wire.Audience) {
		return authnv1.UserInfo{}, status.Errorf(codes.Unauthenticated, "the token is not valid for the audience %q", wire.Audience)
	}
	return review.User, nil
}

// Agent returns the one that is calling.
func (r *Reviewer) Agent(ctx context.Context) (Agent, error) {
	if agent, valid := r.verify(tokenOf(ctx)); valid {
		return agent, nil
	}
	user, err := r.user(ctx)
	if err != nil {
		return Agent{}, err
	}
	if user.Username != r.agent {
		return Agent{}, status.Errorf(codes.PermissionDenied, "%s is not the agents' service account", user.Username)
	}
	if len(user.Extra[nodeClaim]) != 1 {
		return Agent{}, status.Error(codes.PermissionDenied, "the token names no node; it must be bound to a pod, on Kubernetes 1.30 or later")
	}
	return Agent{Node: user.Extra[nodeClaim][0], Pod: types.UID(strings.Join(user.Extra[podClaim], ""))}, nil
}

// MayWatch checks the caller's token, and its right to watch one namespace's deaths, or with an empty name all pods' and nodes'.
func (r *Reviewer) MayWatch(ctx context.Context, namespace string) error {
	_, err := r.watcher(ctx, namespace)
	return err
}

// watcher is MayWatch, and returns the user's name.
func (r *Reviewer) watcher(ctx context.Context, namespace string) (string, error) {
	user, err := r.user(ctx)
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, reviewTimeout)
	defer cancel()
	resources := []string{"podepitaphs"}
	where := "in the namespace " + namespace
	if namespace == "" {
		resources = append(resources, "nodeepitaphs")
		where = "across the cluster"
	}
	for _, resource := range resources {
		watch := authzv1.ResourceAttributes{Verb: "watch", Group: api.GroupVersion.Group, Resource: resource, Namespace: namespace}
		allowed, err := r.client.Allowed(ctx, user, watch)
		if err != nil {
			return "", unavailable(err)
		}
		if !allowed {
			return "", status.Errorf(codes.PermissionDenied, "%s may not watch %s.%s %s; bind the ClusterRole epitaph-watcher",
				user.Username, resource, api.GroupVersion.Group, where)
		}
	}
	return user.Username, nil
}
