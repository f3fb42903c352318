// SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause)
// Finds a task's container by its memory cgroup.
#pragma once
#include "core.h"

#define MAX_CGROUP_DEPTH 16

// Not a typedef, whose name the loader would look for among the kernel's types.
#define css struct cgroup_subsys_state

struct process {
	u32 pid;
	unsigned char name[16];
};

// The ids of the memory cgroups that hold pods: kubepods and its two QoS children.
volatile u64 pod_parents[3];

INLINE css *memory_css(struct task_struct *task)
{
	struct css_set *set = READ(task, cgroups);
	css *found;
	read_kernel(&found, sizeof(found),
		    (char *)set + OFFSET_OF(struct css_set, subsys) + sizeof(found) * ENUM_VALUE(enum cgroup_subsys_id, memory_cgrp_id));
	return found;
}

INLINE struct kernfs_node *node_of(css *group)
{
	struct cgroup *cgroup = READ(group, cgroup);
	return READ(cgroup, kn);
}

INLINE u64 id_of(css *group)
{
	struct kernfs_node *node = node_of(group);
	return READ(node, id);
}

// The cgroup two levels below a parent of pods that is, or holds, this one.
static __attribute__((noinline)) u64 find_container(u64 start)
{
	css *group = (css *)start, *pod = NULL, *container = NULL;
	for (int i = 0; i < MAX_CGROUP_DEPTH && group; i++) {
		u64 id = id_of(group);
		if (id == pod_parents[0] || id == pod_parents[1] || id == pod_parents[2])
			return (u64)container;
		container = pod;
		pod = group;
		group = READ(group, parent);
	}
	return 0;
}

INLINE css *container_of(struct task_struct *task)
{
	return (css *)find_container((u64)memory_css(task));
}

INLINE void describe(struct process *process, struct task_struct *task)
{
	struct task_struct *leader = READ(task, group_leader);
	process->pid = READ(leader, tgid);
	read_kernel_string(process->name, sizeof(process->name), &leader->comm);
}
