package v1alpha1

// Facts are the details behind a record's sentence. Each is present only where it bears on the death.
//
// +structType=atomic
type Facts struct {
	Limit      *LimitHit   `json:"limit,omitempty"`
	Memory     *MemoryUse  `json:"memory,omitempty"`
	Crash      *CrashSite  `json:"crash,omitempty"`
	NodeFault  *NodeFault  `json:"nodeFault,omitempty"`
	Obstacle   *Obstacle   `json:"obstacle,omitempty"`
	Throttling *Throttling `json:"throttling,omitempty"`
	Bystander  *Bystander  `json:"bystander,omitempty"`
	// The signal to stop, where the main process had no handler for it and so had to be killed.
	UnhandledSignal string `json:"unhandledSignal,omitempty"`
	// The grace period, where the preStop hook used it up.
	PreStopSeconds int64 `json:"preStopSeconds,omitempty"`
}

// LimitHit is the last limit that a container ran into, shortly before it failed.
type LimitHit struct {
	Kind    LimitKind `json:"kind"`
	Process string    `json:"process,omitempty"`
	// Whether that was the container's main process.
	Main               bool  `json:"main,omitempty"`
	MillisecondsBefore int64 `json:"millisecondsBefore,omitempty"`
	// In bytes, files, processes or seconds. Absent where it is not known.
	Limit int64  `json:"limit,omitempty"`
	Mount *Mount `json:"mount,omitempty"`
	// The read-only mount's path, the forbidden system call, or the program that could not be executed.
	Subject string `json:"subject,omitempty"`
	// That program's architecture or interpreter, and the node's architecture.
	Needs string `json:"needs,omitempty"`
	Has   string `json:"has,omitempty"`
}

// LimitKind is a kind of limit. Later releases add kinds.
type LimitKind string

// The kinds of limit.
const (
	LimitNoSpace      LimitKind = "NoSpace"
	LimitQuota        LimitKind = "Quota"
	LimitReadOnly     LimitKind = "ReadOnly"
	LimitOpenFiles    LimitKind = "OpenFiles"
	LimitProcesses    LimitKind = "Processes"
	LimitFileSize     LimitKind = "FileSize"
	LimitCPUTime      LimitKind = "CPUTime"
	LimitStack        LimitKind = "Stack"
	LimitAddressSpace LimitKind = "AddressSpace"
	LimitSeccomp      LimitKind = "Seccomp"
	LimitArchitecture LimitKind = "Architecture"
	LimitInterpreter  LimitKind = "Interpreter"
	LimitFormat       LimitKind = "Format"
)

// Mount is a filesystem that a pod uses.
type Mount struct {
	// shm, emptyDir, volume, or node for one of the node's own.
	Kind string `json:"kind"`
	// An emptyDir's name, a persistent volume's, or the node's mount point.
	Name      string `json:"name,omitempty"`
	UsedBytes int64  `json:"usedBytes,omitempty"`
}

// The kinds of Mount.
const (
	MountShm      = "shm"
	MountEmptyDir = "emptyDir"
	MountVolume   = "volume"
	MountNode     = "node"
)

// MemoryUse is the story of an OOM kill. No figure counts the page cache.
type MemoryUse struct {
	// Leak, Spike or TooSmall. Absent where the samples fit none of these.
	Shape string `json:"shape,omitempty"`
	// The most bytes in use in each step of the container's life, oldest first, at most 32.
	Samples     []int64 `json:"samples,omitempty"`
	StepSeconds int64   `json:"stepSeconds,omitempty"`
	LimitBytes  int64   `json:"limitBytes,omitempty"`
	// Before a spike, or while it ran close to its limit.
	UsualBytes           int64 `json:"usualBytes,omitempty"`
	GrowthBytesPerMinute int64 `json:"growthBytesPerMinute,omitempty"`
	// What held the memory: processes, the kernel on their behalf, and files.
	ProcessBytes int64   `json:"processBytes,omitempty"`
	KernelBytes  int64   `json:"kernelBytes,omitempty"`
	Files        []Mount `json:"files,omitempty"`
	// Whether an exec, a probe or a hook had started the process that the kernel chose.
	ByExec bool `json:"byExec,omitempty"`
	// A higher limit that the container had before a resize.
	EarlierLimitBytes int64 `json:"earlierLimitBytes,omitempty"`
	// The image of its owner's last healthy pod. Only older records have this.
	EarlierImage string `json:"earlierImage,omitempty"`
	// Absent where a higher limit would not help, or nothing shows how much is needed.
	SuggestedLimitBytes int64 `json:"suggestedLimitBytes,omitempty"`
}

// The shapes of memory use.
const (
	ShapeLeak     = "Leak"
	ShapeSpike    = "Spike"
	ShapeTooSmall = "TooSmall"
)

// CrashSite is the instruction at which a process crashed.
type CrashSite struct {
	// The executable or library, without its folder.
	File string `json:"file"`
	// From the beginning of that file.
	Offset int64  `json:"offset"`
	Symbol string `json:"symbol,omitempty"`
}

// NodeFault is trouble in the kernel's log, shortly before a container failed.
type NodeFault struct {
	// gpu-fault, io-error, conntrack-full or machine-check.
	Cause string `json:"cause"`
	// Such as xid-79 or timeout.
	Kind   string `json:"kind,omitempty"`
	Device string `json:"device,omitempty"`
	// What ties it to this pod: process, volume or packets. Absent where it only coincided.
	Tie                string `json:"tie,omitempty"`
	MillisecondsBefore int64  `json:"millisecondsBefore,omitempty"`
}

// The ties of a NodeFault.
const (
	TieProcess = "process"
	TieVolume  = "volume"
	TiePackets = "packets"
)

// Obstacle is what kept a pod from running.
type Obstacle struct {
	// Scheduling, Image, Secret, ConfigMap, Config, Mount, Sandbox or MemoryLimit.
	Kind      string `json:"kind"`
	Container string `json:"container,omitempty"`
	// The scheduler's or the kubelet's words. For MemoryLimit, the limit.
	Message string `json:"message,omitempty"`
}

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

// Throttling is what a CPU limit did to a container in its last two minutes.
type Throttling struct {
	// The share of its scheduling periods in which it was throttled.
	Percent         int64 `json:"percent"`
	LimitMillicores int64 `json:"limitMillicores,omitempty"`
}

// Bystander is another process or container of the pod that crashed or ran out of memory first.
type Bystander struct {
	Container string `json:"container"`
	// For a process beside the container's main one.
	Process string `json:"process,omitempty"`
	// A signal's name, or OOM.
	End                string `json:"end"`
	MillisecondsBefore int64  `json:"millisecondsBefore,omitempty"`
}

// EndOOM is a Bystander's End after an OOM kill.
const EndOOM = "OOM"
