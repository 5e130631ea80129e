/* Connections, lookups and groups, and what ids and events show of them. */
#include "common.h"

static struct rdma_cm_id *listener, *client, *server;

static void approach(int space)
{
	listener = new_listener(space, "0.0.0.0");
	client = routed_id(space, "127.0.0.1", rdma_get_src_port(listener));
}

static void connect_both(void)
{
	OK(rdma_connect(client, NULL));
	give_qp(server = take_request(listener));
	OK(rdma_accept(server, NULL));
	expect(client, RDMA_CM_EVENT_ESTABLISHED);
	expect(server, RDMA_CM_EVENT_ESTABLISHED);
}

static void check_path(struct rdma_cm_id *id, struct rdma_cm_id *peer)
{
	struct rdma_ib_addr *ib = &id->route.addr.addr.ibaddr;
	struct ibv_sa_path_rec *path = id->route.path_rec;
	struct ibv_qp_attr qp = query(id->qp);
	struct ibv_port_attr port;
	union ibv_gid gid;

	OK(ibv_query_port(id->verbs, id->port_num, &port));
	OK(ibv_query_gid(id->verbs, id->port_num, qp.ah_attr.grh.sgid_index, &gid));
	OK(memcmp(&ib->sgid, &gid, 16));
	OK(memcmp(&ib->dgid, &peer->route.addr.addr.ibaddr.sgid, 16));
	CHECK_EQ(ib->pkey, 0xffff);
	CHECK_EQ(id->route.num_paths, 1);
	OK(memcmp(&path->sgid, &ib->sgid, 16) || memcmp(&path->dgid, &ib->dgid, 16));
	CHECK_EQ(ntohs(path->slid), port.lid);
	CHECK_EQ(ntohs(path->dlid), qp.ah_attr.dlid);
	CHECK_EQ(ntohl(path->flow_label), qp.ah_attr.grh.flow_label);
	CHECK_EQ(path->mtu, qp.path_mtu);
	CHECK_EQ(path->packet_life_time, port.link_layer == IBV_LINK_LAYER_ETHERNET ? 16 : 18);
	CHECK_EQ(path->rate, port.lid ? IBV_RATE_200_GBPS : IBV_RATE_100_GBPS);
	CHECK(path->reversible && path->pkey == 0xffff);
	OK(memcmp(rdma_get_peer_addr(id), rdma_get_local_addr(peer), sizeof(struct sockaddr_in)));
	CHECK_EQ(rdma_get_dst_port(id), rdma_get_src_port(peer));
}

static void ids_show_their_device_and_path(void)
{
	int count;
	struct ibv_context **devices = rdma_get_devices(&count);

	CHECK(devices && count == 1 && !devices[1]);
	approach(RDMA_PS_TCP);
	CHECK(!listener->verbs && !listener->pd && rdma_get_src_port(listener));
	listener->context = &count;
	give_qp(client);
	connect_both();
	CHECK(client->verbs == devices[0] && server->verbs == devices[0]);
	CHECK(client->pd && client->pd == server->pd && client->port_num == 1);
	CHECK(server->context == &count && server->channel == listener->channel);
	CHECK(server->ps == RDMA_PS_TCP && server->qp_type == IBV_QPT_RC && !server->event);
	check_path(client, server);
	check_path(server, client);
	rdma_free_devices(devices);
}

static void events_carry_the_peers_parameters(void)
{
	struct rdma_conn_param asked = { "ask", 4, 3, 2, 1, 5, 6 }, answer = { "yes", 4, 1, 3 }, *got;
	struct rdma_cm_event *event;

	approach(RDMA_PS_TCP);
	FAILS(rdma_connect(client, NULL), EINVAL);
	give_qp(client);
	FAILS(rdma_connect(client, &(struct rdma_conn_param){ .initiator_depth = 254 }), EINVAL);
	OK(rdma_connect(client, &asked));
	event = take(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST);
	server = event->id;
	got = &event->param.conn;
	CHECK(event->listen_id == listener && server != listener);
	CHECK(got->private_data_len == 56 && !strcmp(got->private_data, "ask"));
	CHECK(got->responder_resources == 2 && got->initiator_depth == 3 && got->flow_control == 1);
	CHECK(got->retry_count == 5 && got->rnr_retry_count == 6 && !got->srq);
	CHECK_EQ(got->qp_num, client->qp->qp_num);
	OK(rdma_ack_cm_event(event));

	FAILS(rdma_accept(server, NULL), EINVAL);
	give_qp(server);
	OK(rdma_accept(server, &answer));
	got = &take(client->channel, RDMA_CM_EVENT_ESTABLISHED)->param.conn;
	CHECK(got->private_data_len == 196 && !strcmp(got->private_data, "yes"));
	CHECK(got->responder_resources == 3 && got->initiator_depth == 1);
	CHECK_EQ(got->qp_num, server->qp->qp_num);
	event = take(server->channel, RDMA_CM_EVENT_ESTABLISHED);
	CHECK(!event->listen_id && !event->param.conn.private_data);
}

static void a_rejection_fails_the_qp(void)
{
	struct rdma_cm_event *event;

	approach(RDMA_PS_TCP);
	give_qp(client);
	OK(rdma_connect(client, NULL));
	OK(rdma_reject(take_request(listener), "no", 3));
	event = take(client->channel, RDMA_CM_EVENT_REJECTED);
	CHECK(event->status == 28 && event->param.conn.private_data_len == 148);
	OK(strcmp(event->param.conn.private_data, "no"));
	CHECK_EQ(query(client->qp).qp_state, IBV_QPS_ERR);
}

static void qps_and_srqs_get_queues_and_give_them_back(void)
{
	struct ibv_srq_init_attr srq = { .attr = { .max_wr = 3, .max_sge = 1 } };
	struct ibv_qp_init_attr attr = qp_attr(IBV_QPT_RC);
	struct inbox *inbox;

	approach(RDMA_PS_TCP);
	FAILS(rdma_create_qp(listener, NULL, &attr), EINVAL);
	attr.cap.max_send_sge = 1 << 20;
	FAILS(rdma_create_qp(client, NULL, &attr), EINVAL);
	CHECK(!client->qp && !client->send_cq && !client->recv_cq_channel);

	OK(rdma_create_srq(client, NULL, &srq));
	CHECK(client->srq->pd == client->pd && srq.attr.max_wr >= 3);
	attr = qp_attr(IBV_QPT_RC);
	OK(rdma_create_qp(client, NULL, &attr));
	FAILS(rdma_create_qp(client, NULL, &attr), EINVAL);
	CHECK(attr.send_cq == client->send_cq && attr.recv_cq == client->recv_cq);
	CHECK(client->qp->srq == client->srq && client->send_cq != client->recv_cq);
	CHECK_EQ(client->qp->state, IBV_QPS_INIT);
	inbox = post_inbox(client);
	connect_both();
	greet(server, NULL);
	expect_greeting(client, inbox);

	OK(rdma_disconnect(client));
	CHECK_EQ(query(client->qp).qp_state, IBV_QPS_ERR);
	expect(server, RDMA_CM_EVENT_DISCONNECTED);
	OK(rdma_disconnect(server));
	expect(client, RDMA_CM_EVENT_DISCONNECTED);
	int fd = client->send_cq_channel->fd;
	rdma_destroy_qp(client);
	rdma_destroy_srq(client);
	CHECK(!client->qp && !client->srq && !client->send_cq && !client->recv_cq);
	FAILS(fcntl(fd, F_GETFD), EBADF);
	OK(rdma_destroy_id(client));
}

static struct ibv_qp *own_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr attr = qp_attr(IBV_QPT_RC);
	struct ibv_qp *qp;

	attr.send_cq = attr.recv_cq = ibv_create_cq(id->verbs, 8, NULL, NULL, 0);
	CHECK(qp = ibv_create_qp(id->pd, &attr));
	return qp;
}

static void move_qp(struct rdma_cm_id *id, struct ibv_qp *qp, int first, int last)
{
	for (int state = first, mask; state <= last; state++) {
		struct ibv_qp_attr attr = { .qp_state = state };

		OK(rdma_init_qp_attr(id, &attr, &mask));
		OK(ibv_modify_qp(qp, &attr, mask));
	}
}

static void a_program_drives_its_own_qps(void)
{
	struct ibv_ece ece = { 1, 1, 1 };
	struct ibv_qp *near, *far;

	approach(RDMA_PS_TCP);
	near = own_qp(client);
	OK(rdma_connect(client, &(struct rdma_conn_param){ .qp_num = near->qp_num }));
	far = own_qp(server = take_request(listener));
	OK(rdma_get_remote_ece(server, &ece));
	CHECK(!ece.vendor_id && !ece.options && !ece.comp_mask);
	move_qp(server, far, IBV_QPS_INIT, IBV_QPS_RTS);
	OK(rdma_accept(server, &(struct rdma_conn_param){ .qp_num = far->qp_num }));
	expect(client, RDMA_CM_EVENT_CONNECT_RESPONSE);
	move_qp(client, near, IBV_QPS_INIT, IBV_QPS_RTS);
	CHECK_EQ(query(near).dest_qp_num, far->qp_num);
	OK(rdma_notify(server, IBV_EVENT_COMM_EST));
	expect(server, RDMA_CM_EVENT_ESTABLISHED);
	FAILS(rdma_notify(server, IBV_EVENT_COMM_EST), EISCONN);
	OK(rdma_establish(client));
}

static void an_id_drives_the_qp_that_its_field_names(void)
{
	struct ibv_qp *qp;

	approach(RDMA_PS_TCP);
	qp = client->qp = own_qp(client);
	connect_both();
	CHECK_EQ(query(qp).qp_state, IBV_QPS_RTS);
	client->qp = NULL;
	OK(rdma_disconnect(client));
	CHECK_EQ(query(qp).qp_state, IBV_QPS_RTS);

	/* The field dangles. With librdmacm that usually ends in the kernel's refusal. */
	OK(ibv_destroy_qp(server->qp));
	FAILS(rdma_disconnect(server), EINVAL);
	OK(rdma_destroy_id(server));
}

static void a_lookup_finds_a_ud_qp(void)
{
	struct rdma_cm_event *event;
	struct inbox *inbox;

	approach(RDMA_PS_UDP);
	give_qp(client);
	CHECK_EQ(client->qp->state, IBV_QPS_RTS);
	OK(rdma_connect(client, &(struct rdma_conn_param){ "ask", 4 }));
	event = take(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST);
	CHECK(event->param.ud.private_data_len == 180 && !strcmp(event->param.ud.private_data, "ask"));
	give_qp(server = event->id);
	inbox = post_inbox(server);
	OK(rdma_accept(server, NULL));
	event = take(client->channel, RDMA_CM_EVENT_ESTABLISHED);
	CHECK(event->param.ud.qp_num == server->qp->qp_num && event->param.ud.qkey == RDMA_UDP_QKEY);
	greet(client, &event->param.ud);
	expect_greeting(server, inbox);
}

static int leave(void *id)
{
	return rdma_leave_multicast(id, address("239.1.2.3", 0));
}

static void only_full_members_are_attached(void)
{
	struct rdma_cm_id *member = resolved_id(RDMA_PS_UDP), *sender = resolved_id(RDMA_PS_UDP);
	struct rdma_cm_join_mc_attr_ex send_only = { 1, RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER,
						     address("239.1.2.3", 0) };
	struct rdma_cm_event *joined, *sending;
	struct inbox *inbox;
	struct call *call;

	give_qp(member);
	give_qp(sender);
	inbox = post_inbox(member);
	FAILS(rdma_join_multicast_ex(sender, &send_only, NULL), EINVAL);
	send_only.comp_mask = 7;
	FAILS(rdma_join_multicast_ex(sender, &send_only, NULL), EOPNOTSUPP);
	send_only.comp_mask = 3;
	OK(rdma_join_multicast_ex(sender, &send_only, NULL));
	OK(rdma_join_multicast(member, send_only.addr, &inbox));
	sending = take(sender->channel, RDMA_CM_EVENT_MULTICAST_JOIN);
	joined = take(member->channel, RDMA_CM_EVENT_MULTICAST_JOIN);
	CHECK(joined->param.ud.private_data == &inbox && joined->param.ud.qp_num == 0xffffff);
	greet(sender, &sending->param.ud);
	expect_greeting(member, inbox);
	CHECK_EQ(ibv_destroy_qp(member->qp), EBUSY);
	OK(ibv_destroy_qp(sender->qp));

	call = start_blocking(leave, member);
	OK(rdma_ack_cm_event(joined));
	OK(finish(call));
	FAILS(leave(member), EADDRNOTAVAIL);
	OK(ibv_destroy_qp(member->qp));
}

int main(int argc, char **argv)
{
	return RUN_CASE(argc, argv,
			CASE(ids_show_their_device_and_path),
			CASE(events_carry_the_peers_parameters),
			CASE(a_rejection_fails_the_qp),
			CASE(qps_and_srqs_get_queues_and_give_them_back),
			CASE(a_program_drives_its_own_qps),
			CASE(an_id_drives_the_qp_that_its_field_names),
			CASE(a_lookup_finds_a_ud_qp),
			CASE(only_full_members_are_attached));
}
