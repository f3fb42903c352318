package receivers

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxReplicas = 8

// The Secret's keys are a receiver's name with one of these.
const (
	urlKey, authorizationKey, authorityKey  = "-url", "-authorization", "-ca.crt"
	lastWordsKey, filterKey, freeRetriesKey = "-last-words", "-filter", "-free-retries"
	headersKey                              = "-headers"
)

var keys = []string{urlKey, authorizationKey, authorityKey, lastWordsKey, filterKey, freeRetriesKey, headersKey}

// Settings are what the Secret says of one receiver.
type Settings struct {
	// LastWords says that the operator wants lines of pods' logs sent there.
	LastWords bool
	Filter    Filter

	urls    []*url.URL
	headers http.Header
	client  *http.Client
}

// Replicas is the number of addresses.
func (s Settings) Replicas() int { return len(s.urls) }

// Configured returns the receivers that a Secret's files name, once all of their settings are in order.
func Configured(secret fs.FS) (configured []Receiver, err error) {
	files, err := fs.ReadDir(secret, ".")
	if err != nil {
		return nil, err
	}
	for _, file := range files {
		name, rest, _ := strings.Cut(file.Name(), "-")
		i := slices.IndexFunc(All, func(r Receiver) bool { return r.Name == name })
		switch {
		case strings.HasPrefix(name, "."): // the kubelet's own
		case i < 0 || !slices.Contains(keys, "-"+rest):
			return nil, fmt.Errorf("the Secret has the unknown key %q; want one such as alertmanager-url or otlp-authorization", file.Name())
		case !slices.ContainsFunc(configured, func(r Receiver) bool { return r.Name == name }):
			if _, err := All[i].Settings(secret); err != nil {
				return nil, err
			}
			configured = append(configured, All[i])
		}
	}
	if len(configured) == 0 {
		return nil, errors.New("the Secret names no receiver; want any of alertmanager-url, webhook-url, slack-url and otlp-url")
	}
	return configured, nil
}

// Settings reads the Secret's files. Its errors name a key, and never show a value.
func (r Receiver) Settings(secret fs.FS) (s Settings, err error) {
	values := map[string]string{}
	for _, key := range keys {
		values[key], err = readValue(secret, r.Name+key)
		if err != nil {
			return s, err
		}
	}
	wrong := func(key, want string) error {
		return fmt.Errorf("the Secret's key %s%s must hold %s", r.Name, key, want)
	}

	addresses := strings.Fields(values[urlKey])
	if len(addresses) == 0 || len(addresses) > maxReplicas || len(addresses) > 1 && !r.replicated {
		return s, wrong(urlKey, "one address, or for Alertmanager one line for each of up to 8 replicas")
	}
	for _, address := range addresses {
		parsed, err := url.Parse(address)
		if err != nil || parsed.Host == "" || parsed.Scheme != "http" && parsed.Scheme != "https" {
			return s, wrong(urlKey, "an address that begins with http:// or https://, without quotes")
		}
		if r.path != "" {
			parsed.Path = strings.TrimSuffix(strings.TrimSuffix(parsed.Path, "/"), r.path) + r.path
		}
		s.urls = append(s.urls, parsed)
	}

	var valid bool
	if s.headers, valid = parseHeaders(values[headersKey]); !valid {
		return s, wrong(headersKey, `a line such as "X-Scope-OrgID: team" for each header`)
	}
	if authorization := values[authorizationKey]; !httpguts.ValidHeaderFieldValue(authorization) {
		return s, wrong(authorizationKey, `one line, such as "Bearer TOKEN"`)
	} else if authorization != "" {
		s.headers.Set("Authorization", authorization)
	}
	for key, setting := range map[string]*bool{lastWordsKey: &s.LastWords, freeRetriesKey: &s.Filter.freeRetries} {
		if *setting, err = strconv.ParseBool(cmp.Or(values[key], "false")); err != nil {
			return s, wrong(key, "true or false")
		}
	}
	if s.Filter.requirements, err = parseFilter(values[filterKey]); err != nil {
		return s, wrong(filterKey, `a selector such as "namespace in (a,b),fault!=Operator": `+err.Error())
	}
	var roots *x509.CertPool // nil means the system's
	if values[authorityKey] != "" {
		roots = x509.NewCertPool()
		if !roots.AppendCertsFromPEM([]byte(values[authorityKey])) {
			return s, wrong(authorityKey, "certificates in PEM")
		}
	}
	s.client = newClient(roots)
	return s, nil
}

// readValue is empty for a key that is absent.
func readValue(secret fs.FS, key string) (string, error) {
	content, err := fs.ReadFile(secret, key)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	if err != nil {
		return "", err
	}
	content, _, err = transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), content)
	return strings.TrimSpace(string(content)), err
}

// newClient follows no redirect, which would turn a post into a get or take it elsewhere.
func newClient(roots *x509.CertPool) *http.Client {
	return &http.Client{
		Transport: &http.Transport{
			Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true,
			TLSClientConfig: &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: roots},
		},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}
