//go:build lab

package lab

import (
	"encoding/json"
	"os/exec"
	"regexp"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

// Tool starts kubectl epitaph mcp as an assistant would, calls one tool, and demands that its result matches the patterns.
func Tool(t *testing.T, name, arguments string, patterns ...string) {
	t.Helper()
	server := &sdk.CommandTransport{Command: exec.CommandContext(t.Context(), "kubectl", "epitaph", "mcp")}
	session, err := sdk.NewClient(&sdk.Implementation{Name: "lab"}, nil).Connect(t.Context(), server, nil)
	Check(t, err)
	result, err := session.CallTool(t.Context(), &sdk.CallToolParams{Name: name, Arguments: json.RawMessage(arguments)})
	Check(t, err)
	Check(t, session.Close())
	if result.IsError {
		t.Fatalf("%s: got %+v", name, result.Content[0])
	}
	got, err := json.Marshal(result.StructuredContent)
	Check(t, err)
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).Match(got) {
			t.Errorf("%s lacks %s", name, pattern)
		}
	}
	t.Logf("The tool %s: %.3000s", name, got)
}
