package main

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"epitaph.dev/epitaph/internal/gaspframe"
	"epitaph.dev/epitaph/internal/kmsgrecord"
)

func TestOnlyTheKernelsOwnLineIsThePanics(t *testing.T) {
	const line = kmsgrecord.PanicPrefix + " why\n"
	for record, want := range map[string]string{
		"0,1,2,-;" + line:                        "why",
		"0,1,2,-,caller=T1;" + line + " KEY=1\n": "why",
		"8,1,2,-;" + line:                        "",
		"40,1,2,-;" + line:                       "",
		"0,1,2,-;---[ end " + line:               "",
		"6,1,2,-;x\n 0,1,2,-;" + line:            "",
	} {
		log := newKernelLog()
		log.add([]byte(record))
		if string(log.message) != want || log.panicked != (want != "") {
			t.Errorf("%q: got %q", record, log.message)
		}
	}
}

// pair returns a sender, and the other end of its link. Its log is what is written to the returned file.
func pair(t *testing.T) (s *sender, aggregator, kmsg int) {
	var ends [2][2]int
	for i := range ends {
		var err error
		ends[i], err = unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK, 0)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() {
			_ = unix.Close(ends[i][0])
			_ = unix.Close(ends[i][1])
		})
	}
	s = newSender(gaspframe.NewSealer("node", "boot", make([]byte, gaspframe.KeyBytes)), 1)
	s.links = []link{{ends[0][0], gaspframe.UDP}}
	s.kmsg = ends[1][0]
	s.shared = &gaspframe.Shared{}
	s.shared.Thread.Store(noThread)
	return s, ends[0][1], ends[1][1]
}

func TestThePanicLineGoesFirst(t *testing.T) {
	for _, c := range []struct {
		record             string
		panicking, claimed uint64
		want               string
	}{
		{"0,1,2,-;" + kmsgrecord.PanicPrefix + " why\n", 1, 0, "why|0,1,2,-;" + kmsgrecord.PanicPrefix + " why\n|"},
		{"0,1,2,-;" + kmsgrecord.PanicPrefix + " why\n", 1, 1, "why|"},
		{"4,1,2,-;Oops\n", 0, 0, gaspframe.OopsMessage + "|4,1,2,-;Oops\n|"},
		{"4,1,2,-;Oops\n", 1, 1, string(lostMessage) + "|"},
	} {
		s, aggregator, kmsg := pair(t)
		s.shared.Panicking.Store(c.panicking)
		s.shared.Claimed.Store(c.claimed)
		if _, err := unix.Write(kmsg, []byte(c.record)); err != nil {
			t.Fatal(err)
		}
		s.sendLastGasp()
		got := ""
		packet := make([]byte, gaspframe.MaxFrameBytes)
		for n, err := unix.Read(aggregator, packet); err == nil; n, err = unix.Read(aggregator, packet) {
			frame, _ := gaspframe.Open(packet[:n], make([]byte, gaspframe.KeyBytes))
			got += string(frame.Text) + "|"
		}
		if got != c.want || s.shared.Sent.Load() == c.claimed {
			t.Errorf("%+v: got %q, and sent is %d", c, got, s.shared.Sent.Load())
		}
	}
}

func TestOnlyASenderOnAnotherCPUTakesOver(t *testing.T) {
	for panicking, want := range map[uint64]uint64{0: 0, 1: 1, 2: 0, 3: 1} { // the sender has CPU 1
		s, _, _ := pair(t)
		s.shared.Panicking.Store(panicking)
		s.shared.Dying.Store(1)
		s.awaitPanicLine()
		if got := s.shared.Awake.Load(); got != want {
			t.Errorf("with panicking at %d: awake is %d", panicking, got)
		}
	}
}

func TestASenderGivesWayToAPanicThatItHasDisplaced(t *testing.T) {
	s, _, _ := pair(t)
	s.shared.Panicking.Store(1)
	s.awaitPanicLine() // nothing sets Dying
	s.shared.Awake.Store(0)
	s.awaitPanicLine()
	if s.shared.Awake.Load() != 0 {
		t.Error("it took its CPU a second time")
	}
}

func TestOnlyAPanicWhoseLineIsLateIsHurried(t *testing.T) {
	for record, want := range map[string]int{"4,1,2,-;Oops\n": 42, "0,1,2,-;" + kmsgrecord.PanicPrefix + " why\n": 0} {
		s, _, kmsg := pair(t)
		hurried := 0
		s.hurry = func(thread int) { hurried = thread }
		s.shared.Panicking.Store(1)
		s.shared.Thread.Store(42)
		s.shared.Dying.Store(1) // so that it does not spin
		if _, err := unix.Write(kmsg, []byte(record)); err != nil {
			t.Fatal(err)
		}
		s.awaitPanicLine()
		if hurried != want {
			t.Errorf("after %q: hurried %d", record, hurried)
		}
	}
}

// It runs without a collector, and a new page could wait for the dying CPU.
func TestNothingIsAllocatedAfterTheDryRun(t *testing.T) {
	s, _, _ := pair(t)
	s.dryRun()
	record := []byte("6,1,2,-;" + strings.Repeat("x", 5000) + "\n")
	if count := testing.AllocsPerRun(10, func() {
		s.log.add(record)
		s.shared.Claimed.Store(0)
		s.sendTest(1 << 61)
		s.hurry(noThread)
		s.sendLastGasp()
	}); count > 0 {
		t.Errorf("got %v allocations", count)
	}
}

func FuzzKernelLog(f *testing.F) {
	f.Add([]byte("0,1,2,-;"+kmsgrecord.PanicPrefix+strings.Repeat(" x", 400)+"\n KEY=1\n"), uint8(200))
	f.Add(bytes.Repeat([]byte{'x'}, kmsgrecord.MaxBytes), uint8(9))
	f.Add([]byte("\n"), uint8(1))
	f.Fuzz(func(t *testing.T, record []byte, times uint8) {
		log := newKernelLog()
		room := cap(log.records)
		for range times {
			log.add(record[:min(len(record), kmsgrecord.MaxBytes)])
		}
		last := fmt.Sprintf("6,%d,2,-;last\n", times)
		log.add([]byte(last))
		if tail := log.tail(); len(tail) > tailBytes || !bytes.HasSuffix(tail, []byte(last)) || cap(log.records) != room || len(log.message) > gaspframe.MaxMessageBytes {
			t.Errorf("got %d bytes in %d, and a message of %d", len(tail), cap(log.records), len(log.message))
		}
	})
}
