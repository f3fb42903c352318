package receivers

import (
	"net/http"
	"net/url"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// parseHeaders takes lines as HTTP has them, or as OTEL_EXPORTER_OTLP_HEADERS does: "a=1,b=two%20words".
func parseHeaders(lines string) (headers http.Header, valid bool) {
	headers = http.Header{}
	add := func(name, value string) bool {
		name, value = strings.TrimSpace(name), strings.TrimSpace(value)
		headers.Add(name, value)
		return httpguts.ValidHeaderFieldName(name) && httpguts.ValidHeaderFieldValue(value) && value != ""
	}
	for line := range strings.Lines(lines) {
		name, value, _ := strings.Cut(line, ":")
		if !strings.Contains(name, "=") {
			if strings.TrimSpace(line) != "" && !add(name, value) {
				return nil, false
			}
			continue
		}
		for pair := range strings.SplitSeq(line, ",") {
			name, encoded, _ := strings.Cut(pair, "=")
			if value, err := url.PathUnescape(encoded); err != nil || !add(name, value) {
				return nil, false
			}
		}
	}
	return headers, true
}
