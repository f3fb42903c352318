package receivers

import (
	"errors"
	"fmt"
	"html"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"epitaph.dev/epitaph/internal/text"
	"epitaph.dev/epitaph/notifier/internal/digest"
)

func TestRetryAfter(t *testing.T) {
	now := time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	at := func(d time.Duration) string { return now.Add(d).Format(http.TimeFormat) }
	const notBusy = -1
	for _, c := range []struct {
		status           int
		retryAfter, date string
		want             time.Duration
	}{
		{429, "30", "", 30 * time.Second},
		{503, at(time.Minute), "", time.Minute},
		{503, at(-4 * time.Minute), at(-5 * time.Minute), time.Minute},
		{403, "5", "", 5 * time.Second},
		{429, "99999999999999999999999", "", maxRetryAfter},
		{429, at(48 * time.Hour), "", maxRetryAfter},
		{429, "", "", 0},
		{429, "-5", "", 0},
		{429, at(-time.Minute), "", 0},
		{503, "soon", "", notBusy},
		{200, "30", "", notBusy},
	} {
		a := answer{status: c.status, header: http.Header{"Retry-After": {c.retryAfter}, "Date": {c.date}}}
		err := a.err(secrets{}.quote, now)
		got := time.Duration(notBusy)
		if busy, ok := errors.AsType[*digest.BusyError](err); ok {
			got = busy.For
		}
		if got != c.want || errors.Is(err, digest.ErrRejected) {
			t.Errorf("%+v: got %s, %v", c, got, err)
		}
	}
}

func TestAReasonIsBoundedTextThatShowsNoSecret(t *testing.T) {
	var echo func(*http.Request) string
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, "no_service\x1b[2J\n"+echo(r)+strings.Repeat(" more", 1<<18), http.StatusNotFound)
	}))
	defer server.Close()
	m := sample()
	m.LastWords = []string{"login failed for zq9words"}
	address := strings.Replace(server.URL, "//", "//zq9user:zq9p%40ss@", 1) + "/services/T0zq9/zq9pathzq9pathzq9?key=zq9%2Bquery"
	for name, e := range map[string]func(*http.Request) string{
		"the address": func(r *http.Request) string { return "Cannot POST " + r.Host + r.RequestURI },
		"in a query":  func(r *http.Request) string { return url.QueryEscape(r.RequestURI) },
		"in HTML": func(r *http.Request) string {
			return html.EscapeString(strings.ReplaceAll(r.RequestURI, "/", "&#x2F;"))
		},
		"in capitals":  func(r *http.Request) string { return strings.ToUpper(r.RequestURI) },
		"decoded":      func(r *http.Request) string { return r.URL.Query().Get("key") },
		"cut short":    func(r *http.Request) string { return r.URL.Path[:len(r.URL.Path)-5] },
		"at the bound": func(r *http.Request) string { return strings.Repeat(".", maxQuoteBytes-45) + r.URL.Path },
		"the header":   func(r *http.Request) string { return r.Header.Get("Authorization") },
		"the password": func(r *http.Request) string {
			user, password, _ := r.BasicAuth()
			return user + " " + password
		},
		"last words": func(*http.Request) string { return m.LastWords[0] },
	} {
		echo = e
		for _, authorization := range []string{"", "Bearer zq9token.zq9", "Basic enE5OnpxOXNlY3JldA=="} {
			got := fmt.Sprint(sendWith(t, m, "slack-url", address, "slack-authorization", authorization))
			leaks := strings.Contains(strings.ToLower(got), "zq9") || strings.Contains(got, "@ss") || strings.Contains(got, "enE5") || strings.Contains(got, "127.0")
			if leaks || !strings.Contains(got, "404 Not Found: no_service") || text.Escape(got) != got || len(got) > maxQuoteBytes+50 {
				t.Errorf("%s: got %q", name, got)
			}
		}
	}
	server.Close()
	m.LastWords = []string{"connection refused"} // the network does not echo those
	if got := fmt.Sprint(sendWith(t, m, "slack-url", address)); !strings.Contains(got, "connection refused") || strings.Contains(got, "127.0") {
		t.Errorf("got %q", got)
	}
}

func FuzzAnswer(f *testing.F) {
	f.Add(200, "", []byte(otlpRejection))
	f.Add(200, "1", []byte("\x0a\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01\x08"))
	f.Add(400, "Tue, 01 Jan 2030 12:00:00 GMT", []byte("\x08\x03\x12\x7fcut hunter2\xff"))
	f.Fuzz(func(t *testing.T, status int, wait string, body []byte) {
		a := answer{status: status, header: http.Header{"Retry-After": {wait}, "Content-Type": {protobufType}}, body: body}
		err := readOTLP(a).err(secrets{"hunter2"}.quote, time.Now())
		if got := fmt.Sprint(err); text.Escape(got) != got || len(got) > maxQuoteBytes+100 || strings.Contains(got, "hunter2") {
			t.Errorf("got %q", got)
		}
		if busy, ok := errors.AsType[*digest.BusyError](err); ok && (busy.For < 0 || busy.For > maxRetryAfter) {
			t.Errorf("it waits %s", busy.For)
		}
	})
}
