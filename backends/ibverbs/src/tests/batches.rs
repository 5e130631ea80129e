//! Sends in batches, and the count of send slots.

use super::*;

/// What the provider sees between `wr_start` and `wr_complete`.
fn built(rig: &Rig, qp_type: QpType, send_ops: SendOps, batch: &[Wr<'_>]) -> Vec<String> {
    unsafe { rig.post_batch(rig.qp(qp_type, send_ops), batch) }.unwrap();
    let mut notes = notes();
    assert_eq!([notes.remove(0), notes.pop().unwrap()], ["start", "complete"]);
    notes
}

#[test]
fn a_batch_reaches_the_provider_call_by_call() {
    let rig = Rig::new(fake_mlx5());
    let batch = [
        Wr::write(LOCAL, REMOTE).with_imm(0x0102_0304).id(1).signaled(),
        Wr::send_and_invalidate(Payload::Inline(&[7]), Rkey(0x304)).id(2),
        Wr::atomic_write([1, 2, 3, 4, 5, 6, 7, 8], REMOTE).id(3),
        Wr::flush(REMOTE, 9, Placement::PERSISTENT, FlushLevel::MR),
    ];
    assert_eq!(
        built(&rig, QpType::RC, SendOps::all(), &batch),
        [
            "1: flags 2 write 0x20 4 imm [1, 2, 3, 4]",
            "[0x10+8 key 3]",
            "2: flags 8 send and invalidate 0x304",
            "inline [7]",
            "3: flags 0 atomic write 0x20 4 [1, 2, 3, 4, 5, 6, 7, 8]",
            "flush 0x20+9 4 placement 2 level 1",
        ]
    );
}

#[test]
fn each_transport_gets_its_address_and_a_local_operation_gets_none() {
    let (mlx5, efa) = (Rig::new(fake_mlx5()), Rig::new(fake_efa()));
    let send = || Wr::send(LOCAL).to(destination()).to_srq(Srqn(21));
    for (rig, qp_type, request, address) in [
        (&mlx5, QpType::XRC_SEND, send(), "to SRQ 21"),
        (&mlx5, QpType::UD, send(), "to 0xa0 9 11"),
        (&efa, QpType::SRD, send(), "to 0xa0 9 11"),
        (&mlx5, QpType::DCI, send(), "to 0xa0 9 key 0xdc"),
        (&mlx5, QpType::DCI, send().to(destination().on_stream(5)), "to 0xa0 9 key 0xdc stream 5"),
    ] {
        let notes = built(rig, qp_type, SendOps::SEND, &[request]);
        assert_eq!(notes, ["0: flags 0 send", address, "[0x10+8 key 3]"]);
    }
    for qp_type in [QpType::XRC_SEND, QpType::DCI] {
        let notes = built(&mlx5, qp_type, SendOps::SEND, &[Wr::invalidate(Rkey(1))]);
        assert_eq!(notes, ["0: flags 0 invalidate 0x1"]);
    }
    let nowhere =
        unsafe { mlx5.post_batch(mlx5.qp(QpType::DCI, SendOps::SEND), &[Wr::send(LOCAL)]) };
    assert_eq!((errno(nowhere), notes()), (Some(Errno::EINVAL), vec![]));
}

#[test]
fn an_undeclared_operation_is_passed_on_only_where_its_call_is_sure_to_be_there() {
    let (mlx5, other) = (Rig::new(fake_mlx5()), Rig::new(Provider::Other));
    for (rig, qp_type, request, is_passed) in [
        (&mlx5, QpType::DCI, Wr::send(LOCAL), true),
        (&mlx5, QpType::RC, Wr::read(LOCAL, REMOTE), true),
        (&mlx5, QpType::UC, Wr::read(LOCAL, REMOTE), false),
        (&mlx5, QpType::RC, Wr::atomic_write([0; 8], REMOTE), false),
        (&mlx5, QpType::RC, Wr::flush(REMOTE, 1, Placement::GLOBAL, FlushLevel::MR), false),
        (&other, QpType::RC, Wr::send(LOCAL), false),
    ] {
        let qp = rig.qp(qp_type, SendOps::RDMA_WRITE);
        let result = errno(unsafe { rig.post_batch(qp, &[request.to(destination())]) });
        assert_eq!(result, (!is_passed).then_some(Errno::EOPNOTSUPP));
        assert_eq!(notes().is_empty(), !is_passed);
    }
}

#[test]
fn a_batch_that_is_not_posted_leaves_a_window_its_key() {
    let rig = Rig::new(Provider::Other);
    let first = rig.bind(WindowType::TYPE_2, 0x705);
    let mut second = first;
    second.rkey = Rkey(0x706);
    let qp = rig.qp(QpType::RC, SendOps::all());
    // The provider has no call for a plain write.
    for (last, expected, end, key) in [
        (Wr::write(LOCAL, REMOTE), Some(Errno::EOPNOTSUPP), "abort", 0x700),
        (Wr::send(LOCAL).id(REFUSED), Some(Errno::ENOSPC), "complete", 0x700),
        (Wr::send(LOCAL), None, "complete", 0x706),
    ] {
        let batch = [Wr::bind(first), Wr::bind(second), last];
        assert_eq!(errno(unsafe { rig.post_batch(qp, &batch) }), expected);
        let notes = notes();
        assert_eq!(
            notes[1],
            "0: flags 0 bind 0x705 for window 0x700 onto 0x30+16 of 0x50 access 4"
        );
        assert!(notes[2].contains("bind 0x706 for window 0x705"), "{notes:?}");
        assert_eq!(notes.last().unwrap(), end);
        assert_eq!(unsafe { (*object_of::<ibv_mw>(first.window().0)).rkey }, key);
    }
}

/// How many more sends start, one at a time.
fn room(rig: &Rig, qp: QpHandle) -> usize {
    let send = [Wr::send(LOCAL).to(destination())];
    let posts = std::iter::repeat_with(|| errno(unsafe { rig.post_batch(qp, &send) }));
    posts.take(1000).take_while(|&result| result != Some(Errno::ENOMEM)).count()
}

fn complete(rig: &Rig, completion: Completion) {
    unsafe { sys::unboxed::<crate::cq::Cq>(rig.cq.0) }.counted.note(&completion);
}

fn success(opcode: WcOpcode) -> Completion {
    Completion::succeeded(0, QPN, Success::new(opcode, 0))
}

fn failure(wr_id: u64) -> Completion {
    Completion::failed(wr_id, QPN, Status::REM_ACCESS_ERR, 0, None)
}

#[test]
fn a_batch_never_starts_on_a_full_queue() {
    let rig = Rig::new(fake_mlx5());
    let qp = rig.qp(QpType::RC, SendOps::SEND);
    let list = [Wr::send(LOCAL).id(1), Wr::send(LOCAL).signaled(), Wr::send(LOCAL).id(REFUSED)];
    unsafe { rig.post_send(qp, &list) }.unwrap_err();
    assert_eq!(room(&rig, qp), SLOTS as usize - 2);
    complete(&rig, success(WcOpcode::RECV));
    notes();
    assert_eq!((room(&rig, qp), notes()), (0, vec![]));
    complete(&rig, success(WcOpcode::SEND));
    assert_eq!(room(&rig, qp), 2);
    complete(&rig, failure(0));
    assert_eq!(room(&rig, qp), 1000, "a count that may be wrong refuses nothing");
    unsafe { rig.modify_qp(qp, &QpAttr::new().with_state(QpState::RESET)) }.unwrap();
    assert_eq!(room(&rig, qp), SLOTS as usize);
}

#[test]
fn the_count_outlives_the_error_of_a_dc_stream() {
    let rig = Rig::new(fake_mlx5());
    let qp = rig.qp(QpType::DCI, SendOps::SEND);
    let send = |id| Wr::send(LOCAL).to(destination()).id(id);
    let batch = [send(1), send(2), send(3).signaled(), send(2).signaled()];
    unsafe { rig.post_batch(qp, &batch) }.unwrap();
    room(&rig, qp);
    complete(&rig, failure(2));
    assert_eq!(room(&rig, qp), 2);
    complete(&rig, failure(3));
    complete(&rig, success(WcOpcode::SEND));
    assert_eq!(room(&rig, qp), 2);
    complete(&rig, failure(0));
    assert_eq!(room(&rig, qp), 1000, "any of the requests may have failed");
}

#[test]
fn efa_is_left_to_say_when_its_queue_is_full() {
    let rig = Rig::new(fake_efa());
    assert_eq!(room(&rig, rig.qp(QpType::SRD, SendOps::SEND)), 1000);
}

#[test]
fn an_inline_write_never_reaches_efa() {
    let rig = Rig::new(fake_efa());
    let qp = rig.qp(QpType::SRD, SendOps::RDMA_WRITE_WITH_IMM);
    let write = Wr::write(Payload::Inline(&[1]), REMOTE).with_imm(1).to(destination());
    assert_eq!(
        (errno(unsafe { rig.post_batch(qp, &[write]) }), notes()),
        (Some(Errno::EINVAL), vec![])
    );
}
