/* Connections whose ends are exchanged over a Unix socket, each on a context of its own. */
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "worker.h"

/* The link-local address, with RoCE v2. */
#define GID_INDEX 1

struct end {
	struct greeting greeting;
	union ibv_gid gid;
	uint32_t qpn, psn;
};

/* In the working directory. */
static struct sockaddr_un address_of(uint32_t slot)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	snprintf(address.sun_path, sizeof(address.sun_path), "slot-%u", slot);
	return address;
}

static struct end open_end(struct session *session)
{
	uint64_t random = session->own.seed + own_slot;
	struct ibv_context *context;
	struct ibv_device **devices;
	struct end end = { .psn = next_random(&random) & 0xffffff };
	int count;

	MUST((devices = ibv_get_device_list(&count)) && count > 0);
	MUST(context = ibv_open_device(devices[next_random(&random) % count]));
	ibv_free_device_list(devices);

	struct ibv_qp_init_attr init = session_open(session, context);
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT,
		.port_num = 1,
		.qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
	};

	MUST(session->qp = ibv_create_qp(session->pd, &init));
	MUST(!ibv_modify_qp(session->qp, &attr,
			    IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	MUST(!ibv_query_gid(context, 1, GID_INDEX, &end.gid));
	session_expect(session);
	end.greeting = session->own;
	end.qpn = session->qp->qp_num;
	return end;
}

static void join(struct session *session, const struct end *own, const struct end *peer)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTR,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = peer->qpn,
		.rq_psn = peer->psn,
		.sq_psn = own->psn,
		.max_dest_rd_atomic = 1,
		.max_rd_atomic = 1,
		.min_rnr_timer = 12,
		.timeout = 14,
		.retry_cnt = 7,
		.rnr_retry = 7,
		.ah_attr = { .is_global = 1, .port_num = 1 },
		.ah_attr.grh = { .dgid = peer->gid, .sgid_index = GID_INDEX, .hop_limit = 1 },
	};

	session->peer = peer->greeting;
	MUST(!ibv_modify_qp(session->qp, &attr,
			    IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
				    IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	MUST(!ibv_modify_qp(session->qp, &attr,
			    IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
				    IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC));
}

static void close_end(struct session *session)
{
	struct ibv_context *context = session->qp->context;

	close(session->lifeline);
	MUST(!ibv_destroy_qp(session->qp));
	session_close(session);
	MUST(!ibv_close_device(context));
}

static bool tell(int socket, const struct end *end)
{
	return send(socket, end, sizeof(*end), MSG_NOSIGNAL) == sizeof(*end);
}

static bool hear(int socket, struct end *end)
{
	await_readable(socket, "the peer's end");
	return recv(socket, end, sizeof(*end), 0) == sizeof(*end);
}

void by_hand_connect(struct session *session)
{
	struct sockaddr_un address = address_of(session->peer.slot);
	struct end own = open_end(session), peer;
	int line = session->lifeline = socket(AF_UNIX, SOCK_SEQPACKET, 0);

	MUST(line >= 0);
	if (!connect(line, (void *)&address, sizeof(address)) && tell(line, &own) && hear(line, &peer)) {
		join(session, &own, &peer);
		session_lead(session);
	} else {
		session->broken = "no answer";
	}
	close_end(session);
}

void *by_hand_listen(void)
{
	struct sockaddr_un address = address_of(own_slot);
	int listener = socket(AF_UNIX, SOCK_SEQPACKET, 0);

	unlink(address.sun_path);
	MUST(!bind(listener, (void *)&address, sizeof(address)) && !listen(listener, SOMAXCONN));
	return (void *)(intptr_t)listener;
}

void *by_hand_serve(void *listener)
{
	for (;;) {
		struct session session = { .lifeline = accept((intptr_t)listener, NULL, NULL) };
		struct end own, peer;

		MUST(session.lifeline >= 0);
		if (!hear(session.lifeline, &peer)) {
			close(session.lifeline);
			continue;
		}
		session.own = peer.greeting;
		session.own.slot = own_slot;
		own = open_end(&session);
		join(&session, &own, &peer);
		if (tell(session.lifeline, &own))
			session_follow(&session);
		else
			session.broken = "the client has gone";
		close_end(&session);
		report(&session, "served");
	}
}
