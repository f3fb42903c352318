package fakeapi

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

// Request is what a client asks for.
type Request struct {
	Client *Client
	// Verb is get, list, watch, create, update, patch or delete.
	Verb, Resource, Subresource, Namespace, Name string
	Sent                                         time.Time
	Body                                         []byte

	query        url.Values
	patchType    types.PatchType
	metadataOnly bool
	wantsJSON    bool
}

// Client is one program's way to the server. Its hooks may be nil, may wait, and are called without the lock.
type Client struct {
	Server *Server
	// Before can hold a request, or fail it before it has any effect. After can do the same to its answer. An API error
	// becomes the answer, and any other error is one of the network.
	Before, After func(context.Context, *Request) error
	// BeforeEvent can hold a watch's next event, or end the watch.
	BeforeEvent func(context.Context, *Request) error
}

// Config is for client-go.
func (c *Client) Config() *rest.Config { return &rest.Config{Host: "http://api.invalid", Transport: c} }

// RoundTrip implements http.RoundTripper.
func (c *Client) RoundTrip(request *http.Request) (*http.Response, error) {
	r, err := c.parse(request)
	if err != nil {
		return nil, err
	}
	body, err := c.serve(request.Context(), r)
	response := &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {r.contentType()}}, Body: body}
	if refusal, ok := errors.AsType[*apierrors.StatusError](err); ok {
		status := refusal.Status()
		status.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("Status"))
		response.StatusCode = int(status.Code)
		response.Header.Set("Content-Type", runtime.ContentTypeJSON)
		response.Body = io.NopCloser(bytes.NewReader(mustJSON(&status)))
	} else if err != nil {
		return nil, err
	}
	return response, nil
}

func (c *Client) serve(ctx context.Context, r *Request) (io.ReadCloser, error) {
	hook := func(call func(context.Context, *Request) error) error {
		if call == nil || ctx.Err() != nil {
			return ctx.Err()
		}
		return cmp.Or(call(ctx, r), ctx.Err())
	}
	if err := hook(c.Before); err != nil {
		return nil, err
	}
	body, err := c.Server.answer(ctx, r)
	return body, cmp.Or(hook(c.After), err)
}

// parse reads a path of the form /api/v1/[namespaces/NAMESPACE/]RESOURCE[/NAME[/SUBRESOURCE]], or the same in a group.
func (c *Client) parse(request *http.Request) (_ *Request, err error) {
	parts := strings.Split(request.URL.Path, "/")[3:]
	if strings.HasPrefix(request.URL.Path, "/apis/") {
		parts = parts[1:]
	}
	r := &Request{
		Client:       c,
		Sent:         time.Now(),
		query:        request.URL.Query(),
		patchType:    types.PatchType(request.Header.Get("Content-Type")),
		metadataOnly: strings.Contains(request.Header.Get("Accept"), "PartialObjectMetadata"),
		wantsJSON:    request.Header.Get("Accept") == runtime.ContentTypeJSON,
	}
	if len(parts) > 2 && parts[0] == "namespaces" {
		r.Namespace = parts[1]
		parts = parts[2:]
	}
	parts = append(parts, "", "")
	r.Resource, r.Name, r.Subresource = parts[0], parts[1], parts[2]
	if _, served := kinds[r.Resource]; !served {
		return nil, fmt.Errorf("fakeapi does not serve %s", request.URL.Path)
	}
	r.Verb = verbs[request.Method]
	switch {
	case r.query.Get("watch") == "true":
		r.Verb = "watch"
	case r.Verb == "get" && r.Name == "":
		r.Verb = "list"
	}
	if request.Body != nil {
		r.Body, err = io.ReadAll(request.Body)
	}
	return r, err
}

var verbs = map[string]string{"GET": "get", "POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}
