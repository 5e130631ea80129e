//! Resetting and destroying efa's QPs with requests in them.

use std::cell::Cell;

use super::*;

thread_local!(static READY: Cell<u64> = Cell::default());

/// An SRD QP with a send and two receives posted, of which `ready` will complete.
fn busy(ready: u64) -> (Rig, QpHandle) {
    let rig = Rig::new(fake_efa());
    let qp = rig.qp(QpType::SRD, SendOps::empty());
    READY.set(ready);
    unsafe {
        (*rig.ops).context.ops.poll_cq =
            c_fn!(|_: *mut ibv_cq, _: c_int, wc: *mut ibv_wc| -> c_int {
                let wr_id = READY.replace(READY.get().saturating_sub(1));
                ((*wc).wr_id, (*wc).qp_num, (*wc).status) = (wr_id, QPN.0, Status::WR_FLUSH_ERR.0);
                (wr_id > 0).into()
            });
        rig.post_send(qp, &[Wr::send(LOCAL).to(destination())]).unwrap();
        let receives = [1, 2, REFUSED].map(|id| Recv::new(LOCAL).id(id));
        assert_eq!(refusal(rig.post_recv(qp, &receives)), Some((2, Errno::EINVAL)));
    }
    (rig, qp)
}

#[test]
fn a_reset_waits_until_the_provider_has_read_every_completion() {
    let (rig, qp) = busy(2);
    let reset = || unsafe { rig.modify_qp(qp, &QpAttr::new().with_state(QpState::RESET)) };
    let state = || QpState(unsafe { (*inside(qp).raw).state });
    assert_eq!((errno(reset()), state()), (Some(Errno::EBUSY), QpState::ERR));
    READY.set(1);
    assert_eq!((errno(reset()), state(), READY.get()), (None, QpState::RESET, 0));
    assert_eq!(rig.poll(rig.cq, 8).iter().map(Completion::wr_id).collect::<Vec<_>>(), [2, 1, 1]);
}

#[test]
fn a_cq_takes_no_new_qp_once_one_has_gone_with_completions_missing() {
    for (ready, refusal) in [(3, None), (2, Some(Errno::EBUSY))] {
        let (rig, qp) = busy(ready);
        unsafe { rig.destroy_qp(qp) }.unwrap();
        assert_eq!(READY.get(), 0);
        let next = unsafe { rig.create_qp(&rig.init(QpType::UD, SendOps::empty())) };
        assert_eq!(errno(next), refusal);
    }
}
