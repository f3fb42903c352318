// Package apiretry repeats a request to the API server. Use it in place of client-go's retry.OnError and
// retry.RetryOnConflict, which return nil where the request was cancelled or timed out.
package apiretry

import (
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/retry"
)

// If makes a few quick tries while the error is retriable, and returns the last try's error.
func If(retriable func(error) bool, try func() error) (last error) {
	_ = retry.OnError(retry.DefaultRetry, retriable, func() error {
		last = try()
		return last
	})
	return last
}

// OnConflict is for a read and a write that is conditional on it.
func OnConflict(try func() error) error { return If(apierrors.IsConflict, try) }
