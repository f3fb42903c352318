//go:build guest

package main

import (
	"log"
	"os"
	"path"
	"runtime"
	"runtime/debug"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

const (
	rounds    = 3
	fileBytes = 256 << 20
	// A round writes files until it has spent this much, so that a few interrupts do not decide it.
	minRound = 400 * time.Millisecond
)

type appendCost struct {
	Filesystem string `json:"filesystem"`
	Place      string `json:"place"`
	WriteBytes int    `json:"write_bytes"`
	// Ratio is the writer's instructions with the ledger running, over those without it: the medians of the rounds.
	Ratio        float64 `json:"ratio"`
	Instructions int64   `json:"instructions_per_write"`

	dir          string
	bare, probed []time.Duration
}

func measureAppends() (all []appendCost) {
	for _, disk := range []string{ext4Disk, xfsDisk} {
		// As deep as the emptyDir, so that the probes look as far up before they give up.
		elsewhere := disk + "/a/b/c/d/e"
		check(os.MkdirAll(elsewhere, 0o700))
		var costs []appendCost
		for _, size := range []int{4 << 10, 1 << 20} {
			costs = append(costs,
				appendCost{Filesystem: path.Base(disk), Place: "emptyDir", WriteBytes: size, dir: volumeOn(disk)},
				appendCost{Filesystem: path.Base(disk), Place: "elsewhere", WriteBytes: size, dir: elsewhere})
		}
		for round := range rounds {
			log.Printf("appends on %s, round %d of %d", path.Base(disk), round+1, rounds)
			for i := range costs {
				costs[i].bare = append(costs[i].bare, costs[i].run(func() {}))
			}
			a := startAgent(disk)
			debug.FreeOSMemory() // or the runtime would spend minutes on the garbage of loading the probes
			for i := range costs {
				costs[i].probed = append(costs[i].probed, costs[i].run(func() {
					if costs[i].Place == "emptyDir" {
						await("the ledger to count the file", time.Hour, func() bool { return a.usage().Bytes >= fileBytes })
					}
				}))
			}
			a.stop()
			debug.FreeOSMemory()
		}
		for _, c := range costs {
			log.Print(c.Place, c.WriteBytes, c.bare, c.probed)
			c.Ratio = float64(median(c.probed)) / float64(median(c.bare))
			c.Instructions = int64(median(c.bare)) / int64(fileBytes/c.WriteBytes)
			all = append(all, c)
		}
	}
	return all
}

func median(times []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(times))[len(times)/2]
}

// run returns the mean for a file.
func (c *appendCost) run(written func()) time.Duration {
	var spent, files time.Duration
	for ; spent < minRound; files++ {
		spent += c.writeFile(written)
	}
	return spent / files
}

// writeFile counts the instructions of the writing thread, which is where the probes run. The agent's own work comes
// once a second whatever is written, and is measured as upkeep.
func (c *appendCost) writeFile(written func()) time.Duration {
	check(shell("sync; sleep 2").Run())
	file := must(os.OpenFile(c.dir+"/appended", os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600))
	data := make([]byte, c.WriteBytes)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	began := cpuTime(unix.CLOCK_THREAD_CPUTIME_ID)
	for range fileBytes / c.WriteBytes {
		must(file.Write(data))
	}
	took := cpuTime(unix.CLOCK_THREAD_CPUTIME_ID) - began
	written()
	check(os.Remove(file.Name()))
	check(file.Close())
	return took
}
