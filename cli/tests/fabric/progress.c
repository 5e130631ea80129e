/* A device works whatever its program is doing, and rests when there is nothing to do. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "rig.h"

static void sleeping_target(int link)
{
	struct host host = open_host();
	connect_over(&host, link);
	await(link);
	CHECK_EQ(*(uint64_t *)host.bytes, 0x0706050403020101);
	host.bytes[0] = 0;
	check_filled(&host, 0);
}

static void one_sided_requests_reach_a_target_that_sleeps(void)
{
	struct process target = spawn(sleeping_target);
	struct host host = open_host();
	struct connection connection = connect_over(&host, target.link);
	fill(&host, 0);
	post(connection, IBV_WR_RDMA_WRITE, range(&host, 0, BUFFER_LEN));
	COMPLETES(host.cq, IBV_WC_SUCCESS);
	fill(&host, 1);
	post(connection, IBV_WR_RDMA_READ, range(&host, 0, BUFFER_LEN));
	COMPLETES(host.cq, IBV_WC_SUCCESS);
	check_filled(&host, 0);
	post(connection, IBV_WR_ATOMIC_FETCH_AND_ADD, range(&host, 0, 8));
	COMPLETES(host.cq, IBV_WC_SUCCESS);
	nudge(target.link);
	join(target);
}

static void spinning_target(int link)
{
	struct host host = open_host();
	connect_over(&host, link);
	/* It has just been polling, and so is trusted to go on. */
	check_silent(host.cq);
	nudge(link);
	while (atomic_load((atomic_uchar *)&host.bytes[BUFFER_LEN - 1]) == 0)
		;
	check_filled(&host, 0);
}

static void a_write_reaches_a_target_that_spins_from_a_writer_that_sleeps(void)
{
	struct process target = spawn(spinning_target);
	struct host host = open_host();
	struct connection connection = connect_over(&host, target.link);
	fill(&host, 0);
	await(target.link);
	post(connection, IBV_WR_RDMA_WRITE, range(&host, 0, BUFFER_LEN));
	join(target);
	COMPLETES(host.cq, IBV_WC_SUCCESS);
}

enum { TURNS = 600 };

/* The writes grow past the length up to which a payload travels with its header. */
static void take_turns(int link, int first)
{
	struct host host = open_host();
	struct connection connection = connect_over(&host, link);
	meet(link);
	for (int turn = 0; turn < TURNS; turn++) {
		/* Each write ends one byte further on than the last. */
		size_t len = 1 + turn;
		unsigned char *bytes = (unsigned char *)host.bytes, value = 1 + turn % 255;
		if (turn % 2 == first) {
			/* Some answers come while the peer's last poll waits for them, and some later. */
			if (turn % 7 == 0)
				usleep(turn % 50);
			memset(bytes + TURNS, value, len);
			post(connection, IBV_WR_RDMA_WRITE, range(&host, TURNS, len));
			COMPLETES(host.cq, IBV_WC_SUCCESS);
		} else {
			while (!atomic_load((atomic_uchar *)&bytes[len - 1]))
				sched_yield();
			CHECK(bytes[0] == value && !memcmp(bytes, bytes + 1, len - 1));
		}
	}
	meet(link);
}

static void take_odd_turns(int link)
{
	take_turns(link, 1);
}

static void programs_that_wait_on_their_memory_miss_no_turn(void)
{
	struct process peer = spawn(take_odd_turns);
	take_turns(peer.link, 0);
	join(peer);
}

/* How often the threads of a process have been scheduled, the caller apart. */
static long wake_ups(pid_t pid)
{
	char path[320], line[256];
	long total = 0, count;
	sprintf(path, "/proc/%d/task", pid);
	DIR *threads = MUST(opendir(path));
	for (struct dirent *entry; (entry = readdir(threads));) {
		if (entry->d_name[0] == '.' || atoi(entry->d_name) == gettid())
			continue;
		sprintf(path, "/proc/%d/task/%s/status", pid, entry->d_name);
		FILE *status = MUST(fopen(path, "r"));
		while (fgets(line, sizeof(line), status)) {
			if (sscanf(line, "%*[nv]%*[a-z]_ctxt_switches: %ld", &count) == 1)
				total += count;
			/* One that never sleeps is not switched out either. */
			if (!strncmp(line, "State:\tR", 8))
				total += random();
		}
		fclose(status);
	}
	closedir(threads);
	CHECK(total > 0);
	return total;
}

static void idle_processes_and_their_hub_do_not_wake(void)
{
	struct process target = spawn(serve_passively);
	struct host host = open_host();
	pid_t hub = find_hub();
	post(connect_over(&host, target.link), IBV_WR_RDMA_WRITE, range(&host, 0, BUFFER_LEN));
	COMPLETES(host.cq, IBV_WC_SUCCESS);
	long before = -1, after = 0;
	for (int round = 0; before != after; round++) {
		CHECK(round < 20);
		before = after;
		sleep(1);
		after = wake_ups(getpid()) + wake_ups(target.pid) + wake_ups(hub);
	}
	strike(target, SIGKILL);
}

enum { ADDERS = 6, THREADS = 3, ADDS = 200 };

struct adder {
	struct host host;
	struct connection connection;
	size_t offset;
};

static void *add(void *argument)
{
	struct adder *adder = argument;
	uint64_t least = 0, *old = (uint64_t *)(adder->host.bytes + adder->offset);
	for (int round = 0; round < ADDS; round++) {
		post(adder->connection, IBV_WR_ATOMIC_FETCH_AND_ADD,
		     range(&adder->host, adder->offset, 8));
		COMPLETES(adder->connection.qp->send_cq, IBV_WC_SUCCESS);
		CHECK(*old >= least);
		least = *old + 1;
	}
	return NULL;
}

static void adding_process(int link)
{
	struct host host = open_host();
	struct adder adders[THREADS];
	pthread_t threads[THREADS];
	for (int index = 0; index < THREADS; index++) {
		struct ibv_cq *cq = MUST(ibv_create_cq(host.context, 4, NULL, NULL, 0));
		adders[index] = (struct adder){ host, connect_on(&host, cq, link), index * 8 };
	}
	await(link);
	for (int index = 0; index < THREADS; index++)
		CHECK_EQ(pthread_create(&threads[index], NULL, add, &adders[index]), 0);
	for (int index = 0; index < THREADS; index++)
		pthread_join(threads[index], NULL);
}

static void more_polling_threads_than_cores_lose_no_atomic(void)
{
	struct host host = open_host();
	struct process adders[ADDERS];
	for (int index = 0; index < ADDERS; index++) {
		adders[index] = spawn(adding_process);
		for (int thread = 0; thread < THREADS; thread++)
			connect_over(&host, adders[index].link);
	}
	for (int index = 0; index < ADDERS; index++)
		nudge(adders[index].link);
	for (int index = 0; index < ADDERS; index++)
		join(adders[index]);
	CHECK_EQ(*(uint64_t *)host.bytes, ADDERS * THREADS * ADDS);
}

enum { READERS = 40, READ_LEN = 256 << 10 };

static void target_of_many(int link)
{
	struct host host = open_host();
	for (int index = 0; index < READERS; index++)
		connect_over(&host, link);
	await(link);
}

/* Each QP's responses wait for those of the others, far beyond its timeout. */
static void qps_that_share_a_full_ring_do_not_time_out(void)
{
	struct process target = spawn(target_of_many);
	struct host host = open_host();
	struct connection connections[READERS];
	for (int index = 0; index < READERS; index++)
		connections[index] = connect_over(&host, target.link);
	for (int index = 0; index < READERS; index++) {
		post(connections[index], IBV_WR_RDMA_READ, range(&host, 0, READ_LEN));
		post(connections[index], IBV_WR_RDMA_WRITE, range(&host, 0, READ_LEN));
	}
	for (int index = 0; index < 2 * READERS; index++)
		COMPLETES(host.cq, IBV_WC_SUCCESS);
	nudge(target.link);
	join(target);
}

enum { RACES = 50 };

/* The device's thread then leaves arrivals to the program for a while. */
static void poll_in_vain(const struct host *host)
{
	struct ibv_wc wc;
	for (int round = 0; round < 64; round++)
		CHECK_EQ(ibv_poll_cq(host->cq, 1, &wc), 0);
}

/* Has a first message wake the peer's thread, which finds it polling. Both ends call it. */
static void warm_up(const struct host *host, struct connection connection, int link)
{
	post_receive(connection.qp, range(host, 0, 8));
	post_receive(connection.qp, range(host, 0, 8));
	meet(link);
	poll_in_vain(host);
	meet(link);
	post(connection, IBV_WR_SEND, range(host, 0, 8));
	COMPLETES(host->cq, IBV_WC_SUCCESS);
	COMPLETES(host->cq, IBV_WC_SUCCESS);
	poll_in_vain(host);
	meet(link);
}

static void hasty_receiver(int link)
{
	struct host host = open_host();
	for (int round = 0; round < RACES; round++) {
		struct connection connection = connect_over(&host, link);
		warm_up(&host, connection, link);
		await(link);
		CHECK_EQ(ibv_destroy_qp(connection.qp), 0);
	}
}

static void what_has_arrived_comes_before_a_destroy(void)
{
	struct process receiver = spawn(hasty_receiver);
	struct host host = open_host();
	for (int round = 0; round < RACES; round++) {
		struct connection connection = connect_over(&host, receiver.link);
		warm_up(&host, connection, receiver.link);
		post(connection, IBV_WR_SEND, range(&host, 0, 8));
		nudge(receiver.link);
		COMPLETES(host.cq, IBV_WC_SUCCESS);
	}
	join(receiver);
}

static void late_receiver(int link)
{
	struct host host = open_host();
	for (int round = 0; round < RACES; round++) {
		struct ibv_qp *qp = datagram_qp(&host);
		poll_in_vain(&host);
		TELL(link, qp->qp_num);
		await(link);
		post_receive(qp, range(&host, 0, 64));
		poll_in_vain(&host);
	}
}

static void a_datagram_does_not_find_a_receive_that_is_posted_later(void)
{
	struct process receiver = spawn(late_receiver);
	struct host host = open_host();
	struct ibv_qp *qp = datagram_qp(&host);
	struct ibv_ah *ah = MUST(ibv_create_ah(host.pd, &host.path));
	for (int round = 0; round < RACES; round++) {
		uint32_t to;
		HEAR(receiver.link, to);
		post_datagram(qp, ah, to, range(&host, 0, 8));
		COMPLETES(host.cq, IBV_WC_SUCCESS);
		nudge(receiver.link);
	}
	join(receiver);
}

static int count_entries(const char *path)
{
	int count = 0;
	DIR *directory = MUST(opendir(path));
	while (readdir(directory))
		count++;
	closedir(directory);
	return count;
}

static void closing_the_last_device_leaves_no_thread_or_descriptor(void)
{
	int descriptors = count_entries("/proc/self/fd");
	for (int round = 0; round < 3; round++)
		CHECK_EQ(ibv_close_device(open_host().context), 0);
	CHECK_EQ(count_entries("/proc/self/fd"), descriptors);
	/* The process ends only if this is its last thread. */
	pthread_exit(NULL);
}

static void what_is_written_to_closed_streams_does_not_reach_the_fabric(void)
{
	struct process peer = spawn(serve_passively);
	char noise[4096];
	memset(noise, 0xff, sizeof(noise));
	close(STDIN_FILENO);
	close(STDOUT_FILENO);
	struct host host = open_host();
	for (int stream = 0; stream < 2; stream++)
		(void)!write(stream, noise, sizeof(noise));
	post(connect_over(&host, peer.link), IBV_WR_RDMA_WRITE, range(&host, 0, 8));
	COMPLETES(host.cq, IBV_WC_SUCCESS);
}

static void its_threads_take_no_signal(void)
{
	sigset_t wanted;
	open_host();
	sigemptyset(&wanted);
	sigaddset(&wanted, SIGTERM);
	CHECK_EQ(sigprocmask(SIG_BLOCK, &wanted, NULL), 0);
	CHECK_EQ(kill(getpid(), SIGTERM), 0);
	CHECK_EQ(sigwaitinfo(&wanted, NULL), SIGTERM);
	/* The hub is no child either. */
	CHECK_FAILS(wait(NULL), -1, ECHILD);
}

int main(int argc, char **argv)
{
	return RUN_CASE(argc, argv, CASE(one_sided_requests_reach_a_target_that_sleeps),
			CASE(a_write_reaches_a_target_that_spins_from_a_writer_that_sleeps),
			CASE(programs_that_wait_on_their_memory_miss_no_turn),
			CASE(idle_processes_and_their_hub_do_not_wake),
			CASE(more_polling_threads_than_cores_lose_no_atomic),
			CASE(qps_that_share_a_full_ring_do_not_time_out),
			CASE(what_has_arrived_comes_before_a_destroy),
			CASE(a_datagram_does_not_find_a_receive_that_is_posted_later),
			CASE(closing_the_last_device_leaves_no_thread_or_descriptor),
			CASE(what_is_written_to_closed_streams_does_not_reach_the_fabric),
			CASE(its_threads_take_no_signal));
}
