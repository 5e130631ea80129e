/* DC through libmlx5: atomics, streams and their recovery, and mapped address handles. */
#include <infiniband/mlx5dv.h>

#include "common.h"

#define KEY 0x0123456789abcdef
#define LOG_ERRORED 1
#define TARGET_ACCESS (ALL_ACCESS | IBV_ACCESS_REMOTE_ATOMIC)

static struct side s;
static struct ibv_qp *dct, *dci;
static struct ibv_qp_ex *batch;
static struct ibv_ah *ah;

static void start_dci(void)
{
	MODIFY(dci, IBV_QP_PKEY_INDEX | IBV_QP_PORT, .qp_state = IBV_QPS_INIT, .port_num = 1);
	MODIFY(dci, IBV_QP_AV | IBV_QP_PATH_MTU, .qp_state = IBV_QPS_RTR, .ah_attr = path_to(s.context, 0),
	       .path_mtu = IBV_MTU_1024);
	MODIFY(dci, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
		    IBV_QP_MAX_QP_RD_ATOMIC,
	       .qp_state = IBV_QPS_RTS, .timeout = 14, .retry_cnt = 7, .rnr_retry = 7, .max_rd_atomic = 1);
}

static void set_up(void)
{
	s = open_side(0);

	struct ibv_ah_attr path = path_to(s.context, 0);
	struct ibv_qp_init_attr_ex init = qp_init(&s, IBV_QPT_DRIVER);
	struct mlx5dv_qp_init_attr target = {
		MLX5DV_QP_INIT_ATTR_MASK_DC, .dc_init_attr = { MLX5DV_DCTYPE_DCT, .dct_access_key = KEY },
	}, initiator = {
		MLX5DV_QP_INIT_ATTR_MASK_DC | MLX5DV_QP_INIT_ATTR_MASK_DCI_STREAMS,
		.dc_init_attr = { MLX5DV_DCTYPE_DCI, .dci_streams = { 3, LOG_ERRORED } },
	};

	init.srq = MUST(ibv_create_srq(s.pd, &(struct ibv_srq_init_attr){ .attr = { 1, 1 } }));
	dct = MUST(mlx5dv_create_qp(s.context, &init, &target));
	MODIFY(dct, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS, .qp_state = IBV_QPS_INIT,
	       .port_num = 1, .qp_access_flags = TARGET_ACCESS);
	MODIFY(dct, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_MIN_RNR_TIMER, .qp_state = IBV_QPS_RTR,
	       .ah_attr = path, .path_mtu = IBV_MTU_1024, .min_rnr_timer = 1);

	init.cap = (struct ibv_qp_cap){ .max_send_wr = 16, .max_send_sge = 1 };
	init.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	init.send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
			      IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
	dci = MUST(mlx5dv_create_qp(s.context, &init, &initiator));
	batch = ibv_qp_to_qp_ex(dci);
	start_dci();
	ah = MUST(ibv_create_ah(s.pd, &path));
}

/* Ends a batch of one operation, whose own buffer is the first 8 bytes. */
static enum ibv_wc_status finish_on(int stream)
{
	mlx5dv_wr_set_dc_addr_stream(mlx5dv_qp_ex_from_ibv_qp_ex(batch), ah, dct->qp_num, KEY, stream);
	ibv_wr_set_sge(batch, s.mr->lkey, (uintptr_t)s.memory, 8);
	CHECK_EQ(ibv_wr_complete(batch), 0);
	return next_completion(s.cq).status;
}

static enum ibv_wc_status write_on(int stream, uint32_t rkey)
{
	ibv_wr_start(batch);
	ibv_wr_rdma_write(batch, rkey, (uintptr_t)s.memory + 64);
	return finish_on(stream);
}

static enum ibv_qp_state state_of_dci(void)
{
	struct ibv_qp_attr attr;

	CHECK_EQ(ibv_query_qp(dci, &attr, IBV_QP_STATE, &(struct ibv_qp_init_attr){}), 0);
	return attr.cur_qp_state;
}

static void atomics_reach_paged_memory(void)
{
	struct mlx5dv_context attr = { .comp_mask = MLX5DV_CONTEXT_MASK_DC_ODP_CAPS };
	static volatile uint64_t word = 0x01020304050607ff;

	set_up();
	CHECK(!mlx5dv_query_device(s.context, &attr) && attr.dc_odp_caps & IBV_ODP_SUPPORT_ATOMIC);

	uint32_t rkey = MUST(ibv_reg_mr(s.pd, (void *)&word, 8, TARGET_ACCESS | IBV_ACCESS_ON_DEMAND))->rkey;

	ibv_wr_start(batch);
	ibv_wr_atomic_fetch_add(batch, rkey, (uintptr_t)&word, 2);
	CHECK_EQ(finish_on(0), IBV_WC_SUCCESS);
	CHECK(*(uint64_t *)s.memory == 0x01020304050607ff && word == 0x0102030405060801);
	ibv_wr_start(batch);
	ibv_wr_atomic_cmp_swp(batch, rkey, (uintptr_t)&word, 0x0102030405060801, 7);
	CHECK_EQ(finish_on(1), IBV_WC_SUCCESS);
	CHECK(*(uint64_t *)s.memory == 0x0102030405060801 && word == 7);
}

static void a_failed_stream_can_be_reset(void)
{
	set_up();
	for (int stream = 1; stream <= 2 << LOG_ERRORED; stream++) {
		CHECK_EQ(write_on(stream, ~s.mr->rkey), IBV_WC_REM_ACCESS_ERR);
		CHECK_EQ(write_on(stream, s.mr->rkey), IBV_WC_WR_FLUSH_ERR);
		CHECK_EQ(write_on(0, s.mr->rkey), IBV_WC_SUCCESS);
		CHECK_EQ(mlx5dv_dci_stream_id_reset(dci, stream), 0);
		CHECK_EQ(write_on(stream, s.mr->rkey), IBV_WC_SUCCESS);
	}
	CHECK_EQ(state_of_dci(), IBV_QPS_RTS);
}

static void enough_failed_streams_fail_the_qp(void)
{
	set_up();
	for (int stream = 0; stream < 1 << LOG_ERRORED; stream++) {
		CHECK_EQ(state_of_dci(), IBV_QPS_RTS);
		CHECK_EQ(write_on(stream, ~s.mr->rkey), IBV_WC_REM_ACCESS_ERR);
	}
	CHECK_EQ(state_of_dci(), IBV_QPS_ERR);
	MODIFY(dci, 0, .qp_state = IBV_QPS_RESET);
	start_dci();
	CHECK_EQ(write_on(0, s.mr->rkey), IBV_WC_SUCCESS);
}

static void a_mapped_address_handle_still_sends(void)
{
	set_up();
	CHECK_EQ(mlx5dv_map_ah_to_qp(ah, dci->qp_num), 0);
	strcpy(s.memory, "mapped");
	CHECK_EQ(write_on(0, s.mr->rkey), IBV_WC_SUCCESS);
	CHECK_STR(s.memory + 64, "mapped");
}

int main(int argc, char **argv)
{
	return RUN_CASE(argc, argv,
		CASE(atomics_reach_paged_memory),
		CASE(a_failed_stream_can_be_reset),
		CASE(enough_failed_streams_fail_the_qp),
		CASE(a_mapped_address_handle_still_sends));
}
