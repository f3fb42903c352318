//go:build lab

package lab

import (
	"bytes"
	"debug/elf"
	"slices"
	"testing"
)

// FaultyModule puts a module on a guest that makes a real oops. It is the guest's own dummy.ko under another name of five
// letters, with an invalid instruction at the start of a function. Load it with: busybox insmod /NAME.ko.gz
func FaultyModule(t *testing.T, node, name, function string) {
	t.Helper()
	module := []byte(SSH(t, node, `f=$(modinfo -n dummy); case $f in *.xz) busybox xzcat $f ;; *) cat $f ;; esac`))
	file, err := elf.NewFile(bytes.NewReader(module))
	Check(t, err)
	symbols, err := file.Symbols()
	Check(t, err)
	start := symbols[slices.IndexFunc(symbols, func(s elf.Symbol) bool { return s.Name == function })]
	code := module[file.Sections[start.Section].Offset+start.Value:]
	copy(code[bytes.IndexByte(code, 0xe8)+5:], "\x0f\x0b") // ud2, after the call that ftrace rewrites
	// Without its marker, the signature is not checked.
	module = bytes.TrimSuffix(module, []byte("~Module signature appended~\n"))
	module = bytes.ReplaceAll(module, []byte("dummy\x00"), []byte(name+"\x00"))
	// Compressed, it is loaded from memory. An oops in a load from a file breaks every later load on Linux 6.12.
	_, err = Try(bytes.NewReader(module), Repo+"/scripts/lab", "ssh", node, "gzip -1 > /"+name+".ko.gz && sync")
	Check(t, err)
}

// LoadCrashKernel is a guest's command. It needs crashkernel=256M in EPITAPH_LAB_CMDLINE.
const LoadCrashKernel = `kexec -c -p /lib/modules/vmlinuz --initrd=/lib/modules/initramfs \
	--append='console=ttyS0 quiet nr_cpus=1 irqpoll reset_devices mitigations=off no_timer_check tsc=reliable cryptomgr.notests'`
