package kube

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"epitaph.dev/epitaph/cli/internal/output"
)

// pagedCluster serves the pods a, b and c of the namespace "shop" on two pages, and forbids every other request.
func pagedCluster(t *testing.T) *Cluster {
	pages := map[string]string{
		"/api/v1/namespaces/shop/pods?labelSelector=app&limit=500": `{"kind": "PodList", "apiVersion": "v1", "metadata": {"continue": "next"},
			"items": [{"metadata": {"name": "a"}}, {"metadata": {"name": "b"}}]}`,
		"/api/v1/namespaces/shop/pods?continue=next&labelSelector=app&limit=500": `{"kind": "PodList", "apiVersion": "v1", "items": [{"metadata": {"name": "c"}}]}`,
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		page, ok := pages[r.URL.String()]
		if !ok {
			w.WriteHeader(http.StatusForbidden)
		}
		_, _ = fmt.Fprint(w, page)
	}))
	t.Cleanup(server.Close)
	c := &Cluster{}
	if err := c.Use(&rest.Config{Host: server.URL}); err != nil {
		t.Fatal(err)
	}
	return c
}

func TestListsFollowEveryPage(t *testing.T) {
	c := pagedCluster(t)
	options := metav1.ListOptions{LabelSelector: "app"}
	pods, err := ListAll[corev1.Pod](t.Context(), c, "v1", "shop", "pods", options)
	names := output.Distinct(pods, func(pod corev1.Pod) string { return pod.Name })
	if err != nil || !slices.Equal(names, []string{"a", "b", "c"}) {
		t.Errorf("got %v and %v", names, err)
	}

	_, err = ListAll[corev1.Pod](t.Context(), c, "v1", "other", "pods", options)
	if !apierrors.IsForbidden(err) {
		t.Errorf("in a forbidden namespace, got %v", err)
	}

	stop := errors.New("stop")
	visits := 0
	err = EachItem(t.Context(), c, "v1", "shop", "pods", options, func(corev1.Pod) error {
		visits++
		return stop
	})
	if !errors.Is(err, stop) || visits != 1 {
		t.Errorf("after a failed visit, got %v and %d visits", err, visits)
	}
}
