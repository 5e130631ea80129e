//! Copying between the kernel's structs and the library's.

use verbsim_api::Gid;

use crate::c::{
    ib_user_path_rec, ib_uverbs_ah_attr, ib_uverbs_qp_attr, ibv_ah_attr, ibv_qp_attr,
    ibv_sa_path_rec,
};

/// Copies the fields that have the same name on both sides.
macro_rules! copy {
    ($to:expr, $from:expr; $($field:ident)*) => {
        $($to.$field = $from.$field as _;)*
    };
}

macro_rules! copy_path {
    ($to:expr, $from:expr) => {
        copy!($to, $from; dlid slid raw_traffic flow_label hop_limit traffic_class reversible
            numb_path pkey sl mtu_selector mtu rate_selector rate packet_life_time_selector
            packet_life_time preference)
    };
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_copy_ah_attr_from_kern(
    to: Option<&mut ibv_ah_attr>,
    from: Option<&ib_uverbs_ah_attr>,
) {
    let Some((to, from)) = to.zip(from) else { return };
    to.grh.dgid = Gid(from.grh.dgid).into();
    copy!(to.grh, from.grh; flow_label sgid_index hop_limit traffic_class);
    copy!(to, from; dlid sl src_path_bits static_rate is_global port_num);
}

/// As in libibverbs, `qp_state` is left for the caller to set.
#[unsafe(no_mangle)]
pub extern "C" fn ibv_copy_qp_attr_from_kern(
    to: Option<&mut ibv_qp_attr>,
    from: Option<&ib_uverbs_qp_attr>,
) {
    let Some((to, from)) = to.zip(from) else { return };
    ibv_copy_ah_attr_from_kern(Some(&mut to.ah_attr), Some(&from.ah_attr));
    ibv_copy_ah_attr_from_kern(Some(&mut to.alt_ah_attr), Some(&from.alt_ah_attr));
    copy!(to.cap, from; max_send_wr max_recv_wr max_send_sge max_recv_sge max_inline_data);
    copy!(to, from; cur_qp_state path_mtu path_mig_state qkey rq_psn sq_psn dest_qp_num
        qp_access_flags pkey_index alt_pkey_index en_sqd_async_notify sq_draining max_rd_atomic
        max_dest_rd_atomic min_rnr_timer port_num timeout retry_cnt rnr_retry alt_port_num
        alt_timeout);
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_copy_path_rec_from_kern(
    to: Option<&mut ibv_sa_path_rec>,
    from: Option<&ib_user_path_rec>,
) {
    let Some((to, from)) = to.zip(from) else { return };
    (to.dgid, to.sgid) = (Gid(from.dgid).into(), Gid(from.sgid).into());
    copy_path!(to, from);
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_copy_path_rec_to_kern(
    to: Option<&mut ib_user_path_rec>,
    from: Option<&ibv_sa_path_rec>,
) {
    let Some((to, from)) = to.zip(from) else { return };
    (to.dgid, to.sgid) = (from.dgid.raw, from.sgid.raw);
    copy_path!(to, from);
}
