//! Attributes between their Rust and their C forms.

use rdma_sys::{
    ibv_ah_attr, ibv_device_attr_ex, ibv_gid, ibv_gid_entry, ibv_global_route, ibv_port_attr,
    ibv_qp_attr, ibv_qp_cap,
};
use verbsim_api::{
    Access, AhAttr, AltPath, AtomicCap, DeviceAttr, DeviceCaps, Gid, GidEntry, GidType,
    GlobalRoute, HashFields, Lid, Limits, LinkLayer, MigState, Mtu, OdpCaps, OdpOps, OdpSupport,
    PortAttr, PortState, Psn, QpAttr, QpCaps, QpState, Qpn, RawPacketCaps,
};

use crate::sys::Zeroed;

const PORT_FLAG_GRH_REQUIRED: u8 = 1;

fn count(value: i32) -> u32 {
    value.try_into().unwrap_or(0)
}

pub fn gid_from_c(gid: ibv_gid) -> Gid {
    // SAFETY: both forms of the union are the same 16 plain bytes.
    Gid(unsafe { gid.raw })
}

pub fn device_from_c(extended: &ibv_device_attr_ex, num_comp_vectors: i32) -> DeviceAttr {
    let c = &extended.orig_attr;
    let version: Vec<u8> =
        c.fw_ver.iter().map(|&char| char.to_ne_bytes()[0]).take_while(|&byte| byte != 0).collect();
    let mut attr = DeviceAttr::default();
    attr.fw_ver = String::from_utf8_lossy(&version).into_owned();
    attr.node_guid = u64::from_be(c.node_guid);
    attr.vendor_id = c.vendor_id;
    attr.vendor_part_id = c.vendor_part_id;
    attr.port_count = c.phys_port_cnt;
    attr.caps =
        DeviceCaps::from_bits_retain(extended.device_cap_flags_ex | u64::from(c.device_cap_flags));
    attr.atomic_cap = AtomicCap(c.atomic_cap);
    attr.timestamp_mask = extended.completion_timestamp_mask;
    attr.clock_khz = extended.hca_core_clock;
    attr.odp = odp_from_c(extended);
    attr.raw_packet_caps = RawPacketCaps::from_bits_retain(extended.raw_packet_caps);
    attr.hash_fields = HashFields::from_bits_retain(extended.rss_caps.rx_hash_fields_mask);
    attr.limits = limits_from_c(extended, num_comp_vectors);
    attr
}

fn odp_from_c(c: &ibv_device_attr_ex) -> OdpCaps {
    let transports = &c.odp_caps.per_transport_caps;
    let mut odp = OdpCaps::default();
    odp.support = OdpSupport::from_bits_retain(c.odp_caps.general_caps);
    odp.rc = OdpOps::from_bits_retain(transports.rc_odp_caps);
    odp.uc = OdpOps::from_bits_retain(transports.uc_odp_caps);
    odp.ud = OdpOps::from_bits_retain(transports.ud_odp_caps);
    odp.xrc = OdpOps::from_bits_retain(c.xrc_odp_caps);
    odp
}

fn limits_from_c(extended: &ibv_device_attr_ex, num_comp_vectors: i32) -> Limits {
    let c = &extended.orig_attr;
    let mut limits = Limits::default();
    limits.max_mr_size = c.max_mr_size;
    limits.num_comp_vectors = count(num_comp_vectors);
    macro_rules! counts {
        ($($name:ident)*) => { $(limits.$name = count(c.$name);)* };
    }
    counts! {
        max_mr max_pd max_ah max_qp max_qp_wr max_sge max_sge_rd max_qp_rd_atom max_qp_init_rd_atom
        max_cq max_cqe max_srq max_srq_wr max_srq_sge max_mw max_mcast_grp max_mcast_qp_attach
        max_total_mcast_qp_attach
    }
    limits.max_dm_size = extended.max_dm_size;
    limits.max_wq = extended.max_wq_type_rq;
    limits.max_ind_tables = extended.rss_caps.max_rwq_indirection_tables;
    limits.max_ind_table_size = extended.rss_caps.max_rwq_indirection_table_size;
    limits.max_tso = extended.tso_caps.max_tso;
    limits.min_rate_limit = extended.packet_pacing_caps.qp_rate_limit_min;
    limits.max_rate_limit = extended.packet_pacing_caps.qp_rate_limit_max;
    limits
}

pub fn port_from_c(c: &ibv_port_attr) -> PortAttr {
    let mut attr = PortAttr::default();
    attr.state = PortState(c.state);
    attr.link_layer = LinkLayer(c.link_layer);
    attr.max_mtu = Mtu(c.max_mtu);
    attr.active_mtu = Mtu(c.active_mtu);
    attr.max_msg_sz = c.max_msg_sz;
    attr.lid = Lid(c.lid);
    attr.gid_tbl_len = count(c.gid_tbl_len);
    attr.pkey_tbl_len = c.pkey_tbl_len;
    attr.grh_required =
        attr.link_layer == LinkLayer::ETHERNET || c.flags & PORT_FLAG_GRH_REQUIRED != 0;
    attr.bad_pkey_cntr = c.bad_pkey_cntr;
    attr.qkey_viol_cntr = c.qkey_viol_cntr;
    attr
}

pub fn gid_entry_from_c(c: &ibv_gid_entry) -> GidEntry {
    GidEntry::new(c.gid_index, gid_from_c(c.gid), GidType(c.gid_type))
}

pub fn ah_to_c(attr: &AhAttr) -> ibv_ah_attr {
    let grh = attr.grh.unwrap_or_default();
    ibv_ah_attr {
        grh: ibv_global_route {
            dgid: ibv_gid { raw: grh.dgid.0 },
            flow_label: grh.flow_label,
            sgid_index: grh.sgid_index,
            hop_limit: grh.hop_limit,
            traffic_class: grh.traffic_class,
        },
        dlid: attr.dlid.0,
        sl: attr.sl,
        src_path_bits: attr.src_path_bits,
        static_rate: attr.static_rate,
        is_global: attr.grh.is_some().into(),
        port_num: attr.port,
    }
}

pub fn ah_from_c(c: &ibv_ah_attr) -> AhAttr {
    let mut grh = GlobalRoute::new(gid_from_c(c.grh.dgid), c.grh.sgid_index);
    grh.flow_label = c.grh.flow_label;
    grh.hop_limit = c.grh.hop_limit;
    grh.traffic_class = c.grh.traffic_class;
    let mut attr = AhAttr::new(c.port_num, Lid(c.dlid), (c.is_global != 0).then_some(grh));
    attr.sl = c.sl;
    attr.src_path_bits = c.src_path_bits;
    attr.static_rate = c.static_rate;
    attr
}

pub fn caps_to_c(caps: QpCaps) -> ibv_qp_cap {
    let QpCaps { max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data } = caps;
    ibv_qp_cap { max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data }
}

pub fn caps_from_c(c: ibv_qp_cap) -> QpCaps {
    let ibv_qp_cap { max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data } = c;
    QpCaps { max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data }
}

/// Copies the attributes whose name and type are the same in both forms.
macro_rules! copy_plain_attrs {
    ($from:ident => $to:ident) => {
        copy_plain_attrs!($from => $to: qkey pkey_index max_rd_atomic max_dest_rd_atomic
            min_rnr_timer timeout retry_cnt rnr_retry rate_limit)
    };
    ($from:ident => $to:ident: $($name:ident)*) => {{ $($to.$name = $from.$name;)* }};
}

pub fn qp_attr_to_c(attr: &QpAttr) -> ibv_qp_attr {
    let mut c = ibv_qp_attr::zeroed();
    copy_plain_attrs!(attr => c);
    c.qp_state = attr.state.0;
    c.cur_qp_state = attr.cur_state.0;
    c.path_mtu = attr.path_mtu.0;
    c.path_mig_state = attr.path_mig_state.0;
    c.rq_psn = attr.rq_psn.get();
    c.sq_psn = attr.sq_psn.get();
    c.dest_qp_num = attr.dest_qpn.0;
    c.qp_access_flags = attr.access.bits();
    c.cap = caps_to_c(attr.caps);
    c.ah_attr = ah_to_c(&attr.av);
    c.en_sqd_async_notify = attr.en_sqd_async_notify.into();
    c.port_num = attr.port;
    c.alt_ah_attr = ah_to_c(&attr.alt_path.av);
    c.alt_port_num = attr.alt_path.av.port;
    c.alt_pkey_index = attr.alt_path.pkey_index;
    c.alt_timeout = attr.alt_path.timeout;
    c
}

pub fn qp_attr_from_c(c: &ibv_qp_attr) -> QpAttr {
    let mut attr = QpAttr::new();
    copy_plain_attrs!(c => attr);
    attr.state = QpState(c.qp_state);
    attr.cur_state = QpState(c.cur_qp_state);
    attr.path_mtu = Mtu(c.path_mtu);
    attr.path_mig_state = MigState(c.path_mig_state);
    attr.rq_psn = Psn::new(c.rq_psn);
    attr.sq_psn = Psn::new(c.sq_psn);
    attr.dest_qpn = Qpn(c.dest_qp_num);
    attr.access = Access::from_bits_retain(c.qp_access_flags);
    attr.caps = caps_from_c(c.cap);
    attr.av = ah_from_c(&c.ah_attr);
    attr.en_sqd_async_notify = c.en_sqd_async_notify != 0;
    attr.sq_draining = c.sq_draining != 0;
    attr.port = c.port_num;
    attr.alt_path = AltPath {
        av: ah_from_c(&c.alt_ah_attr),
        pkey_index: c.alt_pkey_index,
        timeout: c.alt_timeout,
    };
    attr
}
