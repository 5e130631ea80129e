//! The translation, against the C headers' constants and a provider that only takes notes.
#![allow(clippy::undocumented_unsafe_blocks, reason = "every object is a live local")]

use std::cell::RefCell;
use std::ffi::{c_int, c_void};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::sync::{Arc, mpsc};
use std::task::{Wake, Waker};
use std::time::Duration;
use std::{mem, ptr, slice};

use rdma_sys::*;
use verbsim_api::*;

use crate::cq::Cq;
use crate::provider::{self, Mlx5QpInit, Provider};
use crate::qp::{Batching, Qp, create_raw};
use crate::reactor::{self, Awaited, Reactor};
use crate::slots::{CountedQps, SendSlots};
use crate::sys::{self, RawAsyncEvent, Zeroed};
use crate::{context, convert};

thread_local!(static NOTES: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) });

fn note(text: String) {
    NOTES.with_borrow_mut(|notes| notes.push(text));
}

/// The provider refuses the request that has this id.
const REFUSED: u64 = 13;
const SLOTS: u32 = 64;
const LOCAL: Sge = Sge { addr: 0x10, len: 8, lkey: Lkey(3) };
const REMOTE: RemoteAddr = RemoteAddr { addr: 0x20, rkey: Rkey(4) };

unsafe fn entries(list: *const ibv_sge, count: usize) -> String {
    let list = unsafe { slice::from_raw_parts(list, count) };
    list.iter().map(|sge| format!("[{:#x}+{} key {}]", sge.addr, sge.length, sge.lkey)).collect()
}

unsafe extern "C" fn post_send(
    qp: *mut ibv_qp,
    mut list: *mut ibv_send_wr,
    bad: *mut *mut ibv_send_wr,
) -> c_int {
    unsafe {
        while let Some(wr) = list.as_ref() {
            if wr.wr_id == REFUSED {
                *bad = list;
                return libc::ENOMEM;
            }
            let data = match wr.send_flags & 8 {
                0 => entries(wr.sg_list, wr.num_sge as usize),
                _ => format!(
                    "{:?}",
                    slice::from_raw_parts(
                        sys::object_of::<u8>((*wr.sg_list).addr),
                        (*wr.sg_list).length as usize
                    )
                ),
            };
            let (ud, atomic, rdma) = (wr.wr.ud, wr.wr.atomic, wr.wr.rdma);
            let target = match wr.opcode {
                _ if (*qp).qp_type == ibv_qp_type::IBV_QPT_UD => {
                    format!("{:?} {} {}", ud.ah, ud.remote_qpn, ud.remote_qkey)
                }
                5 | 6 => format!(
                    "{:#x} {} {} {}",
                    atomic.remote_addr, atomic.rkey, atomic.compare_add, atomic.swap
                ),
                _ => format!("{:#x} {}", rdma.remote_addr, rdma.rkey),
            };
            let imm = wr.imm_data_invalidated_rkey_union.imm_data.to_ne_bytes();
            note(format!(
                "{}: op {} flags {} imm {imm:?} {data} to {target}",
                wr.wr_id, wr.opcode, wr.send_flags
            ));
            list = wr.next;
        }
    }
    0
}

unsafe extern "C" fn post_recv(
    _: *mut ibv_qp,
    mut list: *mut ibv_recv_wr,
    bad: *mut *mut ibv_recv_wr,
) -> c_int {
    unsafe {
        while let Some(wr) = list.as_ref().filter(|wr| wr.wr_id != REFUSED) {
            note(format!("{}: {}", wr.wr_id, entries(wr.sg_list, wr.num_sge as usize)));
            list = wr.next;
        }
        *bad = list;
    }
    if list.is_null() { 0 } else { -libc::EINVAL }
}

fn with_qp(qp_type: QpType, test: impl FnOnce(&mut Qp)) -> Vec<String> {
    let (mut context, mut raw): (ibv_context, ibv_qp_ex) = unsafe { mem::zeroed() };
    context.ops.post_send = Some(post_send);
    context.ops.post_recv = Some(post_recv);
    (raw.qp_base.context, raw.qp_base.qp_type) = (&raw mut context, qp_type.0);
    let extended = &raw mut raw;
    let send_ops = SendOps::RDMA_WRITE_WITH_IMM | SendOps::SEND;
    let (slots, counted_by) =
        (Arc::new(SendSlots::new(SLOTS, false).into()), Arc::<CountedQps>::default());
    counted_by.add(Qpn(0x12), &slots);
    let batching = Some(Batching { raw: extended, send_ops, slots, counted_by });
    test(&mut Qp { raw: extended.cast(), qp_type, qpn: Qpn(0x12), has_srq: false, batching });
    NOTES.take()
}

#[test]
fn a_list_reaches_the_provider_field_by_field() {
    let mut claims_to_be_inline = Wr::read([LOCAL, LOCAL], REMOTE).id(3);
    claims_to_be_inline.flags = SendFlags::from_bits_retain(8);
    let list = [
        Wr::write(Payload::Inline(&[7, 8]), REMOTE)
            .with_imm(0x0102_0304)
            .id(1)
            .signaled()
            .solicited(),
        Wr::compare_swap(LOCAL, REMOTE, 5, 6).id(2).fenced(),
        claims_to_be_inline,
    ];
    assert_eq!(
        with_qp(QpType::RC, |qp| unsafe { qp.post_list(&list) }.unwrap()),
        [
            "1: op 1 flags 14 imm [1, 2, 3, 4] [7, 8] to 0x20 4",
            "2: op 5 flags 1 imm [0, 0, 0, 0] [0x10+8 key 3] to 0x20 4 5 6",
            "3: op 4 flags 0 imm [0, 0, 0, 0] [0x10+8 key 3][0x10+8 key 3] to 0x20 4",
        ]
    );
}

#[test]
fn a_remote_address_is_never_taken_for_an_address_handle() {
    let destination = unsafe { Destination::new(AhHandle(0xa0), Tag(0), Qpn(9), 11) };
    let notes = with_qp(QpType::UD, |qp| {
        let refused = unsafe {
            qp.post_list(&[Wr::write(LOCAL, REMOTE).to(destination), Wr::write(LOCAL, REMOTE)])
        }
        .unwrap_err();
        assert_eq!((refused.index(), refused.errno()), (1, Errno::EINVAL));
    });
    assert_eq!(notes, ["0: op 0 flags 0 imm [0, 0, 0, 0] [0x10+8 key 3] to 0xa0 9 11"]);
}

#[test]
fn the_first_bad_request_of_a_long_list_is_named() {
    let notes = with_qp(QpType::RC, |qp| {
        let mut sends: Vec<_> = (0..40).map(|id| Wr::send(LOCAL).id(id)).collect();
        sends[30].opcode = Opcode::BIND_MW;
        let refusal = |result: Result<(), PostError>| {
            result.map_err(|refused| (refused.index(), refused.errno()))
        };
        assert_eq!(refusal(unsafe { qp.post_list(&sends) }), Err((13, Errno::ENOMEM)));
        assert_eq!(refusal(unsafe { qp.post_list(&sends[14..]) }), Err((16, Errno::EOPNOTSUPP)));
        let receives: Vec<_> = (0..40).map(|id| Recv::new(LOCAL).id(id)).collect();
        assert_eq!(refusal(unsafe { qp.post_recv(&receives) }), Err((13, Errno::EINVAL)));
    });
    assert_eq!((notes.len(), notes.last().unwrap().as_str()), (13 + 16 + 13, "12: [0x10+8 key 3]"));
}

#[test]
fn a_batch_is_completed_or_aborted() {
    unsafe extern "C" fn start(_: *mut ibv_qp_ex) {
        note("start".into());
    }
    unsafe extern "C" fn abort(_: *mut ibv_qp_ex) {
        note("abort".into());
    }
    unsafe extern "C" fn complete(_: *mut ibv_qp_ex) -> c_int {
        note("complete".into());
        0
    }
    unsafe extern "C" fn write(qp: *mut ibv_qp_ex, rkey: u32, addr: u64, imm: u32) {
        let (id, flags) = unsafe { ((*qp).wr_id, (*qp).wr_flags) };
        note(format!("{id}: flags {flags} imm {:?} to {addr:#x} {rkey}", imm.to_ne_bytes()));
    }
    unsafe extern "C" fn sges(_: *mut ibv_qp_ex, count: usize, list: *const ibv_sge) {
        note(unsafe { entries(list, count) });
    }
    let notes = with_qp(QpType::RC, |qp| unsafe {
        let table = &mut *qp.batching.as_ref().unwrap().raw;
        table.wr_start = Some(start);
        table.wr_abort = Some(abort);
        table.wr_complete = Some(complete);
        table.wr_rdma_write_imm = Some(write);
        table.wr_set_sge_list = Some(sges);
        qp.post_batch(&[Wr::write(LOCAL, REMOTE).with_imm(0x0102_0304).id(1).signaled()]).unwrap();
        // The first was not declared, and the provider has no call for the second.
        for request in [Wr::read(LOCAL, REMOTE), Wr::send(LOCAL)] {
            assert_eq!(qp.post_batch(&[request]).unwrap_err().errno(), Errno::EOPNOTSUPP);
        }
    });
    assert_eq!(
        notes,
        [
            "start",
            "1: flags 2 imm [1, 2, 3, 4] to 0x20 4",
            "[0x10+8 key 3]",
            "complete",
            "start",
            "abort"
        ]
    );
}

#[test]
fn a_batch_never_starts_on_a_full_queue() {
    with_qp(QpType::RC, |qp| {
        // This provider has no batch calls, so a batch that gets as far as it gives `EOPNOTSUPP`.
        let is_stopped =
            || unsafe { qp.post_batch(&[Wr::send(LOCAL)]) }.unwrap_err().errno() == Errno::ENOMEM;
        let batching = qp.batching.as_ref().unwrap();
        let complete = |opcode| {
            batching.counted_by.note(&Completion::succeeded(0, qp.qpn, Success::new(opcode, 0)))
        };
        let post = |count| unsafe { qp.post_list(&vec![Wr::send(LOCAL); count]) }.unwrap();
        post(1);
        unsafe { qp.post_list(&[Wr::send(LOCAL).signaled(), Wr::send(LOCAL).id(REFUSED)]) }
            .unwrap_err();
        post(SLOTS as usize - 3);
        assert!(!is_stopped());
        post(1);
        complete(WcOpcode::RECV);
        assert!(is_stopped());

        complete(WcOpcode::SEND);
        post(1);
        assert!(!is_stopped(), "the completion freed two slots");
        post(1);
        assert!(is_stopped());
        batching.counted_by.note(&Completion::failed(0, qp.qpn, Status::WR_FLUSH_ERR, 0, None));
        assert!(!is_stopped(), "a count that may be wrong refuses nothing");
        batching.slots.lock().reset();
        post(SLOTS as usize);
        assert!(is_stopped());
    });
}

#[test]
fn no_qp_is_created_that_writes_memory_without_a_key() {
    unsafe extern "C" fn create(
        _: *mut ibv_context,
        _: *mut ibv_qp_init_attr_ex,
        extra: *mut Mlx5QpInit,
    ) -> *mut ibv_qp {
        note(unsafe { format!("mask {} flags {}", (*extra).comp_mask, (*extra).create_flags) });
        ptr::dangling_mut()
    }
    let (mut pd, mut attr) = (unsafe { mem::zeroed::<ibv_pd>() }, ibv_qp_init_attr_ex::zeroed());
    attr.pd = &raw mut pd;
    unsafe { create_raw(Provider::Mlx5(create), &mut attr) }.unwrap();
    assert_eq!(NOTES.take(), ["mask 1 flags 8"]);
    assert_eq!(
        unsafe { create_raw(Provider::Hns, &mut attr) }.unwrap_err().errno(),
        Errno::EOPNOTSUPP
    );
}

#[test]
fn the_mlx5_calls_are_found_once_the_provider_is_loaded() {
    let loaded = unsafe { libc::dlopen(c"libmlx5.so.1".as_ptr(), libc::RTLD_LAZY) };
    assert!(!loaded.is_null(), "libmlx5 comes with libibverbs-dev");
    assert!(provider::mlx5_calls().is_some());
}

#[test]
fn a_refused_modify_is_explained_from_the_table() {
    with_qp(QpType::RC, |qp| {
        let explain = |errno, mask| {
            let attr = QpAttr::new().with_mask(mask).with_state(QpState::RTR);
            qp.explain(
                sys::failure("modify_qp", errno),
                &attr,
                Some(QpAttr::new().with_state(QpState::INIT)),
            )
            .to_string()
        };
        let all = transition::rule(QpType::RC, QpState::INIT, QpState::RTR).unwrap().required;
        let short = all - QpMask::PATH_MTU - QpMask::RQ_PSN;
        assert_eq!(
            explain(Errno::EINVAL, short),
            "modify_qp INIT→RTR on RC QP 0x12: missing PATH_MTU, RQ_PSN"
        );
        assert_eq!(
            explain(Errno::EINVAL, all),
            "modify_qp INIT→RTR on RC QP 0x12: invalid argument"
        );
        assert_eq!(
            explain(Errno::EPERM, short),
            "modify_qp INIT→RTR on RC QP 0x12: operation not permitted"
        );
    });
}

fn poll(cq: *mut ibv_cq, is_extended: bool, max: usize) -> Vec<Completion> {
    let (cq, mut all) =
        (Cq { raw: cq, is_extended, vain_waits: 0.into(), counted: Arc::default() }, Vec::new());
    let count = unsafe { cq.poll(max, &mut |completion| all.push(completion)) }.unwrap();
    assert_eq!(count, all.len());
    all
}

#[test]
fn a_plain_cq_gives_only_the_fields_that_each_completion_defines() {
    /// Never runs dry: a receive, a send and a failure, in turn.
    unsafe extern "C" fn poll_cq(_: *mut ibv_cq, count: c_int, out: *mut ibv_wc) -> c_int {
        for (n, wc) in
            unsafe { slice::from_raw_parts_mut(out, count as usize) }.iter_mut().enumerate()
        {
            (wc.opcode, wc.status) = [(128, 0), (0, 0), (128, 200)][n % 3];
            (wc.wr_id, wc.qp_num, wc.byte_len, wc.vendor_err, wc.wc_flags, wc.src_qp) =
                (n as u64, 5, 6, 7, 2, 8);
            wc.imm_data_invalidated_rkey_union.imm_data = u32::from_ne_bytes([1, 2, 3, 4]);
        }
        count
    }
    let (mut context, mut cq): (ibv_context, ibv_cq) = unsafe { mem::zeroed() };
    context.ops.poll_cq = Some(poll_cq);
    cq.context = &raw mut context;
    let all = poll(&raw mut cq, false, 70);
    let received = all[0].success().unwrap();
    assert_eq!(
        (all.len(), received.byte_len, received.imm, received.src_qp),
        (70, 6, Some(0x0102_0304), Qpn(8))
    );
    assert_eq!(all[1].success().unwrap(), Success::new(WcOpcode::SEND, 0));
    assert_eq!(all[2].to_string(), "wr_id 2 on QP 0x5: Status(200) (vendor_err 0x7)");
}

#[test]
fn an_extended_cq_is_stepped_no_further_than_asked_and_ended_once() {
    /// Holds the completions 1 to 3.
    unsafe extern "C" fn next(cq: *mut ibv_cq_ex) -> c_int {
        let wr_id = unsafe { &mut (*cq).wr_id };
        *wr_id += 1;
        if *wr_id <= 3 { 0 } else { libc::ENOENT }
    }
    unsafe extern "C" fn start(cq: *mut ibv_cq_ex, _: *mut ibv_poll_cq_attr) -> c_int {
        unsafe { next(cq) }
    }
    unsafe extern "C" fn end(_: *mut ibv_cq_ex) {
        note("end".into());
    }
    unsafe extern "C" fn stamp(cq: *mut ibv_cq_ex) -> u64 {
        unsafe { (*cq).wr_id * 100 }
    }
    let mut cq: ibv_cq_ex = unsafe { mem::zeroed() };
    cq.start_poll = Some(start);
    cq.next_poll = Some(next);
    cq.end_poll = Some(end);
    cq.read_completion_ts = Some(stamp);
    let mut stamps = |max| -> Vec<u64> {
        poll((&raw mut cq).cast(), true, max)
            .iter()
            .map(|completion| completion.success().unwrap().timestamp.unwrap())
            .collect()
    };
    assert_eq!(
        [stamps(0), stamps(2), stamps(9), stamps(9)],
        [vec![], vec![100, 200], vec![300], vec![]]
    );
    assert_eq!(NOTES.take(), ["end", "end"]);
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

#[test]
fn an_event_names_its_object_and_an_unknown_one_follows_no_pointer() {
    assert_eq!(size_of::<RawAsyncEvent>(), size_of::<ibv_async_event>());
    let (mut event, mut qp) = (RawAsyncEvent::zeroed(), unsafe { mem::zeroed::<ibv_qp>() });
    event.event_type = 99;
    assert_eq!(unsafe { context::subject_of(&event) }, Subject::Device);
    qp.qp_context = sys::user_context(Tag(7));
    (event.event_type, event.element.qp) = (EventKind::QP_ACCESS_ERR.0, &raw mut qp);
    assert_eq!(unsafe { context::subject_of(&event) }, Subject::Qp(Tag(7)));
}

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
fn constants_have_the_values_of_the_headers() {
    macro_rules! same {
        ($ours:ident $value:tt $theirs:ident: $($name:ident = $c_name:ident)*) => {
            $(assert_eq!(u64::from(same!(@ $ours::$name, $value)), same!(@c $theirs::$c_name, $value), stringify!($c_name));)*
        };
        (@ $ours:expr, enum) => { $ours.0 };
        (@ $ours:expr, flag) => { $ours.bits() };
        (@c $theirs:expr, enum) => { $theirs as u64 };
        (@c $theirs:expr, flag) => { u64::from($theirs.0) };
    }
    same!(QpMask flag ibv_qp_attr_mask: STATE = IBV_QP_STATE CUR_STATE = IBV_QP_CUR_STATE
        EN_SQD_ASYNC_NOTIFY = IBV_QP_EN_SQD_ASYNC_NOTIFY ACCESS_FLAGS = IBV_QP_ACCESS_FLAGS
        PKEY_INDEX = IBV_QP_PKEY_INDEX PORT = IBV_QP_PORT QKEY = IBV_QP_QKEY AV = IBV_QP_AV
        PATH_MTU = IBV_QP_PATH_MTU TIMEOUT = IBV_QP_TIMEOUT RETRY_CNT = IBV_QP_RETRY_CNT
        RNR_RETRY = IBV_QP_RNR_RETRY RQ_PSN = IBV_QP_RQ_PSN SQ_PSN = IBV_QP_SQ_PSN CAP = IBV_QP_CAP
        MAX_QP_RD_ATOMIC = IBV_QP_MAX_QP_RD_ATOMIC MAX_DEST_RD_ATOMIC = IBV_QP_MAX_DEST_RD_ATOMIC
        ALT_PATH = IBV_QP_ALT_PATH MIN_RNR_TIMER = IBV_QP_MIN_RNR_TIMER DEST_QPN = IBV_QP_DEST_QPN
        PATH_MIG_STATE = IBV_QP_PATH_MIG_STATE RATE_LIMIT = IBV_QP_RATE_LIMIT);
    same!(Access flag ibv_access_flags: LOCAL_WRITE = IBV_ACCESS_LOCAL_WRITE
        REMOTE_WRITE = IBV_ACCESS_REMOTE_WRITE REMOTE_READ = IBV_ACCESS_REMOTE_READ
        REMOTE_ATOMIC = IBV_ACCESS_REMOTE_ATOMIC ON_DEMAND = IBV_ACCESS_ON_DEMAND
        ZERO_BASED = IBV_ACCESS_ZERO_BASED RELAXED_ORDERING = IBV_ACCESS_RELAXED_ORDERING);
    same!(SendOps flag ibv_qp_create_send_ops_flags: SEND = IBV_QP_EX_WITH_SEND
        RDMA_READ = IBV_QP_EX_WITH_RDMA_READ ATOMIC_FETCH_AND_ADD = IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD);
    same!(DeviceCaps flag ibv_device_cap_flags: SRQ_RESIZE = IBV_DEVICE_SRQ_RESIZE
        AUTO_PATH_MIG = IBV_DEVICE_AUTO_PATH_MIG BAD_QKEY_CNTR = IBV_DEVICE_BAD_QKEY_CNTR);
    same!(Status enum ibv_wc_status: LOC_PROT_ERR = IBV_WC_LOC_PROT_ERR WR_FLUSH_ERR = IBV_WC_WR_FLUSH_ERR
        REM_ACCESS_ERR = IBV_WC_REM_ACCESS_ERR RNR_RETRY_EXC_ERR = IBV_WC_RNR_RETRY_EXC_ERR
        TM_RNDV_INCOMPLETE = IBV_WC_TM_RNDV_INCOMPLETE);
    same!(WcOpcode enum ibv_wc_opcode: FETCH_ADD = IBV_WC_FETCH_ADD RECV = IBV_WC_RECV DRIVER3 = IBV_WC_DRIVER3);
    same!(EventKind enum ibv_event_type: SQ_DRAINED = IBV_EVENT_SQ_DRAINED WQ_FATAL = IBV_EVENT_WQ_FATAL
        QP_LAST_WQE_REACHED = IBV_EVENT_QP_LAST_WQE_REACHED);
    same!(QpState enum ibv_qp_state: RTR = IBV_QPS_RTR SQE = IBV_QPS_SQE ERR = IBV_QPS_ERR);
    same!(QpType enum ibv_qp_type: RC = IBV_QPT_RC UC = IBV_QPT_UC UD = IBV_QPT_UD);
    same!(Mtu enum ibv_mtu: MTU_256 = IBV_MTU_256 MTU_4096 = IBV_MTU_4096);
    assert_eq!(
        [Errno::EOPNOTSUPP.0, Errno::ENODATA.0, Errno::ETIMEDOUT.0],
        [libc::EOPNOTSUPP, libc::ENODATA, libc::ETIMEDOUT]
    );
}

#[test]
fn the_reactor_wakes_for_a_descriptor_and_a_time_and_not_for_an_ended_watch() {
    struct Sender(mpsc::Sender<&'static str>, &'static str);
    impl Wake for Sender {
        fn wake(self: Arc<Self>) {
            self.0.send(self.1).unwrap();
        }
    }
    let (reactor, (sender, woken), (reader, mut writer)) =
        (Reactor::default(), mpsc::channel(), std::io::pipe().unwrap());
    let watch = |awaited, name| {
        reactor.watch(awaited, Waker::from(Arc::new(Sender(sender.clone(), name)))).unwrap()
    };
    let next = || woken.recv_timeout(Duration::from_secs(60)).unwrap();

    reactor.unwatch(watch(Awaited::Readable(reader.as_raw_fd()), "ended"));
    watch(Awaited::Readable(reader.as_raw_fd()), "descriptor");
    watch(Awaited::Time(Duration::MAX), "never");
    watch(Awaited::Time(reactor::now() + Duration::from_millis(1)), "time");
    assert_eq!(next(), "time");
    writer.write_all(b"x").unwrap();
    assert_eq!(next(), "descriptor");

    // The thread ends, and drops the last waker unwoken.
    drop((reactor, sender));
    assert_eq!(
        woken.recv_timeout(Duration::from_secs(60)),
        Err(mpsc::RecvTimeoutError::Disconnected)
    );
}
