//go:build lab

package controlplane

import (
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"

	"k8s.io/client-go/util/keyutil"

	"epitaph.dev/epitaph/e2e/lab"
)

// resigned gives a token another expiry, with the lab's own key. The API server issues none for less than ten minutes.
func resigned(t *testing.T, token string, life time.Duration) string {
	t.Helper()
	encoding := base64.RawURLEncoding
	parts := strings.Split(token, ".")
	payload, err := encoding.DecodeString(parts[1])
	lab.Check(t, err)
	var claims map[string]any
	lab.Check(t, json.Unmarshal(payload, &claims))
	issued := time.Now().Add(-2 * time.Hour).Unix()
	claims["exp"], claims["iat"], claims["nbf"] = time.Now().Add(life).Unix(), issued, issued
	payload, err = json.Marshal(claims)
	lab.Check(t, err)
	key, err := keyutil.PrivateKeyFromFile(filepath.Join(filepath.Dir(os.Getenv("KUBECONFIG")), "accounts.key"))
	lab.Check(t, err)
	signed := parts[0] + "." + encoding.EncodeToString(payload)
	digest := sha256.Sum256([]byte(signed))
	r, s, err := ecdsa.Sign(rand.Reader, key.(*ecdsa.PrivateKey), digest[:])
	lab.Check(t, err)
	return signed + "." + encoding.EncodeToString(append(r.FillBytes(make([]byte, 32)), s.FillBytes(make([]byte, 32))...))
}

func TestAnAgentConnectsWithoutAReviewUntilItsPodIsDeleted(t *testing.T) {
	n := newNode(t)
	startAggregator(t)
	n.connect(t)
	if reviews := answers(t, `lane="reviews"`, `method="post"`); reviews > 0 {
		t.Errorf("it took %v reviews", reviews)
	}
	lab.Run(t, "kubectl", "-n", lab.Namespace, "patch", "pod", "agent-"+n.name, "-p", `{"metadata": {"finalizers": null}}`)
	lab.Run(t, "kubectl", "-n", lab.Namespace, "delete", "pod", "agent-"+n.name, "--force")
	lab.Eventually(t, func() error {
		ctx, connection := lab.Dial(t, n.aggregator, n.token)
		_, _, err := greet(ctx, epitaphv1.NewAgentServiceClient(connection), &epitaphv1.Hello{Node: n.name, BootId: "b", SpoolId: "s"})
		time.Sleep(time.Second) // within the bound on new connections
		return lab.Unless(status.Code(err) == codes.Unauthenticated, "got %v", err)
	})
}
