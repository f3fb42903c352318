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

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"

	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// A guest that counts instructions has its own time, and so no network. These stand in for the agent's peers, at the wire.

type aggregator struct {
	epitaphv1.UnimplementedAgentServiceServer
	leads bool
}

func (a aggregator) Report(stream epitaphv1.AgentService_ReportServer) error {
	err := stream.Send(&epitaphv1.ReportResponse{Kind: &epitaphv1.ReportResponse_Welcome{Welcome: &epitaphv1.Welcome{}}})
	if err == nil && a.leads {
		err = stream.Send(&epitaphv1.ReportResponse{Kind: &epitaphv1.ReportResponse_Lead{Lead: &epitaphv1.Lead{}}})
	}
	for err == nil {
		var request *epitaphv1.ReportRequest
		request, err = stream.Recv()
		if request.GetEvent() != nil {
			ack := &epitaphv1.Ack{Sequences: []uint64{request.GetEvent().GetSequence()}}
			err = stream.Send(&epitaphv1.ReportResponse{Kind: &epitaphv1.ReportResponse_Ack{Ack: ack}})
		}
	}
	return err
}

// startPeers serves two aggregators, an API server and a kubelet, and returns the agent's flags for them.
func startPeers(pods []corev1.Pod) []string {
	certificate, key, err := cert.GenerateSelfSignedCertKey(wire.ServerName("epitaph-system"), []net.IP{net.IPv4(127, 0, 0, 1)}, nil)
	check(err)
	config := &tls.Config{Certificates: []tls.Certificate{must(tls.X509KeyPair(certificate, key))}, MinVersion: tls.VersionTLS13}
	for i, address := range []string{"127.0.0.1:9470", "127.0.0.2:9470"} {
		pings := keepalive.EnforcementPolicy{MinTime: wire.HeartbeatInterval}
		server := grpc.NewServer(grpc.Creds(credentials.NewTLS(config)), grpc.KeepaliveEnforcementPolicy(pings))
		epitaphv1.RegisterAgentServiceServer(server, aggregator{leads: i == 0})
		port := must(net.Listen("tcp", address))
		go func() { check(server.Serve(port)) }()
	}

	podList := corev1.PodList{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PodList"},
		ListMeta: metav1.ListMeta{ResourceVersion: "1"},
		Items:    pods,
	}
	const endpoints = `{"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSliceList", "metadata": {"resourceVersion": "1"}, "items": [
		{"metadata": {"name": "a"}, "endpoints": [{"addresses": ["127.0.0.1"]}, {"addresses": ["127.0.0.2"]}],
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
