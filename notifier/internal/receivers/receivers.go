// Package receivers sends messages to the systems that the operator's Secret names.
package receivers

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"time"

	"epitaph.dev/epitaph/internal/version"
	"epitaph.dev/epitaph/notifier/internal/digest"
	"epitaph.dev/epitaph/notifier/internal/notice"
)

// Receiver is one protocol.
type Receiver struct {
	// Name begins its keys in the Secret.
	Name  string
	Needs digest.Needs

	// path completes an address that does not end in it.
	path        string
	contentType string
	encode      func([]notice.Message) ([]byte, error)
	// read is for a protocol whose answers are not plain text.
	read func(answer) answer
	// replicated allows several addresses.
	replicated bool
}

// All are the receivers that there are.
var All = []Receiver{
	{
		Name: "alertmanager", Needs: digest.Needs{Repeat: alertRepeat, Batch: alertBatch},
		path: "/api/v2/alerts", contentType: "application/json", encode: alerts, replicated: true,
	},
	{Name: "webhook", contentType: "application/cloudevents+json; charset=utf-8", encode: single(cloudEvent)},
	{Name: "slack", Needs: digest.Needs{Gap: slackGap, Storm: slackStorm}, contentType: "application/json", encode: single(slackMessage)},
	{Name: "otlp", path: "/v1/logs", contentType: protobufType, encode: single(logRecord), read: readOTLP},
}

// single is for a receiver whose Needs allow no batch.
func single(encode func(notice.Message) ([]byte, error)) func([]notice.Message) ([]byte, error) {
	return func(batch []notice.Message) ([]byte, error) { return encode(batch[0]) }
}

// Send posts messages to one replica. Its errors are fit for the log: they show no part of the address, which may be the
// credential, nor of the headers or the last words.
func (r Receiver) Send(ctx context.Context, to Settings, replica int, batch []notice.Message) error {
	if replica >= len(to.urls) {
		return errors.New("the Secret no longer names this replica")
	}
	body, err := r.encode(batch)
	if err != nil {
		return fmt.Errorf("%w: %w", digest.ErrRejected, err)
	}
	address := to.urls[replica]
	a, err := r.post(ctx, to, address, body)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		err = failure.Err
	}
	if err != nil {
		return errors.New(r.secretsOf(address, to.headers, nil).quote(err.Error()))
	}
	if r.read != nil {
		a = r.read(a)
	}
	quote := func(said string) string { return r.secretsOf(address, to.headers, batch).quote(said) }
	return a.err(quote, time.Now())
}

func (r Receiver) post(ctx context.Context, to Settings, address *url.URL, body []byte) (answer, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address.String(), bytes.NewReader(body))
	if err != nil {
		return answer{}, errors.New("the address is not valid")
	}
	maps.Copy(request.Header, to.headers)
	request.Header.Set("Content-Type", r.contentType)
	request.Header.Set("User-Agent", version.UserAgent("epitaph-notifier"))
	response, err := to.client.Do(request)
	if err != nil {
		return answer{}, err
	}
	defer response.Body.Close()
	content, _ := io.ReadAll(io.LimitReader(response.Body, maxAnswerBytes)) // the status stands without it
	return answer{status: response.StatusCode, header: response.Header, body: content}, nil
}
