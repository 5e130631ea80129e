/* The handler that catches a copy's faults is never in the program's way. */
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "loop.h"

#define SIZE (16 << 10)

static sigjmp_buf back;
static void *volatile faulted_at;
static volatile int code;

static void note(int signal, siginfo_t *info, void *context)
{
	faulted_at = info->si_addr;
	code = info->si_code;
	siglongjmp(back, 1);
}

static void must_not_run(int signal)
{
	_exit(3);
}

/* As the kernel has it. */
static void *real_handler(int signal)
{
	void *action[4];
	CHECK_EQ(syscall(SYS_rt_sigaction, signal, NULL, action, 8), 0);
	return action[0];
}

static struct ibv_mr *used_region(void)
{
	struct ibv_mr *mr = MUST(ibv_reg_mr(pd, map_filled(NULL, SIZE, 0, 1), SIZE, FULL));
	CHECK(device_sees(mr, 1));
	return mr;
}

static void *use_vanished(void *mr)
{
	CHECK_EQ(syscall(SYS_munmap, ((struct ibv_mr *)mr)->addr, SIZE), 0);
	CHECK_EQ(device_fills(mr, 2), IBV_WC_SUCCESS);
	CHECK(device_sees(mr, 0));
	return NULL;
}

static void unseen(void)
{
	struct sigaction seen;
	for (int round = 0; round < 2; round++) {
		used_region();
#ifdef __x86_64__
		CHECK(real_handler(SIGSEGV) != SIG_DFL && real_handler(SIGBUS) != SIG_DFL);
#endif
		CHECK_EQ(sigaction(SIGSEGV, NULL, &seen), 0);
		CHECK(seen.sa_handler == SIG_DFL && signal(SIGBUS, SIG_DFL) == SIG_DFL);
	}
	/* `exec` must find it ignored. */
	signal(SIGBUS, SIG_IGN);
	used_region();
	CHECK(real_handler(SIGBUS) == SIG_IGN);
}

static void behind_a_later_handler(void)
{
	struct ibv_mr *mr = used_region();
	signal(SIGSEGV, must_not_run);
	use_vanished(mr);
	CHECK(signal(SIGSEGV, SIG_DFL) == must_not_run);
}

static void after_a_vfork(void)
{
	struct ibv_mr *mr = used_region();
	if (!vfork()) {
		signal(SIGSEGV, must_not_run);
		_exit(0);
	}
	use_vanished(mr);
	CHECK(signal(SIGSEGV, SIG_DFL) == SIG_DFL);
}

static void block_all(void)
{
	sigset_t all;
	sigfillset(&all);
	CHECK_EQ(pthread_sigmask(SIG_BLOCK, &all, NULL), 0);
}

static void blocked_later(void)
{
	struct ibv_mr *mr = used_region();
	block_all();
	use_vanished(mr);
}

static void blocked_from_birth(void)
{
	struct ibv_mr *mr = used_region();
	pthread_t thread;
	block_all();
	CHECK_EQ(pthread_create(&thread, NULL, use_vanished, mr), 0);
	CHECK_EQ(pthread_join(thread, NULL), 0);
}

static void handle_once(void)
{
	struct sigaction action = { .sa_sigaction = note, .sa_flags = SA_SIGINFO | SA_RESETHAND };
	CHECK_EQ(sigaction(SIGSEGV, &action, NULL), 0);
	used_region();
}

static void own_fault(void)
{
	volatile char *closed = mmap(NULL, PAGE, PROT_NONE, ANONYMOUS, -1, 0);
	handle_once();
	if (!sigsetjmp(back, 1))
		FAIL("read %d", closed[5]);
	CHECK(faulted_at == closed + 5 && code == SEGV_ACCERR);
	use_vanished(used_region());
	CHECK(signal(SIGSEGV, SIG_DFL) == SIG_DFL);
}

static void sent(void)
{
	handle_once();
	if (!sigsetjmp(back, 1))
		FAIL("raise gave %d", raise(SIGSEGV));
	CHECK_EQ(code, SI_TKILL);
}

static void fatal(void)
{
	volatile char *closed = mmap(NULL, PAGE, PROT_NONE, ANONYMOUS, -1, 0);
	CHECK_EQ(setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 }), 0);
	used_region();
	for (int is_sent = 0, status; is_sent < 2; is_sent++) {
		if (!fork())
			_exit(is_sent ? raise(SIGBUS) : *closed);
		CHECK(wait(&status) > 0 && WIFSIGNALED(status));
		CHECK_EQ(WTERMSIG(status), is_sent ? SIGBUS : SIGSEGV);
	}
}

int main(int argc, char **argv)
{
	open_loop();
	return RUN_CASE(argc, argv, CASE(unseen), CASE(behind_a_later_handler), CASE(after_a_vfork),
			CASE(blocked_later), CASE(blocked_from_birth), CASE(own_fault), CASE(sent),
			CASE(fatal));
}
