//! Polling.

use super::*;

#[test]
fn a_plain_cq_gives_only_the_fields_that_each_completion_defines() {
    /// Never runs dry: a receive, a send and a failure, in turn.
    unsafe extern "C" fn poll_cq(_: *mut ibv_cq, count: c_int, out: *mut ibv_wc) -> c_int {
        for (n, wc) in
            unsafe { slice::from_raw_parts_mut(out, count as usize) }.iter_mut().enumerate()
        {
            (wc.opcode, wc.status) = [(128, 0), (0, 0), (128, 200)][n % 3];
            (wc.wr_id, wc.qp_num, wc.byte_len, wc.vendor_err, wc.wc_flags, wc.src_qp) =
                (n as u64, 5, 6, 7, if n == 3 { 8 } else { 2 }, 8);
            wc.imm_data_invalidated_rkey_union.imm_data = u32::from_ne_bytes([1, 2, 3, 4]);
        }
        count
    }
    let rig = Rig::new(Provider::Other);
    unsafe { (*rig.ops).context.ops.poll_cq = Some(poll_cq) };
    let all = rig.poll(rig.cq, 70);
    let received = all[0].success().unwrap();
    assert_eq!(
        (all.len(), received.byte_len, received.imm, received.src_qp),
        (70, 6, Some(0x0102_0304), Qpn(8))
    );
    let revoked = all[3].success().unwrap();
    let key = Rkey(u32::from_ne_bytes([1, 2, 3, 4]));
    assert_eq!((received.invalidated, revoked.invalidated, revoked.imm), (None, Some(key), None));
    assert_eq!(all[1].success().unwrap(), Success::new(WcOpcode::SEND, 0));
    assert_eq!(all[2].to_string(), "wr_id 2 on QP 0x5: Status(200) (vendor_err 0x7)");
}

#[test]
fn each_way_of_polling_gives_the_same_completions() {
    const ENTRIES: u64 = 100;
    thread_local!(static NEXT: std::cell::Cell<u64> = const { std::cell::Cell::new(0) });
    /// Has so many entries of all kinds, and then fails.
    unsafe extern "C" fn poll_cq(_: *mut ibv_cq, count: c_int, out: *mut ibv_wc) -> c_int {
        let out = unsafe { slice::from_raw_parts_mut(out, count as usize) };
        let fill = |(wc, n): (&mut ibv_wc, u64)| {
            wc.opcode = [0, 1, 2, 3, 128, 128, 129][n as usize % 7];
            (wc.status, wc.wc_flags) = (if n % 11 == 0 { 5 } else { 0 }, n as u32 % 16);
            (wc.wr_id, wc.qp_num, wc.byte_len, wc.vendor_err, wc.src_qp) = (n, 5, 6, 7, 8);
            (wc.slid, wc.sl, wc.dlid_path_bits) = (9, 10, 11);
            wc.imm_data_invalidated_rkey_union.imm_data = 12;
            NEXT.set(n + 1);
        };
        let filled = out.iter_mut().zip(NEXT.get()..ENTRIES).map(fill).count();
        if filled > 0 { filled as c_int } else { -1 }
    }
    for is_counted in [false, true] {
        let rig = Rig::new(fake_mlx5());
        let direct = crate::DirectCq::of(&*rig, rig.cq).unwrap();
        rig.qp(QpType::RC, if is_counted { SendOps::SEND } else { SendOps::empty() });
        unsafe {
            assert!(direct.poll_one().unwrap().is_none());
            assert_eq!(rig.poll_into(rig.cq, 5, &mut Vec::new()).unwrap(), 0);
            (*rig.ops).context.ops.poll_cq = Some(poll_cq);
            NEXT.set(0);
            let expected = format!("{:?}", rig.poll(rig.cq, usize::MAX));

            NEXT.set(0);
            let mut all = Vec::new();
            let counts =
                [0, 4, 64, usize::MAX].map(|max| rig.poll_into(rig.cq, max, &mut all).ok());
            assert_eq!(counts, [0, 4, 64, 32].map(Some));
            assert_eq!(format!("{all:?}"), expected);
            assert_eq!(errno(rig.poll_into(rig.cq, 1, &mut all)), Some(Errno::EIO));

            NEXT.set(0);
            let all: Vec<_> = (0..ENTRIES).flat_map(|_| direct.poll_one().unwrap()).collect();
            assert_eq!(format!("{all:?}"), expected);
            assert_eq!(errno(direct.poll_one()), Some(Errno::EIO));
        }
    }
}

/// Holds the completions 1 to 3: two receives that invalidated a key, and a send. It can read every
/// field, whether or not that was asked for.
unsafe extern "C" fn create_cq(
    _: *mut ibv_context,
    attr: *mut ibv_cq_init_attr_ex,
) -> *mut ibv_cq_ex {
    unsafe extern "C" fn next(cq: *mut ibv_cq_ex) -> c_int {
        let wr_id = unsafe { &mut (*cq).wr_id };
        *wr_id += 1;
        if *wr_id <= 3 { 0 } else { libc::ENOENT }
    }
    note!("fields {:#x}", unsafe { (*attr).wc_flags });
    let cq = unsafe { &mut *leak::<ibv_cq_ex>() };
    cq.start_poll = c_fn!(|cq: *mut ibv_cq_ex, _: *mut ibv_poll_cq_attr| -> c_int { next(cq) });
    cq.next_poll = Some(next);
    cq.end_poll = c_fn!(|_: *mut ibv_cq_ex| { note!("end") });
    cq.read_opcode = c_fn!(|cq: *mut ibv_cq_ex| -> u32 { if (*cq).wr_id < 3 { 128 } else { 0 } });
    cq.read_completion_ts = c_fn!(|cq: *mut ibv_cq_ex| -> u64 { (*cq).wr_id * 100 });
    cq.read_wc_flags = c_fn!(|_: *mut ibv_cq_ex| -> u32 { WcFlags::WITH_INV.bits() });
    cq.read_imm_data = c_fn!(|_: *mut ibv_cq_ex| -> u32 { 0x705 });
    cq.read_cvlan = c_fn!(|_: *mut ibv_cq_ex| -> u16 { 4 });
    cq.read_flow_tag = c_fn!(|_: *mut ibv_cq_ex| -> u32 { 5 });
    cq
}

fn extended(provider: Provider, fields: CqFields) -> Result<(Rig, CqHandle)> {
    let (rig, mut init) = (Rig::new(provider), CqInit::default());
    init.fields = fields;
    unsafe {
        (*rig.ops).create_cq_ex = Some(create_cq);
        rig.create_cq(&init).map(|cq| (rig, cq))
    }
}

#[test]
fn an_extended_cq_is_stepped_no_further_than_asked_and_ended_once() {
    let (rig, cq) = extended(Provider::Other, CqFields::TIMESTAMP).unwrap();
    let stamps = |max| -> Vec<u64> {
        rig.poll(cq, max)
            .iter()
            .map(|completion| completion.success().unwrap().timestamp.unwrap())
            .collect()
    };
    assert_eq!(
        [stamps(0), stamps(2), stamps(9), stamps(9)],
        [vec![], vec![100, 200], vec![300], vec![]]
    );
    assert_eq!(notes(), ["fields 0xff", "end", "end"]);
}

#[test]
fn an_extended_cq_reads_only_the_fields_that_it_was_created_with() {
    let sender = Some(Gid([6; 16]));
    for (fields, created, (cvlan, flow_tag, sgid)) in [
        (CqFields::CVLAN, &["fields 0x17f"][..], (4, 0, None)),
        (CqFields::FLOW_TAG, &["fields 0x27f"], (0, 5, None)),
        (CqFields::SGID, &["own fields 1 size 16", "fields 0x7f"], (0, 0, sender)),
    ] {
        notes();
        let (rig, cq) = extended(fake_efa(), fields).unwrap();
        assert_eq!(notes(), created);
        let all: Vec<_> = rig.poll(cq, 3).iter().map(|done| done.success().unwrap()).collect();
        assert_eq!((all[0].cvlan, all[0].flow_tag, all[0].sgid), (cvlan, flow_tag, sgid));
        assert_eq!(
            (all[0].invalidated, all[0].timestamp, all[1].sgid),
            (Some(Rkey(0x705)), None, None)
        );
        assert_eq!(all[2], Success::new(WcOpcode::SEND, 0));
    }
    for fields in [CqFields::SGID, CqFields::from_bits_retain(1 << 20)] {
        assert_eq!(errno(extended(fake_mlx5(), fields)), Some(Errno::EOPNOTSUPP));
    }
}
