/* Synchronous ids, address lookups, other processes, and refusals. */
#include "common.h"
#include <dlfcn.h>
#include <rdma/rsocket.h>

static struct rdma_cm_id *endpoint(const char *node, uint16_t port, int flags)
{
	struct rdma_addrinfo hints = { .ai_flags = flags, .ai_port_space = RDMA_PS_TCP }, *info;
	struct ibv_qp_init_attr attr = qp_attr(0);
	struct rdma_cm_id *id;
	char service[8];

	snprintf(service, sizeof service, "%d", ntohs(port));
	OK(rdma_getaddrinfo(node, service, &hints, &info));
	OK(rdma_create_ep(&id, info, NULL, &attr));
	rdma_freeaddrinfo(info);
	return id;
}

static void serve_a_child(const char *ip)
{
	struct rdma_cm_id *listener = endpoint(ip, 0, RAI_PASSIVE), *id;
	struct inbox *inbox;
	pid_t child;

	OK(rdma_listen(listener, 1));
	if (!(child = fork())) {
		id = endpoint(ip, rdma_get_src_port(listener), 0);
		CHECK(id->qp && id->event->event == RDMA_CM_EVENT_ROUTE_RESOLVED);
		OK(rdma_connect(id, NULL));
		CHECK_EQ(id->event->event, RDMA_CM_EVENT_ESTABLISHED);
		greet(id, NULL);
		OK(rdma_disconnect(id));
		CHECK_EQ(id->event->event, RDMA_CM_EVENT_DISCONNECTED);
		rdma_destroy_ep(id);
		exit(0);
	}
	OK(rdma_get_request(listener, &id));
	CHECK(id->qp && id->channel != listener->channel && id->event->listen_id == listener);
	inbox = post_inbox(id);
	OK(rdma_accept(id, NULL));
	expect_greeting(id, inbox);
	OK(rdma_disconnect(id));
	rdma_destroy_ep(id);
	rdma_destroy_ep(listener);
	expect_success(child);
}

static void endpoints_connect_across_a_fork(void)
{
	serve_a_child("127.0.0.1");
	serve_a_child("::1");
}

static void a_child_cannot_touch_its_parents_ids(void)
{
	struct rdma_cm_id *id = resolved_id(RDMA_PS_TCP);
	struct rdma_event_channel *channel = id->channel;
	struct rdma_cm_event *event;
	pid_t child;

	give_qp(id);
	OK(rdma_resolve_route(id, TIMEOUT_MS));
	CHECK(is_readable(channel, -1));
	if (!(child = fork())) {
		FAILS(rdma_get_cm_event(channel, &event), EBADF);
		FAILS(rdma_connect(id, NULL), EACCES);
		struct rdma_cm_id *own = resolved_id(RDMA_PS_TCP);

		CHECK(own->verbs == id->verbs && own->pd != id->pd);
		give_qp(own);
		rdma_destroy_qp(id);
		OK(rdma_destroy_id(id));
		rdma_destroy_event_channel(channel);
		exit(0);
	}
	expect_success(child);
	CHECK(is_readable(channel, 0));
	expect(id, RDMA_CM_EVENT_ROUTE_RESOLVED);
	CHECK_EQ(query(id->qp).qp_state, IBV_QPS_INIT);
}

/* It runs with one device, and with two. */
static void a_loopback_bind_has_a_device_unless_that_is_a_choice(void)
{
	struct rdma_cm_id *server = new_id(new_channel(), RDMA_PS_TCP);
	struct rdma_cm_id *asker = new_id(new_channel(), RDMA_PS_TCP);
	int devices;
	struct ibv_context *first = MUST(rdma_get_devices(&devices))[0];

	OK(rdma_bind_addr(server, address("127.0.0.1", htons(7000))));
	CHECK(server->verbs == first);
	OK(rdma_bind_addr(asker, address("127.0.0.1", 0)));
	CHECK(asker->verbs == (devices == 1 ? first : NULL));
	OK(rdma_resolve_addr(asker, NULL, address("127.0.0.1", htons(7000)), TIMEOUT_MS));
	expect(asker, RDMA_CM_EVENT_ADDR_RESOLVED);
	CHECK(asker->verbs == first);
}

static void a_killed_peer_disconnects(void)
{
	struct rdma_cm_id *listener = new_listener(RDMA_PS_TCP, "0.0.0.0"), *id;
	pid_t child = fork();

	if (!child) {
		OK(rdma_connect(endpoint("127.0.0.1", rdma_get_src_port(listener), 0), NULL));
		raise(SIGKILL);
	}
	give_qp(id = take_request(listener));
	OK(rdma_accept(id, NULL));
	expect(id, RDMA_CM_EVENT_ESTABLISHED);
	expect(id, RDMA_CM_EVENT_DISCONNECTED);
}

static void a_synchronous_id_turns_events_into_errors(void)
{
	struct rdma_cm_id *id = endpoint("127.0.0.1", htons(7000), 0), *other;
	struct rdma_event_channel *channel = new_channel();

	FAILS(rdma_connect(id, NULL), ECONNREFUSED);
	CHECK(id->event->event == RDMA_CM_EVENT_REJECTED && id->event->status == 8);
	FAILS(rdma_migrate_id(id, NULL), EINVAL);
	OK(rdma_migrate_id(id, channel));
	CHECK(!id->event && id->channel == channel);
	FAILS(rdma_get_request(id, &other), EINVAL);
	rdma_destroy_ep(id);
}

static void getaddrinfo_follows_its_hints(void)
{
	struct rdma_addrinfo hints = { .ai_flags = RAI_NUMERICHOST }, *info;

	FAILS(rdma_getaddrinfo(NULL, NULL, NULL, &info), EINVAL);
	CHECK_EQ(rdma_getaddrinfo("no number", "7", &hints, &info), EAI_NONAME);

	hints.ai_port_space = RDMA_PS_UDP;
	hints.ai_src_addr = address("127.0.0.2", 0);
	hints.ai_src_len = sizeof(struct sockaddr_in);
	OK(rdma_getaddrinfo("127.0.0.1", "7", &hints, &info));
	CHECK(info->ai_family == AF_INET && info->ai_qp_type == IBV_QPT_UD && !info->ai_next);
	OK(memcmp(info->ai_dst_addr, address("127.0.0.1", htons(7)), info->ai_dst_len));
	CHECK(info->ai_src_addr != hints.ai_src_addr && info->ai_src_len == hints.ai_src_len);
	OK(memcmp(info->ai_src_addr, hints.ai_src_addr, info->ai_src_len));
	rdma_freeaddrinfo(info);

	hints = (struct rdma_addrinfo){ RAI_PASSIVE, AF_INET6 };
	OK(rdma_getaddrinfo(NULL, "7", &hints, &info));
	CHECK(info->ai_flags == RAI_PASSIVE && info->ai_port_space == RDMA_PS_TCP);
	CHECK(!info->ai_dst_addr && info->ai_src_len == sizeof(struct sockaddr_in6));
	OK(memcmp(info->ai_src_addr, address("::", htons(7)), info->ai_src_len));
	rdma_freeaddrinfo(info);
}

/* Older headers lack these calls and their events. */
static void the_library_raises_events_of_its_own(void)
{
	enum { ADDRINFO_RESOLVED = 16, USER = 18 };
	int (*write_event)(void *, int, int, uint64_t) = dlsym(RTLD_DEFAULT, "rdma_write_cm_event");
	int (*resolve)(void *, char *, char *, void *) = dlsym(RTLD_DEFAULT, "rdma_resolve_addrinfo");
	int (*query_info)(void *, void *) = dlsym(RTLD_DEFAULT, "rdma_query_addrinfo");
	struct rdma_event_channel *channel = new_channel();
	struct rdma_cm_id *id = new_id(channel, RDMA_PS_TCP);
	struct rdma_addrinfo *info;
	struct rdma_cm_event *event;

	FAILS(write_event(id, RDMA_CM_EVENT_REJECTED, 0, 0), EINVAL);
	start_resolving(id);
	CHECK(is_readable(channel, -1));
	OK(write_event(id, USER, -3, 0x123456789));
	expect(id, RDMA_CM_EVENT_ADDR_RESOLVED);
	CHECK(is_readable(channel, 0));
	OK(rdma_resolve_route(id, TIMEOUT_MS));
	event = take(channel, USER);
	CHECK(event->id == id && event->status == -3 && *(uint64_t *)&event->param == 0x123456789);
	OK(rdma_ack_cm_event(event));
	expect(id, RDMA_CM_EVENT_ROUTE_RESOLVED);

	FAILS(query_info(id, &info), ENOENT);
	OK(resolve(id, "127.0.0.1", "7", NULL));
	FAILS(resolve(id, "127.0.0.1", "7", NULL), EBUSY);
	expect(id, ADDRINFO_RESOLVED);
	OK(query_info(id, &info));
	OK(memcmp(info->ai_dst_addr, address("127.0.0.1", htons(7)), sizeof(struct sockaddr_in)));
	rdma_freeaddrinfo(info);

	OK(write_event(id, USER, 0, 0));
	OK(rdma_destroy_id(id));
	CHECK(!is_readable(channel, 0));
}

static void options_reach_the_manager(void)
{
	struct rdma_cm_id *ids[2], *id = resolved_id(RDMA_PS_UDP);
	uint8_t small = 1;
	int on = 1;

	for (int i = 0; i < 2; i++) {
		ids[i] = new_id(NULL, RDMA_PS_TCP);
		OK(rdma_set_option(ids[i], RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &on, sizeof on));
		OK(rdma_bind_addr(ids[i], address("0.0.0.0", htons(7000))));
	}
	FAILS(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &small, 1), EINVAL);
	OK(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &small, 1));
	FAILS(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &on, sizeof on), EINVAL);
	FAILS(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, NULL, 1), EFAULT);
	FAILS(rdma_set_option(id, RDMA_OPTION_ID, 99, &on, sizeof on), ENOSYS);
	FAILS(rdma_set_option(id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &on, sizeof on), EOPNOTSUPP);
}

static void bad_and_unmodelled_calls_are_refused(void)
{
	struct rdma_cm_id *id = new_id(new_channel(), RDMA_PS_TCP), *other;
	struct sockaddr_storage odd = { .ss_family = AF_UNIX };

	FAILS(rdma_create_id(NULL, &other, NULL, 77), EINVAL);
	FAILS(rdma_create_id(NULL, &other, NULL, RDMA_PS_IB), EOPNOTSUPP);
	FAILS(rdma_bind_addr(id, NULL), EINVAL);
	FAILS(rdma_bind_addr(id, (struct sockaddr *)&odd), EINVAL);
	odd.ss_family = AF_IB;
	FAILS(rdma_bind_addr(id, (struct sockaddr *)&odd), EOPNOTSUPP);
	FAILS(rdma_resolve_route(id, TIMEOUT_MS), EINVAL);
	FAILS(rdma_disconnect(id), EINVAL);
	FAILS(rdma_get_cm_event(id->channel, NULL), EINVAL);
	FAILS(rdma_ack_cm_event(NULL), EINVAL);
	FAILS(rdma_set_local_ece(id, &(struct ibv_ece){ 0 }), EINVAL);
	FAILS(rsocket(AF_INET, SOCK_STREAM, 0), EOPNOTSUPP);
	FAILS(rrecv(0, &odd, 1, 0), EOPNOTSUPP);
	FAILS(riomap(0, &odd, 1, 0, 0, 0), EOPNOTSUPP);
	CHECK_STR(rdma_event_str(RDMA_CM_EVENT_TIMEWAIT_EXIT), "RDMA_CM_EVENT_TIMEWAIT_EXIT");
	CHECK_STR(rdma_event_str(99), "UNKNOWN EVENT");
}

int main(int argc, char **argv)
{
	return RUN_CASE(argc, argv,
			CASE(endpoints_connect_across_a_fork),
			CASE(a_child_cannot_touch_its_parents_ids),
			CASE(a_loopback_bind_has_a_device_unless_that_is_a_choice),
			CASE(a_killed_peer_disconnects),
			CASE(a_synchronous_id_turns_events_into_errors),
			CASE(getaddrinfo_follows_its_hints),
			CASE(the_library_raises_events_of_its_own),
			CASE(options_reach_the_manager),
			CASE(bad_and_unmodelled_calls_are_refused));
}
