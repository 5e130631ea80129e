/* The calls of libmlx5 and libefa, beyond what the conformance suite reaches. */
#include <infiniband/efadv.h>
#include <infiniband/mlx5dv.h>
#include <stddef.h>
#include <sys/shm.h>

#include "common.h"

static void other_vendors_devices_are_refused(void)
{
	struct side s = open_side(0);
	struct ibv_qp_init_attr_ex init = qp_init(&s, IBV_QPT_DRIVER);

	CHECK(!mlx5dv_is_supported(s.context->device));
	CHECK_FAILS(mlx5dv_open_device(s.context->device, NULL), NULL, EOPNOTSUPP);
	CHECK_EQ(mlx5dv_query_device(s.context, &(struct mlx5dv_context){}), EOPNOTSUPP);
	CHECK_FAILS(mlx5dv_create_qp(s.context, &init, NULL), NULL, EOPNOTSUPP);
	CHECK_EQ(mlx5dv_reserved_qpn_alloc(s.context, &(uint32_t){ 0 }), EOPNOTSUPP);
	setenv("MLX_CQ_ALLOC_TYPE", "HUGE", 1);
	MUST(ibv_create_cq(s.context, 1, NULL, NULL, 0));
	CHECK_EQ(efadv_query_device(s.context, &(struct efadv_device_attr){}, 32), EOPNOTSUPP);
	CHECK_FAILS(efadv_create_driver_qp(s.pd, (void *)&init, 0), NULL, EOPNOTSUPP);
}

static void mlx5_answers_only_what_it_is_asked_and_has(void)
{
	struct ibv_device *device = open_device(0)->device;
	struct ibv_context *context = MUST(mlx5dv_open_device(device, &(struct mlx5dv_context_attr){}));
	struct mlx5dv_cq_init_attr own = { MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE, .cqe_size = 128 };
	struct ibv_cq_init_attr_ex cq = { 1 };
	struct { struct mlx5dv_context attr; uint8_t beyond[64]; } to;

	memset(&to, 0xa5, sizeof(to));
	to.attr.comp_mask = MLX5DV_CONTEXT_MASK_DCI_STREAMS | MLX5DV_CONTEXT_MASK_CRYPTO_OFFLOAD;
	CHECK_EQ(mlx5dv_query_device(context, &to.attr), 0);
	CHECK_EQ(to.attr.comp_mask, MLX5DV_CONTEXT_MASK_DCI_STREAMS);
	CHECK(to.attr.dci_streams_caps.max_log_num_concurent == 4 && to.attr.dc_odp_caps == 0xa5a5a5a5);
	for (int i = 0; i < 64; i++)
		CHECK_EQ(to.beyond[i], 0xa5);
	CHECK_FAILS(mlx5dv_open_device(device, &(struct mlx5dv_context_attr){ MLX5DV_CONTEXT_FLAGS_DEVX }),
		    NULL, EOPNOTSUPP);
	MUST(mlx5dv_create_cq(context, &cq, &own));
	own.cqe_size = 100;
	CHECK_FAILS(mlx5dv_create_cq(context, &cq, &own), NULL, EINVAL);
	setenv("MLX5_CQE_SIZE", "100", 1);
	CHECK_FAILS(ibv_create_cq(context, 1, NULL, NULL, 0), NULL, EINVAL);
}

static void mlx5s_clock_info_agrees_with_a_completion(void)
{
	struct side s = open_side(0);
	struct ibv_cq_init_attr_ex init = {
		4, .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK,
	};
	struct ibv_cq_ex *cq = MUST(ibv_create_cq_ex(s.context, &init));
	struct mlx5dv_clock_info info;
	int64_t converted;

	CHECK_EQ(mlx5dv_get_clock_info(s.context, &info), 0);
	s.cq = ibv_cq_ex_to_cq(cq);
	post_empty_write(looped_qp(&s, 0));
	while (ibv_start_poll(cq, &(struct ibv_poll_cq_attr){}) == ENOENT)
		;
	converted = mlx5dv_ts_to_ns(&info, ibv_wc_read_completion_ts(cq));
	/* They differ by rounding. */
	CHECK(llabs(converted - (int64_t)ibv_wc_read_completion_wallclock_ns(cq)) < 1000);
}

static void mlx5_refuses_its_own_operations(void)
{
	struct side s = open_side(0);
	struct ibv_qp_init_attr_ex init = qp_init(&s, IBV_QPT_RC);
	struct mlx5dv_qp_init_attr own = {
		MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS, .send_ops_flags = MLX5DV_QP_EX_WITH_MEMCPY,
	};
	struct ibv_qp_ex *batch = ibv_qp_to_qp_ex(looped_qp(&s, IBV_QP_EX_WITH_SEND));

	CHECK_FAILS(mlx5dv_create_qp(s.context, &init, &own), NULL, EOPNOTSUPP);
	own = (struct mlx5dv_qp_init_attr){ MLX5DV_QP_INIT_ATTR_MASK_DC, .dc_init_attr = { MLX5DV_DCTYPE_DCI } };
	CHECK_FAILS(mlx5dv_create_qp(s.context, &init, &own), NULL, EINVAL);
	ibv_wr_start(batch);
	mlx5dv_wr_memcpy(mlx5dv_qp_ex_from_ibv_qp_ex(batch), 0, 0, 0, 0, 8);
	CHECK_EQ(ibv_wr_complete(batch), EOPNOTSUPP);
}

static void mlx5s_queues_need_huge_pages_only_when_told_to(void)
{
	struct side s = open_side(0);
	struct ibv_qp_init_attr_ex qp = qp_init(&s, IBV_QPT_RC);
	struct ibv_srq_init_attr srq = { .attr = { 1, 1 } };
	struct ibv_wq_init_attr wq = { .max_wr = 1, .max_sge = 1, .pd = s.pd, .cq = s.cq };
	const char *variables[] = { "MLX_CQ_ALLOC_TYPE", "MLX_QP_ALLOC_TYPE", "MLX_SRQ_ALLOC_TYPE",
				    "MLX_RWQ_ALLOC_TYPE" };
	int segment = shmget(IPC_PRIVATE, 2 << 20, SHM_HUGETLB | 0600);

	CHECK(segment < 0 || !shmctl(segment, IPC_RMID, NULL));
	for (int told = 0; told < 4; told++) {
		setenv(variables[told], "huge", 1);
		void *made[] = { ibv_create_cq(s.context, 1, NULL, NULL, 0), ibv_create_qp_ex(s.context, &qp),
				 ibv_create_srq(s.pd, &srq), ibv_create_wq(s.context, &wq) };

		for (int kind = 0; kind < 4; kind++)
			CHECK_EQ(!made[kind], kind == told && segment < 0);
		setenv(variables[told], "PREFER_HUGE", 1);
	}
}

static void a_reserved_number_is_kept_from_qps(void)
{
	struct side s = open_side(0);
	uint32_t first, other;

	CHECK_EQ(mlx5dv_reserved_qpn_alloc(s.context, &first), 0);
	/* Enough for the process's numbers to come round. */
	for (int i = 0; i < 5000; i++) {
		struct ibv_qp *qp = create_qp(&s, IBV_QPT_RC, 0);

		CHECK(!mlx5dv_reserved_qpn_alloc(s.context, &other) && other != first && other != qp->qp_num);
		CHECK(qp->qp_num != first && !ibv_destroy_qp(qp));
		CHECK_EQ(mlx5dv_reserved_qpn_dealloc(s.context, other), 0);
	}
	/* And more at once than it was first given. */
	for (int i = 0; i < 5000; i++)
		CHECK_EQ(mlx5dv_reserved_qpn_alloc(s.context, &other), 0);
	CHECK_EQ(mlx5dv_reserved_qpn_dealloc(open_device(0), first), EINVAL);
	CHECK_EQ(mlx5dv_reserved_qpn_dealloc(s.context, first), 0);
	CHECK_EQ(mlx5dv_reserved_qpn_dealloc(s.context, first), EINVAL);
}

/* What a caller tries before it settles for plain verbs. */
static void plain_verbs_work_after_direct_access_is_refused(void)
{
	struct side s = open_side(0);
	struct ibv_qp *qp = looped_qp(&s, 0);
	struct mlx5dv_obj queues = { .qp = { qp, &(struct mlx5dv_qp){} }, .cq = { s.cq, &(struct mlx5dv_cq){} } };
	uint32_t command[4] = {};

	CHECK_FAILS(mlx5dv_open_device(s.context->device, &(struct mlx5dv_context_attr){ MLX5DV_CONTEXT_FLAGS_DEVX }),
		    NULL, EOPNOTSUPP);
	CHECK_EQ(mlx5dv_devx_general_cmd(s.context, command, sizeof(command), command, sizeof(command)), EOPNOTSUPP);
	CHECK_FAILS(mlx5dv_devx_umem_reg(s.context, s.memory, 4096, 0), NULL, EOPNOTSUPP);
	CHECK_FAILS(mlx5dv_devx_alloc_uar(s.context, 0), NULL, EOPNOTSUPP);
	CHECK_EQ(mlx5dv_init_obj(&queues, MLX5DV_OBJ_QP | MLX5DV_OBJ_CQ), EOPNOTSUPP);
	post_empty_write(qp);
	CHECK_EQ(next_completion(s.cq).status, IBV_WC_SUCCESS);
}

/* UCX and libfabric ask for a page, and NCCL for no bytes. */
static void check_dmabuf_probes(int expected)
{
	struct side s = open_side(0);

	CHECK_FAILS(ibv_reg_dmabuf_mr(s.pd, 0, 4096, 0, -1, ALL_ACCESS), NULL, expected);
	CHECK_FAILS(ibv_reg_dmabuf_mr(s.pd, 0, 0, 0, -1, 0), NULL, expected);
}

static void a_dmabuf_probe_gets_as_far_as_the_descriptor(void)
{
	check_dmabuf_probes(EBADF);
}

static void a_dmabuf_probe_finds_no_support(void)
{
	check_dmabuf_probes(EOPNOTSUPP);
}

static int number_of_ah(struct side *s, struct ibv_context *peer)
{
	struct ibv_ah_attr path = path_to(peer, 0);
	struct efadv_ah_attr attr;

	CHECK_EQ(efadv_query_ah(MUST(ibv_create_ah(s->pd, &path)), &attr, sizeof(attr)), 0);
	return attr.ahn;
}

static void efa_goes_by_the_stated_sizes(void)
{
	struct side s = open_side(0);
	struct ibv_qp_init_attr_ex init = qp_init(&s, IBV_QPT_DRIVER);
	struct efadv_device_attr attr = { .max_rdma_size = 7 };
	struct { struct efadv_qp_init_attr attr; uint8_t later[32]; } own = {};

	CHECK_EQ(efadv_query_device(s.context, &attr, offsetof(typeof(attr), max_rdma_size)), 0);
	CHECK(attr.inline_buf_size == 32 && attr.device_caps & EFADV_DEVICE_ATTR_CAPS_RDMA_READ);
	CHECK_EQ(attr.max_rdma_size, 7);
	CHECK_EQ(efadv_query_device(s.context, &attr, 8), EINVAL);
	MUST(efadv_create_qp_ex(s.context, &init, &own.attr, sizeof(own)));
	own.later[31] = 1;
	CHECK_FAILS(efadv_create_qp_ex(s.context, &init, &own.attr, sizeof(own)), NULL, EINVAL);
	MUST(efadv_create_qp_ex(s.context, &init, &own.attr, sizeof(own.attr)));
	CHECK_EQ(number_of_ah(&s, s.context), number_of_ah(&s, s.context));
	CHECK(number_of_ah(&s, s.context) != number_of_ah(&s, open_device(1)));
}

static void a_plain_srd_qp_sends(void)
{
	struct side s = open_side(0);
	struct ibv_qp_init_attr_ex init = qp_init(&s, IBV_QPT_DRIVER);
	struct ibv_qp *qp = MUST(efadv_create_driver_qp(s.pd, (void *)&init, EFADV_QP_DRIVER_TYPE_SRD));
	struct ibv_ah_attr path = path_to(s.context, 0);
	struct ibv_sge sge = part(&s, 64, 8);
	struct ibv_send_wr wr = {
		.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND,
		.wr.ud = { MUST(ibv_create_ah(s.pd, &path)), qp->qp_num, QKEY },
	}, *bad;

	CHECK_EQ(qp->qp_type, IBV_QPT_DRIVER);
	start_datagrams(qp);
	post_receive(qp, part(&s, 0, 64));
	CHECK_EQ(ibv_post_send(qp, &wr, &bad), 0);
	CHECK_EQ(next_arrival(s.cq).byte_len, 8);
	CHECK_EQ(ibv_query_qp(qp, &(struct ibv_qp_attr){}, IBV_QP_AV, (void *)&init), EOPNOTSUPP);
}

/* libfabric goes by these to send again what found no receive. */
static void efas_failures_have_their_opcode_and_its_own_status(void)
{
	struct side s = open_side(0);
	struct ibv_qp_init_attr_ex init = qp_init(&s, IBV_QPT_DRIVER);
	struct ibv_qp *qp = MUST(efadv_create_driver_qp(s.pd, (void *)&init, EFADV_QP_DRIVER_TYPE_SRD));
	struct ibv_ah_attr path = path_to(s.context, 0);
	struct ibv_send_wr wr = {
		.opcode = IBV_WR_SEND, .wr.ud = { MUST(ibv_create_ah(s.pd, &path)), qp->qp_num, QKEY },
	}, *bad;
	struct ibv_wc wc;

	MODIFY(qp, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY, .qp_state = IBV_QPS_INIT, .port_num = 1, .qkey = QKEY);
	MODIFY(qp, 0, .qp_state = IBV_QPS_RTR);
	MODIFY(qp, IBV_QP_SQ_PSN | IBV_QP_RNR_RETRY, .qp_state = IBV_QPS_RTS, .rnr_retry = 0);
	CHECK_EQ(ibv_post_send(qp, &wr, &bad), 0);
	wc = next_completion(s.cq);
	CHECK(wc.status == IBV_WC_RNR_RETRY_EXC_ERR && wc.opcode == IBV_WC_SEND && wc.vendor_err == 10);
	post_receive(qp, part(&s, 0, 64));
	MODIFY(qp, 0, .qp_state = IBV_QPS_ERR);
	wc = next_completion(s.cq);
	CHECK(wc.status == IBV_WC_WR_FLUSH_ERR && wc.opcode == IBV_WC_RECV && wc.vendor_err == 1);
}

int main(int argc, char **argv)
{
	return RUN_CASE(argc, argv,
		CASE(other_vendors_devices_are_refused),
		CASE(mlx5_answers_only_what_it_is_asked_and_has),
		CASE(mlx5s_clock_info_agrees_with_a_completion),
		CASE(mlx5_refuses_its_own_operations),
		CASE(mlx5s_queues_need_huge_pages_only_when_told_to),
		CASE(a_reserved_number_is_kept_from_qps),
		CASE(plain_verbs_work_after_direct_access_is_refused),
		CASE(a_dmabuf_probe_gets_as_far_as_the_descriptor),
		CASE(a_dmabuf_probe_finds_no_support),
		CASE(efa_goes_by_the_stated_sizes),
		CASE(efas_failures_have_their_opcode_and_its_own_status),
		CASE(a_plain_srd_qp_sends));
}
