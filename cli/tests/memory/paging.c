/* On-demand regions follow the program's mappings. */
#include "loop.h"

static struct ibv_mr *mr;

static int prefetch(enum ibv_advise_mr_advice advice)
{
	struct ibv_sge sge = { (uintptr_t)mr->addr, mr->length, mr->lkey };
	return ibv_advise_mr(pd, advice, IBV_ADVISE_MR_FLAG_FLUSH, &sge, 1);
}

/* Waits until the device has the page, by writing to it. */
static void bring_in(void)
{
	reconnect(7);
	CHECK_EQ(device_fills(mr, 2), IBV_WC_SUCCESS);
	CHECK(holds(mr->addr, PAGE, 2));
}

static enum ibv_wc_status write_without_retries(void)
{
	reconnect(0);
	return device_fills(mr, 3);
}

static void check_faults_again(void)
{
	CHECK_EQ(write_without_retries(), IBV_WC_RNR_RETRY_EXC_ERR);
	bring_in();
	CHECK_EQ(write_without_retries(), IBV_WC_SUCCESS);
}

static void invalidated(void)
{
	check_faults_again();
	CHECK_EQ(madvise(mr->addr, PAGE, MADV_DONTNEED), 0);
	check_faults_again();
	map_filled(mr->addr, PAGE, MAP_FIXED, 9);
	check_faults_again();
	char *other = map_filled(NULL, PAGE, 0, 9);
	CHECK(mremap(other, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, mr->addr) == mr->addr);
	check_faults_again();
	CHECK_EQ(munmap(mr->addr, PAGE), 0);
	CHECK_EQ(write_without_retries(), IBV_WC_REM_ACCESS_ERR);
	CHECK_EQ(prefetch(IBV_ADVISE_MR_ADVICE_PREFETCH), EFAULT);
	map_filled(mr->addr, PAGE, MAP_FIXED, 9);
	check_faults_again();
}

static void read_only(void)
{
	bring_in();
	CHECK_EQ(mprotect(mr->addr, PAGE, PROT_READ), 0);
	CHECK_EQ(prefetch(IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE), EFAULT);
	CHECK_EQ(prefetch(IBV_ADVISE_MR_ADVICE_PREFETCH), 0);
	CHECK(device_sees(mr, 2));
	CHECK_EQ(device_fills(mr, 3), IBV_WC_REM_ACCESS_ERR);
	CHECK_EQ(mprotect(mr->addr, PAGE, READ_WRITE), 0);
	check_faults_again();
}

static void prefetched_without_faults(void)
{
	CHECK_EQ(madvise(mr->addr, PAGE, MADV_DONTNEED), 0);
	CHECK_EQ(prefetch(IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT), 0);
	check_faults_again();
	map_filled(mr->addr, PAGE, MAP_FIXED, 9);
	CHECK_EQ(prefetch(IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT), 0);
	CHECK_EQ(write_without_retries(), IBV_WC_SUCCESS);
}

int main(int argc, char **argv)
{
	open_loop();
	char *page = map_filled(NULL, PAGE, 0, 1);
	mr = MUST(ibv_reg_mr(pd, page, PAGE, FULL | IBV_ACCESS_ON_DEMAND));
	return RUN_CASE(argc, argv, CASE(invalidated), CASE(read_only), CASE(prefetched_without_faults));
}
