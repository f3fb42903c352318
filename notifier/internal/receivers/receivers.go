// Package receivers sends messages to the systems that the operator's Secret names.
package receivers

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"time"

	"epitaph.dev/epitaph/internal/text"
	"epitaph.dev/epitaph/internal/version"
	"epitaph.dev/epitaph/notifier/internal/digest"
	"epitaph.dev/epitaph/notifier/internal/notice"
)

// Receiver is one protocol.
type Receiver struct {
	// Name begins its keys in the Secret.
	Name string
	// Repeat is as in digest.Pace.
	Repeat time.Duration

	// path completes an address that does not end in it.
	path        string
	contentType string
	encode      func(notice.Message) ([]byte, error)
	// replicated allows several addresses. Each gets every message, and one that takes it is enough.
	replicated bool
}

// All are the receivers that there are.
var All = []Receiver{
	{Name: "alertmanager", Repeat: alertRepeat, path: "/api/v2/alerts", contentType: "application/json", encode: alerts, replicated: true},
	{Name: "webhook", contentType: "application/cloudevents+json; charset=utf-8", encode: cloudEvent},
	{Name: "slack", contentType: "application/json", encode: slackMessage},
	{Name: "otlp", path: "/v1/logs", contentType: "application/x-protobuf", encode: logRecord},
}

// Send posts one message.
func (r Receiver) Send(ctx context.Context, to Settings, m notice.Message) error {
	body, err := r.encode(m)
	if err != nil {
		return fmt.Errorf("%w: %w", digest.ErrRejected, err)
	}
	results := make(chan error, len(to.urls))
	for _, address := range to.urls {
		go func() { results <- r.post(ctx, to, address, body) }()
	}
	var failures []error
	for range to.urls {
		failures = append(failures, <-results)
	}
	if slices.Contains(failures, nil) {
		return nil
	}
	return errors.Join(failures...)
}

// post keeps the address out of its errors, since that may be the credential.
func (r Receiver) post(ctx context.Context, to Settings, address *url.URL, body []byte) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address.String(), bytes.NewReader(body))
	if err != nil {
		return errors.New("the address is not valid")
	}
	request.Header.Set("Content-Type", r.contentType)
	request.Header.Set("User-Agent", version.UserAgent("epitaph-notifier"))
	if to.authorization != "" {
		request.Header.Set("Authorization", to.authorization)
	}
	response, err := to.client.Do(request)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return failure.Err
	} else if err != nil {
		return err
	}
	defer response.Body.Close()
	answer, _ := io.ReadAll(io.LimitReader(response.Body, 200)) // it only adds to an error
	switch response.StatusCode {
	case http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity:
		return fmt.Errorf("%w: %s: %s", digest.ErrRejected, response.Status, text.Escape(string(answer)))
	}
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("the receiver answers %s", response.Status)
	}
	return nil
}
