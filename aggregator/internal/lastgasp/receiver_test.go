package lastgasp

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"
	"unicode/utf8"

	"epitaph.dev/epitaph/aggregator/internal/server/certs"
	api "epitaph.dev/epitaph/api/v1alpha1"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const gasp = "Kernel panic - not syncing: Fatal exception\n"

var (
	bootKeys = root.BootKeys("n", "boot")
	secret   = bootKeys.GetSecret()
	userdata = " epitaph=" + secret + "\n"
	// port is the secret without userdata.
	port, userdataPort = uint16(bootKeys.GetSourcePort()), uint16(bootKeys.GetUserdataPort())
)

var address = netip.MustParseAddr("192.0.2.1")

func newSenders(tb testing.TB, secret string) *Receiver {
	s, _ := freshSenders("boot", "6.1.0")
	s.Boot("n", "boot")
	register(tb, s, secret)
	return s
}

func register(tb testing.TB, s *Receiver, secret string) {
	if err := s.Register("n", "boot", &epitaphv1.NetconsoleTarget{SourceAddress: address.String(), Userdata: secret != ""}); err != nil {
		tb.Fatal(err)
	}
}

// send returns the proof of the panic that the datagram completes, or nothing.
func (s *Receiver) send(port uint16, datagram string) api.Proof {
	found, _ := s.Receive([]byte(datagram), netip.AddrPortFrom(address, port))
	return found.Proof
}

func TestProof(t *testing.T) {
	for name, c := range map[string]struct {
		secret   string
		port     uint16
		datagram string
		want     api.Proof
	}{
		"userdata":                             {secret, port, "0,5,9,-;" + gasp + userdata, api.ProofUserdata},
		"release, caller and sysdata":          {secret, 1, "6.12.1-x,0,5,9,-,caller=T1;" + gasp + " cpu=1\n" + userdata + " msgid=4\n", api.ProofUserdata},
		"the port":                             {"", port, "0,5,9,-;" + gasp, api.ProofSourcePort},
		"the port, where it is not the secret": {secret, port, "0,5,9,-;" + gasp, api.ProofNone},
		"the port of a kernel with userdata":   {secret, userdataPort, "0,5,9,-;" + gasp, api.ProofNone},
		"a wrong port":                         {"", port + 1, "0,5,9,-;" + gasp, api.ProofNone},
		"an empty secret":                      {"", port + 1, "0,5,9,-;" + gasp + " epitaph=\n", api.ProofNone},
		"a prefix of the secret":               {secret, port, "0,5,9,-;" + gasp + " epitaph=ABC\n", api.ProofNone},
		"the basic format":                     {"", port, "[   12.5][ T1] " + gasp, api.ProofNone},
		"from /dev/kmsg":                       {secret, port, "8,5,9,-;" + gasp + userdata, ""},
		"another level":                        {secret, port, "4,5,9,-;" + gasp + userdata, ""},
		"quoted in a line":                     {secret, port, "0,5,9,-;---[ end " + gasp + userdata, ""},
		"after an escaped newline":             {secret, port, `0,5,9,-;x\x0a` + gasp + userdata, ""},
		"quoted in a basic line":               {"", port, "[ 1.0] comm: " + gasp, ""},
	} {
		if got := newSenders(t, c.secret).send(c.port, c.datagram); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestOneWrongGuessEndsTheTrustInAPort(t *testing.T) {
	s := newSenders(t, "")
	s.send(1, "6,1,1,-;not a panic line\n")
	s.send(1, "8,1,1,-;"+gasp)
	if got := s.send(port, "0,5,9,-;"+gasp); got != api.ProofSourcePort {
		t.Errorf("before a guess: got %q", got)
	}
	s.send(1, "0,5,9,-;"+gasp)
	s.Boot("n", "boot") // the agent connects again
	register(t, s, "")
	if got := s.send(port, "0,5,9,-;"+gasp); got != api.ProofNone {
		t.Errorf("after a guess: got %q", got)
	}
}

func TestANewBootEndsTheSecret(t *testing.T) {
	s := newSenders(t, secret)
	s.Boot("n", "next")
	if got := s.send(port, "0,5,9,-;"+gasp+userdata); got != api.ProofNone {
		t.Errorf("got %q", got)
	}
	if err := s.Register("n", "boot", &epitaphv1.NetconsoleTarget{SourceAddress: address.String(), Userdata: secret != ""}); err == nil {
		t.Error("the earlier boot registered again")
	}
}

func TestFragmentsInAnyOrderAmongForgeries(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	body := strings.TrimSuffix(gasp, "\n") + strings.Repeat(" padding", 200) + "\n" + userdata
	for range 200 {
		var pieces []string
		for offset := 0; offset < len(body); {
			end := min(offset+1+random.IntN(900), len(body))
			pieces = append(pieces, fmt.Sprintf("0,5,9,-,ncfrag=%d/%d;%s", offset, len(body), body[offset:end]))
			offset = end
		}
		random.Shuffle(len(pieces), func(i, j int) { pieces[i], pieces[j] = pieces[j], pieces[i] })
		s := newSenders(t, secret)
		last := len(pieces) - 1
		for i, piece := range pieces[:last] {
			s.send(1, fmt.Sprintf("0,%d,9,-,ncfrag=0/%d;forged", i, len(body)))
			if got := s.send(userdataPort, piece) + s.send(userdataPort, piece); got != "" {
				t.Fatalf("a panic after %d of %d fragments", i+1, len(pieces))
			}
		}
		if got := s.send(userdataPort, pieces[last]); got != api.ProofUserdata {
			t.Fatalf("got %q from %q", got, pieces)
		}
	}
}

func TestTheLogIsBoundedAndHasNoSecrets(t *testing.T) {
	s := newSenders(t, secret)
	for i := range 5000 {
		s.send(port, fmt.Sprintf("6,%d,%[1]d,-;line %[1]d\n", i)+userdata)
	}
	s.send(port, "6,1,1,-;netpoll: netconsole: local port 40000\n"+userdata)
	s.send(port, "14,1,2000001,-;root wrote "+secret+"\x1b\n"+userdata)
	s.send(1, "6,1,1,-;forged\n")
	log := s.Log(Panic{Node: "n", BootID: "boot", Proof: api.ProofUserdata})
	const end = "line 4999\n[    0.000001] netpoll: netconsole: local port [redacted]\n<14>[    2.000001] root wrote [redacted]\\x1b\n"
	if len(log) > 32<<10 || len(log) < 31<<10 || !strings.HasPrefix(log, "[    0.00") || !strings.HasSuffix(log, end) {
		t.Errorf("got %d bytes, ending in %q", len(log), log[max(0, len(log)-200):])
	}
}

func FuzzReceive(f *testing.F) {
	for _, seed := range []string{
		"0,5,9,-;" + gasp, "[ 1.0] " + gasp, "0,5,9,-,ncfrag=0/4;ab", "0,5,9,-,ncfrag=2/4;\xff\xfe", "0,5,9,-,ncfrag=65535/1;x",
		"0,5,9,-,ncfrag=0/0;", "6.1.0,0,1,2;x", "1,,,;", "99999,1,1,-;x", "1,2,3,4",
	} {
		f.Add(seed, seed)
	}
	f.Fuzz(func(t *testing.T, first, second string) {
		s := newSenders(t, secret)
		for _, datagram := range []string{first, second} {
			if proof := s.send(port, datagram); proof != "" && proof != api.ProofNone && !strings.Contains(first+second+first, secret) {
				t.Errorf("%q was proven by %s", datagram, proof)
			}
		}
		if log := s.Log(Panic{Node: "n", BootID: "boot"}); !utf8.ValidString(log) || strings.ContainsAny(log, "\x00\x1b\r") {
			t.Errorf("the log is %q", log)
		}
	})
}

func TestAnOopsCountsOnlyWithTheSecret(t *testing.T) {
	const oops = "4,5,9,-;Oops: 0002 [#1] SMP\n"
	s := newSenders(t, "")
	if found, ok := s.Receive([]byte(oops), netip.AddrPortFrom(address, port)); !ok || !found.Inferred || found.Proven() {
		t.Errorf("got %+v", found)
	}
	for datagram, from := range map[string]uint16{"12" + oops[1:]: port, oops: port + 1} {
		if found, ok := s.Receive([]byte(datagram), netip.AddrPortFrom(address, from)); ok {
			t.Errorf("%q: got %+v", datagram, found)
		}
	}
	if proof := s.send(port, "0,5,9,-;"+gasp); proof != api.ProofNone {
		t.Errorf("got %s after an oops from a wrong port", proof)
	}
}

func BenchmarkReceive(b *testing.B) {
	s := newSenders(b, secret)
	from := netip.AddrPortFrom(address, port)
	packet := []byte("6,81734,912734011234,-;eth0: renamed from tmp3f2a1, entered forwarding state\n" + userdata)
	b.ReportAllocs()
	for b.Loop() {
		s.Receive(packet, from)
	}
}

func TestANewAuthorityEndsTheOldKeys(t *testing.T) {
	for proof, secret := range map[api.Proof]string{api.ProofUserdata: secret, api.ProofSourcePort: ""} {
		s := newSenders(t, secret)
		send := func(keys *epitaphv1.BootKeys) api.Proof {
			if proof == api.ProofUserdata {
				return s.send(1, "0,5,9,-;"+gasp+" epitaph="+keys.GetSecret()+"\n")
			}
			return s.send(uint16(keys.GetSourcePort()), "0,5,9,-;"+gasp)
		}
		before := send(bootKeys)
		replaced := certs.Root("another secret")
		s.cluster.Authority = fixedRoot(replaced)
		if now, old := send(replaced.BootKeys("n", "boot")), send(bootKeys); before != proof || now != proof || old != api.ProofNone {
			t.Errorf("got %q, and then %q for the new keys and %q for the old", before, now, old)
		}
	}
}
