/* What a registration refuses. */
#include <sys/resource.h>

#include "loop.h"

static void bad_pages(void)
{
	struct ibv_pd *pd = open_domain();
	char *pages = map_filled(NULL, 3 * PAGE, 0, 1);
	CHECK_EQ(mprotect(pages + PAGE, PAGE, PROT_READ), 0);
	CHECK_EQ(mprotect(pages + 2 * PAGE, PAGE, PROT_NONE), 0);
	CHECK_FAILS(ibv_reg_mr(pd, (void *)8, 8, 0), NULL, EFAULT);
	CHECK_FAILS(ibv_reg_mr(pd, pages, 2 * PAGE + 1, 0), NULL, EFAULT);
	CHECK_FAILS(ibv_reg_mr(pd, pages, PAGE + 1, IBV_ACCESS_LOCAL_WRITE), NULL, EFAULT);
	CHECK_FAILS(ibv_reg_mr(pd, pages, PAGE + 1, IBV_ACCESS_MW_BIND), NULL, EFAULT);
	CHECK_FAILS(ibv_reg_dmabuf_mr(pd, 0, PAGE, 0, -1, FULL), NULL, EBADF);
	MUST(ibv_reg_mr(pd, pages, 3 * PAGE, FULL | IBV_ACCESS_ON_DEMAND));

	struct ibv_mr *mr = MUST(ibv_reg_mr(pd, pages, 2 * PAGE, IBV_ACCESS_REMOTE_READ));
	CHECK_FAILS(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, FULL),
		    IBV_REREG_MR_ERR_CMD, EFAULT);
	mr = MUST(ibv_reg_mr(pd, pages, PAGE, FULL));
	CHECK_FAILS(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, pages + PAGE, PAGE, 0),
		    IBV_REREG_MR_ERR_CMD, EFAULT);
	CHECK(holds(pages, 2 * PAGE, 1));
}

static char *five_pages_under_a_limit_of_four(void)
{
	CHECK_EQ(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 4 * PAGE, 4 * PAGE }), 0);
	return map_filled(NULL, 5 * PAGE, 0, 1);
}

static void unlimited(void)
{
	MUST(ibv_reg_mr(open_domain(), five_pages_under_a_limit_of_four(), 5 * PAGE, FULL));
}

static void limited(void)
{
	struct ibv_pd *pd = open_domain(), *other = open_domain();
	char *pages = five_pages_under_a_limit_of_four();
	struct ibv_mr *mr = MUST(ibv_reg_mr(pd, pages + PAGE - 1, 2, FULL));
	MUST(ibv_reg_mr(other, pages, 2 * PAGE, FULL));
	CHECK_FAILS(ibv_reg_mr(pd, pages, 1, FULL), NULL, ENOMEM);
	MUST(ibv_reg_mr(pd, pages, 5 * PAGE, FULL | IBV_ACCESS_ON_DEMAND));
	CHECK_EQ(ibv_dereg_mr(mr), 0);
	CHECK_FAILS(ibv_reg_mr(pd, pages, 3 * PAGE, FULL), NULL, ENOMEM);
	CHECK_EQ(ibv_close_device(other->context), 0);
	MUST(ibv_reg_mr(pd, pages, 4 * PAGE, FULL));
}

int main(int argc, char **argv)
{
	return RUN_CASE(argc, argv, CASE(bad_pages), CASE(unlimited), CASE(limited));
}
