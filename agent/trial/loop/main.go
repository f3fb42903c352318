//go:build guest

// loop runs a fixed number of instructions several times, and prints the nanoseconds that each round took. In a guest
// that counts instructions, anything more than that number went to interrupts and other processes.
package main

import (
	"fmt"
	"time"
)

const rounds, turns = 5, 300_000_000

func main() {
	for range rounds {
		began := time.Now()
		for range turns {
			continue
		}
		fmt.Println(time.Since(began).Nanoseconds())
	}
}
