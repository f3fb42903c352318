//go:build guest

package main

import (
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

const (
	crowdFiles = 1_000_000
	crossings  = 200
)

type crowdedCost struct {
	Volumes   [2]volumeCost `json:"volumes"`
	DetectP50 float64       `json:"limit_detect_p50_s"`
	DetectP99 float64       `json:"limit_detect_p99_s"`
}

// volumeCost is what the ledger spends on one volume.
type volumeCost struct {
	Files int64  `json:"files"`
	Heap  uint64 `json:"heap_bytes"`
	// StartCPU is for loading the probes and the first walk.
	StartCPU float64 `json:"start_cpu_s"`
	// UpkeepCPU is for each second, from the end of that walk to the end of the first audit.
	UpkeepCPU   float64 `json:"upkeep_cpu_s"`
	DuCPU       float64 `json:"du_cpu_s"`
	UpkeepRatio float64 `json:"upkeep_ratio_to_du"`
}

func populate(volume string, files int) {
	for i := range files {
		dir := fmt.Sprint(volume, "/", i/1000)
		if i%1000 == 0 {
			check(os.Mkdir(dir, 0o700))
		}
		check(unix.Mknod(fmt.Sprint(dir, "/", i), unix.S_IFREG|0o600, 0))
	}
}

func measureCrowded() (c crowdedCost) {
	populate(volumeOn(ext4Disk), nodeFiles)
	var a *agent
	a, c.Volumes[0] = measureVolume(ext4Disk)
	a.stop()
	a, c.Volumes[1] = measureVolume(crowdedDisk)
	defer a.stop()

	log.Print("limit crossings")
	delays := a.crossLimits(volumeOn(crowdedDisk))
	c.DetectP50 = delays[crossings/2-1].Seconds()
	c.DetectP99 = delays[crossings*99/100-1].Seconds()
	return c
}

// measureVolume leaves its agent running.
func measureVolume(disk string) (a *agent, c volumeCost) {
	log.Print("the first walk on ", disk)
	check(shell("sync; echo 3 > /proc/sys/vm/drop_caches").Run())
	spent := cpuTime(unix.CLOCK_PROCESS_CPUTIME_ID)
	a = startAgent(disk)
	c.StartCPU = (cpuTime(unix.CLOCK_PROCESS_CPUTIME_ID) - spent).Seconds()
	c.Files = a.usage().Inodes
	c.Heap = liveHeap()

	log.Print("upkeep, with a file that grows each second, until the first audit has ended")
	began := time.Now()
	spent = cpuTime(unix.CLOCK_PROCESS_CPUTIME_ID)
	writer := shell("while :; do head -c 65536 /dev/zero >> %s/log; sleep 1; done", volumeOn(disk))
	check(writer.Start())
	await("an audit", time.Hour, func() bool { return a.Ledger.Report().Audits.Count > 0 })
	c.UpkeepCPU = (cpuTime(unix.CLOCK_PROCESS_CPUTIME_ID) - spent).Seconds() / time.Since(began).Seconds()
	check(writer.Process.Kill())
	_ = writer.Wait() // it was killed
	if drift := a.Ledger.Report().Audits.Drift; drift.Bytes+drift.Inodes > 0 {
		log.Panicf("the audit found a drift of %+v", drift)
	}

	log.Print("du, with everything cached")
	du := shell("exec du -sx %s", volumeOn(disk))
	check(du.Run())
	c.DuCPU = (du.ProcessState.UserTime() + du.ProcessState.SystemTime()).Seconds()
	c.UpkeepRatio = c.UpkeepCPU / c.DuCPU
	return a, c
}

// crossLimits appends past a limit at a random moment, in a file that was quiet until then. It returns the sorted delays.
func (a *agent) crossLimits(volume string) (delays []time.Duration) {
	random := rand.New(rand.NewPCG(1, 1)) //nolint:gosec // a benchmark must repeat
	data := make([]byte, 128<<10)
	for range crossings {
		a.limit.Store(0) // a new limit may warn at once
		time.Sleep(2 * time.Second)
		a.limit.Store(a.usage().Bytes + 64<<10)
		time.Sleep(2*time.Second + time.Duration(random.Int64N(int64(time.Second))))
		n := random.IntN(crowdFiles)
		file := must(os.OpenFile(fmt.Sprint(volume, "/", n/1000, "/", n), os.O_WRONLY|os.O_APPEND, 0))
		began := time.Now()
		must(file.Write(data))
		select {
		case reported := <-a.overruns:
			delays = append(delays, reported.Sub(began))
		case <-time.After(time.Minute):
			log.Panic("a crossing was never reported")
		}
		check(file.Close())
	}
	slices.Sort(delays)
	return delays
}

func liveHeap() uint64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the second empties the pools
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

func cpuTime(clock int32) time.Duration {
	var spent unix.Timespec
	check(unix.ClockGettime(clock, &spent))
	return time.Duration(spent.Nano())
}
