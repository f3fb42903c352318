//go:build lab

package storage

import (
	"slices"
	"strings"
	"testing"

	"golang.org/x/net/html"

	"epitaph.dev/epitaph/e2e/lab"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// testPage leaves build/debug-page.png.
func (n node) testPage(t *testing.T) {
	const file, process = `<img src=x onerror="document.title=1">`, `<script>1`
	const growth = "+290 MiB" // it is sampled each second, so it appears after the pod's use does
	ended := n.start(t, "odd-process", "printf '"+process+"' > /proc/self/comm; exit 3")
	n.Await(t, func(e *epitaphv1.Event) bool {
		return e.GetPod().GetName() == ended.Name && e.GetContainerExit() != nil
	})
	pod := n.start(t, "odd-file", "fallocate -l 200M '/work/"+file+"'; exec 3> /work/gone; rm /work/gone; fallocate -l 90M /proc/self/fd/3")
	n.awaitPodReport(t, pod, func(p podReport) bool { return p.DeletedOpen.Bytes >= 90*mib })

	// The agent listens on its node's loopback. This copy lacks its Content-Security-Policy, so escaping alone must do.
	var page string
	lab.Eventually(t, func() error {
		page = lab.SSH(t, n.name, "busybox wget -qO- 127.0.0.1:9473/")
		return lab.Unless(strings.Contains(page, growth), "the page lacks %q:\n%s", growth, page)
	})
	document := lab.Browse(t, page, "debug-page.png")

	var shown strings.Builder
	var drawn bool
	for element := range document.Descendants() {
		if element.Type == html.TextNode {
			shown.WriteString(element.Data)
		} else if slices.Contains([]string{"script", "img", "link", "iframe"}, element.Data) {
			t.Errorf("the page has the element <%s>", element.Data)
		}
		drawn = drawn || element.Data == "polyline"
	}
	for _, want := range []string{file, process, "exit 3", "default/" + pod.Name, growth, "The kubelet evicts below", "Eviction order", "nodefs.available", "netconsole"} {
		if !strings.Contains(shown.String(), want) || !drawn {
			t.Fatalf("the page lacks %q, or its lines:\n%s", want, &shown)
		}
	}
}
