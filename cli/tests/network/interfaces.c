/* libc's lists of interfaces, and the ioctls. */
#include <ifaddrs.h>
#include <infiniband/verbs.h>
#include <netdb.h>
#include <netpacket/packet.h>
#include <rdma/rdma_cma.h>
#include <sys/ioctl.h>

#include "common.h"

#include <linux/ethtool.h>
#include <linux/if_link.h>
#include <linux/sockios.h>

static void check_same_address(const struct sockaddr *ours, const struct sockaddr *real)
{
	CHECK_EQ(!ours, !real);
	if (!real)
		return;
	size_t len = real->sa_family == AF_INET6 ? sizeof(struct sockaddr_in6) : sizeof(*real);
	if (real->sa_family == AF_PACKET)
		len = offsetof(struct sockaddr_ll, sll_addr) + ((struct sockaddr_ll *)real)->sll_halen;
	CHECK_EQ(memcmp(ours, real, len), 0);
}

static void getifaddrs_has_the_real_entries_and_then_ours(void)
{
	struct ifaddrs *real, *list;
	CHECK_EQ(REAL(getifaddrs)(&real), 0);
	CHECK_EQ(getifaddrs(&list), 0);
	struct ifaddrs *entry = list;
	for (struct ifaddrs *it = real; it; it = it->ifa_next, entry = entry->ifa_next) {
		CHECK_STR(entry->ifa_name, it->ifa_name);
		CHECK_EQ(entry->ifa_flags, it->ifa_flags);
		CHECK_EQ(!entry->ifa_data, !it->ifa_data);
		check_same_address(entry->ifa_addr, it->ifa_addr);
		check_same_address(entry->ifa_netmask, it->ifa_netmask);
		check_same_address(entry->ifa_broadaddr, it->ifa_broadaddr);
	}
	EACH_INTERFACE(it) {
		struct sockaddr_ll *link = (void *)entry->ifa_addr, *all = (void *)entry->ifa_broadaddr;
		CHECK_STR(entry->ifa_name, it->name);
		CHECK_EQ(link->sll_family, AF_PACKET);
		CHECK_EQ(link->sll_ifindex, it->index);
		CHECK_EQ(link->sll_hatype, it->type);
		CHECK_EQ(link->sll_halen, it->hardware_len);
		CHECK_EQ(((unsigned char *)all->sll_addr)[it->hardware_len - 1], 0xff);
		CHECK_EQ(((struct rtnl_link_stats *)entry->ifa_data)->rx_nohandler, 0);
		entry = entry->ifa_next;
	}
	EACH_INTERFACE(it) {
		CHECK_STR(entry->ifa_name, it->name);
		CHECK_EQ(entry->ifa_flags & 0xffff, FLAGS);
		CHECK_STR(text_of(entry->ifa_addr), it->address);
		CHECK_STR(text_of(entry->ifa_netmask), "255.255.255.0");
		CHECK_STR(text_of(entry->ifa_broadaddr), it->broadcast);
		entry = entry->ifa_next;
	}
	CHECK(!entry);
	REAL(freeifaddrs)(list);
	freeifaddrs(real);
}

static void names_and_indexes_lead_to_each_other(void)
{
	char name[IF_NAMESIZE];
	struct if_nameindex *real = MUST(REAL(if_nameindex)()), *list = MUST(if_nameindex());
	struct if_nameindex *entry = list;
	for (struct if_nameindex *it = real; it->if_name; it++, entry++) {
		CHECK_STR(entry->if_name, it->if_name);
		CHECK_EQ(if_nametoindex(it->if_name), it->if_index);
		CHECK_STR(if_indextoname(entry->if_index, name), it->if_name);
	}
	EACH_INTERFACE(it) {
		CHECK_STR(entry->if_name, it->name);
		CHECK_EQ(entry++->if_index, it->index);
		CHECK_EQ(if_nametoindex(it->name), it->index);
		CHECK_STR(if_indextoname(it->index, name), it->name);
	}
	CHECK(!entry->if_name && !entry->if_index);
	if_freenameindex(list);
	if_freenameindex(real);

	CHECK_FAILS(if_nametoindex("ensim2"), 0, ENODEV);
	CHECK_FAILS(if_indextoname(32002, name), NULL, ENXIO);
}

static struct ifreq ask(const char *name, unsigned long request, void *data)
{
	int fd = open_socket(AF_INET, SOCK_DGRAM, 0);
	struct ifreq ifreq = { .ifr_data = data };
	strcpy(ifreq.ifr_name, name);
	errno = EDOM;
	CHECK_EQ(ioctl(fd, request, &ifreq), 0);
	CHECK_EQ(errno, EDOM);
	close(fd);
	return ifreq;
}

static void ioctls_describe_an_interface(void)
{
	int fd = open_socket(AF_UNIX, SOCK_DGRAM, 0);
	EACH_INTERFACE(it) {
		CHECK_EQ(ask(it->name, SIOCGIFINDEX, NULL).ifr_ifindex, it->index);
		CHECK_EQ(ask(it->name, SIOCGIFFLAGS, NULL).ifr_flags, FLAGS);
		CHECK_EQ(ask(it->name, SIOCGIFMTU, NULL).ifr_mtu, it->mtu);
		CHECK_EQ(ask(it->name, SIOCGIFTXQLEN, NULL).ifr_qlen, 1000);
		CHECK_EQ(ask(it->name, SIOCGIFHWADDR, NULL).ifr_hwaddr.sa_family, it->type);
		struct ifreq ifreq = ask(it->name, SIOCGIFADDR, NULL);
		CHECK_STR(text_of(&ifreq.ifr_addr), it->address);
		ifreq = ask(it->name, SIOCGIFNETMASK, NULL);
		CHECK_STR(text_of(&ifreq.ifr_netmask), "255.255.255.0");
		ifreq = ask(it->name, SIOCGIFBRDADDR, NULL);
		CHECK_STR(text_of(&ifreq.ifr_broadaddr), it->broadcast);
		ifreq = (struct ifreq){ .ifr_name = "something long", .ifr_ifindex = it->index };
		CHECK_EQ(ioctl(fd, SIOCGIFNAME, &ifreq), 0);
		CHECK_STR(ifreq.ifr_name, it->name);
	}
	CHECK_EQ(ask("lo", SIOCGIFINDEX, NULL).ifr_ifindex, 1);
}

static void ioctls_fail_as_the_kernels_do(void)
{
	int fd = open_socket(AF_INET, SOCK_DGRAM, 0), ends[2];
	CHECK_EQ(pipe(ends), 0);
	struct ifreq ours = { .ifr_name = "ensim0", .ifr_mtu = 9000 };
	CHECK_FAILS(ioctl(ends[0], SIOCGIFMTU, &ours), -1, ENOTTY);
	CHECK_FAILS(ioctl(-1, SIOCGIFMTU, &ours), -1, EBADF);
	CHECK_FAILS(ioctl(fd, SIOCGIFMTU, (void *)8), -1, EFAULT);
	CHECK_FAILS(ioctl(fd, SIOCGIFCONF, NULL), -1, EFAULT);
	CHECK_FAILS(ioctl(fd, SIOCGIFMTU, &(struct ifreq){ .ifr_name = "ensim2" }), -1, ENODEV);
	/* The kernel checks the privilege first. */
	CHECK(ioctl(fd, SIOCSIFMTU, &ours) == -1 && (errno == EPERM || errno == EOPNOTSUPP));
	CHECK_EQ(ask("ensim0", SIOCGIFMTU, NULL).ifr_mtu, 1500);
}

static void siocgifconf_gives_what_fits(void)
{
	const int size = sizeof(struct ifreq);
	int fd = open_socket(AF_INET, SOCK_DGRAM, 0);
	struct ifconf real = { 0 }, list = { 0 };
	CHECK_EQ(REAL(ioctl)(fd, SIOCGIFCONF, &real), 0);
	CHECK_EQ(ioctl(fd, SIOCGIFCONF, &list), 0);
	CHECK_EQ(list.ifc_len, real.ifc_len + COUNT(interfaces) * size);
	for (size_t fitting = 0; fitting <= COUNT(interfaces); fitting++) {
		list.ifc_len = real.ifc_len + fitting * size + size - 1;
		list.ifc_buf = MUST(malloc(list.ifc_len));
		CHECK_EQ(ioctl(fd, SIOCGIFCONF, &list), 0);
		CHECK_EQ(list.ifc_len, real.ifc_len + fitting * size);
		for (size_t at = 0; at < fitting; at++) {
			struct ifreq *entry = list.ifc_req + real.ifc_len / size + at;
			CHECK_STR(entry->ifr_name, interfaces[at].name);
			CHECK_STR(text_of(&entry->ifr_addr), interfaces[at].address);
		}
		free(list.ifc_buf);
	}
}

static void ethtool_gives_the_speed_and_the_place(void)
{
	EACH_INTERFACE(it) {
		struct ethtool_cmd old = { .cmd = ETHTOOL_GSET };
		ask(it->name, SIOCETHTOOL, &old);
		CHECK_EQ(ethtool_cmd_speed(&old), it->speed);
		CHECK_EQ(old.duplex, DUPLEX_FULL);

		struct ethtool_link_settings first = { .cmd = ETHTOOL_GLINKSETTINGS };
		ask(it->name, SIOCETHTOOL, &first);
		int words = -first.link_mode_masks_nwords;
		CHECK(words > 0);
		struct ethtool_link_settings *new = MUST(calloc(1, sizeof(*new) + 3 * 4 * words));
		new->cmd = ETHTOOL_GLINKSETTINGS;
		new->link_mode_masks_nwords = words;
		ask(it->name, SIOCETHTOOL, new);
		CHECK_EQ(new->cmd, ETHTOOL_GLINKSETTINGS);
		CHECK_EQ(new->link_mode_masks_nwords, words);
		CHECK_EQ(new->speed, it->speed);
		CHECK_EQ(new->duplex, DUPLEX_FULL);
		free(new);

		struct ethtool_value link = { .cmd = ETHTOOL_GLINK };
		ask(it->name, SIOCETHTOOL, &link);
		CHECK_EQ(link.data, 1);

		char path[PATH_MAX], place[PATH_MAX];
		struct ethtool_drvinfo driver = { .cmd = ETHTOOL_GDRVINFO };
		ask(it->name, SIOCETHTOOL, &driver);
		sprintf(path, "/sys/class/infiniband/%s/device", it->device);
		CHECK_STR(driver.bus_info, basename(MUST(realpath(path, place))));
		CHECK_EQ(strncmp(driver.driver, "mlx5_core", 9), 0);
	}
	struct ethtool_ringparam rings = { .cmd = ETHTOOL_GRINGPARAM };
	struct ifreq ifreq = { .ifr_name = "ensim0", .ifr_data = (void *)&rings };
	CHECK_FAILS(ioctl(open_socket(AF_INET, SOCK_DGRAM, 0), SIOCETHTOOL, &ifreq), -1, EOPNOTSUPP);
}

static void verbs_and_rdma_cm_agree_on_each_interface(void)
{
	EACH_INTERFACE(it) {
		struct rdma_addrinfo *info;
		struct rdma_cm_id *id;
		CHECK_EQ(rdma_getaddrinfo(it->address, "1", NULL, &info), 0);
		CHECK_EQ(rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP), 0);
		CHECK_EQ(rdma_resolve_addr(id, NULL, info->ai_dst_addr, 1000), 0);
		CHECK_STR(text_of(rdma_get_local_addr(id)), it->address);
		CHECK_STR(ibv_get_device_name(id->verbs->device), it->device);

		struct ibv_gid_entry gids[256];
		const unsigned char *own = id->route.addr.addr.ibaddr.sgid.raw;
		ssize_t count = ibv_query_gid_table(id->verbs, gids, COUNT(gids), 0), at = 0;
		while (at < count && memcmp(gids[at].gid.raw, own, 16))
			at++;
		CHECK(at < count);
		struct ifreq link = ask(it->name, SIOCGIFHWADDR, NULL);
		if (it->type == ARPHRD_ETHER) {
			CHECK_EQ(gids[at].ndev_ifindex, it->index);
			CHECK_STR(ip_text(own + 12), it->address);
			CHECK_EQ(memcmp(link.ifr_hwaddr.sa_data + 3, gids[0].gid.raw + 13, 3), 0);
		} else {
			CHECK_EQ(memcmp(link.ifr_hwaddr.sa_data + 4, own, 10), 0);
		}
		CHECK_EQ(rdma_destroy_id(id), 0);
		rdma_freeaddrinfo(info);
	}
}

/* libc alone refuses this where no real interface has an IPv4 address. */
static void getaddrinfo_counts_a_ports_address_as_configured(void)
{
	struct addrinfo hints = { .ai_flags = AI_ADDRCONFIG, .ai_family = AF_INET }, *found;
	CHECK_EQ(getaddrinfo(FIRST, "7", &hints, &found), 0);
	CHECK_STR(text_of(found->ai_addr), FIRST);
	freeaddrinfo(found);
}

static void without_a_fabric_there_are_none(void)
{
	struct ifaddrs *list;
	CHECK_EQ(setenv("VERBSIM_FABRIC", "verbsim/ended", 1), 0);
	CHECK_FAILS(if_nametoindex("ensim0"), 0, ENODEV);
	CHECK_EQ(getifaddrs(&list), 0);
	for (struct ifaddrs *entry = list; entry; entry = entry->ifa_next)
		CHECK(!strstr(entry->ifa_name, "sim"));
	freeifaddrs(list);

	int ours = open_socket(AF_INET, SOCK_DGRAM, 0), real = open_socket(AF_INET, SOCK_DGRAM, 0);
	union address address = address_of(FIRST, 0);
	CHECK_EQ(bind(ours, &address.any, sizeof(address)),
		 REAL(bind)(real, &address.any, sizeof(address)));
}

int main(int argc, char **argv)
{
	return RUN_CASE(argc, argv, CASE(getifaddrs_has_the_real_entries_and_then_ours),
			CASE(names_and_indexes_lead_to_each_other), CASE(ioctls_describe_an_interface),
			CASE(ioctls_fail_as_the_kernels_do), CASE(siocgifconf_gives_what_fits),
			CASE(ethtool_gives_the_speed_and_the_place),
			CASE(verbs_and_rdma_cm_agree_on_each_interface),
			CASE(getaddrinfo_counts_a_ports_address_as_configured),
			CASE(without_a_fabric_there_are_none));
}
