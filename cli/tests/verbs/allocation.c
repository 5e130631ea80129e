/* Counts what the posting thread allocates. */
#include "common.h"

void *__libc_malloc(size_t size), *__libc_realloc(void *old, size_t size);
static __thread int allocations;

void *malloc(size_t size)
{
	allocations++;
	return __libc_malloc(size);
}

void *realloc(void *old, size_t size)
{
	allocations++;
	return __libc_realloc(old, size);
}

static void posting_and_polling_do_not_allocate(void)
{
	struct side s = open_side(0);
	struct ibv_qp *qp = looped_qp(&s, IBV_QP_EX_WITH_SEND);
	struct ibv_qp_ex *batch = ibv_qp_to_qp_ex(qp);
	struct ibv_sge sge = part(&s, 64, 8);
	struct ibv_send_wr wr = { .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND }, *bad;

	CHECK(allocations > 10);
	allocations = 0;
	for (int i = 0; i < 1000; i++) {
		post_receive(qp, part(&s, 0, 64));
		CHECK_EQ(ibv_post_send(qp, &wr, &bad), 0);
		next_arrival(s.cq);
		post_receive(qp, part(&s, 0, 64));
		ibv_wr_start(batch);
		ibv_wr_send(batch);
		ibv_wr_set_sge_list(batch, 1, &sge);
		CHECK_EQ(ibv_wr_complete(batch), 0);
		next_arrival(s.cq);
	}
	/* Queues grow on use. */
	CHECK(allocations < 200);
}

int main(int argc, char **argv)
{
	return RUN_CASE(argc, argv, CASE(posting_and_polling_do_not_allocate));
}
