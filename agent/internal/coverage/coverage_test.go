package coverage

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"epitaph.dev/epitaph/internal/wire"
)

func TestTheBetterChannelCounts(t *testing.T) {
	noFlush := NewGap(wire.ReasonNoFlush, "7.0")
	oneCPU := NewGap(wire.ReasonOneCPU, "one")
	for _, c := range []struct {
		netconsole, ebpf error
		want             string
	}{
		{noFlush, nil, "proven  []"},
		{nil, oneCPU, "proven  [kdump]"},
		{noFlush, oneCPU, "unsupported netconsole: 7.0; ebpf: one [kdump]"},
		{fmt.Errorf("wrapped: %w", noFlush), errors.New("broken"), "unproven netconsole: wrapped: 7.0; ebpf: broken [kdump]"},
		{ErrLocal, NewGap(wire.ReasonFlag, "off"), "unsupported netconsole: " + ErrLocal.Error() + "; ebpf: off [kdump]"},
	} {
		got := Of(ChannelOf(wire.Netconsole, c.netconsole), ChannelOf(wire.EBPF, c.ebpf), []string{wire.RiskKdump})
		if text := fmt.Sprint(got.State, " ", got.Why, " ", got.Risks); text != c.want || proto.Size(got.Brief()) > 256 {
			t.Errorf("got %q, want %q", text, c.want)
		}
	}
	if !errors.Is(noFlush, errors.ErrUnsupported) || errors.Is(ErrNoAggregator, errors.ErrUnsupported) {
		t.Error("only what the node cannot mend is unsupported")
	}
}

func TestAPathNeedsAConfirmationAndThatExpires(t *testing.T) {
	var tests SelfTests[string]
	now := time.Unix(1e9, 0)
	expect := func(step string, a, b bool) {
		t.Helper()
		if tests.Proven("a", now) != a || tests.Proven("b", now) != b {
			t.Errorf("%s: got %+v", step, tests)
		}
	}
	due := func(want bool) uint64 {
		t.Helper()
		token, got := tests.Due(now)
		if got != want {
			t.Fatalf("a test is due: %v", got)
		}
		return token
	}
	tests.Expect([]string{"a", "b"})
	first := due(true)
	due(false)
	tests.Confirm("a", first+1, now)
	tests.Confirm("c", first, now)
	expect("wrong answers", false, false)

	now = now.Add(testBackoff.First)
	second := due(true)
	tests.Confirm("a", first, now)
	expect("a late answer", true, false)
	tests.RetryNow()
	due(true)
	tests.Confirm("b", second, now)
	expect("both", true, true)
	now = now.Add(testInterval / 2)
	due(false)

	now = now.Add(testInterval / 2)
	third := due(true)
	tests.Confirm("a", second, now)
	tests.Confirm("b", third, now)
	expect("within the next round", true, true)
	now = now.Add(expireAfter + time.Second)
	expect("a replayed answer has renewed nothing", false, true)

	tests.Forget(func(path string) bool { return path == "b" })
	tests.Expect([]string{"a", "b"})
	due(true)
	if tests.Proven("b", now) {
		t.Error("a path that has changed keeps its proof")
	}
}

func TestAnExpiredPathStaysExpiredInTheNextRound(t *testing.T) {
	var tests SelfTests[string]
	now := time.Unix(1e9, 0)
	tests.Expect([]string{"a"})
	token, _ := tests.Due(now)
	tests.Confirm("a", token, now)
	for range 2 {
		now = now.Add(testInterval)
		tests.Due(now)
	}
	if tests.Proven("a", now) {
		t.Error("it is proven again without an answer")
	}
}

func TestOnlyANewTestAnswersADrill(t *testing.T) {
	var tests SelfTests[string]
	now := time.Now()
	tests.Expect([]string{"path"})
	earlier, _ := tests.Due(now)
	tests.Confirm("path", earlier, now)
	tests.Retest()
	if tests.Tested("path") {
		t.Error("it is tested before the test is sent")
	}
	now = now.Add(time.Second)
	token, due := tests.Due(now)
	tests.Confirm("path", earlier, now)
	if !due || tests.Tested("path") || !tests.Proven("path", now) {
		t.Errorf("got %+v", tests)
	}
	tests.Confirm("path", token, now)
	if !tests.Tested("path") {
		t.Errorf("got %+v", tests)
	}
}
