//! Thread, parent and XRC domains, and XRC SRQs.

use std::cell::Cell;
use std::fs::File;
use std::os::fd::AsRawFd;

use super::*;

/// A rig, and a parent domain with a thread domain.
fn threaded() -> (Rig, PdHandle) {
    let rig = Rig::new(fake_mlx5());
    unsafe {
        (*rig.ops).alloc_td = c_fn!(|_: *mut ibv_context,
                                     _: *mut ibv_td_init_attr|
         -> *mut ibv_td { object_of(0x7d) });
        (*rig.ops).alloc_parent_domain =
            c_fn!(|_: *mut ibv_context, attr: *mut ibv_parent_domain_init_attr| -> *mut ibv_pd {
                note!("{:?} {:?}", (*attr).pd, (*attr).td);
                leak()
            });
        let parent = rig.alloc_parent_domain(rig.pd, Some(rig.alloc_td().unwrap())).unwrap();
        assert_eq!(notes(), [format!("{} 0x7d", rig.pd)]);
        (rig, parent)
    }
}

fn qp_in(rig: &Rig, pd: PdHandle) -> QpHandle {
    let mut init = rig.init(QpType::RC, SendOps::SEND);
    init.pd = Some(pd);
    rig.qp_from(&init)
}

#[test]
fn the_qps_of_a_thread_domain_enter_the_provider_one_at_a_time() {
    thread_local!(static WATCHED: Cell<QpHandle> = Cell::default());
    fn note_the_gate() -> c_int {
        note!("locked {}", inside(WATCHED.get()).gate.is_locked());
        0
    }
    let (rig, parent) = threaded();
    WATCHED.set(qp_in(&rig, parent));
    for (pd, expected) in [(parent, "locked true"), (rig.pd, "locked false")] {
        let qp = qp_in(&rig, pd);
        unsafe {
            let ops = &mut (*rig.ops).context.ops;
            ops.post_send = c_fn!(|_: *mut ibv_qp,
                                   _: *mut ibv_send_wr,
                                   _: *mut *mut ibv_send_wr|
             -> c_int { note_the_gate() });
            ops.post_recv = c_fn!(|_: *mut ibv_qp,
                                   _: *mut ibv_recv_wr,
                                   _: *mut *mut ibv_recv_wr|
             -> c_int { note_the_gate() });
            (*inside(qp).raw.cast::<ibv_qp_ex>()).wr_complete =
                c_fn!(|_: *mut ibv_qp_ex| -> c_int { note_the_gate() });
            rig.post_send(qp, &[Wr::send(LOCAL)]).unwrap();
            rig.post_recv(qp, &[Recv::new(LOCAL)]).unwrap();
            rig.post_batch(qp, &[]).unwrap();
        }
        assert_eq!(notes(), [expected, expected, "start", expected]);
    }
}

#[test]
fn an_srq_stays_out_of_a_thread_domain() {
    let (rig, threaded) = threaded();
    unsafe {
        let plain = rig.alloc_parent_domain(rig.pd, None).unwrap();
        for (asked, used) in [(threaded, rig.pd), (plain, plain)] {
            let srq = rig.create_srq(asked, &SrqInit::default()).unwrap();
            assert_eq!(handle_of((*object_of::<ibv_srq>(srq.0)).pd), used.0);
        }
    }
}

#[test]
fn a_parent_domain_outlives_its_qps() {
    let (rig, parent) = threaded();
    let qp = qp_in(&rig, parent);
    unsafe {
        assert_eq!(errno(rig.dealloc_pd(parent)), Some(Errno::EBUSY));
        rig.destroy_qp(qp).unwrap();
        rig.dealloc_pd(parent).unwrap();
    }
}

#[test]
fn an_xrc_domain_is_opened_by_its_file_or_by_none() {
    let (rig, file) = (Rig::new(Provider::Other), File::open("/dev/null").unwrap());
    assert_eq!(errno(rig.open_xrcd(&XrcdInit::private())), Some(Errno::EOPNOTSUPP));
    unsafe {
        (*rig.ops).open_xrcd =
            c_fn!(|_: *mut ibv_context, attr: *mut ibv_xrcd_init_attr| -> *mut ibv_xrcd {
                note!("{:?}", ((*attr).comp_mask, (*attr).fd, (*attr).oflags));
                leak()
            });
    }
    rig.open_xrcd(&XrcdInit::private()).unwrap();
    rig.open_xrcd(&XrcdInit::of_file(&file).create(false).exclusive(true)).unwrap();
    let expected = [(3, -1, libc::O_CREAT), (3, file.as_raw_fd(), libc::O_EXCL)];
    assert_eq!(notes(), expected.map(|attr| format!("{attr:?}")));
}

#[test]
fn an_xrc_srq_of_mlx5s_leaves_no_completion_behind() {
    thread_local!(static POLLS: Cell<u64> = Cell::default());
    let (rig, hns) = (Rig::new(fake_mlx5()), Rig::new(Provider::Hns));
    let mut init = SrqInit::default();
    (init.max_wr, init.max_sge, init.xrc) = (5, 6, Some((XrcdHandle(0xd0), rig.cq)));
    unsafe {
        (*rig.ops).create_srq_ex =
            c_fn!(|_: *mut ibv_context, init: *mut ibv_srq_init_attr_ex| -> *mut ibv_srq {
                let ibv_srq_init_attr_ex { comp_mask, srq_type, xrcd, cq, attr, .. } = *init;
                note!(
                    "mask {comp_mask} type {srq_type} {xrcd:?} {} {}x{}",
                    (*cq).cqe,
                    attr.max_wr,
                    attr.max_sge
                );
                leak()
            });
        (*rig.ops).get_srq_num = c_fn!(|_: *mut ibv_srq, number: *mut u32| -> c_int {
            *number = 21;
            0
        });
        // The second entry is the SRQ's.
        (*rig.ops).context.ops.poll_cq =
            c_fn!(|_: *mut ibv_cq, _: c_int, out: *mut ibv_wc| -> c_int {
                (*out).wr_id = POLLS.replace(POLLS.get() + 1);
                [1, -2, 1, 0, 1].get((*out).wr_id as usize).copied().unwrap_or(0)
            });
        (*hns.ops).create_srq_ex = (*rig.ops).create_srq_ex;
        assert_eq!(errno(hns.create_srq(hns.pd, &init)), Some(Errno::EOPNOTSUPP));

        let srq = rig.create_srq(rig.pd, &init).unwrap();
        assert_eq!(rig.srq_number(srq).unwrap(), Srqn(21));
        rig.destroy_srq(srq).unwrap();
    }
    assert_eq!(notes(), ["mask 15 type 1 0xd0 8 5x6", "destroy_srq"]);
    assert_eq!(POLLS.get(), 4);
    let ids = |max| -> Vec<_> { rig.poll(rig.cq, max).iter().map(Completion::wr_id).collect() };
    assert_eq!([ids(1), ids(9)], [vec![0], vec![2, 4]]);
}
