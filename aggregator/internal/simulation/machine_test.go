package simulation

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
	authnv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"epitaph.dev/epitaph/internal/fakeapi"
	"epitaph.dev/epitaph/internal/gaspframe"
	"epitaph.dev/epitaph/internal/kmsgrecord"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// channel is how a kernel's last gasp is proven.
type channel int

const (
	bySignature channel = iota
	byUserdata
	bySourcePort
)

// machine is a node's hardware and kernel.
type machine struct {
	w       *world
	name    string
	ip      netip.Addr
	channel channel

	boot     string
	boots    int
	diedAt   time.Time // zero while the kernel runs
	previous *epitaphv1.PreviousBoot
	// keys are this boot's, once its agent has been given them.
	keys *epitaphv1.BootKeys

	frozen, cutFromAggregators, cutFromAPI bool
	// portFiltered drops packets to the kubelet's port.
	portFiltered bool
	// answeringSince is when the kernel began to answer the aggregators' dials. It is zero while it does not.
	answeringSince time.Time
	// lying says that the machine has sent a valid proof and lives on, as if root had stolen its key. Since a proof and
	// silence together are a death, it gets no further faults.
	lying bool

	kubelet
	agent
}

func (w *world) addMachine(i int) *machine {
	m := &machine{w: w, name: fmt.Sprint("node-", i), ip: netip.AddrFrom4([4]byte{10, 0, 0, byte(i)}), channel: channel(i % 3)}
	m.containers = map[types.UID]*container{}
	m.disk = &disk{id: [16]byte{byte(i)}, slots: map[int]*epitaphv1.SequencedEvent{}}
	w.machines = append(w.machines, m)
	w.api.Users[m.name] = authnv1.UserInfo{
		Username: "system:serviceaccount:" + namespace + ":epitaph-agent",
		Extra:    map[string]authnv1.ExtraValue{"authentication.kubernetes.io/node-name": {m.name}},
	}
	m.powerOn(0)
	return m
}

func (w *world) machineAt(ip netip.Addr) *machine { return w.machines[ip.As4()[3]] }

func (w *world) machine(name string) *machine {
	return w.machines[slices.IndexFunc(w.machines, func(m *machine) bool { return m.name == name })]
}

func (m *machine) node() *corev1.Node { return fakeapi.Get[*corev1.Node](m.w.api, "nodes", "", m.name) }

func (m *machine) alive() bool              { return m.diedAt.IsZero() }
func (m *machine) runs() bool               { return m.alive() && !m.frozen }
func (m *machine) reachesAggregators() bool { return m.runs() && !m.cutFromAggregators }
func (m *machine) reachesAPI() bool         { return m.runs() && !m.cutFromAPI }
func (m *machine) answersDials() bool       { return m.reachesAggregators() && !m.portFiltered }

// changed follows every change to the machine's state.
func (m *machine) changed(format string, args ...any) {
	if !m.answersDials() {
		m.answeringSince = time.Time{}
	} else if m.answeringSince.IsZero() {
		m.answeringSince = time.Now()
	}
	m.w.note(m.name+" "+format, args...)
}

func (m *machine) powerOn(kubeletAfter time.Duration) {
	if m.boots > 0 {
		const kernelStart = 2 * time.Second // before it answers on the network
		m.previous = &epitaphv1.PreviousBoot{BootId: m.boot, Ended: timestamppb.New(time.Now().Add(-kernelStart))}
	}
	m.boots++
	m.boot = fmt.Sprint(m.name, "-boot-", m.boots)
	m.diedAt = time.Time{}
	m.keys = nil
	m.kubeletDue = time.Now().Add(kubeletAfter)
	m.changed("boots as %s", m.boot)
	m.syncKubelet()
}

// powerOff is a death without a word.
func (m *machine) powerOff() {
	m.diedAt = time.Now()
	m.frozen = false
	m.kubeletUp = false
	m.w.deaths[m.boot] = &death{machine: m, running: m.runningPods()}
	m.stopAgent(0)
	m.changed("dies")
}

// panic sends the last gasp, which the given aggregators hear.
func (m *machine) panic(to ...*replica) {
	armed := m.keys != nil && m.reachesAggregators()
	m.powerOff()
	if armed {
		m.w.deaths[m.boot].proven = true
		m.sendProof(m.boot, m.keys, to...)
	}
}

const panicLine = "0,77,1500000,-;" + kmsgrecord.PanicPrefix + "simulated\n"

func (m *machine) sendProof(boot string, keys *epitaphv1.BootKeys, to ...*replica) {
	switch m.channel {
	case bySignature:
		sealer := gaspframe.NewSealer(m.name, boot, keys.GetSigningKey())
		m.send(999, string(sealer.Append(nil, gaspframe.Panic, 0, 0, []byte("simulated"))), to...)
		m.send(999, string(sealer.AppendLog(nil, []byte(panicLine))), to...)
	case byUserdata:
		m.send(keys.GetUserdataPort(), panicLine+" "+wire.UserdataKey+"="+keys.GetSecret()+"\n", to...)
	case bySourcePort:
		m.send(keys.GetSourcePort(), panicLine, to...)
	}
}

// send delivers a datagram from the machine's address.
func (m *machine) send(port uint32, datagram string, to ...*replica) {
	for _, r := range to {
		p := r.process
		if !p.serving() {
			continue
		}
		found, ok := p.handlers.LastGasps.Receive([]byte(datagram), netip.AddrPortFrom(m.ip, uint16(port)))
		if !ok {
			continue
		}
		m.w.tracef("%s hears %+v", r.name, found)
		p.handlers.Panic(found)
		if d := m.w.deaths[found.BootID]; d != nil && found.Proven() {
			d.heardBy = append(d.heardBy, p)
		}
	}
}

// forge sends what a pod or an eavesdropper could.
func (m *machine) forge() {
	w := m.w
	switch kind := w.random.IntN(5); {
	case kind == 0 && m.channel != bySourcePort: // the right port, without the key
		m.sendProof(m.boot, &epitaphv1.BootKeys{
			SigningKey: []byte("wrong"), Secret: "wrong", UserdataPort: m.keys.GetUserdataPort(),
		}, w.replicas...)
	case kind == 1 && w.keysOf[m.previous.GetBootId()] != nil && w.deaths[m.previous.GetBootId()].proven: // a replay
		m.sendProof(m.previous.GetBootId(), w.keysOf[m.previous.GetBootId()], w.replicas...)
	case kind == 2:
		m.send(999, kmsgrecord.PanicPrefix+"in the basic format\n", w.replicas...)
	case kind == 3: // a process's write to /dev/kmsg, which netconsole sends with the secret
		m.send(m.keys.GetSourcePort(), "8"+panicLine[1:]+" "+wire.UserdataKey+"="+m.keys.GetSecret()+"\n", w.replicas...)
	default:
		m.send(999, panicLine, w.replicas...)
	}
	w.note("%s has forged a panic", m.name)
}
