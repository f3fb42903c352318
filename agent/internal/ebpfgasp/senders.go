package ebpfgasp

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/utils/cpuset"

	"epitaph.dev/epitaph/agent/internal/coverage"
	"epitaph.dev/epitaph/agent/internal/host"
	"epitaph.dev/epitaph/internal/wire"
)

// startTimeout only ends a hang.
const startTimeout = time.Minute

// chooseCPUs returns two that the agent may use, so that one is left whichever dies.
func chooseCPUs() ([]int, error) {
	var mask unix.CPUSet
	if err := unix.SchedGetaffinity(os.Getpid(), &mask); err != nil {
		return nil, fmt.Errorf("read the agent's CPUs: %w", err)
	}
	var allowed []int
	for cpu := 0; len(allowed) < mask.Count(); cpu++ {
		if mask.IsSet(cpu) {
			allowed = append(allowed, cpu)
		}
	}
	return pickCPUs(allowed, host.Setting("/sys/devices/system/cpu/isolated"), host.Setting("/sys/devices/system/cpu/nohz_full"))
}

// pickCPUs takes the last two, since the first get most interrupts. It avoids the CPUs in the given lists (isolated and
// nohz_full) while it can, because a sender's timer would disturb them.
func pickCPUs(allowed []int, quietLists ...string) ([]int, error) {
	if len(allowed) < 2 {
		return nil, coverage.NewGap(wire.ReasonOneCPU,
			"the agent may use only one CPU, and it takes a second to send while the first is dying")
	}
	ordinary := cpuset.New(allowed...)
	for _, list := range quietLists {
		quiet, _ := cpuset.Parse(list) // an unset nohz_full reads "(null)"
		ordinary = ordinary.Difference(quiet)
	}
	avoided := cpuset.New(allowed...).Difference(ordinary)
	cpus := slices.Concat(avoided.List(), ordinary.List())
	return cpus[len(cpus)-2:], nil
}

// setup is what senders are started with. Changing it takes new senders.
type setup struct {
	cpus  []int
	key   []byte
	links links
}

// senders are a process on each CPU of their setup.
type senders struct {
	setup
	processes []*process
}

type process struct {
	*exec.Cmd
	exited chan struct{}
	stderr bytes.Buffer // one line
}

func (m *Manager) startSenders(wanted setup) (*senders, error) {
	s := &senders{setup: wanted}
	for _, cpu := range wanted.cpus {
		p, err := m.startSender(wanted, cpu)
		if err != nil {
			s.stop()
			return nil, fmt.Errorf("start the sender on CPU %d: %w", cpu, err)
		}
		s.processes = append(s.processes, p)
	}
	return s, nil
}

// startSender returns once the process is ready.
func (m *Manager) startSender(wanted setup, cpu int) (*process, error) {
	shared, err := m.hold.Shared()
	if err != nil {
		return nil, err
	}
	defer shared.Close()
	timer, err := m.hold.Timer(cpu)
	if err != nil {
		return nil, err
	}
	defer timer.Close()

	command := exec.Command(m.Sender, m.Node, m.BootID, strconv.Itoa(cpu)) //nolint:gosec // the agent's own program
	p := &process{Cmd: command, exited: make(chan struct{})}
	p.Env = []string{"GOMAXPROCS=1", "GOGC=off", "GODEBUG=disablethp=1,asyncpreemptoff=1"}
	p.Stderr = &p.stderr
	p.ExtraFiles = []*os.File{shared, timer}
	for _, l := range wanted.links {
		p.Args = append(p.Args, l.transport)
		p.ExtraFiles = append(p.ExtraFiles, l.socket)
	}
	input, inputErr := p.StdinPipe() // the sender exits when this closes, so it cannot outlive the agent
	output, outputErr := p.StdoutPipe()
	startErr := p.Start()
	if err := errors.Join(inputErr, outputErr, startErr); err != nil {
		return nil, err
	}
	timeout := time.AfterFunc(startTimeout, func() { _ = p.Process.Kill() })
	defer timeout.Stop()
	_, err = input.Write(wanted.key)
	if err == nil {
		_, err = output.Read(make([]byte, 1))
	}
	if err != nil {
		exitErr := p.Wait()
		return nil, fmt.Errorf("%w: %s", errors.Join(err, exitErr), strings.TrimSpace(p.stderr.String()))
	}
	go func() {
		_ = p.Wait() // the Manager starts another, and reports it if that fails
		close(p.exited)
		m.Woken.Notify()
	}()
	return p, nil
}

// matches reports whether the senders are still running, with the wanted setup.
func (s *senders) matches(wanted setup) bool {
	return slices.Equal(s.links, wanted.links) && s.runWith(wanted)
}

// keepsProof reports whether a path's confirmation is still valid with the new setup.
func (s *senders) keepsProof(p path, wanted setup) bool {
	return s.links.find(p.aggregator, p.transport) == wanted.links.find(p.aggregator, p.transport) && s.runWith(wanted)
}

// runWith compares the CPUs and the key. It also checks each process's affinity, which a change of the pod's cpuset can undo.
func (s *senders) runWith(wanted setup) bool {
	if !slices.Equal(s.cpus, wanted.cpus) || !bytes.Equal(s.key, wanted.key) {
		return false
	}
	for i, p := range s.processes {
		select {
		case <-p.exited:
			return false
		default:
		}
		var mask unix.CPUSet
		if err := unix.SchedGetaffinity(p.Process.Pid, &mask); err != nil || mask.Count() != 1 || !mask.IsSet(s.cpus[i]) {
			return false
		}
	}
	return true
}

// stop may be called on nil.
func (s *senders) stop() {
	if s == nil {
		return
	}
	for _, p := range s.processes {
		_ = p.Process.Kill() // it may have ended already
		<-p.exited
	}
}
