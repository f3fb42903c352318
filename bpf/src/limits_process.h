// SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause)
// A part of limits.c: resource limits, the PID limit, seccomp, and where a crash happened.

enum { RLIMIT_CPU = 0, RLIMIT_FSIZE = 1, RLIMIT_STACK = 3, RLIMIT_NPROC = 6, RLIMIT_NOFILE = 7, RLIMIT_MEMLOCK = 8, RLIMIT_AS = 9 };
#define NO_LIMIT (~0ULL)
#define RLIMIT(which) READ(READ(current_task(), signal), rlim[which].rlim_cur)

// The cgroup whose limit has refused a fork tells the readers of this file.
SEC("kprobe/cgroup_file_notify")
int fork_refused(struct pt_regs *regs)
{
	struct kernfs_node *file = READ((struct cgroup_file *)ARGUMENT(regs, 0), kn);
	char name[4];
	read_kernel(name, sizeof(name), READ(file, name));
	if (name[0] == 'p' && name[1] == 'i' && name[2] == 'd' && name[3] == 's')
		note(HIT_PROCESSES);
	return 0;
}

SEC("kprobe/may_expand_vm")
int address_space(struct pt_regs *regs)
{
	u64 limit = RLIMIT(RLIMIT_AS);
	if (limit == NO_LIMIT)
		return 0;
	u64 pages = READ((struct mm_struct *)ARGUMENT(regs, 0), total_vm) + ARGUMENT(regs, 2);
	if (pages > limit >> page_shift)
		note_amount(HIT_ADDRESS_SPACE, limit);
	return 0;
}

// EMFILE calls nothing, and a probe on every open would cost too much. But the kernel gives out the lowest free
// descriptor, so a failing process that still has most of the highest ones open has had them all.
INLINE void check_open_files(struct task_struct *task)
{
	enum { HIGHEST = 8, MOST = 5 };
	struct fdtable *table = READ(READ(task, files), fdt);
	u64 limit = RLIMIT(RLIMIT_NOFILE);
	if (limit < 2 * HIGHEST || READ(table, max_fds) < limit)
		return;
	u64 highest[HIGHEST];
	read_kernel(highest, sizeof(highest), READ(table, fd) + limit - HIGHEST);
	int open = 0;
	for (int i = 0; i < HIGHEST; i++)
		open += highest[i] != 0;
	if (open >= MOST)
		note_amount(HIT_OPEN_FILES, limit);
}

// Likewise for a fork that this limit refuses. It does not bind root, and the count is here since Linux 6.1.
INLINE void check_user_processes(struct task_struct *task)
{
	if (!FIELD_EXISTS(struct ucounts, rlimit))
		return;
	u64 limit = RLIMIT(RLIMIT_NPROC);
	struct cred *user = READ(task, real_cred);
	u32 uid = 0;
	read_kernel(&uid, sizeof(uid), &user->uid);
	if (uid && limit && READ(READ(user, ucounts), rlimit[0].counter) >= limit)
		note_amount(HIT_USER_PROCESSES, limit);
}

SEC("raw_tp/sched_process_exit")
int failed_exit(struct tracepoint_args *ctx)
{
	struct task_struct *task = (struct task_struct *)ctx->args[0];
	if (READ(task, exit_code)) {
		check_open_files(task);
		check_user_processes(task);
	}
	return 0;
}

enum { EPERM = 1, ENOMEM = 12, EMFILE = 24, ENOSPC = 28 };

// The same error stands for a process that has no descriptor left.
SEC("kretprobe/do_inotify_init")
int inotify_instances(struct pt_regs *regs)
{
	if ((s32)RESULT(regs) == -EMFILE && READ(READ(current_task(), files), next_fd) < RLIMIT(RLIMIT_NOFILE))
		note(HIT_INOTIFY_INSTANCES);
	return 0;
}

SEC("kretprobe/sys_inotify_add_watch")
int inotify_watches(struct pt_regs *regs)
{
	if ((s32)RESULT(regs) == -ENOSPC)
		note(HIT_INOTIFY_WATCHES);
	return 0;
}

INLINE int check_locking(s32 result)
{
	if ((result == -ENOMEM || result == -EPERM) && RLIMIT(RLIMIT_MEMLOCK) != NO_LIMIT)
		note_amount(HIT_LOCKED_MEMORY, RLIMIT(RLIMIT_MEMLOCK));
	return 0;
}

SEC("kretprobe/sys_mlock")
int lock_memory(struct pt_regs *regs)
{
	return check_locking(RESULT(regs));
}

SEC("kretprobe/sys_mlockall")
int lock_all_memory(struct pt_regs *regs)
{
	return check_locking(RESULT(regs));
}

// The stack grows down from the environment. A large frame can reach well beyond the limit.
INLINE void check_stack(u64 address)
{
	enum { ABOVE_ENVIRONMENT = 8 << 10, LARGE_FRAME = 1 << 20 };
	u64 limit = RLIMIT(RLIMIT_STACK);
	u64 top = READ(READ(current_task(), mm), env_end);
	u64 depth = top - address;
	if (limit != NO_LIMIT && address < top && depth + ABOVE_ENVIRONMENT > limit && depth < limit + LARGE_FRAME)
		note_amount(HIT_STACK, limit);
}

// The hard limit on CPU time sends SIGKILL, as the OOM killer does.
INLINE void check_cpu_time(void)
{
	const u64 second = 1000000000;
	struct signal_struct *shared = READ(current_task(), signal);
	u64 limit = READ(shared, rlim[RLIMIT_CPU].rlim_max);
	u64 used = READ(shared, cputimer.cputime_atomic.utime.counter) + READ(shared, cputimer.cputime_atomic.stime.counter);
	if (used / second >= limit)
		note_amount(HIT_CPU_TIME, limit);
}

// The kernel sends each of these from the context of the process that has earned it.
SEC("raw_tp/signal_generate")
int limit_signal(struct tracepoint_args *ctx)
{
	u32 signal = ctx->args[0];
	if (signal != SIGSYS && signal != SIGXFSZ && signal != SIGXCPU && signal != SIGSEGV && signal != SIGKILL)
		return 0;
	if (READ((struct task_struct *)ctx->args[2], tgid) != current_pid_tgid() >> 32)
		return 0;
	struct signal_info info = signal_info(ctx);
	if (signal == SIGXFSZ && RLIMIT(RLIMIT_FSIZE) != NO_LIMIT) {
		note_amount(HIT_FILE_SIZE, RLIMIT(RLIMIT_FSIZE));
	} else if (signal == SIGXCPU && info.code == SI_KERNEL && RLIMIT(RLIMIT_CPU) != NO_LIMIT) {
		note_amount(HIT_CPU_TIME, RLIMIT(RLIMIT_CPU));
	} else if (signal == SIGKILL && info.code == SI_KERNEL) {
		check_cpu_time();
	} else if (signal == SIGSEGV && is_fault(&info)) {
		check_stack(info.address);
	} else if (signal == SIGSYS && info.code == SYS_SECCOMP) {
		struct hit *hit = note(HIT_SECCOMP);
		if (hit) {
			hit->amount = info.call;
			hit->subject = info.architecture;
		}
	}
	return 0;
}

static long note_mapping(struct task_struct *task, struct vm_area_struct *mapping, u64 *instruction)
{
	struct file *file = READ(mapping, vm_file);
	if (!file) // code that a JIT compiler has made
		return 0;
	struct hit *hit = note(HIT_CRASH);
	if (!hit)
		return 0;
	struct inode *inode = READ(file, f_inode);
	hit->amount = *instruction - READ(mapping, vm_start) + (READ(mapping, vm_pgoff) << page_shift);
	hit->subject = READ(inode, i_ino);
	hit->generation = READ(inode, i_generation);
	hit->device = READ(READ(inode, i_sb), s_dev);
	read_kernel_string(hit->name, sizeof(hit->name), READ(READ(file, f_path.dentry), d_name.name));
	return 0;
}

// It needs Linux 5.17. An abort is left out, since that always happens in the C library.
SEC("raw_tp/signal_generate")
int crash_site(struct tracepoint_args *ctx)
{
	u32 signal = ctx->args[0];
	if (!is_crash(signal) || signal == SIGSYS || ctx->args[2] != (u64)current_task())
		return 0;
	if (signal_info(ctx).code <= 0)
		return 0;
	struct task_struct *task = typed_current_task();
	u64 instruction = INSTRUCTION(user_registers(task));
	find_mapping(task, instruction, note_mapping, &instruction, 0);
	return 0;
}
