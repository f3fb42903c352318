// Nilwrite crashes in a function of its own, and dies of a signal.
package main

import "runtime/debug"

//go:noinline
func store(to *int) { *to = 1 }

func main() {
	debug.SetTraceback("crash")
	store(nil)
}
