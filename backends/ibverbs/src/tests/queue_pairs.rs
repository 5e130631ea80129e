//! Creating, modifying, querying and destroying QPs.

use super::*;

/// The attributes that reach the provider, and its first note.
fn create(rig: &Rig, init: &QpInit) -> (ibv_qp_init_attr_ex, Option<String>) {
    unsafe { rig.create_qp(init) }.unwrap();
    (CREATED.take().unwrap(), notes().into_iter().next())
}

#[test]
fn every_mlx5_qp_is_created_without_scatter_to_cqe() {
    let rig = Rig::new(fake_mlx5());
    let streams = Some(DcStreams { log_concurrent: 3, log_errored: 2 });
    let vendor = QpFlags::TUNNEL_OFFLOADS | QpFlags::SELF_LOOPBACK_MULTICAST;
    for (qp_type, dc_streams, flags, c_type, own) in [
        (QpType::RC, streams, QpFlags::empty(), 2, "mask 1 flags 8 dc 0 [0, 0, 0,"),
        (QpType::RAW_PACKET, None, vendor, 8, "mask 1 flags 13 dc 0 [0, 0, 0,"),
        (QpType::XRC_RECV, None, QpFlags::empty(), 10, "mask 1 flags 8 dc 0 [0, 0, 0,"),
        (QpType::DCT, streams, QpFlags::empty(), 0xff, "mask 3 flags 8 dc 1 [7, 6, 5,"),
        (QpType::DCI, None, QpFlags::empty(), 0xff, "mask 3 flags 8 dc 2 [0, 0, 0,"),
        (QpType::DCI, streams, QpFlags::empty(), 0xff, "mask 11 flags 8 dc 2 [3, 2, 0,"),
    ] {
        let mut init = rig.init(qp_type, SendOps::empty());
        (init.dc_streams, init.flags) = (dc_streams, flags);
        init.dc_key = u64::from_ne_bytes([7, 6, 5, 4, 3, 2, 1, 0]);
        let (attr, note) = create(&rig, &init);
        assert!(note.as_ref().unwrap().starts_with(own), "{qp_type}: {note:?}");
        assert_eq!((attr.qp_type, attr.create_flags), (c_type, 0));
    }
}

#[test]
fn a_qp_is_given_exactly_the_objects_that_its_type_uses() {
    let rig = Rig::new(fake_mlx5());
    for (qp_type, has_cqs, comp_mask, expected) in [
        (QpType::RC, [true, true], 1, [true, false, true, true, true]),
        (QpType::XRC_SEND, [true, true], 1, [true, false, true, false, false]),
        (QpType::XRC_RECV, [true, true], 2, [false, true, false, false, false]),
        (QpType::DCI, [true, false], 1, [true, false, true, true, true]),
        (QpType::DCT, [false, true], 1, [true, false, true, true, true]),
    ] {
        let mut init = rig.init(qp_type, SendOps::empty());
        [init.send_cq, init.recv_cq] = has_cqs.map(|has| has.then_some(rig.cq));
        init.srq = Some(SrqHandle(1));
        let (c, _) = create(&rig, &init);
        let given = [c.pd.addr(), c.xrcd.addr(), c.send_cq.addr(), c.recv_cq.addr(), c.srq.addr()];
        assert_eq!((c.comp_mask, given.map(|at| at != 0)), (comp_mask, expected), "{qp_type}");
    }
}

#[test]
fn options_take_the_extended_call_and_srd_takes_efas() {
    let rig = Rig::new(fake_efa());
    let mut init = rig.init(QpType::UD, SendOps::empty());
    assert_eq!(create(&rig, &init).1.unwrap(), "plain");

    init = rig.init(QpType::RAW_PACKET, SendOps::SEND | SendOps::TSO);
    init.flags = QpFlags::SCATTER_FCS | QpFlags::CVLAN_STRIPPING;
    let (c, note) = create(&rig, &init);
    assert_eq!(
        (note, c.comp_mask, c.create_flags, c.max_tso_header, c.send_ops_flags),
        (None, 0b100_1101, 0x300, 20, 0x404)
    );

    let (c, note) = create(&rig, &rig.init(QpType::SRD, SendOps::empty()));
    assert_eq!((c.qp_type, note.unwrap().as_str()), (0xff, "mask 0 type 0 size 16"));
}

#[test]
fn a_hash_qp_has_a_table_and_no_cq() {
    let rig = Rig::new(fake_mlx5());
    let mut init = QpInit::default();
    (init.qp_type, init.pd) = (QpType::RAW_PACKET, Some(rig.pd));
    let fields = HashFields::DST_IPV4 | HashFields::INNER;
    init.rss = Some(Rss::toeplitz(TableHandle(0x70), &[1, 2, 3], fields));
    unsafe { rig.create_qp(&init) }.unwrap();
    let c = CREATED.take().unwrap();
    let hash = c.rx_hash_conf;
    assert_eq!((c.comp_mask, c.rwq_ind_tbl.addr()), (0b11_0001, 0x70));
    assert_eq!((hash.rx_hash_function, hash.rx_hash_fields_mask), (1, 0x8000_0002));
    assert!(notes().contains(&"hash key [1, 2, 3]".into()));
}

#[test]
fn what_a_provider_would_mishandle_is_not_created() {
    fn hash(key_len: usize) -> Option<Rss> {
        Some(Rss::toeplitz(TableHandle(1), &vec![0; key_len], HashFields::empty()))
    }
    type Change = fn(&mut QpInit);
    let (einval, eopnotsupp) = (Errno::EINVAL, Errno::EOPNOTSUPP);
    let cases: [(Provider, QpType, Change, Errno); 16] = [
        (Provider::Hns, QpType::RC, |_| {}, eopnotsupp),
        (Provider::Other, QpType::DCI, |_| {}, eopnotsupp),
        (fake_efa(), QpType::DCT, |_| {}, eopnotsupp),
        (fake_mlx5(), QpType::SRD, |_| {}, eopnotsupp),
        (fake_mlx5(), QpType(0xff), |_| {}, eopnotsupp),
        (
            Provider::Other,
            QpType::RAW_PACKET,
            |init| init.flags = QpFlags::TUNNEL_OFFLOADS,
            eopnotsupp,
        ),
        (fake_mlx5(), QpType::RC, |init| init.rss = hash(40), eopnotsupp),
        (fake_mlx5(), QpType::RAW_PACKET, |init| init.rss = hash(256 + 40), einval),
        (
            fake_mlx5(),
            QpType::RAW_PACKET,
            |init| (init.rss, init.send_cq) = (hash(40), None),
            einval,
        ),
        // A source QP number, and scatter-to-CQE.
        (fake_mlx5(), QpType::UD, |init| init.flags = QpFlags::from_bits_retain(1 << 10), einval),
        (fake_mlx5(), QpType::RC, |init| init.flags = QpFlags::from_bits_retain(1 << 36), einval),
        (fake_mlx5(), QpType::RC, |init| init.caps.max_send_sge = 1 << 28, einval),
        (fake_mlx5(), QpType::RC, |init| init.pd = None, einval),
        (fake_mlx5(), QpType::RC, |init| init.recv_cq = None, einval),
        (fake_mlx5(), QpType::XRC_SEND, |init| init.send_cq = None, einval),
        (fake_mlx5(), QpType::XRC_RECV, |init| init.xrcd = None, einval),
    ];
    for (provider, qp_type, change, expected) in cases {
        let rig = Rig::new(provider);
        let mut init = rig.init(qp_type, SendOps::empty());
        change(&mut init);
        assert_eq!(errno(unsafe { rig.create_qp(&init) }), Some(expected), "{init:?}");
        assert!(CREATED.take().is_none());
    }
}

#[test]
fn the_vendors_calls_are_found_once_their_providers_are_loaded() {
    for library in [c"libmlx5.so.1", c"libefa.so.1"] {
        let loaded = unsafe { libc::dlopen(library.as_ptr(), libc::RTLD_LAZY) };
        assert!(!loaded.is_null(), "{library:?} comes with libibverbs-dev");
    }
    let (mlx5, efa) = (mlx5::Mlx5::find().unwrap(), efa::Efa::find().unwrap());
    assert!(mlx5.query_device.is_some() && mlx5.qp_ex_of.is_some() && mlx5.reset_stream.is_some());
    assert!(mlx5.map_ah_to_qp.is_some() && mlx5.destroy_in_kernel.is_some());
    assert!(efa.create_cq.is_some() && efa.cq_ex_of.is_some());
}

#[test]
fn a_refused_modify_is_explained_from_the_table() {
    let rig = Rig::new(Provider::Other);
    let qp = rig.qp(QpType::RC, SendOps::empty());
    unsafe { rig.modify_qp(qp, &QpAttr::new().with_state(QpState::INIT)) }.unwrap();
    // The provider takes a timeout for the errno to give.
    let explain = |errno: Errno, mask| {
        let attr =
            QpAttr::new().with_timeout(errno.0 as u8).with_mask(mask).with_state(QpState::RTR);
        unsafe { rig.modify_qp(qp, &attr) }.unwrap_err().to_string()
    };
    let all = transition::rule(QpType::RC, QpState::INIT, QpState::RTR).unwrap().required;
    let short = all - QpMask::PATH_MTU - QpMask::RQ_PSN;
    for (errno, mask, cause) in [
        (Errno::EINVAL, short, "missing PATH_MTU, RQ_PSN"),
        (Errno::EINVAL, all, "invalid argument"),
        (Errno::EPERM, short, "operation not permitted"),
    ] {
        assert_eq!(explain(errno, mask), format!("modify_qp INIT→RTR on RC QP 0x12: {cause}"));
    }
}

#[test]
fn a_dct_is_asked_about_only_in_rtr_where_it_gets_its_number() {
    let rig = Rig::new(fake_mlx5());
    let [dct, dci] = [QpType::DCT, QpType::DCI].map(|of| rig.qp(of, SendOps::empty()));
    unsafe {
        rig.modify_qp(dct, &QpAttr::new().with_state(QpState::INIT).with_port(2)).unwrap();
        let known = rig.query_qp(dct).unwrap();
        assert_eq!((known.state, known.cur_state, known.port), (QpState::INIT, QpState::INIT, 2));
        assert_eq!(
            (known.mask, errno(rig.dct_number(dct))),
            (QpMask::empty(), Some(Errno::EINVAL))
        );
        for qp in [dct, dci] {
            rig.modify_qp(qp, &QpAttr::new().with_state(QpState::RTR)).unwrap();
        }
        assert_eq!(rig.query_qp(dct).unwrap().cur_state, QpState::RTR);
        assert_eq!(rig.dct_number(dct).unwrap(), Qpn(0xdc7));
        assert_eq!(errno(rig.dct_number(dci)), Some(Errno::EINVAL));
    }
    assert_eq!(notes(), ["query 0x81b9"]);
}

#[test]
fn a_query_asks_for_what_the_type_has() {
    let rig = Rig::new(fake_efa());
    for (qp_type, masks) in [
        (QpType::RC, &["query 0x1fffff"][..]),
        (QpType::SRD, &["query 0x90871"]),
        (QpType::RAW_PACKET, &["query 0x21fffff", "query 0x1fffff"]),
    ] {
        unsafe { rig.query_qp(rig.qp(qp_type, SendOps::empty())) }.unwrap();
        assert_eq!(notes(), masks);
    }
}

#[test]
fn the_small_verbs_reach_their_calls() {
    for (provider, expected) in [(fake_mlx5(), None), (Provider::Other, Some(Errno::EOPNOTSUPP))] {
        let rig = Rig::new(provider);
        let qp = rig.qp(QpType::UD, SendOps::empty());
        assert_eq!(errno(unsafe { rig.reset_stream(qp, 5) }), expected);
        assert_eq!(errno(unsafe { rig.map_ah_to_qp(AhHandle(0xa0), Qpn(6)) }), expected);
        assert_eq!(notes() == ["reset 5", "map 0xa0 6"], expected.is_none());
    }
    let (rig, group) = (Rig::new(Provider::Other), Gid([0xff; 16]));
    let qp = rig.qp(QpType::UD, SendOps::empty());
    unsafe { rig.attach_mcast(qp, group, Lid(0xc001)) }.unwrap();
    let refused = unsafe { rig.detach_mcast(qp, group, Lid(0xc002)) }.unwrap_err();
    assert_eq!(refused.to_string(), "detach_mcast on UD QP 0x12: invalid argument");
    assert_eq!(notes(), [format!("attach {group} 0xc001"), format!("detach {group} 0xc002")]);
}

#[test]
fn mlx5_never_touches_the_doorbell_of_an_opened_qp() {
    for (provider, reset, end) in [
        (fake_mlx5(), Some(Errno::EOPNOTSUPP), "destroy in the kernel"),
        (Provider::Other, None, "destroy_qp"),
    ] {
        let rig = Rig::new(provider);
        let first = rig.qp(QpType::XRC_RECV, SendOps::empty());
        unsafe {
            (*rig.ops).open_qp =
                c_fn!(|_: *mut ibv_context, attr: *mut ibv_qp_open_attr| -> *mut ibv_qp {
                    let ibv_qp_open_attr { comp_mask, qp_num, xrcd, qp_context, qp_type } = *attr;
                    note!("mask {comp_mask} {xrcd:?} {qp_context:?} type {qp_type}");
                    let qp = leak::<ibv_qp>();
                    (*qp).qp_num = qp_num;
                    qp
                });
            let opened = rig.open_qp(XrcdHandle(0xd0), Qpn(5), Tag(7)).unwrap();
            assert_eq!(opened.qpn, Qpn(5));
            let to_reset = QpAttr::new().with_state(QpState::RESET);
            assert_eq!(errno(rig.modify_qp(opened.handle, &to_reset)), reset);
            rig.modify_qp(first, &to_reset).unwrap();
            rig.destroy_qp(opened.handle).unwrap();
            rig.destroy_qp(first).unwrap();
        }
        assert_eq!(notes(), ["mask 15 0xd0 0x7 type 10", end, "destroy_qp"]);
    }
}
