/* Flushes and atomic writes, which version 44 lacks, on paged memory. */
#include <sys/mman.h>

#include "common.h"

#define LENGTH 4096
#define PAGED (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_ON_DEMAND)

static char *new_page(void)
{
	char *page = mmap(NULL, LENGTH, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK(page != MAP_FAILED);
	return page;
}

static struct ibv_mr *register_range(struct side *s, void *start, size_t length, int access)
{
	struct ibv_mr_init_attr init = { length, access, IBV_REG_MR_MASK_ADDR, .addr = start };

	return MUST(ibv_reg_mr_ex(s->pd, &init));
}

static uint32_t paged_operations(struct side *s)
{
	struct ibv_device_attr_ex attr;

	CHECK_EQ(ibv_query_device_ex(s->context, NULL, &attr), 0);
	return attr.odp_caps.per_transport_caps.rc_odp_caps;
}

static struct ibv_wc flush(struct side *s, struct ibv_mr *mr, size_t length, int placement, int level)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(create_qp(s, IBV_QPT_RC, IBV_QP_EX_WITH_FLUSH));
	struct ibv_qp *target = create_qp(s, IBV_QPT_RC, 0);

	connect_qp(&qp->qp_base, target);
	connect_qp(target, &qp->qp_base);
	MODIFY(target, IBV_QP_ACCESS_FLAGS, .qp_state = IBV_QPS_RTS,
	       .qp_access_flags = IBV_ACCESS_FLUSH_GLOBAL | IBV_ACCESS_FLUSH_PERSISTENT);
	ibv_wr_start(qp);
	ibv_wr_flush(qp, mr->rkey, (uintptr_t)mr->addr, length, placement, level);
	CHECK_EQ(ibv_wr_complete(qp), 0);
	return next_completion(s->cq);
}

static void a_flush_needs_the_regions_right(void)
{
	struct side s = open_side(0);
	struct ibv_mr *mr = register_range(&s, new_page(), LENGTH, PAGED | IBV_ACCESS_FLUSH_GLOBAL);
	struct ibv_wc wc = flush(&s, mr, LENGTH, IBV_FLUSH_GLOBAL, IBV_FLUSH_RANGE);

	CHECK(paged_operations(&s) & IBV_ODP_SUPPORT_FLUSH);
	CHECK(wc.status == IBV_WC_SUCCESS && wc.opcode == IBV_WC_FLUSH);
	CHECK_EQ(flush(&s, mr, 2 * LENGTH, IBV_FLUSH_GLOBAL, IBV_FLUSH_MR).status, IBV_WC_SUCCESS);
	CHECK_EQ(flush(&s, mr, 2 * LENGTH, IBV_FLUSH_GLOBAL, IBV_FLUSH_RANGE).status, IBV_WC_REM_ACCESS_ERR);
	CHECK_EQ(flush(&s, mr, LENGTH, IBV_FLUSH_PERSISTENT, IBV_FLUSH_RANGE).status, IBV_WC_REM_ACCESS_ERR);
}

static void write_atomically(struct side *s, uint32_t rkey, char *to)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(looped_qp(s, IBV_QP_EX_WITH_ATOMIC_WRITE));
	char value[] = "12345678";

	ibv_wr_start(qp);
	ibv_wr_atomic_write(qp, rkey, (uintptr_t)to, value);
	/* The call has copied it. */
	value[0] = 0;
	CHECK_EQ(ibv_wr_complete(qp), 0);
	CHECK_EQ(next_success(s->cq).opcode, IBV_WC_ATOMIC_WRITE);
	CHECK_STR(to, "12345678");
}

static void an_atomic_write_lands_in_a_dropped_page(void)
{
	struct side s = open_side(0);
	char *page = new_page();
	struct ibv_mr *mr = register_range(&s, page, LENGTH, PAGED);

	CHECK(paged_operations(&s) & IBV_ODP_SUPPORT_ATOMIC_WRITE);
	write_atomically(&s, mr->rkey, page);
	CHECK_EQ(madvise(page, LENGTH, MADV_DONTNEED), 0);
	write_atomically(&s, mr->rkey, page + 8);
	CHECK_STR(page, "");
}

static void extended_registration_can_be_implicit(void)
{
	struct side s = open_side(0);
	struct ibv_mr *everything = register_range(&s, NULL, SIZE_MAX, PAGED);

	write_atomically(&s, everything->rkey, new_page());
}

static void mlx5_has_neither(void)
{
	struct side s = open_side(0);
	struct ibv_qp_init_attr_ex init = qp_init(&s, IBV_QPT_RC);

	CHECK(!(paged_operations(&s) & (IBV_ODP_SUPPORT_FLUSH | IBV_ODP_SUPPORT_ATOMIC_WRITE)));
	init.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	init.send_ops_flags = IBV_QP_EX_WITH_FLUSH;
	CHECK_FAILS(ibv_create_qp_ex(s.context, &init), NULL, EOPNOTSUPP);
	init.send_ops_flags = IBV_QP_EX_WITH_ATOMIC_WRITE;
	CHECK_FAILS(ibv_create_qp_ex(s.context, &init), NULL, EOPNOTSUPP);
}

int main(int argc, char **argv)
{
	return RUN_CASE(argc, argv,
		CASE(a_flush_needs_the_regions_right),
		CASE(an_atomic_write_lands_in_a_dropped_page),
		CASE(extended_registration_can_be_implicit),
		CASE(mlx5_has_neither));
}
