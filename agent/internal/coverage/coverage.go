// Package coverage says whether a panic of this node would reach an aggregator, by which channel, and if not, why.
//
// What a dying kernel sends is called its last gasp. There are two channels for it: netconsole and eBPF. A channel is
// "proven" once an aggregator has confirmed a test message that was sent through it.
package coverage

import (
	"errors"
	"fmt"
	"slices"

	"epitaph.dev/epitaph/internal/text"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// Gap is an error that keeps a channel from being proven, with a reason code for metrics and the CLI.
type Gap struct {
	Reason wire.Reason
	Why    string
}

// NewGap returns a Gap with a formatted message.
func NewGap(reason wire.Reason, format string, args ...any) error {
	return &Gap{reason, fmt.Sprintf(format, args...)}
}

func (g *Gap) Error() string { return g.Why }

// Is matches errors.ErrUnsupported if the channel can never work on this node.
func (g *Gap) Is(target error) bool {
	return target == errors.ErrUnsupported && g.Reason.State() == wire.Unsupported
}

// The gaps that both channels can have.
var (
	ErrStarting     = NewGap(wire.ReasonStarting, "the agent is starting")
	ErrNoAggregator = NewGap(wire.ReasonNoAggregator, "no aggregator is ready")
	ErrNoKey        = NewGap(wire.ReasonNoKey, "no aggregator has given this boot's keys, since none is connected")
	ErrLocal        = NewGap(wire.ReasonLocalAggregator, "the only aggregator runs on this node, and would die with it")
	ErrContainer    = NewGap(wire.ReasonContainer, "this node is a container, as in kind, and its kernel belongs to the machine around it")
)

// Channel is the state of one channel.
type Channel struct {
	Name   string      `json:"name"`
	State  string      `json:"state"`
	Reason wire.Reason `json:"reason,omitempty"`
	Why    string      `json:"why,omitempty"`
}

// ChannelOf returns the state that an error stands for. Nil means proven.
func ChannelOf(name string, err error) Channel {
	if err == nil {
		return Channel{Name: name, State: wire.Proven}
	}
	reason := wire.ReasonFailed
	if gap, ok := errors.AsType[*Gap](err); ok {
		reason = gap.Reason
	}
	return Channel{name, reason.State(), reason, text.Clean(err.Error(), 400)}
}

// Coverage is the state of both channels together.
type Coverage struct {
	State string `json:"state"`
	Why   string `json:"why,omitempty"`
	// Risks name what could lose netconsole's last gasp. They are left out once eBPF is proven.
	Risks    []string  `json:"risks,omitempty"`
	Channels []Channel `json:"channels"`
}

// Of combines the channels. The state is that of the better one.
func Of(netconsole, ebpf Channel, risks []string) Coverage {
	c := Coverage{State: wire.Unsupported, Channels: []Channel{netconsole, ebpf}}
	if ebpf.State != wire.Proven {
		c.Risks = risks
	}
	states := []string{netconsole.State, ebpf.State}
	switch {
	case slices.Contains(states, wire.Proven):
		c.State = wire.Proven
		return c
	case slices.Contains(states, wire.Unproven):
		c.State = wire.Unproven
	}
	c.Why = netconsole.Name + ": " + netconsole.Why + "; " + ebpf.Name + ": " + ebpf.Why
	return c
}

// Detailed is the coverage with its explanations, for `kubectl epitaph status`.
func (c Coverage) Detailed() *epitaphv1.Coverage {
	detailed := c.Brief()
	detailed.Why = c.Why
	for i, channel := range c.Channels {
		detailed.Channels[i].Why = channel.Why
	}
	return detailed
}

// Brief leaves out the explanations, since the aggregator keeps it for every node.
func (c Coverage) Brief() *epitaphv1.Coverage {
	brief := &epitaphv1.Coverage{State: c.State, Risks: c.Risks}
	for _, channel := range c.Channels {
		brief.Channels = append(brief.Channels, &epitaphv1.Channel{
			Name:   channel.Name,
			State:  channel.State,
			Reason: string(channel.Reason),
		})
	}
	return brief
}
