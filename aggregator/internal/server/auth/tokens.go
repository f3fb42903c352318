package auth

import (
	"context"
	"encoding/json"
	"log/slog"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"epitaph.dev/epitaph/internal/wire"
)

// A key that the API server has withdrawn is trusted for at most keysGoodFor.
const keysInterval, keysGoodFor = time.Minute, 5 * time.Minute

// algorithms are those that Kubernetes signs with.
var algorithms = []jose.SignatureAlgorithm{jose.RS256, jose.ES256, jose.ES384, jose.ES512}

// signingKeys are the public keys of the service accounts' tokens.
type signingKeys struct {
	jose.JSONWebKeySet
	read time.Time
}

// boundClaims are what the API server puts in a token that is bound to a pod.
type boundClaims struct {
	jwt.Claims
	Kubernetes struct {
		Pod struct {
			Name string    `json:"name"`
			UID  types.UID `json:"uid"`
		} `json:"pod"`
		Node struct {
			Name string `json:"name"`
		} `json:"node"`
	} `json:"kubernetes.io"`
}

// ReadKeys fetches the API server's public keys. Without them, every agent's token needs a review.
func (r *Reviewer) ReadKeys(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, reviewTimeout)
	defer cancel()
	keys := &signingKeys{read: time.Now()}
	published, err := r.client.SigningKeys(ctx)
	if err == nil {
		err = json.Unmarshal(published, &keys.JSONWebKeySet)
	}
	if err != nil {
		slog.Debug("cannot read the keys that sign the agents' tokens", "error", err)
		return
	}
	r.keys.Store(keys)
}

// Run keeps the keys current until the context ends.
func (r *Reviewer) Run(ctx context.Context) error {
	_ = wait.PollUntilContextCancel(ctx, keysInterval, false, func(ctx context.Context) (bool, error) { // it fails only at the end
		r.ReadKeys(ctx)
		return false, nil
	})
	return nil
}

// verify checks an agent's token as the API server would, with no request: its signature, its audience, its time, and that
// its pod still exists. So a whole fleet can connect while a panic needs the API server. It only ever accepts; a token
// that it cannot vouch for gets a review.
func (r *Reviewer) verify(token string) (Agent, bool) {
	keys := r.keys.Load()
	if keys == nil || time.Since(keys.read) > keysGoodFor {
		return Agent{}, false
	}
	parsed, err := jwt.ParseSigned(token, algorithms)
	if err != nil {
		return Agent{}, false
	}
	var claims boundClaims
	if parsed.Claims(keys.JSONWebKeySet, &claims) != nil || claims.Expiry == nil {
		return Agent{}, false
	}
	if claims.ValidateWithLeeway(jwt.Expected{Subject: r.agent, AnyAudience: jwt.Audience{wire.Audience}}, 0) != nil {
		return Agent{}, false
	}
	bound := claims.Kubernetes
	agent := Agent{Node: bound.Node.Name, Pod: bound.Pod.UID}
	return agent, agent.Node != "" && r.pods.IsAgent(bound.Pod.Name, bound.Pod.UID)
}
