/* What only C can post, and how C sees completions. */
#include <arpa/inet.h>
#include <limits.h>
#include <pthread.h>
#include <time.h>

#include "common.h"

#define WRITES (IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM)

static void inline_pieces_are_gathered_at_the_post(void)
{
	struct side s = open_side(0);
	struct ibv_qp *qp = looped_qp(&s, IBV_QP_EX_WITH_SEND);
	struct ibv_qp_ex *batch = ibv_qp_to_qp_ex(qp);
	char first[] = "ab", second[] = "cde";
	struct ibv_sge sges[] = { { (uintptr_t)first, 2 }, { (uintptr_t)second, 4 } };
	struct ibv_send_wr wr = {
		.sg_list = sges, .num_sge = 2, .opcode = IBV_WR_SEND_WITH_IMM,
		.send_flags = IBV_SEND_INLINE, .imm_data = htonl(0x01020304),
	}, *bad;
	struct ibv_wc wc;

	CHECK_EQ(ibv_post_send(qp, &wr, &bad), 0);
	first[0] = 'x';
	ibv_wr_start(batch);
	ibv_wr_send(batch);
	ibv_wr_set_inline_data_list(batch, 2, (struct ibv_data_buf[]){ { first, 2 }, { second, 4 } });
	first[0] = 'y';
	CHECK_EQ(ibv_wr_complete(batch), 0);
	post_receive(qp, part(&s, 0, 64));
	wc = next_arrival(s.cq);
	CHECK(wc.byte_len == 6 && wc.wc_flags & IBV_WC_WITH_IMM && wc.imm_data == wr.imm_data);
	CHECK_STR(s.memory, "abcde");
	post_receive(qp, part(&s, 0, 64));
	next_arrival(s.cq);
	CHECK_STR(s.memory, "xbcde");
}

static void a_list_stops_at_its_bad_request_without_following_it(void)
{
	struct side s = open_side(0);
	struct ibv_qp *qp = looped_qp(&s, 0);
	struct ibv_sge unmapped = { 8, UINT_MAX };
	struct ibv_send_wr wrong[] = {
		{ .sg_list = (void *)8, .num_sge = INT_MAX },
		{ .sg_list = (void *)8, .num_sge = -1 },
		{ .sg_list = (void *)8, .num_sge = 3, .send_flags = IBV_SEND_INLINE },
		{ .sg_list = &unmapped, .num_sge = 1, .send_flags = IBV_SEND_INLINE },
		{ .num_sge = 1 },
		{ .opcode = 77 },
		{ .opcode = IBV_WR_BIND_MW },
	}, *bad;
	struct ibv_recv_wr receive = { .sg_list = (void *)8, .num_sge = 3 }, *bad_receive;

	for (int i = 0; i < sizeof(wrong) / sizeof(*wrong); i++) {
		struct ibv_send_wr good = { .wr_id = i, .next = &wrong[i] };

		CHECK_EQ(ibv_post_send(qp, &good, &bad), EINVAL);
		CHECK(bad == &wrong[i]);
		CHECK_EQ(next_success(s.cq).wr_id, i);
	}
	CHECK(ibv_post_recv(qp, &receive, &bad_receive) == EINVAL && bad_receive == &receive);
}

static void long_and_circular_lists_end_at_a_full_queue(void)
{
	struct side s = open_side(0);
	struct ibv_srq *srq = MUST(ibv_create_srq(s.pd, &(struct ibv_srq_init_attr){ .attr = { 2500, 1 } }));
	static struct ibv_recv_wr receives[3000], *bad_receive;
	struct ibv_send_wr circle = { .next = &circle }, *bad;

	for (int i = 0; i < 2999; i++)
		receives[i].next = &receives[i + 1];
	CHECK_EQ(ibv_post_srq_recv(srq, receives, &bad_receive), ENOMEM);
	CHECK_EQ(bad_receive - receives, 2500);
	CHECK_EQ(ibv_post_send(looped_qp(&s, 0), &circle, &bad), ENOMEM);
}

static void a_batch_with_a_mistake_posts_nothing(void)
{
	struct side s = open_side(0);
	struct ibv_qp *qp = looped_qp(&s, WRITES);
	struct ibv_qp_ex *batch = ibv_qp_to_qp_ex(qp);

	ibv_wr_start(batch);
	ibv_wr_set_sge_list(batch, 0, NULL);
	CHECK_EQ(ibv_wr_complete(batch), EINVAL);
	for (int way = 0; way < 5; way++) {
		ibv_wr_start(batch);
		batch->wr_id = way;
		ibv_wr_rdma_write(batch, 0, 0);
		ibv_wr_set_sge_list(batch, 0, NULL);
		if (way == 0) {
			ibv_wr_abort(batch);
		} else if (way == 1) {
			ibv_wr_rdma_write(batch, 0, 0);
			CHECK_EQ(ibv_wr_complete(batch), EINVAL);
		} else if (way == 2) {
			ibv_wr_send(batch);
			ibv_wr_set_sge_list(batch, 0, NULL);
			CHECK_EQ(ibv_wr_complete(batch), EOPNOTSUPP);
		} else if (way == 3) {
			for (int i = 0; i < 100; i++) {
				ibv_wr_rdma_write(batch, 0, 0);
				ibv_wr_set_inline_data(batch, "x", 1);
			}
			CHECK_EQ(ibv_wr_complete(batch), ENOMEM);
		} else {
			CHECK_EQ(ibv_wr_complete(batch), 0);
		}
	}
	CHECK_EQ(next_success(s.cq).wr_id, 4);
}

static void *post_eight(void *batch)
{
	for (int i = 0; i < 8; i++) {
		ibv_wr_start(batch);
		((struct ibv_qp_ex *)batch)->wr_id = pthread_self();
		sched_yield();
		ibv_wr_rdma_write(batch, 0, 0);
		sched_yield();
		ibv_wr_set_sge_list(batch, 0, NULL);
		CHECK_EQ(ibv_wr_complete(batch), 0);
	}
	return NULL;
}

static void threads_take_turns_with_batches(void)
{
	struct side s = open_side(0);
	struct ibv_qp_ex *batch = ibv_qp_to_qp_ex(looped_qp(&s, WRITES));

	for (int round = 0; round < 20; round++) {
		pthread_t other;
		int ours = 0;

		CHECK_EQ(pthread_create(&other, NULL, post_eight, batch), 0);
		post_eight(batch);
		CHECK_EQ(pthread_join(other, NULL), 0);
		for (int i = 0; i < 16; i++)
			ours += next_success(s.cq).wr_id == pthread_self();
		CHECK_EQ(ours, 8);
	}
}

static void a_failure_has_only_four_meaningful_fields(void)
{
	struct side s = open_side(0);
	struct ibv_qp *qp = looped_qp(&s, 0);
	struct ibv_wc wc;

	post_receive(qp, part(&s, 0, 64));
	MODIFY(qp, 0, .qp_state = IBV_QPS_ERR);
	wc = next_completion(s.cq);
	CHECK(wc.wr_id == 99 && wc.status == IBV_WC_WR_FLUSH_ERR && wc.qp_num == qp->qp_num);
	CHECK(wc.opcode != IBV_WC_RECV && wc.opcode != IBV_WC_SEND && wc.byte_len > 64);
}

static uint64_t wall_clock(void)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	return now.tv_sec * 1000000000ULL + now.tv_nsec;
}

static uint64_t device_clock(struct ibv_context *context)
{
	struct ibv_values_ex values = { IBV_VALUES_MASK_RAW_CLOCK };

	CHECK_EQ(ibv_query_rt_values_ex(context, &values), 0);
	return values.raw_clock.tv_nsec;
}

static struct ibv_cq_ex *extended_cq_with_a_completion(struct side *s, uint64_t wc_flags)
{
	struct ibv_cq_ex *cq = MUST(ibv_create_cq_ex(s->context, &(struct ibv_cq_init_attr_ex){ 4, .wc_flags = wc_flags }));
	struct ibv_poll_cq_attr attr = {};
	int error;

	CHECK_EQ(ibv_start_poll(cq, &attr), ENOENT);
	ibv_end_poll(cq);
	s->cq = ibv_cq_ex_to_cq(cq);
	post_empty_write(looped_qp(s, 0));
	while ((error = ibv_start_poll(cq, &attr)) == ENOENT)
		;
	CHECK(!error && cq->status == IBV_WC_SUCCESS && ibv_wc_read_opcode(cq) == IBV_WC_RDMA_WRITE);
	return cq;
}

static void timestamps_are_on_the_devices_clock_and_the_walls(void)
{
	struct side s = open_side(0);
	uint64_t before = device_clock(s.context), hour = 3600000000000;
	struct ibv_cq_ex *cq = extended_cq_with_a_completion(
		&s, IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK);

	CHECK(before <= ibv_wc_read_completion_ts(cq));
	CHECK(ibv_wc_read_completion_ts(cq) <= device_clock(s.context));
	CHECK(llabs((long long)(ibv_wc_read_completion_wallclock_ns(cq) - wall_clock())) < hour);
	CHECK_EQ(ibv_next_poll(cq), ENOENT);
	ibv_end_poll(cq);
}

static void read_a_field_that_was_not_asked_for(void)
{
	struct side s = open_side(0);

	ibv_wc_read_qp_num(extended_cq_with_a_completion(&s, 0));
}

static enum ibv_wc_status write_to(struct side *s, uint64_t address, uint32_t rkey)
{
	struct ibv_sge sge = { (uintptr_t)"here", 5 };
	struct ibv_send_wr wr = {
		.sg_list = &sge, .num_sge = 1, .send_flags = IBV_SEND_INLINE, .wr.rdma = { address, rkey },
	}, *bad;
	struct ibv_qp *qp = create_qp(s, IBV_QPT_RC, 0), *peer = create_qp(s, IBV_QPT_RC, 0);

	connect_qp(qp, peer);
	connect_qp(peer, qp);
	CHECK_EQ(ibv_post_send(qp, &wr, &bad), 0);
	return next_completion(s->cq).status;
}

static void a_region_is_named_by_its_address_or_its_iova(void)
{
	struct side s = open_side(0);
	uint64_t iova = (1ULL << 40) + (uintptr_t)s.memory % 4096;
	struct ibv_mr *mr = MUST(ibv_reg_mr_iova(s.pd, s.memory, 64, iova, ALL_ACCESS));
	static char moved[64];

	CHECK_EQ(write_to(&s, iova + 1, mr->rkey), IBV_WC_SUCCESS);
	CHECK_STR(s.memory + 1, "here");
	CHECK_FAILS(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, NULL, 64, 0),
		    IBV_REREG_MR_ERR_INPUT, EINVAL);
	CHECK_FAILS(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, IBV_ACCESS_REMOTE_WRITE),
		    IBV_REREG_MR_ERR_CMD, EINVAL);
	CHECK_EQ(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, moved, 64, 0), 0);
	CHECK(mr->addr == moved);
	CHECK_EQ(write_to(&s, (uintptr_t)moved, mr->rkey), IBV_WC_SUCCESS);
	CHECK_STR(moved, "here");
}

static void a_window_is_unbound_without_a_region(void)
{
	struct side s = open_side(0);
	struct ibv_mr *mr = MUST(ibv_reg_mr(s.pd, s.memory, 64, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND));
	struct ibv_mw *mw = MUST(ibv_alloc_mw(s.pd, IBV_MW_TYPE_1));
	struct ibv_mw_bind bind = { .bind_info = { mr, (uintptr_t)s.memory, 64, IBV_ACCESS_REMOTE_WRITE } };
	struct ibv_qp *qp = looped_qp(&s, 0);
	uint32_t first_key = mw->rkey;

	CHECK(!ibv_bind_mw(qp, mw, &bind) && mw->rkey == ibv_inc_rkey(first_key));
	CHECK_EQ(next_success(s.cq).opcode, IBV_WC_BIND_MW);
	CHECK_EQ(write_to(&s, (uintptr_t)s.memory, mw->rkey), IBV_WC_SUCCESS);
	CHECK_EQ(ibv_bind_mw(qp, mw, &(struct ibv_mw_bind){}), 0);
	next_success(s.cq);
	CHECK_EQ(write_to(&s, (uintptr_t)s.memory, mw->rkey), IBV_WC_REM_ACCESS_ERR);
}

static void send_datagram(struct ibv_qp *qp, struct ibv_ah *ah, uint32_t qpn)
{
	struct ibv_send_wr wr = { .opcode = IBV_WR_SEND, .wr.ud = { ah, qpn, QKEY } }, *bad;

	CHECK_EQ(ibv_post_send(qp, &wr, &bad), 0);
	next_success(qp->send_cq);
}

static void a_datagram_can_be_answered_from_its_completion(void)
{
	struct side a = open_side(0), b = open_side(1);
	struct ibv_qp *asker = create_qp(&a, IBV_QPT_UD, 0), *answerer = create_qp(&b, IBV_QPT_UD, 0);
	struct ibv_send_wr write = { .wr.rdma = { 0x1000, 7 } }, *bad;
	struct ibv_gid_entry entry;
	struct ibv_ah_attr back;

	start_datagrams(asker);
	start_datagrams(answerer);
	/* RoCE has v1 and v2, each link-local and IPv4. */
	for (int index = 0; index < 4 && !ibv_query_gid_ex(b.context, 1, index, &entry, 0); index++) {
		struct ibv_ah_attr path = path_to(b.context, index);
		struct ibv_wc wc;

		post_receive(asker, part(&a, 0, 64));
		post_receive(answerer, part(&b, 0, 64));
		send_datagram(asker, MUST(ibv_create_ah(a.pd, &path)), answerer->qp_num);
		wc = next_success(b.cq);
		CHECK_EQ(ibv_init_ah_from_wc(b.context, 1, &wc, (void *)b.memory, &back), 0);
		CHECK(back.is_global && back.grh.sgid_index == index);
		send_datagram(answerer, MUST(ibv_create_ah_from_wc(b.pd, &wc, (void *)b.memory, 1)), wc.src_qp);
		CHECK_EQ(next_success(a.cq).src_qp, answerer->qp_num);
		memset(b.memory, 0, 40);
		CHECK_FAILS(ibv_init_ah_from_wc(b.context, 1, &wc, (void *)b.memory, &back), -1, EPROTONOSUPPORT);
	}
	CHECK_EQ(ibv_post_send(asker, &write, &bad), EINVAL);
}

static void a_gid_resolves_to_its_ports_mac(void)
{
	struct ibv_context *here = open_device(0), *there = open_device(1);
	struct ibv_ah_attr link_local = path_to(there, 1), ipv4 = path_to(there, 3);
	uint8_t mac[6], *gid = link_local.grh.dgid.raw;
	uint16_t vlan;

	CHECK_EQ(ibv_resolve_eth_l2_from_gid(here, &ipv4, mac, &vlan), 0);
	CHECK(!memcmp(mac, (uint8_t[]){ gid[8] ^ 2, gid[9], gid[10], gid[13], gid[14], gid[15] }, 6));
	CHECK_EQ(vlan, 0xffff);
	gid[9] ^= 0xff;
	CHECK_EQ(ibv_resolve_eth_l2_from_gid(here, &link_local, mac, NULL), -EHOSTUNREACH);
}

static struct ibv_qp *raw_qp(struct side *s)
{
	struct ibv_qp *qp = create_qp(s, IBV_QPT_RAW_PACKET, 0);

	MODIFY(qp, IBV_QP_PORT, .qp_state = IBV_QPS_INIT, .port_num = 1);
	MODIFY(qp, 0, .qp_state = IBV_QPS_RTR);
	MODIFY(qp, 0, .qp_state = IBV_QPS_RTS);
	return qp;
}

/* It has the plain IPv4 spec and no `size`, which the conformance suite never tries. */
static void a_rule_is_read_from_packed_specs(void)
{
	struct side s = open_side(0), sender = open_side(0);
	struct ibv_qp *qp = raw_qp(&s), *from = raw_qp(&sender);
	struct __attribute__((packed)) {
		struct ibv_flow_attr attr;
		struct ibv_flow_spec_ipv4 ip;
	} rule = {
		{ .num_of_specs = 1, .port = 1 },
		{ IBV_FLOW_SPEC_IPV4, sizeof(rule.ip), { .dst_ip = htonl(0x0a010203) }, { .dst_ip = ~0U } },
	};
	uint8_t frame[60] = { 1, [12] = 8, [14] = 0x45, [17] = 46, [30] = 10, 1, 2, 4 };
	struct ibv_sge sge = part(&sender, 0, sizeof(frame));
	struct ibv_send_wr wr = { .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND }, *bad;
	void *attr = &rule;

	MUST(ibv_create_flow(qp, attr));
	post_receive(qp, part(&s, 0, 128));
	for (; frame[33] >= 3; frame[33]--) {
		memcpy(sender.memory, frame, sizeof(frame));
		CHECK_EQ(ibv_post_send(from, &wr, &bad), 0);
		next_success(sender.cq);
	}
	CHECK(next_success(s.cq).byte_len == 60 && s.memory[33] == 3);
	rule.ip.size = 8;
	CHECK_FAILS(ibv_create_flow(qp, attr), NULL, EINVAL);
	rule.ip.type = IBV_FLOW_SPEC_MPLS;
	CHECK_FAILS(ibv_create_flow(qp, attr), NULL, EOPNOTSUPP);
}

int main(int argc, char **argv)
{
	return RUN_CASE(argc, argv,
		CASE(inline_pieces_are_gathered_at_the_post),
		CASE(a_list_stops_at_its_bad_request_without_following_it),
		CASE(long_and_circular_lists_end_at_a_full_queue),
		CASE(a_batch_with_a_mistake_posts_nothing),
		CASE(threads_take_turns_with_batches),
		CASE(a_failure_has_only_four_meaningful_fields),
		CASE(timestamps_are_on_the_devices_clock_and_the_walls),
		CASE(read_a_field_that_was_not_asked_for),
		CASE(a_region_is_named_by_its_address_or_its_iova),
		CASE(a_window_is_unbound_without_a_region),
		CASE(a_datagram_can_be_answered_from_its_completion),
		CASE(a_gid_resolves_to_its_ports_mac),
		CASE(a_rule_is_read_from_packed_specs));
}
