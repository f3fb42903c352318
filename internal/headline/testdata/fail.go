// It fails in the way that its argument names, among many goroutines.
package main

import (
	"flag"
	"sync"
)

func main() {
	flag.Parse()
	for range 3000 {
		go func() { select {} }()
	}
	if flag.Arg(0) == "lock" {
		new(sync.Mutex).Unlock()
	}
	var totals map[string]int
	totals["a"] = 1
}
