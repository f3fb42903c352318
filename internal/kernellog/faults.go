package kernellog

import (
	"regexp"
	"slices"
	"strconv"

	"epitaph.dev/epitaph/internal/text"
)

// fault is trouble that the kernel reports in one line, with no dump after it. kind goes into the signature.
type fault struct {
	cause Cause
	kind  string
	// Its groups, each optional, are "device", "task", "pid" and "code", which extends the kind.
	*regexp.Regexp
}

func faultOf(cause Cause, kind, source string) fault {
	return fault{cause, kind, regexp.MustCompile(source)}
}

const blockErrors = `I/O|critical (?:medium|target|nexus|space allocation)|timeout|recoverable transport|device offline|protection`

// A pod can choose the first 15 bytes of a line, and its end: the kernel logs a crash with the names of the process and of
// its file. No pattern may match such a line.
var faults = []fault{
	faultOf(GPUFault, "xid-", `^NVRM: Xid \((?:PCI:)?(?P<device>[0-9a-fA-F:.]+)(?: GPU-\w+:\w+)*\): (?P<code>\d+),`+
		`(?: pid='?(?P<pid>\d+)'?,(?: name=(?P<task>[^,]*),)?)?`),
	faultOf(GPUFault, "off-the-bus", `^NVRM: (?:GPU (?:at )?(?P<device>[0-9a-fA-F:.]+[0-9a-fA-F]):? )?[^\[]*fallen off the bus`),
	faultOf(GPUFault, "sxid-", `^(?P<device>nvidia-nvswitch\d+): SXid \([^)]*\): (?P<code>\d+),`),
	faultOf(GPUFault, "reset", `^(?:amdgpu|i915|xe) (?P<device>[0-9a-f:.]{12,}): .*(?:GPU reset begin|ring \S+ timeout|GPU HANG)`),

	faultOf(IOError, "failed", `^(?:\w+_(?:request|error): )?(?:`+blockErrors+`) error, dev (?P<device>[\w/!-]+),`),
	faultOf(IOError, "failed", `^Buffer I/O error on dev(?:ice)? (?P<device>[\w/!-]+),`),
	faultOf(IOError, "timeout", `^nvme (?P<device>nvme\d+): (?:I/O .*timeout|controller is down|Device not ready; aborting)`),
	faultOf(IOError, "timeout", `^sd (?:\d+:){4} \[(?P<device>\w+)\] .*timing out command`),
	faultOf(IOError, "timeout", `^(?P<device>ata[\d.]+): exception Emask .* frozen`),

	faultOf(ConntrackFull, "dropping", `^(?:(?:nf|ip)_conntrack: )+table full(?: in netns \d+)?, dropping packet`),

	faultOf(MachineCheck, "memory", `^(?:Memory failure: 0x[0-9a-f]+|MCE): (?:Sending SIGBUS to|Killing) `+
		`(?P<task>.{1,15}):(?P<pid>\d+) due to hardware memory corruption`),
	faultOf(MachineCheck, "memory", `^Memory failure: 0x[0-9a-f]+: recovery action|^mce: Uncorrected hardware memory error`),
	faultOf(MachineCheck, "memory", `^EDAC (?P<device>MC\d+): \d+ UE \w`),
	faultOf(MachineCheck, correctedKind, `^EDAC (?P<device>MC\d+): \d+ CE \w`),
}

const correctedKind = "corrected-memory"

// emptyDrive is a floppy or an optical drive. Many virtual machines have one, and every probe of it fails.
var emptyDrive = regexp.MustCompile(`^(?:fd|sr)\d+$`)

// faultIn returns nil for a line that reports no such fault.
func faultIn(l line) *incident {
	for _, f := range faults {
		m := f.FindStringSubmatch(l.text)
		if m == nil {
			continue
		}
		group := func(name string) string {
			if i := f.SubexpIndex(name); i >= 0 {
				return text.Clean(m[i], maxNameBytes)
			}
			return ""
		}
		if emptyDrive.MatchString(group("device")) {
			return nil
		}
		pid, _ := strconv.ParseUint(group("pid"), 10, 32) // zero where the line names no process
		return &incident{seconds: l.seconds, Report: Report{
			Cause:   f.cause,
			Message: text.Clean(l.text, maxMessageBytes),
			Task:    group("task"),
			PID:     uint32(pid),
			Device:  group("device"),
			Kind:    f.kind + group("code"),
		}}
	}
	return nil
}

// FaultIn reads one line, for a reader that cannot wait for the next.
func FaultIn(raw string) (Report, bool) {
	found := faultIn(strip(raw))
	if found == nil {
		return Report{}, false
	}
	return found.Report, true
}

// Harmless reports whether a fault cannot have hurt any process.
func (r *Report) Harmless() bool { return r.Kind == correctedKind }

// ByApplication reports whether a kind of GPU fault is one that a program causes, as with a bad address. They are the Xids
// that NVIDIA's catalog puts down to the application.
func ByApplication(kind string) bool {
	return slices.Contains([]string{"xid-11", "xid-13", "xid-25", "xid-31", "xid-32", "xid-37", "xid-43", "xid-69", "xid-80", "xid-137"}, kind)
}

// IsCleanUp holds for the Xid with which the driver clears a process away, after another error or a kill.
func IsCleanUp(kind string) bool { return kind == "xid-45" }
