// SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause)
// A part of limits.c: the connections that have failed, the peers that a container has lost, and the ports
// that it listens on or could not get.
//
// A socket changes its state in whichever process happens to run, so its container is found by its memory cgroup.

enum { TCP_ESTABLISHED = 1, TCP_SYN_SENT = 2, TCP_FIN_WAIT1 = 4, TCP_CLOSE = 7, TCP_CLOSE_WAIT = 8, TCP_LISTEN = 10 };
enum { EPIPE = 32, ETIMEDOUT = 110, AF_INET6 = 10, IPPROTO_TCP = 6 };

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

struct peer_key {
	u64 memory_cgroup;
	u64 silent; // the container closed it, after the peer had long sent nothing
	struct address address;
};

struct peer_note {
	u64 cgroup_id;
	u64 time_ns;
	u32 silent_ticks;
	u32 outgoing;
};

// The last connection that was lost with each address, whichever side had opened it.
struct {
	MAP_NUMBER(type, MAP_LRU_HASH);
	MAP_NUMBER(max_entries, 4096);
	MAP_TYPE(key, struct peer_key);
	MAP_TYPE(value, struct peer_note);
} lost_peers SEC(".maps");

INLINE struct port_key peer_port(struct sock *socket)
{
	struct port_key key = { (u64)READ(socket, sk_memcg), __builtin_bswap16(READ(socket, __sk_common.skc_dport)) };
	return key;
}

// Reads the peer's address, or the socket's own, into one that is zero.
INLINE void read_address(struct address *to, struct sock *socket, bool own)
{
	struct sock_common *common = &socket->__sk_common;
	if (FIELD_EXISTS(struct sock_common, skc_v6_daddr) && READ(common, skc_family) == AF_INET6) {
		if (own)
			read_kernel(to, 16, &common->skc_v6_rcv_saddr);
		else
			read_kernel(to, 16, &common->skc_v6_daddr);
		return;
	}
	u32 address = own ? READ(common, skc_rcv_saddr) : READ(common, skc_daddr);
	to->bytes[10] = to->bytes[11] = 0xff;
	__builtin_memcpy(&to->bytes[12], &address, sizeof(address));
}

// Returns NULL outside a pod, and for another protocol. Multipath TCP has a socket of its own beside each of TCP's.
INLINE css *container_of_socket(struct sock *socket)
{
	if (READ(socket, sk_protocol) != IPPROTO_TCP)
		return NULL;
	return (css *)find_container((u64)READ(socket, sk_memcg));
}

// Fills in the container and an address. It returns false where there is no container.
INLINE bool describe_socket(struct port_note *note, struct sock *socket, bool own)
{
	css *container = container_of_socket(socket);
	if (!container)
		return false;
	note->cgroup_id = id_of(container);
	read_address(&note->address, socket, own);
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

// A tick takes 1 to 10 ms.
enum { JUST_NOW = 25, LONG_AGO = 500 };

INLINE u32 ticks_since_data(struct sock *socket)
{
	return (u32)jiffies() - READ((struct inet_connection_sock *)socket, icsk_ack.lrcvtime);
}

INLINE void note_lost_peer(struct sock *socket, u32 silent_ticks)
{
	struct peer_key key = { (u64)READ(socket, sk_memcg), silent_ticks != 0 };
	css *container = container_of_socket(socket);
	if (!container)
		return;
	struct peer_note note = { id_of(container), monotonic_ns(), silent_ticks, is_outgoing(socket) };
	read_address(&key.address, socket, false);
	map_update(&lost_peers, &key, &note, UPDATE_ANY);
}

// A peer that closes right after its answer does so in the ordinary way. One that dies in the middle of a long exchange looks the same.
INLINE void note_closed_by_peer(struct sock *socket)
{
	enum { LONG_EXCHANGE = 16 };
	bool at_once = ticks_since_data(socket) < JUST_NOW;
	u32 segments = READ((struct tcp_sock *)socket, data_segs_in);
	if (!(at_once && segments) && is_outgoing(socket))
		note_failure(socket, EPIPE);
	if (!at_once || segments >= LONG_EXCHANGE)
		note_lost_peer(socket, 0);
}

// A peer that has died with its node closes nothing.
INLINE void note_own_close(struct sock *socket)
{
	u32 silent_ticks = ticks_since_data(socket);
	if (silent_ticks >= LONG_AGO)
		note_lost_peer(socket, silent_ticks);
}

INLINE void forget_failure(struct sock *socket)
{
	struct port_key port = peer_port(socket);
	if (!map_lookup(&failed_connections, &port))
		return;
	map_delete(&failed_connections, &port);
	struct peer_key peer = { port.memory_cgroup };
	read_address(&peer.address, socket, false);
	map_delete(&lost_peers, &peer);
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
		forget_failure(socket);
	} else if (to == TCP_CLOSE && (from == TCP_SYN_SENT || from == TCP_ESTABLISHED)) {
		u32 error = closing_error(socket, from);
		note_failure(socket, error);
		if (error)
			note_lost_peer(socket, 0);
		else if (from == TCP_ESTABLISHED)
			note_own_close(socket);
	} else if (to == TCP_FIN_WAIT1 && from == TCP_ESTABLISHED) {
		note_own_close(socket);
	} else if (to == TCP_CLOSE_WAIT) {
		note_closed_by_peer(socket);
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
