// Package wire holds the names and limits that the agent and the aggregator must agree on.
package wire

import (
	"net/netip"
	"time"
)

const (
	// Audience is what tokens for the aggregator are issued for. The API server does not accept such a token.
	Audience = "epitaph.dev"
	// Service is the headless Service whose endpoints are the aggregators.
	Service = "epitaph-aggregator"
	// NameCallers names that component's webhook configuration and its Service.
	NameCallers = "epitaph-name-callers"
	// RestoreNodes does the same.
	RestoreNodes = "epitaph-restore-nodes"
	// AdaptRetries does the same.
	AdaptRetries = "epitaph-adapt-retries"
	// Agent names the agents' DaemonSet and their service account.
	Agent = "epitaph-agent"
	// NoSuchNode is the aggregator's answer to a question about a Node that does not exist.
	NoSuchNode = "there is no such Node"
	// TunnelPath is where the aggregator's tunnel port takes gRPC inside a WebSocket.
	TunnelPath = "/grpc"
	// CAConfigMap holds the certificate of the aggregator's authority.
	CAConfigMap = "epitaph-ca"
	// CAKey is that certificate's key in the ConfigMap.
	CAKey = "ca.crt"
	// UserdataKey is the netconsole userdata entry that carries a boot's secret.
	UserdataKey = "epitaph"
	// TestLine begins the line that proves netconsole's delivery. A token follows it.
	TestLine = "epitaph: netconsole test "

	// MaxAggregators bounds the replicas that an agent talks to.
	MaxAggregators = 3
	// MaxKernelLogBytes bounds the log of a dead kernel.
	MaxKernelLogBytes = 32 << 10
	// HeartbeatInterval is how often an agent shows that its stream works.
	HeartbeatInterval = 5 * time.Second
	// MaxMessageBytes bounds a gRPC message.
	MaxMessageBytes = 256 << 10
	// MaxListeners bounds the ports that an exit names.
	MaxListeners = 8
	// MaxOverruns bounds the overruns in one Status.
	MaxOverruns = 64
	// MaxThreats bounds the threats in it.
	MaxThreats = 4
	// MaxPressurePods bounds the pods in one Pressure.
	MaxPressurePods = 512
	// MaxGrowers bounds the growing pods in a FilesystemWarning.
	MaxGrowers = 3
	// MaxGrowingFiles bounds the files of each.
	MaxGrowingFiles = 2
	// MaxEvictionOrder bounds the pods that it says would be evicted.
	MaxEvictionOrder = 16
	// MaxFileNameBytes bounds a file's path in an event, after escaping.
	MaxFileNameBytes = 256
)

// The resources that a node can be short of, by the names in the kubelet's eviction message.
const (
	Memory = "memory"
	Disk   = "ephemeral-storage"
	Inodes = "inodes"
	PIDs   = "pids"
)

// The kinds of place where a pod stores files.
const (
	EmptyDir       = "emptyDir"
	MemoryEmptyDir = "memoryEmptyDir"
	ConfigMap      = "configMap"
	Logs           = "logs"
	Layer          = "layer"
)

// The causes of a FilesystemWarning.
const (
	CauseLevel    = "level"
	CauseForecast = "forecast"
)

// ServerName is the name in the aggregator's certificate. Agents dial an address and expect this name.
func ServerName(namespace string) string { return Service + "." + namespace + ".svc" }

// Aggregator is where an aggregator listens.
type Aggregator struct{ GRPC, Netconsole netip.AddrPort }

// MaxLostPeers bounds those of one exit.
const MaxLostPeers = 12
