package v1alpha1

import (
	"os"
	"regexp"
	"slices"
	"testing"
)

func matches(t *testing.T, file, pattern string) (found []ReasonCode) {
	t.Helper()
	content, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	for _, match := range regexp.MustCompile(pattern).FindAllSubmatch(content, -1) {
		found = append(found, ReasonCode(match[1]))
	}
	return found
}

func TestEachCodeHasItsRowAndItsDoc(t *testing.T) {
	if declared := matches(t, "reasons.go", `ReasonCode += "(\w+)"`); !slices.Equal(declared, ReasonCodes()) {
		t.Errorf("the constants are %v, and the table has %v", declared, ReasonCodes())
	}
	documented := matches(t, "../../docs/verdicts.md", "`(\\w+)`")
	for _, info := range reasons {
		if info.Fault == "" || info.Retryable == "" || info.Advice == "" || !slices.Contains(documented, info.Code) {
			t.Errorf("%+v is incomplete, or not in docs/verdicts.md", info)
		}
	}
}

func TestAnUnknownCodeBlamesNobody(t *testing.T) {
	if info := ReasonCode("FromALaterRelease").Info(); info.Fault != FaultUnknown || info.Retryable != RetryableUnknown {
		t.Errorf("got %+v", info)
	}
}
