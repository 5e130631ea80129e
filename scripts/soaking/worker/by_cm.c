/* Connections that rdma_cm makes, each with an event channel of its own. */
#include <arpa/inet.h>
#include <string.h>

#include "worker.h"

/* That of the fabric's first port. */
#define ADDRESS "198.19.10.1"
#define FIRST_PORT 7000
#define RESOLVE_MS 10000

static struct sockaddr_in address_of(uint32_t slot)
{
	return (struct sockaddr_in){ AF_INET, htons(FIRST_PORT + slot), { inet_addr(ADDRESS) }, { 0 } };
}

/* Whether the next event is the one that is expected. It may bring the peer's greeting. */
static bool expect(struct session *session, struct rdma_cm_id *id, enum rdma_cm_event_type type,
		   struct greeting *greeting)
{
	struct rdma_cm_event *event;

	await_readable(id->channel->fd, rdma_event_str(type));
	MUST(!rdma_get_cm_event(id->channel, &event));
	if (event->event != type)
		session->broken = rdma_event_str(event->event);
	else if (greeting)
		memcpy(greeting, event->param.conn.private_data, sizeof(*greeting));
	MUST(!rdma_ack_cm_event(event));
	return !session->broken;
}

/* Whether it has a QP. A request that its sender has withdrawn gets none. */
static bool open_end(struct session *session, struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr init = session_open(session, id->verbs);

	if (rdma_create_qp(id, session->pd, &init))
		return false;
	session->qp = id->qp;
	session->lifeline = id->channel->fd;
	session_expect(session);
	return true;
}

static struct rdma_conn_param parameters_of(struct session *session)
{
	return (struct rdma_conn_param){
		.private_data = &session->own,
		.private_data_len = sizeof(session->own),
		.responder_resources = 1,
		.initiator_depth = 1,
		.retry_count = 7,
		.rnr_retry_count = 7,
	};
}

static void close_end(struct session *session, struct rdma_cm_id *id)
{
	struct rdma_event_channel *channel = id->channel;

	/* The other half leave that to the destroy. */
	if (!session->broken && session->own.seed >> 33 & 1)
		rdma_disconnect(id);
	if (id->qp)
		rdma_destroy_qp(id);
	session_close(session);
	MUST(!rdma_destroy_id(id));
	rdma_destroy_event_channel(channel);
}

/* The hub holds them. */
static void leak_ids(void)
{
	static struct rdma_event_channel *channel;
	struct rdma_cm_id *lost;

	MUST(channel || (channel = rdma_create_event_channel()));
	for (int i = 0; i < 32; i++)
		MUST(!rdma_create_id(channel, &lost, NULL, RDMA_PS_TCP));
}

void by_cm_connect(struct session *session)
{
	struct sockaddr_in address = address_of(session->peer.slot);
	struct rdma_event_channel *channel;
	struct rdma_conn_param parameters = parameters_of(session);
	struct rdma_cm_id *id;

	MUST(channel = rdma_create_event_channel());
	MUST(!rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	MUST(!rdma_resolve_addr(id, NULL, (void *)&address, RESOLVE_MS));
	MUST(expect(session, id, RDMA_CM_EVENT_ADDR_RESOLVED, NULL));
	MUST(!rdma_resolve_route(id, RESOLVE_MS));
	MUST(expect(session, id, RDMA_CM_EVENT_ROUTE_RESOLVED, NULL));
	MUST(open_end(session, id));
	MUST(!rdma_connect(id, &parameters));
	if (expect(session, id, RDMA_CM_EVENT_ESTABLISHED, &session->peer))
		session_lead(session);
	close_end(session, id);
	if (sabotages("hub"))
		leak_ids();
}

void *by_cm_listen(void)
{
	struct sockaddr_in address = address_of(own_slot);
	struct rdma_event_channel *channel;
	struct rdma_cm_id *listener;

	MUST(channel = rdma_create_event_channel());
	MUST(!rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP));
	MUST(!rdma_bind_addr(listener, (void *)&address) && !rdma_listen(listener, 64));
	return channel;
}

void *by_cm_serve(void *requests)
{
	for (;;) {
		struct session session = { 0 };
		struct rdma_conn_param parameters = parameters_of(&session);
		struct rdma_event_channel *channel;
		struct rdma_cm_event *event;

		MUST(!rdma_get_cm_event(requests, &event));
		MUST(event->event == RDMA_CM_EVENT_CONNECT_REQUEST);

		struct rdma_cm_id *id = event->id;

		memcpy(&session.peer, event->param.conn.private_data, sizeof(session.peer));
		MUST(!rdma_ack_cm_event(event));
		MUST((channel = rdma_create_event_channel()) && !rdma_migrate_id(id, channel));
		session.own = session.peer;
		session.own.slot = own_slot;
		if (!open_end(&session, id) || rdma_accept(id, &parameters))
			session.broken = "the request cannot be accepted";
		else if (expect(&session, id, RDMA_CM_EVENT_ESTABLISHED, NULL))
			session_follow(&session);
		close_end(&session, id);
		report(&session, "served");
	}
}
