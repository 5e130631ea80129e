/* What programs do under sanitizers and in signal handlers. */
#include <rdma/rdma_cma.h>
#include <sys/time.h>

#include "rig.h"

static void a_write_between_processes(void)
{
	struct process peer = spawn(serve_passively);
	static struct host host;
	static struct connection connection;
	host = open_host();
	connection = connect_over(&host, peer.link);
	post(connection, IBV_WR_RDMA_WRITE, range(&host, 0, 8));
	COMPLETES(host.cq, IBV_WC_SUCCESS);
}

static void use_and_clean_up(int link)
{
	struct ibv_device **devices = MUST(ibv_get_device_list(NULL));
	CHECK_EQ(ibv_close_device(MUST(ibv_open_device(devices[0]))), 0);
	ibv_free_device_list(devices);
	struct rdma_event_channel *channel = MUST(rdma_create_event_channel());
	struct sockaddr_in peer = { AF_INET, htons(7471), { htonl(INADDR_LOOPBACK) } };
	struct rdma_cm_event *event;
	struct rdma_cm_id *id;
	CHECK_EQ(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP), 0);
	CHECK_EQ(rdma_resolve_addr(id, NULL, (struct sockaddr *)&peer, 60000), 0);
	CHECK_EQ(rdma_get_cm_event(channel, &event), 0);
	CHECK_EQ(rdma_ack_cm_event(event), 0);
	CHECK_EQ(rdma_destroy_id(id), 0);
	rdma_destroy_event_channel(channel);
}

static void a_clean_program(void)
{
	use_and_clean_up(-1);
}

static void a_clean_program_that_forks(void)
{
	use_and_clean_up(-1);
	/* The parent's threads are then asleep, and hold none of the sanitizer's locks. */
	sleep(1);
	join(spawn(use_and_clean_up));
}

static struct ibv_context *context;
static volatile sig_atomic_t handled, unexpected;

static void query_in_handler(int signal)
{
	int saved = errno, result = ibv_query_port(context, 1, &(struct ibv_port_attr){});
	unexpected |= result != 0 && result != EDEADLK;
	handled++;
	errno = saved;
}

static void a_verb_in_a_signal_handler_does_not_hang(void)
{
	struct host host = open_host();
	struct ibv_wc wc;
	context = host.context;
	signal(SIGALRM, query_in_handler);
	CHECK_EQ(setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 2000 }, { 0, 2000 } }, NULL), 0);
	while (handled < 200)
		CHECK_EQ(ibv_poll_cq(host.cq, 1, &wc), 0);
	signal(SIGALRM, SIG_IGN);
	CHECK(!unexpected);
}

int main(int argc, char **argv)
{
	return RUN_CASE(argc, argv, CASE(a_write_between_processes), CASE(a_clean_program),
			CASE(a_clean_program_that_forks),
			CASE(a_verb_in_a_signal_handler_does_not_hang));
}
