/* What goes over a connection, however it was made.
 *
 * In each round the client writes and sends. The server checks both, fills a buffer and replies. The
 * client checks the reply, and reads and checks that buffer. */
#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stddef.h>
#include <string.h>
#include <sys/mman.h>

#include "worker.h"

#define MOST_ROUNDS 8
#define LONGEST_MESSAGE (16 << 10)
#define LONGEST_TRANSFER (256 << 10)
#define DEPTH 8
/* A wait is counted in ticks, so that time for which the process is stopped does not count. */
#define TICK_MS 100
#define PATIENCE_TICKS 300
/* How often a session that polls does so before it sleeps. */
#define SPINS 200

struct buffers {
	uint8_t outbox[LONGEST_MESSAGE], inbox[LONGEST_MESSAGE];
	uint8_t written[LONGEST_TRANSFER], read[LONGEST_TRANSFER];
};

enum part { WRITE, REQUEST, REPLY, READ, PARTS };

/* Some bytes that both sides can work out. */
struct bytes {
	enum part part;
	uint64_t seed;
	uint32_t len;
};

static int rounds_of(const struct session *session)
{
	return 1 + session->own.seed % MOST_ROUNDS;
}

/* Short ones are as common as long ones. */
static struct bytes bytes_of(const struct session *session, int round, enum part part)
{
	uint64_t random = session->own.seed + round * PARTS + part;
	uint32_t longest = part == WRITE || part == READ ? LONGEST_TRANSFER : LONGEST_MESSAGE;

	longest >>= next_random(&random) % 12;

	uint32_t len = 1 + next_random(&random) % longest;

	return (struct bytes){ part, next_random(&random), len };
}

static void fill(uint8_t *into, struct bytes bytes)
{
	bool spoils = sabotages((const char *[]){ "write", "send", "send", "read" }[bytes.part]);

	for (uint32_t at = 0; at < bytes.len; at += 8) {
		uint64_t word = next_random(&bytes.seed);

		memcpy(into + at, &word, 8);
	}
	into[bytes.len - 1] ^= spoils;
}

static void check(struct session *session, const uint8_t *found, struct bytes bytes)
{
	static const char *const names[] = { "write", "request", "reply", "read" };

	for (uint32_t at = 0; at < bytes.len; at += 8) {
		uint64_t word = next_random(&bytes.seed);

		if (memcmp(found + at, &word, bytes.len - at < 8 ? bytes.len - at : 8))
			fail("a wrong byte near %u of a %s of %u bytes, from slot %u", at,
			     names[bytes.part], bytes.len, session->peer.slot);
	}
	session->checked_bytes += bytes.len;
}

struct ibv_qp_init_attr session_open(struct session *session, struct ibv_context *context)
{
	int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;

	session->buffers = mmap(NULL, sizeof(struct buffers), PROT_READ | PROT_WRITE,
				MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	MUST(session->buffers != MAP_FAILED);
	MUST(session->pd = ibv_alloc_pd(context));
	MUST(session->mr = ibv_reg_mr(session->pd, session->buffers, sizeof(struct buffers), access));
	MUST(session->channel = ibv_create_comp_channel(context));
	MUST(session->cq = ibv_create_cq(context, 2 * DEPTH, NULL, session->channel, 0));
	session->own.address = (uintptr_t)session->buffers;
	session->own.rkey = session->mr->rkey;
	return (struct ibv_qp_init_attr){
		.send_cq = session->cq,
		.recv_cq = session->cq,
		.cap = { DEPTH, DEPTH, 1, 1, 0 },
		.qp_type = IBV_QPT_RC,
		.sq_sig_all = 1,
	};
}

/* The QP must have gone. */
void session_close(struct session *session)
{
	if (!session->pd)
		return;
	MUST(!ibv_destroy_cq(session->cq));
	MUST(!ibv_destroy_comp_channel(session->channel));
	MUST(!ibv_dereg_mr(session->mr));
	MUST(!ibv_dealloc_pd(session->pd));
	MUST(!munmap(session->buffers, sizeof(struct buffers)));
}

void session_expect(struct session *session)
{
	struct ibv_sge sge = { (uintptr_t)session->buffers->inbox, LONGEST_MESSAGE, session->mr->lkey };
	struct ibv_recv_wr request = { .sg_list = &sge, .num_sge = 1 }, *bad;

	MUST(!ibv_post_recv(session->qp, &request, &bad));
}

/* A write or a read is between the same buffers of both sides. */
static void post(struct session *session, enum ibv_wr_opcode opcode, uint8_t *local, uint32_t len)
{
	struct ibv_sge sge = { (uintptr_t)local, len, session->mr->lkey };
	struct ibv_send_wr request = { .sg_list = &sge, .num_sge = 1, .opcode = opcode }, *bad;

	request.wr.rdma.remote_addr = session->peer.address + (sge.addr - session->own.address);
	request.wr.rdma.rkey = session->peer.rkey;
	MUST(!ibv_post_send(session->qp, &request, &bad));
}

static void await_any(struct pollfd *descriptors, int count, const char *what)
{
	for (int tick = 0; poll(descriptors, count, TICK_MS) < 1; tick++)
		if (tick == PATIENCE_TICKS)
			fail("stuck waiting for %s", what);
}

void await_readable(int descriptor, const char *what)
{
	await_any(&(struct pollfd){ .fd = descriptor, .events = POLLIN }, 1, what);
}

/* Whether there is a completion before the peer goes. */
static bool next_completion(struct session *session, struct ibv_wc *completion)
{
	struct pollfd waits[] = { { session->channel->fd, POLLIN, 0 }, { session->lifeline, POLLIN, 0 } };
	int spins = session->own.seed >> 62 ? 0 : SPINS;

	for (bool is_armed = false;;) {
		int found = ibv_poll_cq(session->cq, 1, completion);
		struct ibv_cq *cq;
		void *unused;

		MUST(found >= 0);
		if (found || waits[1].revents)
			return found;
		if (spins-- > 0)
			continue;
		if (!is_armed) {
			MUST(!ibv_req_notify_cq(session->cq, 0));
			is_armed = true;
			continue;
		}
		await_any(waits, 2, "a completion");
		if (waits[0].revents) {
			MUST(!ibv_get_cq_event(session->channel, &cq, &unused));
			ibv_ack_cq_events(cq, 1);
			is_armed = false;
		}
	}
}

/* Whether so many requests succeed. A receive among them must have `received` bytes. */
static bool complete(struct session *session, int count, uint32_t received)
{
	for (struct ibv_wc completion; count > 0 && !session->broken; count--) {
		if (!next_completion(session, &completion))
			session->broken = "the peer has gone";
		else if (completion.status == IBV_WC_RETRY_EXC_ERR ||
			 completion.status == IBV_WC_WR_FLUSH_ERR)
			session->broken = ibv_wc_status_str(completion.status);
		else if (completion.status != IBV_WC_SUCCESS)
			fail("a completion with \"%s\"", ibv_wc_status_str(completion.status));
		else if (completion.opcode == IBV_WC_RECV && completion.byte_len != received)
			fail("a message of %u bytes, not %u", completion.byte_len, received);
	}
	return !session->broken;
}

void session_lead(struct session *session)
{
	struct buffers *buffers = session->buffers;

	if (sabotages("hang-up"))
		return;
	for (int round = 0; round < rounds_of(session); round++) {
		struct bytes write = bytes_of(session, round, WRITE);
		struct bytes request = bytes_of(session, round, REQUEST);
		struct bytes reply = bytes_of(session, round, REPLY);
		struct bytes read = bytes_of(session, round, READ);

		fill(buffers->written, write);
		fill(buffers->outbox, request);
		post(session, IBV_WR_RDMA_WRITE, buffers->written, write.len);
		post(session, IBV_WR_SEND, buffers->outbox, request.len);
		if (!complete(session, 3, reply.len))
			return;
		check(session, buffers->inbox, reply);
		session_expect(session);
		post(session, IBV_WR_RDMA_READ, buffers->read, read.len);
		if (!complete(session, 1, 0))
			return;
		check(session, buffers->read, read);
	}
	/* Half of the QPs are destroyed with requests under way. */
	if (session->own.seed >> 32 & 1) {
		post(session, IBV_WR_RDMA_WRITE, buffers->written, LONGEST_TRANSFER);
		post(session, IBV_WR_RDMA_READ, buffers->read, LONGEST_TRANSFER);
	}
}

void session_follow(struct session *session)
{
	struct buffers *buffers = session->buffers;

	for (int round = 0; round < rounds_of(session); round++) {
		struct bytes request = bytes_of(session, round, REQUEST);
		struct bytes reply = bytes_of(session, round, REPLY);

		/* The request, and the reply before it. */
		if (!complete(session, round ? 2 : 1, request.len))
			return;
		check(session, buffers->written, bytes_of(session, round, WRITE));
		check(session, buffers->inbox, request);
		session_expect(session);
		fill(buffers->read, bytes_of(session, round, READ));
		fill(buffers->outbox, reply);
		post(session, IBV_WR_SEND, buffers->outbox, reply.len);
	}
	await_readable(session->lifeline, "the client to hang up");
}
