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
