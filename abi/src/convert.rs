//! Address vectors and QP attributes, from C and to C.

use verbsim_api::{
    Access, AhAttr, AltPath, Gid, GlobalRoute, Lid, MigState, Mtu, Psn, QpAttr, QpCaps, QpMask,
    QpState, Qpn,
};

use crate::c::{ibv_ah_attr, ibv_global_route, ibv_qp_attr, ibv_qp_cap};

pub fn ah_attr_from_c(c: &ibv_ah_attr) -> AhAttr {
    let grh = (c.is_global != 0).then(|| {
        let mut route = GlobalRoute::new(Gid(c.grh.dgid.raw), c.grh.sgid_index);
        route.flow_label = c.grh.flow_label;
        route.hop_limit = c.grh.hop_limit;
        route.traffic_class = c.grh.traffic_class;
        route
    });
    let mut attr = AhAttr::new(c.port_num, Lid(c.dlid), grh);
    (attr.sl, attr.src_path_bits, attr.static_rate) = (c.sl, c.src_path_bits, c.static_rate);
    attr
}

pub fn ah_attr_to_c(attr: &AhAttr) -> ibv_ah_attr {
    let route = attr.grh.unwrap_or_default();
    ibv_ah_attr {
        grh: ibv_global_route {
            dgid: route.dgid.into(),
            flow_label: route.flow_label,
            sgid_index: route.sgid_index,
            hop_limit: route.hop_limit,
            traffic_class: route.traffic_class,
        },
        dlid: attr.dlid.0,
        sl: attr.sl,
        src_path_bits: attr.src_path_bits,
        static_rate: attr.static_rate,
        is_global: attr.grh.is_some().into(),
        port_num: attr.port,
    }
}

pub fn caps_from_c(c: ibv_qp_cap) -> QpCaps {
    let ibv_qp_cap { max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data } = c;
    QpCaps { max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data }
}

pub fn caps_to_c(caps: QpCaps) -> ibv_qp_cap {
    let QpCaps { max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data } = caps;
    ibv_qp_cap { max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data }
}

/// Only the fields in `mask`: the caller need not have written the others.
pub fn qp_attr_from_c(c: &ibv_qp_attr, mask: QpMask) -> QpAttr {
    let mut attr = QpAttr::new().with_mask(mask);
    for bit in mask.iter() {
        match bit {
            QpMask::STATE => attr.state = QpState(c.qp_state),
            QpMask::CUR_STATE => attr.cur_state = QpState(c.cur_qp_state),
            QpMask::EN_SQD_ASYNC_NOTIFY => attr.en_sqd_async_notify = c.en_sqd_async_notify != 0,
            QpMask::ACCESS_FLAGS => attr.access = Access::from_bits_retain(c.qp_access_flags),
            QpMask::PKEY_INDEX => attr.pkey_index = c.pkey_index,
            QpMask::PORT => attr.port = c.port_num,
            QpMask::QKEY => attr.qkey = c.qkey,
            QpMask::AV => attr.av = ah_attr_from_c(&c.ah_attr),
            QpMask::PATH_MTU => attr.path_mtu = Mtu(c.path_mtu),
            QpMask::TIMEOUT => attr.timeout = c.timeout,
            QpMask::RETRY_CNT => attr.retry_cnt = c.retry_cnt,
            QpMask::RNR_RETRY => attr.rnr_retry = c.rnr_retry,
            QpMask::RQ_PSN => attr.rq_psn = Psn::new(c.rq_psn),
            QpMask::MAX_QP_RD_ATOMIC => attr.max_rd_atomic = c.max_rd_atomic,
            QpMask::ALT_PATH => attr.alt_path = alt_path_from_c(c),
            QpMask::MIN_RNR_TIMER => attr.min_rnr_timer = c.min_rnr_timer,
            QpMask::SQ_PSN => attr.sq_psn = Psn::new(c.sq_psn),
            QpMask::MAX_DEST_RD_ATOMIC => attr.max_dest_rd_atomic = c.max_dest_rd_atomic,
            QpMask::PATH_MIG_STATE => attr.path_mig_state = MigState(c.path_mig_state),
            QpMask::CAP => attr.caps = caps_from_c(c.cap),
            QpMask::DEST_QPN => attr.dest_qpn = Qpn(c.dest_qp_num),
            QpMask::RATE_LIMIT => attr.rate_limit = c.rate_limit,
            _ => {}
        }
    }
    attr
}

fn alt_path_from_c(c: &ibv_qp_attr) -> AltPath {
    let mut av = ah_attr_from_c(&c.alt_ah_attr);
    // C names the port twice. If the two differ, the kernel refuses it as it does a bad one.
    if av.port != c.alt_port_num {
        av.port = 0;
    }
    AltPath { av, pkey_index: c.alt_pkey_index, timeout: c.alt_timeout }
}

pub fn qp_attr_to_c(attr: &QpAttr) -> ibv_qp_attr {
    ibv_qp_attr {
        qp_state: attr.state.0,
        cur_qp_state: attr.cur_state.0,
        path_mtu: attr.path_mtu.0,
        path_mig_state: attr.path_mig_state.0,
        qkey: attr.qkey,
        rq_psn: attr.rq_psn.get(),
        sq_psn: attr.sq_psn.get(),
        dest_qp_num: attr.dest_qpn.0,
        qp_access_flags: attr.access.bits(),
        cap: caps_to_c(attr.caps),
        ah_attr: ah_attr_to_c(&attr.av),
        alt_ah_attr: ah_attr_to_c(&attr.alt_path.av),
        pkey_index: attr.pkey_index,
        alt_pkey_index: attr.alt_path.pkey_index,
        en_sqd_async_notify: attr.en_sqd_async_notify.into(),
        sq_draining: attr.sq_draining.into(),
        max_rd_atomic: attr.max_rd_atomic,
        max_dest_rd_atomic: attr.max_dest_rd_atomic,
        min_rnr_timer: attr.min_rnr_timer,
        port_num: attr.port,
        timeout: attr.timeout,
        retry_cnt: attr.retry_cnt,
        rnr_retry: attr.rnr_retry,
        alt_port_num: attr.alt_path.av.port,
        alt_timeout: attr.alt_path.timeout,
        rate_limit: attr.rate_limit,
    }
}
