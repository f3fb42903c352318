package v1alpha1

// The types of the facts are generated from proto/epitaph/v1/facts.proto. These are the values of their fields.

// The kinds of LimitHit.
const (
	LimitNoSpace      = "NoSpace"
	LimitQuota        = "Quota"
	LimitReadOnly     = "ReadOnly"
	LimitOpenFiles    = "OpenFiles"
	LimitProcesses    = "Processes"
	LimitFileSize     = "FileSize"
	LimitCPUTime      = "CPUTime"
	LimitStack        = "Stack"
	LimitAddressSpace = "AddressSpace"
	LimitSeccomp      = "Seccomp"
	LimitArchitecture = "Architecture"
	LimitInterpreter  = "Interpreter"
	LimitFormat       = "Format"
)

// The kinds of Mount.
const (
	MountShm      = "shm"
	MountEmptyDir = "emptyDir"
	MountVolume   = "volume"
	MountNode     = "node"
)

// The shapes of MemoryUse.
const (
	ShapeLeak     = "Leak"
	ShapeSpike    = "Spike"
	ShapeTooSmall = "TooSmall"
)

// The ties of a NodeFault.
const (
	TieProcess = "process"
	TieVolume  = "volume"
	TiePackets = "packets"
)

// The kinds of Obstacle.
const (
	ObstacleScheduling  = "Scheduling"
	ObstacleImage       = "Image"
	ObstacleSecret      = "Secret"
	ObstacleConfigMap   = "ConfigMap"
	ObstacleConfig      = "Config"
	ObstacleMount       = "Mount"
	ObstacleSandbox     = "Sandbox"
	ObstacleMemoryLimit = "MemoryLimit"
)

// EndOOM is a Bystander's End after an OOM kill.
const EndOOM = "OOM"
