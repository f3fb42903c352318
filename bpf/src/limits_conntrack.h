// SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause)
// A part of limits.c: whose packets a full conntrack table drops.
//
// A packet is handled in whichever process happens to run, so it is known by its source address.

struct address {
	unsigned char bytes[16]; // an IPv4 address is in the first four
};

// The time of each source's last drop. A flood from outside can push out nothing but its like.
struct {
	MAP_NUMBER(type, MAP_LRU_HASH);
	MAP_NUMBER(max_entries, 1024);
	MAP_TYPE(key, struct address);
	MAP_TYPE(value, u64);
} dropped SEC(".maps");

// The tuple of the connection that this CPU is adding. It begins with the source address.
struct {
	MAP_NUMBER(type, MAP_PERCPU_ARRAY);
	MAP_NUMBER(max_entries, 1);
	MAP_TYPE(key, u32);
	MAP_TYPE(value, u64);
} adding SEC(".maps");

SEC("kprobe/__nf_conntrack_alloc")
int new_connection(struct pt_regs *regs)
{
	u32 only = 0;
	u64 *tuple = map_lookup(&adding, &only);
	if (tuple)
		*tuple = ARGUMENT(regs, 2);
	return 0;
}

// That calls this when the table is full, and drops the packet unless it has made room.
SEC("kretprobe/early_drop")
int table_full(struct pt_regs *regs)
{
	u32 only = 0;
	u64 *tuple = map_lookup(&adding, &only);
	if (!tuple || (unsigned char)RESULT(regs))
		return 0;
	struct address source;
	u64 now = monotonic_ns();
	if (read_kernel(&source, sizeof(source), (void *)*tuple) == 0)
		map_update(&dropped, &source, &now, UPDATE_ANY);
	return 0;
}
