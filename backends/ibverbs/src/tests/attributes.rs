//! Attributes between their two forms.

use super::*;
use crate::convert;

#[test]
fn qp_attributes_survive_the_trip_to_c_and_back() {
    let mut route = GlobalRoute::new(Gid([9; 16]), 3);
    (route.flow_label, route.traffic_class) = (0xabcde, 0x6a);
    let mut av = AhAttr::new(2, Lid(0x1234), Some(route));
    (av.sl, av.src_path_bits, av.static_rate) = (5, 6, 7);
    let attr = QpAttr::new()
        .with_state(QpState::SQD)
        .with_cur_state(QpState::RTS)
        .with_en_sqd_async_notify(true)
        .with_access(Access::FULL)
        .with_pkey_index(1)
        .with_port(2)
        .with_qkey(3)
        .with_av(av)
        .with_path_mtu(Mtu::MTU_2048)
        .with_timeout(5)
        .with_retry_cnt(6)
        .with_rnr_retry(7)
        .with_rq_psn(Psn::new(8))
        .with_max_rd_atomic(9)
        .with_alt_path(AltPath { av: AhAttr::new(1, Lid(10), None), pkey_index: 11, timeout: 12 })
        .with_min_rnr_timer(13)
        .with_sq_psn(Psn::new(14))
        .with_max_dest_rd_atomic(15)
        .with_path_mig_state(MigState::ARMED)
        .with_caps(QpCaps {
            max_send_wr: 1,
            max_recv_wr: 2,
            max_send_sge: 3,
            max_recv_sge: 4,
            max_inline_data: 5,
        })
        .with_dest_qpn(Qpn(16))
        .with_rate_limit(17);
    assert_eq!(attr.mask, QpMask::all());
    let c = convert::qp_attr_to_c(&attr);
    assert_eq!((c.rq_psn, c.sq_psn, c.alt_port_num, c.ah_attr.is_global), (8, 14, 1, 1));
    assert_eq!(convert::qp_attr_from_c(&c).with_mask(attr.mask), attr);
}

#[test]
fn an_extended_call_is_found_only_where_the_context_reaches_it() {
    unsafe extern "C" fn create(
        _: *mut ibv_context,
        _: *mut ibv_cq_init_attr_ex,
    ) -> *mut ibv_cq_ex {
        ptr::null_mut()
    }
    let needed = size_of::<verbs_context>() - mem::offset_of!(verbs_context, create_cq_ex);
    for (marker, size, is_found) in
        [(usize::MAX, needed, true), (usize::MAX, needed - 1, false), (0, needed, false)]
    {
        let mut extended: verbs_context = unsafe { mem::zeroed() };
        extended.create_cq_ex = Some(create);
        extended.sz = size;
        extended.context.abi_compat = ptr::without_provenance_mut::<c_void>(marker);
        let context =
            (&raw mut extended).wrapping_byte_add(mem::offset_of!(verbs_context, context)).cast();
        assert_eq!(unsafe { sys::extended_op!(context, create_cq_ex) }.is_some(), is_found);
    }
}

fn query(provider: Provider) -> DeviceAttr {
    let rig = Rig::new(provider);
    let ops = unsafe { &mut *rig.ops };
    ops.query_device_ex = c_fn!(|_: *mut ibv_context,
                                 _: *const ibv_query_device_ex_input,
                                 c: *mut ibv_device_attr_ex,
                                 _: usize|
     -> c_int {
        let c = &mut *c;
        let old = &mut c.orig_attr;
        (old.max_mw, old.max_mcast_grp) = (1, 2);
        (old.max_mcast_qp_attach, old.max_total_mcast_qp_attach) = (3, 4);
        (c.max_wq_type_rq, c.rss_caps.max_rwq_indirection_tables) = (5, 6);
        (c.rss_caps.max_rwq_indirection_table_size, c.tso_caps.max_tso) = (7, 8);
        (c.packet_pacing_caps.qp_rate_limit_min, c.packet_pacing_caps.qp_rate_limit_max) = (9, 10);
        (c.max_dm_size, c.raw_packet_caps, c.rss_caps.rx_hash_fields_mask) = (11, 12, 13);
        let odp = &mut c.odp_caps.per_transport_caps;
        (odp.rc_odp_caps, odp.uc_odp_caps, odp.ud_odp_caps) = (14, 15, 16);
        (c.xrc_odp_caps, c.odp_caps.general_caps) = (17, 3);
        0
    });
    rig.query_device().unwrap()
}

#[test]
fn each_device_attribute_comes_from_its_own_field() {
    let DeviceAttr { limits, odp, raw_packet_caps, hash_fields, .. } = query(Provider::Other);
    let counts = [
        limits.max_mw,
        limits.max_mcast_grp,
        limits.max_mcast_qp_attach,
        limits.max_total_mcast_qp_attach,
        limits.max_wq,
        limits.max_ind_tables,
        limits.max_ind_table_size,
        limits.max_tso,
        limits.min_rate_limit,
        limits.max_rate_limit,
    ];
    assert_eq!(counts, [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]);
    assert_eq!((limits.max_dm_size, raw_packet_caps.bits(), hash_fields.bits()), (11, 12, 13));
    assert_eq!(
        [odp.rc, odp.uc, odp.ud, odp.xrc, odp.dc].map(|ops| ops.bits()),
        [14, 15, 16, 17, 0]
    );
    assert_eq!(odp.support, OdpSupport::all());
}

#[test]
fn dc_and_srd_attributes_come_from_their_vendors() {
    let DeviceAttr { limits, odp, .. } = query(fake_mlx5());
    assert_eq!(odp.dc, OdpOps::SEND | OdpOps::SRQ_RECV);
    assert_eq!(
        [limits.max_dc_rd_atom, limits.max_dc_log_concurrent, limits.max_dc_log_errored],
        [41, 42, 43]
    );
    assert_eq!(query(fake_efa()).limits.max_srd_rdma_size, 44);
    assert_eq!(notes(), ["mask 0x4880", "size 32"]);
}
