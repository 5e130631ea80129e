/* TCP and UDP on the ports' addresses. */
#include <netdb.h>

#include "common.h"

#include <linux/errqueue.h>

#define MAPPED(ip) "::ffff:" ip
#define GROUP "239.1.2.3"

static int socket_for(const char *ip, int type)
{
	int fd = open_socket(address_of(ip, 0).any.sa_family, type, 0);
	if (strchr(ip, ':'))
		SET_OPTION(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
	return fd;
}

static int bound(const char *ip, int type)
{
	int fd = socket_for(ip, type);
	union address address = address_of(ip, 0);
	CHECK_EQ(bind(fd, &address.any, sizeof(address)), 0);
	CHECK(type != SOCK_STREAM || !listen(fd, 1));
	return fd;
}

#define END(call, fd)                                                         \
	({                                                                    \
		static union address end_;                                    \
		CHECK_EQ(call(fd, &end_.any, &(socklen_t){ sizeof(end_) }), 0); \
		&end_;                                                        \
	})

/* `ip`, with the port of a socket. */
static union address at(const char *ip, int fd)
{
	return address_of(ip, ntohs(END(getsockname, fd)->v4.sin_port));
}

static int connect_to(int fd, union address to)
{
	return connect(fd, &to.any, sizeof(to));
}

static ssize_t send_to(int fd, union address to)
{
	return sendto(fd, "x", 1, 0, &to.any, sizeof(to));
}

static union address sender_to(int fd)
{
	union address from;
	CHECK_EQ(recvfrom(fd, &(char){ 0 }, 1, 0, &from.any, &(socklen_t){ sizeof(from) }), 1);
	return from;
}

#define CHECK_SENDER(fd, ip)                         \
	do {                                         \
		union address from_ = sender_to(fd); \
		CHECK_STR(text_of(&from_), ip);      \
	} while (0)

/* The last two are the port's address as each side spells it. */
static void check_connection(const char *listening, const char *clients, const char *servers)
{
	int listener = bound(listening, SOCK_STREAM), client = socket_for(clients, SOCK_STREAM);
	CHECK_STR(text_of(END(getsockname, listener)), listening);
	errno = EDOM;
	CHECK_EQ(connect_to(client, at(clients, listener)), 0);
	CHECK_EQ(errno, EDOM);
	union address peer;
	int server = accept4(listener, &peer.any, &(socklen_t){ sizeof(peer) }, SOCK_CLOEXEC);
	CHECK_STR(text_of(&peer), servers);
	CHECK_EQ(peer.v4.sin_port, END(getsockname, client)->v4.sin_port);
	CHECK_STR(text_of(END(getsockname, server)), servers);
	CHECK_STR(text_of(END(getpeername, server)), servers);
	CHECK_STR(text_of(END(getsockname, client)), clients);
	CHECK_STR(text_of(END(getpeername, client)), clients);
	CHECK_EQ(write(client, "x", 1), 1);
	CHECK_EQ(recv(server, &(char){ 0 }, 1, 0), 1);
}

static void tcp_has_the_ports_address_at_both_ends(void)
{
	EACH_INTERFACE(it) {
		check_connection(it->address, it->address, it->address);
		check_connection("0.0.0.0", it->address, it->address);
	}
	check_connection("0.0.0.0", "127.0.0.1", "127.0.0.1");
}

static void mapped_addresses_work_too(void)
{
	check_connection("::", FIRST, MAPPED(FIRST));
	check_connection(FIRST, MAPPED(FIRST), FIRST);
	check_connection(MAPPED(SECOND), MAPPED(SECOND), MAPPED(SECOND));

	int server = bound("::", SOCK_DGRAM), client = bound("::", SOCK_DGRAM);
	CHECK_EQ(send_to(client, at(MAPPED(FIRST), server)), 1);
	CHECK_SENDER(server, MAPPED(FIRST));
	CHECK_EQ(connect_to(client, at(MAPPED(SECOND), server)), 0);
	CHECK_STR(text_of(END(getsockname, client)), MAPPED(SECOND));
}

static void each_address_is_its_own(void)
{
	int listener = bound(FIRST, SOCK_STREAM), client = socket_for(FIRST, SOCK_STREAM);
	CHECK_FAILS(connect_to(socket_for(SECOND, SOCK_STREAM), at(SECOND, listener)), -1, ECONNREFUSED);
	union address own = address_of(SECOND, 0), peer = { 0 };
	CHECK_EQ(bind(client, &own.any, sizeof(own)), 0);
	CHECK_EQ(connect_to(client, at(FIRST, listener)), 0);
	CHECK(accept(listener, &peer.any, &(socklen_t){ sizeof(peer) }) >= 0);
	CHECK_STR(text_of(&peer), SECOND);

	/* Only as much is written as there is room for. */
	socklen_t len = 6;
	memset(&peer, 0, sizeof(peer));
	CHECK_EQ(getpeername(client, &peer.any, &len), 0);
	CHECK(len == sizeof(peer.v4) && !(ntohl(peer.v4.sin_addr.s_addr) & 0xffff));
}

static void udp_is_answered_from_the_address_that_was_asked(void)
{
	int server = bound("0.0.0.0", SOCK_DGRAM);
	int clients[] = { socket_for(FIRST, SOCK_DGRAM), bound("0.0.0.0", SOCK_DGRAM) };
	for (int *client = clients; client < clients + COUNT(clients); client++) {
		CHECK_EQ(connect_to(*client, at(SECOND, server)), 0);
		CHECK_STR(text_of(END(getsockname, *client)), SECOND);
		CHECK_EQ(send(*client, "x", 1, 0), 1);
		union address from = sender_to(server);
		CHECK_STR(text_of(&from), SECOND);
		CHECK_EQ(send_to(server, from), 1);
		CHECK_SENDER(*client, SECOND);

		CHECK_EQ(connect_to(*client, (union address){ { AF_UNSPEC } }), 0);
		CHECK_EQ(send_to(*client, at("127.0.0.1", server)), 1);
		CHECK_SENDER(server, "127.0.0.1");
	}
	CHECK_STR(text_of(END(getsockname, server)), "0.0.0.0");
}

static void batches_are_translated_message_by_message(void)
{
	int server = bound("0.0.0.0", SOCK_DGRAM), client = socket_for(FIRST, SOCK_DGRAM);
	const char *ips[] = { FIRST, "127.0.0.1", SECOND };
	union address to[COUNT(ips)], from[COUNT(ips)];
	struct iovec part = { &(char){ 0 }, 1 };
	struct mmsghdr sent[COUNT(ips)], got[COUNT(ips)];
	for (size_t index = 0; index < COUNT(ips); index++) {
		to[index] = at(ips[index], server);
		sent[index] = (struct mmsghdr){ { &to[index], sizeof(*to), &part, 1 } };
		got[index] = (struct mmsghdr){ { &from[index], sizeof(*from), &part, 1 } };
	}
	CHECK_EQ(sendmmsg(client, sent, COUNT(ips), 0), COUNT(ips));
	CHECK_EQ(recvmmsg(server, got, COUNT(ips), 0, NULL), COUNT(ips));
	for (size_t index = 0; index < COUNT(ips); index++) {
		CHECK_EQ(sent[index].msg_len, 1);
		CHECK_STR(text_of(&to[index]), ips[index]);
		CHECK_STR(text_of(&from[index]), ips[index]);
	}
}

static void packet_info_names_the_port_both_ways(void)
{
	int server = bound("0.0.0.0", SOCK_DGRAM), client = bound(FIRST, SOCK_DGRAM);
	SET_OPTION(server, IPPROTO_IP, IP_PKTINFO, 1);
	CHECK_EQ(send_to(client, at(SECOND, server)), 1);
	union address from;
	struct { struct cmsghdr header; struct in_pktinfo info; } control;
	struct iovec part = { &(char){ 0 }, 1 };
	struct msghdr message = { &from, sizeof(from), &part, 1, &control, sizeof(control) };
	CHECK_EQ(recvmsg(server, &message, 0), 1);
	CHECK_STR(text_of(&from), FIRST);
	CHECK_STR(ip_text(&control.info.ipi_addr), SECOND);
	CHECK_STR(ip_text(&control.info.ipi_spec_dst), SECOND);
	CHECK_EQ(control.info.ipi_ifindex, 32003);

	CHECK_EQ(sendmsg(server, &message, 0), 1);
	CHECK_SENDER(client, SECOND);
}

/* The sockets are bound to loopback, so that nothing could leave even if the hooks failed. */
static void an_address_that_no_port_has_is_refused(void)
{
	const char *vacant[] = { VACANT, "198.19.10.0", "198.19.11.255", MAPPED(VACANT) };
	for (const char **ip = vacant; ip < vacant + COUNT(vacant); ip++) {
		union address to = address_of(*ip, 9), own = address_of(*ip, 0);
		const char *loopback = strchr(*ip, ':') ? MAPPED("127.0.0.1") : "127.0.0.1";
		CHECK_FAILS(bind(socket_for(*ip, SOCK_STREAM), &own.any, sizeof(own)), -1, EADDRNOTAVAIL);

		int stream = socket_for(*ip, SOCK_STREAM), fd = bound(loopback, SOCK_DGRAM);
		own = address_of(loopback, 0);
		CHECK_EQ(bind(stream, &own.any, sizeof(own)), 0);
		CHECK_FAILS(connect_to(stream, to), -1, EHOSTUNREACH);
		CHECK_FAILS(connect_to(fd, to), -1, EHOSTUNREACH);
		CHECK_FAILS(send_to(fd, to), -1, EHOSTUNREACH);

		own = at(loopback, fd);
		struct mmsghdr batch[] = { { { &own, sizeof(own) } }, { { &to, sizeof(to) } } };
		CHECK_EQ(sendmmsg(fd, batch, 2, 0), 1);
		CHECK_FAILS(sendmmsg(fd, batch + 1, 1, 0), -1, EHOSTUNREACH);
	}
	union address with_no_family = address_of(VACANT, 9);
	with_no_family.any.sa_family = AF_UNSPEC;
	CHECK_FAILS(send_to(bound("127.0.0.1", SOCK_DGRAM), with_no_family), -1, EHOSTUNREACH);
}

/* The machine itself has VACANT. */
static void an_address_of_the_real_machine_is_left_alone(void)
{
	check_connection(VACANT, VACANT, VACANT);
	CHECK_STR(text_of(END(REAL(getsockname), bound(VACANT, SOCK_DGRAM))), VACANT);
}

static void a_socket_can_be_bound_to_an_interface(void)
{
	int listener = socket_for(FIRST, SOCK_STREAM), client = socket_for(FIRST, SOCK_STREAM);
	CHECK_FAILS(setsockopt(client, SOL_SOCKET, SO_BINDTODEVICE, "ensim2", 6), -1, ENODEV);
	CHECK_EQ(setsockopt(client, SOL_SOCKET, SO_BINDTODEVICE, "ensim0", 6), 0);
	SET_OPTION(listener, SOL_SOCKET, SO_BINDTOIFINDEX, 32000);
	CHECK_EQ(listen(listener, 1), 0);
	CHECK_EQ(connect_to(client, at(FIRST, listener)), 0);
	CHECK_STR(text_of(END(getsockname, client)), FIRST);
}

static void groups_are_joined_by_address_or_by_index(void)
{
	struct in_addr group = { inet_addr(GROUP) }, first = { inet_addr(FIRST) }, chosen;
	struct group_req by_protocol = { .gr_interface = 32000 };
	*(union address *)&by_protocol.gr_group = address_of(GROUP, 0);
	for (int way = 0; way < 4; way++) {
		int member = bound(GROUP, SOCK_DGRAM), sender = socket_for(GROUP, SOCK_DGRAM);
		SET_OPTION(member, IPPROTO_IP, IP_MULTICAST_ALL, 0);
		SET_OPTION(sender, IPPROTO_IP, IP_MULTICAST_TTL, 0);
		struct ip_mreqn by_index = { group, .imr_ifindex = 32000 };
		if (way == 0)
			SET_OPTION(member, IPPROTO_IP, IP_ADD_MEMBERSHIP, ((struct ip_mreq){ group, first }));
		else if (way == 1)
			SET_OPTION(member, IPPROTO_IP, IP_ADD_MEMBERSHIP, by_index);
		else if (way == 2)
			SET_OPTION(member, IPPROTO_IP, MCAST_JOIN_GROUP, by_protocol);
		else
			SET_OPTION(member, IPPROTO_IP, IP_ADD_SOURCE_MEMBERSHIP,
				   ((struct ip_mreq_source){ group, first, first }));
		if (way % 2)
			SET_OPTION(sender, IPPROTO_IP, IP_MULTICAST_IF, by_index);
		else
			SET_OPTION(sender, IPPROTO_IP, IP_MULTICAST_IF, first);
		CHECK_EQ(getsockopt(sender, IPPROTO_IP, IP_MULTICAST_IF, &chosen, &(socklen_t){ 4 }), 0);
		CHECK_STR(ip_text(&chosen), FIRST);
		CHECK_EQ(send_to(sender, at(GROUP, member)), 1);
		CHECK_SENDER(member, FIRST);
		close(member);
	}
}

/* Joins or leaves in one of six ways. The last two are IPv6's. */
static int change_group(int fd, int way, bool joins, int index, const char *ip)
{
	struct in_addr group = { inet_addr(GROUP) }, own = { inet_addr(ip) }, source = { inet_addr(FIRST) };
	union address group6 = address_of("ff02::fb", 0);
	struct group_req any = { index };
	*(union address *)&any.gr_group = way < 4 ? address_of(GROUP, 0) : group6;
	const struct { int join, leave; void *value; socklen_t len; } ways[] = {
		{ IP_ADD_MEMBERSHIP, IP_DROP_MEMBERSHIP, &(struct ip_mreq){ group, own }, 8 },
		{ IP_ADD_MEMBERSHIP, IP_DROP_MEMBERSHIP, &(struct ip_mreqn){ group, { 0 }, index }, 12 },
		{ MCAST_JOIN_GROUP, MCAST_LEAVE_GROUP, &any, sizeof(any) },
		{ IP_ADD_SOURCE_MEMBERSHIP, IP_DROP_SOURCE_MEMBERSHIP,
		  &(struct ip_mreq_source){ group, own, source }, 12 },
		{ IPV6_JOIN_GROUP, IPV6_LEAVE_GROUP, &(struct ipv6_mreq){ group6.v6.sin6_addr, index }, 20 },
		{ MCAST_JOIN_GROUP, MCAST_LEAVE_GROUP, &any, sizeof(any) },
	}, *it = &ways[way];
	return setsockopt(fd, way < 4 ? IPPROTO_IP : IPPROTO_IPV6, joins ? it->join : it->leave, it->value, it->len);
}

static void a_group_is_joined_and_left_on_each_interface(void)
{
	const int indexes[] = { 1, 32000, 32003 };
	const char *ips[] = { "127.0.0.1", FIRST, SECOND };
	int sender = bound(FIRST, SOCK_DGRAM);
	SET_OPTION(sender, IPPROTO_IP, IP_MULTICAST_TTL, 0);
#define CHANGE(joins, nth) change_group(fd, way, joins, indexes[(nth) % 3], ips[(nth) % 3])
	for (int way = 0; way < 6; way++) {
		int fd = bound(way < 4 ? GROUP : "::", SOCK_DGRAM);
		/* Each round needs the last one to have left the kernel's group. */
		for (int order = 0; order < 9; order++) {
			for (int nth = order / 3; nth < order / 3 + 3; nth++) {
				CHECK_EQ(CHANGE(true, nth), 0);
				CHECK_FAILS(CHANGE(true, nth), -1, way == 3 ? EADDRNOTAVAIL : EADDRINUSE);
			}
			for (int nth = order; nth < order + 3; nth++) {
				if (way < 4) {
					CHECK_EQ(send_to(sender, at(GROUP, fd)), 1);
					CHECK_SENDER(fd, FIRST);
				}
				CHECK_EQ(CHANGE(false, nth), 0);
				CHECK_EQ(CHANGE(false, nth), -1);
			}
		}
		close(fd);
	}
}

static void a_refused_socket_has_no_address(void)
{
	const char *ips[][3] = { { "0.0.0.0", FIRST, SECOND }, { "::", MAPPED(FIRST), MAPPED(SECOND) } };
	for (int round = 0; round < 2; round++) {
		const char *any = ips[round][0], *first = ips[round][1], *second = ips[round][2];
		int server = bound(SECOND, SOCK_STREAM), client = socket_for(any, SOCK_STREAM);
		CHECK_FAILS(connect_to(client, at(first, server)), -1, ECONNREFUSED);
		CHECK_STR(text_of(END(getsockname, client)), any);
		CHECK_EQ(connect_to(client, at(second, server)), 0);
		CHECK_STR(text_of(END(getsockname, client)), second);
	}
}

static void an_error_names_the_port_that_sent_it(void)
{
	int other = bound(SECOND, SOCK_DGRAM), fd = socket_for(FIRST, SOCK_DGRAM);
	SET_OPTION(fd, IPPROTO_IP, IP_RECVERR, 1);
	CHECK_EQ(send_to(fd, at(FIRST, other)), 1);
	CHECK_EQ(poll(&(struct pollfd){ fd }, 1, -1), 1);
	struct { struct cmsghdr header; struct sock_extended_err error; struct sockaddr_in offender; } control;
	struct msghdr message = { .msg_control = &control, .msg_controllen = sizeof(control) };
	CHECK_EQ(recvmsg(fd, &message, MSG_ERRQUEUE), 0);
	CHECK_EQ(control.error.ee_errno, ECONNREFUSED);
	CHECK_STR(text_of(&control.offender), FIRST);
}

static void a_scope_may_name_an_interface(void)
{
	struct addrinfo hints = { .ai_flags = AI_NUMERICHOST }, *found;
	CHECK_EQ(getaddrinfo("fe80::1%ensim3", NULL, &hints, &found), 0);
	CHECK_STR(text_of(found->ai_addr), "fe80::1");
	CHECK_EQ(((struct sockaddr_in6 *)found->ai_addr)->sin6_scope_id, 32003);
	freeaddrinfo(found);
	CHECK_EQ(getaddrinfo("fe80::1%ensim2", NULL, &hints, &found), EAI_NONAME);
}

int main(int argc, char **argv)
{
	return RUN_CASE(argc, argv, CASE(tcp_has_the_ports_address_at_both_ends),
			CASE(mapped_addresses_work_too), CASE(each_address_is_its_own),
			CASE(udp_is_answered_from_the_address_that_was_asked),
			CASE(batches_are_translated_message_by_message),
			CASE(packet_info_names_the_port_both_ways),
			CASE(an_address_that_no_port_has_is_refused),
			CASE(an_address_of_the_real_machine_is_left_alone),
			CASE(a_socket_can_be_bound_to_an_interface),
			CASE(groups_are_joined_by_address_or_by_index),
			CASE(a_group_is_joined_and_left_on_each_interface),
			CASE(a_refused_socket_has_no_address), CASE(an_error_names_the_port_that_sent_it),
			CASE(a_scope_may_name_an_interface));
}
