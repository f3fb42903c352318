package auth

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"k8s.io/apimachinery/pkg/types"

	"epitaph.dev/epitaph/internal/wire"
)

type onePod struct{}

func (onePod) IsAgent(name string, uid types.UID) bool { return name == "agent-1" && uid == "uid" }

// e2e/controlplane checks the real API server's tokens and keys.
func TestOnlyALivingAgentsOwnTokenNeedsNoReview(t *testing.T) {
	newKey := func() *ecdsa.PrivateKey {
		key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		if err != nil {
			t.Fatal(err)
		}
		return key
	}
	type setUp struct {
		boundClaims
		key      *ecdsa.PrivateKey
		keysRead time.Time
	}
	key := newKey()
	for name, spoil := range map[string]func(*setUp){
		"":                 func(*setUp) {},
		"another key":      func(s *setUp) { s.key = newKey() },
		"stale keys":       func(s *setUp) { s.keysRead = time.Now().Add(-time.Hour) },
		"expired":          func(s *setUp) { s.Expiry = jwt.NewNumericDate(time.Now().Add(-time.Second)) },
		"no expiry":        func(s *setUp) { s.Expiry = nil },
		"another audience": func(s *setUp) { s.Audience = jwt.Audience{"https://kubernetes.default.svc"} },
		"another account":  func(s *setUp) { s.Subject = "system:serviceaccount:team:epitaph-agent" },
		"a deleted pod":    func(s *setUp) { s.Kubernetes.Pod.UID = "earlier" },
		"no node":          func(s *setUp) { s.Kubernetes.Node.Name = "" },
	} {
		r := NewReviewer(nil, onePod{}, "epitaph-system", "epitaph-agent")
		s := setUp{key: key, keysRead: time.Now()}
		s.Claims = jwt.Claims{Subject: r.agent, Audience: jwt.Audience{wire.Audience}, Expiry: jwt.NewNumericDate(time.Now().Add(time.Hour))}
		s.Kubernetes.Pod.Name, s.Kubernetes.Pod.UID, s.Kubernetes.Node.Name = "agent-1", "uid", "node1"
		spoil(&s)
		r.keys.Store(&signingKeys{jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{Key: key.Public(), KeyID: "id"}}}, s.keysRead})
		signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: jose.JSONWebKey{Key: s.key, KeyID: "id"}}, nil)
		if err != nil {
			t.Fatal(err)
		}
		token, err := jwt.Signed(signer).Claims(s.boundClaims).Serialize()
		if agent, valid := r.verify(token); err != nil || valid != (name == "") || valid && agent != (Agent{"node1", "uid"}) {
			t.Errorf("%s: got %+v, %v and %v", name, agent, valid, err)
		}
	}
}
