package status

import (
	"cmp"
	"strings"

	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"

	"epitaph.dev/epitaph/cli/internal/output"
)

// channelSources names the agent's source for each channel that can report a panic. Their failures matter only while no
// channel is proven, which means that an aggregator has confirmed a test through it.
var channelSources = map[string]string{wire.Netconsole: "netconsole", wire.EBPF: "lastgasp"}

var channelRemedies = map[wire.Reason]string{
	wire.ReasonFlag:            "Take that flag from the agent's arguments.",
	wire.ReasonNotNeeded:       "It is armed if netconsole stays unproven for 20 s.",
	wire.ReasonContainer:       "Nothing can be armed here. Pods still get their verdicts.",
	wire.ReasonLocalAggregator: "Run a second aggregator, on another node.",
	wire.ReasonNoModule:        "Only eBPF can cover this node.",
	wire.ReasonNoConfigFS:      "Only eBPF can cover this node.",
	wire.ReasonNoFlush:         "Only eBPF can cover this node.",
	wire.ReasonBridge:          "Only eBPF can cover this node.",
	wire.ReasonOpenVSwitch:     directRoute,
	wire.ReasonTunnel:          directRoute,
	wire.ReasonOneCPU:          "Give the node a second CPU, or leave two to pods without CPUs of their own.",
	wire.ReasonLockdown:        "Boot with lockdown=integrity, which allows kprobes.",
	wire.ReasonNoProbes:        "It needs Linux 5.8 with kprobes and perf events, and a privileged agent.",
	wire.ReasonStarting:        "Look again in a few seconds.",
	wire.ReasonNoAggregator:    "Start the aggregators.",
	wire.ReasonNoKey:           "Allow TCP 9470 to the aggregators' nodes.",
	wire.ReasonUnconfirmed:     allowPort,
}

const directRoute = "A panic may still be heard, but no test can show that. Route the nodes' own addresses past that device."

const allowPort = "Allow UDP 6666 to the aggregators' nodes, without NAT, and run the same release on both sides. eBPF can also use TCP 6666. " +
	"A test takes up to 15 s after an agent or an aggregator starts."

var riskRemedies = map[string]string{
	wire.RiskKdump: "kdump takes an oops before netconsole gets the panic line. " +
		"Without eBPF such a panic is inferred, and the Node stays.",
	wire.RiskKernel: "This kernel sends nothing by netconsole when it reboots after a panic. " +
		"Without eBPF, only pstore or kdump can give the verdict.",
}

// addCoverage adds the findings about a node's channels.
func (h *health) addCoverage(node string, c *epitaphv1.Coverage) {
	for _, channel := range c.GetChannels() {
		if c.GetState() != wire.Proven {
			remedy := cmp.Or(channelRemedies[wire.Reason(channel.GetReason())], "Read the agent's log.")
			part := cmp.Or(channelSources[channel.GetName()], channel.GetName())
			h.add(node, part, channel.GetState() == wire.Unproven, channel.GetWhy(), remedy)
		}
	}
	for _, risk := range c.GetRisks() {
		h.add(node, "netconsole", false, "its last gasp is at risk: "+risk, riskRemedies[risk])
	}
}

// describeCoverage names the channels that are proven, or else each one's reason.
func describeCoverage(c *epitaphv1.Coverage) string {
	var proven, reasons []string
	for _, channel := range c.GetChannels() {
		if channel.GetState() == wire.Proven {
			proven = append(proven, channel.GetName())
		}
		reasons = append(reasons, channel.GetName()+": "+channel.GetReason())
	}
	if len(proven) > 0 {
		return c.GetState() + " by " + strings.Join(proven, " and ")
	}
	return c.GetState() + output.OnlyIf(len(reasons) > 0, " ("+strings.Join(reasons, ", ")+")")
}
