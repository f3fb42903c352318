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

	LimitInodes           = "Inodes"
	LimitUserProcesses    = "UserProcesses"
	LimitLockedMemory     = "LockedMemory"
	LimitInotifyInstances = "InotifyInstances"
	LimitInotifyWatches   = "InotifyWatches"
	LimitPortInUse        = "PortInUse"
)

// The classes of LoggedError.
const (
	ClassHeap               = "HeapExhausted"
	ClassGPUMemory          = "GPUMemoryExhausted"
	ClassMemoryRefused      = "MemoryRefused"
	ClassNameNotResolved    = "NameNotResolved"
	ClassConnectionRefused  = "ConnectionRefused"
	ClassUnreachable        = "Unreachable"
	ClassConnectionLost     = "ConnectionLost"
	ClassAddressInUse       = "AddressInUse"
	ClassTimeout            = "Timeout"
	ClassTLS                = "TLS"
	ClassCredentials        = "CredentialsRefused"
	ClassPermission         = "PermissionDenied"
	ClassFileNotFound       = "FileNotFound"
	ClassLibraryNotFound    = "LibraryNotFound"
	ClassCommandNotFound    = "CommandNotFound"
	ClassBadFlag            = "BadFlag"
	ClassLostLeadership     = "LostLeadership"
	ClassUnhandledException = "UnhandledException"
	ClassOther              = "Other"
	ClassNoOutput           = "NoOutput"
)

// Classes lists them all. Nothing else of a log's text reaches a record.
var Classes = []string{
	ClassHeap, ClassGPUMemory, ClassMemoryRefused, ClassNameNotResolved, ClassConnectionRefused, ClassUnreachable, ClassConnectionLost,
	ClassAddressInUse, ClassTimeout, ClassTLS, ClassCredentials, ClassPermission, ClassFileNotFound, ClassLibraryNotFound,
	ClassCommandNotFound, ClassBadFlag, ClassLostLeadership, ClassUnhandledException, ClassOther, ClassNoOutput,
}

// The runtimes of a Heap.
const (
	RuntimeJVM    = "JVM"
	RuntimeNode   = "Node"
	RuntimeDotNet = ".NET"
)

// The kinds of FailedConnection.
const (
	ConnectionRefused     = "Refused"
	ConnectionTimedOut    = "TimedOut"
	ConnectionUnreachable = "Unreachable"
	ConnectionReset       = "Reset"
	ConnectionClosed      = "Closed"
)

// ConnectionKinds has, for each, the class of a logged error that tells the same.
var ConnectionKinds = map[string]string{
	ConnectionRefused: ClassConnectionRefused, ConnectionTimedOut: ClassTimeout,
	ConnectionUnreachable: ClassUnreachable, ConnectionReset: ClassConnectionLost, ConnectionClosed: ClassConnectionLost,
}

// The states of Activity, and what an idle container waits in.
const (
	ActivityIdle      = "Idle"
	ActivityBusy      = "Busy"
	ActivityThrashing = "Thrashing"

	WaitFilesystem = "Filesystem"
	WaitFileLock   = "FileLock"
	WaitConnection = "Connection"
	WaitPipe       = "Pipe"
	WaitInput      = "Input"
	WaitThread     = "Thread"
	WaitTimer      = "Timer"
	WaitChild      = "Child"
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
	ObstacleDevice      = "Device"
	ObstacleSandbox     = "Sandbox"
	ObstacleMemoryLimit = "MemoryLimit"
	ObstacleCreation    = "Creation"
)

// EndOOM is a Bystander's End after an OOM kill.
const EndOOM = "OOM"

// Fingerprint is that of the error in the death's last words, or empty.
func (r *PodRecord) Fingerprint() string {
	if r.Facts == nil || r.Facts.Error == nil {
		return ""
	}
	return r.Facts.Error.Fingerprint
}

// Follows returns the first failure, where this death only followed one. Otherwise it returns nil.
func (r *PodRecord) Follows() *PeerDeath {
	if r.Facts == nil {
		return nil
	}
	return r.Facts.Follows
}

// Origin is the code and the fingerprint of the first failure, which for most deaths is their own.
func (r *PodRecord) Origin() (code ReasonCode, fingerprint string) {
	if first := r.Follows(); first != nil {
		return ReasonCode(first.ReasonCode), first.Fingerprint
	}
	return r.ReasonCode, r.Fingerprint()
}
