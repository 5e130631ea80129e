/* Calls into each of the four libraries, and prints the device's name. */
#include <infiniband/efadv.h>
#include <infiniband/mlx5dv.h>
#include <rdma/rdma_cma.h>

#include "check.h"

int main(void)
{
	struct ibv_device **list = MUST(ibv_get_device_list(NULL));
	struct ibv_context *context = MUST(ibv_open_device(MUST(list[0])));
	struct efadv_device_attr efa;

	CHECK(mlx5dv_is_supported(list[0]));
	CHECK_EQ(efadv_query_device(context, &efa, sizeof(efa)), EOPNOTSUPP);
	rdma_destroy_event_channel(MUST(rdma_create_event_channel()));
	puts(ibv_get_device_name(list[0]));
	CHECK_EQ(ibv_close_device(context), 0);
	ibv_free_device_list(list);
	return 0;
}
