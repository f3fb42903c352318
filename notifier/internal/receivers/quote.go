package receivers

import (
	"encoding/base64"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"epitaph.dev/epitaph/internal/text"
	"epitaph.dev/epitaph/notifier/internal/notice"
)

const (
	maxQuoteBytes = 300
	// maxMaskedBytes is how much is masked before it is cut, so that the cut cannot hide a secret's shape.
	maxMaskedBytes = 4096
	// A secret of longSecretBytes is masked also within a longer word, and a word of longPartBytes also if it is only a part of one.
	longSecretBytes, longPartBytes = 6, 8
)

var word = regexp.MustCompile(`[\pL\pN]+`)

// secrets are the words that a receiver may echo and the log must not show, in lower case. Going by words finds them however
// the echo escapes what stands between: /T0/B0/x, \/T0\/B0\/x or &#x2F;T0&#x2F;B0&#x2F;x.
type secrets []string

func (r Receiver) secretsOf(address *url.URL, headers http.Header, batch []notice.Message) (s secrets) {
	password, _ := address.User.Password()
	query, _ := url.QueryUnescape(address.RawQuery) // what cannot be decoded is not echoed so
	values := []string{
		address.Hostname(), strings.TrimSuffix(address.Path, r.path), strings.TrimSuffix(address.EscapedPath(), r.path),
		query, address.RawQuery,
	}
	for _, own := range headers {
		values = append(values, own...)
	}
	if address.User != nil {
		pair := address.User.Username() + ":" + password
		values = append(values, pair, base64.StdEncoding.EncodeToString([]byte(pair)))
	}
	if scheme, encoded, _ := strings.Cut(headers.Get("Authorization"), " "); strings.EqualFold(scheme, "Basic") {
		pair, _ := base64.StdEncoding.DecodeString(encoded) // likewise
		values = append(values, string(pair))
	}
	for _, m := range batch {
		values = append(values, m.LastWords...)
	}
	for _, value := range values {
		s = append(s, word.FindAllString(strings.ToLower(value+" "+url.QueryEscape(value)), -1)...)
	}
	slices.Sort(s)
	return slices.Compact(s)
}

// quote makes what a receiver or the network said fit for the log: masked, escaped and bounded.
func (s secrets) quote(said string) string {
	said = strings.TrimSpace(said[:min(len(said), maxMaskedBytes)])
	masked := word.ReplaceAllStringFunc(said, func(w string) string {
		if s.isShownBy(strings.ToLower(w)) {
			return "***"
		}
		return w
	})
	return text.Clean(masked, maxQuoteBytes)
}

func (s secrets) isShownBy(w string) bool {
	return slices.ContainsFunc(s, func(secret string) bool {
		hasSecret := len(secret) >= longSecretBytes && strings.Contains(w, secret)
		isPart := len(w) >= longPartBytes && strings.Contains(secret, w)
		return w == secret || hasSecret || isPart
	})
}
