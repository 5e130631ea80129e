/* The public fields of objects, queries, older programs' structs, fork, and refusals. */
#include <dirent.h>
#include <stddef.h>
#include <sys/wait.h>

#include "common.h"

#define GUARD 0xa5

/* Exported, and in no installed header. */
const char *ibv_get_sysfs_path(void);
int ibv_read_sysfs_file(const char *directory, const char *file, char *text, size_t room);

static void devices_keep_their_addresses_and_have_their_names(void)
{
	int count;
	struct ibv_device **list = MUST(ibv_get_device_list(&count)), *second = list[1];
	struct ibv_device_attr attr;
	struct ibv_context *context;

	CHECK(count == 2 && !list[2]);
	ibv_free_device_list(list);
	context = open_device(1);
	CHECK(context->device == second);
	CHECK_STR(ibv_get_device_name(second), "sim1");
	CHECK_STR(second->dev_name, "uverbs1");
	CHECK_STR(second->dev_path, "/sys/class/infiniband_verbs/uverbs1");
	CHECK_STR(second->ibdev_path, "/sys/class/infiniband/sim1");
	CHECK_EQ(ibv_get_device_index(second), 1);
	CHECK_EQ(ibv_query_device(context, &attr), 0);
	CHECK(attr.node_guid == ibv_get_device_guid(second));
	CHECK(attr.node_guid != ibv_get_device_guid(open_device(0)->device));
	CHECK_EQ(second->node_type, attr.vendor_id == 0x1d0f ? IBV_NODE_UNSPECIFIED : IBV_NODE_CA);
	CHECK(attr.page_size_cap & 4096);
	CHECK(fcntl(context->cmd_fd, F_GETFD) == FD_CLOEXEC && context->num_comp_vectors > 0);
}

static void the_queries_of_a_port_agree(void)
{
	struct ibv_context *context = open_device(0);
	struct ibv_gid_entry table[64], entry;
	ssize_t count = ibv_query_gid_table(context, table, 64, 0), filled = 0;
	struct ibv_port_attr port;
	union ibv_gid gid, zeros = {};
	__be16 pkey;

	CHECK_EQ(ibv_query_port(context, 1, &port), 0);
	CHECK(port.state == IBV_PORT_ACTIVE && port.phys_state == 5);
	CHECK(port.active_width && port.active_speed);
	CHECK_EQ(port.lid && port.sm_lid, port.link_layer == IBV_LINK_LAYER_INFINIBAND);
	for (int i = 0; i < port.gid_tbl_len; i++) {
		int error = ibv_query_gid_ex(context, 1, i, &entry, 0);

		CHECK_EQ(ibv_query_gid(context, 1, i, &gid), 0);
		CHECK_EQ(error, memcmp(&gid, &zeros, sizeof(gid)) ? 0 : ENODATA);
		if (!error)
			CHECK(!memcmp(&entry, &table[filled++], sizeof(entry)) && !memcmp(&gid, &entry.gid, 16));
	}
	CHECK(count > 0 && filled == count);
	CHECK_EQ(ibv_query_gid_table(context, table, count - 1, 0), -EINVAL);
	CHECK_EQ(ibv_query_gid(context, 1, port.gid_tbl_len, &gid), -1);
	CHECK_EQ(ibv_query_gid(context, 1, -1, &gid), -1);
	CHECK_EQ(ibv_query_gid_ex(context, 257, 0, &entry, 0), EINVAL);
	CHECK_EQ(ibv_query_port(context, 2, &port), EINVAL);
	CHECK(!ibv_query_pkey(context, 1, 0, &pkey) && pkey == 0xffff);
	CHECK_EQ(ibv_get_pkey_index(context, 1, pkey), 0);
	CHECK_EQ(ibv_get_pkey_index(context, 1, 0x1234), -1);
}

static void nothing_is_written_past_a_struct(void)
{
	struct ibv_context *context = open_device(0);
	struct verbs_context *calls = MUST(verbs_get_ctx(context));
	size_t old_port = offsetof(struct ibv_port_attr, port_cap_flags2);
	size_t old_device = offsetof(struct ibv_device_attr_ex, tso_caps);
	union { struct ibv_port_attr port; struct ibv_device_attr_ex device; uint8_t bytes[1024]; } to;

	for (int way = 0; way < 3; way++) {
		memset(&to, GUARD, sizeof(to));
		CHECK_EQ(way == 0 ? (ibv_query_port)(context, 1, (void *)&to) :
			 way == 1 ? context->ops._compat_query_port(context, 1, (void *)&to) :
				    calls->query_port(context, 1, &to.port, old_port), 0);
		CHECK(to.port.link_layer == IBV_LINK_LAYER_ETHERNET && to.bytes[old_port] == GUARD);
	}
	memset(&to, GUARD, sizeof(to));
	CHECK_EQ(calls->query_device_ex(context, NULL, &to.device, old_device), 0);
	CHECK(to.device.hca_core_clock == 1000000 && to.bytes[old_device] == GUARD);
	/* What only a later version has is zero. */
	CHECK_EQ(calls->query_device_ex(context, NULL, &to.device, 1000), 0);
	CHECK(to.bytes[999] == 0 && to.bytes[1000] == GUARD);
	CHECK_EQ(calls->query_device_ex(context, NULL, &to.device, 8), EINVAL);
}

static void public_fields_follow_their_objects(void)
{
	struct side s = open_side(0);
	struct ibv_qp_init_attr_ex init = qp_init(&s, IBV_QPT_RC);
	struct ibv_qp_init_attr created;
	struct ibv_qp_attr attr;
	struct ibv_qp *qp;

	CHECK(s.mr->pd == s.pd && s.mr->addr == s.memory && s.mr->length == 4096);
	CHECK(s.cq->channel == s.channel && s.cq->cqe == 8191);
	CHECK(!ibv_resize_cq(s.cq, 100) && s.cq->cqe == 127);
	init.qp_context = &s;
	init.cap.max_send_wr = 5;
	qp = MUST(ibv_create_qp_ex(s.context, &init));
	CHECK_EQ(init.cap.max_send_wr, 8);
	CHECK(qp->state == IBV_QPS_RESET && qp->pd == s.pd && qp->qp_context == &s);
	CHECK(!ibv_qp_to_qp_ex(qp));
	connect_qp(qp, qp);

	/* A failure shows in `state` only once it has been queried. */
	struct ibv_sge sge = { 8, 8, 0 };
	struct ibv_send_wr wr = { .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND }, *bad;
	CHECK_EQ(ibv_post_send(qp, &wr, &bad), 0);
	CHECK_EQ(next_completion(s.cq).status, IBV_WC_LOC_PROT_ERR);
	CHECK_EQ(qp->state, IBV_QPS_RTS);
	CHECK_EQ(ibv_query_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV, &created), 0);
	CHECK(qp->state == IBV_QPS_ERR && attr.cur_qp_state == IBV_QPS_ERR);
	CHECK(attr.ah_attr.grh.hop_limit == 9 && attr.dest_qp_num == qp->qp_num);
	CHECK(created.send_cq == s.cq && created.sq_sig_all && created.cap.max_send_wr == 8);
}

static void a_wrong_handle_or_context_is_refused(void)
{
	struct side s = open_side(0), other = open_side(0);
	struct ibv_qp_init_attr_ex init = qp_init(&s, IBV_QPT_RC);
	struct ibv_pd *pd = MUST(ibv_alloc_pd(s.context));
	struct ibv_cq made_up = { .context = s.context, .handle = -1 };
	uint32_t handle = pd->handle;

	init.recv_cq = other.cq;
	CHECK_FAILS(ibv_create_qp_ex(s.context, &init), NULL, EINVAL);
	CHECK_FAILS(ibv_create_cq(s.context, 1, NULL, other.channel, 0), NULL, EINVAL);
	CHECK_EQ(ibv_destroy_cq(&made_up), ENOENT);
	pd->handle = -1;
	CHECK_FAILS(ibv_reg_mr(pd, s.memory, 8, 0), NULL, EINVAL);
	CHECK_EQ(ibv_dealloc_pd(pd), ENOENT);
	pd->handle = handle;
	CHECK_EQ(ibv_dealloc_pd(pd), 0);
	CHECK_EQ(MUST(ibv_alloc_pd(s.context))->handle, handle);
	CHECK_EQ(ibv_dealloc_pd(s.pd), EBUSY);
	CHECK_FAILS(ibv_alloc_pd(NULL), NULL, EINVAL);
	CHECK_FAILS(ibv_create_qp(s.pd, NULL), NULL, EINVAL);
	CHECK_FAILS(ibv_create_cq(s.context, -1, NULL, NULL, 0), NULL, EINVAL);
}

static void a_parent_domain_is_busy_with_its_cq(void)
{
	struct side s = open_side(0);
	struct ibv_td *td = MUST(ibv_alloc_td(s.context, &(struct ibv_td_init_attr){}));
	struct ibv_parent_domain_init_attr attr = { .pd = s.pd, .td = td };
	struct ibv_pd *parent = MUST(ibv_alloc_parent_domain(s.context, &attr));
	struct ibv_cq_init_attr_ex init = { 1, .comp_mask = IBV_CQ_INIT_ATTR_MASK_PD, .parent_domain = s.pd };
	struct ibv_cq_ex *cq;

	CHECK_EQ(parent->handle, s.pd->handle);
	CHECK_FAILS(ibv_create_cq_ex(s.context, &init), NULL, EINVAL);
	init.parent_domain = parent;
	cq = MUST(ibv_create_cq_ex(s.context, &init));
	CHECK_EQ(ibv_dealloc_pd(parent), EBUSY);
	CHECK_EQ(ibv_destroy_cq(ibv_cq_ex_to_cq(cq)), 0);
	CHECK_EQ(ibv_dealloc_td(td), EBUSY);
	CHECK(!ibv_dealloc_pd(parent) && !ibv_dealloc_td(td));
}

static void what_is_not_modelled_is_refused(void)
{
	struct side s = open_side(0);
	struct ibv_qp *qp = looped_qp(&s, 0);
	struct ibv_cq_init_attr_ex cq = { 1, .wc_flags = IBV_WC_EX_WITH_TM_INFO };
	struct ibv_srq_init_attr_ex srq = {
		.attr = { 1, 1 }, .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD,
		.srq_type = IBV_SRQT_TM, .pd = s.pd,
	};
	struct ibv_qp_init_attr_ex driver = qp_init(&s, IBV_QPT_DRIVER + 0x100);
	struct ibv_device_attr_ex attr;

	CHECK_FAILS(ibv_create_cq_ex(s.context, &cq), NULL, EOPNOTSUPP);
	cq = (struct ibv_cq_init_attr_ex){ 1, .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS,
					   .flags = IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN };
	CHECK_FAILS(ibv_create_cq_ex(s.context, &cq), NULL, EOPNOTSUPP);
	CHECK_FAILS(ibv_create_srq_ex(s.context, &srq), NULL, EOPNOTSUPP);
	CHECK_FAILS(ibv_create_qp_ex(s.context, &driver), NULL, EOPNOTSUPP);
	CHECK_FAILS(ibv_import_device(dup(s.context->cmd_fd)), NULL, EOPNOTSUPP);
	CHECK_FAILS(ibv_import_pd(s.context, s.pd->handle), NULL, EOPNOTSUPP);
	CHECK_EQ(ibv_modify_cq(s.cq, &(struct ibv_modify_cq_attr){}), EOPNOTSUPP);
	CHECK_EQ(ibv_query_ece(qp, &(struct ibv_ece){}), EOPNOTSUPP);
	CHECK_EQ(ibv_query_device_ex(s.context, NULL, &attr), 0);
	CHECK(!attr.tm_caps.max_num_tags && !attr.cq_mod_caps.max_cq_count);
}

static int open_files(void)
{
	DIR *directory = MUST(opendir("/proc/self/fd"));
	int count = 0;

	while (readdir(directory))
		count++;
	closedir(directory);
	return count;
}

static void closing_gives_everything_back(void)
{
	int before = 0;

	/* More rounds than efa has protection domains. */
	for (int round = 0; round < 300; round++) {
		struct side s = open_side(0);

		CHECK_EQ(ibv_destroy_cq(s.cq), 0);
		CHECK_EQ(ibv_destroy_comp_channel(s.channel), 0);
		CHECK_EQ(ibv_close_device(s.context), 0);
		CHECK_FAILS(ibv_reg_mr(s.pd, s.memory, 8, 0), NULL, EBADF);
		CHECK_EQ(ibv_dereg_mr(s.mr), 0);
		before = before ?: open_files();
	}
	CHECK_EQ(open_files(), before);
}

static void a_child_leaves_its_parents_objects_alone(void)
{
	struct ibv_device **list = MUST(ibv_get_device_list(NULL));
	struct side s = open_side(0);
	struct ibv_qp *qp = looped_qp(&s, IBV_QP_EX_WITH_RDMA_WRITE);
	struct ibv_send_wr wr = {}, *bad = NULL;
	struct ibv_cq *cq;
	struct ibv_wc wc;
	void *cq_context;
	int status;

	CHECK(!ibv_fork_init() && ibv_is_fork_initialized() == IBV_FORK_UNNEEDED);
	CHECK_EQ(ibv_req_notify_cq(s.cq, 0), 0);
	post_empty_write(qp);
	CHECK(is_readable(s.channel->fd, -1));
	if (!fork()) {
		CHECK_FAILS(ibv_reg_mr(s.pd, s.memory, 8, 0), NULL, EACCES);
		CHECK(ibv_post_send(qp, &wr, &bad) == EACCES && bad == &wr);
		ibv_wr_start(ibv_qp_to_qp_ex(qp));
		CHECK_EQ(ibv_wr_complete(ibv_qp_to_qp_ex(qp)), EACCES);
		CHECK(ibv_poll_cq(s.cq, 1, &wc) < 0);
		CHECK_FAILS(ibv_get_cq_event(s.channel, &cq, &cq_context), -1, EACCES);
		CHECK(!ibv_destroy_qp(qp) && !ibv_destroy_cq(s.cq) && !ibv_dereg_mr(s.mr));
		CHECK(!ibv_destroy_comp_channel(s.channel) && !ibv_close_device(s.context));
		MUST(ibv_alloc_pd(MUST(ibv_open_device(list[0]))));
		s = open_side(0);
		post_empty_write(looped_qp(&s, 0));
		next_success(s.cq);
		exit(0);
	}
	CHECK(wait(&status) > 0 && status == 0);
	CHECK(is_readable(s.channel->fd, 0));
	post_empty_write(qp);
	next_success(s.cq);
	next_success(s.cq);
}

/* Runs traffic on new objects in a child, which does the same in a child of its own. */
static void use_in_descendants(struct side *parents, int generations)
{
	struct ibv_context *context = parents->context;
	struct side s = { .context = context, .memory = parents->memory };
	int status;

	if (fork()) {
		CHECK(wait(&status) > 0 && status == 0);
		return;
	}
	s.pd = MUST(ibv_alloc_pd(context));
	s.cq = MUST(ibv_create_cq(context, 1, NULL, NULL, 0));
	CHECK(s.pd->context == context && !ibv_query_port(context, 1, &(struct ibv_port_attr){}));
	CHECK_FAILS(ibv_reg_mr(parents->pd, s.memory, 8, 0), NULL, EACCES);
	CHECK_EQ(ibv_dealloc_pd(parents->pd), 0);
	CHECK_FAILS(ibv_get_async_event(context, &(struct ibv_async_event){}), -1, EAGAIN);
	if (generations > 1)
		use_in_descendants(&s, generations - 1);

	struct ibv_qp *qp = looped_qp(&s, 0);

	CHECK_EQ(ibv_dealloc_pd(s.pd), EBUSY);
	post_empty_write(qp);
	next_success(s.cq);
	/* The CQ overruns. */
	post_empty_write(qp);
	post_empty_write(qp);
	CHECK(is_readable(context->async_fd, -1));
	CHECK_EQ(ibv_close_device(context), 0);
	CHECK_EQ(ibv_destroy_cq(parents->cq), 0);
	exit(0);
}

static void a_child_makes_its_own_objects_on_an_inherited_context(void)
{
	struct side s = open_side(0);

	CHECK_EQ(fcntl(s.context->async_fd, F_SETFL, O_NONBLOCK), 0);
	use_in_descendants(&s, 2);
	CHECK(!is_readable(s.context->async_fd, 0));
	post_empty_write(looped_qp(&s, 0));
	next_success(s.cq);
}

static void a_sysfs_file_is_read_without_its_newline(void)
{
	char text[8];

	CHECK_STR(ibv_get_sysfs_path(), "/sys");
	CHECK_EQ(ibv_read_sysfs_file("/proc/sys/kernel", "ostype", text, sizeof(text)), 5);
	CHECK_STR(text, "Linux");
	CHECK_EQ(ibv_read_sysfs_file("/proc/sys/kernel", "ostype", text, 5), -1);
	CHECK_FAILS(ibv_read_sysfs_file("/proc", "no such file", text, sizeof(text)), -1, ENOENT);
}

int main(int argc, char **argv)
{
	return RUN_CASE(argc, argv,
		CASE(devices_keep_their_addresses_and_have_their_names),
		CASE(the_queries_of_a_port_agree),
		CASE(nothing_is_written_past_a_struct),
		CASE(public_fields_follow_their_objects),
		CASE(a_wrong_handle_or_context_is_refused),
		CASE(a_parent_domain_is_busy_with_its_cq),
		CASE(what_is_not_modelled_is_refused),
		CASE(closing_gives_everything_back),
		CASE(a_child_leaves_its_parents_objects_alone),
		CASE(a_child_makes_its_own_objects_on_an_inherited_context),
		CASE(a_sysfs_file_is_read_without_its_newline));
}
