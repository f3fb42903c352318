package eviction

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
)

// selfSigned makes a certificate as the kubelet does. It is followed by that of the authority which was made to sign it.
func selfSigned(t *testing.T) (tls.Certificate, []*x509.Certificate) {
	chain, key, err := cert.GenerateSelfSignedCertKey("node", nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	pair, err := tls.X509KeyPair(chain, key)
	if err != nil {
		t.Fatal(err)
	}
	certificates, err := cert.ParseCertsPEM(chain)
	if err != nil {
		t.Fatal(err)
	}
	return pair, certificates
}

func TestTheTokenGoesOnlyToATrustedKubelet(t *testing.T) {
	valid, validFile := selfSigned(t)
	var expired tls.Certificate
	var expiredFile []*x509.Certificate
	synctest.Test(t, func(t *testing.T) { expired, expiredFile = selfSigned(t) }) // in the year 2000

	for name, c := range map[string]struct {
		served  tls.Certificate
		trusted []*x509.Certificate
		want    bool
	}{
		"its own file":                     {valid, validFile, true},
		"its authority":                    {valid, validFile[1:], true},
		"its own file, expired":            {expired, expiredFile, true},
		"expired, with only its authority": {expired, expiredFile[1:], false},
		"another kubelet's file":           {valid, expiredFile, false},
		"nothing":                          {valid, nil, false},
	} {
		var token atomic.Value
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			token.Store(r.Header.Get("Authorization"))
			_, _ = io.WriteString(w, `{"kubeletconfig": {"evictionHard": {"pid.available": "5%"}}}`)
		}))
		server.Config.ErrorLog = log.New(io.Discard, "", 0)
		server.TLS = &tls.Config{Certificates: []tls.Certificate{c.served}}
		server.StartTLS()
		kubelet := Kubelet{
			Address: server.Listener.Addr().String(), Cluster: &rest.Config{BearerToken: "t"},
			Trusted: func() []*x509.Certificate { return c.trusted },
		}
		config, err := kubelet.Config(t.Context())
		server.Close()
		served := err == nil && config.Hard[PIDs] == "5%" && token.Load() == "Bearer t"
		refused := err != nil && strings.Contains(err.Error(), "--kubelet-ca") && token.Load() == nil
		if served != c.want || refused == c.want {
			t.Errorf("%s: got %+v and %v, and the server saw %v", name, config, err, token.Load())
		}
	}
}
