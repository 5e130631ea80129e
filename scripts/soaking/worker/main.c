/* usage: worker SLOT SLOTS SEED SABOTAGE
 *
 * It prints a line for each session. A byte on its input makes it rest until the next, and the end of
 * its input ends it. */
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "worker.h"

uint32_t own_slot;
static const char *sabotage;

void fail(const char *format, ...)
{
	va_list arguments;
	char *text;

	va_start(arguments, format);
	printf("failed %s\n", vasprintf(&text, format, arguments) < 0 ? format : text);
	_exit(1);
}

/* SplitMix64. */
uint64_t next_random(uint64_t *state)
{
	uint64_t word = *state += 0x9e3779b97f4a7c15;

	word = (word ^ word >> 30) * 0xbf58476d1ce4e5b9;
	word = (word ^ word >> 27) * 0x94d049bb133111eb;
	return word ^ word >> 31;
}

bool sabotages(const char *what)
{
	return !strcmp(sabotage, what);
}

static uint64_t now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * UINT64_C(1000000000) + time.tv_nsec;
}

void report(const struct session *session, const char *way)
{
	if (session->broken)
		printf("broken %u %" PRIu64 " %" PRIu64 " %s: %s\n", session->peer.slot,
		       session->own.began, now(), way, session->broken);
	else
		printf("done %s %" PRIu64 "\n", way, session->checked_bytes);
}

static void sabotage_if_asked(void)
{
	static void *volatile lost;
	static unsigned int sessions;
	char name[] = "left-XXXXXX";

	if (sabotages("memory"))
		lost = memset(malloc(16384), 1, 16384);
	if (sabotages("slowdown"))
		usleep(sessions * sessions * 20);
	if (sabotages("mapping"))
		lost = mmap(NULL, 1, PROT_READ, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (++sessions % 16)
		return;
	if (sabotages("descriptor"))
		MUST(open("/dev/null", O_RDONLY) >= 0);
	if (sabotages("file"))
		close(mkstemp(name));
	(void)lost;
}

/* Whether to go on. */
static bool rest_if_asked(void)
{
	char byte;

	if (poll(&(struct pollfd){ .fd = STDIN_FILENO, .events = POLLIN }, 1, 0) < 1)
		return true;
	if (read(STDIN_FILENO, &byte, 1) < 1)
		return false;
	puts("resting");
	return read(STDIN_FILENO, &byte, 1) == 1;
}

int main(int argc, char **argv)
{
	pthread_t server;

	setvbuf(stdout, NULL, _IOLBF, 0);
	MUST(argc == 5 && atoi(argv[2]) > 1);
	own_slot = atoi(argv[1]);
	sabotage = argv[4];

	uint32_t slots = atoi(argv[2]);
	uint64_t random = strtoull(argv[3], NULL, 10);

	MUST(!pthread_create(&server, NULL, by_hand_serve, by_hand_listen()));
	MUST(!pthread_create(&server, NULL, by_cm_serve, by_cm_listen()));
	printf("ready %" PRIu64 "\n", now());
	while (rest_if_asked()) {
		struct session session = {
			.own = { .seed = next_random(&random), .began = now(), .slot = own_slot },
			.peer.slot = (own_slot + 1 + next_random(&random) % (slots - 1)) % slots,
		};
		bool is_by_cm = next_random(&random) % 2;

		(is_by_cm ? by_cm_connect : by_hand_connect)(&session);
		report(&session, is_by_cm ? "rdma_cm" : "hand");
		sabotage_if_asked();
	}
	return 0;
}
