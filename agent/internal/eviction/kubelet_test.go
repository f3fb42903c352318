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

	"epitaph.dev/epitaph/internal/sources"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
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
			Trusted: func() []*x509.Certificate { return c.trusted }, Hugepages: func() int64 { return 0 },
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

func TestHugepagesCountOnlyWhereTheKubeletSubtractsThem(t *testing.T) {
	for metrics, want := range map[string]int64{
		`kubernetes_feature_enabled{name="HugepageAwareEviction",stage="BETA"} 1`: 100,
		`kubernetes_feature_enabled{name="HugepageAwareEviction",stage="BETA"} 0`: 900,
		`kubernetes_feature_enabled{name="ImageVolume",stage="BETA"} 1`:           900,
	} {
		server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			pages := map[string]string{"/configz": `{"kubeletconfig": {"evictionHard": {"memory.available": "200"}}}`, "/metrics": "a 1\n" + metrics + "\n"}
			_, _ = io.WriteString(w, pages[r.URL.Path])
		}))
		board := &sources.Board{}
		m := &Monitor{
			Config: Kubelet{Address: server.Listener.Addr().String(), Cluster: &rest.Config{}, Hugepages: func() int64 { return 800 }}.Config,
			Observe: func() (map[string]Observation, error) {
				return map[string]Observation{Memory: {Available: 900, Capacity: 1000}}, nil
			},
			Emit: func(*epitaphv1.Event) {}, SignalsSource: board.Add("signals"), ThresholdSource: board.Add("thresholds"),
		}
		err := m.fetchThresholds(t.Context())
		server.Close()
		m.sample(t.Context())
		if got := m.Report().Thresholds; err != nil || got[0].Available != want || got[0].Met != (want < 200) {
			t.Errorf("%s: got %+v and %v", metrics, got, err)
		}
	}
}
