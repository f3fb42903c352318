package kernellog

import (
	"regexp"
	"slices"
	"strings"
)

// Cause is the kind of trouble that a kernel was in.
type Cause string

// The causes. Later releases add more.
const (
	NullDereference Cause = "null-dereference"
	PageFault       Cause = "page-fault"
	ProtectionFault Cause = "protection-fault"
	Bug             Cause = "bug"
	StackOverflow   Cause = "stack-overflow"
	Oops            Cause = "oops" // of another kind
	SoftLockup      Cause = "soft-lockup"
	HardLockup      Cause = "hard-lockup"
	HungTask        Cause = "hung-task"
	RCUStall        Cause = "rcu-stall"
	OutOfMemory     Cause = "out-of-memory"
	MachineCheck    Cause = "machine-check"
	FilesystemError Cause = "filesystem-error"
	Warning         Cause = "warning"
	StackCorruption Cause = "stack-corruption"
	InitDied        Cause = "init-died"
	NoRoot          Cause = "no-root-filesystem"
	NMI             Cause = "nmi"
	SysRq           Cause = "sysrq"
	GPUFault        Cause = "gpu-fault"
	IOError         Cause = "io-error"
	ConntrackFull   Cause = "conntrack-full"
	Other           Cause = "other"
)

// IsOops reports whether the kernel stops whatever was running, and panics if it is set to.
func (c Cause) IsOops() bool {
	return c == NullDereference || c == PageFault || c == ProtectionFault || c == Bug || c == StackOverflow || c == Oops
}

type pattern struct {
	cause Cause
	*regexp.Regexp
}

func on(cause Cause, source string) pattern {
	return pattern{cause, regexp.MustCompile(source)}
}

// headings begin a report. A group, where there is one, is the task.
var headings = []pattern{
	on(NullDereference, `^(?:BUG: )?(?:[Uu]nable to handle )?kernel NULL pointer dereference`),
	on(PageFault, `^(?:BUG: u|U)nable to handle (?:page fault|kernel )`),
	on(ProtectionFault, `^(?:Oops: )?general protection fault\b.*\[#\d+\]`),
	on(Bug, `^[Kk]ernel BUG at `),
	on(StackOverflow,
		`^BUG: (?:\w+ )?stack guard page was hit|^Insufficient stack space to handle exception|^(?:traps: )?PANIC: double fault`),
	on(Oops, `^[\w ,:-]+: [0-9a-f]{1,16} \[#\d+\]`),
	on(SoftLockup, `^(?:(?:NMI )?watchdog: )?BUG: soft lockup - (?:.*? \[(.*):\d+\])?`),
	on(HardLockup, `^(?:(?:NMI )?watchdog: )?(?:CPU ?\d+: )?Watchdog detected hard LOCKUP`),
	on(HungTask, `^INFO: task (.*):\d+ blocked (?:in I/O wait )?for more than`),
	on(RCUStall, `^(?:rcu: )?INFO: rcu_\w+ (?:self-)?detected (?:expedited )?stall`),
	on(OutOfMemory, `^.{1,64} invoked oom-killer: |^(?:Memory cgroup o|O)ut of memory\b.*: Kill|`+
		`^Task in /\S* killed as a result of limit of /|^oom-kill:constraint=|^memory: usage \d+kB, limit \d+kB, failcnt`),
	on(MachineCheck,
		`^(?:mce: |\{\d+\})?\[Hardware Error\]: (?:Machine check|CPU \d+: Machine Check|Hardware error from)|^SError Interrupt on CPU`),
	on(FilesystemError, `^(?:EXT[234]-fs error|BTRFS:? (?:error|critical)|Aborting journal on|`+
		`XFS \(\S+\): .*(?:[Cc]orruption|Shutting down filesystem|shut down due|I/O [Ee]rror))`),
	on(Warning, `^WARNING: (?:CPU: \d+ PID: \d+ at |at |\S+:\d+ at )|`+
		`^BUG: (?:scheduling while atomic|sleeping function|Bad page|KASAN|KFENCE|workqueue lockup)`),
}

// panics give the cause in a panic's message. Oops stands for whichever oops came before.
var panics = []pattern{
	on(Oops, `Fatal exception|^Attempted to kill the idle task|^Aiee, killing interrupt handler`),
	on(SoftLockup, `^softlockup`),
	on(HardLockup, `(?i)hard LOCKUP`),
	on(HungTask, `^hung_task`),
	on(RCUStall, `^RCU Stall`),
	on(OutOfMemory, `(?i)^out of memory|deadlocked on memory`),
	on(MachineCheck, `(?i)machine ?check|^Fatal hardware error|SError|\bMCE\b|\bMCA\b|^Timeout: Not all CPUs`),
	on(FilesystemError, `^(?:EXT[234]-fs|BTRFS|XFS|F2FS)`),
	on(Warning, `panic_on_warn|warned too often|scheduling while atomic`),
	on(StackOverflow, `stack overflow|corrupted stack end|^Machine halted`),
	on(StackCorruption, `^stack-protector`),
	on(InitDied, `^Attempted to kill init|^No (?:working )?init found|^Requested init`),
	on(NoRoot, `^VFS: Unable to mount root`),
	on(NMI, `\bNMI\b`),
	on(SysRq, `^sysrq triggered crash`),
}

func match(patterns []pattern, text string) (cause Cause, task string) {
	for _, p := range patterns {
		if m := p.FindStringSubmatch(text); m != nil {
			return p.cause, strings.Join(m[1:], "")
		}
	}
	return "", ""
}

// troubleWords has a word of each heading, fault and panic line. Nearly every line of a log is ordinary, and to look
// for these costs a tenth of matching it.
var troubleWords = []string{
	"BUG", "[#", "nable to handle", "NULL", "stack space", "PANIC", "panic", "LOCKUP", "INFO:", "WARNING:",
	"oom-", "memory", "Task in", "Memory failure", "EDAC", "rror", "Aborting", "XFS", "BTRFS",
	"NVRM", "SXid", "GPU", "timeout", "timing out", "nvme ", "frozen", "table full",
}

func mayBeTrouble(text string) bool {
	return slices.ContainsFunc(troubleWords, func(word string) bool { return strings.Contains(text, word) })
}

// BeginsOops reports whether a line without prefixes is the heading of an oops.
func BeginsOops(text string) bool {
	// Every such heading contains one of these, so most lines skip the regular expressions.
	if !strings.Contains(text, "[#") && !strings.Contains(text, "BUG") && !strings.Contains(text, "nable to handle") {
		return false
	}
	cause, _ := match(headings, text)
	return cause.IsOops()
}
