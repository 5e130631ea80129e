/* The calls that version 44 lacks. */
#include <infiniband/efadv.h>

#include "common.h"

static void the_newest_calls_work_or_are_refused(void)
{
	struct side s = open_side(0);
	struct ibv_mr_init_attr init = { 64, ALL_ACCESS, IBV_REG_MR_MASK_ADDR, .addr = s.memory };
	struct ibv_mr *mr = MUST(ibv_reg_mr_ex(s.pd, &init));
	struct ibv_port_attr port;
	struct ibv_buf *buffer;
	uint64_t speed;

	CHECK(mr->addr == s.memory && mr->length == 64);
	init.comp_mask |= IBV_REG_MR_MASK_FD;
	CHECK_FAILS(ibv_reg_mr_ex(s.pd, &init), NULL, EINVAL);
	init.comp_mask = IBV_REG_MR_MASK_ADDR | IBV_REG_MR_MASK_DMAH;
	CHECK_FAILS(ibv_reg_mr_ex(s.pd, &init), NULL, EOPNOTSUPP);
	CHECK(!ibv_query_port(s.context, 1, &port) && port.active_speed_ex == port.active_speed);
	CHECK(!ibv_query_port_speed(s.context, 1, &speed) && speed == 1000);

	char *bytes = MUST(ibv_alloc_buf(s.pd, 64, &buffer));
	struct ibv_mr_init_attr in_buffer = { .comp_mask = IBV_REG_MR_MASK_BUF | IBV_REG_MR_MASK_ADDR,
					      .buf = buffer, .addr = bytes + 8, .length = 56 };

	CHECK_EQ((uintptr_t)bytes % getpagesize(), 0);
	CHECK_EQ(ibv_dereg_mr(MUST(ibv_reg_buf_mr(s.pd, buffer, bytes, 64, IBV_ACCESS_LOCAL_WRITE))), 0);
	CHECK_EQ(ibv_dereg_mr(MUST(ibv_reg_mr_ex(s.pd, &in_buffer))), 0);
	in_buffer.length++;
	CHECK_FAILS(ibv_reg_mr_ex(s.pd, &in_buffer), NULL, EINVAL);
	CHECK_FAILS(ibv_reg_buf_mr(s.pd, buffer, bytes - 1, 2, 0), NULL, EINVAL);
	CHECK_FAILS(ibv_reg_buf_mr(MUST(ibv_alloc_pd(s.pd->context)), buffer, bytes, 64, 0), NULL, EINVAL);
	CHECK_FAILS(ibv_export_buf_dmabuf_fd(buffer), -1, ENODATA);
	ibv_free_buf(buffer);

	struct ibv_parent_domain_init_attr confidential = {
		s.pd, .comp_mask = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOW_CC_UNPROTECTED_ALLOC,
	};
	struct ibv_pd *parent = MUST(ibv_alloc_parent_domain(s.context, &confidential));

	bytes = MUST(ibv_alloc_buf(parent, 64, &buffer));
	MUST(ibv_reg_buf_mr(parent, buffer, bytes, 64, IBV_ACCESS_LOCAL_WRITE));

	CHECK_FAILS(ibv_alloc_dmah(s.context, &(struct ibv_dmah_init_attr){}), NULL, EOPNOTSUPP);
	CHECK_EQ(ibv_query_comp_cntr_caps(s.context, &(struct ibv_comp_cntr_caps){}), EOPNOTSUPP);
}

static void efa_answers_its_newest_queries(void)
{
	struct side s = open_side(0);
	struct efadv_sq_depth_attr sends = { .max_send_sge = 2, .max_inline_data = 32 };
	struct efadv_rq_depth_attr receives = { .max_recv_sge = 3 };
	struct efadv_mr_attr attr = { .ic_id_validity = 7 };

	CHECK_EQ(efadv_query_mr(s.mr, &attr, sizeof(attr)), 0);
	CHECK_EQ(attr.ic_id_validity, 0);
	CHECK_EQ(efadv_get_max_sq_depth(s.context, &sends, sizeof(sends)), 4096);
	CHECK_EQ(efadv_get_max_rq_depth(s.context, &receives, sizeof(receives)), -EINVAL);
}

int main(int argc, char **argv)
{
	return RUN_CASE(argc, argv,
		CASE(the_newest_calls_work_or_are_refused),
		CASE(efa_answers_its_newest_queries));
}
