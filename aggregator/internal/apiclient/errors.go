package apiclient

import (
	"errors"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// IgnoreStale drops the errors which mean that the object has changed or gone since it was read.
func IgnoreStale(err error) error {
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

func isInvalid(err error, field string) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok || !apierrors.IsInvalid(err) || status.ErrStatus.Details == nil {
		return false
	}
	return slices.ContainsFunc(status.ErrStatus.Details.Causes, func(cause metav1.StatusCause) bool { return cause.Field == field })
}

// IsFull reports whether an object has no room for more annotations.
func IsFull(err error) bool { return isInvalid(err, "metadata.annotations") }

// IsWebhookDown reports whether a write was refused because an admission webhook gave no answer.
func IsWebhookDown(err error) bool {
	return apierrors.IsInternalError(err) && strings.Contains(err.Error(), "failed calling webhook")
}

// IsDenied reports whether the cluster's policies refuse a write: RBAC, an admission policy or a webhook. The latter
// two choose their status code, and a policy's default is the one that IsFull has too.
func IsDenied(err error) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok {
		return false
	}
	if strings.Contains(status.Error(), "denied the request") || strings.Contains(status.Error(), "denied request") {
		return true
	}
	return apierrors.IsForbidden(err) || apierrors.IsBadRequest(err) || apierrors.IsInvalid(err) && !IsFull(err) || IsWebhookDown(err)
}
