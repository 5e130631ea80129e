/* The device keeps the pages that it pinned, whatever the program does to their addresses. */
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>

#include "loop.h"

#define SIZE (512 << 10)

static struct ibv_mr *pin(void *start)
{
	return MUST(ibv_reg_mr(pd, start, SIZE, FULL));
}

/* The region held 1s, and its addresses now hold 9s. */
static void check_parted(struct ibv_mr *old)
{
	struct ibv_mr *new = pin(old->addr);
	CHECK(device_sees(old, 1));
	CHECK_EQ(device_fills(old, 2), IBV_WC_SUCCESS);
	CHECK(device_sees(old, 2) && device_sees(new, 9) && holds(old->addr, SIZE, 9));
	CHECK_EQ(ibv_dereg_mr(old), 0);
	CHECK_EQ(ibv_dereg_mr(new), 0);
}

static void check_joined(struct ibv_mr *mr, char *start)
{
	memset(start, 4, SIZE);
	CHECK(device_sees(mr, 4));
	CHECK_EQ(device_fills(mr, 5), IBV_WC_SUCCESS);
	CHECK(holds(start, SIZE, 5));
}

static void unmapped(void)
{
	struct ibv_mr *mr = pin(map_filled(NULL, SIZE, 0, 1));
	CHECK_EQ(munmap(mr->addr, SIZE), 0);
	map_filled(mr->addr, SIZE, MAP_FIXED, 9);
	/* A change that needs no other pages keeps the old ones. */
	int access = FULL | IBV_ACCESS_REMOTE_ATOMIC;
	CHECK_EQ(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, access), 0);
	check_parted(mr);
}

static void mapped_over(void)
{
	struct ibv_mr *mr = pin(map_filled(NULL, SIZE, 0, 0));
	CHECK_FAILS(mmap(mr->addr, SIZE, READ_WRITE, MAP_SHARED | MAP_FIXED, -1, 0), MAP_FAILED, EBADF);
	check_joined(mr, mr->addr);
	memset(mr->addr, 1, SIZE);
	CHECK(mmap64(mr->addr, SIZE, READ_WRITE, ANONYMOUS | MAP_FIXED, -1, 0) == mr->addr);
	memset(mr->addr, 9, SIZE);
	check_parted(mr);
}

static void discarded(void)
{
	struct ibv_mr *mr = pin(map_filled(NULL, SIZE, 0, 1));
	CHECK_EQ(madvise(mr->addr, SIZE, MADV_DONTNEED), 0);
	CHECK(holds(mr->addr, SIZE, 0));
	memset(mr->addr, 9, SIZE);
	check_parted(mr);
}

static void moved(void)
{
	struct ibv_mr *mr = pin(map_filled(NULL, SIZE, 0, 1));
	char *target = map_filled(NULL, 2 * SIZE, 0, 0);
	CHECK(mremap(mr->addr, SIZE, 2 * SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, target) == target);
	check_joined(mr, target);
}

static void protected(void)
{
	struct ibv_mr *mr = pin(map_filled(NULL, SIZE, 0, 1));
	CHECK_EQ(mprotect(mr->addr, SIZE, PROT_NONE), 0);
	CHECK(device_sees(mr, 1));
	CHECK_EQ(device_fills(mr, 2), IBV_WC_SUCCESS);
	CHECK_EQ(mprotect(mr->addr, SIZE, PROT_READ), 0);
	CHECK(holds(mr->addr, SIZE, 2));
}

static void segments(void)
{
	int id = shmget(IPC_PRIVATE, SIZE, 0600);
	char *view = shmat(id, NULL, 0), *second = shmat(id, NULL, 0);
	CHECK_EQ(shmctl(id, IPC_RMID, NULL), 0);
	struct ibv_mr *detached = pin(second), *covered = pin(map_filled(NULL, SIZE, 0, 1));
	CHECK_EQ(shmdt(second), 0);
	check_joined(detached, view);
	CHECK(shmat(id, covered->addr, SHM_REMAP) == covered->addr);
	memset(view, 9, SIZE);
	check_parted(covered);
}

static void freed(void)
{
	struct ibv_mr *mr = pin(memset(MUST(aligned_alloc(PAGE, SIZE)), 1, SIZE));
	free(mr->addr);
	CHECK_FAILS(ibv_reg_mr(pd, mr->addr, SIZE, FULL), NULL, EFAULT);
	map_filled(mr->addr, SIZE, MAP_FIXED, 9);
	check_parted(mr);
}

static void reallocated(void)
{
	struct ibv_mr *mr = pin(MUST(malloc(SIZE)));
	char *grown = MUST(realloc(mr->addr, 64 * SIZE));
	check_joined(mr, grown);
	free(grown);
	CHECK(device_sees(mr, 5));
}

static void trimmed(void)
{
	CHECK(mallopt(M_MMAP_MAX, 0));
	/* This leaves room below the block for what the registration allocates. */
	char *room = MUST(malloc(SIZE)), *block = MUST(malloc(4 * SIZE));
	free(room);
	struct ibv_mr *mr = pin(block + 2 * SIZE);
	free(block);
	CHECK((char *)sbrk(0) < (char *)mr->addr);
	memset(MUST(malloc(4 * SIZE)), 9, 4 * SIZE);
	CHECK_EQ(device_fills(mr, 2), IBV_WC_SUCCESS);
	CHECK(holds(mr->addr, SIZE, 9));
}

static void unmapped_past_the_hooks(void)
{
	struct ibv_mr *mr = pin(map_filled(NULL, SIZE, 0, 1));
	CHECK_EQ(syscall(SYS_munmap, mr->addr, SIZE), 0);
	CHECK_EQ(device_fills(mr, 2), IBV_WC_SUCCESS);
	CHECK(device_sees(mr, 0));
	map_filled(mr->addr, SIZE, MAP_FIXED, 9);
	CHECK_EQ(device_fills(mr, 2), IBV_WC_SUCCESS);
	CHECK(holds(mr->addr, SIZE, 9));
}

static void forked(void)
{
	struct ibv_mr *mr = pin(map_filled(NULL, SIZE, 0, 1));
	int status;
	if (!fork()) {
		CHECK_EQ(munmap(mr->addr, SIZE), 0);
		open_loop();
		unmapped();
		_exit(0);
	}
	check_joined(mr, mr->addr);
	CHECK(wait(&status) > 0 && status == 0);
	check_joined(mr, mr->addr);
}

static char *scratch;

static void discard_scratch(int signal)
{
	if (madvise(scratch, PAGE, MADV_DONTNEED))
		_exit(2);
}

static void *churn(void *unused)
{
	for (int round = 0; round < 100; round++) {
		struct ibv_mr *mr = pin(MUST(malloc(2 * SIZE)));
		free(MUST(realloc(mr->addr, 80 * SIZE)));
		CHECK_EQ(ibv_dereg_mr(mr), 0);
	}
	return NULL;
}

static void among_threads_and_signals(void)
{
	/* The handler's page lies beside pinned ones, so its hook has to look at the pins. */
	scratch = map_filled(NULL, PAGE + SIZE, 0, 0);
	struct ibv_mr *mr = pin(scratch + PAGE);
	signal(SIGALRM, discard_scratch);
	CHECK_EQ(setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 500 }, { 0, 500 } }, NULL), 0);
	pthread_t threads[3];
	for (int index = 0; index < 3; index++)
		CHECK_EQ(pthread_create(&threads[index], NULL, churn, NULL), 0);
	for (int round = 0; round < 20; round++)
		check_joined(mr, mr->addr);
	for (int index = 0; index < 3; index++)
		CHECK_EQ(pthread_join(threads[index], NULL), 0);
}

int main(int argc, char **argv)
{
	open_loop();
	return RUN_CASE(argc, argv, CASE(unmapped), CASE(mapped_over), CASE(discarded), CASE(moved),
			CASE(protected), CASE(segments), CASE(freed), CASE(reallocated), CASE(trimmed),
			CASE(unmapped_past_the_hooks), CASE(forked), CASE(among_threads_and_signals));
}
