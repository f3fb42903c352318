package receivers

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestHeadersAsPeopleWriteThem(t *testing.T) {
	for lines, want := range map[string]string{
		"":                                       "map[] true",
		"x-team: a=b, c\r\n\r\nApi-Key:k\r\n":    "map[Api-Key:[k] X-Team:[a=b, c]] true",
		"api-key=a:b==, Authorization=Basic%20x": "map[Api-Key:[a:b==] Authorization:[Basic x]] true",
		"just-a-token":                           "map[] false",
		"a b: c":                                 "map[] false",
		"a=b%0Ac":                                "map[] false",
	} {
		if got := fmt.Sprint(parseHeaders(lines)); got != want {
			t.Errorf("%q: got %s", lines, got)
		}
	}
}

func TestFurtherHeadersAreSentAndNeverLogged(t *testing.T) {
	var body []byte
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ = io.ReadAll(r.Body)
		http.Error(w, fmt.Sprint("length ", len(r.Header.Get("Api-Key")), " ", r.Header.Get("Api-Key")), http.StatusForbidden)
	}))
	defer server.Close()
	err := sendWith(t, sample(), "otlp-url", server.URL, "otlp-headers", "Api-Key: opensesame")
	if err == nil || !strings.Contains(err.Error(), "length 10 ***") || !strings.Contains(string(body), "service.name") {
		t.Errorf("got %v and %q", err, body)
	}
}

func FuzzHeaders(f *testing.F) {
	f.Add("a: b\nc=d,e=%41\n")
	f.Fuzz(func(t *testing.T, lines string) {
		headers, _ := parseHeaders(lines)
		if written := fmt.Sprint(headers); strings.ContainsAny(written, "\r\n\x00") {
			t.Errorf("got %q", written)
		}
	})
}
