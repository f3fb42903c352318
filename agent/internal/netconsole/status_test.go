package netconsole

import (
	"errors"
	"fmt"
	"net/netip"
	"testing"
	"time"

	"epitaph.dev/epitaph/agent/internal/coverage"
	"epitaph.dev/epitaph/internal/wire"
)

func TestRisks(t *testing.T) {
	const serial = "ttyS0                -W- (ECNp a)    4:64\n"
	for on, want := range map[kernel]string{
		{"6.19.3-amd64", serial + "netcon_ext0          -W- (E       )", "10", false}: "[]",
		{"6.12.0-el10", serial + "netcon_ext0          -W- (E N     )", "10", false}:  "[kernel-version]",
		{"5.14.0-427.el9", serial, "10", true}:                                        "[kdump]",
		{"7.0.1", serial, "10", false}:                                                "[kernel-version]",
		{"7.0.1", serial, "-1", false}:                                                "[kernel-version]",
		{"7.0.1", serial, "0", false}:                                                 "[]",
	} {
		if got := fmt.Sprint(on.risks()); got != want {
			t.Errorf("%+v: got %s, want %s", on, got, want)
		}
	}
}

func TestWhenNetconsoleSuffices(t *testing.T) {
	aggregator := netip.MustParseAddrPort("192.0.2.1:6666")
	ordinary := kernel{release: "6.12.0", rebootAfter: "10"}
	for name, c := range map[string]struct {
		secret    string
		on        kernel
		failure   error
		confirmed bool
		// At once, and after confirmWithin.
		first, later bool
	}{
		"proven":           {"secret", ordinary, nil, true, true, true},
		"unconfirmed":      {"secret", ordinary, nil, false, true, false},
		"refused":          {"secret", ordinary, errors.New("refused"), false, false, false},
		"no aggregator":    {"secret", ordinary, coverage.ErrNoAggregator, true, true, true},
		"without userdata": {"", ordinary, nil, true, false, false},
		"with kdump":       {"secret", kernel{release: "6.12.0", kdumpFirst: true}, nil, true, false, false},
		"one cannot flush": {"secret", ordinary, errNoFlush, true, false, false},
		"without a module": {"secret", ordinary, coverage.NewGap(wire.ReasonNoModule, ""), false, false, false},
	} {
		k := &Manager{}
		now := time.Now()
		k.setArmed([]settings{{path: path{remote: aggregator}, secret: c.secret}})
		if token, _ := k.tests.Due(now); c.confirmed {
			k.ConfirmTest(aggregator, fmt.Sprint(token))
		}
		k.setStatus(c.failure, c.on, now)
		first := k.Status()
		k.setStatus(c.failure, c.on, now.Add(confirmWithin))
		if later := k.Status(); first.Suffices != c.first || later.Suffices != c.later || (later.State == wire.Proven) != (c.confirmed && c.failure == nil) {
			t.Errorf("%s: got %+v, and then %+v", name, first, later)
		}
	}
}
