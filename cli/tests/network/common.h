/* The fabric has the devices roce0, ib1, efa2 and roce3, unless a case says otherwise. */
#include <arpa/inet.h>
#include <dlfcn.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <netinet/in.h>
#include <poll.h>
#include <stdbool.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "check.h"

#define COUNT(array) (sizeof(array) / sizeof(*(array)))
#define FLAGS (IFF_UP | IFF_BROADCAST | IFF_RUNNING | IFF_MULTICAST)
/* libc's own function, past the hook. */
#define REAL(name) ((typeof(name) *)MUST(dlsym(dlopen("libc.so.6", RTLD_NOW), #name)))

#define FIRST "198.19.10.1"
#define SECOND "198.19.10.2"
#define VACANT "198.19.10.77"

/* What `_FORTIFY_SOURCE` calls. */
ssize_t __recv_chk(int fd, void *data, size_t len, size_t room, int flags);
ssize_t __recvfrom_chk(int fd, void *data, size_t len, size_t room, int flags,
		       struct sockaddr *from, socklen_t *from_len);

static const struct interface {
	const char *device, *name, *address, *broadcast;
	int index, type, hardware_len, mtu, speed;
} interfaces[] = {
	{ "roce0", "ensim0", FIRST, "198.19.10.255", 32000, ARPHRD_ETHER, 6, 1500, 100000 },
	{ "ib1", "ibsim1", "198.19.11.1", "198.19.11.255", 32001, ARPHRD_INFINIBAND, 20, 4092, 200000 },
	{ "roce3", "ensim3", SECOND, "198.19.10.255", 32003, ARPHRD_ETHER, 6, 1500, 100000 },
};

#define EACH_INTERFACE(it) \
	for (const struct interface *it = interfaces; it < interfaces + COUNT(interfaces); it++)

static inline const char *ip_text(const void *ip)
{
	static __thread char text[INET_ADDRSTRLEN];
	return inet_ntop(AF_INET, ip, text, sizeof(text));
}

static inline const char *text_of(const void *address)
{
	static __thread char text[INET6_ADDRSTRLEN];
	const struct sockaddr_in *v4 = address;
	const struct sockaddr_in6 *v6 = address;
	if (v4->sin_family == AF_INET6)
		return inet_ntop(AF_INET6, &v6->sin6_addr, text, sizeof(text));
	CHECK_EQ(v4->sin_family, AF_INET);
	return ip_text(&v4->sin_addr);
}

union address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

static inline union address address_of(const char *ip, int port)
{
	union address address = { .v6 = { .sin6_port = htons(port) } };
	address.any.sa_family = strchr(ip, ':') ? AF_INET6 : AF_INET;
	void *place = strchr(ip, ':') ? (void *)&address.v6.sin6_addr : &address.v4.sin_addr;
	CHECK_EQ(inet_pton(address.any.sa_family, ip, place), 1);
	return address;
}

static inline int open_socket(int family, int type, int protocol)
{
	int fd = socket(family, type, protocol);
	CHECK(fd >= 0);
	return fd;
}

static inline int listener(const char *ip)
{
	int fd = open_socket(AF_INET, SOCK_STREAM, 0);
	union address address = address_of(ip, 0);
	CHECK(!bind(fd, &address.any, sizeof(address)) && !listen(fd, 1));
	return fd;
}

static inline bool is_readable(int fd)
{
	return poll(&(struct pollfd){ fd, POLLIN }, 1, 0) == 1;
}

#define SET_OPTION(fd, level, name, value)                                         \
	do {                                                                       \
		__auto_type value_ = (value);                                      \
		CHECK_EQ(setsockopt(fd, level, name, &value_, sizeof(value_)), 0); \
	} while (0)
