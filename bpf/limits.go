package bpf

import (
	"errors"
	"fmt"
	"maps"
	"math/bits"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"
	"github.com/cilium/ebpf/features"
	"github.com/cilium/ebpf/link"
	"github.com/cilium/ebpf/rlimit"
	"golang.org/x/sys/unix"
)

// HitKind is a kind of limit. src/limits.c says which fields of a Hit each one fills.
type HitKind uint32

// The kinds. HitCrash is no limit, but the place of the last fault.
const (
	HitNoSpace      = HitKind(limitsHitKindHIT_NO_SPACE)
	HitQuota        = HitKind(limitsHitKindHIT_QUOTA)
	HitReadOnly     = HitKind(limitsHitKindHIT_READ_ONLY)
	HitOpenFiles    = HitKind(limitsHitKindHIT_OPEN_FILES)
	HitProcesses    = HitKind(limitsHitKindHIT_PROCESSES)
	HitFileSize     = HitKind(limitsHitKindHIT_FILE_SIZE)
	HitCPUTime      = HitKind(limitsHitKindHIT_CPU_TIME)
	HitStack        = HitKind(limitsHitKindHIT_STACK)
	HitAddressSpace = HitKind(limitsHitKindHIT_ADDRESS_SPACE)
	HitSeccomp      = HitKind(limitsHitKindHIT_SECCOMP)
	HitArchitecture = HitKind(limitsHitKindHIT_ARCHITECTURE)
	HitInterpreter  = HitKind(limitsHitKindHIT_INTERPRETER)
	HitFormat       = HitKind(limitsHitKindHIT_FORMAT)
	HitCrash        = HitKind(limitsHitKindHIT_CRASH)

	HitUserProcesses    = HitKind(limitsHitKindHIT_USER_PROCESSES)
	HitLockedMemory     = HitKind(limitsHitKindHIT_LOCKED_MEMORY)
	HitInotifyInstances = HitKind(limitsHitKindHIT_INOTIFY_INSTANCES)
	HitInotifyWatches   = HitKind(limitsHitKindHIT_INOTIFY_WATCHES)
	HitPortInUse        = HitKind(limitsHitKindHIT_PORT_IN_USE)
)

// Hit is the last time that a container ran into one kind of limit. Its time is on CLOCK_MONOTONIC.
type Hit struct {
	Kind            HitKind
	Time            time.Duration
	Process         Process
	Amount, Subject uint64
	Device          uint64 // as stat gives it
	Generation      uint32
	Name, Detail    string
}

// drivers has a file that exists once a program's hook does, for the hooks that may be in a module.
var drivers = map[string]string{
	"ext4_full":      "/sys/fs/ext4",
	"xfs_full":       "/sys/fs/xfs",
	"new_connection": "/sys/module/nf_conntrack",
	"table_full":     "/sys/module/nf_conntrack",
}

// newKernelsOnly is the program whose work another one does on a kernel without its hook.
const newKernelsOnly = "elf_loader"

// Limits notes the limits that containers run into.
type Limits struct {
	loaded *ebpf.Collection
	// waiting has the section of each program that is yet to be attached, by its name.
	waiting  map[string]string
	missing  []string
	attached closers
}

// WatchLimits loads the programs. They note nothing before SetPodParents and Attach.
func WatchLimits() (*Limits, error) {
	spec, err := loadLimits()
	if err != nil {
		return nil, err
	}
	l := &Limits{waiting: map[string]string{}}
	if features.HaveProgramHelper(ebpf.RawTracepoint, asm.FnFindVma) != nil {
		delete(spec.Programs, "crash_site")
		l.missing = append(l.missing, "crash_site")
	}
	for name, program := range spec.Programs {
		l.waiting[name] = program.SectionName
	}
	if err := spec.Variables["page_shift"].Set(uint64(bits.TrailingZeros(uint(os.Getpagesize())))); err != nil {
		return nil, err
	}
	err = withKernelTypes(func(types *btf.Spec) error {
		if err := rlimit.RemoveMemlock(); err != nil {
			return err
		}
		l.loaded, err = ebpf.NewCollectionWithOptions(spec, ebpf.CollectionOptions{Programs: ebpf.ProgramOptions{KernelTypes: types}})
		return wrapLoadError(err)
	})
	if err != nil {
		return nil, err
	}
	return l, nil
}

// Attach attaches each program whose hook has appeared since the last call. It returns the names of all for which this
// kernel has no hook. After an error, another call tries again.
func (l *Limits) Attach() (missing []string, failures error) {
	for _, name := range slices.Sorted(maps.Keys(l.waiting)) {
		if driver, modular := drivers[name]; modular && unix.Access(driver, unix.F_OK) != nil {
			continue
		}
		err := l.attach(l.waiting[name], l.loaded.Programs[name])
		switch {
		case errors.Is(err, ErrUnsupported), errors.Is(err, os.ErrNotExist):
			if name != newKernelsOnly {
				l.missing = append(l.missing, name)
			}
		case err != nil:
			failures = errors.Join(failures, err)
			continue
		}
		delete(l.waiting, name)
	}
	return l.missing, failures
}

func (l *Limits) attach(section string, program *ebpf.Program) error {
	kind, hook, _ := strings.Cut(section, "/")
	switch kind {
	case "raw_tp":
		return l.attached.attach(hook, program)
	case "kprobe":
		return l.attached.probe(program, hook, hook+".isra.0", hook+".constprop.0")
	}
	attached, err := link.Kretprobe(hook, program, nil)
	if errors.Is(err, ebpf.ErrNotSupported) {
		return ErrUnsupported
	} else if err != nil {
		return fmt.Errorf("attach a return probe to %s: %w", hook, err)
	}
	l.attached = append(l.attached, attached)
	return nil
}

// SetPodParents is as for Exits.
func (l *Limits) SetPodParents(ids [3]uint64) error {
	return l.loaded.Variables["pod_parents"].Set(ids)
}

// Hit looks up a container's note of one kind.
func (l *Limits) Hit(cgroupID uint64, kind HitKind) (Hit, bool) {
	var raw limitsHit
	if l.loaded.Maps["hits"].Lookup(limitsHitKey{CgroupId: cgroupID, Kind: limitsHitKind(kind)}, &raw) != nil {
		return Hit{}, false
	}
	const minorBits = 20 // in the kernel's own form of a device's number
	return Hit{
		Kind:       kind,
		Time:       time.Duration(raw.TimeNs),
		Process:    process(raw.Process.Pid, raw.Process.Name),
		Amount:     raw.Amount,
		Subject:    raw.Subject,
		Device:     unix.Mkdev(raw.Device>>minorBits, raw.Device&(1<<minorBits-1)),
		Generation: raw.Generation,
		Name:       unix.ByteSliceToString(raw.Name[:]),
		Detail:     unix.ByteSliceToString(raw.Detail[:]),
	}, true
}

// LastDrop is when a full conntrack table last dropped a packet from an address, on CLOCK_MONOTONIC.
func (l *Limits) LastDrop(source netip.Addr) (time.Duration, bool) {
	var key limitsAddress
	var at uint64
	copy(key.Bytes[:], source.AsSlice())
	err := l.loaded.Maps["dropped"].Lookup(key, &at)
	return time.Duration(at), err == nil
}

// Close detaches the programs.
func (l *Limits) Close() error {
	defer l.loaded.Close()
	return l.attached.close()
}
