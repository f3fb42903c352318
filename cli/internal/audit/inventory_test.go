package audit

import (
	"cmp"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"testing"

	"k8s.io/client-go/rest"

	"epitaph.dev/epitaph/cli/internal/kube"
)

func TestTheInventoryReadsWhatTheAPIServerSends(t *testing.T) {
	const template = `"template": {"spec": {"volumes": [{"name": "work", "emptyDir": {}}]}}`
	items := map[string]string{
		"deployments": `[{"metadata": {"namespace": "shop", "name": "web"}, "spec": {"replicas": 2, ` + template + `}}]`,
		"cronjobs":    `[{"metadata": {"namespace": "shop", "name": "nightly"}, "spec": {"jobTemplate": {"spec": {"backoffLimit": 0}}}}]`,
		"jobs": `[{"metadata": {"namespace": "shop", "name": "over"}, "spec": {"backoffLimit": 0},
			"status": {"conditions": [{"type": "Complete", "status": "True"}]}}]`,
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = fmt.Fprintf(w, `{"kind": "AnyList", "apiVersion": "v1", "items": %s}`, cmp.Or(items[path.Base(r.URL.Path)], "[]"))
	}))
	t.Cleanup(server.Close)
	c := &kube.Cluster{}
	if err := c.Use(&rest.Config{Host: server.URL}); err != nil {
		t.Fatal(err)
	}
	inv, err := takeInventory(t.Context(), c)
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, r := range inv.risks() {
		got = append(got, r.Namespace+"/"+r.Name+" "+r.Check)
	}
	if want := []string{"shop/nightly " + checkNodeDeath, "shop/web " + checkEmptyDir, "shop/shop " + checkLimitRange}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}
