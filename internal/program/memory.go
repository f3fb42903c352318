package program

import (
	"fmt"
	"os"
	"runtime/debug"
	"strconv"
)

// memoryLimitVariable has the container's limit in bytes. The manifests fill it from the downward API.
const memoryLimitVariable = "EPITAPH_MEMORY_LIMIT"

// followMemoryLimit has Go collect garbage harder at three quarters of the container's limit. The rest is for what Go does
// not count: the program's own pages, sockets and BPF maps. GOMEMLIMIT overrides it.
func followMemoryLimit() error {
	value := os.Getenv(memoryLimitVariable)
	if value == "" || os.Getenv("GOMEMLIMIT") != "" {
		return nil
	}
	limit, err := strconv.ParseInt(value, 10, 64)
	if err != nil || limit <= 0 {
		return fmt.Errorf("%s must be a number of bytes, and is %q", memoryLimitVariable, value)
	}
	debug.SetMemoryLimit(limit / 4 * 3)
	return nil
}
