// SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause)
// Notes the last time that each container ran into each kind of limit. The agent looks the notes up when the container
// fails. Nothing here sends an event and the maps are preallocated, so a pod that fails in a loop costs neither.
//
// Most probes are on functions that run only after a failure. Where a failure calls none, the probe is on the check
// itself, and returns at once if that will pass. Each program is optional, and its section names its hook.
#include "containers.h"
#include "signals.h"

enum hit_kind {
	HIT_NO_SPACE = 1, // device
	HIT_QUOTA, // device
	HIT_READ_ONLY, // name of the mount point, which is empty for the root
	HIT_OPEN_FILES, // amount
	HIT_PROCESSES,
	HIT_FILE_SIZE, // amount
	HIT_CPU_TIME, // amount
	HIT_STACK, // amount
	HIT_ADDRESS_SPACE, // amount
	HIT_SECCOMP, // amount is the call, and subject the architecture
	HIT_ARCHITECTURE, // name of the program; amount is its ELF machine
	HIT_INTERPRETER, // name of the program; detail is the interpreter
	HIT_FORMAT, // name of the program
	HIT_USER_PROCESSES, // amount
	HIT_LOCKED_MEMORY, // amount
	HIT_INOTIFY_INSTANCES,
	HIT_INOTIFY_WATCHES,
	HIT_PORT_IN_USE, // amount
	// These are no limits.
	HIT_PORT_WANTED, // amount
	HIT_LOADER, // name of the last interpreter that an exec opened
	HIT_CRASH, // name, device, generation and in subject the inode of the file; amount is the offset in it
};

struct hit_key {
	u64 cgroup_id;
	enum hit_kind kind;
	u32 zero;
};

struct hit {
	u64 time_ns;
	u64 amount;
	u64 subject;
	u32 device, generation;
	struct process process;
	unsigned char name[80], detail[80];
};

struct {
	MAP_NUMBER(type, MAP_LRU_HASH);
	MAP_NUMBER(max_entries, 2048);
	MAP_TYPE(key, struct hit_key);
	MAP_TYPE(value, struct hit);
} hits SEC(".maps");

volatile u64 page_shift;

// Returns the present container's note of that kind, with the time and the process filled in, or NULL outside a pod.
INLINE struct hit *note(enum hit_kind kind)
{
	static const struct hit empty;
	css *container = container_of(current_task());
	if (!container)
		return NULL;
	struct hit_key key = { id_of(container), kind };
	struct hit *hit = map_lookup(&hits, &key);
	if (!hit) {
		map_update(&hits, &key, &empty, UPDATE_NEW);
		hit = map_lookup(&hits, &key);
	}
	if (hit) {
		hit->time_ns = monotonic_ns();
		describe(&hit->process, current_task());
	}
	return hit;
}

INLINE void note_amount(enum hit_kind kind, u64 amount)
{
	struct hit *hit = note(kind);
	if (hit)
		hit->amount = amount;
}

#include "limits_conntrack.h"
#include "limits_exec.h"
#include "limits_files.h"
#include "limits_process.h"
#include "limits_sockets.h"
