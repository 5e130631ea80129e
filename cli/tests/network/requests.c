/* What netlink answers. */
#include <endian.h>
#include <infiniband/verbs.h>

#include "netlink.h"

#define LINK sizeof(struct ifinfomsg)
#define ADDRESS sizeof(struct ifaddrmsg)
#define ROUTE sizeof(struct rtmsg)

static int strict_socket(void)
{
	int fd = route_socket();
	SET_OPTION(fd, SOL_NETLINK, NETLINK_GET_STRICT_CHK, 1);
	return fd;
}

static void check_link(struct nlmsghdr *message, const struct interface *it)
{
	struct ifinfomsg *link = NLMSG_DATA(message);
	CHECK_STR(link_name(message), it->name);
	CHECK_EQ(link->ifi_index, it->index);
	CHECK_EQ(link->ifi_type, it->type);
	CHECK_EQ(link->ifi_flags & 0xffff, FLAGS);
	CHECK_EQ(VALUE(uint32_t, message, LINK, IFLA_MTU), it->mtu);
}

static void links_come_in_dumps_by_name_and_by_index(void)
{
	int fd = route_socket(), at = 0;
	struct answer all = exchange(fd, REQUEST(RTM_GETLINK, NLM_F_DUMP, rtgenmsg, AF_PACKET));
	for (struct if_nameindex *real = MUST(REAL(if_nameindex)()); real->if_name; real++)
		CHECK_STR(link_name(all.messages[at++]), real->if_name);
	CHECK_EQ(all.count, at + COUNT(interfaces));
	EACH_INTERFACE(it) {
		CHECK(all.messages[at]->nlmsg_flags & NLM_F_MULTI);
		check_link(all.messages[at++], it);
		check_link(only_message(exchange(fd, link_request(NLM_F_ACK, it->index))), it);
		struct request named = with(link_request(NLM_F_ACK, 0), IFLA_IFNAME, it->name, 7);
		check_link(only_message(exchange(fd, named)), it);
	}
	CHECK_STR(link_name(only_message(exchange(fd, link_request(NLM_F_ACK, 1)))), "lo");
	CHECK_EQ(exchange(fd, link_request(0, 32002)).error, ENODEV);
	CHECK_EQ(exchange(fd, with_u32(link_request(NLM_F_DUMP, 0), IFLA_MASTER, 1)).count, 0);
}

static void links_have_kinds_and_statistics(void)
{
	int fd = route_socket();
	struct { struct rtattr header; char name[8]; } kind = { { RTA_LENGTH(6), IFLA_INFO_KIND }, "ipoib" };
	struct answer all = exchange(fd, with(link_request(NLM_F_DUMP, 0), IFLA_LINKINFO, &kind, sizeof(kind)));
	/* A kernel that does not know the kind gives all of its own. */
	int ours = 0;
	for (int at = 0; at < all.count; at++)
		ours += !!strstr(link_name(all.messages[at]), "sim");
	CHECK_EQ(ours, 1);
	struct nlmsghdr *last = all.messages[all.count - 1];
	CHECK_STR(link_name(last), "ibsim1");
	CHECK_EQ(memcmp(MUST(attribute(last, LINK, IFLA_LINKINFO)), &kind, sizeof(kind)), 0);

	struct request request = REQUEST(RTM_GETSTATS, NLM_F_ACK, if_stats_msg, .ifindex = 32003,
					 .filter_mask = IFLA_STATS_FILTER_BIT(IFLA_STATS_LINK_64));
	struct nlmsghdr *one = only_message(exchange(fd, request));
	CHECK_EQ(((struct if_stats_msg *)NLMSG_DATA(one))->ifindex, 32003);
	CHECK_EQ(VALUE(uint64_t, one, sizeof(struct if_stats_msg), IFLA_STATS_LINK_64), 0);
}

/* How many of an answer's addresses are this interface's. */
static int addresses_of(struct answer answer, const struct interface *it)
{
	int count = 0;
	CHECK_EQ(answer.error, 0);
	for (int at = 0; at < answer.count; at++) {
		struct ifaddrmsg *address = NLMSG_DATA(answer.messages[at]);
		if (address->ifa_index != it->index)
			continue;
		CHECK_EQ(address->ifa_prefixlen, 24);
		CHECK_STR(ip_text(MUST(attribute(answer.messages[at], ADDRESS, IFA_LOCAL))), it->address);
		CHECK_STR(attribute(answer.messages[at], ADDRESS, IFA_LABEL), it->name);
		count++;
	}
	return count;
}

static struct answer dump_addresses(int fd, int family, int index)
{
	return exchange(fd, REQUEST(RTM_GETADDR, NLM_F_DUMP, ifaddrmsg, family, .ifa_index = index));
}

static void addresses_are_filtered_as_the_kernel_would(void)
{
	int lax = route_socket(), strict = strict_socket();
	EACH_INTERFACE(it) {
		CHECK_EQ(addresses_of(dump_addresses(strict, AF_UNSPEC, 0), it), 1);
		CHECK_EQ(addresses_of(dump_addresses(strict, AF_INET, 0), it), 1);
		CHECK_EQ(addresses_of(dump_addresses(strict, AF_INET6, 0), it), 0);
		CHECK_EQ(addresses_of(dump_addresses(strict, AF_INET, 1), it), 0);
		CHECK_EQ(addresses_of(dump_addresses(lax, AF_INET, 1), it), 1);
		CHECK_EQ(addresses_of(dump_addresses(strict, AF_INET6, it->index), it), 0);
		struct answer own = dump_addresses(strict, AF_UNSPEC, it->index);
		CHECK(own.count == 1 && addresses_of(own, it) == 1);
	}
	/* A strict dump must come with its whole struct, and then with nothing odd in it. */
	struct answer refused = exchange(strict, REQUEST(RTM_GETADDR, NLM_F_DUMP, ifaddrmsg, AF_INET, 9));
	CHECK(refused.error == EINVAL && !refused.count);
}

/* How many of an answer's routes of this type go through an interface. */
static int routes_through(struct answer answer, int index, int type)
{
	int count = 0;
	CHECK_EQ(answer.error, 0);
	for (int at = 0; at < answer.count; at++) {
		int *through = attribute(answer.messages[at], ROUTE, RTA_OIF);
		struct rtmsg *route = NLMSG_DATA(answer.messages[at]);
		count += through && *through == index && route->rtm_type == type;
	}
	return count;
}

static void each_interface_has_its_routes(void)
{
	int fd = strict_socket();
	struct request dump = REQUEST(RTM_GETROUTE, NLM_F_DUMP, rtmsg, AF_INET);
	struct request main_table = with_u32(dump, RTA_TABLE, RT_TABLE_MAIN);
	struct request of_no_family = REQUEST(RTM_GETROUTE, NLM_F_DUMP, rtmsg, 255);
	struct request of_ipv6 = REQUEST(RTM_GETROUTE, NLM_F_DUMP, rtmsg, AF_INET6);
	EACH_INTERFACE(it) {
		CHECK_EQ(routes_through(exchange(fd, of_no_family), it->index, RTN_UNICAST), 1);
		CHECK_EQ(routes_through(exchange(fd, of_ipv6), it->index, RTN_UNICAST), 0);
		CHECK_EQ(routes_through(exchange(fd, dump), it->index, RTN_UNICAST), 1);
		CHECK_EQ(routes_through(exchange(fd, dump), it->index, RTN_LOCAL), 1);
		CHECK_EQ(routes_through(exchange(fd, main_table), it->index, RTN_UNICAST), 1);
		CHECK_EQ(routes_through(exchange(fd, main_table), it->index, RTN_LOCAL), 0);
		CHECK_EQ(routes_through(exchange(fd, with_u32(dump, RTA_OIF, 1)), it->index, RTN_LOCAL), 0);

		struct nlmsghdr *own = only_message(exchange(fd, with_u32(main_table, RTA_OIF, it->index)));
		CHECK_EQ(((struct rtmsg *)NLMSG_DATA(own))->rtm_dst_len, 24);
		CHECK_EQ(VALUE(uint32_t, own, ROUTE, RTA_DST), inet_addr(it->address) & htonl(~0xff));
		CHECK_EQ(VALUE(uint32_t, own, ROUTE, RTA_PREFSRC), inet_addr(it->address));
	}
}

static struct request way_to(const char *ip)
{
	return with_u32(REQUEST(RTM_GETROUTE, NLM_F_ACK, rtmsg, AF_INET, 32), RTA_DST, inet_addr(ip));
}

static void a_lookup_finds_the_way(void)
{
	int fd = route_socket();
	struct answer own = exchange(fd, way_to(SECOND));
	CHECK_EQ(routes_through(own, 1, RTN_LOCAL), 1);
	CHECK_EQ(VALUE(uint32_t, only_message(own), ROUTE, RTA_PREFSRC), inet_addr(SECOND));
	CHECK_EQ(routes_through(exchange(fd, way_to(VACANT)), 32000, RTN_UNICAST), 1);
	CHECK_EQ(routes_through(exchange(fd, with_u32(way_to(FIRST), RTA_OIF, 32003)), 32003, RTN_UNICAST), 1);
	struct request elsewhere = with_u32(way_to(FIRST), RTA_OIF, 32001);
	CHECK_EQ(routes_through(exchange(fd, elsewhere), 32001, RTN_UNICAST), 1);
	((struct rtmsg *)elsewhere.body)->rtm_flags = RTM_F_FIB_MATCH;
	CHECK_EQ(exchange(fd, elsewhere).error, EHOSTUNREACH);
	CHECK_EQ(routes_through(exchange(fd, way_to("127.0.0.1")), 1, RTN_LOCAL), 1);
}

static void changes_are_refused(void)
{
	const struct request changes[] = {
		REQUEST(RTM_SETLINK, 0, ifinfomsg, .ifi_index = 32000, .ifi_change = IFF_UP),
		with(REQUEST(RTM_DELLINK, NLM_F_ACK, ifinfomsg, 0), IFLA_IFNAME, "ibsim1", 7),
		REQUEST(RTM_NEWADDR, NLM_F_CREATE, ifaddrmsg, AF_INET, .ifa_index = 32000),
		REQUEST(RTM_NEWTFILTER, NLM_F_CREATE, tcmsg, .tcm_ifindex = 32000),
		REQUEST(RTM_DELTCLASS, 0, tcmsg, .tcm_ifindex = 32001),
		with_u32(REQUEST(RTM_NEWROUTE, NLM_F_CREATE, rtmsg, AF_INET), RTA_OIF, 32003),
	};
	int fd = route_socket();
	for (int is_capped = 0; is_capped <= 1; is_capped++) {
		SET_OPTION(fd, SOL_NETLINK, NETLINK_CAP_ACK, is_capped);
		for (const struct request *it = changes; it < changes + COUNT(changes); it++) {
			struct { struct nlmsghdr header; int error; struct request echo; } refusal;
			size_t echoed = is_capped ? NLMSG_HDRLEN : it->header.nlmsg_len;
			submit(fd, *it);
			CHECK_EQ(recv(fd, &refusal, sizeof(refusal), 0), NLMSG_LENGTH(4 + echoed));
			CHECK_EQ(refusal.header.nlmsg_type, NLMSG_ERROR);
			CHECK_EQ(refusal.error, -EOPNOTSUPP);
			CHECK_EQ(memcmp(&refusal.echo, it, echoed), 0);
			CHECK(!is_readable(fd));
		}
	}
}

static struct request about(int type, int flags, int device)
{
	return with_u32(request_of(type, flags, "", 0), RDMA_NLDEV_ATTR_DEV_INDEX, device);
}

static void check_port(struct nlmsghdr *message, struct ibv_device *device)
{
	struct ibv_port_attr port;
	CHECK_EQ(ibv_query_port(MUST(ibv_open_device(device)), 1, &port), 0);
	CHECK_EQ(VALUE(uint8_t, message, 0, RDMA_NLDEV_ATTR_PORT_STATE), port.state);
	CHECK_EQ(VALUE(uint8_t, message, 0, RDMA_NLDEV_ATTR_PORT_PHYS_STATE), port.phys_state);
	int *lid = attribute(message, 0, RDMA_NLDEV_ATTR_LID);
	CHECK_EQ(!!lid, port.link_layer == IBV_LINK_LAYER_INFINIBAND);
	CHECK(!lid || *lid == port.lid);
	EACH_INTERFACE(it) {
		if (!strcmp(it->device, ibv_get_device_name(device))) {
			CHECK_STR(attribute(message, 0, RDMA_NLDEV_ATTR_NDEV_NAME), it->name);
			CHECK_EQ(VALUE(uint32_t, message, 0, RDMA_NLDEV_ATTR_NDEV_INDEX), it->index);
			return;
		}
	}
	CHECK(!attribute(message, 0, RDMA_NLDEV_ATTR_NDEV_NAME));
}

static void rdma_devices_are_those_of_verbs(void)
{
	int count, fd = open_socket(AF_NETLINK, SOCK_RAW, NETLINK_RDMA);
	struct ibv_device **devices = MUST(ibv_get_device_list(&count));
	struct answer all = exchange(fd, request_of(NLDEV(GET), NLM_F_DUMP | NLM_F_ACK, "", 0));
	CHECK_EQ(all.count, count);
	for (int at = 0; at < count; at++) {
		int index = VALUE(uint32_t, all.messages[at], 0, RDMA_NLDEV_ATTR_DEV_INDEX);
		CHECK_EQ(index, ibv_get_device_index(devices[at]));
		struct nlmsghdr *one = only_message(exchange(fd, about(NLDEV(GET), NLM_F_ACK, index)));
		CHECK_STR(attribute(one, 0, RDMA_NLDEV_ATTR_DEV_NAME), ibv_get_device_name(devices[at]));
		CHECK_EQ(VALUE(uint64_t, one, 0, RDMA_NLDEV_ATTR_NODE_GUID),
			 be64toh(ibv_get_device_guid(devices[at])));
		CHECK_EQ(VALUE(uint8_t, one, 0, RDMA_NLDEV_ATTR_DEV_NODE_TYPE), devices[at]->node_type);

		struct request port = about(NLDEV(PORT_GET), NLM_F_ACK, index);
		check_port(only_message(exchange(fd, with_u32(port, RDMA_NLDEV_ATTR_PORT_INDEX, 1))), devices[at]);
		check_port(only_message(exchange(fd, about(NLDEV(PORT_GET), NLM_F_DUMP, index))), devices[at]);
		CHECK_EQ(exchange(fd, with_u32(port, RDMA_NLDEV_ATTR_PORT_INDEX, 2)).error, EINVAL);
	}
	CHECK_EQ(exchange(fd, about(NLDEV(GET), 0, count)).error, EINVAL);
	CHECK_EQ(exchange(fd, about(NLDEV(RES_GET), NLM_F_DUMP, 0)).error, EOPNOTSUPP);
}

static void an_rdma_socket_is_no_routing_socket(void)
{
	int protocol, fd = open_socket(AF_NETLINK, SOCK_RAW, NETLINK_RDMA);
	socklen_t len = sizeof(protocol);
	CHECK_EQ(getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &len), 0);
	CHECK_EQ(protocol, NETLINK_RDMA);
	CHECK_EQ(exchange(fd, link_request(NLM_F_DUMP, 0)).error, EOPNOTSUPP);
	CHECK_EQ(exchange(route_socket(), about(NLDEV(GET), 0, 0)).error, EOPNOTSUPP);

	int listener = open_socket(AF_NETLINK, SOCK_RAW, NETLINK_RDMA);
	struct sockaddr_nl own = { AF_NETLINK, .nl_groups = 1 << 2 };
	CHECK_EQ(bind(listener, (void *)&own, len = sizeof(own)), 0);
	SET_OPTION(listener, SOL_NETLINK, NETLINK_ADD_MEMBERSHIP, 4);
	CHECK_EQ(getsockname(listener, (void *)&own, &len), 0);
	CHECK_EQ(own.nl_groups, 0);
}

int main(int argc, char **argv)
{
	return RUN_CASE(argc, argv, CASE(links_come_in_dumps_by_name_and_by_index),
			CASE(links_have_kinds_and_statistics),
			CASE(addresses_are_filtered_as_the_kernel_would),
			CASE(each_interface_has_its_routes), CASE(a_lookup_finds_the_way),
			CASE(changes_are_refused), CASE(rdma_devices_are_those_of_verbs),
			CASE(an_rdma_socket_is_no_routing_socket));
}
