/* Processes that talk over a socket pair, each with a device open and a QP to another. */
#ifndef VERBSIM_FABRIC_RIG_H
#define VERBSIM_FABRIC_RIG_H

#include <dirent.h>
#include <infiniband/verbs.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

/* Many times what a ring holds. */
#define BUFFER_LEN (4u << 20)
#define QKEY 0x11
#define RIGHTS \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | \
	 IBV_ACCESS_REMOTE_ATOMIC)

struct process {
	pid_t pid;
	int link;
};

/* The child ends with its parent, so that a failed check leaves nothing stopped or waiting. */
static inline struct process spawn(void (*body)(int link))
{
	int links[2];
	CHECK_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, links), 0);
	pid_t pid = fork();
	CHECK(pid >= 0);
	close(links[pid == 0 ? 0 : 1]);
	if (pid == 0) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		body(links[1]);
		exit(0);
	}
	return (struct process){ pid, links[0] };
}

static inline void join(struct process process)
{
	int status;
	CHECK_EQ(waitpid(process.pid, &status, 0), process.pid);
	CHECK_EQ(status, 0);
	close(process.link);
}

/* Returns once the process has stopped, or died of the signal. */
static inline void strike(struct process process, int signal)
{
	int status;
	CHECK_EQ(kill(process.pid, signal), 0);
	CHECK_EQ(waitpid(process.pid, &status, WUNTRACED), process.pid);
	CHECK_EQ(WIFSTOPPED(status) ? WSTOPSIG(status) : WTERMSIG(status), signal);
	if (!WIFSTOPPED(status))
		close(process.link);
}

#define TELL(link, value) CHECK_EQ(write(link, &(value), sizeof(value)), sizeof(value))
#define HEAR(link, value) CHECK_EQ(read(link, &(value), sizeof(value)), sizeof(value))

static inline void nudge(int link)
{
	CHECK_EQ(write(link, "", 1), 1);
}

static inline void await(int link)
{
	char nothing;
	HEAR(link, nothing);
}

static inline void meet(int link)
{
	nudge(link);
	await(link);
}

struct host {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_mr *mr;
	unsigned char *bytes;
	/* Its own port, which every process shares. */
	struct ibv_ah_attr path;
};

static inline struct host open_host(void)
{
	struct host host = { .path = { .port_num = 1, .is_global = 1, .grh.hop_limit = 1 } };
	struct ibv_device **devices = MUST(ibv_get_device_list(NULL));
	struct ibv_port_attr port;
	host.context = MUST(ibv_open_device(devices[0]));
	ibv_free_device_list(devices);
	host.pd = MUST(ibv_alloc_pd(host.context));
	host.cq = MUST(ibv_create_cq(host.context, 1024, NULL, NULL, 0));
	host.bytes = MUST(calloc(BUFFER_LEN, 1));
	host.mr = MUST(ibv_reg_mr(host.pd, host.bytes, BUFFER_LEN, RIGHTS));
	CHECK_EQ(ibv_query_port(host.context, 1, &port), 0);
	CHECK_EQ(ibv_query_gid(host.context, 1, 0, &host.path.grh.dgid), 0);
	host.path.dlid = port.lid;
	return host;
}

static inline unsigned char pattern_at(size_t at, unsigned salt)
{
	return at % 251 ^ salt;
}

static inline void fill(const struct host *host, unsigned salt)
{
	for (size_t at = 0; at < BUFFER_LEN; at++)
		host->bytes[at] = pattern_at(at, salt);
}

static inline void check_filled(const struct host *host, unsigned salt)
{
	for (size_t at = 0; at < BUFFER_LEN; at++)
		CHECK_EQ(host->bytes[at], pattern_at(at, salt));
}

static inline struct ibv_qp *create_qp(const struct host *host, struct ibv_cq *cq,
				       enum ibv_qp_type type)
{
	struct ibv_qp_init_attr init = {
		.send_cq = cq, .recv_cq = cq, .qp_type = type, .sq_sig_all = 1,
		.cap = { 256, 256, 1, 1 },
	};
	return MUST(ibv_create_qp(host->pd, &init));
}

static inline void move(struct ibv_qp *qp, enum ibv_qp_state state, struct ibv_qp_attr attr,
			int mask)
{
	attr.qp_state = state;
	attr.port_num = 1;
	CHECK_EQ(ibv_modify_qp(qp, &attr, IBV_QP_STATE | mask), 0);
}

static inline enum ibv_qp_state state_of(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr;
	struct ibv_qp_init_attr init;
	CHECK_EQ(ibv_query_qp(qp, &attr, IBV_QP_STATE, &init), 0);
	return attr.qp_state;
}

/* One timeout of 8 µs fails a request. No process answers that fast, and a NIC does. */
static inline void connect_qp(const struct host *host, struct ibv_qp *qp, uint32_t peer)
{
	struct ibv_qp_attr attr = {
		.qp_access_flags = RIGHTS, .ah_attr = host->path, .path_mtu = IBV_MTU_1024,
		.dest_qp_num = peer, .max_dest_rd_atomic = 4, .max_rd_atomic = 4,
		.min_rnr_timer = 12, .timeout = 1, .retry_cnt = 0, .rnr_retry = 7,
		.rq_psn = 0xfffff0, .sq_psn = 0xfffff0,
	};
	move(qp, IBV_QPS_INIT, attr, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
	move(qp, IBV_QPS_RTR, attr,
	     IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
		     IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
	move(qp, IBV_QPS_RTS, attr,
	     IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
		     IBV_QP_MAX_QP_RD_ATOMIC);
}

/* What a peer needs to reach a QP, and the memory beside it. */
struct card {
	uint32_t qpn, rkey, srqn;
	uint64_t address;
};

static inline struct card card_of(const struct host *host, uint32_t qpn)
{
	return (struct card){ .qpn = qpn, .rkey = host->mr->rkey, .address = (uintptr_t)host->bytes };
}

struct connection {
	struct ibv_qp *qp;
	struct card peer;
};

/* Both ends of the link call it. */
static inline struct connection connect_on(const struct host *host, struct ibv_cq *cq, int link)
{
	struct connection connection = { create_qp(host, cq, IBV_QPT_RC) };
	struct card own = card_of(host, connection.qp->qp_num);
	TELL(link, own);
	HEAR(link, connection.peer);
	connect_qp(host, connection.qp, connection.peer.qpn);
	meet(link);
	return connection;
}

static inline struct connection connect_over(const struct host *host, int link)
{
	return connect_on(host, host->cq, link);
}

static inline struct ibv_qp *datagram_qp(const struct host *host)
{
	struct ibv_qp *qp = create_qp(host, host->cq, IBV_QPT_UD);
	struct ibv_qp_attr attr = { .qkey = QKEY };
	move(qp, IBV_QPS_INIT, attr, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
	move(qp, IBV_QPS_RTR, attr, 0);
	move(qp, IBV_QPS_RTS, attr, IBV_QP_SQ_PSN);
	return qp;
}

static inline struct ibv_sge range(const struct host *host, size_t offset, uint32_t len)
{
	return (struct ibv_sge){ (uintptr_t)host->bytes + offset, len, host->mr->lkey };
}

static inline void post_wr(struct ibv_qp *qp, struct ibv_send_wr wr, struct ibv_sge sge)
{
	struct ibv_send_wr *bad;
	wr.sg_list = &sge;
	wr.num_sge = 1;
	CHECK_EQ(ibv_post_send(qp, &wr, &bad), 0);
}

/* At the start of the peer's memory. An atomic adds 1. */
static inline void post(struct connection connection, enum ibv_wr_opcode opcode, struct ibv_sge sge)
{
	struct card peer = connection.peer;
	struct ibv_send_wr wr = { .opcode = opcode, .qp_type.xrc.remote_srqn = peer.srqn };
	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		wr.wr.atomic = (typeof(wr.wr.atomic)){ peer.address, 1, 0, peer.rkey };
	else
		wr.wr.rdma = (typeof(wr.wr.rdma)){ peer.address, peer.rkey };
	post_wr(connection.qp, wr, sge);
}

static inline void post_datagram(struct ibv_qp *qp, struct ibv_ah *ah, uint32_t to,
				 struct ibv_sge sge)
{
	post_wr(qp, (struct ibv_send_wr){ .opcode = IBV_WR_SEND, .wr.ud = { ah, to, QKEY } }, sge);
}

static inline void post_receive(struct ibv_qp *qp, struct ibv_sge sge)
{
	struct ibv_recv_wr wr = { .sg_list = &sge, .num_sge = 1 }, *bad;
	CHECK_EQ(ibv_post_recv(qp, &wr, &bad), 0);
}

static inline struct ibv_wc next_completion(struct ibv_cq *cq)
{
	struct ibv_wc wc;
	int count;
	while ((count = ibv_poll_cq(cq, 1, &wc)) == 0)
		;
	CHECK_EQ(count, 1);
	return wc;
}

#define COMPLETES(cq, expected) CHECK_EQ(next_completion(cq).status, expected)

/* Listens for far longer than any timeout of these QPs. */
static inline void check_silent(struct ibv_cq *cq)
{
	struct ibv_wc wc;
	for (int round = 0; round < 200; round++) {
		CHECK_EQ(ibv_poll_cq(cq, 1, &wc), 0);
		usleep(1000);
	}
}

/* A body that connects, and then leaves all to its device until it is killed. */
static inline void serve_passively(int link)
{
	struct host host = open_host();
	connect_over(&host, link);
	for (;;)
		pause();
}

/* The process whose standard input is the fabric's listening socket. */
static inline pid_t find_hub(void)
{
	char line[512], name[256], wanted[64] = "", path[300];
	unsigned long flags, inode;
	FILE *sockets = MUST(fopen("/proc/net/unix", "r"));
	while (fgets(line, sizeof(line), sockets)) {
		if (sscanf(line, "%*s %*s %*s %lx %*s %*s %lu @%255s", &flags, &inode, name) == 3 &&
		    flags && !strcmp(name, getenv("VERBSIM_FABRIC")))
			sprintf(wanted, "socket:[%lu]", inode);
	}
	fclose(sockets);
	DIR *processes = MUST(opendir("/proc"));
	for (struct dirent *entry; (entry = readdir(processes));) {
		char target[64] = "";
		sprintf(path, "/proc/%s/fd/0", entry->d_name);
		if (readlink(path, target, sizeof(target) - 1) > 0 && !strcmp(target, wanted)) {
			pid_t pid = atoi(entry->d_name);
			closedir(processes);
			return pid;
		}
	}
	FAIL("no hub");
}

#endif
