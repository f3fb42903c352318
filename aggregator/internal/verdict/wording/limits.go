package wording

import (
	"strings"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/text"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// limitHit says what a process did. It goes on from the process's name.
func limitHit(hit *epitaphv1.LimitHit) words {
	limit, subject := hit.GetLimit(), hit.GetSubject()
	size := text.Bytes(limit)
	switch hit.GetKind() {
	case api.LimitNoSpace:
		return full(hit)
	case api.LimitQuota:
		return says("ran into a quota on %s", mountName(hit.GetMount())).advises("Write less there, or have the quota raised.")
	case api.LimitReadOnly:
		if subject == "/" {
			return says("tried to write to the read-only root filesystem")
		}
		return says(`tried to write to the read-only mount "%s"`, subject)
	case api.LimitOpenFiles:
		return says("failed while at its limit of %d open files", limit).
			advises("Close the files or sockets that it leaks, or raise `ulimit -n` from %d.", limit)
	case api.LimitProcesses:
		if limit == 0 {
			return says("was refused a fork at the node's limit on processes").advises("Find the pod that starts them, and set the kubelet's podPidsLimit.")
		}
		return says("was refused a fork at the limit of %d processes and threads", limit).
			advises("Start fewer, reap zombies with an init such as tini, or have the kubelet's podPidsLimit raised from %d.", limit)
	case api.LimitFileSize:
		return says("reached its limit of %s for a file's size", size).advises("Write smaller files, or raise `ulimit -f` from %s.", size)
	case api.LimitCPUTime:
		return says("reached its limit of %d s of CPU time", limit).advises("Raise `ulimit -t` from %d.", limit)
	case api.LimitStack:
		return says("overflowed its stack of %s", size).advises("Look for endless recursion, or raise `ulimit -s` from %s.", size)
	case api.LimitAddressSpace:
		return says("was refused memory at its limit of %s of address space", size).advises("Raise `ulimit -v` from %s.", size)
	case api.LimitUserProcesses:
		return says("failed while its user had the limit of %d processes and threads", limit).
			advises("Raise `ulimit -u` from %d, or start fewer. It counts every pod on the node with the same runAsUser.", limit)
	case api.LimitLockedMemory:
		return says("could not lock memory, with a limit of %s", size).advises("Add the capability IPC_LOCK, or raise `ulimit -l` from %s.", size)
	case api.LimitInotifyInstances:
		return says(`was refused an inotify instance ("too many open files") at its user's limit of %d`, limit).
			advises("Have the node's fs.inotify.max_user_instances raised. Every pod there with the same user ID shares it; `ulimit -n` does not help.")
	case api.LimitInotifyWatches:
		return says(`was refused an inotify watch ("no space left") at its user's limit of %d`, limit).
			advises("Watch fewer files, or have the node's fs.inotify.max_user_watches raised. Every pod there with the same user ID shares it.")
	case api.LimitPortInUse:
		return says("found port %s already in use", subject).advises("%s", loggedErrors[api.ClassAddressInUse].advice)
	case api.LimitSeccomp:
		return says("was stopped by seccomp for the system call %s", subject).advises("Allow %s in the seccomp profile, or avoid that call.", subject)
	}
	w := failedExec(hit)
	w.sentence = "found that " + w.sentence
	return w
}

func failedExec(hit *epitaphv1.LimitHit) words {
	program, needs := hit.GetSubject(), hit.GetNeeds()
	switch hit.GetKind() {
	case api.LimitArchitecture:
		return says("%s is built for the architecture %s, and the node is %s", program, needs, hit.GetHas()).
			advises("Build the image for %s too, or select nodes with kubernetes.io/arch=%s.", hit.GetHas(), needs)
	case api.LimitInterpreter:
		w := says(`%s needs the interpreter "%s", which is missing or cannot run`, program, needs)
		if strings.HasSuffix(needs, `\x0d`) {
			return w.advises("The script has Windows line ends. Convert them.")
		}
		return w.advises("Add %s to the image, or build the program for this image.", needs)
	}
	return says(`%s is neither a program nor a script that begins with "#!"`, program).advises("Begin the script with a line such as #!/bin/sh.")
}

func full(hit *epitaphv1.LimitHit) words {
	size := text.Bytes(hit.GetLimit())
	w := says("ran out of space on %s%s", mountName(hit.GetMount()), when(hit.GetLimit() > 0, ", which has "+size))
	larger := "more room"
	if hit.GetLimit() > 0 {
		larger = "more than " + size
	}
	switch hit.GetMount().GetKind() {
	case api.MountShm:
		return w.advises("Give /dev/shm %s: mount an emptyDir with medium: Memory and a sizeLimit there. It counts as memory.", larger)
	case api.MountEmptyDir:
		return w.advises("Write less there, or give it %s with its sizeLimit and the memory limit.", larger)
	case api.MountNode:
		return w.advises("Retry it, and see what filled the node: kubectl epitaph disk")
	}
	return w.advises("Write less there, or give it %s.", larger)
}

func noInodes(hit *epitaphv1.LimitHit) words {
	return says("All %d inodes of %s were in use.", hit.GetLimit(), mountName(hit.GetMount())).
		advises("Keep fewer files there, or give it a filesystem with more inodes. Free bytes do not help.")
}

func mountName(m *epitaphv1.Mount) string {
	switch {
	case m == nil:
		return "a filesystem"
	case m.GetKind() == api.MountShm:
		return "/dev/shm"
	case m.GetKind() == api.MountNode:
		return "the node's filesystem at " + m.GetName()
	}
	return m.GetKind() + ` "` + m.GetName() + `"`
}
