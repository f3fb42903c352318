package lastgasp

import (
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"

	"epitaph.dev/epitaph/internal/wire"
)

func TestATailIsTheLastWholeLines(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	got := tail{limit: 40}
	var want string
	for i := range 5000 {
		if random.IntN(20) == 0 {
			got.setLimit(10 + random.IntN(60))
		} else {
			line := strings.Repeat(string(rune('a'+i%26)), random.IntN(25))
			got.add([]byte(">"), line)
			want += ">" + line + "\n"
		}
		for len(want) > got.limit {
			_, want, _ = strings.Cut(want, "\n")
		}
		if string(got.kept()) != want || cap(got.text) > got.limit+1 {
			t.Fatalf("step %d: got %q in %d bytes, want %q", i, got.kept(), cap(got.text), want)
		}
	}
}

func TestNothingKeptPointsIntoADatagram(t *testing.T) {
	s, _ := freshSenders("boot", "6.12.0")
	derived := root.BootKeys("n", "boot").GetSecret()
	var delivered string
	s.delivered = func(_, token string) { delivered = token }
	receive := func(datagram string) Panic {
		buffer := []byte(datagram)
		found, _ := s.Receive(buffer, netip.AddrPortFrom(address, port))
		clear(buffer)
		return found
	}
	proof := " epitaph=" + derived + "\n"
	receive("11,1,9,-;" + wire.TestLine + "token\n" + proof)
	whole := receive("0,2,9,-;" + gasp + proof)
	basic := receive(gasp)
	if delivered != "token" || whole.Message != "Fatal exception" || basic.Message != whole.Message {
		t.Errorf("got %q, %+v and %+v", delivered, whole, basic)
	}
}
