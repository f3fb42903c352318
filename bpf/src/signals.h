// SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause)
// Reads the tracepoint signal_generate. The numbers are the same on x86-64 and arm64.
#pragma once
#include "core.h"

enum {
	SIGILL = 4, SIGTRAP = 5, SIGABRT = 6, SIGBUS = 7, SIGFPE = 8, SIGKILL = 9, SIGSEGV = 11, SIGCHLD = 17, SIGCONT = 18,
	SIGURG = 23, SIGXCPU = 24, SIGXFSZ = 25, SIGPROF = 27, SIGSYS = 31,
};
enum { SI_USER = 0, SI_QUEUE = -1, SI_TKILL = -6, SI_KERNEL = 0x80, SYS_SECCOMP = 1 };

// The beginning of a siginfo_t. The last two fields are seccomp's.
struct signal_info {
	s32 signo, error, code;
	u64 address;
	u32 call, architecture;
};

INLINE struct signal_info signal_info(struct tracepoint_args *ctx)
{
	enum { NO_INFO = 0, FROM_KERNEL = 1 }; // in place of a pointer
	struct signal_info info = { .code = ctx->args[1] == FROM_KERNEL ? SI_KERNEL : SI_USER };
	if (ctx->args[1] > FROM_KERNEL)
		read_kernel(&info, sizeof(info), (void *)ctx->args[1]);
	return info;
}

// Whether the signal has an address.
INLINE bool is_fault(struct signal_info *info)
{
	return info->code > 0 && info->code < SI_KERNEL;
}

INLINE bool is_crash(u32 signal)
{
	return (signal >= SIGILL && signal <= SIGFPE) || signal == SIGSEGV || signal == SIGSYS;
}
