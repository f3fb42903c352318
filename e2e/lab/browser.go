//go:build lab

package lab

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/net/html"
)

// Browse shows a page in Chromium, and returns its document. The page may load nothing else. A picture of it is left in build/.
func Browse(t *testing.T, page, picture string) *html.Node {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/" && r.URL.Path != "/favicon.ico" {
			t.Errorf("the page asked for %s", r.URL)
		}
		_, _ = io.WriteString(w, page)
	}))
	defer server.Close()
	screenshot, err := filepath.Abs(Repo + "/build/" + picture)
	Check(t, err)
	Check(t, os.MkdirAll(filepath.Dir(screenshot), 0o750))
	flags := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update",
		"--disable-sync",
		"--user-data-dir=" + t.TempDir(), "--window-size=1200,2000", "--screenshot=" + screenshot, "--dump-dom", server.URL,
	}
	if os.Geteuid() == 0 {
		flags = append(flags, "--no-sandbox")
	}
	document, err := html.Parse(strings.NewReader(Run(t, "chromium", flags...)))
	Check(t, err)
	return document
}
