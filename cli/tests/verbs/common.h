/* A device with one of everything, and connecting QPs on it. */
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <poll.h>
#include <stdbool.h>
#include <unistd.h>

#include "check.h"

#define ALL_ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ)
#define QKEY 0x1234

struct side {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_mr *mr;
	char *memory;
};

static inline struct ibv_context *open_device(int index)
{
	struct ibv_device **list = MUST(ibv_get_device_list(NULL));
	struct ibv_context *context = MUST(ibv_open_device(list[index]));

	ibv_free_device_list(list);
	return context;
}

static inline struct side open_side(int index)
{
	struct side s = { .context = open_device(index), .memory = MUST(calloc(1, 4096)) };

	s.pd = MUST(ibv_alloc_pd(s.context));
	s.channel = MUST(ibv_create_comp_channel(s.context));
	s.cq = MUST(ibv_create_cq(s.context, 4096, s.memory, s.channel, 0));
	s.mr = MUST(ibv_reg_mr(s.pd, s.memory, 4096, ALL_ACCESS));
	return s;
}

static inline struct ibv_qp_init_attr_ex qp_init(struct side *s, enum ibv_qp_type type)
{
	return (struct ibv_qp_init_attr_ex){
		.send_cq = s->cq, .recv_cq = s->cq, .cap = { 16, 16, 2, 2, 32 }, .qp_type = type,
		.sq_sig_all = 1, .comp_mask = IBV_QP_INIT_ATTR_PD, .pd = s->pd,
	};
}

static inline struct ibv_qp *create_qp(struct side *s, enum ibv_qp_type type, uint64_t send_ops)
{
	struct ibv_qp_init_attr_ex init = qp_init(s, type);

	init.comp_mask |= send_ops ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0;
	init.send_ops_flags = send_ops;
	return MUST(ibv_create_qp_ex(s->context, &init));
}

static inline struct ibv_ah_attr path_to(struct ibv_context *peer, int gid_index)
{
	struct ibv_ah_attr path = { .is_global = 1, .port_num = 1 };
	struct ibv_port_attr port;

	CHECK_EQ(ibv_query_port(peer, 1, &port), 0);
	CHECK_EQ(ibv_query_gid(peer, 1, gid_index, &path.grh.dgid), 0);
	path.dlid = port.lid;
	path.grh.sgid_index = gid_index;
	path.grh.hop_limit = 9;
	return path;
}

#define MODIFY(qp, mask, ...) \
	CHECK_EQ(ibv_modify_qp(qp, &(struct ibv_qp_attr){ __VA_ARGS__ }, IBV_QP_STATE | (mask)), 0)

static inline void connect_qp(struct ibv_qp *qp, struct ibv_qp *peer)
{
	MODIFY(qp, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS, .qp_state = IBV_QPS_INIT,
	       .port_num = 1, .qp_access_flags = ALL_ACCESS);
	MODIFY(qp, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
		   IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
	       .qp_state = IBV_QPS_RTR, .ah_attr = path_to(peer->context, 0), .path_mtu = IBV_MTU_1024,
	       .dest_qp_num = peer->qp_num, .max_dest_rd_atomic = 1, .min_rnr_timer = 1);
	MODIFY(qp, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
		   IBV_QP_MAX_QP_RD_ATOMIC,
	       .qp_state = IBV_QPS_RTS, .timeout = 14, .retry_cnt = 7, .rnr_retry = 7, .max_rd_atomic = 1);
}

/* An RC QP that is its own peer. */
static inline struct ibv_qp *looped_qp(struct side *s, uint64_t send_ops)
{
	struct ibv_qp *qp = create_qp(s, IBV_QPT_RC, send_ops);

	connect_qp(qp, qp);
	return qp;
}

static inline void start_datagrams(struct ibv_qp *qp)
{
	MODIFY(qp, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY, .qp_state = IBV_QPS_INIT,
	       .port_num = 1, .qkey = QKEY);
	MODIFY(qp, 0, .qp_state = IBV_QPS_RTR);
	MODIFY(qp, IBV_QP_SQ_PSN, .qp_state = IBV_QPS_RTS);
}

static inline struct ibv_sge part(struct side *s, int offset, int length)
{
	return (struct ibv_sge){ (uintptr_t)s->memory + offset, length, s->mr->lkey };
}

static inline void post_receive(struct ibv_qp *qp, struct ibv_sge sge)
{
	struct ibv_recv_wr wr = { .wr_id = 99, .sg_list = &sge, .num_sge = 1 }, *bad;

	CHECK_EQ(ibv_post_recv(qp, &wr, &bad), 0);
}

static inline void post_empty_write(struct ibv_qp *qp)
{
	struct ibv_send_wr wr = { .opcode = IBV_WR_RDMA_WRITE }, *bad;

	CHECK_EQ(ibv_post_send(qp, &wr, &bad), 0);
}

static inline struct ibv_wc next_completion(struct ibv_cq *cq)
{
	struct ibv_wc wc;
	int count;

	while (!(count = ibv_poll_cq(cq, 1, &wc)))
		;
	CHECK_EQ(count, 1);
	return wc;
}

static inline struct ibv_wc next_success(struct ibv_cq *cq)
{
	struct ibv_wc wc = next_completion(cq);

	CHECK_EQ(wc.status, IBV_WC_SUCCESS);
	return wc;
}

/* The receive, of a send and a receive that complete in either order. */
static inline struct ibv_wc next_arrival(struct ibv_cq *cq)
{
	struct ibv_wc first = next_success(cq), second = next_success(cq);

	return first.opcode & IBV_WC_RECV ? first : second;
}

static inline bool is_readable(int fd, int timeout)
{
	return poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, timeout) == 1;
}
