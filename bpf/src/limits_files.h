// SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause)
// A part of limits.c: full and read-only filesystems.

#define MAX_FILESYSTEMS 512

INLINE struct vfsmount *root_mount(void)
{
	struct fs_struct *fs = READ(current_task(), fs);
	return READ(fs, root.mnt);
}

INLINE struct super_block *filesystem_at(struct list_head *entry)
{
	return (struct super_block *)((char *)entry - OFFSET_OF(struct super_block, s_list));
}

// Finds a filesystem by its driver's own data. The kernel lists them all in a ring, in the order of their mounting. So
// a pod's volumes are just before its container's root, and the node's disks come after the newest.
static __attribute__((noinline)) u32 device_of(u64 driver_data)
{
	struct super_block *root = READ(root_mount(), mnt_sb);
	struct list_head *older = (struct list_head *)((char *)root + OFFSET_OF(struct super_block, s_list)), *newer = older;
	for (int i = 0; i < MAX_FILESYSTEMS; i++) {
		if ((u64)READ(filesystem_at(older), s_fs_info) == driver_data)
			return READ(filesystem_at(older), s_dev);
		if ((u64)READ(filesystem_at(newer), s_fs_info) == driver_data)
			return READ(filesystem_at(newer), s_dev);
		older = READ(older, prev);
		newer = READ(newer, next);
	}
	return 0;
}

INLINE int note_full(u64 driver_data)
{
	struct hit *hit = note(HIT_NO_SPACE);
	if (hit && hit->subject != driver_data) {
		hit->subject = driver_data;
		hit->device = device_of(driver_data);
	}
	return 0;
}

INLINE int note_device(enum hit_kind kind, u32 device)
{
	struct hit *hit = note(kind);
	if (hit) {
		hit->subject = 0;
		hit->device = device;
	}
	return 0;
}

// A full tmpfs tries this before it fails a write or a page fault. The shrinker's own calls have a second argument.
SEC("kprobe/shmem_unused_huge_shrink")
int tmpfs_full(struct pt_regs *regs)
{
	return ARGUMENT(regs, 1) ? 0 : note_full(ARGUMENT(regs, 0));
}

// tmpfs refuses at once to allocate more than its whole size.
SEC("kprobe/shmem_fallocate")
int tmpfs_too_small(struct pt_regs *regs)
{
	enum { PUNCH_HOLE = 2 };
	struct inode *inode = READ((struct file *)ARGUMENT(regs, 0), f_inode);
	struct super_block *filesystem = READ(inode, i_sb);
	u64 pages = READ((struct shmem_sb_info *)READ(filesystem, s_fs_info), max_blocks);
	if (ARGUMENT(regs, 1) & PUNCH_HOLE || !pages || ARGUMENT(regs, 3) <= pages << page_shift)
		return 0;
	return note_device(HIT_NO_SPACE, READ(filesystem, s_dev));
}

SEC("kprobe/ext4_should_retry_alloc")
int ext4_full(struct pt_regs *regs)
{
	return note_device(HIT_NO_SPACE, READ((struct super_block *)ARGUMENT(regs, 0), s_dev));
}

// XFS flushes its inodes before it fails a write or a creation for lack of space.
SEC("kprobe/xfs_flush_inodes")
int xfs_full(struct pt_regs *regs)
{
	return note_full(ARGUMENT(regs, 0));
}

// Every filesystem with quotas calls this. The arguments are the quota's ID, the device and the kind of warning.
SEC("kprobe/quota_send_warning")
int over_quota(struct pt_regs *regs)
{
	enum { INODES_HARD = 1, INODES_GRACE_OVER = 2, BLOCKS_HARD = 4, BLOCKS_GRACE_OVER = 5 };
	unsigned char kind = ARGUMENT(regs, 2);
	if (kind != INODES_HARD && kind != INODES_GRACE_OVER && kind != BLOCKS_HARD && kind != BLOCKS_GRACE_OVER)
		return 0;
	return note_device(HIT_QUOTA, ARGUMENT(regs, 1));
}

// Runs before a name is made, changed or removed. It does not run for a write, nor for the opening of a known file.
SEC("kprobe/mnt_want_write")
int read_only(struct pt_regs *regs)
{
	enum { MOUNT_READ_ONLY = 0x40, FILESYSTEM_READ_ONLY = 1 };
	struct vfsmount *mounted = (struct vfsmount *)ARGUMENT(regs, 0);
	struct super_block *filesystem = READ(mounted, mnt_sb);
	if (!(READ(mounted, mnt_flags) & MOUNT_READ_ONLY) && !(READ(filesystem, s_flags) & FILESYSTEM_READ_ONLY))
		return 0;
	struct hit *hit = note(HIT_READ_ONLY);
	if (!hit)
		return 0;
	hit->name[0] = 0;
	if (mounted != root_mount()) {
		struct mount *mount = (struct mount *)((char *)mounted - OFFSET_OF(struct mount, mnt));
		struct dentry *point = READ(mount, mnt_mountpoint);
		read_kernel_string(hit->name, sizeof(hit->name), READ(point, d_name.name));
	}
	return 0;
}
