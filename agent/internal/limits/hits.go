package limits

import (
	"cmp"
	"debug/elf"
	"fmt"
	"os"
	"path"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/elastic/go-seccomp-bpf/arch"

	"epitaph.dev/epitaph/agent/internal/mounts"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/bpf"
	"epitaph.dev/epitaph/internal/text"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// explainsFor is how long after a hit a failure may be its consequence.
const explainsFor = 10 * time.Second

const maxNameBytes = 128

var kinds = map[bpf.HitKind]string{
	bpf.HitNoSpace:      api.LimitNoSpace,
	bpf.HitQuota:        api.LimitQuota,
	bpf.HitReadOnly:     api.LimitReadOnly,
	bpf.HitOpenFiles:    api.LimitOpenFiles,
	bpf.HitProcesses:    api.LimitProcesses,
	bpf.HitFileSize:     api.LimitFileSize,
	bpf.HitCPUTime:      api.LimitCPUTime,
	bpf.HitStack:        api.LimitStack,
	bpf.HitAddressSpace: api.LimitAddressSpace,
	bpf.HitSeccomp:      api.LimitSeccomp,
	bpf.HitArchitecture: api.LimitArchitecture,
	bpf.HitInterpreter:  api.LimitInterpreter,
	bpf.HitFormat:       api.LimitFormat,

	bpf.HitUserProcesses:    api.LimitUserProcesses,
	bpf.HitLockedMemory:     api.LimitLockedMemory,
	bpf.HitInotifyInstances: api.LimitInotifyInstances,
	bpf.HitInotifyWatches:   api.LimitInotifyWatches,
	bpf.HitPortInUse:        api.LimitPortInUse,
}

// Container is what gives a hit its names and figures. The functions are called only where they are needed.
type Container struct {
	Mounts       func() mounts.Table
	ProcessLimit func() int64
	// MountPaths are those of its volumes.
	MountPaths []string
}

// Explain returns the last limit that a container ran into just before its exit, or nil.
func (w *Watcher) Explain(exit bpf.Exit, c Container) *epitaphv1.LimitHit {
	var hits []bpf.Hit
	for kind := range kinds {
		if hit, ok := w.Hit(exit.CgroupID, kind); ok {
			hits = append(hits, hit)
		}
	}
	hit, ok := choose(hits, exit)
	if !ok {
		return nil
	}
	return describe(hit, exit, c)
}

// choose takes a read-only filesystem, locked memory or a port only where there is nothing else. Many programs try those, and do without.
func choose(hits []bpf.Hit, exit bpf.Exit) (chosen bpf.Hit, ok bool) {
	weight := func(hit bpf.Hit) int {
		if hit.Kind == bpf.HitReadOnly || hit.Kind == bpf.HitLockedMemory || hit.Kind == bpf.HitPortInUse {
			return 0
		}
		return 1
	}
	for _, hit := range hits {
		harmless := hit.Kind == bpf.HitReadOnly && isRuntime(hit.Process) ||
			hit.Kind == bpf.HitFormat && !neverStarted(hit, exit) // a shell runs such a file as a script
		if harmless || exit.Time-hit.Time > explainsFor {
			continue
		}
		if !ok || cmp.Or(cmp.Compare(weight(hit), weight(chosen)), cmp.Compare(hit.Time, chosen.Time)) > 0 {
			chosen, ok = hit, true
		}
	}
	return chosen, ok
}

// isRuntime holds for the runtime's own process, until that becomes the container's command.
func isRuntime(p bpf.Process) bool { return strings.HasPrefix(p.Name, "runc:[") || p.Name == "crun" }

// neverStarted holds where the main process failed an exec and, as its name shows, made no other.
func neverStarted(hit bpf.Hit, exit bpf.Exit) bool {
	return hit.Process == exit.Process && isRuntime(hit.Process)
}

func describe(hit bpf.Hit, exit bpf.Exit, c Container) *epitaphv1.LimitHit {
	described := &epitaphv1.LimitHit{
		Kind:               kinds[hit.Kind],
		Process:            text.Escape(hit.Process.Name),
		Main:               hit.Process == exit.Process,
		MillisecondsBefore: max(exit.Time-hit.Time, 0).Milliseconds(),
		Subject:            text.Clean(hit.Name, maxNameBytes),
	}
	switch hit.Kind {
	case bpf.HitNoSpace, bpf.HitQuota:
		table := c.Mounts()
		if mount, ok := table.On(hit.Device); ok {
			described.Mount = &epitaphv1.Mount{Kind: mount.Kind, Name: text.Clean(mount.Name, maxNameBytes)}
			if hit.Kind == bpf.HitNoSpace {
				described.Limit = table.Measure(mount).CapacityBytes
			}
		}
	case bpf.HitReadOnly:
		described.Subject = text.Clean(mountPath(hit.Name, c.MountPaths), maxNameBytes)
	case bpf.HitProcesses:
		described.Limit = c.ProcessLimit()
	case bpf.HitInotifyInstances:
		described.Limit = inotifyLimit("max_user_instances")
	case bpf.HitInotifyWatches:
		described.Limit = inotifyLimit("max_user_watches")
	case bpf.HitPortInUse:
		described.Subject = fmt.Sprint(hit.Amount)
	case bpf.HitSeccomp:
		described.Subject = systemCall(arch.AuditArch(hit.Subject), int(hit.Amount))
	case bpf.HitArchitecture:
		described.Needs = machineName(elf.Machine(hit.Amount))
		described.Has = runtime.GOARCH
	case bpf.HitInterpreter:
		described.Needs = text.Clean(hit.Detail, maxNameBytes)
	case bpf.HitFormat:
	default:
		described.Limit = int64(hit.Amount)
	}
	return described
}

// inotifyLimit is zero where it cannot be read.
func inotifyLimit(name string) int64 {
	content, _ := os.ReadFile("/proc/sys/fs/inotify/" + name)
	limit, _ := strconv.ParseInt(strings.TrimSpace(string(content)), 10, 64)
	return limit
}

// mountPath completes the last name of a mount point, where just one of the container's volumes has it.
func mountPath(name string, paths []string) string {
	var found []string
	for _, p := range paths {
		if path.Base(p) == name {
			found = append(found, p)
		}
	}
	if len(found) == 1 {
		return found[0]
	}
	return cmp.Or(name, "/")
}

func systemCall(audit arch.AuditArch, number int) string {
	for _, known := range []*arch.Info{arch.X86_64, arch.I386, arch.AARCH64, arch.ARM} {
		if name := known.SyscallNumbers[number]; known.ID == audit && name != "" {
			return name
		}
	}
	return fmt.Sprint("number ", number)
}

// machineName gives an architecture as an image's platform names it.
func machineName(machine elf.Machine) string {
	const bigEndianS390 = elf.EM_S390 << 8
	names := map[elf.Machine]string{
		elf.EM_X86_64: "amd64", elf.EM_386: "386", elf.EM_AARCH64: "arm64", elf.EM_ARM: "arm",
		elf.EM_PPC64: "ppc64le", elf.EM_RISCV: "riscv64", bigEndianS390: "s390x",
	}
	return cmp.Or(names[machine], fmt.Sprint("ELF machine ", int(machine)))
}
