/* What the processes on one device share: its numbers, XRC domains, groups and steering rules. */
#include <fcntl.h>

#include "rig.h"

enum { MANY_QPS = 5000 };

static void create_many(uint32_t numbers[MANY_QPS])
{
	struct host host = open_host();
	for (int index = 0; index < MANY_QPS; index++)
		numbers[index] = create_qp(&host, host.cq, IBV_QPT_RC)->qp_num;
}

static void creator_of_many(int link)
{
	uint32_t numbers[MANY_QPS];
	create_many(numbers);
	TELL(link, numbers);
	struct host host = open_host();
	connect_over(&host, link);
	await(link);
}

static void no_two_qps_of_a_device_have_one_number(void)
{
	static bool is_taken[1 << 24];
	uint32_t numbers[2][MANY_QPS];
	struct process other = spawn(creator_of_many);
	create_many(numbers[0]);
	HEAR(other.link, numbers[1]);
	for (int index = 0; index < 2 * MANY_QPS; index++) {
		uint32_t number = numbers[index % 2][index / 2];
		CHECK(number > 1 && number < 0xffffff && !is_taken[number]);
		is_taken[number] = true;
	}
	struct host host = open_host();
	post(connect_over(&host, other.link), IBV_WR_RDMA_WRITE, range(&host, 0, 8));
	COMPLETES(host.cq, IBV_WC_SUCCESS);
	nudge(other.link);
	join(other);
}

/* Every process inherits it. */
static int domain_file;

static struct ibv_xrcd *open_domain(const struct host *host, int flags)
{
	struct ibv_xrcd_init_attr init = {
		IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, domain_file, flags
	};
	return ibv_open_xrcd(host->context, &init);
}

static struct ibv_qp *xrc_qp(const struct host *host, struct ibv_xrcd *domain)
{
	struct ibv_qp_init_attr_ex target = {
		.qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = domain,
	}, initiator = {
		.qp_type = IBV_QPT_XRC_SEND, .comp_mask = IBV_QP_INIT_ATTR_PD, .pd = host->pd,
		.send_cq = host->cq, .sq_sig_all = 1, .cap = { .max_send_wr = 256, .max_send_sge = 1 },
	};
	return MUST(ibv_create_qp_ex(host->context, domain ? &target : &initiator));
}

static struct ibv_qp *open_target(const struct host *host, struct ibv_xrcd *domain, uint32_t qpn)
{
	struct ibv_qp_open_attr attr = {
		.comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
		.qp_num = qpn, .xrcd = domain, .qp_type = IBV_QPT_XRC_RECV,
	};
	return ibv_open_qp(host->context, &attr);
}

/* Creates a target for the initiator that it is told of, and keeps it until it is nudged. */
static void target_creator(int link)
{
	struct host host = open_host();
	struct ibv_qp *target = xrc_qp(&host, MUST(open_domain(&host, O_CREAT)));
	uint32_t initiator;
	HEAR(link, initiator);
	connect_qp(&host, target, initiator);
	TELL(link, target->qp_num);
	await(link);
}

enum { MESSAGES = 20, MESSAGE_LEN = 3000 };

/* It has an SRQ in the domain and no handle on the target. It checks its messages when nudged. */
static void srq_owner(int link)
{
	struct host host = open_host();
	struct ibv_srq_init_attr_ex init = {
		.attr = { MESSAGES, 1 }, .srq_type = IBV_SRQT_XRC, .pd = host.pd, .cq = host.cq,
		.xrcd = MUST(open_domain(&host, O_CREAT)),
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD |
			     IBV_SRQ_INIT_ATTR_CQ,
	};
	struct ibv_srq *srq = MUST(ibv_create_srq_ex(host.context, &init));
	for (int index = 1; index <= MESSAGES; index++) {
		struct ibv_sge sge = range(&host, index * MESSAGE_LEN, MESSAGE_LEN);
		struct ibv_recv_wr wr = { .sg_list = &sge, .num_sge = 1 }, *bad;
		CHECK_EQ(ibv_post_srq_recv(srq, &wr, &bad), 0);
	}
	struct card card = card_of(&host, 0);
	CHECK_EQ(ibv_get_srq_num(srq, &card.srqn), 0);
	TELL(link, card);
	await(link);
	for (int index = 0; index < MESSAGES; index++)
		COMPLETES(host.cq, IBV_WC_SUCCESS);
	CHECK_EQ(*(uint64_t *)host.bytes, MESSAGES);
	for (size_t at = MESSAGE_LEN; at < (MESSAGES + 1) * MESSAGE_LEN; at++)
		CHECK_EQ(host.bytes[at], pattern_at(at, 7));
}

struct xrc {
	struct host host;
	struct process creator, owners[2];
	struct connection to[2];
	uint32_t target;
};

static struct xrc start_xrc(void)
{
	domain_file = fileno(MUST(tmpfile()));
	struct xrc xrc = { open_host(), spawn(target_creator), { spawn(srq_owner), spawn(srq_owner) } };
	struct ibv_qp *initiator = xrc_qp(&xrc.host, NULL);
	TELL(xrc.creator.link, initiator->qp_num);
	HEAR(xrc.creator.link, xrc.target);
	connect_qp(&xrc.host, initiator, xrc.target);
	for (int owner = 0; owner < 2; owner++) {
		xrc.to[owner].qp = initiator;
		HEAR(xrc.owners[owner].link, xrc.to[owner].peer);
	}
	fill(&xrc.host, 7);
	return xrc;
}

static void send_to_both_owners(struct xrc *xrc)
{
	for (int index = 1; index <= MESSAGES; index++) {
		for (int owner = 0; owner < 2; owner++) {
			post(xrc->to[owner], IBV_WR_SEND,
			     range(&xrc->host, index * MESSAGE_LEN, MESSAGE_LEN));
			post(xrc->to[owner], IBV_WR_ATOMIC_FETCH_AND_ADD, range(&xrc->host, 0, 8));
		}
	}
	for (int index = 0; index < 4 * MESSAGES; index++)
		COMPLETES(xrc->host.cq, IBV_WC_SUCCESS);
	for (int owner = 0; owner < 2; owner++) {
		nudge(xrc->owners[owner].link);
		join(xrc->owners[owner]);
	}
}

static void an_xrc_target_serves_the_srqs_of_other_processes(void)
{
	struct xrc xrc = start_xrc();
	CHECK_FAILS(open_domain(&xrc.host, O_CREAT | O_EXCL), NULL, EINVAL);
	/* The device does the work, not the creator. */
	strike(xrc.creator, SIGSTOP);
	send_to_both_owners(&xrc);
}

static void an_xrc_target_lives_as_long_as_any_process_holds_it(void)
{
	struct xrc xrc = start_xrc();
	struct ibv_xrcd *domain = MUST(open_domain(&xrc.host, 0));
	struct ibv_qp *held = MUST(open_target(&xrc.host, domain, xrc.target));
	strike(xrc.creator, SIGKILL);
	CHECK_EQ(state_of(held), IBV_QPS_RTS);
	send_to_both_owners(&xrc);
	CHECK_EQ(ibv_destroy_qp(held), 0);
	CHECK_FAILS(open_target(&xrc.host, domain, xrc.target), NULL, EINVAL);
	post(xrc.to[0], IBV_WR_SEND, range(&xrc.host, 0, 8));
	COMPLETES(xrc.host.cq, IBV_WC_RETRY_EXC_ERR);
}

static void an_xrc_error_in_one_process_fails_the_target_for_all(void)
{
	struct xrc xrc = start_xrc();
	struct ibv_qp *held = MUST(open_target(&xrc.host, MUST(open_domain(&xrc.host, 0)), xrc.target));
	struct ibv_async_event event;
	post(xrc.to[0], IBV_WR_RDMA_WRITE, range(&xrc.host, 0, 8));
	xrc.to[1].peer.rkey ^= 0x5a5a5a5a;
	post(xrc.to[1], IBV_WR_RDMA_WRITE, range(&xrc.host, 0, 8));
	COMPLETES(xrc.host.cq, IBV_WC_SUCCESS);
	COMPLETES(xrc.host.cq, IBV_WC_REM_ACCESS_ERR);
	CHECK_EQ(state_of(held), IBV_QPS_ERR);
	CHECK_EQ(ibv_get_async_event(xrc.host.context, &event), 0);
	CHECK_EQ(event.event_type, IBV_EVENT_QP_ACCESS_ERR);
	CHECK(event.element.qp == held);
}

static void the_srq_of_a_dead_process_is_refused(void)
{
	struct xrc xrc = start_xrc();
	post(xrc.to[1], IBV_WR_RDMA_WRITE, range(&xrc.host, 0, 8));
	COMPLETES(xrc.host.cq, IBV_WC_SUCCESS);
	strike(xrc.owners[1], SIGKILL);
	/* Any call to the hub returns only once that has heard of the end. */
	MUST(open_domain(&xrc.host, 0));
	post(xrc.to[1], IBV_WR_SEND, range(&xrc.host, 0, 8));
	COMPLETES(xrc.host.cq, IBV_WC_REM_INV_REQ_ERR);
}

static const union ibv_gid GROUP = { { 0xff, 0x0e, [15] = 9 } };

static void listener(int link)
{
	struct host host = open_host();
	struct ibv_qp *qp = datagram_qp(&host);
	CHECK_EQ(ibv_attach_mcast(qp, &GROUP, 0), 0);
	post_receive(qp, range(&host, 0, 64));
	post_receive(qp, range(&host, 0, 64));
	meet(link);
	CHECK_EQ(next_completion(host.cq).byte_len, 48);
	check_silent(host.cq);
}

static void each_listening_process_gets_one_copy(void)
{
	/* One attaches before the sender has joined the fabric, one after, and one dies. */
	struct process listeners[3] = { spawn(listener) };
	await(listeners[0].link);
	struct host host = open_host();
	for (int index = 1; index < 3; index++)
		await((listeners[index] = spawn(listener)).link);
	strike(listeners[2], SIGKILL);
	host.path.grh.dgid = GROUP;
	post_datagram(datagram_qp(&host), MUST(ibv_create_ah(host.pd, &host.path)), 0xffffff,
		      range(&host, 0, 8));
	COMPLETES(host.cq, IBV_WC_SUCCESS);
	for (int index = 0; index < 2; index++) {
		nudge(listeners[index].link);
		join(listeners[index]);
	}
}

static struct ibv_qp *raw_qp(const struct host *host)
{
	struct ibv_qp *qp = create_qp(host, host->cq, IBV_QPT_RAW_PACKET);
	move(qp, IBV_QPS_INIT, (struct ibv_qp_attr){}, IBV_QP_PORT);
	move(qp, IBV_QPS_RTR, (struct ibv_qp_attr){}, 0);
	move(qp, IBV_QPS_RTS, (struct ibv_qp_attr){}, 0);
	return qp;
}

/* Takes the frames of one Ethernet type at the priority that it is told, and counts them when asked. */
static void steerer(int link)
{
	struct host host = open_host();
	struct ibv_qp *qp = raw_qp(&host);
	struct {
		struct ibv_flow_attr attr;
		struct ibv_flow_spec_eth eth;
	} rule = {
		{ .size = sizeof(rule), .num_of_specs = 1, .port = 1 },
		{ IBV_FLOW_SPEC_ETH, sizeof(rule.eth), .val.ether_type = 0x9999,
		  .mask.ether_type = 0xffff },
	};
	int expected;
	HEAR(link, rule.attr.priority);
	MUST(ibv_create_flow(qp, &rule.attr));
	for (int index = 0; index < 64; index++)
		post_receive(qp, range(&host, 0, 128));
	for (;;) {
		nudge(link);
		HEAR(link, expected);
		while (expected-- > 0)
			COMPLETES(host.cq, IBV_WC_SUCCESS);
		check_silent(host.cq);
	}
}

static void expect_frames(struct process process, int count)
{
	TELL(process.link, count);
	await(process.link);
}

static void a_rule_takes_frames_from_a_lesser_rule_of_another_process(void)
{
	struct process steerers[2] = { spawn(steerer), spawn(steerer) };
	for (uint16_t priority = 0; priority < 2; priority++) {
		TELL(steerers[priority].link, priority);
		await(steerers[priority].link);
	}
	struct host host = open_host();
	struct ibv_qp *qp = raw_qp(&host);
	/* To the port's own address, which its first GID spells. */
	const uint8_t *gid = host.path.grh.dgid.raw;
	const uint8_t header[] = { gid[8] ^ 2, gid[9], gid[10], gid[13], gid[14], gid[15], [12] = 0x99, 0x99 };
	memcpy(host.bytes, header, sizeof(header));
	post_wr(qp, (struct ibv_send_wr){ .opcode = IBV_WR_SEND }, range(&host, 0, 64));
	expect_frames(steerers[0], 1);
	expect_frames(steerers[1], 0);

	strike(steerers[0], SIGKILL);
	/* Any call to the hub returns only once that has heard of the end. */
	domain_file = -1;
	MUST(open_domain(&host, O_CREAT));
	post_wr(qp, (struct ibv_send_wr){ .opcode = IBV_WR_SEND }, range(&host, 0, 64));
	expect_frames(steerers[1], 1);
}

int main(int argc, char **argv)
{
	return RUN_CASE(argc, argv, CASE(no_two_qps_of_a_device_have_one_number),
			CASE(an_xrc_target_serves_the_srqs_of_other_processes),
			CASE(an_xrc_target_lives_as_long_as_any_process_holds_it),
			CASE(an_xrc_error_in_one_process_fails_the_target_for_all),
			CASE(the_srq_of_a_dead_process_is_refused),
			CASE(each_listening_process_gets_one_copy),
			CASE(a_rule_takes_frames_from_a_lesser_rule_of_another_process));
}
