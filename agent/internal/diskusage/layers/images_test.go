package layers

import "testing"

func TestInStore(t *testing.T) {
	const store, mapped = "/store", "/var/lib/containerd/tmpmounts/ovl-idmapped2345"
	for lower, want := range map[string]string{
		"/store/12/fs":                   "/store/12/fs",
		"12/fs":                          "/store/12/fs",
		mapped + "/12/fs":                "/store/12/fs",
		mapped + "/ovl-idmapped67/12/fs": "/store/12/fs",
		mapped + "/ovl-idmapped67/fs":    "",
		mapped + "/fs":                   "",
		mapped + "/0":                    "",
	} {
		if got, known := inStore(store, lower); known != (want != "") || known && got != want {
			t.Errorf("%s: got %q, %v", lower, got, known)
		}
	}
}
