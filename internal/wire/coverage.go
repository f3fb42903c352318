package wire

// The channels that a last gasp can take.
const (
	Netconsole = "netconsole"
	EBPF       = "ebpf"
)

// The states of a Coverage and of a Channel. Only a Channel can be off.
const (
	Proven      = "proven"
	Unproven    = "unproven"
	Unsupported = "unsupported"
	Off         = "off"
)

// The risks of a Coverage.
const (
	RiskKdump  = "kdump"
	RiskKernel = "kernel-version"
)

// Reason says why a Channel is not proven.
type Reason string

// The reasons. docs/internals/last-gasp.md explains them.
const (
	ReasonFlag      Reason = "flag"
	ReasonNotNeeded Reason = "not-needed"

	ReasonContainer       Reason = "container"
	ReasonLocalAggregator Reason = "local-aggregator"
	ReasonNoModule        Reason = "no-module"
	ReasonNoConfigFS      Reason = "no-configfs"
	ReasonNoFlush         Reason = "no-flush"
	ReasonBridge          Reason = "bridge"
	ReasonOpenVSwitch     Reason = "open-vswitch"
	ReasonTunnel          Reason = "tunnel"
	ReasonOneCPU          Reason = "one-cpu"
	ReasonLockdown        Reason = "lockdown"
	ReasonNoProbes        Reason = "no-probes"

	ReasonStarting     Reason = "starting"
	ReasonNoAggregator Reason = "no-aggregator"
	ReasonNoKey        Reason = "no-key"
	ReasonUnconfirmed  Reason = "unconfirmed"
	ReasonFailed       Reason = "failed"
)

var states = map[Reason]string{
	"": Proven,

	ReasonFlag: Off, ReasonNotNeeded: Off,

	ReasonContainer: Unsupported, ReasonLocalAggregator: Unsupported, ReasonNoModule: Unsupported, ReasonNoConfigFS: Unsupported,
	ReasonNoFlush: Unsupported, ReasonBridge: Unsupported, ReasonOpenVSwitch: Unsupported, ReasonTunnel: Unsupported,
	ReasonOneCPU: Unsupported, ReasonLockdown: Unsupported, ReasonNoProbes: Unsupported,

	ReasonStarting: Unproven, ReasonNoAggregator: Unproven, ReasonNoKey: Unproven, ReasonUnconfirmed: Unproven, ReasonFailed: Unproven,
}

// State is that of a channel with this reason. It is empty for a reason that this release does not know.
func (r Reason) State() string { return states[r] }
