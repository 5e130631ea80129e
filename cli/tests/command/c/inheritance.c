/* With no arguments, reports what it inherited. With `plain|odd COMMAND...`, sets that up and runs it. */
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include "check.h"

#define EACH_SIGNAL(number) for (int number = 1; number < 32; number++)

static void report_set(const char *name, const sigset_t *set)
{
	fprintf(stderr, "%s:", name);
	EACH_SIGNAL(number)
		if (sigismember(set, number))
			fprintf(stderr, " %d", number);
	fprintf(stderr, " ");
}

static void report(void)
{
	sigset_t set;

	sigemptyset(&set);
	EACH_SIGNAL(number) {
		struct sigaction action;

		CHECK_EQ(sigaction(number, NULL, &action), 0);
		if (action.sa_handler == SIG_IGN)
			sigaddset(&set, number);
	}
	report_set("ignored", &set);
	sigprocmask(SIG_BLOCK, NULL, &set);
	report_set("blocked", &set);
	sigpending(&set);
	report_set("pending", &set);
	fprintf(stderr, "closed:");
	for (int stream = 0; stream < 3; stream++)
		if (fcntl(stream, F_GETFD) == -1)
			fprintf(stderr, " %d", stream);
	fprintf(stderr, "\n");
}

int main(int argc, char **argv)
{
	sigset_t blocked;

	if (argc == 1) {
		report();
		return 0;
	}
	sigemptyset(&blocked);
	sigprocmask(SIG_SETMASK, &blocked, NULL);
	EACH_SIGNAL(number)
		signal(number, SIG_DFL);
	if (!strcmp(argv[1], "odd")) {
		signal(SIGHUP, SIG_IGN);
		signal(SIGPIPE, SIG_IGN);
		signal(SIGCHLD, SIG_IGN);
		sigaddset(&blocked, SIGUSR1);
		sigprocmask(SIG_BLOCK, &blocked, NULL);
		kill(getpid(), SIGUSR1);
		close(0);
		close(1);
	}
	execv(argv[2], argv + 2);
	FAIL("cannot run %s", argv[2]);
}
