package webhooks

import (
	"encoding/json"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
)

var requests = map[string]string{
	`{"operation": "DELETE", "resource": {"resource": "pods"}, "oldObject": {"metadata": {"name": "a"}}}`:                                    "pods a",
	`{"operation": "DELETE", "resource": {"resource": "pods"}, "oldObject": {"metadata": {"name": "a"}}, "dryRun": true}`:                    "",
	`{"operation": "DELETE", "resource": {"resource": "pods"}, "oldObject": {"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}}`:    "",
	`{"operation": "CREATE", "resource": {"resource": "pods"}, "subResource": "eviction", "name": "a", "object": {}}`:                        "pods/eviction a",
	`{"operation": "CREATE", "resource": {"resource": "pods"}, "subResource": "eviction", "object": {"deleteOptions": {"dryRun": ["All"]}}}`: "",
	`{"operation": "CREATE", "resource": {"resource": "nodes"}, "object": {}}`:                                                               "",
	`{"operation": "DELETE", "oldObject": []}`: "",
}

func TestWhichRequestsAreNoted(t *testing.T) {
	for body, want := range requests {
		var request admissionv1.AdmissionRequest
		if err := json.Unmarshal([]byte(body), &request); err != nil {
			t.Fatal(err)
		}
		got := ""
		if found, ok := deletionIn(&request); ok {
			got = found.Resource + " " + found.Name
		}
		if got != want {
			t.Errorf("%s: got %q", body, got)
		}
	}
}

func FuzzEveryRequestIsAllowed(f *testing.F) {
	for body := range requests {
		f.Add([]byte(body))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		var request admissionv1.AdmissionRequest
		if json.Unmarshal(body, &request) != nil {
			return
		}
		if response := new(Server).review(t.Context(), &request); !response.Allowed || response.Patch != nil {
			t.Errorf("got %+v", response)
		}
	})
}
