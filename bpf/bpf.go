// Package bpf loads Epitaph's eBPF programs and gives their output Go types. It serves the agent, and is no stable API.
//
// The programs use raw tracepoints and kprobes, so they need BTF and Linux 5.8, but not fentry.
package bpf

import (
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"
	"github.com/cilium/ebpf/link"
	"github.com/cilium/ebpf/rlimit"
)

// ErrUnsupported wraps the errors that mean that this kernel lacks something, as against a failure.
var ErrUnsupported = errors.ErrUnsupported

// kernelTypesMu is held while the kernel's BTF is in memory.
var kernelTypesMu sync.Mutex

// withKernelTypes serves one caller at a time, and frees the BTF afterwards. It is several times the rest of the agent's
// heap, and the Go runtime never frees its bookkeeping for the largest heap that it has had.
func withKernelTypes(use func(*btf.Spec) error) error {
	kernelTypesMu.Lock()
	defer kernelTypesMu.Unlock()
	defer debug.FreeOSMemory()
	types, err := btf.LoadKernelSpec()
	if err != nil {
		return fmt.Errorf("the kernel has no usable BTF (CONFIG_DEBUG_INFO_BTF): %w: %w", ErrUnsupported, err)
	}
	return use(types)
}

// load puts programs into the kernel, with one of bpf2go's loaders.
func load(objects io.Closer, loader func(any, *ebpf.CollectionOptions) error) error {
	return withKernelTypes(func(types *btf.Spec) error {
		if err := rlimit.RemoveMemlock(); err != nil {
			return err
		}
		options := &ebpf.CollectionOptions{Programs: ebpf.ProgramOptions{KernelTypes: types}}
		err := loader(objects, options)
		return wrapLoadError(err)
	})
}

// ErrLockdown is a kind of ErrUnsupported.
var ErrLockdown = fmt.Errorf("the kernel's lockdown (confidentiality) forbids kprobes and reading its memory: %w", ErrUnsupported)

// lockedDown tests for the helper that lockdown withholds. The mode itself is in securityfs, which a container lacks.
func lockedDown() bool { return mayCall(asm.FnKtimeGetNs) && !mayCall(asm.FnProbeReadKernel) }

// mayCall loads a program that calls the helper, with the arguments for reading memory. cilium/ebpf's own feature probe
// parses the verifier's messages, which differ between kernels.
func mayCall(helper asm.BuiltinFunc) bool {
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Type:    ebpf.Kprobe,
		License: "Dual BSD/GPL",
		Instructions: asm.Instructions{
			asm.Mov.Reg(asm.R1, asm.RFP),
			asm.Add.Imm(asm.R1, -8),
			asm.Mov.Imm(asm.R2, 8),
			asm.Mov.Imm(asm.R3, 0),
			helper.Call(),
			asm.Return(),
		},
	})
	if err != nil {
		return false
	}
	return program.Close() == nil
}

// wrapLoadError marks a loader's error as lockdown or as unsupported, where it is. It returns nil for nil.
func wrapLoadError(err error) error {
	switch {
	case err == nil:
		return nil
	case lockedDown():
		return ErrLockdown
	case errors.Is(err, ebpf.ErrNotSupported):
		return fmt.Errorf("load eBPF programs: %w: %w", ErrUnsupported, err)
	}
	return fmt.Errorf("load eBPF programs: %w", err)
}

// closers are closed in reverse order.
type closers []io.Closer

func (c *closers) attach(tracepoint string, program *ebpf.Program) error {
	attached, err := link.AttachRawTracepoint(link.RawTracepointOptions{Name: tracepoint, Program: program})
	if err != nil {
		return fmt.Errorf("attach to the tracepoint %s: %w", tracepoint, err)
	}
	*c = append(*c, attached)
	return nil
}

// probe attaches a kprobe to a function that kernels name differently. It uses the first name that works.
func (c *closers) probe(program *ebpf.Program, names ...string) (err error) {
	for _, name := range names {
		var attached link.Link
		attached, err = link.Kprobe(name, program, nil)
		if err == nil {
			*c = append(*c, attached)
			return nil
		}
	}
	if errors.Is(err, os.ErrPermission) && lockedDown() {
		return ErrLockdown
	}
	if errors.Is(err, os.ErrNotExist) || errors.Is(err, ebpf.ErrNotSupported) {
		err = fmt.Errorf("%w: %w", ErrUnsupported, err)
	}
	return fmt.Errorf("attach a kprobe to %s: %w", names[0], err)
}

func (c *closers) close() error {
	var err error
	for i := len(*c) - 1; i >= 0; i-- {
		err = errors.Join(err, (*c)[i].Close())
	}
	*c = nil
	return err
}
