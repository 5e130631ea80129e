//! Raw packet QPs, work queues and tables.

use super::*;

const HEADER: [u8; 14] = [9; 14];

/// The provider makes a region's key from its address.
fn sge(region: u32, offset: u64, len: u32) -> Sge {
    Sge { addr: u64::from(region) + offset, len, lkey: Lkey(region) }
}

fn host(start: u64, access: Access) -> MrInit {
    MrInit::new(object_of(start), 64, access)
}

/// Whether the frame reaches the provider, which must be the same for a list and a batch.
fn is_posted(rig: &Rig, frame: impl Into<Payload<'static>>) -> bool {
    let (qp, send) = (rig.qp(QpType::RAW_PACKET, SendOps::SEND), [Wr::send(frame)]);
    let listed = errno(unsafe { rig.post_send(qp, &send) }.map_err(Error::from));
    assert_eq!(errno(unsafe { rig.post_batch(qp, &send) }), listed);
    assert_eq!(listed, notes().is_empty().then_some(Errno::EINVAL));
    listed.is_none()
}

#[test]
fn a_provider_reads_a_frames_header_only_from_memory_that_is_there() {
    let (rig, mut moved) = (Rig::new(fake_mlx5()), host(0x3000, Access::empty()));
    moved.iova = Some(0x9000);
    let buffer = MrInit::of(MrSource::DmaBuf { fd: 1, offset: 0x4000 }, 64, Access::empty());
    for init in [host(0x1000, Access::empty()), host(0x2000, Access::ON_DEMAND), moved, buffer] {
        rig.region(&init);
    }
    for (frame, expected) in [
        (vec![sge(0x1000, 46, 1500)], true),
        (vec![sge(0x1000, 47, 18)], false),
        (vec![sge(0x1000, u64::MAX - 0x1000, 18)], false),
        (vec![sge(0x1000, 0, 18), LOCAL], true),
        (vec![sge(0x1000, 0, 17), LOCAL], false),
        (vec![sge(1, 0, 0), sge(0x1000, 0, 9), sge(0x1000, 55, 9)], true),
        (vec![sge(0x2000, 0, 18)], false),
        (vec![sge(0x3000, 0, 18)], false),
        (vec![sge(0x3000, 0x6000, 18)], false),
        (vec![sge(0x4000, 0, 18)], false),
    ] {
        assert_eq!(is_posted(&rig, frame.clone()), expected, "{frame:?}");
    }
}

#[test]
fn a_region_stops_being_readable_with_its_memory() {
    let rig = Rig::new(fake_mlx5());
    let region = rig.region(&host(0x1000, Access::empty())).handle;
    let (old, new) = (sge(0x1000, 0, 18), sge(0x1000, 0x1000, 18));
    let mut change = MrChange::default();
    (change.memory, change.access) = (Some((object_of(0x2000), 64)), Some(Access::ZERO_BASED));
    assert_eq!(unsafe { rig.rereg_mr(region, &change) }.unwrap().iova, 0x2000);
    assert_eq!((is_posted(&rig, old), is_posted(&rig, new)), (false, true));
    unsafe { rig.dereg_mr(region) }.unwrap();
    assert!(!is_posted(&rig, new));
}

#[test]
fn other_providers_get_a_whole_destination_in_the_first_entry() {
    let rig = Rig::new(Provider::Other);
    rig.region(&host(0x1000, Access::empty()));
    assert!(is_posted(&rig, sge(0x1000, 58, 6)) && is_posted(&rig, Payload::Inline(&[0; 6])));
    assert!(!is_posted(&rig, sge(0x1000, 59, 5)) && !is_posted(&rig, Payload::Inline(&[0; 5])));
    assert!(!is_posted(&rig, SgList::empty()));
}

#[test]
fn a_tso_request_carries_its_header_and_starts_a_list_of_its_own() {
    let rig = Rig::new(fake_mlx5());
    let qp = rig.qp(QpType::RAW_PACKET, SendOps::SEND);
    let tso = Wr::tso(&HEADER, LOCAL, 1400).with_checksums();
    unsafe {
        rig.modify_qp(qp, &QpAttr::new().with_port(1)).unwrap();
        rig.post_send(qp, &[Wr::send(Payload::Inline(&[1])), tso.clone()]).unwrap();
        assert_eq!(notes()[1], format!("0: op 10 flags 16 [0x10+8 key 3] to {HEADER:?} mss 1400"));
        rig.post_batch(qp, &[tso]).unwrap();
    }
    assert_eq!(
        notes()[1..3],
        [format!("0: flags 16 tso {HEADER:?} mss 1400"), "[0x10+8 key 3]".into()]
    );
}

#[test]
fn mlx5_is_spared_the_frames_that_it_would_build_over_others() {
    let checksummed = Wr::tso(&HEADER, LOCAL, 1).with_checksums();
    for (caps, has_port, request) in [
        (DeviceCaps::RAW_IP_CSUM, true, Wr::tso(&[0; 13], LOCAL, 1)),
        (DeviceCaps::RAW_IP_CSUM, true, Wr::tso(&[0; 21], LOCAL, 1)),
        (DeviceCaps::RAW_IP_CSUM, false, checksummed.clone()),
        (DeviceCaps::empty(), true, checksummed),
    ] {
        let rig = Rig::with_caps(fake_mlx5(), caps);
        let qp = rig.qp(QpType::RAW_PACKET, SendOps::TSO);
        for port in [0, 3, if has_port { 2 } else { 255 }] {
            let modified = unsafe { rig.modify_qp(qp, &QpAttr::new().with_port(port)) };
            assert_eq!(errno(modified), (port != 2).then_some(Errno::EINVAL));
        }
        let posted = unsafe { rig.post_batch(qp, &[request]) };
        assert_eq!((errno(posted), notes()), (Some(Errno::EINVAL), vec![]));
    }
}

#[test]
fn a_rate_limit_reaches_the_provider() {
    let (rig, mut limit) = (Rig::new(fake_mlx5()), RateLimit::new(1));
    (limit.max_burst, limit.typical_frame) = (2, 3);
    unsafe {
        (*rig.ops).modify_qp_rate_limit =
            c_fn!(|_: *mut ibv_qp, attr: *mut ibv_qp_rate_limit_attr| -> c_int {
                note!("{} {} {}", (*attr).rate_limit, (*attr).max_burst_sz, (*attr).typical_pkt_sz);
                0
            });
        rig.set_rate_limit(rig.qp(QpType::RAW_PACKET, SendOps::empty()), &limit).unwrap();
    }
    assert_eq!(notes(), ["1 2 3"]);
}

/// A rig whose work queues take their number from the size that was asked for.
fn with_work_queues() -> Rig {
    let rig = Rig::new(Provider::Other);
    let ops = unsafe { &mut *rig.ops };
    ops.create_wq = c_fn!(|_: *mut ibv_context, attr: *mut ibv_wq_init_attr| -> *mut ibv_wq {
        note!(
            "mask {} flags {} entries {}",
            (*attr).comp_mask,
            (*attr).create_flags,
            (*attr).max_sge
        );
        let wq = leak::<ibv_wq>();
        (*wq).wq_num = (*attr).max_wr;
        (*wq).post_recv = Some(post_recv);
        (*attr).max_wr += 1;
        wq
    });
    ops.modify_wq = c_fn!(|wq: *mut ibv_wq, attr: *mut ibv_wq_attr| -> c_int {
        let ibv_wq_attr { attr_mask, wq_state, curr_wq_state, flags, flags_mask } = *attr;
        let tag = (*wq).wq_context;
        note!(
            "{tag:?}: mask {attr_mask} {curr_wq_state} to {wq_state} flags {flags} of {flags_mask}"
        );
        0
    });
    ops.create_rwq_ind_table = c_fn!(|_: *mut ibv_context,
                                      attr: *mut ibv_rwq_ind_table_init_attr|
     -> *mut ibv_rwq_ind_table {
        let wqs = slice::from_raw_parts((*attr).ind_tbl, 1 << (*attr).log_ind_tbl_size);
        note!("{:?}", wqs.iter().map(|&wq| (*wq).wq_num).collect::<Vec<_>>());
        leak()
    });
    rig
}

#[test]
fn a_work_queue_is_created_changed_and_posted_to() {
    let rig = with_work_queues();
    let mut init = WqInit::new(rig.cq, 7, 2);
    (init.flags, init.tag) = (WqFlags::SCATTER_FCS, Tag(5));
    let ready = WqChange::new().with_state(WqState::RDY).with_cur_state(WqState::ERR);
    let offloads = WqChange::new()
        .with_flags(WqFlags::CVLAN_STRIPPING, true)
        .with_flags(WqFlags::SCATTER_FCS, false);
    unsafe {
        let wq = rig.create_wq(rig.pd, &init).unwrap();
        assert_eq!((wq.number, wq.max_wr, wq.max_sge), (Qpn(7), 8, 2));
        rig.modify_wq(wq.handle, &ready).unwrap();
        rig.modify_wq(wq.handle, &offloads).unwrap();
        let receives = [Recv::new(LOCAL), Recv::new(LOCAL).id(REFUSED)];
        assert_eq!(refusal(rig.post_wq_recv(wq.handle, &receives)), Some((1, Errno::EINVAL)));
        assert_eq!(
            errno(rig.create_wq(rig.pd, &WqInit::new(rig.cq, 1 << 28, 1))),
            Some(Errno::EINVAL)
        );
    }
    assert_eq!(
        notes(),
        [
            "mask 1 flags 2 entries 2",
            "0x5: mask 3 2 to 1 flags 0 of 0",
            "0x5: mask 4 0 to 0 flags 1 of 3",
            "0: [0x10+8 key 3]",
        ]
    );
}

#[test]
fn a_table_has_a_length_that_its_logarithm_can_say() {
    let rig = with_work_queues();
    let [a, b] = [1, 2].map(|size| {
        unsafe { rig.create_wq(rig.pd, &WqInit::new(rig.cq, size, 1)) }.unwrap().handle
    });
    notes();
    unsafe { rig.create_table(&[a, b, b, a]) }.unwrap();
    for len in [0, 3, 1 << 14] {
        assert_eq!(errno(unsafe { rig.create_table(&vec![a; len]) }), Some(Errno::EINVAL));
    }
    assert_eq!(notes(), ["[1, 2, 2, 1]"]);
}
