// Package webhooks answers the API server's admission reviews, for the components name-callers, restore-nodes and
// adapt-retries. It allows every request.
package webhooks

import (
	"context"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/ptr"

	"epitaph.dev/epitaph/aggregator/internal/adapt"
	"epitaph.dev/epitaph/aggregator/internal/apiclient"
	"epitaph.dev/epitaph/aggregator/internal/callers"
	"epitaph.dev/epitaph/aggregator/internal/kube"
	"epitaph.dev/epitaph/aggregator/internal/peers"
	"epitaph.dev/epitaph/aggregator/internal/server/certs"
	"epitaph.dev/epitaph/internal/watchdog"
	"epitaph.dev/epitaph/internal/wire"
)

const (
	// maxReviewBytes has room for the largest object that etcd takes, as JSON.
	maxReviewBytes = 4 << 20
	// publishInterval is how soon a configuration that was made anew gets its address.
	publishInterval = 10 * time.Second
)

// Options say which webhooks are installed.
type Options struct{ NameCallers, RestoreNodes, AdaptRetries bool }

// Any reports whether one is.
func (o Options) Any() bool { return o != Options{} }

// Server is an HTTP handler. Only a caller who knows the secret in its path, which is in the webhooks' configurations, gets in.
type Server struct {
	Options
	Names  wire.Names
	Client *apiclient.Client
	Cache  *kube.Cache
	Issuer *certs.Issuer
	// Leader gets each request to delete something, before the API server goes on with it.
	Leader  *peers.Leader
	Adapter *adapt.Adapter
}

func (s *Server) path() string { return "/" + s.Issuer.Root().WebhookToken() }

// ServeHTTP implements http.Handler.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if subtle.ConstantTimeCompare([]byte(r.URL.Path), []byte(s.path())) != 1 {
		http.NotFound(w, r)
		return
	}
	var review admissionv1.AdmissionReview
	err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxReviewBytes)).Decode(&review)
	if err != nil || review.Request == nil {
		http.Error(w, "this is no AdmissionReview", http.StatusBadRequest)
		return
	}
	answer := admissionv1.AdmissionReview{TypeMeta: review.TypeMeta, Response: s.review(r.Context(), review.Request)}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(answer) // the API server has stopped waiting
}

func (s *Server) review(ctx context.Context, request *admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse {
	response := &admissionv1.AdmissionResponse{UID: request.UID, Allowed: true}
	creates := request.Operation == admissionv1.Create && request.SubResource == ""
	switch resource := request.Resource.Resource; {
	case s.RestoreNodes && creates && resource == callers.Nodes:
		response.Patch = s.restorePatch(request.Object.Raw)
	case s.AdaptRetries && creates && resource == "pods":
		response.Patch, response.Warnings = s.adaptPatch(ctx, request)
	}
	if response.Patch != nil {
		response.PatchType = ptr.To(admissionv1.PatchTypeJSONPatch)
	}
	if deletion, ok := deletionIn(request); ok && s.NameCallers {
		s.Leader.Note(ctx, deletion)
	}
	return response
}

// Publish keeps the authority and the path in the webhooks' configurations, until the context ends.
func (s *Server) Publish(ctx context.Context) error {
	if !s.Any() {
		return nil
	}
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		turn, done := watchdog.TurnWithTimeout(ctx, "webhooks", time.Minute)
		defer done()
		if err := s.publish(turn); err != nil && ctx.Err() == nil {
			slog.Warn("cannot tell the API server how to reach a webhook yet", "error", err)
		}
	}, publishInterval)
	return nil
}

func (s *Server) publish(ctx context.Context) error {
	address := apiclient.WebhookAddress{Path: s.path(), Authority: s.Issuer.Authority()}
	var callersErr, restoreErr, adaptErr error
	if s.NameCallers {
		callersErr = s.Client.EnsureValidatingWebhook(ctx, s.Names.Of(wire.NameCallers), address)
	}
	if s.RestoreNodes {
		restoreErr = s.Client.EnsureMutatingWebhook(ctx, s.Names.Of(wire.RestoreNodes), address)
	}
	if s.AdaptRetries {
		adaptErr = s.Client.EnsureMutatingWebhook(ctx, s.Names.Of(wire.AdaptRetries), address)
	}
	return errors.Join(callersErr, restoreErr, adaptErr)
}
