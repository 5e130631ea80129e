/* The ports' counters, to the byte. */
#include <signal.h>
#include <sys/wait.h>

#include "../verbs/common.h"
#include "sysfs.h"

static long long count(int device, const char *name)
{
	return number_in(text("/sys/class/infiniband/sim%d/ports/1", device), name);
}

/* What a packet has besides its payload and extension headers, with a GID that is no IP address. */
static int overhead(struct side *s)
{
	struct ibv_port_attr port;

	CHECK_EQ(ibv_query_port(s->context, 1, &port), 0);
	return (port.link_layer == IBV_LINK_LAYER_ETHERNET ? 18 : 8) + 40 + 12 + 4;
}

static struct ibv_qp *connected(struct side *from, struct side *to, struct ibv_qp **far)
{
	struct ibv_qp *near = create_qp(from, IBV_QPT_RC, 0);

	*far = create_qp(to, IBV_QPT_RC, 0);
	connect_qp(near, *far);
	connect_qp(*far, near);
	return near;
}

static void post(struct ibv_qp *qp, enum ibv_wr_opcode opcode, struct ibv_sge sge, struct side *to)
{
	struct ibv_send_wr wr = { .opcode = opcode, .sg_list = &sge, .num_sge = 1 }, *bad;

	wr.wr.rdma.remote_addr = (uintptr_t)to->memory;
	wr.wr.rdma.rkey = to->mr->rkey;
	CHECK_EQ(ibv_post_send(qp, &wr, &bad), 0);
}

static void both_ports_count_each_packet_with_its_headers(void)
{
	struct side a = open_side(0), b = open_side(1);
	struct ibv_qp *far, *qp = connected(&a, &b, &far);
	int reth = 16, aeth = 4, out, back;

	CHECK_EQ(count(0, "counters/port_xmit_data"), 0);
	post(qp, IBV_WR_RDMA_WRITE, part(&a, 0, 2049), &b);
	next_success(a.cq);
	post(qp, IBV_WR_RDMA_READ, part(&a, 0, 3072), &b);
	next_success(a.cq);
	out = 4 * overhead(&a) + 2 * reth + 2052;
	back = 4 * overhead(&a) + 3 * aeth + 3072;
	CHECK_EQ(count(0, "counters/port_xmit_data"), out / 4);
	CHECK_EQ(count(1, "counters/port_rcv_data"), out / 4);
	CHECK_EQ(count(1, "counters/port_xmit_data"), back / 4);
	CHECK_EQ(count(0, "counters/port_rcv_data"), back / 4);
	CHECK_EQ(count(0, "counters/port_xmit_packets"), 4);
	CHECK_EQ(count(1, "counters/unicast_rcv_packets"), 4);
	CHECK_EQ(count(1, "hw_counters/rx_write_requests"), 1);
	CHECK_EQ(count(1, "hw_counters/rx_read_requests"), 1);
	CHECK_EQ(count(0, "hw_counters/rx_read_requests"), 0);
}

static void processes_add_up_and_a_killed_one_still_counts(void)
{
	for (int i = 1; i <= 20; i++) {
		if (!fork()) {
			struct side s = open_side(0);

			post_empty_write(looped_qp(&s, 0));
			next_success(s.cq);
			raise(SIGKILL);
		}
		wait(NULL);
		CHECK_EQ(count(0, "counters/port_xmit_packets"), 2 * i);
		CHECK_EQ(count(0, "counters/port_rcv_packets"), 2 * i);
	}
	CHECK_EQ(count(1, "counters/port_rcv_packets"), 0);
}

static void post_datagram(struct side *s, struct ibv_qp *qp, struct ibv_ah_attr path, uint32_t to)
{
	struct ibv_send_wr wr = { .opcode = IBV_WR_SEND }, *bad;

	wr.wr.ud.ah = MUST(ibv_create_ah(s->pd, &path));
	wr.wr.ud.remote_qpn = to;
	wr.wr.ud.remote_qkey = QKEY;
	CHECK_EQ(ibv_post_send(qp, &wr, &bad), 0);
	next_success(s->cq);
}

static struct ibv_qp *datagram_qp(struct side *s)
{
	struct ibv_qp *qp = create_qp(s, IBV_QPT_UD, 0);

	start_datagrams(qp);
	return qp;
}

static void a_missing_receive_is_counted(void)
{
	struct side a = open_side(0), b = open_side(1);
	struct ibv_qp *far, *qp = connected(&a, &b, &far);

	post_datagram(&a, datagram_qp(&a), path_to(b.context, 0), datagram_qp(&b)->qp_num);
	CHECK_EQ(count(1, "hw_counters/out_of_buffer"), 1);
	post(qp, IBV_WR_SEND, part(&a, 0, 1), &b);
	while (!count(0, "hw_counters/rnr_nak_retry_err"))
		;
	post_receive(far, part(&b, 0, 1));
	next_success(a.cq);
	CHECK_EQ(count(1, "hw_counters/out_of_buffer"), 1 + count(0, "hw_counters/rnr_nak_retry_err"));
	CHECK_EQ(count(0, "hw_counters/out_of_buffer"), 0);
}

static void timeouts_and_failed_completions_are_counted(void)
{
	struct side a = open_side(0), b = open_side(1);
	struct ibv_qp *far, *qp = connected(&a, &b, &far);

	CHECK_EQ(ibv_destroy_qp(far), 0);
	post_receive(qp, part(&a, 0, 1));
	for (int i = 0; i < 3; i++)
		post_empty_write(qp);
	CHECK_EQ(next_completion(a.cq).status, IBV_WC_RETRY_EXC_ERR);
	CHECK_EQ(count(0, "hw_counters/local_ack_timeout_err"), 8);
	CHECK_EQ(count(0, "hw_counters/req_cqe_error"), 3);
	CHECK_EQ(count(0, "hw_counters/req_cqe_flush_error"), 2);
	CHECK_EQ(count(0, "hw_counters/resp_cqe_error"), 1);
	CHECK_EQ(count(0, "hw_counters/resp_cqe_flush_error"), 1);
	CHECK_EQ(count(1, "hw_counters/local_ack_timeout_err"), 0);

	/* The peer starts again, with a PSN that has been served. */
	qp = connected(&a, &b, &far);
	for (int i = 0; i < 2; i++) {
		MODIFY(qp, 0, .qp_state = IBV_QPS_RESET);
		connect_qp(qp, far);
		post_empty_write(qp);
		while (next_completion(a.cq).qp_num != qp->qp_num)
			;
		CHECK_EQ(count(1, "hw_counters/duplicate_request"), i);
	}
}

static void a_multicast_counts_once_at_each_port_that_listens(void)
{
	struct side a = open_side(0), b = open_side(1);
	struct ibv_ah_attr path = path_to(b.context, 0);

	path.grh.dgid = (union ibv_gid){ .raw = { 0xff, 0x0e, [15] = 1 } };
	for (int i = 0; i < 2; i++)
		CHECK_EQ(ibv_attach_mcast(datagram_qp(&b), &path.grh.dgid, 0), 0);
	post_datagram(&a, datagram_qp(&a), path, 0xffffff);
	CHECK_EQ(count(0, "counters/multicast_xmit_packets"), 1);
	CHECK_EQ(count(0, "counters/unicast_xmit_packets"), 0);
	CHECK_EQ(count(0, "counters/port_rcv_packets"), 0);
	CHECK_EQ(count(1, "counters/multicast_rcv_packets"), 1);
}

static void a_raw_frame_is_sent(void)
{
	struct side a = open_side(0);
	struct ibv_qp *qp = create_qp(&a, IBV_QPT_RAW_PACKET, 0);
	unsigned char *to = (unsigned char *)a.memory;

	CHECK_EQ(sscanf(line_in("/sys/class/net/ensim1", "address"), "%hhx:%hhx:%hhx:%hhx:%hhx:%hhx", to,
			to + 1, to + 2, to + 3, to + 4, to + 5), 6);
	MODIFY(qp, IBV_QP_PORT, .qp_state = IBV_QPS_INIT, .port_num = 1);
	MODIFY(qp, 0, .qp_state = IBV_QPS_RTR);
	MODIFY(qp, 0, .qp_state = IBV_QPS_RTS);
	post(qp, IBV_WR_SEND, part(&a, 0, 40), &a);
	next_success(a.cq);
}

static void a_raw_frame_counts_with_its_padding_and_checksum(void)
{
	a_raw_frame_is_sent();
	CHECK_EQ(count(0, "counters/port_xmit_data"), 64 / 4);
	CHECK_EQ(count(1, "counters/port_rcv_data"), 64 / 4);
	CHECK_EQ(count(0, "counters/port_rcv_data"), 0);
}

int main(int argc, char **argv)
{
	return RUN_CASE(argc, argv, CASE(both_ports_count_each_packet_with_its_headers),
			CASE(processes_add_up_and_a_killed_one_still_counts),
			CASE(timeouts_and_failed_completions_are_counted),
			CASE(a_missing_receive_is_counted), CASE(a_raw_frame_is_sent),
			CASE(a_multicast_counts_once_at_each_port_that_listens),
			CASE(a_raw_frame_counts_with_its_padding_and_checksum));
}
