// SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause)
// Reports the exit of each container's main process, with what the kernel knows of its cause.
//
// The only other event is the OOM kill of a process whose container lives on. Signals and the violent deaths of
// other processes are noted, in one preallocated map, for the exit to pick up. So a pod that forks in a loop costs no
// events and no memory.
#include "containers.h"
#include "signals.h"

#define SIGNAL_GROUP_EXIT 4
#define MAX_ANCESTORS 16

enum origin { ORIGIN_NONE, ORIGIN_KERNEL, ORIGIN_CONTAINER, ORIGIN_POD, ORIGIN_OUTSIDE };
enum oom_scope { OOM_NONE, OOM_UNKNOWN, OOM_CONTAINER, OOM_POD, OOM_NODE };

// A signal, or a child's death by one.
struct note {
	u64 time_ns;
	u64 fault_address;
	u64 oom_limit_pages;
	u64 oom_used_pages; // by the container
	u32 signal;
	enum origin origin;
	enum oom_scope oom_scope;
	struct process sender;
	struct process oom_victim;
	struct process child;
	bool ignored; // the target had no handler, and the kernel dropped the signal
	bool oom_of_exec; // the victim does not descend from the main process
};

struct exit_event {
	u64 time_ns;
	u64 start_ns;
	u64 cgroup_id;
	unsigned short wait_status;
	bool is_child;
	struct process process;
	struct process parent;
	struct note fatal; // the signal that ended it
	struct note stop; // the last other signal from outside the container
	struct note child; // a child that died of signal N, where the exit code is 128 + N
	struct note oom; // the last child that the OOM killer took
	struct note crash; // the last child that crashed
	unsigned char pod_cgroup[160];
	unsigned char container_cgroup[128];
};
const struct exit_event *const exported_type __attribute__((used));

enum note_kind { NOTE_SIGNAL, NOTE_STOP, NOTE_CHILD };

// In place of a signal, for NOTE_CHILD.
enum { LAST_OOM = 0, LAST_CRASH = 255 };

// The start time keeps a note from passing to a later process with the same id.
struct note_key {
	u64 subject; // a process's start time; for NOTE_CHILD, the container's cgroup id
	u32 pid;
	u32 kind_and_signal;
};

struct {
	MAP_NUMBER(type, MAP_LRU_HASH);
	MAP_NUMBER(max_entries, 4096);
	MAP_TYPE(key, struct note_key);
	MAP_TYPE(value, struct note);
} notes SEC(".maps");

struct {
	MAP_NUMBER(type, MAP_RINGBUF);
	MAP_NUMBER(max_entries, 256 << 10); // about 280 exits
} events SEC(".maps");

volatile u64 lost_events;

// The OOM kill under way. The kernel's oom_lock allows one at a time.
static volatile struct {
	u64 killer;
	struct oom_control *control;
} oom;

// Tells the main process from its descendants, and from what `kubectl exec` and probes start beside it.
INLINE bool is_main(struct task_struct *leader, css *container)
{
	struct task_struct *parent = READ(leader, real_parent);
	if (container_of(parent) == container)
		return false;

	struct pid *pid = READ(leader, thread_pid);
	u64 level = READ(pid, level);
	struct upid own;
	read_kernel(&own, sizeof(own), (char *)pid + OFFSET_OF(struct pid, numbers) + sizeof(own) * level);
	if (own.nr == 1)
		return true;
	struct task_struct *init = READ(own.ns, child_reaper);
	if (container_of(init) == container)
		return false;

	// The PID namespace is the pod's or the host's. The main process is then no orphan of the sandbox, leads a
	// session, which the runtime's helpers do not, and is the oldest in its cgroup, whose list is in order of arrival.
	if (level > 0 && READ(parent, tgid) == READ(init, tgid))
		return false;
	struct signal_struct *signal = READ(leader, signal);
	struct pid *session;
	read_kernel(&session, sizeof(session),
		    (char *)signal + OFFSET_OF(struct signal_struct, pids) + sizeof(session) * ENUM_VALUE(enum pid_type, PIDTYPE_SID));
	if (session != pid)
		return false;
	struct css_set *set = READ(leader, cgroups);
	char *first = (char *)READ(set, tasks.next);
	if (first == (char *)set + OFFSET_OF(struct css_set, tasks))
		return true;
	struct task_struct *oldest = (struct task_struct *)(first - OFFSET_OF(struct task_struct, cg_list));
	oldest = READ(oldest, group_leader);
	return READ(oldest, start_time) >= READ(leader, start_time);
}

INLINE struct note_key process_key(struct task_struct *leader, enum note_kind kind, u32 signal)
{
	return (struct note_key){ READ(leader, start_time), READ(leader, tgid), kind << 8 | signal };
}

INLINE struct note_key child_key(css *container, u32 signal)
{
	return (struct note_key){ id_of(container), 0, NOTE_CHILD << 8 | signal };
}

INLINE void recall(struct note *to, struct note_key key)
{
	struct note *note = map_lookup(&notes, &key);
	if (note)
		*to = *note;
}

SEC("kprobe/oom_kill_process")
int oom_begin(struct pt_regs *regs)
{
	oom.control = (struct oom_control *)ARGUMENT(regs, 0);
	oom.killer = current_pid_tgid();
	return 0;
}

SEC("kretprobe/oom_kill_process")
int oom_end(struct pt_regs *regs)
{
	oom.killer = 0;
	return 0;
}

// Whether a process of this container belongs to an exec, a probe or a hook.
INLINE bool is_of_exec(struct task_struct *task, css *container)
{
	if (container_of(task) != container)
		return false;
	task = READ(task, group_leader);
	for (int i = 0; i < MAX_ANCESTORS; i++) {
		struct task_struct *parent = READ(task, real_parent);
		if (memory_css(parent) != memory_css(task))
			return container_of(parent) != container && !is_main(task, container);
		task = READ(parent, group_leader);
	}
	return false;
}

INLINE void describe_oom(struct note *note, css *container)
{
	struct oom_control *control = oom.control;
	struct mem_cgroup *exhausted = READ(control, memcg); // begins with its css
	describe(&note->oom_victim, READ(control, chosen));
	note->oom_of_exec = is_of_exec(READ(control, chosen), container);
	note->oom_limit_pages = exhausted ? READ(exhausted, memory.max) : READ(control, totalpages);
	note->oom_used_pages = READ((struct mem_cgroup *)container, memory.usage.counter);
	if ((css *)exhausted == READ(container, parent))
		note->oom_scope = OOM_POD;
	else if ((css *)find_container((u64)exhausted) == container)
		note->oom_scope = OOM_CONTAINER;
	else
		note->oom_scope = OOM_NODE;
}

// The arguments are the signal, its siginfo, the target, whether it is for the whole process, and the result.
SEC("raw_tp/signal_generate")
int on_signal(struct tracepoint_args *ctx)
{
	enum { DELIVERED = 0, IGNORED = 1, DELIVERED_WITHOUT_INFO = 4 };

	u32 signal = ctx->args[0], result = ctx->args[4];
	if (signal == SIGCHLD || signal == SIGCONT || signal == SIGURG || signal == SIGPROF)
		return 0;
	struct task_struct *target = (struct task_struct *)ctx->args[2];
	css *container = container_of(target);
	if (!container)
		return 0;
	target = READ(target, group_leader);

	struct signal_info info = signal_info(ctx);
	struct note note = { .time_ns = monotonic_ns(), .signal = signal, .origin = ORIGIN_KERNEL, .ignored = result == IGNORED };
	if (info.code == SI_USER || info.code == SI_QUEUE || info.code == SI_TKILL) {
		css *from = container_of(current_task());
		describe(&note.sender, current_task());
		note.origin = ORIGIN_OUTSIDE;
		if (from == container)
			note.origin = ORIGIN_CONTAINER;
		else if (from && READ(from, parent) == READ(container, parent))
			note.origin = ORIGIN_POD;
	} else if (signal == SIGKILL && oom.killer && oom.killer == current_pid_tgid()) {
		describe_oom(&note, container);
	} else if (is_fault(&info)) {
		note.fault_address = info.address;
	}

	bool delivered = result == DELIVERED || result == DELIVERED_WITHOUT_INFO;
	struct note_key key;
	// A pod can signal its own children in a loop, so those signals are not noted: they would push out the others.
	bool main = is_main(target, container);
	if (delivered && (main || note.origin == ORIGIN_OUTSIDE || (signal == SIGKILL && note.origin == ORIGIN_KERNEL))) {
		key = process_key(target, NOTE_SIGNAL, signal);
		map_update(&notes, &key, &note, UPDATE_ANY);
	}
	if (main && note.origin >= ORIGIN_POD && signal != SIGKILL) { // even if ignored, as process 1 ignores SIGTERM
		key = process_key(target, NOTE_STOP, 0);
		map_update(&notes, &key, &note, UPDATE_ANY);
	}
	return 0;
}

// Where the kprobes are not attached, the mark on the victim still shows an OOM kill, though not whose limit was hit.
// The mark alone is not enough: a process that was dying anyway gets it too.
INLINE void infer_oom(struct note *kill, struct task_struct *leader)
{
	struct signal_struct *signal = READ(leader, signal);
	if (kill->signal == SIGKILL && kill->origin == ORIGIN_KERNEL && kill->oom_scope == OOM_NONE && READ(signal, oom_mm)) {
		kill->oom_scope = OOM_UNKNOWN;
		describe(&kill->oom_victim, leader);
	}
}

// Whether the process is in a child of the container's cgroup that is named "container", as crun names it.
INLINE bool is_runtimes_child(struct task_struct *leader, css *container)
{
	css *own = memory_css(leader);
	struct kernfs_node *node = node_of(own);
	char name[sizeof("container") + 1] = {};
	read_kernel_string(name, sizeof(name), READ(node, name));
	bool same = READ(own, parent) == container;
#pragma clang loop unroll(full)
	for (int i = 0; i < sizeof("container"); i++)
		same &= name[i] == "container"[i];
	return same;
}

// Returns whether the OOM killer chose this process, and spared the rest of its container.
INLINE bool note_child_death(struct task_struct *leader, css *container, u32 signal)
{
	struct note note = {};
	recall(&note, process_key(leader, NOTE_SIGNAL, signal));
	infer_oom(&note, leader);
	note.time_ns = monotonic_ns();
	note.signal = signal;
	describe(&note.child, leader);
	struct note_key key = child_key(container, signal);
	map_update(&notes, &key, &note, UPDATE_ANY);
	if (is_crash(signal) && note.origin != ORIGIN_OUTSIDE) {
		key = child_key(container, LAST_CRASH);
		map_update(&notes, &key, &note, UPDATE_ANY);
	}
	if (note.oom_scope == OOM_NONE)
		return false;
	key = child_key(container, LAST_OOM);
	map_update(&notes, &key, &note, UPDATE_ANY);
	// crun sets memory.oom.group on a child of the container's cgroup, where the processes are.
	struct mem_cgroup *own = (struct mem_cgroup *)memory_css(leader);
	bool kills_all = READ((struct mem_cgroup *)container, oom_group) || (READ(own, oom_group) && is_runtimes_child(leader, container));
	return note.oom_victim.pid == note.child.pid && !kills_all;
}

INLINE void copy_name(unsigned char *to, u32 size, css *group)
{
	struct kernfs_node *node = node_of(group);
	read_kernel_string(to, size, READ(node, name));
}

// Runs for every thread. Threads that end together may all find themselves the last; the reader drops the repeats.
SEC("raw_tp/sched_process_exit")
int on_exit(struct tracepoint_args *ctx)
{
	struct task_struct *task = (struct task_struct *)ctx->args[0];
	struct signal_struct *shared = READ(task, signal);
	if (READ(shared, live.counter) != 0)
		return 0;
	struct task_struct *leader = READ(task, group_leader);
	u32 status = READ(shared, flags) & SIGNAL_GROUP_EXIT ? READ(shared, group_exit_code) : READ(leader, exit_code);
	u32 signal = status & 0x7f, code = status >> 8 & 0xff;
	if (!signal && memory_css(task) == memory_css(READ(leader, real_parent)))
		return 0; // nearly every exit
	css *container = container_of(task);
	if (!container)
		return 0;
	bool main = is_main(leader, container);
	if (!main && !(signal && note_child_death(leader, container, signal)))
		return 0;

	struct exit_event *event = ring_reserve(&events, sizeof(*event), 0);
	if (!event) {
		__sync_fetch_and_add(&lost_events, 1);
		return 0;
	}
	__builtin_memset(event, 0, sizeof(*event));
	event->time_ns = monotonic_ns();
	event->start_ns = READ(leader, start_time);
	event->cgroup_id = id_of(container);
	event->wait_status = status;
	event->is_child = !main;
	recall(&event->oom, child_key(container, LAST_OOM));
	recall(&event->crash, child_key(container, LAST_CRASH));
	describe(&event->process, leader);
	describe(&event->parent, READ(leader, real_parent));
	recall(&event->stop, process_key(leader, NOTE_STOP, 0));
	if (signal) {
		recall(&event->fatal, process_key(leader, NOTE_SIGNAL, signal));
		infer_oom(&event->fatal, leader);
	} else if (code > 128) {
		recall(&event->child, child_key(container, code - 128));
	}
	copy_name(event->container_cgroup, sizeof(event->container_cgroup), container);
	copy_name(event->pod_cgroup, sizeof(event->pod_cgroup), READ(container, parent));
	ring_submit(event, 0);
	return 0;
}
