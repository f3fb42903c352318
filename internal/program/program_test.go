package program

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/client-go/rest"
)

func TestRequestsNameTheirProgram(t *testing.T) {
	agents := make(chan string, 1)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { agents <- r.UserAgent() }))
	defer server.Close()
	file := filepath.Join(t.TempDir(), "kubeconfig")
	kubeconfig := "current-context: c\ncontexts: [{name: c, context: {cluster: c}}]\nclusters: [{name: c, cluster: {server: '" + server.URL + "'}}]"
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	must(os.WriteFile(file, []byte(kubeconfig), 0o600))
	config, err := Cluster(file)
	must(err)
	client, err := rest.HTTPClientFor(config)
	must(err)
	response, err := client.Get(server.URL)
	must(err)
	must(response.Body.Close())
	if got := <-agents; !strings.HasPrefix(got, "program.test/") {
		t.Errorf("got %q", got)
	}
}
