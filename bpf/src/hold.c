// SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause)
// Holds a dying kernel's CPU for a moment, so that a process on another CPU can send the last gasp. A probe cannot send
// a packet itself. These programs read no kernel memory, and so need no BTF.
#include "core.h"

enum { MAP_ARRAY = 2, MAP_MMAPABLE = 1 << 10 };

// The agent and its senders map this. It is gaspframe.Shared in Go, which describes the fields.
struct shared {
	u64 panicking, thread, awake, dying, claimed, sent;
	u64 left_ns, deadline_ns;
	u64 test_wanted, test, test_until_ns;
};

struct {
	MAP_NUMBER(type, MAP_ARRAY);
	MAP_NUMBER(map_flags, MAP_MMAPABLE);
	MAP_NUMBER(max_entries, 1);
	MAP_TYPE(key, u32);
	MAP_TYPE(value, struct shared);
} shared SEC(".maps");

INLINE volatile struct shared *state(void)
{
	u32 first = 0;
	return map_lookup(&shared, &first);
}

// The verifier follows each turn of a loop, but checks a global function only once. Three of them in each other allow
// for some seconds, on kernels that lack bpf_loop. Their product also ends a hold whose clock has stopped.
enum { TURNS = 640 };
#define GLOBAL __attribute__((noinline))

// The first hold ends once a sender is awake, and the second once it has sent.
GLOBAL int spin_inner(void)
{
	volatile struct shared *s = state();
	if (!s)
		return true;
#pragma clang loop unroll(disable)
	for (int i = 0; i < TURNS; i++)
		if ((s->dying ? s->sent : s->awake) || monotonic_ns() >= s->deadline_ns)
			return true;
	return false;
}

GLOBAL int spin_middle(void)
{
#pragma clang loop unroll(disable)
	for (int i = 0; i < TURNS; i++)
		if (spin_inner())
			return true;
	return false;
}

// All holds together last at most left_ns. A hold takes its time out of that first, since several CPUs may panic at once.
INLINE void hold(volatile struct shared *s, u64 most_ns)
{
	if (most_ns) {
		s->left_ns -= most_ns;
		s->deadline_ns = monotonic_ns() + most_ns;
	}
#pragma clang loop unroll(disable)
	for (int i = 0; i < TURNS; i++)
		if (spin_middle())
			break;
}

// A panic passes several hooks. After the first, the rest return at once.
INLINE void hold_until_sent(volatile struct shared *s)
{
	u64 most_ns = s->dying ? 0 : s->left_ns;
	s->dying = true;
	hold(s, most_ns);
	s->sent = true;
}

// At the start of panic(), which never returns. Its line is not in the log yet, but interrupts may still be on. Once they
// are off, another CPU hangs as soon as it asks this one for anything, such as a flush of its TLB. So a sender gets to
// take over its own CPU first. That may use three quarters of the time.
SEC("kprobe/note_panic")
int note_panic(void *regs)
{
	volatile struct shared *s = state();
	if (!s || s->panicking || s->dying)
		return 0;
	s->thread = (u32)current_pid_tgid();
	s->panicking = current_cpu() + 1;
	hold(s, s->left_ns / 4 * 3);
	u64 now = monotonic_ns(), deadline = s->deadline_ns;
	if (now < deadline && !s->dying)
		s->left_ns += deadline - now;
	return 0;
}

// At functions that a panic calls after its line and before it stops the other CPUs. An oops and a reboot call them too.
SEC("kprobe/hold_panic")
int hold_panic(void *regs)
{
	volatile struct shared *s = state();
	if (s && s->panicking)
		hold_until_sent(s);
	return 0;
}

// Where the kernel has decided to boot the crash kernel, which never returns. An oops gets here without a panic.
SEC("kprobe/hold_crash")
int hold_crash(void *regs)
{
	volatile struct shared *s = state();
	if (s)
		hold_until_sent(s);
	return 0;
}

// At a system call that the agent makes, so that a test depends on kprobes as a panic does. The timers then have as
// long to fire as they would have in a panic.
SEC("kprobe/begin_test")
int begin_test(void *regs)
{
	volatile struct shared *s = state();
	if (s && s->test != s->test_wanted) {
		s->test = s->test_wanted;
		s->test_until_ns = monotonic_ns() + s->left_ns;
	}
	return 0;
}

// On a timer of each sender's CPU. Any other way to wake a sender could depend on the dying CPU. True wakes it.
SEC("perf_event")
int wake_sender(void *sample)
{
	volatile struct shared *s = state();
	return s && (s->panicking || s->dying || monotonic_ns() < s->test_until_ns);
}
