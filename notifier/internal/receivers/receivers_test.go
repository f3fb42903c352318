package receivers

import (
	"encoding/json"
	"encoding/pem"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"epitaph.dev/epitaph/notifier/internal/digest"
	"epitaph.dev/epitaph/notifier/internal/notice"
)

const hostile = "<!channel> <@U1> @here #general *bold* _it_ ~x~ `code` [a](https://evil.example) <https://evil.example|click> &lt;\n\x1b"

func sample() notice.Message {
	return notice.Message{
		Notice: notice.Notice{
			Topic: notice.Topic{
				Kind: notice.PodDeath, Cluster: "prod", Namespace: "batch", OwnerKind: "Job", OwnerName: "export", Code: "Crashed", Fault: "Workload",
			},
			Labels: map[string]string{"app.kubernetes.io/name": "export", "severity": "critical"},
			Pod:    "export-1", PodUID: "uid", Container: "main", Node: "node1", Time: time.Now(), Retryable: "unknown",
			Reason: `Process "my_app" crashed.`, Advice: "Fix it.", Command: "kubectl epitaph why -n batch job/export", ID: "uid/Crashed",
		},
		First: time.Now(), Count: 3, New: 3,
	}
}

func secretOf(pairs ...string) fstest.MapFS {
	secret := fstest.MapFS{}
	for pair := range slices.Chunk(pairs, 2) {
		secret[pair[0]] = &fstest.MapFile{Data: []byte(pair[1])}
	}
	return secret
}

// configure returns the only receiver that a Secret names.
func configure(t *testing.T, pairs ...string) (Receiver, Settings) {
	t.Helper()
	configured, err := Configured(secretOf(pairs...))
	if err != nil {
		t.Fatal(err)
	}
	settings, err := configured[0].Settings(secretOf(pairs...))
	if err != nil {
		t.Fatal(err)
	}
	return configured[0], settings
}

func sendWith(t *testing.T, m notice.Message, pairs ...string) error {
	t.Helper()
	receiver, settings := configure(t, pairs...)
	return receiver.Send(t.Context(), settings, 0, []notice.Message{m})
}

func eachString(value any, visit func(string)) {
	switch v := value.(type) {
	case string:
		visit(v)
	case []any:
		for _, item := range v {
			eachString(item, visit)
		}
	case map[string]any:
		for _, item := range v {
			eachString(item, visit)
		}
	}
}

func TestNoTextOfAPodMentionsOrFormats(t *testing.T) {
	m := sample()
	m.OwnerKind, m.OwnerName, m.Reason, m.Advice, m.LastWords = hostile, hostile, hostile, hostile, []string{hostile}
	for _, encode := range []func([]notice.Message) ([]byte, error){alerts, single(slackMessage)} {
		encoded, _ := encode([]notice.Message{m})
		var decoded any
		if err := json.Unmarshal(encoded, &decoded); err != nil || !strings.Contains(string(encoded), "!channel") {
			t.Fatalf("got %s, %v", encoded, err)
		}
		eachString(decoded, func(s string) {
			if strings.ContainsAny(s, "<>@#*~`&\n\x1b") || strings.Contains(s, "://") || strings.Contains(s, "](") || strings.Contains(s, "_it") {
				t.Errorf("got %q", s)
			}
		})
	}
	if plain := `Container "my_app" wrote /data/a-b.csv (3 MiB): 80%.`; inert(plain) != plain {
		t.Errorf("got %s", inert(plain))
	}
}

func FuzzInert(f *testing.F) {
	f.Add(hostile)
	f.Add("_ _ __a__ a_b :/:// ]]((")
	f.Fuzz(func(t *testing.T, s string) {
		if got := inert(s); inert(got) != got || strings.ContainsAny(got, "<@*`\n") || strings.Contains(got, " _") {
			t.Errorf("got %q", got)
		}
	})
}

func TestACloudEventReachesAServerWithItsOwnAuthority(t *testing.T) {
	var headers http.Header
	var body []byte
	server := httptest.NewTLSServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		headers = r.Header
		body, _ = io.ReadAll(r.Body)
	}))
	defer server.Close()
	authority := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	if err := sendWith(t, sample(), "webhook-url", server.URL); err == nil {
		t.Error("it trusts any certificate")
	}
	if err := sendWith(t, sample(), "webhook-url", server.URL, "webhook-ca.crt", authority, "webhook-authorization", "Bearer x\n"); err != nil {
		t.Fatal(err)
	}
	var event struct {
		SpecVersion, ID, Source, Type, Subject string
		Data                                   notice.Message
	}
	err := json.Unmarshal(body, &event)
	if err != nil || event.SpecVersion != "1.0" || event.ID != messageID(sample()) || event.Source != "/epitaph/prod" ||
		event.Type != "dev.epitaph.poddeath.v1" || event.Subject != "batch/Job/export" || event.Data.Count != 3 || event.Data.Reason != sample().Reason ||
		headers.Get("Authorization") != "Bearer x" || !strings.HasPrefix(headers.Get("Content-Type"), "application/cloudevents+json") {
		t.Errorf("got %v, %v and %s", err, headers, body)
	}
}

func TestFailuresAreToldApartAndShowNoAddress(t *testing.T) {
	status := 0
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(status)
	}))
	check := func(rejected bool) {
		err := sendWith(t, sample(), "slack-url", server.URL+"/SECRET")
		if err == nil || errors.Is(err, digest.ErrRejected) != rejected || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("%d: got %v", status, err)
		}
	}
	for _, status = range []int{302, 400, 401, 403, 404, 406, 408, 410, 413, 422, 429, 500, 503} {
		check(slices.Contains([]int{400, 403, 406, 413, 422}, status))
	}
	server.Close()
	check(false)
}

func TestAddressesAsPeopleSaveThem(t *testing.T) {
	const want = "http://am:9093/api/v2/alerts"
	for _, saved := range []string{
		"http://am:9093", "http://am:9093/\n", "\ufeff http://am:9093\r\n\r\n", want, want + "/", "\u00a0http://am:9093\t",
		"\xff\xfe" + strings.Join(strings.Split("http://am:9093", ""), "\x00") + "\x00",
	} {
		settings, err := All[0].Settings(secretOf("alertmanager-url", saved))
		if err != nil || len(settings.urls) != 1 || settings.urls[0].String() != want || settings.LastWords {
			t.Errorf("%q: got %v, %v", saved, settings.urls, err)
		}
	}
}

func TestAWrongSecretIsExplained(t *testing.T) {
	for want, pairs := range map[string][]string{
		"names no receiver":                   {"..data", ""},
		`unknown key "slack_url"`:             {"slack_url", "https://SECRET"},
		"slack-url must hold an address":      {"slack-url", `"https://SECRET"`},
		"otlp-url must hold an address":       {"otlp-url", "SECRET:4318"},
		"otlp-url must hold one address":      {"otlp-authorization", "SECRET"},
		"webhook-url must hold one address":   {"webhook-url", "http://SECRET http://SECRET"},
		"otlp-authorization must hold one":    {"otlp-url", "http://a", "otlp-authorization", "SECRET\nSECRET"},
		"otlp-ca.crt must hold certificates":  {"otlp-url", "http://a", "otlp-ca.crt", "SECRET"},
		"slack-last-words must hold true or ": {"slack-url", "http://a", "slack-last-words", "yes"},
	} {
		if _, err := Configured(secretOf(pairs...)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("%q: got %v", pairs, err)
		}
	}
}
