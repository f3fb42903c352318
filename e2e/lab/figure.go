//go:build lab && bench

package lab

import (
	"encoding/json"
	"os"
	"testing"
)

// Figure appends one to the file that EPITAPH_BENCH_OUTPUT names.
func Figure(t *testing.T, name string, value float64) {
	t.Logf("%s: %.3f", name, value)
	file, err := os.OpenFile(os.Getenv("EPITAPH_BENCH_OUTPUT"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	Check(t, err)
	Check(t, json.NewEncoder(file).Encode(map[string]float64{name: value}))
	Check(t, file.Close())
}
