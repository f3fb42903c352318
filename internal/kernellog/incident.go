package kernellog

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"epitaph.dev/epitaph/internal/text"
)

const (
	maxMessageBytes, maxNameBytes = 512, 128
	maxFrames                     = 16
	// signatureFrames is how many callers go into a signature, to tell apart bugs in the same function.
	signatureFrames = 2
)

// incident is one report of the kernel's: a heading, and the dump that follows it.
type incident struct {
	Report
	seconds float64
	// closed says that the rest is about another task or CPU. traces counts the call traces that have begun.
	closed bool
	traces int
	// numbered says that an oops has had its "[#1]", so that the next one is another oops.
	numbered bool
	lines    int
}

const symbol = `([A-Za-z_][\w.$]*)\+0x[0-9a-f]+/0x[0-9a-f]+(?: \[([\w-]+)(?: [0-9a-f]+)?\])?`

var (
	// 0010 is the kernel's code segment, and 0033 a process's.
	location = regexp.MustCompile(`^(?:RIP: (?:0010|e030):|RIP +\[|IP: |EIP: |EIP is at |pc : |PC is at |WARNING: |` +
		`(?:---\[ end )?Kernel panic - not syncing: stack-protector: ).*?` + symbol)
	frame    = regexp.MustCompile(`^(?:<\w+> +)*(?:\[<[0-9a-f]+>\] +)?` + symbol) // not those with a question mark, which are guesses
	taskLine = regexp.MustCompile(`^CPU: \d+ (?:UID: \d+ )?PID: \d+ Comm: (.*?) (?:Kdump: loaded )?(?:Not tainted|Tainted:)`)
	newTask  = regexp.MustCompile(`^WARNING: .*, CPU#\d+: (.*)/\d+$`)
	release  = regexp.MustCompile(`^(?:CPU: \d+ .*? |Pid: \d+, .*? )?(?:Not tainted|Tainted:[ A-Z-]*) (\d+\.\d+\S*)`)
	endings  = []string{"---[ end ", "Kernel Offset:", "SMP: stopping", "Rebooting in"}
	// Frames that say how the kernel reported the trouble or waited, and not how it got there.
	genericFrame = regexp.MustCompile(`^_*(?:dump_|show_|v?panic|nmi_|die|oops_|warn|report_bug|handle_bug|` +
		`handle_invalid_op|do_trap|do_error_trap|exc_|asm_|page_fault|do_user_addr_fault|switch_to|schedule|io_schedule|` +
		`check_panic_on_warn|out_of_memory|oom_kill_process|ret_from_fork|kthread$)`)
	compilerSuffix = regexp.MustCompile(`\..*`)
	numbers        = regexp.MustCompile(`(?:0x)?\b[0-9a-f]{8,}\b|0x[0-9a-f]+|\d+`)
)

func (i *incident) add(l string) {
	i.lines++
	if i.closed {
		return
	}
	if m := location.FindStringSubmatch(l); m != nil && i.Function == "" {
		i.Function = text.Clean(m[1], maxNameBytes)
		i.Module = text.Clean(m[2], maxNameBytes)
	}
	for _, names := range []*regexp.Regexp{taskLine, newTask} {
		if m := names.FindStringSubmatch(l); m != nil && i.Task == "" {
			i.Task = text.Clean(m[1], maxNameBytes)
		}
	}
	if m := release.FindStringSubmatch(l); m != nil && i.Release == "" {
		i.Release = text.Clean(m[1], maxNameBytes)
	}
	if strings.HasPrefix(strings.ToLower(l), "call trace:") {
		i.traces++
	} else if i.traces == 1 && len(i.Trace) < maxFrames {
		m := frame.FindStringSubmatch(l)
		if m != nil && !genericFrame.MatchString(m[1]) {
			i.Trace = append(i.Trace, text.Clean(m[1], maxNameBytes))
		}
	}
	i.closed = slices.ContainsFunc(endings, func(ending string) bool { return strings.HasPrefix(l, ending) }) ||
		strings.HasPrefix(l, "CPU") && strings.Contains(l, ": stopping")
}

// setSignature leaves out all that differs between nodes and builds: addresses, offsets, tasks, the compiler's suffixes.
func (r *Report) setSignature() {
	function := compilerSuffix.ReplaceAllString(r.Function, "")
	var callers []string
	for _, name := range r.Trace {
		name = compilerSuffix.ReplaceAllString(name, "")
		if name != function && len(callers) < signatureFrames {
			callers = append(callers, name)
		}
	}
	parts := []string{string(r.Cause), function}
	switch {
	case r.Kind != "": // the device differs between nodes too
		function = r.Kind
		parts[1] = r.Kind
	case slices.Contains([]Cause{OutOfMemory, MachineCheck, NMI, SysRq, NoRoot, InitDied}, r.Cause):
		// Whatever was running is not the cause.
		parts, function = parts[:1], ""
	case slices.Contains([]Cause{SoftLockup, HardLockup, RCUStall}, r.Cause): // its trace begins with the timer's interrupt
	case r.Cause == Other || r.Cause == FilesystemError:
		parts = append(parts, numbers.ReplaceAllString(r.Message, "N"))
	default:
		parts = append(parts, callers...)
	}
	sum := sha256.Sum256([]byte(strings.Join(parts, " ")))
	r.Signature = fmt.Sprintf("%s/%s/%x", r.Cause, cmp.Or(function, "-"), sum[:4])
}
