/* Event channels as file descriptors, and the calls that wait for acknowledgements. */
#include "common.h"
#include <sys/epoll.h>

static int get_event(void *channel)
{
	struct rdma_cm_event *event;

	return rdma_get_cm_event(channel, &event) ?: rdma_ack_cm_event(event);
}

static int get_request(void *listener)
{
	struct rdma_cm_id *id;

	return rdma_get_request(listener, &id);
}

static int destroy(void *id)
{
	return rdma_destroy_id(id);
}

static int make_synchronous(void *id)
{
	return rdma_migrate_id(id, NULL);
}

/* An id on `channel` whose ADDR_RESOLVED is known to be unread. */
static struct rdma_cm_id *id_with_event(struct rdma_event_channel *channel)
{
	struct rdma_event_channel *first = new_channel();
	struct rdma_cm_id *id = new_id(first, RDMA_PS_TCP);

	start_resolving(id);
	CHECK(is_readable(first, -1));
	OK(rdma_migrate_id(id, channel));
	CHECK(id->channel == channel && !is_readable(first, 0));
	rdma_destroy_event_channel(first);
	return id;
}

static void readable_exactly_while_an_event_is_unread(void)
{
	struct rdma_event_channel *channel = new_channel();
	struct rdma_cm_id *ids[3];

	CHECK(fcntl(channel->fd, F_GETFD) & FD_CLOEXEC);
	CHECK(!is_readable(channel, 0));
	for (int i = 0; i < 3; i++) {
		ids[i] = id_with_event(channel);
		CHECK(is_readable(channel, 0));
	}
	for (int i = 0; i < 2; i++) {
		expect(ids[i], RDMA_CM_EVENT_ADDR_RESOLVED);
		CHECK(is_readable(channel, 0));
	}
	OK(rdma_destroy_id(ids[2]));
	CHECK(!is_readable(channel, 0));
}

static void nonblocking_with_epoll(void)
{
	struct rdma_event_channel *channel = new_channel();
	struct rdma_cm_id *id = new_id(channel, RDMA_PS_TCP);
	struct epoll_event ready = { .events = EPOLLIN | EPOLLET };
	int epoll = epoll_create1(0);

	OK(fcntl(channel->fd, F_SETFL, O_NONBLOCK));
	OK(epoll_ctl(epoll, EPOLL_CTL_ADD, channel->fd, &ready));
	FAILS(get_event(channel), EAGAIN);
	start_resolving(id);
	CHECK_EQ(epoll_wait(epoll, &ready, 1, -1), 1);
	expect(id, RDMA_CM_EVENT_ADDR_RESOLVED);
	FAILS(get_event(channel), EAGAIN);
	OK(epoll_wait(epoll, &ready, 1, 0));
	OK(rdma_resolve_route(id, TIMEOUT_MS));
	CHECK_EQ(epoll_wait(epoll, &ready, 1, -1), 1);
	expect(id, RDMA_CM_EVENT_ROUTE_RESOLVED);
}

static void cancel(struct call *call)
{
	void *result;

	OK(pthread_cancel(call->thread));
	OK(pthread_join(call->thread, &result));
	CHECK(result == PTHREAD_CANCELED);
}

static void waits_can_be_cancelled(void)
{
	struct rdma_event_channel *channel = new_channel();
	struct rdma_cm_id *id = new_id(channel, RDMA_PS_TCP), *listener = new_id(NULL, RDMA_PS_TCP);

	cancel(start_blocking(get_event, channel));
	start_resolving(id);
	expect(id, RDMA_CM_EVENT_ADDR_RESOLVED);

	OK(rdma_listen(listener, 1));
	cancel(start_blocking(get_request, listener));
	OK(rdma_destroy_id(listener));
}

static void ignore(int signal)
{
	(void)signal;
}

static void signals_interrupt_unless_they_restart(void)
{
	struct rdma_event_channel *channel = new_channel();
	struct sigaction action = { .sa_handler = ignore };
	struct call *call = start_blocking(get_event, channel);

	OK(sigaction(SIGUSR1, &action, NULL));
	OK(pthread_kill(call->thread, SIGUSR1));
	FAILS(finish(call), EINTR);

	action.sa_flags = SA_RESTART;
	OK(sigaction(SIGUSR1, &action, NULL));
	call = start_blocking(get_event, channel);
	OK(pthread_kill(call->thread, SIGUSR1));
	check_blocks(call);
	start_resolving(new_id(channel, RDMA_PS_TCP));
	OK(finish(call));
}

static void each_waiting_thread_gets_an_event(void)
{
	struct rdma_event_channel *channel = new_channel();
	struct call *calls[4];

	for (int i = 0; i < 4; i++)
		calls[i] = start_blocking(get_event, channel);
	for (int i = 0; i < 4; i++)
		start_resolving(new_id(channel, RDMA_PS_TCP));
	for (int i = 0; i < 4; i++)
		OK(finish(calls[i]));
	CHECK(!is_readable(channel, 0));
}

static void destroy_and_migrate_wait_for_acknowledgements(void)
{
	int (*functions[])(void *) = { destroy, make_synchronous };

	for (int i = 0; i < 2; i++) {
		struct rdma_cm_id *id = id_with_event(new_channel());
		struct rdma_cm_event *event = take(id->channel, RDMA_CM_EVENT_ADDR_RESOLVED);
		struct call *call = start_blocking(functions[i], id);

		OK(rdma_ack_cm_event(event));
		OK(finish(call));
	}
}

static void a_request_is_its_listeners_event(void)
{
	struct rdma_cm_id *listener = new_listener(RDMA_PS_TCP, "0.0.0.0");
	struct rdma_cm_id *client = routed_id(RDMA_PS_TCP, "127.0.0.1", rdma_get_src_port(listener));
	struct rdma_cm_event *request;
	struct call *call;

	give_qp(client);
	OK(rdma_connect(client, NULL));
	request = take(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST);
	OK(rdma_destroy_id(request->id));
	call = start_blocking(destroy, listener);
	OK(rdma_ack_cm_event(request));
	OK(finish(call));
	CHECK_EQ(take(client->channel, RDMA_CM_EVENT_REJECTED)->status, 28);
}

static void a_channel_takes_its_ids_along(void)
{
	struct rdma_cm_id *listener = new_listener(RDMA_PS_TCP, "0.0.0.0");
	struct rdma_cm_id *other = new_id(new_channel(), RDMA_PS_TCP);
	struct sockaddr *taken = address("0.0.0.0", rdma_get_src_port(listener));
	int fd = listener->channel->fd;

	FAILS(rdma_bind_addr(other, taken), EADDRNOTAVAIL);
	rdma_destroy_event_channel(listener->channel);
	FAILS(fcntl(fd, F_GETFD), EBADF);
	OK(rdma_bind_addr(other, taken));
	FAILS(rdma_listen(listener, 1), EBADF);
	FAILS(rdma_destroy_id(listener), EBADF);
}

int main(int argc, char **argv)
{
	return RUN_CASE(argc, argv,
			CASE(readable_exactly_while_an_event_is_unread),
			CASE(nonblocking_with_epoll),
			CASE(waits_can_be_cancelled),
			CASE(signals_interrupt_unless_they_restart),
			CASE(each_waiting_thread_gets_an_event),
			CASE(destroy_and_migrate_wait_for_acknowledgements),
			CASE(a_request_is_its_listeners_event),
			CASE(a_channel_takes_its_ids_along));
}
