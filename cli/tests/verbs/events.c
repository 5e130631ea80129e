/* Completion channels and asynchronous events. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/syscall.h>

#include "common.h"

/* Leaves one more notification on the channel. */
static void notify(struct side *s, struct ibv_qp *qp)
{
	CHECK_EQ(ibv_req_notify_cq(qp->send_cq, 0), 0);
	post_empty_write(qp);
	next_success(qp->send_cq);
	CHECK(is_readable(s->channel->fd, -1));
}

static void take_notification(struct side *s)
{
	struct ibv_cq *cq;
	void *cq_context;

	CHECK_EQ(ibv_get_cq_event(s->channel, &cq, &cq_context), 0);
	CHECK(cq == s->cq && cq_context == s->memory);
}

/* A QP in ERR whose LAST_WQE_REACHED is waiting. */
static struct ibv_qp *qp_with_event(struct side *s)
{
	struct ibv_qp_init_attr_ex init = qp_init(s, IBV_QPT_RC);
	struct ibv_qp *qp;

	init.srq = MUST(ibv_create_srq(s->pd, &(struct ibv_srq_init_attr){ .attr = { 4, 1 } }));
	qp = MUST(ibv_create_qp_ex(s->context, &init));
	connect_qp(qp, qp);
	MODIFY(qp, 0, .qp_state = IBV_QPS_ERR);
	CHECK(is_readable(s->context->async_fd, -1));
	return qp;
}

struct call {
	int (*function)(void *);
	void *argument;
	pthread_t thread;
	atomic_int tid, is_done, was_cleaned_up;
	int result, error;
};

static void clean_up(void *call)
{
	((struct call *)call)->was_cleaned_up = 1;
}

static void *run_call(void *pointer)
{
	struct call *call = pointer;

	pthread_cleanup_push(clean_up, call);
	call->tid = syscall(SYS_gettid);
	call->result = call->function(call->argument);
	call->error = errno;
	call->is_done = 1;
	pthread_cleanup_pop(0);
	return NULL;
}

/* Waits until the call sleeps, and fails if it returns instead. */
static void await_sleep(struct call *call)
{
	char path[64], state = 'R';

	while (state != 'S') {
		FILE *stat;

		sched_yield();
		CHECK(!call->is_done);
		sprintf(path, "/proc/self/task/%d/stat", call->tid);
		if ((stat = fopen(path, "r"))) {
			CHECK_EQ(fscanf(stat, "%*d (%*[^)]) %c", &state), 1);
			fclose(stat);
		}
	}
	CHECK(!call->is_done);
}

static void start_blocking(struct call *call, void *function, void *argument)
{
	*call = (struct call){ .function = function, .argument = argument };
	CHECK_EQ(pthread_create(&call->thread, NULL, run_call, call), 0);
	await_sleep(call);
}

static int finish(struct call *call)
{
	CHECK_EQ(pthread_join(call->thread, NULL), 0);
	return call->result;
}

static int get_cq_event(struct ibv_comp_channel *channel)
{
	struct ibv_cq *cq;
	void *cq_context;

	return ibv_get_cq_event(channel, &cq, &cq_context);
}

static int get_async_event(struct ibv_context *context)
{
	struct ibv_async_event event;

	return ibv_get_async_event(context, &event);
}

static void a_channel_is_readable_exactly_while_an_event_waits(void)
{
	struct side s = open_side(0);
	struct ibv_qp *qp = looped_qp(&s, 0);

	CHECK(!is_readable(s.channel->fd, 0));
	notify(&s, qp);
	notify(&s, qp);
	take_notification(&s);
	CHECK(is_readable(s.channel->fd, 0));
	take_notification(&s);
	CHECK(!is_readable(s.channel->fd, 0));
	CHECK_EQ(fcntl(s.channel->fd, F_GETFL) & O_NONBLOCK, 0);
	CHECK_EQ(fcntl(s.channel->fd, F_GETFD), FD_CLOEXEC);
}

static void a_nonblocking_channel_works_with_epoll(void)
{
	struct side s = open_side(0);
	struct ibv_qp *qp = looped_qp(&s, 0);
	struct epoll_event event = { .events = EPOLLIN | EPOLLET };
	int epoll = epoll_create1(0);

	CHECK_EQ(fcntl(s.channel->fd, F_SETFL, O_NONBLOCK), 0);
	CHECK_EQ(fcntl(s.context->async_fd, F_SETFL, O_NONBLOCK), 0);
	CHECK_EQ(epoll_ctl(epoll, EPOLL_CTL_ADD, s.channel->fd, &event), 0);
	CHECK_FAILS(get_async_event(s.context), -1, EAGAIN);
	for (int round = 0; round < 200; round++) {
		CHECK_FAILS(get_cq_event(s.channel), -1, EAGAIN);
		CHECK_EQ(epoll_wait(epoll, &event, 1, 0), 0);
		CHECK_EQ(ibv_req_notify_cq(s.cq, 0), 0);
		post_empty_write(qp);
		CHECK_EQ(epoll_wait(epoll, &event, 1, -1), 1);
		take_notification(&s);
		next_success(s.cq);
	}
}

static void a_destroy_takes_unread_events_with_it(void)
{
	struct side s = open_side(0);
	struct ibv_qp *qp = looped_qp(&s, 0);

	CHECK_EQ(ibv_destroy_qp(qp_with_event(&s)), 0);
	CHECK(!is_readable(s.context->async_fd, 0));
	notify(&s, qp);
	CHECK_EQ(s.channel->refcnt, 1);
	CHECK_EQ(ibv_destroy_comp_channel(s.channel), EBUSY);
	CHECK_EQ(ibv_destroy_qp(qp), 0);
	CHECK_EQ(ibv_destroy_cq(s.cq), 0);
	CHECK(!is_readable(s.channel->fd, 0));
	CHECK_EQ(s.channel->refcnt, 0);
	CHECK_EQ(ibv_destroy_comp_channel(s.channel), 0);
}

static void destroying_a_cq_waits_for_every_acknowledgement(void)
{
	struct side s = open_side(0);
	struct ibv_qp *qp = looped_qp(&s, 0);
	struct call destroy;

	for (int i = 0; i < 3; i++) {
		notify(&s, qp);
		take_notification(&s);
	}
	CHECK_EQ(ibv_destroy_cq(s.cq), EBUSY);
	CHECK_EQ(ibv_destroy_qp(qp), 0);
	ibv_ack_cq_events(s.cq, 2);
	CHECK_EQ(s.cq->comp_events_completed, 2);
	start_blocking(&destroy, ibv_destroy_cq, s.cq);
	ibv_ack_cq_events(s.cq, 1);
	CHECK_EQ(finish(&destroy), 0);
}

static void destroying_a_qp_waits_for_its_event(void)
{
	struct side s = open_side(0);
	struct ibv_qp *qp = qp_with_event(&s);
	struct ibv_async_event event;
	struct call destroy;

	CHECK_EQ(ibv_get_async_event(s.context, &event), 0);
	CHECK(event.event_type == IBV_EVENT_QP_LAST_WQE_REACHED && event.element.qp == qp);
	CHECK(!is_readable(s.context->async_fd, 0));
	start_blocking(&destroy, ibv_destroy_qp, qp);
	ibv_ack_async_event(&event);
	CHECK_EQ(finish(&destroy), 0);
}

static void each_blocked_thread_gets_one_event(void)
{
	struct side s = open_side(0);
	struct ibv_qp *qp = looped_qp(&s, 0);
	struct call waits[4];

	for (int i = 0; i < 4; i++)
		start_blocking(&waits[i], get_cq_event, s.channel);
	for (int i = 0; i < 4; i++) {
		CHECK_EQ(ibv_req_notify_cq(s.cq, 0), 0);
		post_empty_write(qp);
		next_success(s.cq);
	}
	for (int i = 0; i < 4; i++)
		CHECK_EQ(finish(&waits[i]), 0);
	CHECK(!is_readable(s.channel->fd, 0));
}

static void a_blocked_thread_can_be_cancelled(void)
{
	struct side s = open_side(0);
	struct call waits[2];
	void *result;

	start_blocking(&waits[0], get_cq_event, s.channel);
	start_blocking(&waits[1], get_async_event, s.context);
	for (int i = 0; i < 2; i++) {
		CHECK_EQ(pthread_cancel(waits[i].thread), 0);
		CHECK_EQ(pthread_join(waits[i].thread, &result), 0);
		CHECK(result == PTHREAD_CANCELED && waits[i].was_cleaned_up);
	}
	notify(&s, looped_qp(&s, 0));
	take_notification(&s);
	CHECK(!is_readable(s.channel->fd, 0));
}

static void *work_with_a_cancellation_pending(void *is_done)
{
	struct side s;

	pthread_cancel(pthread_self());
	s = open_side(0);
	post_empty_write(looped_qp(&s, 0));
	next_success(s.cq);
	CHECK_EQ(ibv_close_device(s.context), 0);
	*(bool *)is_done = true;
	get_async_event(open_device(0));
	return NULL;
}

static void only_a_wait_acts_on_a_cancellation(void)
{
	bool is_done = false;
	pthread_t thread;
	void *result;

	CHECK_EQ(pthread_create(&thread, NULL, work_with_a_cancellation_pending, &is_done), 0);
	CHECK_EQ(pthread_join(thread, &result), 0);
	CHECK(is_done && result == PTHREAD_CANCELED);
}

static atomic_int signals;

static void count_signal(int number)
{
	signals++;
}

static void a_signal_ends_a_wait_unless_it_restarts(void)
{
	struct sigaction action = { .sa_handler = count_signal, .sa_flags = SA_RESTART };
	struct side s = open_side(0);
	struct call wait;

	start_blocking(&wait, get_cq_event, s.channel);
	CHECK_EQ(sigaction(SIGUSR1, &action, NULL), 0);
	CHECK_EQ(pthread_kill(wait.thread, SIGUSR1), 0);
	while (!signals)
		sched_yield();
	await_sleep(&wait);
	action.sa_flags = 0;
	CHECK_EQ(sigaction(SIGUSR1, &action, NULL), 0);
	/* It may have been asleep on a lock, where a signal does nothing. */
	while (!wait.is_done) {
		pthread_kill(wait.thread, SIGUSR1);
		sched_yield();
	}
	CHECK_EQ(finish(&wait), -1);
	CHECK_EQ(wait.error, EINTR);
}

int main(int argc, char **argv)
{
	return RUN_CASE(argc, argv,
		CASE(a_channel_is_readable_exactly_while_an_event_waits),
		CASE(a_nonblocking_channel_works_with_epoll),
		CASE(a_destroy_takes_unread_events_with_it),
		CASE(destroying_a_cq_waits_for_every_acknowledgement),
		CASE(destroying_a_qp_waits_for_its_event),
		CASE(each_blocked_thread_gets_one_event),
		CASE(a_blocked_thread_can_be_cancelled),
		CASE(only_a_wait_acts_on_a_cancellation),
		CASE(a_signal_ends_a_wait_unless_it_restarts));
}
