/* What the files say is what the verbs say. */
#include <dlfcn.h>
#include <endian.h>
#include <net/if.h>
#include <regex.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "../verbs/common.h"
#include "sysfs.h"

#define EACH_DEVICE(context) \
	for (int index = 0; index < 2; index++) \
		for (struct ibv_context *context = open_device(index); context; context = NULL)

static char *in_groups(const void *bytes, int len)
{
	char *groups = text("%s", "");

	for (int i = 0; i < len; i++)
		sprintf(groups + strlen(groups), i && i % 2 == 0 ? ":%02x" : "%02x", ((uint8_t *)bytes)[i]);
	return groups;
}

static void a_device_and_its_port_are_as_queried(void)
{
	static const char *const links[] = { "Unknown", "InfiniBand", "Ethernet" };

	EACH_DEVICE(context) {
		const char *own = context->device->ibdev_path;
		char *port = strdup(text("%s/ports/1", own)), read[64];
		struct ibv_device_attr device;
		struct ibv_port_attr attr;

		CHECK_EQ(ibv_query_device(context, &device), 0);
		CHECK_EQ(ibv_query_port(context, 1, &attr), 0);
		CHECK_STR(line_in(own, "node_guid"), in_groups(&device.node_guid, 8));
		CHECK_STR(line_in(own, "sys_image_guid"), in_groups(&device.sys_image_guid, 8));
		CHECK_STR(line_in(own, "fw_ver"), device.fw_ver);
		CHECK_EQ(number_in(own, "node_type"), context->device->node_type);
		CHECK_STR(line_in(context->device->dev_path, "ibdev"), context->device->name);
		CHECK_STR(line_in(port, "state"), "4: ACTIVE");
		CHECK_STR(line_in(port, "phys_state"), "5: LinkUp");
		CHECK_STR(line_in(port, "link_layer"), links[attr.link_layer]);
		CHECK_EQ(number_in(port, "lid"), attr.lid);
		CHECK_EQ(number_in(port, "sm_lid"), attr.sm_lid);
		CHECK_EQ(number_in(port, "cap_mask"), attr.port_cap_flags);
		CHECK_STR(line_in(port, "rate"), attr.active_speed == 1  ? "2.5 Gb/sec (1X SDR)" :
						 attr.active_speed == 32 ? "100 Gb/sec (4X EDR)" :
									   "200 Gb/sec (4X HDR)");
		for (int i = 0; i < attr.pkey_tbl_len; i++) {
			__be16 pkey;

			CHECK_EQ(ibv_query_pkey(context, 1, i, &pkey), 0);
			CHECK_STR(line_in(port, text("pkeys/%d", i)), text("0x%04x", be16toh(pkey)));
		}
		CHECK_FAILS(access(text("%s/pkeys/%d", port, attr.pkey_tbl_len), F_OK), -1, ENOENT);
		int (*read_sysfs)(const char *, const char *, char *, size_t) =
			MUST(dlsym(RTLD_DEFAULT, "ibv_read_sysfs_file"));
		CHECK_EQ(read_sysfs(own, "fw_ver", read, sizeof(read)), strlen(device.fw_ver));
	}
}

static void check_unreadable(const char *path)
{
	int fd = open(path, O_RDONLY);
	FILE *file = MUST(fopen(path, "re"));
	char byte;

	CHECK(fd >= 0);
	CHECK_FAILS(read(fd, &byte, 1), -1, EINVAL);
	CHECK_FAILS(fgetc(file), EOF, EINVAL);
	CHECK_EQ(fcntl(fd, F_GETFD), 0);
	CHECK_EQ(fcntl(fileno(file), F_GETFD), FD_CLOEXEC);
	close(fd);
	fclose(file);
}

static void every_gid_slot_is_as_queried(void)
{
	EACH_DEVICE(context) {
		char *port = strdup(text("%s/ports/1", context->device->ibdev_path));
		struct ibv_port_attr attr;

		CHECK_EQ(ibv_query_port(context, 1, &attr), 0);
		for (int i = 0; i < attr.gid_tbl_len; i++) {
			struct ibv_gid_entry entry = { 0 };
			bool is_filled = !ibv_query_gid_ex(context, 1, i, &entry, 0);

			CHECK_STR(line_in(port, text("gids/%d", i)), in_groups(&entry.gid, 16));
			if (is_filled)
				CHECK_STR(line_in(port, text("gid_attrs/types/%d", i)),
					  entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? "RoCE v2" : "IB/RoCE v1");
			else
				check_unreadable(text("%s/gid_attrs/types/%d", port, i));
			if (entry.gid_type == IBV_GID_TYPE_IB) {
				check_unreadable(text("%s/gid_attrs/ndevs/%d", port, i));
				continue;
			}
			char *name = line_in(port, text("gid_attrs/ndevs/%d", i));

			CHECK_EQ(if_nametoindex(name), entry.ndev_ifindex);
			/* The first has the real machine's addresses too. */
			if (index == 1 || i == 0) {
				CHECK_STR(name, text("ensim%d", index));
				CHECK_EQ(number_in(text("/sys/class/net/%s", name), "ifindex"),
					 entry.ndev_ifindex);
			}
		}
		CHECK_FAILS(access(text("%s/gids/%d", port, attr.gid_tbl_len), F_OK), -1, ENOENT);
	}
}

static void each_device_has_a_place_on_the_pci_bus(void)
{
#define FUNCTION "/[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\\.0"
	char *earlier = NULL;
	regex_t shape;

	regcomp(&shape, "^/sys/devices/pci[0-9a-f]{4}:[0-9a-f]{2}" FUNCTION FUNCTION "$", REG_EXTENDED);
	EACH_DEVICE(context) {
		const char *own = context->device->ibdev_path, *name = context->device->name;
		char *pci = strdup(resolved(text("%s/device", own))), *slot = strrchr(pci, '/') + 1;
		struct ibv_device_attr device;
		uint16_t ids[2];

		CHECK_EQ(regexec(&shape, pci, 0, NULL, 0), 0);
		CHECK(!earlier || strcmp(line_in(pci, "resource"), line_in(earlier, "resource")));
		earlier = pci;
		CHECK_STR(resolved(own), text("%s/infiniband/%s", pci, name));
		CHECK_STR(resolved(text("%s/device", context->device->dev_path)), pci);
		CHECK_STR(resolved(text("/sys/bus/pci/devices/%s", slot)), pci);
		CHECK_STR(resolved(text("/sys/class/pci_bus/%.7s/../../%s", slot, slot)), pci);
		CHECK_STR(resolved(text("%s/driver/%s", pci, slot)), pci);
		CHECK_STR(line_in(pci, "../class"), "0x060400");
		CHECK_EQ(number_in(pci, "numa_node"), access("/sys/devices/system/node/node0", F_OK));

		CHECK_EQ(ibv_query_device(context, &device), 0);
		if (device.vendor_part_id) {
			CHECK_STR(line_in(pci, "vendor"), device.vendor_id == 0x2c9 ? "0x15b3" : "0x1d0f");
			/* No card has that id, so nobody takes it for a promise of mlx5's own queues. */
			CHECK_EQ(number_in(pci, "device"), device.vendor_part_id | (device.vendor_id == 0x2c9 ? 0xf000 : 0));
		}
		CHECK_EQ(read(open(text("%s/config", pci), O_RDONLY), ids, 4), 4);
		CHECK_EQ(ids[0], number_in(pci, "vendor"));
		CHECK_EQ(ids[1], number_in(pci, "device"));

		struct ibv_port_attr port;

		CHECK_EQ(ibv_query_port(context, 1, &port), 0);
		if (port.link_layer == IBV_LINK_LAYER_UNSPECIFIED) {
			CHECK_FAILS(access(text("%s/net", pci), F_OK), -1, ENOENT);
			continue;
		}
		bool is_ethernet = port.link_layer == IBV_LINK_LAYER_ETHERNET;
		char *interface = text("%ssim%d", is_ethernet ? "en" : "ib", index);

		CHECK_STR(resolved(text("/sys/class/net/%s", interface)), text("%s/net/%s", pci, interface));
		CHECK_EQ(number_in(text("%s/net/%s", pci, interface), "addr_len"), is_ethernet ? 6 : 20);
	}
}

static void the_verbs_file_is_a_character_device(void)
{
	EACH_DEVICE(context) {
		char *path = text("/dev/infiniband/%s", context->device->dev_name);
		struct stat status, own;
		struct statx extended;

		CHECK_EQ(stat(path, &status), 0);
		CHECK_EQ(lstat(path, &own), 0);
		CHECK_EQ(statx(AT_FDCWD, path, 0, STATX_MODE, &extended), 0);
		CHECK_EQ(status.st_mode, S_IFCHR | 0666);
		CHECK_EQ(own.st_mode, status.st_mode);
		CHECK_EQ(extended.stx_mode, status.st_mode);
		CHECK_STR(text("%u:%u", major(status.st_rdev), minor(status.st_rdev)),
			  line_in(context->device->dev_path, "dev"));
		CHECK_EQ(extended.stx_rdev_minor, minor(status.st_rdev));
		CHECK_EQ(access(path, R_OK | W_OK), 0);

		int fd = open(path, O_RDWR);

		CHECK_EQ(fstat(fd, &status), 0);
		CHECK(S_ISCHR(status.st_mode));
		/* A library that brings its own provider must not think that it was heard. */
		CHECK_EQ(write(fd, "command", 7), -1);
	}
	CHECK_FAILS(open("/dev/infiniband/uverbs2", O_RDONLY), -1, ENOENT);
}

int main(int argc, char **argv)
{
	return RUN_CASE(argc, argv, CASE(a_device_and_its_port_are_as_queried),
			CASE(every_gid_slot_is_as_queried), CASE(each_device_has_a_place_on_the_pci_bus),
			CASE(the_verbs_file_is_a_character_device));
}
