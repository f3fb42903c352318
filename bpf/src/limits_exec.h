// SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause)
// A part of limits.c: programs that exist, but cannot be executed.

#if defined(__TARGET_ARCH_x86)
enum { OWN_MACHINE = 62, OWN_32_BIT_MACHINE = 3 };
#else
enum { OWN_MACHINE = 183, OWN_32_BIT_MACHINE = 183 }; // many arm64 servers run no 32-bit code
#endif

INLINE int note_opened(u64 path)
{
	struct hit *hit = note(HIT_LOADER);
	if (hit)
		read_kernel_string(hit->name, sizeof(hit->name), (void *)path);
	return 0;
}

// An exec opens a script's or a dynamic program's interpreter with this.
SEC("kprobe/open_exec")
int loader(struct pt_regs *regs)
{
	return note_opened(ARGUMENT(regs, 0));
}

// Linux 7.3 opens a dynamic program's with this, in which open_exec is inlined.
SEC("kprobe/bprm_open_interpreter")
int elf_loader(struct pt_regs *regs)
{
	return note_opened(ARGUMENT(regs, 1));
}

INLINE void note_loader(struct linux_binprm *exec)
{
	enum { SAME_EXEC_NS = 1000000000 };
	css *container = container_of(current_task());
	if (!container)
		return;
	struct hit_key key = { id_of(container), HIT_LOADER };
	struct hit *opened = map_lookup(&hits, &key);
	if (!opened || opened->process.pid != current_pid_tgid() >> 32 || monotonic_ns() - opened->time_ns > SAME_EXEC_NS)
		return;
	struct hit *hit = note(HIT_INTERPRETER);
	if (hit) {
		read_kernel_string(hit->name, sizeof(hit->name), READ(exec, filename));
		read_kernel_string(hit->detail, sizeof(hit->detail), opened->name);
	}
}

// Every exec ends here. One that has succeeded has given its new memory to the process, and one that found no file has
// read no header.
SEC("kprobe/free_bprm")
int exec_failed(struct pt_regs *regs)
{
	struct linux_binprm *exec = (struct linux_binprm *)ARGUMENT(regs, 0);
	if (!READ(exec, mm))
		return 0;
	struct {
		u32 magic;
		char rest[14];
		unsigned short machine;
	} header;
	read_kernel(&header, sizeof(header), (char *)exec + OFFSET_OF(struct linux_binprm, buf));
	if (!header.magic)
		return 0;
	bool script = (header.magic & 0xffff) == ('#' | '!' << 8);
	bool elf = header.magic == (0x7f | 'E' << 8 | 'L' << 16 | 'F' << 24);
	if (script || (elf && (header.machine == OWN_MACHINE || header.machine == OWN_32_BIT_MACHINE))) {
		note_loader(exec);
		return 0;
	}
	struct hit *hit = note(elf ? HIT_ARCHITECTURE : HIT_FORMAT);
	if (hit) {
		hit->amount = header.machine;
		read_kernel_string(hit->name, sizeof(hit->name), READ(exec, interp));
	}
	return 0;
}
