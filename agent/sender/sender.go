package main

import (
	"errors"
	"math"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"epitaph.dev/epitaph/internal/gaspframe"
	"epitaph.dev/epitaph/internal/kmsgrecord"
)

const (
	// logPauseMillis is how long the log goes unwatched after each reading, so that a chatty kernel costs one wake-up a second.
	logPauseMillis = 1000
	// drainNanos is for the network card to send what it has been given, and for the two round trips that TCP needs for a log.
	drainNanos = 5e6
	// spinNanos is enough for a panic's lines to pass a slow serial console.
	spinNanos = 1e9
	// preemptedNanos is far more than a running panic needs from its first hold to its line.
	preemptedNanos = 2e6
	// noThread is beyond any kernel's pid_max.
	noThread = math.MaxInt32
)

// These stand in for a panic line.
var oopsMessage, lostMessage = []byte(gaspframe.OopsMessage), []byte("(its line was not in the log)")

type link struct {
	fd        int
	transport string
}

// sender allocates nothing after dryRun.
type sender struct {
	sealer *gaspframe.Sealer
	cpu    uint64
	links  []link
	shared *gaspframe.Shared
	kmsg   int
	log    *kernelLog
	// hurry puts a thread before all others.
	hurry  func(thread int)
	tested uint64
	// spun says that it has had its one wait for a panic line.
	spun bool
	// Room for a record of the log, a test's text, and frames.
	record, text, frames []byte
}

func newSender(sealer *gaspframe.Sealer, cpu int) *sender {
	return &sender{
		sealer: sealer,
		cpu:    uint64(cpu),
		log:    newKernelLog(),
		hurry:  outrankSenders,
		record: prefaulted(kmsgrecord.MaxBytes),
		text:   prefaulted(64),
		frames: prefaulted(gaspframe.MaxLogFrames * gaspframe.MaxFrameBytes),
	}
}

// open takes the files that the agent has passed on, and the kernel's log.
func (s *sender) open(transports []string) (err error) {
	for i, transport := range transports {
		s.links = append(s.links, link{gaspframe.FirstLinkFD + i, transport})
	}
	s.shared, err = gaspframe.MapShared(gaspframe.SharedFD)
	if err != nil {
		return os.NewSyscallError("mmap the probes' state", err)
	}
	// A perf event wakes only a reader that has mapped its ring. One that is read-only needs no emptying.
	_, err = unix.Mmap(gaspframe.TimerFD, 0, 2*os.Getpagesize(), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return os.NewSyscallError("mmap the timer", err)
	}
	s.kmsg, err = unix.Open("/dev/kmsg", unix.O_RDONLY|unix.O_NONBLOCK, 0)
	return os.NewSyscallError("open /dev/kmsg", err)
}

// prefaulted returns a buffer whose pages are in memory.
func prefaulted(size int) []byte {
	buffer := make([]byte, size)
	for i := range buffer {
		buffer[i] = 1
	}
	return buffer
}

// watch returns when the agent has gone.
func (s *sender) watch() error {
	files := []unix.PollFd{{Fd: int32(unix.Stdin)}, {Fd: gaspframe.TimerFD, Events: unix.POLLIN}, {Fd: int32(s.kmsg), Events: unix.POLLIN}}
	input, timer := &files[0], &files[1]
	paused := false
	for {
		watched, timeout := files, -1
		if paused {
			watched, timeout = files[:2], logPauseMillis
		}
		_, err := unix.Poll(watched, timeout)
		if err != nil && !errors.Is(err, unix.EINTR) {
			return os.NewSyscallError("poll", err)
		}
		s.awaitPanicLine()
		test := s.shared.Test.Load()
		switch {
		case s.shared.Dying.Load() != 0:
			s.sendLastGasp()
			return unix.Pause() // an exit would wait for the dying CPU
		case input.Revents != 0:
			return nil
		case timer.Revents&^unix.POLLIN != 0:
			return errors.New("the timer has stopped")
		case timer.Revents != 0 && test != s.tested:
			s.sendTest(test)
		}
		paused = s.readLog()
	}
}

// awaitPanicLine spins while another CPU logs its panic. A process that ran on this CPU meanwhile could hang it.
//
// A panic can still be preempted until it turns interrupts off, and a sender outranks it. So the sender on the panic's
// own CPU must not spin. On a busy node the panic could then wait for its turn far longer than any hold, or be moved behind
// the other sender. That one hurries it if its line is late, and gives up in the end.
func (s *sender) awaitPanicLine() {
	panicking := s.shared.Panicking.Load()
	if panicking == 0 || panicking == s.cpu+1 || s.spun {
		return
	}
	s.spun = true
	s.readLog()
	s.shared.Awake.Store(1)
	s.spinUntilDying(preemptedNanos)
	s.readLog()
	if !s.log.panicked {
		s.hurry(int(s.shared.Thread.Load()))
	}
	s.spinUntilDying(spinNanos)
}

func (s *sender) spinUntilDying(mostNanos int64) {
	for end := now() + mostNanos; s.shared.Dying.Load() == 0 && now() < end; {
		continue
	}
}

// readLog reports whether there was anything new. It ends even while the kernel writes faster than it reads.
func (s *sender) readLog() (found bool) {
	for range maxRecordsAtOnce {
		n, err := unix.Read(s.kmsg, s.record)
		if err == nil {
			s.log.add(s.record[:n])
			found = true
		} else if !errors.Is(err, unix.EPIPE) { // which means that records were overwritten
			break
		}
	}
	return found
}

// dryRun runs the code of a last gasp, but sends nothing and ends no hold.
func (s *sender) dryRun() {
	s.readLog()
	new(kernelLog).notePanic([]byte("0,0,0,-;" + kmsgrecord.PanicPrefix))
	s.sealer.Append(s.frames[:0], gaspframe.Panic, 0, 0, s.message())
	for size := range s.sealer.Room() + 1 { // the cipher has code of its own for some lengths
		s.sealer.AppendLog(s.frames[:0], s.record[:size])
	}
	s.sealer.AppendLog(s.frames[:0], s.log.tail())
	s.hurry(noThread)
	busyWait(1)
}

// sendTest sends "TOKEN CPU TRANSPORT" on each link.
func (s *sender) sendTest(token uint64) {
	s.tested = token
	for _, l := range s.links {
		text := strconv.AppendUint(s.text[:0], token, 10)
		text = append(text, ' ')
		text = strconv.AppendUint(text, s.cpu, 10)
		text = append(text, ' ')
		text = append(text, l.transport...)
		l.send(s.sealer.Append(s.frames[:0], gaspframe.Test, 0, 0, text))
	}
}

// sendLastGasp sends the panic message on every link before any log. The device's queue may stop after a few
// packets, because the dying CPU is the one that would empty it. For the same reason only one sender sends the log.
func (s *sender) sendLastGasp() {
	s.readLog()
	proof := s.sealer.Append(s.frames[:0], gaspframe.Panic, 0, 0, s.message())
	for _, l := range s.links {
		l.send(proof)
	}
	claimedByOther := s.shared.Claimed.Swap(1) != 0
	if claimedByOther {
		return
	}
	frames := s.sealer.AppendLog(s.frames[:0], s.log.tail())
	for _, l := range s.links {
		l.send(frames)
	}
	busyWait(drainNanos)
	s.shared.Sent.Store(1)
}

func (s *sender) message() []byte {
	switch {
	case s.log.panicked:
		return s.log.message
	case s.shared.Panicking.Load() == 0:
		return oopsMessage
	}
	return lostMessage
}

// send never waits, and can do nothing about a failure. A UDP socket cuts the frames apart (UDP_SEGMENT), so that they
// pass the queue as one packet. Where the route cannot do that, they go one by one.
func (l link) send(frames []byte) {
	err := l.write(frames)
	if err == nil || l.transport != gaspframe.UDP {
		return
	}
	for len(frames) > 0 { // this also resends after an error that belonged to an earlier datagram
		size := min(len(frames), gaspframe.MaxFrameBytes)
		_ = l.write(frames[:size])
		frames = frames[size:]
	}
}

func (l link) write(data []byte) error {
	return unix.Send(l.fd, data, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
}

// busyWait does not sleep, since the kernel may move a sleeper's timer to the dying CPU.
func busyWait(nanos int64) {
	for end := now() + nanos; now() < end; {
		continue
	}
}

func now() int64 {
	var t unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &t) // this clock always exists
	return t.Nano()
}
