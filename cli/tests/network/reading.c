/* The ways in which programs send netlink's requests, and read its answers. */
#include <pthread.h>
#include <sys/wait.h>

#include "netlink.h"

static union {
	struct nlmsghdr header;
	char bytes[4096];
} page, other_page;

static int ours_in(struct nlmsghdr *it, int len, bool *is_done)
{
	int count = 0;
	for (; NLMSG_OK(it, len); it = NLMSG_NEXT(it, len)) {
		*is_done = it->nlmsg_type == NLMSG_DONE;
		count += !*is_done && !strncmp(link_name(it), "ensim", 5);
	}
	CHECK_EQ(len, 0);
	return count;
}

/* With 32 devices. */
static void a_long_dump_comes_in_pages(void)
{
	int fd = route_socket(), ours = 0;
	submit(fd, link_request(NLM_F_DUMP, 0));
	for (bool is_done = false; !is_done;) {
		CHECK(is_readable(fd));
		int len = recv(fd, &page, sizeof(page), MSG_TRUNC);
		CHECK(len > 0 && len <= sizeof(page));
		ours += ours_in(&page.header, len, &is_done);
	}
	CHECK_EQ(ours, 32);
	CHECK_FAILS(recv(fd, &page, sizeof(page), MSG_DONTWAIT), -1, EAGAIN);
}

static void a_peek_leaves_a_datagram_and_a_short_read_cuts_it(void)
{
	int fd = route_socket();
	submit(fd, link_request(NLM_F_ACK, 32000));
	int len = recv(fd, &page, sizeof(page), MSG_PEEK);
	CHECK_STR(link_name(&page.header), "ensim0");

	struct iovec parts[] = { { other_page.bytes, 10 }, { NULL, 0 }, { other_page.bytes + 10, 30 } };
	struct msghdr message = { .msg_iov = parts, .msg_iovlen = COUNT(parts) };
	CHECK_EQ(recvmsg(fd, &message, MSG_PEEK | MSG_TRUNC), len);
	errno = EDOM;
	CHECK_EQ(recvmsg(fd, &message, 0), 40);
	CHECK_EQ(errno, EDOM);
	CHECK_EQ(message.msg_flags, MSG_TRUNC);
	CHECK_EQ(memcmp(&page, &other_page, 40), 0);
	CHECK_EQ(other_page.bytes[40], 0);

	SET_OPTION(fd, SOL_NETLINK, NETLINK_PKTINFO, 1);
	char control[64] __attribute__((aligned(8)));
	message = (struct msghdr){ NULL, 0, parts, COUNT(parts), control, sizeof(control) };
	CHECK_EQ(recvmsg(fd, &message, 0), NLMSG_LENGTH(sizeof(struct nlmsgerr)));
	CHECK_EQ(message.msg_flags, 0);
	CHECK_EQ(MUST(CMSG_FIRSTHDR(&message))->cmsg_type, NETLINK_PKTINFO);
	CHECK_EQ(other_page.header.nlmsg_type, NLMSG_ERROR);
	CHECK(!is_readable(fd));
}

static void fortified_and_batched_calls_see_ours(void)
{
	int fd = route_socket();
	struct request requests[] = { link_request(0, 32000), link_request(0, 32001) };
	struct iovec parts[] = { { &requests[0], requests[0].header.nlmsg_len },
				 { &requests[1], requests[1].header.nlmsg_len } };
	struct mmsghdr sent[] = { { { .msg_iov = &parts[0], 1 } }, { { .msg_iov = &parts[1], 1 } } };
	CHECK_EQ(sendmmsg(fd, sent, 2, 0), 2);
	CHECK_EQ(sent[1].msg_len, parts[1].iov_len);
	CHECK(__recv_chk(fd, &page, sizeof(page), sizeof(page), 0) > 0);
	CHECK_STR(link_name(&page.header), "ensim0");
	CHECK(__recvfrom_chk(fd, &page, sizeof(page), sizeof(page), 0, NULL, NULL) > 0);
	CHECK_STR(link_name(&page.header), "ibsim1");

	CHECK_EQ(sendmmsg(fd, sent, 2, 0), 2);
	struct iovec pages[] = { { &page, sizeof(page) }, { &other_page, sizeof(page) } };
	struct mmsghdr got[3] = { { { .msg_iov = &pages[0], 1 } }, { { .msg_iov = &pages[1], 1 } } };
	CHECK_EQ(recvmmsg(fd, got, 3, MSG_WAITFORONE, NULL), 2);
	CHECK_EQ(got[1].msg_len, other_page.header.nlmsg_len);
	CHECK_STR(link_name(&page.header), "ensim0");
	CHECK_STR(link_name(&other_page.header), "ibsim1");
}

static void answers_keep_the_order_of_one_sends_requests(void)
{
	int fd = route_socket();
	struct request requests[] = { link_request(NLM_F_ACK, 32003), link_request(NLM_F_ACK, 1),
				      link_request(NLM_F_ACK, 32002), link_request(NLM_F_ACK, 32000) };
	struct iovec parts[COUNT(requests)];
	for (size_t at = 0; at < COUNT(requests); at++)
		parts[at] = (struct iovec){ &requests[at], requests[at].header.nlmsg_len };
	struct msghdr message = { .msg_iov = parts, .msg_iovlen = COUNT(parts) };
	CHECK_EQ(sendmsg(fd, &message, 0), COUNT(parts) * parts[0].iov_len);
	CHECK_STR(link_name(only_message(read_answer(fd))), "ensim3");
	CHECK_STR(link_name(only_message(read_answer(fd))), "lo");
	CHECK_EQ(read_answer(fd).error, ENODEV);
	CHECK_STR(link_name(only_message(read_answer(fd))), "ensim0");
}

static void *read_a_link(void *fd)
{
	CHECK(recv((long)fd, &page, sizeof(page), 0) > 0);
	return (void *)link_name(&page.header);
}

static void a_reader_may_wait_before_the_request(void)
{
	long fd = route_socket();
	for (int round = 0; round < 200; round++) {
		pthread_t reader;
		void *name;
		CHECK_EQ(pthread_create(&reader, NULL, read_a_link, (void *)fd), 0);
		sched_yield();
		submit(fd, link_request(0, 32000));
		CHECK_EQ(pthread_join(reader, &name), 0);
		CHECK_STR(name, "ensim0");
	}
}

static void an_unread_answer_ends_with_its_socket(void)
{
	int fd = route_socket(), ends[2];
	submit(fd, link_request(NLM_F_DUMP, 0));
	close(fd);
	CHECK_EQ(route_socket(), fd);
	struct request filtered = with_u32(link_request(NLM_F_DUMP, 0), IFLA_MASTER, 1);
	CHECK_EQ(exchange(fd, filtered).count, 0);

	submit(fd, link_request(NLM_F_DUMP, 0));
	while (is_readable(fd))
		CHECK(read(fd, &page, sizeof(page)) > 0);
	CHECK_EQ(exchange(fd, filtered).count, 0);

	close(fd);
	CHECK_EQ(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends), 0);
	CHECK_EQ(ends[0], fd);
	struct request request = link_request(0, 32000);
	submit(fd, request);
	CHECK_EQ(recv(ends[1], &page, sizeof(page), 0), request.header.nlmsg_len);
	CHECK_EQ(memcmp(&page, &request, request.header.nlmsg_len), 0);
}

static void a_duplicate_is_known_by_its_address(void)
{
	int fd = dup(route_socket());
	struct request request = link_request(NLM_F_ACK, 32000);
	struct sockaddr_nl kernel = { AF_NETLINK };
	CHECK(sendto(fd, &request, request.header.nlmsg_len, 0, (void *)&kernel, sizeof(kernel)) > 0);
	CHECK_STR(link_name(only_message(read_answer(fd))), "ensim0");

	/* As Python does. */
	fd = dup(route_socket());
	CHECK_EQ(getsockname(fd, (void *)&kernel, &(socklen_t){ sizeof(kernel) }), 0);
	CHECK_STR(link_name(only_message(exchange(fd, request))), "ensim0");
}

static void *ask_for_ever(void *unused)
{
	char answer[1024];
	for (int fd = route_socket();;) {
		submit(fd, link_request(0, 32000));
		CHECK(recv(fd, answer, sizeof(answer), 0) > 0);
	}
	return unused;
}

static void a_child_may_ask_whatever_its_parent_was_doing(void)
{
	pthread_t asker;
	CHECK_EQ(pthread_create(&asker, NULL, ask_for_ever, NULL), 0);
	for (int round = 0, status; round < 100; round++) {
		pid_t child = fork();
		if (!child) {
			struct answer answer = exchange(route_socket(), link_request(NLM_F_ACK, 32001));
			CHECK_STR(link_name(only_message(answer)), "ibsim1");
			_exit(0);
		}
		CHECK(waitpid(child, &status, 0) == child && status == 0);
	}
}

static void a_child_may_read_what_its_parent_asked_for(void)
{
	int fd = route_socket(), status;
	submit(fd, link_request(NLM_F_DUMP, 0));
	pid_t child = fork();
	if (!child) {
		struct answer links = read_answer(fd);
		CHECK_STR(link_name(links.messages[links.count - 1]), "ensim3");
		_exit(0);
	}
	CHECK(waitpid(child, &status, 0) == child && status == 0);
	CHECK_EQ(exchange(fd, with_u32(link_request(NLM_F_DUMP, 0), IFLA_MASTER, 1)).count, 0);
}

/* Whatever is cut off or garbled, the send succeeds and the socket stays usable. */
static void malformed_requests_do_no_harm(void)
{
	const struct request whole[] = {
		with(link_request(0, 0), IFLA_IFNAME, "ensim0", 7),
		with_u32(REQUEST(RTM_GETROUTE, 0, rtmsg, AF_INET), RTA_DST, inet_addr(FIRST)),
		REQUEST(RTM_GETADDR, NLM_F_DUMP, ifaddrmsg, .ifa_index = 32000),
	};
	int fd = route_socket();
	for (const struct request *it = whole; it < whole + COUNT(whole); it++) {
		for (size_t at = NLMSG_HDRLEN; at <= it->header.nlmsg_len; at++) {
			struct request cut = *it, garbled = *it;
			CHECK_EQ(send(fd, &cut, at, 0), at);
			cut.header.nlmsg_len = at;
			submit(fd, cut);
			garbled.body[at - NLMSG_HDRLEN] = -1;
			submit(fd, garbled);
			while (is_readable(fd))
				CHECK(recv(fd, &page, sizeof(page), 0) > 0);
		}
	}
	CHECK_STR(link_name(only_message(exchange(fd, link_request(NLM_F_ACK, 32000)))), "ensim0");
}

int main(int argc, char **argv)
{
	return RUN_CASE(argc, argv, CASE(a_long_dump_comes_in_pages),
			CASE(a_peek_leaves_a_datagram_and_a_short_read_cuts_it),
			CASE(fortified_and_batched_calls_see_ours),
			CASE(answers_keep_the_order_of_one_sends_requests),
			CASE(a_reader_may_wait_before_the_request),
			CASE(an_unread_answer_ends_with_its_socket),
			CASE(a_duplicate_is_known_by_its_address),
			CASE(a_child_may_ask_whatever_its_parent_was_doing),
			CASE(a_child_may_read_what_its_parent_asked_for),
			CASE(malformed_requests_do_no_harm));
}
