// SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause)
// Marks each inode under a watched folder just before its allocation changes, with the size that it had until then.
//
// The agent asks stat for the new size, so it need not remember any file that is quiet. No hook runs for each write or
// page: a stream of writes shows through its timestamp, which the kernel updates at most once a tick, ahead of the data.
// Files are attributed by folder and not by cgroup, because the runtime writes logs and kernel threads do writeback.
#include "core.h"

#define MAX_DEPTH 128
// A tree cannot outgrow MAX_DEPTH without a change in between, which gives its folder over to walks.
#define TOO_DEEP 120

// Where a filesystem keeps the two terms of st_blocks, as offsets from the VFS inode, and their shifts to bytes.
struct layout {
	s32 offset[2];
	u32 shift[2];
};

struct folder_key {
	u64 inode;
	u32 device;
	u32 padding;
};

struct mark_key {
	u64 inode;
	u32 folder;
	u32 padding;
};

struct mark {
	u64 bytes;
	u32 generation;
	u32 named;
};

enum doubt { DOUBT_LOST = 1, DOUBT_SHUFFLED = 2 };

struct doubt_key {
	u32 folder;
	enum doubt doubt;
};

#define HASH(name, size, key_type, value_type) \
	struct {                               \
		MAP_NUMBER(type, MAP_HASH);    \
		MAP_NUMBER(max_entries, size); \
		MAP_TYPE(key, key_type);       \
		MAP_TYPE(value, value_type);   \
	} name SEC(".maps")

HASH(layouts, 64, u32, struct layout); // by device
HASH(folders, 2048, struct folder_key, u32);
HASH(marks, 8192, struct mark_key, struct mark);
HASH(doubts, 4096, struct doubt_key, u32); // room for both doubts about every folder

// The offset of the VFS inode in XFS's own.
volatile u64 xfs_vnode;
// Counts up after each mark and doubt. The agent reads it in place of searching two empty maps.
u64 stirs;

INLINE void doubt(u32 folder, enum doubt doubt)
{
	struct doubt_key key = { folder, doubt };
	u32 unused = 0;
	if (!folder)
		return;
	map_update(&doubts, &key, &unused, UPDATE_ANY);
	__sync_fetch_and_add(&stirs, 1);
}

INLINE u32 device_of(struct inode *inode)
{
	struct super_block *filesystem = READ(inode, i_sb);
	return READ(filesystem, s_dev);
}

INLINE struct dentry *name_of(struct inode *inode)
{
	char *alias = (char *)READ(inode, i_dentry.first);
	if (!alias)
		return NULL;
	if (FIELD_EXISTS(struct dentry, d_u.d_alias))
		return (struct dentry *)(alias - OFFSET_OF(struct dentry, d_u.d_alias));
	return (struct dentry *)(alias - OFFSET_OF(struct dentry___unnamed_union, d_alias));
}

// Returns the watched folder that a dentry lies under, or 0. It is global so that the verifier reads its loop only once.
__attribute__((noinline)) int folder_at(u64 dentry)
{
	struct dentry *at = (struct dentry *)dentry;
	struct folder_key key = { .device = device_of(READ(at, d_inode)) };
	if (!map_lookup(&layouts, &key.device))
		return 0;
	for (int depth = 0; depth < MAX_DEPTH; depth++) {
		struct inode *ancestor = READ(at, d_inode);
		key.inode = READ(ancestor, i_ino);
		u32 *folder = map_lookup(&folders, &key);
		if (folder) {
			if (depth >= TOO_DEEP)
				doubt(*folder, DOUBT_LOST);
			return *folder;
		}
		struct dentry *parent = READ(at, d_parent);
		if (parent == at)
			break;
		at = parent;
	}
	return 0;
}

INLINE u32 folder_of(struct dentry *name) { return name ? folder_at((u64)name) : 0; }

INLINE void mark(struct inode *inode, u32 folder, bool existed)
{
	if (!inode || !folder)
		return;
	u32 device = device_of(inode);
	struct mark_key key = { .inode = READ(inode, i_ino), .folder = folder };
	struct mark mark = { .generation = READ(inode, i_generation) };
	struct layout *layout = map_lookup(&layouts, &device);
	struct mark *first = map_lookup(&marks, &key);
	if (first) {
		if (first->generation == mark.generation) {
			__sync_fetch_and_add(&stirs, 1); // whoever made the first may have yet to
			return;
		}
		// The number now belongs to a new file. What the agent has counted for it is still the old file's size.
		mark.bytes = first->bytes;
		mark.named = first->named;
	} else if (layout && existed && READ(inode, i_nlink)) {
		mark.named = true;
		for (int i = 0; i < 2; i++) {
			u64 term;
			read_kernel(&term, sizeof(term), (char *)inode + layout->offset[i]);
			mark.bytes += term << layout->shift[i];
		}
	}
	s32 error = map_update(&marks, &key, &mark, first ? UPDATE_ANY : UPDATE_NEW);
	if (error && error != -EEXIST)
		doubt(folder, DOUBT_LOST);
	__sync_fetch_and_add(&stirs, 1);
}

INLINE int changing(struct inode *inode)
{
	mark(inode, folder_of(name_of(inode)), true);
	return 0;
}

INLINE bool is_folder(struct inode *inode) { return (READ(inode, i_mode) & 0170000) == 0040000; }

// Returns the folder that holds both names. What crosses into or out of a folder takes a walk to count.
INLINE u32 common_folder(struct dentry *from, struct dentry *to)
{
	u32 source = folder_of(READ(from, d_parent)), target = folder_of(READ(to, d_parent));
	if (source == target)
		return source;
	doubt(source, DOUBT_LOST);
	doubt(target, DOUBT_LOST);
	return 0;
}

// Ahead of the timestamp of a write, a fault on a shared mapping, fallocate or a clone.
SEC("kprobe")
int on_modify(struct pt_regs *regs) { return changing(READ((struct file *)ARGUMENT(regs, 0), f_inode)); }

// Ahead of truncate or touch. They set the timestamp, so a write in the same tick passes no other hook.
SEC("kprobe")
int on_setattr(struct pt_regs *regs)
{
	// Linux 5.12 put the mount's ID mapping before the dentry.
	bool has_mapping = FIELD_EXISTS(struct vfsmount___mapped, mnt_userns) || FIELD_EXISTS(struct vfsmount___mapped, mnt_idmap);
	struct dentry *name = (struct dentry *)(has_mapping ? ARGUMENT(regs, 1) : ARGUMENT(regs, 0));
	mark(READ(name, d_inode), folder_of(name), true);
	return 0;
}

// A new inode has no name yet, so its parent says where it is.
SEC("kprobe")
int on_create(struct pt_regs *regs)
{
	mark((struct inode *)ARGUMENT(regs, 0), folder_of(name_of((struct inode *)ARGUMENT(regs, 1))), false);
	return 0;
}

SEC("kprobe")
int on_remove(struct pt_regs *regs)
{
	struct dentry *name = (struct dentry *)ARGUMENT(regs, 1);
	mark(READ(name, d_inode), folder_of(name), true);
	return 0;
}

SEC("kprobe")
int on_link(struct pt_regs *regs)
{
	struct dentry *from = (struct dentry *)ARGUMENT(regs, 0);
	mark(READ(from, d_inode), common_folder(from, (struct dentry *)ARGUMENT(regs, 2)), true);
	return 0;
}

SEC("kprobe")
int on_rename(struct pt_regs *regs)
{
	struct dentry *from = (struct dentry *)ARGUMENT(regs, 1), *to = (struct dentry *)ARGUMENT(regs, 3);
	struct inode *moved = READ(from, d_inode), *replaced = READ(to, d_inode);
	u32 folder = common_folder(from, to);
	mark(moved, folder, true);
	mark(replaced, folder, true);
	if (is_folder(moved) || is_folder(replaced)) // a walk under way may now miss a whole tree
		doubt(folder, DOUBT_SHUFFLED);
	return 0;
}

SEC("raw_tp")
int on_ext4_release(struct tracepoint_args *ctx) { return changing((struct inode *)ctx->args[0]); }

// The argument is a struct ext4_allocation_request, which begins with the inode.
SEC("raw_tp")
int on_ext4_request(struct tracepoint_args *ctx)
{
	struct inode *inode;
	read_kernel(&inode, sizeof(inode), (void *)ctx->args[0]);
	return changing(inode);
}

// Files with equal attributes share a block for them, which is neither requested nor freed.
SEC("kprobe")
int on_ext4_attribute(struct pt_regs *regs) { return changing((struct inode *)ARGUMENT(regs, 1)); }

SEC("kprobe")
int on_xfs_punch(struct pt_regs *regs) { return changing((struct inode *)(ARGUMENT(regs, 0) + xfs_vnode)); }

SEC("kprobe")
int on_xfs_join(struct pt_regs *regs) { return changing((struct inode *)(ARGUMENT(regs, 1) + xfs_vnode)); }
