/* Calls that are not about the simulated network. */
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/time.h>

#include "netlink.h"

enum call { RECV, RECV_CHK, RECVFROM, RECVFROM_CHK, RECVMSG, RECVMMSG, ACCEPT, ACCEPT4 };

struct wait {
	enum call call;
	int fd;
	sem_t has_begun;
	bool has_cleaned_up;
};

static long block_in(enum call call, int fd)
{
	union address from;
	socklen_t len = sizeof(from);
	struct iovec part = { &(char){ 0 }, 1 };
	struct mmsghdr message = { { &from, len, &part, 1 } };
	switch (call) {
	case RECV:
		return recv(fd, part.iov_base, 1, 0);
	case RECV_CHK:
		return __recv_chk(fd, part.iov_base, 1, 1, 0);
	case RECVFROM_CHK:
		return __recvfrom_chk(fd, part.iov_base, 1, 1, 0, &from.any, &len);
	case RECVFROM:
		return recvfrom(fd, part.iov_base, 1, 0, &from.any, &len);
	case RECVMSG:
		return recvmsg(fd, &message.msg_hdr, 0);
	case RECVMMSG:
		return recvmmsg(fd, &message, 1, 0, NULL);
	case ACCEPT:
		return accept(fd, &from.any, &len);
	default:
		return accept4(fd, &from.any, &len, 0);
	}
}

static void for_each_wait(void (*check)(enum call, int))
{
	for (enum call call = RECV; call <= RECVMMSG; call++) {
		check(call, open_socket(AF_UNIX, SOCK_DGRAM, 0));
		check(call, route_socket());
	}
	check(ACCEPT, listener("127.0.0.1"));
	check(ACCEPT4, listener(FIRST));
}

static void clean_up(void *wait)
{
	((struct wait *)wait)->has_cleaned_up = true;
}

static void *block(void *argument)
{
	struct wait *wait = argument;
	pthread_cleanup_push(clean_up, wait);
	sem_post(&wait->has_begun);
	block_in(wait->call, wait->fd);
	pthread_cleanup_pop(0);
	return NULL;
}

static void check_cancellation(enum call call, int fd)
{
	struct wait wait = { call, fd };
	pthread_t thread;
	void *result;
	CHECK(!sem_init(&wait.has_begun, 0, 0) && !pthread_create(&thread, NULL, block, &wait));
	CHECK(!sem_wait(&wait.has_begun) && !pthread_cancel(thread) && !pthread_join(thread, &result));
	CHECK(result == PTHREAD_CANCELED && wait.has_cleaned_up);
}

enum sending { CONNECT, SEND, SENDTO, SENDMSG, SENDMMSG };

struct send {
	enum sending call;
	const char *ip;
};

static void *send_while_cancelled(void *argument)
{
	struct send *it = argument;
	int fd = open_socket(AF_INET, SOCK_DGRAM, 0);
	union address own = address_of(it->ip, 0);
	struct mmsghdr message = { { &own, sizeof(own) } };
	CHECK_EQ(bind(fd, &own.any, sizeof(own)), 0);
	CHECK_EQ(getsockname(fd, &own.any, &(socklen_t){ sizeof(own) }), 0);
	pthread_cancel(pthread_self());
	if (it->call == CONNECT)
		connect(fd, &own.any, sizeof(own));
	else if (it->call == SEND)
		send(fd, "x", 1, 0);
	else if (it->call == SENDTO)
		sendto(fd, "x", 1, 0, &own.any, sizeof(own));
	else if (it->call == SENDMSG)
		sendmsg(fd, &message.msg_hdr, 0);
	else
		sendmmsg(fd, &message, 1, 0);
	return NULL;
}

static void waits_and_sends_can_be_cancelled(void)
{
	for_each_wait(check_cancellation);
	for (enum sending call = CONNECT; call <= SENDMMSG; call++) {
		struct send sends[] = { { call, "127.0.0.1" }, { call, FIRST } };
		for (struct send *it = sends; it < sends + COUNT(sends); it++) {
			pthread_t thread;
			void *result;
			CHECK_EQ(pthread_create(&thread, NULL, send_while_cancelled, it), 0);
			CHECK(!pthread_join(thread, &result) && result == PTHREAD_CANCELED);
		}
	}
}

static void ignore(int signal)
{
}

static void check_interruption(enum call call, int fd)
{
	CHECK_FAILS(block_in(call, fd), -1, EINTR);
}

static void waits_can_be_interrupted(void)
{
	CHECK_EQ(sigaction(SIGALRM, &(struct sigaction){ .sa_handler = ignore }, NULL), 0);
	CHECK_EQ(setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 1000 }, { 0, 1000 } }, NULL), 0);
	for_each_wait(check_interruption);
}

/* Both fail, in the same way. */
#define CHECK_AS_LIBC(call, ...)                            \
	do {                                                \
		CHECK_EQ(REAL(call)(__VA_ARGS__), -1);      \
		int real_ = errno;                          \
		CHECK_FAILS(call(__VA_ARGS__), -1, real_);  \
	} while (0)

static void bad_arguments_get_the_kernels_errors(void)
{
	void *volatile null = NULL, *volatile wild = (void *)8;
	volatile socklen_t negative = -1;
	union address ours = address_of(FIRST, 9);
	int ends[2], fds[] = { -1, STDIN_FILENO, route_socket(), open_socket(AF_INET, SOCK_DGRAM, 0) };
	for (int *fd = fds; fd < fds + COUNT(fds); fd++) {
		CHECK_AS_LIBC(bind, *fd, (struct sockaddr *)null, sizeof(ours));
		CHECK_AS_LIBC(bind, *fd, &ours.any, 7);
		CHECK_AS_LIBC(connect, *fd, &ours.any, negative);
		CHECK_AS_LIBC(getsockname, *fd, &ours.any, null);
		CHECK_AS_LIBC(send, *fd, null, 32, 0);
		CHECK_AS_LIBC(sendto, *fd, "x", 1, 0, &ours.any, negative);
		CHECK_AS_LIBC(sendmsg, *fd, null, 0);
		CHECK_AS_LIBC(sendmsg, *fd, &(struct msghdr){ .msg_iovlen = 1 }, 0);
		CHECK_AS_LIBC(sendmmsg, *fd, null, 1, 0);
		CHECK_AS_LIBC(recvmsg, *fd, null, MSG_DONTWAIT);
		CHECK_AS_LIBC(recvmmsg, *fd, null, 1, MSG_DONTWAIT, NULL);
		CHECK_AS_LIBC(setsockopt, *fd, SOL_SOCKET, SO_BINDTODEVICE, null, 6);
		CHECK_AS_LIBC(getsockopt, *fd, IPPROTO_IP, IP_MULTICAST_IF, null, null);
	}
	CHECK_EQ(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends), 0);
	CHECK_AS_LIBC(send, ends[0], wild, 32, 0);
}

static int allocations;
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t);

void *malloc(size_t size)
{
	allocations++;
	return __libc_malloc(size);
}

void *calloc(size_t count, size_t size)
{
	allocations++;
	return __libc_calloc(count, size);
}

/* So they are as safe in a signal handler, or after a `clone`, as they were. */
static void other_calls_neither_allocate_nor_set_errno(void)
{
	char data[4096];
	union address address;
	socklen_t len = sizeof(address);
	allocations = 0;
	errno = EDOM;
	int passive = listener("127.0.0.1"), client = open_socket(AF_INET, SOCK_STREAM, 0), waiting;
	CHECK(!getsockname(passive, &address.any, &len) && !connect(client, &address.any, len));
	int server = accept(passive, &address.any, &len), route = route_socket();
	SET_OPTION(client, SOL_SOCKET, SO_KEEPALIVE, 1);
	CHECK_EQ(sendto(client, "x", 1, 0, &address.any, len), 1);
	CHECK_EQ(recvfrom(server, data, 1, 0, &address.any, &len), 1);
	CHECK_EQ(ioctl(server, FIONREAD, &waiting), 0);
	CHECK_EQ(ioctl(server, SIOCGIFMTU, &(struct ifreq){ .ifr_name = "lo" }), 0);
	submit(route, link_request(0, 1));
	CHECK(recv(route, data, sizeof(data), 0) > 0);
	CHECK_EQ(errno, EDOM);
	CHECK_EQ(allocations, 0);
	CHECK_EQ(if_nametoindex("ensim0"), 32000);
	CHECK(allocations > 0);
}

int main(int argc, char **argv)
{
	return RUN_CASE(argc, argv, CASE(waits_and_sends_can_be_cancelled),
			CASE(waits_can_be_interrupted),
			CASE(bad_arguments_get_the_kernels_errors),
			CASE(other_calls_neither_allocate_nor_set_errno));
}
