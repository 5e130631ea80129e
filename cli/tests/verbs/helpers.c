/* Prints what the functions that need no device give, to compare with rdma-core's own. */
#include <infiniband/verbs.h>
#include <stdio.h>

typedef void copy(void *to, void *from);
copy ibv_copy_ah_attr_from_kern, ibv_copy_qp_attr_from_kern, ibv_copy_path_rec_from_kern,
	ibv_copy_path_rec_to_kern;

static void print_copy(copy *function)
{
	_Alignas(8) unsigned char from[256], to[256] = {};

	for (int i = 0; i < 256; i++)
		from[i] = i + 1;
	function(to, from);
	for (int i = 0; i < 256; i++)
		printf("%02x", to[i]);
	puts("");
}

int main(void)
{
	for (int i = -2; i < 30; i++) {
		int mbps = ibv_rate_to_mbps(i), multiple = ibv_rate_to_mult(i);

		printf("%s, %s, %s, %s, ", ibv_wc_status_str(i), ibv_event_type_str(i),
		       ibv_node_type_str(i), ibv_port_state_str(i));
		printf("%d %d %d %d\n", mbps, multiple, mbps_to_ibv_rate(mbps), mult_to_ibv_rate(multiple));
	}
	print_copy(ibv_copy_ah_attr_from_kern);
	print_copy(ibv_copy_qp_attr_from_kern);
	print_copy(ibv_copy_path_rec_from_kern);
	print_copy(ibv_copy_path_rec_to_kern);
	return 0;
}
