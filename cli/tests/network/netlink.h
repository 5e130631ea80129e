/* Netlink by hand. */
#include "common.h"

#include <linux/rtnetlink.h>
#include <rdma/rdma_netlink.h>

#define SEQUENCE 77
#define NLDEV(command) RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_##command)

struct request {
	struct nlmsghdr header;
	char body[128];
};

static inline struct request request_of(int type, int flags, const void *start, size_t len)
{
	struct request request = { { NLMSG_SPACE(len), type, NLM_F_REQUEST | flags, SEQUENCE } };
	memcpy(request.body, start, len);
	return request;
}

#define REQUEST(type, flags, kind, ...) \
	request_of(type, flags, &(struct kind){ __VA_ARGS__ }, sizeof(struct kind))

static inline struct request with(struct request request, int type, const void *value, size_t len)
{
	struct rtattr *attribute = (void *)((char *)&request + request.header.nlmsg_len);
	*attribute = (struct rtattr){ RTA_LENGTH(len), type };
	memcpy(RTA_DATA(attribute), value, len);
	request.header.nlmsg_len += RTA_SPACE(len);
	return request;
}

static inline struct request with_u32(struct request request, int type, uint32_t value)
{
	return with(request, type, &value, sizeof(value));
}

static inline void submit(int fd, struct request request)
{
	CHECK_EQ(send(fd, &request, request.header.nlmsg_len, 0), request.header.nlmsg_len);
}

/* Among those that follow a struct of `start` bytes. */
static inline void *attribute(struct nlmsghdr *message, size_t start, int type)
{
	int len = NLMSG_PAYLOAD(message, start);
	struct rtattr *it = NLMSG_DATA(message) + start;
	while (RTA_OK(it, len) && it->rta_type != type)
		it = RTA_NEXT(it, len);
	return RTA_OK(it, len) ? RTA_DATA(it) : NULL;
}

#define VALUE(kind, message, start, type) \
	({                                \
		kind value_;              \
		*(kind *)memcpy(&value_, MUST(attribute(message, start, type)), sizeof(kind)); \
	})

/* The messages of a whole answer, and the errno with which it ends. */
struct answer {
	struct nlmsghdr **messages;
	int count, error;
};

/* Reads one datagram, which must be from the kernel and be there already. Says if more follow. */
static inline bool read_datagram(int fd, struct answer *answer)
{
	struct sockaddr_nl own, sender;
	socklen_t own_len = sizeof(own), sender_len = sizeof(sender);
	CHECK_EQ(getsockname(fd, (void *)&own, &own_len), 0);
	CHECK(is_readable(fd));
	int len = recv(fd, NULL, 0, MSG_PEEK | MSG_TRUNC | MSG_DONTWAIT);
	CHECK(len > 0);
	struct nlmsghdr *it = MUST(malloc(len));
	CHECK_EQ(recvfrom(fd, it, len, 0, (void *)&sender, &sender_len), len);
	CHECK(sender_len == sizeof(sender) && sender.nl_family == AF_NETLINK && !sender.nl_pid);
	for (; NLMSG_OK(it, len); it = NLMSG_NEXT(it, len)) {
		CHECK_EQ(it->nlmsg_seq, SEQUENCE);
		CHECK_EQ(it->nlmsg_pid, own.nl_pid);
		if (it->nlmsg_type == NLMSG_DONE || it->nlmsg_type == NLMSG_ERROR) {
			CHECK_EQ(len, it->nlmsg_len);
			answer->error = -*(int *)NLMSG_DATA(it);
			return false;
		}
		answer->messages = MUST(reallocarray(answer->messages, answer->count + 1, sizeof(it)));
		answer->messages[answer->count++] = it;
	}
	CHECK_EQ(len, 0);
	return true;
}

static inline struct answer read_answer(int fd)
{
	struct answer answer = { 0 };
	while (read_datagram(fd, &answer))
		;
	return answer;
}

/* For a dump, or a request that is acknowledged. Nothing may be left to read. */
static inline struct answer exchange(int fd, struct request request)
{
	submit(fd, request);
	struct answer answer = read_answer(fd);
	CHECK(!is_readable(fd));
	return answer;
}

static inline struct nlmsghdr *only_message(struct answer answer)
{
	CHECK_EQ(answer.error, 0);
	CHECK_EQ(answer.count, 1);
	return answer.messages[0];
}

static inline int route_socket(void)
{
	return open_socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE);
}

static inline struct request link_request(int flags, int index)
{
	return REQUEST(RTM_GETLINK, flags, ifinfomsg, .ifi_index = index);
}

static inline const char *link_name(struct nlmsghdr *link)
{
	CHECK_EQ(link->nlmsg_type, RTM_NEWLINK);
	return attribute(link, sizeof(struct ifinfomsg), IFLA_IFNAME);
}
