/* Opens the libraries by the suffix in argv[1], uses them, closes them, and does it again. */
#include <dlfcn.h>
#include <infiniband/verbs.h>

#include "check.h"

static void *open_library(const char *name, const char *suffix, const char *symbol, const char *version)
{
	char file[32];
	void *library;

	snprintf(file, sizeof(file), "%s%s", name, suffix);
	library = dlopen(file, RTLD_NOW);
	if (!library)
		FAIL("%s", dlerror());
	CHECK(MUST(dlvsym(library, symbol, version)) == dlsym(library, symbol));
	CHECK(!dlvsym(library, symbol, "NO_SUCH_1.0"));
	return library;
}

static void use(const char *suffix, char *name)
{
	void *verbs = open_library("libibverbs", suffix, "ibv_get_device_list", "IBVERBS_1.1");
	void *cm = open_library("librdmacm", suffix, "rdma_establish", "RDMACM_1.2");
	void *mlx5 = open_library("libmlx5", suffix, "mlx5dv_init_obj", "MLX5_1.2");
	void *efa = open_library("libefa", suffix, "efadv_query_device", "EFA_1.1");
	typeof(ibv_get_device_list) *get_list = dlvsym(verbs, "ibv_get_device_list", "IBVERBS_1.1");
	typeof(ibv_get_device_name) *get_name = MUST(dlsym(verbs, "ibv_get_device_name"));

	strcpy(name, get_name(MUST(MUST(get_list(NULL))[0])));
	CHECK(MUST(dlvsym(verbs, "ibv_get_device_list", "IBVERBS_1.0")) != (void *)get_list);
	CHECK(dlvsym(verbs, "ibv_query_gid_type", "IBVERBS_PRIVATE_57"));
	CHECK_EQ(dlclose(efa) | dlclose(mlx5) | dlclose(cm) | dlclose(verbs), 0);
}

int main(int argc, char **argv)
{
	char first[IBV_SYSFS_NAME_MAX], second[IBV_SYSFS_NAME_MAX];

	CHECK_EQ(argc, 2);
	use(argv[1], first);
	use(argv[1], second);
	CHECK_STR(second, first);
	puts(first);
	return 0;
}
