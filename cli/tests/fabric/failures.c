/* Peers that stop, die, fork and exec. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <rdma/rdma_cma.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "rig.h"

static void check_alive(const struct host *host, struct connection connection)
{
	post(connection, IBV_WR_RDMA_WRITE, range(host, 0, 8));
	COMPLETES(connection.qp->send_cq, IBV_WC_SUCCESS);
}

static void check_dead(const struct host *host, struct connection connection)
{
	post(connection, IBV_WR_RDMA_WRITE, range(host, 0, 8));
	COMPLETES(connection.qp->send_cq, IBV_WC_RETRY_EXC_ERR);
	CHECK_EQ(state_of(connection.qp), IBV_QPS_ERR);
}

static void a_stopped_peer_holds_up_only_its_own_requests(void)
{
	struct process stopped = spawn(serve_passively), other = spawn(serve_passively);
	struct host host = open_host();
	struct connection waiting = connect_over(&host, stopped.link);
	struct connection working = connect_over(&host, other.link);
	strike(stopped, SIGSTOP);
	fill(&host, 3);
	post(waiting, IBV_WR_RDMA_WRITE, range(&host, 0, BUFFER_LEN));
	check_silent(host.cq);
	check_alive(&host, working);
	CHECK_EQ(kill(stopped.pid, SIGCONT), 0);
	COMPLETES(host.cq, IBV_WC_SUCCESS);
	fill(&host, 4);
	post(waiting, IBV_WR_RDMA_READ, range(&host, 0, BUFFER_LEN));
	COMPLETES(host.cq, IBV_WC_SUCCESS);
	check_filled(&host, 3);
}

static void stopping_reader(int link)
{
	struct host host = open_host();
	struct connection connection = connect_over(&host, link);
	for (int round = 0; round < 4; round++)
		post(connection, IBV_WR_RDMA_READ, range(&host, 0, BUFFER_LEN));
	raise(SIGSTOP);
	for (int round = 0; round < 4; round++)
		COMPLETES(host.cq, IBV_WC_SUCCESS);
	check_filled(&host, 5);
}

static void a_requester_that_was_stopped_does_not_time_out(void)
{
	struct process reader = spawn(stopping_reader);
	struct host host = open_host();
	fill(&host, 5);
	connect_over(&host, reader.link);
	CHECK_EQ(waitpid(reader.pid, NULL, WUNTRACED), reader.pid);
	check_silent(host.cq);
	CHECK_EQ(kill(reader.pid, SIGCONT), 0);
	join(reader);
}

static void requests_to_a_stopped_peer_can_be_flushed(void)
{
	struct process stopped = spawn(serve_passively);
	struct host host = open_host();
	struct connection connection = connect_over(&host, stopped.link);
	strike(stopped, SIGSTOP);
	post(connection, IBV_WR_RDMA_WRITE, range(&host, 0, BUFFER_LEN));
	check_silent(host.cq);
	move(connection.qp, IBV_QPS_ERR, (struct ibv_qp_attr){}, 0);
	COMPLETES(host.cq, IBV_WC_WR_FLUSH_ERR);
}

static void datagram_receiver(int link)
{
	struct host host = open_host();
	struct ibv_qp *qp = datagram_qp(&host);
	post_receive(qp, range(&host, 0, 2048));
	TELL(link, qp->qp_num);
	await(link);
	COMPLETES(host.cq, IBV_WC_SUCCESS);
	CHECK_EQ(host.bytes[40 + 7], pattern_at(7, 6));
}

static void datagrams_do_not_wait_for_a_stopped_peer_for_ever(void)
{
	struct process stopped = spawn(datagram_receiver);
	struct host host = open_host();
	struct ibv_qp *qp = datagram_qp(&host);
	struct ibv_ah *ah = MUST(ibv_create_ah(host.pd, &host.path));
	uint32_t to;
	HEAR(stopped.link, to);
	strike(stopped, SIGSTOP);
	fill(&host, 6);
	for (size_t offset = 0; offset < BUFFER_LEN; offset += 1024) {
		post_datagram(qp, ah, to, range(&host, offset, 1024));
		COMPLETES(host.cq, IBV_WC_SUCCESS);
	}
	CHECK_EQ(kill(stopped.pid, SIGCONT), 0);
	nudge(stopped.link);
	join(stopped);
}

static long peak_memory(void)
{
	struct rusage usage;
	CHECK_EQ(getrusage(RUSAGE_SELF, &usage), 0);
	return usage.ru_maxrss << 10;
}

static void nothing_piles_up_for_a_stopped_peer(void)
{
	struct process stopped = spawn(serve_passively);
	struct host host = open_host();
	struct connection connection = connect_over(&host, stopped.link);
	struct ibv_qp *qp = datagram_qp(&host);
	struct ibv_ah *ah = MUST(ibv_create_ah(host.pd, &host.path));
	strike(stopped, SIGSTOP);
	fill(&host, 0);
	long before = peak_memory();
	for (int round = 0; round < 16; round++)
		post(connection, IBV_WR_RDMA_WRITE, range(&host, 0, BUFFER_LEN));
	/* Each list starts with a datagram that can leave. */
	struct ibv_sge sge = range(&host, 0, 1024);
	struct ibv_send_wr list[32], *bad;
	for (int index = 0; index < 32; index++) {
		list[index] = (struct ibv_send_wr){
			.next = index < 31 ? &list[index + 1] : NULL, .sg_list = &sge, .num_sge = 1,
			.opcode = IBV_WR_SEND,
			.wr.ud = { ah, index ? connection.peer.qpn : qp->qp_num, QKEY },
		};
	}
	for (int round = 0; round < 1000; round++) {
		CHECK_EQ(ibv_post_send(qp, list, &bad), 0);
		for (int index = 0; index < 32; index++)
			COMPLETES(host.cq, IBV_WC_SUCCESS);
	}
	CHECK(peak_memory() - before < 2 * BUFFER_LEN);
}

static void parting_sender(int link)
{
	struct host host = open_host();
	uint32_t to;
	HEAR(link, to);
	fill(&host, 6);
	post_datagram(datagram_qp(&host), MUST(ibv_create_ah(host.pd, &host.path)), to,
		      range(&host, 0, 8));
	COMPLETES(host.cq, IBV_WC_SUCCESS);
	_exit(0);
}

static void what_has_left_a_process_outlives_it(void)
{
	struct process receiver = spawn(datagram_receiver), sender = spawn(parting_sender);
	uint32_t to;
	HEAR(receiver.link, to);
	strike(receiver, SIGSTOP);
	TELL(sender.link, to);
	join(sender);
	CHECK_EQ(kill(receiver.pid, SIGCONT), 0);
	nudge(receiver.link);
	join(receiver);
}

static void a_peer_that_is_killed_while_stopped_fails_what_waited(void)
{
	const uint32_t lengths[] = { 8, BUFFER_LEN };
	for (int index = 0; index < 2; index++) {
		struct process peer = spawn(serve_passively);
		struct host host = open_host();
		struct connection connection = connect_over(&host, peer.link);
		strike(peer, SIGSTOP);
		post(connection, IBV_WR_RDMA_WRITE, range(&host, 0, lengths[index]));
		post(connection, IBV_WR_SEND, range(&host, 0, 8));
		check_silent(host.cq);
		strike(peer, SIGKILL);
		COMPLETES(host.cq, IBV_WC_RETRY_EXC_ERR);
		COMPLETES(host.cq, IBV_WC_WR_FLUSH_ERR);
	}
}

static void busy_victim(int link)
{
	struct host host = open_host();
	struct connection connection = connect_over(&host, link);
	for (int round = 0;; round++) {
		post(connection, round % 2 ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
		     range(&host, 0, 1 << round % 20));
		COMPLETES(host.cq, IBV_WC_SUCCESS);
	}
}

/* The bytes that the fabric's shared memory takes up. */
static long shared_bytes(void)
{
	char path[64];
	struct stat file;
	for (int fd = 0; fd < 1024; fd++) {
		char target[64] = "";
		sprintf(path, "/proc/self/fd/%d", fd);
		if (readlink(path, target, sizeof(target) - 1) > 0 && strstr(target, "memfd:verbsim")) {
			CHECK_EQ(fstat(fd, &file), 0);
			return file.st_blocks * 512;
		}
	}
	FAIL("no shared memory");
}

static void peers_killed_at_any_moment_wedge_nobody_and_leave_nothing(void)
{
	struct process bystander = spawn(serve_passively);
	struct host host = open_host();
	struct connection steady = connect_over(&host, bystander.link);
	check_alive(&host, steady);
	long before = shared_bytes();
	for (int round = 0; round < 40; round++) {
		struct process early = spawn(serve_passively), victim = spawn(busy_victim);
		usleep(round * 100);
		strike(early, SIGKILL);
		struct connection connection = connect_over(&host, victim.link);
		post(connection, round % 2 ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
		     range(&host, 0, BUFFER_LEN));
		usleep(round * round * 10);
		strike(victim, SIGKILL);
		enum ibv_wc_status status = next_completion(host.cq).status;
		if (status == IBV_WC_SUCCESS)
			check_dead(&host, connection);
		else
			CHECK_EQ(status, IBV_WC_RETRY_EXC_ERR);
		CHECK_EQ(ibv_destroy_qp(connection.qp), 0);
		check_alive(&host, steady);
	}
	/* Less than one ring. */
	for (int round = 0; shared_bytes() > before + (64 << 10); round++) {
		CHECK(round < 600);
		usleep(100000);
	}
}

static struct rdma_cm_id *next_event(struct rdma_event_channel *channel,
				     enum rdma_cm_event_type expected)
{
	struct rdma_cm_event *event;
	CHECK_EQ(rdma_get_cm_event(channel, &event), 0);
	CHECK_STR(rdma_event_str(event->event), rdma_event_str(expected));
	struct rdma_cm_id *id = event->id;
	CHECK_EQ(rdma_ack_cm_event(event), 0);
	return id;
}

static struct rdma_cm_id *new_id(void)
{
	struct rdma_cm_id *id;
	CHECK_EQ(rdma_create_id(MUST(rdma_create_event_channel()), &id, NULL, RDMA_PS_TCP), 0);
	return id;
}

static struct sockaddr *service(void)
{
	static struct sockaddr_in address = { .sin_family = AF_INET };
	address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	address.sin_port = htons(7471);
	return (struct sockaddr *)&address;
}

static void give_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr init = { .qp_type = IBV_QPT_RC, .cap = { 1, 1, 1, 1 } };
	CHECK_EQ(rdma_create_qp(id, NULL, &init), 0);
}

static void cm_server(int link)
{
	struct rdma_cm_id *listener = new_id();
	CHECK_EQ(rdma_bind_addr(listener, service()), 0);
	CHECK_EQ(rdma_listen(listener, 1), 0);
	nudge(link);
	struct rdma_cm_id *id = next_event(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST);
	give_qp(id);
	CHECK_EQ(rdma_accept(id, NULL), 0);
	next_event(listener->channel, RDMA_CM_EVENT_ESTABLISHED);
	nudge(link);
	for (;;)
		pause();
}

static void a_killed_server_is_disconnected_and_frees_its_port(void)
{
	struct process server = spawn(cm_server);
	struct rdma_cm_id *id = new_id();
	await(server.link);
	CHECK_FAILS(rdma_bind_addr(new_id(), service()), -1, EADDRNOTAVAIL);
	CHECK_EQ(rdma_resolve_addr(id, NULL, service(), 60000), 0);
	next_event(id->channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	CHECK_EQ(rdma_resolve_route(id, 60000), 0);
	next_event(id->channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
	give_qp(id);
	CHECK_EQ(rdma_connect(id, NULL), 0);
	next_event(id->channel, RDMA_CM_EVENT_ESTABLISHED);
	await(server.link);
	strike(server, SIGKILL);
	next_event(id->channel, RDMA_CM_EVENT_DISCONNECTED);
	CHECK_EQ(rdma_bind_addr(new_id(), service()), 0);
}

static pid_t hub;

static void resume_hub(int signal)
{
	kill(hub, SIGCONT);
}

/* The hub learns of the death and of the bind at the same moment. */
static void a_port_is_free_as_soon_as_its_process_has_been_waited_for(void)
{
	hub = find_hub();
	signal(SIGALRM, resume_hub);
	for (int round = 0; round < 30; round++) {
		struct rdma_cm_id *id = new_id();
		struct process server = spawn(cm_server);
		await(server.link);
		CHECK_EQ(kill(hub, SIGSTOP), 0);
		strike(server, SIGKILL);
		ualarm(10000, 0);
		CHECK_EQ(rdma_bind_addr(id, service()), 0);
		CHECK_EQ(rdma_destroy_id(id), 0);
		/* The next round must not meet this one's alarm. */
		ualarm(0, 0);
		resume_hub(0);
	}
}

static void resume_hub_and_fail(int signal)
{
	resume_hub(signal);
	_exit(1);
}

/* A wait for the hub would let a peer's answer and its disconnection come in one gap between polls. */
static void an_empty_channel_that_does_not_block_answers_without_the_hub(void)
{
	struct rdma_event_channel *channel = new_id()->channel;
	struct rdma_cm_event *event;

	CHECK_EQ(fcntl(channel->fd, F_SETFL, O_NONBLOCK), 0);
	hub = find_hub();
	CHECK_EQ(kill(hub, SIGSTOP), 0);
	signal(SIGALRM, resume_hub_and_fail);
	alarm(60);
	int result = rdma_get_cm_event(channel, &event), error = errno;
	resume_hub(0);
	CHECK(result == -1 && error == EAGAIN);
}

static void forking_peer(int link)
{
	struct host host = open_host();
	connect_over(&host, link);
	if (fork() == 0) {
		/* It lives until the test closes the link. */
		nudge(link);
		_exit(read(link, host.bytes, 1));
	}
	for (;;)
		pause();
}

static void a_child_does_not_hide_its_parents_death(void)
{
	struct process peer = spawn(forking_peer);
	struct host host = open_host();
	struct connection connection = connect_over(&host, peer.link);
	await(peer.link);
	check_alive(&host, connection);
	CHECK(dup(peer.link) >= 0);
	strike(peer, SIGKILL);
	check_dead(&host, connection);
}

static void execing_peer(int link)
{
	struct host host = open_host();
	connect_over(&host, link);
	await(link);
	CHECK_EQ(dup2(link, STDIN_FILENO), STDIN_FILENO);
	execl("/proc/self/exe", "peer", "after_exec", NULL);
	FAIL("exec");
}

static void after_exec(void)
{
	serve_passively(STDIN_FILENO);
}

static void exec_ends_the_old_qps_and_can_make_new_ones(void)
{
	struct process peer = spawn(execing_peer);
	struct host host = open_host();
	struct connection old = connect_over(&host, peer.link);
	check_alive(&host, old);
	nudge(peer.link);
	check_alive(&host, connect_over(&host, peer.link));
	check_dead(&host, old);
}

static void raw_forking_peer(int link)
{
	struct host host = open_host();
	connect_over(&host, link);
	/* No fork handler runs for it. */
	if (_Fork() == 0)
		syscall(SYS_exit, read(link, host.bytes, 1));
	nudge(link);
	for (;;)
		pause();
}

static void nor_does_a_child_that_ran_no_fork_handler(void)
{
	struct process peer = spawn(raw_forking_peer);
	struct host host = open_host();
	struct connection connection = connect_over(&host, peer.link);
	await(peer.link);
	CHECK(dup(peer.link) >= 0);
	strike(peer, SIGKILL);
	check_dead(&host, connection);
}

static void (*leave)(int);

static void leaving_target(int link)
{
	struct host host = open_host();
	connect_over(&host, link);
	while (!((volatile unsigned char *)host.bytes)[7])
		;
	leave(0);
}

static void a_write_that_its_target_sees_before_it_exits_succeeds(void)
{
	struct host host = open_host();
	host.bytes[7] = 1;
	for (int round = 0; round < 30; round++) {
		leave = (void (*[])(int)){ exit, _exit, _Exit }[round % 3];
		struct process target = spawn(leaving_target);
		check_alive(&host, connect_over(&host, target.link));
		join(target);
	}
}

static void starved_peer(int link)
{
	struct host host = open_host();
	connect_over(&host, link);
	/* It can map no ring. */
	CHECK_EQ(setrlimit(RLIMIT_AS, &(struct rlimit){ 1, 1 }), 0);
	nudge(link);
	for (;;)
		pause();
}

static void a_peer_that_cannot_answer_counts_as_dead(void)
{
	struct process peer = spawn(starved_peer);
	struct host host = open_host();
	struct connection connection = connect_over(&host, peer.link);
	await(peer.link);
	check_dead(&host, connection);
}

static void the_end_of_the_hub_fails_calls_and_hangs_none(void)
{
	struct process peer = spawn(serve_passively);
	struct host host = open_host();
	struct connection connection = connect_over(&host, peer.link);
	struct rdma_cm_id *id = new_id();
	struct rdma_cm_event *event;
	strike(peer, SIGSTOP);
	post(connection, IBV_WR_RDMA_WRITE, range(&host, 0, BUFFER_LEN));
	check_silent(host.cq);
	CHECK_EQ(kill(find_hub(), SIGKILL), 0);
	CHECK_FAILS(rdma_get_cm_event(id->channel, &event), -1, ENODEV);
	COMPLETES(host.cq, IBV_WC_RETRY_EXC_ERR);
}

int main(int argc, char **argv)
{
	return RUN_CASE(argc, argv, CASE(a_stopped_peer_holds_up_only_its_own_requests),
			CASE(a_requester_that_was_stopped_does_not_time_out),
			CASE(requests_to_a_stopped_peer_can_be_flushed),
			CASE(datagrams_do_not_wait_for_a_stopped_peer_for_ever),
			CASE(nothing_piles_up_for_a_stopped_peer),
			CASE(a_port_is_free_as_soon_as_its_process_has_been_waited_for),
			CASE(an_empty_channel_that_does_not_block_answers_without_the_hub),
			CASE(what_has_left_a_process_outlives_it),
			CASE(a_peer_that_is_killed_while_stopped_fails_what_waited),
			CASE(peers_killed_at_any_moment_wedge_nobody_and_leave_nothing),
			CASE(a_killed_server_is_disconnected_and_frees_its_port),
			CASE(a_child_does_not_hide_its_parents_death), CASE(after_exec),
			CASE(exec_ends_the_old_qps_and_can_make_new_ones),
			CASE(nor_does_a_child_that_ran_no_fork_handler),
			CASE(a_write_that_its_target_sees_before_it_exits_succeeds),
			CASE(a_peer_that_cannot_answer_counts_as_dead),
			CASE(the_end_of_the_hub_fails_calls_and_hangs_none));
}
