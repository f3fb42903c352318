//go:build guest

package main

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"

	"epitaph.dev/epitaph/internal/wire"
)

// A guest that counts instructions has its own time, and so no network. These stand in for the agent's peers, at the wire.

// startPeers serves two aggregators, an API server and a kubelet, and returns the agent's flags for them.
func startPeers(pods []corev1.Pod) []string {
	certificate, key, err := cert.GenerateSelfSignedCertKey(wire.ServerName("epitaph-system"), []net.IP{net.IPv4(127, 0, 0, 1)}, nil)
	check(err)
	config := &tls.Config{Certificates: []tls.Certificate{must(tls.X509KeyPair(certificate, key))}, MinVersion: tls.VersionTLS13}
	startAggregators(config)

	podList := corev1.PodList{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PodList"},
		ListMeta: metav1.ListMeta{ResourceVersion: "1"},
		Items:    pods,
	}
	const endpoints = `{"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSliceList", "metadata": {"resourceVersion": "1"}, "items": [
		{"metadata": {"name": "a"}, "endpoints": [{"addresses": ["10.90.0.2"]}, {"addresses": ["10.90.0.3"]}],
		 "ports": [{"name": "grpc", "port": 9470}, {"name": "netconsole", "port": 6666}]}]}`
	const configz = `{"kubeletconfig": {"evictionHard":
		{"memory.available": "100Mi", "nodefs.available": "10%", "nodefs.inodesFree": "5%", "imagefs.available": "15%"}}}`
	authority := fmt.Sprintf(`{"apiVersion": "v1", "kind": "ConfigMap", "data": {"ca.crt": %q}}`, certificate)
	pages := map[string]string{
		"/api/v1/pods": string(must(json.Marshal(podList))),
		"/apis/discovery.k8s.io/v1/namespaces/epitaph-system/endpointslices": endpoints,
		"/api/v1/namespaces/epitaph-system/configmaps/epitaph-ca":            authority,
		"/configz": configz,
	}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		switch query := r.URL.Query(); {
		case query.Has("sendInitialEvents"): // the agent then lists
			w.WriteHeader(http.StatusBadRequest)
		case query.Has("watch"):
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		default:
			_, _ = w.Write([]byte(pages[r.URL.Path]))
		}
	}))
	server.TLS = config.Clone()
	server.EnableHTTP2 = true
	server.StartTLS()
	check(os.WriteFile("/ca.crt", certificate, 0o600))
	const kubeconfig = `{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: c}}],
 clusters: [{name: c, cluster: {server: %q, certificate-authority: /ca.crt}}]}`
	check(os.WriteFile("/kubeconfig", fmt.Appendf(nil, kubeconfig, server.URL), 0o600))
	port := server.Listener.Addr().(*net.TCPAddr).Port
	return []string{"--kubeconfig=/kubeconfig", "--token-file=/dev/null", fmt.Sprint("--kubelet-port=", port)}
}
