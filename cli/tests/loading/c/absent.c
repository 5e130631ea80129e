/* One call for each way of refusing. */
#include <dlfcn.h>
#include <infiniband/efadv.h>
#include <infiniband/mlx5dv.h>

#include "check.h"

int main(void)
{
	struct ibv_device **list = MUST(ibv_get_device_list(NULL));
	struct ibv_context *context = MUST(ibv_open_device(list[0]));
	struct ibv_device **(*list_1_0)(int *) =
		MUST(dlvsym(RTLD_DEFAULT, "ibv_get_device_list", "IBVERBS_1.0"));
	struct mlx5dv_obj object = {};
	char command[16] = {}, reply[16];

	CHECK_FAILS(mlx5dv_devx_alloc_uar(context, 0), NULL, EOPNOTSUPP);
	CHECK_FAILS(mlx5dv_dr_domain_create(context, MLX5DV_DR_DOMAIN_TYPE_NIC_RX), NULL, EOPNOTSUPP);
	CHECK_FAILS(mlx5dv_init_obj(&object, MLX5DV_OBJ_PD), EOPNOTSUPP, EOPNOTSUPP);
	CHECK_FAILS(mlx5dv_devx_general_cmd(context, command, 16, reply, 16), EOPNOTSUPP, EOPNOTSUPP);
	CHECK_FAILS(mlx5dv_qp_cancel_posted_send_wrs(NULL, 0), -EOPNOTSUPP, EOPNOTSUPP);
	CHECK_FAILS(mlx5dv_devx_get_event(NULL, NULL, 0), -1, EOPNOTSUPP);
	CHECK_FAILS(mlx5dv_vfio_get_events_fd(context), -1, EOPNOTSUPP);
	CHECK_FAILS(list_1_0(NULL), NULL, EOPNOTSUPP);
	errno = 0;
	mlx5dv_devx_free_uar(NULL);
	CHECK_EQ(errno, 0);

#ifdef NEWEST_RDMA_CORE
	struct mlx5dv_export_sizes sizes[2];

	memset(sizes, 0xff, sizeof(sizes));
	mlx5dv_get_export_sizes(&sizes[0]);
	CHECK_EQ(sizes[0].devx_obj_attrs_size, 0);
	CHECK_EQ(sizes[1].var_attrs_size, UINT32_MAX);
	CHECK_FAILS(efadv_get_max_sq_depth(context, NULL, 0), -EOPNOTSUPP, EOPNOTSUPP);
	puts("newest");
#endif
	return 0;
}
