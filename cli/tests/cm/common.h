/* What the rdma_cm test programs share. Each runs the case that its argument names. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <netdb.h>
#include <poll.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

#define OK(call) CHECK_EQ(call, 0)
#define FAILS(call, error) CHECK_FAILS(call, -1, error)

#define TIMEOUT_MS 2000

/* `port` is in network order. The result lasts for three more calls. */
static inline struct sockaddr *address(const char *ip, uint16_t port)
{
	static __thread struct sockaddr_storage slots[4];
	static __thread unsigned next;
	void *slot = memset(&slots[next++ % 4], 0, sizeof slots[0]);
	struct sockaddr_in *v4 = slot;
	struct sockaddr_in6 *v6 = slot;

	v4->sin_port = port;
	v4->sin_family = strchr(ip, ':') ? AF_INET6 : AF_INET;
	CHECK(inet_pton(v4->sin_family, ip, strchr(ip, ':') ? (void *)&v6->sin6_addr : &v4->sin_addr));
	return slot;
}

static inline struct rdma_event_channel *new_channel(void)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();

	CHECK(channel);
	return channel;
}

static inline struct rdma_cm_id *new_id(struct rdma_event_channel *channel, int space)
{
	struct rdma_cm_id *id;

	OK(rdma_create_id(channel, &id, NULL, space));
	return id;
}

static inline struct rdma_cm_event *take(struct rdma_event_channel *channel, int kind)
{
	struct rdma_cm_event *event;

	OK(rdma_get_cm_event(channel, &event));
	CHECK_EQ(event->event, kind);
	return event;
}

static inline void expect(struct rdma_cm_id *id, int kind)
{
	struct rdma_cm_event *event = take(id->channel, kind);

	CHECK(event->id == id);
	OK(event->status);
	OK(rdma_ack_cm_event(event));
}

static inline int is_readable(struct rdma_event_channel *channel, int timeout)
{
	struct pollfd entry = { .fd = channel->fd, .events = POLLIN };

	return poll(&entry, 1, timeout) == 1 && entry.revents == POLLIN;
}

static inline void start_resolving(struct rdma_cm_id *id)
{
	OK(rdma_resolve_addr(id, NULL, address("127.0.0.1", htons(7000)), TIMEOUT_MS));
}

/* An id on a channel of its own, with a device. */
static inline struct rdma_cm_id *resolved_id(int space)
{
	struct rdma_cm_id *id = new_id(new_channel(), space);

	start_resolving(id);
	expect(id, RDMA_CM_EVENT_ADDR_RESOLVED);
	return id;
}

static inline struct rdma_cm_id *new_listener(int space, const char *ip)
{
	struct rdma_cm_id *id = new_id(new_channel(), space);

	OK(rdma_bind_addr(id, address(ip, 0)));
	OK(rdma_listen(id, 8));
	return id;
}

static inline struct rdma_cm_id *routed_id(int space, const char *ip, uint16_t port)
{
	struct rdma_cm_id *id = new_id(new_channel(), space);

	OK(rdma_resolve_addr(id, NULL, address(ip, port), TIMEOUT_MS));
	expect(id, RDMA_CM_EVENT_ADDR_RESOLVED);
	OK(rdma_resolve_route(id, TIMEOUT_MS));
	expect(id, RDMA_CM_EVENT_ROUTE_RESOLVED);
	return id;
}

static inline struct ibv_qp_init_attr qp_attr(int type)
{
	return (struct ibv_qp_init_attr){ .cap = { 4, 4, 1, 1 }, .qp_type = type, .sq_sig_all = 1 };
}

static inline void give_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr attr = qp_attr(id->qp_type);

	OK(rdma_create_qp(id, NULL, &attr));
}

static inline struct ibv_qp_attr query(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr;
	struct ibv_qp_init_attr init;

	OK(ibv_query_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU, &init));
	return attr;
}

static inline struct rdma_cm_id *take_request(struct rdma_cm_id *listener)
{
	struct rdma_cm_event *event = take(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST);
	struct rdma_cm_id *id = event->id;

	OK(rdma_ack_cm_event(event));
	return id;
}

struct inbox {
	char bytes[64];
	struct ibv_mr *mr;
};

static inline struct inbox *post_inbox(struct rdma_cm_id *id)
{
	struct inbox *inbox = calloc(1, sizeof *inbox);

	CHECK(inbox->mr = rdma_reg_msgs(id, inbox->bytes, sizeof inbox->bytes));
	OK(rdma_post_recv(id, NULL, inbox->bytes, sizeof inbox->bytes, inbox->mr));
	return inbox;
}

/* Sends "hello". `to` is for a UD QP. */
static inline void greet(struct rdma_cm_id *id, struct rdma_ud_param *to)
{
	char text[] = "hello";
	struct ibv_mr *mr = rdma_reg_msgs(id, text, sizeof text);
	struct ibv_ah *ah = to ? ibv_create_ah(id->pd, &to->ah_attr) : NULL;
	struct ibv_wc wc;

	CHECK(mr && (ah || !to));
	OK(to ? rdma_post_ud_send(id, NULL, text, sizeof text, mr, 0, ah, to->qp_num) :
		rdma_post_send(id, NULL, text, sizeof text, mr, 0));
	CHECK_EQ(rdma_get_send_comp(id, &wc), 1);
	OK(wc.status);
	OK(rdma_dereg_mr(mr));
	OK(ah ? ibv_destroy_ah(ah) : 0);
}

static inline void expect_greeting(struct rdma_cm_id *id, struct inbox *inbox)
{
	struct ibv_wc wc;

	CHECK_EQ(rdma_get_recv_comp(id, &wc), 1);
	OK(wc.status);
	OK(strcmp(inbox->bytes + (id->qp_type == IBV_QPT_UD ? 40 : 0), "hello"));
	OK(rdma_dereg_mr(inbox->mr));
	free(inbox);
}

/* A call on a thread of its own. */
struct call {
	int (*function)(void *);
	void *argument;
	pthread_t thread;
	atomic_int tid, has_returned;
	int result, error;
};

static inline void *run_call(void *argument)
{
	struct call *call = argument;

	call->tid = syscall(SYS_gettid);
	call->result = call->function(call->argument);
	call->error = errno;
	call->has_returned = 1;
	return NULL;
}

static inline int is_asleep(int tid)
{
	char path[64], line[512];
	FILE *file;

	snprintf(path, sizeof path, "/proc/self/task/%d/stat", tid);
	CHECK((file = fopen(path, "r")) && fgets(line, sizeof line, file));
	fclose(file);
	return strrchr(line, ')')[2] == 'S';
}

/* Fails if the call returns. It may nap on its way to blocking, so look many times. */
static inline void check_blocks(struct call *call)
{
	for (int naps = 0; naps < 50; usleep(500)) {
		CHECK(!call->has_returned);
		naps = call->tid && is_asleep(call->tid) ? naps + 1 : 0;
	}
}

static inline struct call *start_blocking(int (*function)(void *), void *argument)
{
	struct call *call = calloc(1, sizeof *call);

	call->function = function;
	call->argument = argument;
	OK(pthread_create(&call->thread, NULL, run_call, call));
	check_blocks(call);
	return call;
}

static inline int finish(struct call *call)
{
	OK(pthread_join(call->thread, NULL));
	errno = call->error;
	return call->result;
}

static inline void expect_success(pid_t child)
{
	int status;

	CHECK_EQ(waitpid(child, &status, 0), child);
	OK(status);
}
