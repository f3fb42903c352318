package evidence

import (
	"strings"
	"testing"
)

func FuzzProbeFailure(f *testing.F) {
	f.Add("HTTP probe failed with statuscode: 503")
	f.Add(`service unhealthy (responded with "NOT_SERVING")`)
	f.Add("sh: curl: not found")
	f.Fuzz(func(t *testing.T, output string) {
		event := Event{Reason: "Unhealthy", Message: "Startup probe failed: " + output + " key=swordfish"}.SplitOutput()
		if strings.Contains(event.Message, "key=") || !strings.HasPrefix(event.Message, "Startup probe failed") {
			t.Errorf("got %q", event.Message)
		}
	})
}
