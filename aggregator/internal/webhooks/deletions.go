package webhooks

import (
	"encoding/json"

	admissionv1 "k8s.io/api/admission/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"epitaph.dev/epitaph/aggregator/internal/callers"
)

// deletionIn returns false for a dry run, and for an object whose deletion had begun before.
func deletionIn(request *admissionv1.AdmissionRequest) (callers.Request, bool) {
	found := callers.Request{Resource: request.Resource.Resource, Namespace: request.Namespace, User: request.UserInfo.Username}
	switch {
	case ptr.Deref(request.DryRun, false):
		return found, false
	case request.SubResource == "eviction":
		var eviction policyv1.Eviction
		err := json.Unmarshal(request.Object.Raw, &eviction)
		found.Resource = callers.Evictions
		found.Name = request.Name
		// An eviction can ask for its dry run in its own options, which the review does not repeat.
		return found, err == nil && (eviction.DeleteOptions == nil || len(eviction.DeleteOptions.DryRun) == 0)
	case request.Operation == admissionv1.Delete:
		var old metav1.PartialObjectMetadata
		err := json.Unmarshal(request.OldObject.Raw, &old)
		found.Name = old.Name // the request has none where a whole collection is deleted
		found.UID = old.UID
		return found, err == nil && old.DeletionTimestamp == nil
	}
	return found, false
}
