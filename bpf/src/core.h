// SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause)
// The helpers and kernel types that the programs use, and no more. Only the names of the fields matter: the loader
// takes their offsets from the running kernel's BTF.
#pragma once

typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef int s32;
typedef _Bool bool;
#define true 1
#define false 0
#define NULL ((void *)0)

#define SEC(name) __attribute__((section(name), used))
#define INLINE static inline __attribute__((always_inline))

#define MAP_NUMBER(name, value) int(*name)[value]
#define MAP_TYPE(name, type) typeof(type) *name
enum { MAP_HASH = 1, MAP_PERCPU_ARRAY = 6, MAP_LRU_HASH = 9, MAP_RINGBUF = 27 };
enum { UPDATE_ANY = 0, UPDATE_NEW = 1 };
enum { EEXIST = 17 };

static void *(*const map_lookup)(void *map, const void *key) = (void *)1;
static long (*const map_update)(void *map, const void *key, const void *value, u64 flags) = (void *)2;
static long (*const map_delete)(void *map, const void *key) = (void *)3;
static u64 (*const monotonic_ns)(void) = (void *)5;
static u32 (*const current_cpu)(void) = (void *)8;
static u64 (*const current_pid_tgid)(void) = (void *)14;
static struct task_struct *(*const current_task)(void) = (void *)35;
static u64 (*const jiffies)(void) = (void *)118;
static long (*const read_kernel)(void *to, u32 size, const void *from) = (void *)113;
static long (*const read_kernel_string)(void *to, u32 size, const void *from) = (void *)115;
static void *(*const ring_reserve)(void *ring, u64 size, u64 flags) = (void *)131;
static void (*const ring_submit)(void *record, u64 flags) = (void *)132;
static struct task_struct *(*const typed_current_task)(void) = (void *)158;
static struct pt_regs *(*const user_registers)(struct task_struct *task) = (void *)175;
static long (*const find_mapping)(struct task_struct *task, u64 address, void *callback, void *context, u64 flags) = (void *)180;

// A bad pointer reads as zero.
#define READ(pointer, field)                                            \
	({                                                              \
		typeof((pointer)->field) value_;                        \
		read_kernel(&value_, sizeof(value_), &(pointer)->field); \
		value_;                                                 \
	})
#define OFFSET_OF(type, field) __builtin_preserve_field_info(((type *)0)->field, 0)
#define ENUM_VALUE(type, name) __builtin_preserve_enum_value(*(type *)name, 1)

struct tracepoint_args {
	u64 args[5];
};

struct upid {
	int nr;
	struct pid_namespace *ns;
};

enum cgroup_subsys_id { memory_cgrp_id = 1 };

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

#if defined(__TARGET_ARCH_x86)
struct pt_regs {
	unsigned long di, si, dx, cx, ax, ip;
};
#define ARGUMENT(regs, n) (n == 0 ? READ(regs, di) : n == 1 ? READ(regs, si) : n == 2 ? READ(regs, dx) : READ(regs, cx))
#define RESULT(regs) READ(regs, ax)
#define INSTRUCTION(regs) READ(regs, ip)
#elif defined(__TARGET_ARCH_arm64)
struct pt_regs {
	u64 regs[31];
	u64 pc;
};
#define ARGUMENT(context, n) READ(context, regs[n])
#define RESULT(context) READ(context, regs[0])
#define INSTRUCTION(context) READ(context, pc)
#endif

typedef struct {
	int counter;
} atomic_t;

struct list_head {
	struct list_head *next, *prev;
};

struct kernfs_node {
	const char *name;
	u64 id;
};

struct cgroup {
	struct kernfs_node *kn;
};

struct cgroup_subsys_state {
	struct cgroup *cgroup;
	struct cgroup_subsys_state *parent;
};

struct css_set {
	struct cgroup_subsys_state *subsys[1];
	struct list_head tasks;
};

struct page_counter {
	struct {
		long long counter;
	} usage;
	unsigned long max;
};

struct mem_cgroup {
	struct page_counter memory;
	bool oom_group;
};

struct oom_control {
	struct mem_cgroup *memcg;
	struct task_struct *chosen;
	unsigned long totalpages;
};

struct pid_namespace {
	struct task_struct *child_reaper;
};

struct pid {
	unsigned int level;
	struct upid numbers[1];
};

enum pid_type { PIDTYPE_SID = 3 };

struct rlimit {
	unsigned long rlim_cur, rlim_max;
};

struct task_cputime_atomic {
	struct {
		long long counter;
	} utime, stime;
};

struct thread_group_cputimer {
	struct task_cputime_atomic cputime_atomic;
};

struct signal_struct {
	atomic_t live;
	int group_exit_code;
	unsigned int flags;
	struct pid *pids[1];
	struct mm_struct *oom_mm;
	struct rlimit rlim[16];
	struct thread_group_cputimer cputimer;
};

struct ucounts {
	struct {
		long long counter;
	} rlimit[1];
};

struct cred {
	struct {
		u32 val;
	} uid;
	struct ucounts *ucounts;
};

struct task_struct {
	struct cred *real_cred;
	int tgid;
	int exit_code;
	u64 start_time;
	char comm[16];
	struct task_struct *real_parent;
	struct task_struct *group_leader;
	struct pid *thread_pid;
	struct signal_struct *signal;
	struct css_set *cgroups;
	struct list_head cg_list;
	struct mm_struct *mm;
	struct fs_struct *fs;
	struct files_struct *files;
};

struct hlist_node {
	struct hlist_node *next;
};

struct hlist_head {
	struct hlist_node *first;
};

struct super_block {
	struct list_head s_list;
	u32 s_dev;
	unsigned long s_flags;
	void *s_fs_info;
};

struct shmem_sb_info {
	unsigned long max_blocks;
};

struct vfsmount {
	struct super_block *mnt_sb;
	int mnt_flags;
};

// From Linux 5.12, a mount has one of the two.
struct vfsmount___mapped {
	struct user_namespace *mnt_userns;
	struct mnt_idmap *mnt_idmap;
};

struct mount {
	struct dentry *mnt_mountpoint;
	struct vfsmount mnt;
};

struct path {
	struct vfsmount *mnt;
	struct dentry *dentry;
};

struct fs_struct {
	struct path root;
};

struct fdtable {
	unsigned int max_fds;
	struct file **fd;
};

struct files_struct {
	struct fdtable *fdt;
	unsigned int next_fd;
};

struct cgroup_file {
	struct kernfs_node *kn;
};

struct mm_struct {
	unsigned long total_vm, env_end;
};

struct vm_area_struct {
	unsigned long vm_start, vm_pgoff;
	struct file *vm_file;
};

struct linux_binprm {
	struct mm_struct *mm;
	const char *filename, *interp;
	char buf[256];
};

struct qstr {
	const unsigned char *name;
};

struct inode {
	unsigned short i_mode;
	unsigned long i_ino;
	unsigned int i_nlink;
	u32 i_generation;
	struct super_block *i_sb;
	struct hlist_head i_dentry;
};

struct file {
	struct inode *f_inode;
	struct path f_path;
};

struct dentry {
	struct dentry *d_parent;
	struct inode *d_inode;
	struct qstr d_name;
	union {
		struct hlist_node d_alias;
	} d_u;
};

struct in6_addr {
	unsigned char bytes[16];
};

struct sock_common {
	u32 skc_daddr, skc_rcv_saddr;
	u16 skc_dport, skc_num, skc_family;
	struct in6_addr skc_v6_daddr, skc_v6_rcv_saddr;
};

struct sock {
	u16 sk_protocol;
	struct sock_common __sk_common;
	int sk_err;
	u32 sk_max_ack_backlog;
	struct mem_cgroup *sk_memcg;
};

struct inet_connection_sock {
	unsigned char icsk_retransmits;
	struct {
		u32 lrcvtime;
	} icsk_ack;
};

struct tcp_sock {
	u32 data_segs_in;
};

// Kernels whose union around d_alias has no name.
struct dentry___unnamed_union {
	struct hlist_node d_alias;
};

#pragma clang attribute pop

#define FIELD_EXISTS(type, field) __builtin_preserve_field_info(((type *)0)->field, 2)

char program_license[] SEC("license") = "Dual BSD/GPL";
