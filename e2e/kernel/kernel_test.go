//go:build lab

// Package kernel builds the tests that carry the tag "guest", and runs them on each of the lab's kernels.
package kernel

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"epitaph.dev/epitaph/e2e/lab"
)

func TestMain(m *testing.M) {
	lab.Connect()
	os.Exit(m.Run())
}

func TestInGuests(t *testing.T) {
	files, err := filepath.Glob(lab.Repo + "/agent/internal/*/guest_test.go")
	if err != nil || len(files) == 0 {
		t.Fatalf("found no guest tests: %v", err)
	}
	for _, node := range lab.Guests(t) {
		dir := t.TempDir()
		arch := lab.Arch(t, node)
		for _, file := range files {
			lab.Run(t, "env", "GOARCH="+arch, "go", "test", "-c", "-tags=guest", "-ldflags=-s -w", "-o", dir+"/", filepath.Dir(file))
		}
		binaries, err := filepath.Glob(dir + "/*.test")
		lab.Check(t, err)
		t.Run(node, func(t *testing.T) {
			t.Parallel()
			t.Log(lab.SSH(t, node, "uname -rm"))
			for _, binary := range binaries {
				t.Run(filepath.Base(binary), func(t *testing.T) { runIn(t, node, binary) })
			}
		})
	}
}

func runIn(t *testing.T, node, binary string) {
	file, err := os.Open(binary)
	lab.Check(t, err)
	defer file.Close()
	limit := 2*lab.LongWait - 2*time.Minute // short of Try's own, so that a hang shows its stacks
	output, err := lab.Try(file, lab.Repo+"/scripts/lab", "ssh", node,
		"cat > /tmp/guest.test && chmod +x /tmp/guest.test && /tmp/guest.test -test.v -test.timeout="+limit.String()+" 2>&1 && rm /tmp/guest.test")
	lab.Check(t, err)
	if !strings.Contains(output, "--- PASS") || strings.Contains(output, "--- SKIP") {
		t.Fatalf("tests were left out:\n%s", output)
	}
	for line := range strings.Lines(output) {
		if name, ok := strings.CutPrefix(strings.TrimSpace(line), "--- PASS: "); ok {
			t.Log("passed:", name)
		} else if strings.Contains(line, ": note: ") {
			t.Log(strings.TrimSpace(line))
		}
	}
}
