/* Two connected RC QPs in one domain, to see and change memory as the device does. */
#ifndef VERBSIM_LOOP_H
#define VERBSIM_LOOP_H

#include <infiniband/verbs.h>
#include <sys/mman.h>
#include <unistd.h>

#include "check.h"

#define PAGE ((size_t)sysconf(_SC_PAGESIZE))
#define FULL (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ)
#define READ_WRITE (PROT_READ | PROT_WRITE)
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)

static struct ibv_pd *pd;
static struct ibv_cq *cq;
static struct ibv_qp *requester, *responder;
static struct ibv_mr *staging_mr;
static char staging[1 << 20];

static inline struct ibv_pd *open_domain(void)
{
	struct ibv_device **devices = MUST(ibv_get_device_list(NULL));
	struct ibv_context *context = MUST(ibv_open_device(devices[0]));
	ibv_free_device_list(devices);
	return MUST(ibv_alloc_pd(context));
}

static inline void connect_to(struct ibv_qp *qp, struct ibv_qp *peer, int rnr_retry)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RESET };
	CHECK_EQ(ibv_modify_qp(qp, &attr, IBV_QP_STATE), 0);
	attr = (struct ibv_qp_attr){
		.qp_state = IBV_QPS_INIT, .port_num = 1, .qp_access_flags = FULL,
		.path_mtu = IBV_MTU_1024, .dest_qp_num = peer->qp_num, .max_dest_rd_atomic = 1,
		.min_rnr_timer = 1, .timeout = 14, .retry_cnt = 7, .rnr_retry = rnr_retry,
		.max_rd_atomic = 1, .ah_attr = { .is_global = 1, .port_num = 1, .grh.hop_limit = 1 },
	};
	CHECK_EQ(ibv_query_gid(pd->context, 1, 0, &attr.ah_attr.grh.dgid), 0);
	int init = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
	int rtr = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
		  IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
	int rts = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
		  IBV_QP_MAX_QP_RD_ATOMIC;
	CHECK_EQ(ibv_modify_qp(qp, &attr, IBV_QP_STATE | init), 0);
	attr.qp_state = IBV_QPS_RTR;
	CHECK_EQ(ibv_modify_qp(qp, &attr, IBV_QP_STATE | rtr), 0);
	attr.qp_state = IBV_QPS_RTS;
	CHECK_EQ(ibv_modify_qp(qp, &attr, IBV_QP_STATE | rts), 0);
}

/* With no RNR retries, a page that the responder lacks fails the request. */
static inline void reconnect(int rnr_retry)
{
	connect_to(requester, responder, rnr_retry);
	connect_to(responder, requester, rnr_retry);
}

static inline void open_loop(void)
{
	pd = open_domain();
	cq = MUST(ibv_create_cq(pd->context, 4, NULL, NULL, 0));
	struct ibv_qp_init_attr init = {
		.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC, .sq_sig_all = 1,
		.cap = { .max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1 },
	};
	requester = MUST(ibv_create_qp(pd, &init));
	responder = MUST(ibv_create_qp(pd, &init));
	staging_mr = MUST(ibv_reg_mr(pd, staging, sizeof(staging), FULL));
	reconnect(7);
}

/* Moves all of a region to or from the staging buffer. */
static inline enum ibv_wc_status transfer(enum ibv_wr_opcode opcode, struct ibv_mr *mr)
{
	struct ibv_sge sge = { (uintptr_t)staging, mr->length, staging_mr->lkey };
	struct ibv_send_wr *bad, wr = {
		.sg_list = &sge, .num_sge = 1, .opcode = opcode,
		.wr.rdma = { (uintptr_t)mr->addr, mr->rkey },
	};
	CHECK_EQ(ibv_post_send(requester, &wr, &bad), 0);
	struct ibv_wc wc;
	int found;
	while (!(found = ibv_poll_cq(cq, 1, &wc)))
		;
	CHECK_EQ(found, 1);
	return wc.status;
}

static inline int holds(const char *bytes, size_t length, char byte)
{
	return bytes[0] == byte && !memcmp(bytes, bytes + 1, length - 1);
}

static inline enum ibv_wc_status device_fills(struct ibv_mr *mr, char byte)
{
	memset(staging, byte, mr->length);
	return transfer(IBV_WR_RDMA_WRITE, mr);
}

static inline int device_sees(struct ibv_mr *mr, char byte)
{
	memset(staging, ~byte, mr->length);
	CHECK_EQ(transfer(IBV_WR_RDMA_READ, mr), IBV_WC_SUCCESS);
	return holds(staging, mr->length, byte);
}

static inline char *map_filled(void *at, size_t length, int flags, char byte)
{
	char *start = mmap(at, length, READ_WRITE, ANONYMOUS | flags, -1, 0);
	CHECK(start != MAP_FAILED);
	return memset(start, byte, length);
}

#endif
