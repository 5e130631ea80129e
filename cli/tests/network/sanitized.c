/* Under ThreadSanitizer. */
#include <ifaddrs.h>
#include <infiniband/verbs.h>
#include <pthread.h>

#include "netlink.h"

#ifdef OWN_SUPPRESSIONS
const char *__tsan_default_suppressions(void)
{
	return "race:some_other_library\n";
}
#endif

static void *ask(void *context)
{
	for (int round = 0, fd = route_socket(); round < 100; round++) {
		struct ifaddrs *list;
		CHECK_EQ(getifaddrs(&list), 0);
		freeifaddrs(list);
		CHECK_STR(link_name(only_message(exchange(fd, link_request(NLM_F_ACK, 32000)))), "ensim0");
		CHECK_EQ(ibv_destroy_cq(MUST(ibv_create_cq(context, 16, NULL, NULL, 0))), 0);
	}
	return NULL;
}

static void threads_ask_at_once(void)
{
	struct ibv_context *context = MUST(ibv_open_device(*MUST(ibv_get_device_list(NULL))));
	pthread_t thread;
	CHECK_EQ(pthread_create(&thread, NULL, ask, context), 0);
	ask(context);
	CHECK_EQ(pthread_join(thread, NULL), 0);
}

static int handed_over;

static void *hand_over(void *fd)
{
	handed_over = 1;
	CHECK_EQ(send(*(int *)fd, "x", 1, 0), 1);
	return NULL;
}

/* ThreadSanitizer reports a race unless it sees the calls. */
static void a_socket_orders_two_threads(void)
{
	union address address;
	socklen_t len = sizeof(address);
	int passive = listener("127.0.0.1"), client = open_socket(AF_INET, SOCK_STREAM, 0);
	CHECK(!getsockname(passive, &address.any, &len) && !connect(client, &address.any, len));
	int server = accept(passive, &address.any, &len);
	pthread_t thread;
	CHECK_EQ(pthread_create(&thread, NULL, hand_over, &client), 0);
	CHECK_EQ(recv(server, &(char){ 0 }, 1, 0), 1);
	CHECK_EQ(handed_over, 1);
	CHECK_EQ(pthread_join(thread, NULL), 0);
}

static void two_threads_race(void)
{
	int ends[2];
	pthread_t thread;
	CHECK_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
	CHECK_EQ(pthread_create(&thread, NULL, hand_over, ends), 0);
	/* It does not see this order them. */
	CHECK_EQ(syscall(SYS_read, ends[1], &(char){ 0 }, 1), 1);
	handed_over = 2;
	CHECK_EQ(pthread_join(thread, NULL), 0);
}

int main(int argc, char **argv)
{
	return RUN_CASE(argc, argv, CASE(threads_ask_at_once), CASE(a_socket_orders_two_threads),
			CASE(two_threads_race));
}
