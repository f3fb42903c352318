// SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause)
// A part of limits.c: the connections that have failed, and the ports that a container listens on or could not get.
//
// A socket changes its state in whichever process happens to run, so its container is found by its memory cgroup.

enum { TCP_ESTABLISHED = 1, TCP_SYN_SENT = 2, TCP_CLOSE = 7, TCP_CLOSE_WAIT = 8, TCP_LISTEN = 10 };
enum { EPIPE = 32, ETIMEDOUT = 110, AF_INET6 = 10 };

// The cgroup is known by its address, so that a connection that succeeds costs no search for its container.
struct port_key {
	u64 memory_cgroup;
	u64 port;
};

struct port_note {
	u64 cgroup_id;
	u64 time_ns; // of the failure, or of the last listener's closing
	u32 error; // of the failure
	u32 listeners;
	struct address address; // an IPv4 address is mapped into IPv6
};

// The last failure for each port of a peer, until a connection to that port succeeds.
struct {
	MAP_NUMBER(type, MAP_LRU_HASH);
	MAP_NUMBER(max_entries, 1024);
	MAP_TYPE(key, struct port_key);
	MAP_TYPE(value, struct port_note);
} failed_connections SEC(".maps");

struct {
	MAP_NUMBER(type, MAP_LRU_HASH);
	MAP_NUMBER(max_entries, 1024);
	MAP_TYPE(key, struct port_key);
	MAP_TYPE(value, struct port_note);
} listeners SEC(".maps");

INLINE struct port_key peer_port(struct sock *socket)
{
	struct port_key key = { (u64)READ(socket, sk_memcg), __builtin_bswap16(READ(socket, __sk_common.skc_dport)) };
	return key;
}

// Fills in the container and the peer's address, or the socket's own. It returns false outside a pod.
INLINE bool describe_socket(struct port_note *note, struct sock *socket, bool own)
{
	struct sock_common *common = &socket->__sk_common;
	css *container = (css *)find_container((u64)READ(socket, sk_memcg));
	if (!container)
		return false;
	note->cgroup_id = id_of(container);
	if (FIELD_EXISTS(struct sock_common, skc_v6_daddr) && READ(common, skc_family) == AF_INET6) {
		if (own)
			read_kernel(&note->address, 16, &common->skc_v6_rcv_saddr);
		else
			read_kernel(&note->address, 16, &common->skc_v6_daddr);
		return true;
	}
	u32 address = own ? READ(common, skc_rcv_saddr) : READ(common, skc_daddr);
	note->address.bytes[10] = note->address.bytes[11] = 0xff;
	__builtin_memcpy(&note->address.bytes[12], &address, sizeof(address));
	return true;
}

// An accepted socket inherits its listener's backlog. That a client goes away is nothing unusual.
INLINE bool is_outgoing(struct sock *socket)
{
	return !READ(socket, sk_max_ack_backlog);
}

INLINE void note_failure(struct sock *socket, u32 error)
{
	struct port_note note = { .error = error };
	if (!error || !is_outgoing(socket) || !describe_socket(&note, socket, false))
		return;
	struct port_key key = peer_port(socket);
	note.time_ns = monotonic_ns();
	map_update(&failed_connections, &key, &note, UPDATE_ANY);
}

INLINE u32 closing_error(struct sock *socket, int state)
{
	u32 error = READ(socket, sk_err);
	// A program with a timeout of its own closes the socket long before the kernel would give up.
	if (!error && state == TCP_SYN_SENT && READ((struct inet_connection_sock *)socket, icsk_retransmits))
		return ETIMEDOUT;
	return error;
}

// A peer that closes right after its answer does so in the ordinary way.
INLINE bool has_just_answered(struct sock *socket)
{
	enum { JUST_NOW = 25 }; // ticks, which make 25 to 250 ms
	u32 silent = (u32)jiffies() - READ((struct inet_connection_sock *)socket, icsk_ack.lrcvtime);
	return silent < JUST_NOW && READ((struct tcp_sock *)socket, data_segs_in);
}

INLINE void note_listener(struct sock *socket, bool opens)
{
	struct port_key key = { (u64)READ(socket, sk_memcg), READ(socket, __sk_common.skc_num) };
	struct port_note note = { .listeners = 1 };
	if (!key.port || !describe_socket(&note, socket, true))
		return;
	struct port_note *known = map_lookup(&listeners, &key);
	if (known && known->cgroup_id == note.cgroup_id && known->listeners) {
		known->listeners += opens ? 1 : -1;
		known->time_ns = monotonic_ns();
	} else if (opens) {
		map_update(&listeners, &key, &note, UPDATE_ANY);
	}
}

SEC("raw_tp/inet_sock_set_state")
int socket_state(struct tracepoint_args *ctx)
{
	struct sock *socket = (struct sock *)ctx->args[0];
	int from = ctx->args[1], to = ctx->args[2];
	if (to == TCP_ESTABLISHED && from == TCP_SYN_SENT) {
		struct port_key key = peer_port(socket);
		if (map_lookup(&failed_connections, &key))
			map_delete(&failed_connections, &key);
	} else if (to == TCP_CLOSE && (from == TCP_SYN_SENT || from == TCP_ESTABLISHED)) {
		note_failure(socket, closing_error(socket, from));
	} else if (to == TCP_CLOSE_WAIT && is_outgoing(socket) && !has_just_answered(socket)) {
		note_failure(socket, EPIPE);
	} else if (to == TCP_LISTEN || (to == TCP_CLOSE && from == TCP_LISTEN)) {
		note_listener(socket, to == TCP_LISTEN);
	}
	return 0;
}

// A bind and a listen both ask for their port here. Port 0 leaves the choice to the kernel.
SEC("kprobe/inet_csk_get_port")
int port_wanted(struct pt_regs *regs)
{
	note_amount(HIT_PORT_WANTED, (u16)ARGUMENT(regs, 1));
	return 0;
}

// A program that then gets another port has got over it.
SEC("kretprobe/inet_csk_get_port")
int port_given(struct pt_regs *regs)
{
	struct hit *wanted = note(HIT_PORT_WANTED);
	if (!wanted || !wanted->amount)
		return 0;
	if ((s32)RESULT(regs)) {
		note_amount(HIT_PORT_IN_USE, wanted->amount);
	} else {
		struct hit_key key = { id_of(container_of(current_task())), HIT_PORT_IN_USE };
		map_delete(&hits, &key);
	}
	return 0;
}
