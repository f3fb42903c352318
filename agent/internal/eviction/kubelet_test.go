package eviction

import (
	"crypto/x509"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/rest"
)

func TestTheTokenGoesOnlyToATrustedKubelet(t *testing.T) {
	var token atomic.Value
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		token.Store(r.Header.Get("Authorization"))
		_, _ = io.WriteString(w, `{"kubeletconfig": {"evictionHard": {"pid.available": "5%"}}}`)
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	roots := x509.NewCertPool()
	kubelet := Kubelet{
		Address: server.Listener.Addr().String(), Cluster: &rest.Config{BearerToken: "t"}, Roots: func() *x509.CertPool { return roots },
	}

	if _, err := kubelet.Config(t.Context()); err == nil || !strings.Contains(err.Error(), "--kubelet-ca") || token.Load() != nil {
		t.Errorf("an unknown certificate: got %v, and the server saw %v", err, token.Load())
	}
	roots.AddCert(server.Certificate())
	if config, err := kubelet.Config(t.Context()); err != nil || config.Hard[PIDs] != "5%" || token.Load() != "Bearer t" {
		t.Errorf("got %+v, %v", config, err)
	}
}
