package verdict

import (
	"cmp"
	"fmt"
	"strings"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/text"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

func (r run) limitHit() *api.LimitHit {
	hit := r.exit.GetFacts().GetLimit()
	if hit == nil {
		return nil
	}
	return &api.LimitHit{
		Kind:               api.LimitKind(hit.GetKind()),
		Process:            hit.GetProcess(),
		Main:               hit.GetMain(),
		MillisecondsBefore: hit.GetMillisecondsBefore(),
		Limit:              hit.GetLimit(),
		Mount:              mountOf(hit.GetMount()),
		Subject:            hit.GetSubject(),
		Needs:              hit.GetNeeds(),
		Has:                hit.GetHas(),
	}
}

func mountOf(m *epitaphv1.Mount) *api.Mount {
	if m == nil {
		return nil
	}
	return &api.Mount{Kind: m.GetKind(), Name: m.GetName(), UsedBytes: m.GetUsedBytes()}
}

// notExecuted finds a command that the kernel refused. The runtime has reported the start by then, so the status shows
// an ordinary exit.
func (r run) notExecuted() (Verdict, bool) {
	hit := r.limitHit()
	stillRuntime := hit != nil && hit.Main && (strings.HasPrefix(hit.Process, "runc:[") || hit.Process == "crun")
	if !stillRuntime || execFailure(hit) == "" {
		return Verdict{}, false
	}
	v := r.verdict(api.StartError, "kernel", "could not be started: %s.", execFailure(hit))
	v.Facts.Limit = hit
	_, advice := describeHit(hit)
	v.advise("%s", advice)
	return v, true
}

// execFailure is empty for a hit of another kind.
func execFailure(hit *api.LimitHit) string {
	switch hit.Kind {
	case api.LimitArchitecture:
		return fmt.Sprintf("%s is built for the architecture %s, and the node is %s", hit.Subject, hit.Needs, hit.Has)
	case api.LimitInterpreter:
		return fmt.Sprintf(`%s needs the interpreter "%s", which is missing or cannot run`, hit.Subject, hit.Needs)
	case api.LimitFormat:
		return hit.Subject + ` is neither a program nor a script that begins with "#!"`
	default:
		return ""
	}
}

// addLimitHit states what the kernel saw. Only the program knows whether it gave up for that reason.
func (r run) addLimitHit(v *Verdict) {
	hit := r.limitHit()
	if hit == nil {
		return
	}
	what, advice := describeHit(hit)
	if what == "" { // from a newer agent
		return
	}
	if hit.Kind == api.LimitCPUTime && v.Code == api.Unknown && r.stop() == nil {
		*v = r.verdict(api.ApplicationError, "kernel", "was killed by the kernel, and ended with code %d.", r.code())
	}
	v.Facts.Limit = hit
	v.add(`Process "%s" %s, %s the end.`, hit.Process, what, before(hit.MillisecondsBefore))
	v.advise("%s", advice)
	nodesDisk := hit.Kind == api.LimitNoSpace && hit.Mount != nil && hit.Mount.Kind == api.MountNode
	if nodesDisk || hit.Kind == api.LimitProcesses && hit.Limit == 0 { // another pod may have used it up
		v.setFault(api.FaultUnknown)
	}
}

// describeHit returns what a process did, and the advice.
func describeHit(hit *api.LimitHit) (what, advice string) {
	size := text.Bytes(hit.Limit)
	switch hit.Kind {
	case api.LimitNoSpace:
		return describeFull(hit)
	case api.LimitQuota:
		return "ran into a quota on " + mountName(hit.Mount), "Write less there, or have the quota raised."
	case api.LimitReadOnly:
		if hit.Subject == "/" {
			return "tried to write to the read-only root filesystem", "If it needs that write, mount an emptyDir where it writes, such as /tmp."
		}
		return fmt.Sprintf(`tried to write to the read-only mount "%s"`, hit.Subject),
			"If it needs that write, send it to an emptyDir. A ConfigMap or a Secret is always read-only."
	case api.LimitOpenFiles:
		return fmt.Sprintf("failed while at its limit of %d open files", hit.Limit),
			fmt.Sprintf("Close the files or sockets that it leaks, or raise `ulimit -n` from %d.", hit.Limit)
	case api.LimitProcesses:
		if hit.Limit == 0 {
			return "was refused a fork at the node's limit on processes", "Find the pod that starts them, and set the kubelet's podPidsLimit."
		}
		return fmt.Sprintf("was refused a fork at the limit of %d processes and threads", hit.Limit),
			fmt.Sprintf("Start fewer, reap zombies with an init such as tini, or have the kubelet's podPidsLimit raised from %d.", hit.Limit)
	case api.LimitFileSize:
		return "reached its limit of " + size + " for a file's size", "Write smaller files, or raise `ulimit -f` from " + size + "."
	case api.LimitCPUTime:
		return fmt.Sprintf("reached its limit of %d s of CPU time", hit.Limit), fmt.Sprintf("Raise `ulimit -t` from %d.", hit.Limit)
	case api.LimitStack:
		return "overflowed its stack of " + size, "Look for endless recursion, or raise `ulimit -s` from " + size + "."
	case api.LimitAddressSpace:
		return "was refused memory at its limit of " + size + " of address space", "Raise `ulimit -v` from " + size + "."
	case api.LimitSeccomp:
		return "was stopped by seccomp for the system call " + hit.Subject, "Allow " + hit.Subject + " in the seccomp profile, or avoid that call."
	case api.LimitArchitecture:
		advice = fmt.Sprintf("Build the image for %s too, or select nodes with kubernetes.io/arch=%s.", hit.Has, hit.Needs)
	case api.LimitInterpreter:
		advice = "Add " + hit.Needs + " to the image, or build the program for this image."
		if strings.HasSuffix(hit.Needs, `\x0d`) {
			advice = "The script has Windows line ends. Convert them."
		}
	case api.LimitFormat:
		advice = "Begin the script with a line such as #!/bin/sh."
	default:
		return "", ""
	}
	return "found that " + execFailure(hit), advice
}

func describeFull(hit *api.LimitHit) (what, advice string) {
	what = "ran out of space on " + mountName(hit.Mount)
	larger := "more room"
	if hit.Limit > 0 {
		what += ", which has " + text.Bytes(hit.Limit)
		larger = "more than " + text.Bytes(hit.Limit)
	}
	switch cmp.Or(hit.Mount, &api.Mount{}).Kind {
	case api.MountShm:
		return what, "Give /dev/shm " + larger + ": mount an emptyDir with medium: Memory and a sizeLimit there. It counts as memory."
	case api.MountEmptyDir:
		return what, "Write less there, or give it " + larger + " with its sizeLimit and the memory limit."
	case api.MountNode:
		return what, "Retry it, and see what filled the node: kubectl epitaph disk"
	}
	return what, "Write less there, or give it " + larger + "."
}

func mountName(m *api.Mount) string {
	switch {
	case m == nil:
		return "a filesystem"
	case m.Kind == api.MountShm:
		return "/dev/shm"
	case m.Kind == api.MountNode:
		return "the node's filesystem at " + m.Name
	}
	return m.Kind + ` "` + m.Name + `"`
}
