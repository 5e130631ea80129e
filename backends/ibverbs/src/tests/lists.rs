//! Sends in lists, type 1 binds, and receives.

use super::*;

fn posted(provider: Provider, qp_type: QpType, list: &[Wr<'_>]) -> Vec<String> {
    let rig = Rig::new(provider);
    unsafe { rig.post_send(rig.qp(qp_type, SendOps::empty()), list) }.unwrap();
    notes()
}

#[test]
fn a_list_reaches_the_provider_field_by_field() {
    let mut claims_to_be_inline = Wr::read([LOCAL, LOCAL], REMOTE).id(3);
    claims_to_be_inline.flags = SendFlags::from_bits_retain(8);
    let mut has_no_use_for_bytes = Wr::invalidate(Rkey(0x102)).id(5);
    has_no_use_for_bytes.payload = Payload::Inline(&[1]);
    let list = [
        Wr::write(Payload::Inline(&[7, 8]), REMOTE)
            .with_imm(0x0102_0304)
            .id(1)
            .signaled()
            .solicited(),
        Wr::compare_swap(LOCAL, REMOTE, 5, 6).id(2).fenced(),
        claims_to_be_inline,
        Wr::send_and_invalidate(LOCAL, Rkey(0x304)).id(4),
        has_no_use_for_bytes,
    ];
    assert_eq!(
        posted(Provider::Other, QpType::RC, &list),
        [
            "1: op 1 flags 14 imm [1, 2, 3, 4] [7, 8] to 0x20 4",
            "+2: op 5 flags 1 [0x10+8 key 3] to 0x20 4 5 6",
            "+3: op 4 flags 0 [0x10+8 key 3][0x10+8 key 3] to 0x20 4",
            "+4: op 9 flags 0 key 0x304 [0x10+8 key 3] to 0x0 0",
            "+5: op 7 flags 0 key 0x102  to 0x0 0",
        ]
    );
    assert_eq!(
        posted(Provider::Other, QpType::XRC_SEND, &[Wr::send(LOCAL).to_srq(Srqn(21))]),
        ["0: op 2 flags 0 [0x10+8 key 3] to SRQ 21"]
    );
}

#[test]
fn the_short_way_posts_and_refuses_what_the_long_way_does() {
    let (rig, too_long) = (Rig::new(Provider::Other), &*vec![0; (1 << 20) + 1].leak());
    let payloads =
        [LOCAL.into(), [LOCAL; 3].into(), SgList::empty().into(), Payload::Inline(&[7, 8])];
    let payloads = payloads.into_iter().chain([&[], too_long].map(Payload::Inline));
    let vary = |payload: Payload<'static>, opcode: u32| {
        let mut request = Wr::new(Opcode(opcode), payload).id(opcode.into());
        (request.remote, request.imm) = (REMOTE, 0x0102_0304);
        request.flags = SendFlags::from_bits_retain(opcode * 5 + 9);
        request
    };
    let mut lists: Vec<Vec<_>> = vec![Vec::new()];
    for payload in payloads {
        lists.extend((0..17).map(|opcode| vec![vary(payload.clone(), opcode)]));
        for (len, opcodes) in [(5, 5), (7, 7), (64, 5), (65, 5)] {
            lists.push((0..len).map(|at| vary(payload.clone(), at % opcodes)).collect());
        }
        lists.push([1, 2, REFUSED, 3].map(|id| vary(payload.clone(), 2).id(id)).into());
    }
    for qp_type in [QpType::RC, QpType::UC] {
        let handle = rig.qp(qp_type, SendOps::empty());
        let (qp, direct) = (inside(handle), unsafe { crate::DirectQp::of(&*rig, handle) });
        let mut taken_alone = 0;
        let seen = |posted: Result<(), PostError>| {
            (posted.map_err(|refused| (refused.index(), refused.to_string())), notes())
        };
        for list in &lists {
            let short = seen(unsafe { qp.post_list(rig.nic(), list) });
            assert_eq!(short, seen(unsafe { qp.post_any(rig.nic(), list) }));
            for request in list.iter().take(4) {
                let Some(alone) = (unsafe { direct.post(request) }).map(seen) else { continue };
                assert_eq!(
                    alone,
                    seen(unsafe { qp.post_any(rig.nic(), slice::from_ref(request)) })
                );
                taken_alone += 1;
            }
        }
        // For one entry and two lengths of inline bytes: five opcodes, and the front of five lists.
        assert_eq!(taken_alone, 3 * (5 + 5 * 4));
    }
    let counted = Rig::new(fake_mlx5());
    assert!(!inside(counted.qp(QpType::RC, SendOps::SEND)).takes_plain_lists);
}

#[test]
fn receives_reach_the_provider_however_many_they_are() {
    let rig = Rig::new(Provider::Other);
    let qp = rig.qp(QpType::RC, SendOps::empty());
    for len in [0, 1, 2, 64, 65] {
        let list: Vec<_> = (100..100 + len).map(|id| Recv::new(LOCAL).id(id)).collect();
        unsafe { rig.post_recv(qp, &list) }.unwrap();
        assert!((100..100 + len).map(|id| format!("{id}: [0x10+8 key 3]")).eq(notes()));
    }
}

#[test]
fn a_direct_receive_is_posted_and_refused_as_one_in_a_list_is() {
    let rig = Rig::new(Provider::Other);
    let qp = rig.qp(QpType::UD, SendOps::empty());
    let direct = unsafe { crate::DirectQp::of(&*rig, qp) };
    let seen = |posted: Result<(), PostError>| (posted.map_err(|it| it.to_string()), notes());
    for receive in [1, REFUSED].map(|id| Recv::new(LOCAL).id(id)) {
        let alone = seen(unsafe { direct.post_recv(&receive) }.unwrap());
        assert_eq!(alone.0.is_ok(), receive.wr_id == 1);
        assert_eq!(alone, seen(unsafe { rig.post_recv(qp, &[receive]) }));
    }
    assert!(unsafe { direct.post_recv(&Recv::new([LOCAL; 3])) }.is_none());

    let (efa, mlx5) = (Rig::new(fake_efa()), Rig::new(fake_mlx5()));
    for (rig, counted_or_without_queue) in [(efa, QpType::UD), (mlx5, QpType::XRC_SEND)] {
        let qp = rig.qp(counted_or_without_queue, SendOps::empty());
        assert!(unsafe { crate::DirectQp::of(&*rig, qp).post_recv(&Recv::new(LOCAL)) }.is_none());
    }
}

#[test]
fn a_remote_address_is_never_taken_for_an_address_handle() {
    let rig = Rig::new(fake_efa());
    for qp_type in [QpType::UD, QpType::SRD] {
        let list = [Wr::write(LOCAL, REMOTE).to(destination()), Wr::write(LOCAL, REMOTE)];
        let refused = refusal(unsafe { rig.post_send(rig.qp(qp_type, SendOps::empty()), &list) });
        assert_eq!(refused, Some((1, Errno::EINVAL)));
        assert_eq!(notes(), ["0: op 0 flags 0 [0x10+8 key 3] to 0xa0 9 11"]);
    }
}

#[test]
fn the_first_bad_request_of_a_long_list_is_named() {
    let rig = Rig::new(Provider::Other);
    let mut sends: Vec<_> = (0..40).map(|id| Wr::send(LOCAL).id(id)).collect();
    sends[5] = Wr::bind(rig.bind(WindowType::TYPE_2, 1));
    sends[30].opcode = Opcode::BIND_MW;
    let receives: Vec<_> = (0..40).map(|id| Recv::new(LOCAL).id(id)).collect();
    let qp = rig.qp(QpType::RC, SendOps::empty());
    unsafe {
        assert_eq!(refusal(rig.post_send(qp, &sends)), Some((13, Errno::ENOMEM)));
        assert_eq!(refusal(rig.post_send(qp, &sends[14..])), Some((16, Errno::EINVAL)));
        assert_eq!(refusal(rig.post_recv(qp, &receives)), Some((13, Errno::EINVAL)));
    }
    let notes = notes();
    assert_eq!((notes.len(), notes.last().unwrap().as_str()), (13 + 16 + 13, "12: [0x10+8 key 3]"));
}

#[test]
fn what_a_list_cannot_say_safely_never_reaches_the_provider() {
    let (rig, too_long) = (Rig::new(fake_mlx5()), vec![0; (1 << 20) + 1]);
    let inline = |mut request: Wr<'static>| {
        request.payload = Payload::Inline(&[0; 8]);
        request
    };
    for (qp_type, request) in [
        (QpType::RC, Wr::new(Opcode(11), LOCAL)),
        (QpType::RC, Wr::new(Opcode::SEND_WITH_INV, LOCAL)),
        (QpType::RC, Wr::atomic_write([0; 8], REMOTE)),
        (QpType::RC, Wr::flush(REMOTE, 1, Placement::GLOBAL, FlushLevel::MR)),
        (QpType::RC, Wr::send(Payload::Inline(&too_long))),
        (QpType::UD, Wr::invalidate(Rkey(1))),
        (QpType::DCI, Wr::send(LOCAL).to(destination())),
        (QpType::XRC_SEND, inline(Wr::fetch_add(LOCAL, REMOTE, 1))),
        (QpType::RAW_PACKET, inline(Wr::tso(&[0; 14], LOCAL, 1))),
        (QpType::RAW_PACKET, Wr::tso(&too_long[..1 << 16], LOCAL, 1)),
    ] {
        let refused = refusal(unsafe {
            rig.post_send(rig.qp(qp_type, SendOps::empty()), slice::from_ref(&request))
        });
        assert_eq!(
            (refused, notes()),
            (Some((0, Errno::EINVAL)), vec![]),
            "{} on {qp_type}",
            request.opcode
        );
    }
}

#[test]
fn an_atomic_stays_inside_its_slot_on_mlx4() {
    let one = Wr::fetch_add(LOCAL, REMOTE, 1);
    for payload in [Payload::Inline(&[0; 8]), [LOCAL; 2].into()] {
        let mut list = [one.clone(), one.clone()];
        list[1].payload = payload;
        assert_eq!(posted(Provider::Other, QpType::RC, &list).len(), 2);
        let rig = Rig::new(Provider::Mlx4);
        let qp = rig.qp(QpType::RC, SendOps::empty());
        assert_eq!(refusal(unsafe { rig.post_send(qp, &list) }), Some((1, Errno::EINVAL)));
    }
}

#[test]
fn nothing_is_posted_to_a_queue_that_does_not_exist() {
    let rig = Rig::new(fake_mlx5());
    let of = |qp_type| rig.init(qp_type, SendOps::empty());
    let (mut hash, mut shared) = (of(QpType::RAW_PACKET), of(QpType::RC));
    hash.rss = Some(Rss::toeplitz(TableHandle(1), &[], HashFields::empty()));
    shared.srq = Some(SrqHandle(1));
    let (send, receive) = ([Wr::send(Payload::Inline(&[0; 18]))], [Recv::new(LOCAL)]);
    let refused = Some((0, Errno::EINVAL));
    for (init, sends) in [
        (of(QpType::XRC_SEND), None),
        (of(QpType::XRC_RECV), refused),
        (of(QpType::DCI), refused),
        (of(QpType::DCT), refused),
        (hash, refused),
        (shared, None),
    ] {
        let qp = rig.qp_from(&init);
        assert_eq!(refusal(unsafe { rig.post_recv(qp, &receive) }), refused, "{init:?}");
        assert_eq!(refusal(unsafe { rig.post_send(qp, &send) }), sends, "{init:?}");
    }
}

#[test]
fn a_second_bind_names_the_window_by_the_key_of_the_first() {
    let rig = Rig::new(Provider::Other);
    // Only the low byte of a key is the poster's to choose.
    let first = rig.bind(WindowType::TYPE_2, 0x905);
    let mut second = first;
    second.rkey = Rkey(0x706);
    let list = [Wr::bind(first), Wr::invalidate(Rkey(0x705)), Wr::bind(second)];
    unsafe { rig.post_send(rig.qp(QpType::RC, SendOps::empty()), &list) }.unwrap();
    assert_eq!(
        notes(),
        [
            "0: op 8 flags 0  to 0x905 for window 0x700 onto 0x30+16 of 0x50 access 4",
            "0: op 7 flags 0 key 0x705  to 0x0 0",
            "+0: op 8 flags 0  to 0x706 for window 0x705 onto 0x30+16 of 0x50 access 4",
        ]
    );
}

#[test]
fn a_type_1_bind_is_checked_as_the_header_checks_it() {
    let mut rig = Rig::new(fake_mlx5());
    let (bind, type_2) = (rig.bind(WindowType::TYPE_1, 0), rig.bind(WindowType::TYPE_2, 0));
    let [rc, ud, dci] =
        [QpType::RC, QpType::UD, QpType::DCI].map(|of| rig.qp(of, SendOps::empty()));
    rig.pd = rig.alloc_pd().unwrap();
    let elsewhere = rig.bind(WindowType::TYPE_1, 0).region();
    unsafe {
        (*rig.ops).context.ops.bind_mw =
            c_fn!(|_: *mut ibv_qp, mw: *mut ibv_mw, bind: *mut ibv_mw_bind| -> c_int {
                let ibv_mw_bind { wr_id, send_flags, bind_info } = &*bind;
                note!("{wr_id}: flags {send_flags} {}", show_bind(mw, bind_info));
                (*mw).rkey += 1;
                0
            });
        assert_eq!(rig.bind_mw(rc, &Wr::bind(bind).id(2).signaled()).unwrap(), FIRST_KEY.next());
        let across = Bind::new((bind.window(), Tag(0)), (elsewhere, Tag(0)));
        for (qp, request, expected) in [
            (ud, Wr::bind(bind).to(destination()), Errno::EINVAL),
            (dci, Wr::bind(bind), Errno::EINVAL),
            (rc, Wr::bind(type_2), Errno::EINVAL),
            (rc, Wr::send(LOCAL), Errno::EINVAL),
            (rc, Wr::bind(across), Errno::EPERM),
        ] {
            assert_eq!(errno(rig.bind_mw(qp, &request)), Some(expected));
        }
    }
    assert_eq!(notes(), ["2: flags 2 window 0x700 onto 0x30+16 of 0x50 access 4"]);
}
