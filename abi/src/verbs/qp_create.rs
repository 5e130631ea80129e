//! Creating queue pairs, and opening them by number.

use std::ptr;
use std::sync::Mutex;

use verbsim_api::{
    Errno, HashFields, HashFunctions, QpFlags, QpInfo, QpInit, QpState, QpType, Qpn, Result, Rss,
    SendOps,
};

use super::batch::{self, Batching};
use super::context::Context;
use super::cq::Cq;
use super::domain::{Pd, Xrcd};
use super::event::Events;
use super::list::Receives;
use super::object::Kind;
use super::qp::{Qp, QpLayout};
use super::queue_memory;
use super::srq::Srq;
use super::work_queue::Table;
use crate::c::{
    self, ibv_context, ibv_pd, ibv_qp, ibv_qp_ex, ibv_qp_init_attr, ibv_qp_init_attr_ex,
};
use crate::convert::{caps_from_c, caps_to_c};
use crate::entry::{check_mask, given, given_slice, invalid, or_null, required};

/// # Safety
///
/// The caller's promise, for the table and the key.
unsafe fn rss_from_c(context: &Context, attr: &ibv_qp_init_attr_ex) -> Result<Option<Rss>> {
    const BOTH: u32 = c::IBV_QP_INIT_ATTR_IND_TABLE | c::IBV_QP_INIT_ATTR_RX_HASH;
    match attr.comp_mask & BOTH {
        0 => return Ok(None),
        BOTH => {}
        _ => return Err(invalid("a hash QP needs both a table and a hash")),
    }
    let hash = &attr.rx_hash_conf;
    // SAFETY: the caller's promise.
    let (table, key) = unsafe {
        let key = given_slice(hash.rx_hash_key, hash.rx_hash_key_len.into())?;
        (Table::find_in(context, attr.rwq_ind_tbl)?.0, key)
    };
    let mut rss = Rss::toeplitz(table, key, HashFields::from_bits_retain(hash.rx_hash_fields_mask));
    rss.function = HashFunctions::from_bits_retain(hash.rx_hash_function);
    Ok(Some(rss))
}

/// # Safety
///
/// The caller's promise, for the objects in `attr` that its type uses.
unsafe fn init_from_c(context: &Context, attr: &ibv_qp_init_attr_ex) -> Result<QpInit> {
    check_mask(attr.comp_mask, (c::IBV_QP_INIT_ATTR_SEND_OPS_FLAGS << 1) - 1, Errno::EOPNOTSUPP)?;
    let has = |bit| attr.comp_mask & bit != 0;
    let mut init = QpInit::default();
    // The model's numbers for the vendors' types mean nothing in C.
    init.qp_type = QpType(attr.qp_type.min(c::IBV_QPT_DRIVER));
    (init.caps, init.signal_all) = (caps_from_c(attr.cap), attr.sq_sig_all != 0);
    if has(c::IBV_QP_INIT_ATTR_CREATE_FLAGS) {
        init.flags = QpFlags::from_bits_retain(attr.create_flags.into());
    }
    if has(c::IBV_QP_INIT_ATTR_MAX_TSO_HEADER) {
        init.max_tso_header = attr.max_tso_header;
    }
    if has(c::IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) {
        init.send_ops = SendOps::from_bits_retain(attr.send_ops_flags);
    }
    // SAFETY: the caller's promise.
    unsafe {
        init.rss = rss_from_c(context, attr)?;
        if init.qp_type == QpType::XRC_RECV {
            let xrcd = if has(c::IBV_QP_INIT_ATTR_XRCD) { attr.xrcd } else { ptr::null_mut() };
            init.xrcd = Xrcd::find_any_in(context, xrcd)?.map(|xrcd| xrcd.0);
            return Ok(init);
        }
        if has(c::IBV_QP_INIT_ATTR_PD) {
            init.pd = Pd::find_any_in(context, attr.pd)?.map(|pd| pd.handle);
        }
        init.send_cq = Cq::find_any_in(context, attr.send_cq)?.map(|cq| cq.handle);
        if init.qp_type != QpType::XRC_SEND {
            init.recv_cq = Cq::find_any_in(context, attr.recv_cq)?.map(|cq| cq.handle);
            init.srq = Srq::find_any_in(context, attr.srq)?.map(|srq| srq.handle);
        }
    }
    Ok(init)
}

fn publish(
    context: &Context,
    attr: &ibv_qp_init_attr_ex,
    qp_type: QpType,
    info: QpInfo,
    events: Box<Events>,
) -> *mut ibv_qp {
    let tag = events.tag();
    let qp = Qp {
        handle: info.handle,
        qp_type,
        caps: info.caps,
        signals_all: attr.sq_sig_all != 0,
        is_extended: attr.comp_mask & c::IBV_QP_INIT_ATTR_SEND_OPS_FLAGS != 0,
        events,
        receives: Receives::new(info.caps.max_recv_sge),
        list: Mutex::default(),
        batching: Batching::default(),
    };
    let qp = qp.publish(context, |context, handle| {
        let qp_base = ibv_qp {
            context,
            qp_context: attr.qp_context,
            pd: if attr.comp_mask & c::IBV_QP_INIT_ATTR_PD != 0 {
                attr.pd
            } else {
                ptr::null_mut()
            },
            send_cq: attr.send_cq,
            recv_cq: attr.recv_cq,
            srq: attr.srq,
            handle,
            qp_num: info.qpn.0,
            state: QpState::RESET.0,
            qp_type: attr.qp_type,
            ..ibv_qp::default()
        };
        QpLayout { extended: ibv_qp_ex { qp_base, ..batch::calls() }, mlx5: batch::mlx5_calls() }
    });
    // SAFETY: the events are its own.
    unsafe { Events::link(tag, qp) }
}

/// Lets `adjust` add what a vendor's call asks for, and writes the real sizes to `attr`.
///
/// # Safety
///
/// The caller's promise, for the objects in `attr`.
pub unsafe fn create(
    context: &Context,
    attr: &mut ibv_qp_init_attr_ex,
    adjust: impl FnOnce(&mut QpInit) -> Result<()>,
) -> Result<*mut ibv_qp> {
    // SAFETY: the caller's promise.
    let (mut init, events) = (unsafe { init_from_c(context, attr) }?, Box::<Events>::default());
    adjust(&mut init)?;
    if init.rss.is_none() && !matches!(init.qp_type, QpType::XRC_RECV | QpType::DCT) {
        queue_memory::check(context, "MLX_QP_ALLOC_TYPE")?;
    }
    init.tag = events.tag();
    // SAFETY: the handles are those of live objects.
    let info = unsafe { context.verbs()?.create_qp(&init) }?;
    attr.cap = caps_to_c(info.caps);
    Ok(publish(context, attr, init.qp_type, info, events))
}

/// The same, from the plain attributes.
///
/// # Safety
///
/// The caller's promise.
pub unsafe fn create_plain(
    pd: *mut ibv_pd,
    attr: *mut ibv_qp_init_attr,
    adjust: impl FnOnce(&mut QpInit) -> Result<()>,
) -> Result<*mut ibv_qp> {
    // SAFETY: the caller's promise.
    unsafe {
        let plain = &mut *required(attr)?;
        let mut extended = ibv_qp_init_attr_ex {
            qp_context: plain.qp_context,
            send_cq: plain.send_cq,
            recv_cq: plain.recv_cq,
            srq: plain.srq,
            cap: plain.cap,
            qp_type: plain.qp_type,
            sq_sig_all: plain.sq_sig_all,
            comp_mask: c::IBV_QP_INIT_ATTR_PD,
            pd,
            ..ibv_qp_init_attr_ex::default()
        };
        create(&Pd::find(pd)?.context, &mut extended, adjust).inspect(|_| plain.cap = extended.cap)
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_create_qp(
    pd: *mut ibv_pd,
    attr: *mut ibv_qp_init_attr,
) -> *mut ibv_qp {
    // SAFETY: the caller's promise.
    or_null(|| unsafe { create_plain(pd, attr, |_| Ok(())) })
}

pub unsafe extern "C" fn create_qp_ex(
    context: *mut ibv_context,
    attr: *mut ibv_qp_init_attr_ex,
) -> *mut ibv_qp {
    // SAFETY: the caller's promise.
    or_null(|| unsafe { create(Context::of(context)?, &mut *required(attr)?, |_| Ok(())) })
}

pub unsafe extern "C" fn open_qp(
    context: *mut ibv_context,
    attr: *mut c::ibv_qp_open_attr,
) -> *mut ibv_qp {
    const NEEDED: u32 =
        c::IBV_QP_OPEN_ATTR_NUM | c::IBV_QP_OPEN_ATTR_XRCD | c::IBV_QP_OPEN_ATTR_TYPE;
    // SAFETY: the caller's promise.
    or_null(|| unsafe {
        let (context, attr) = (Context::of(context)?, given(attr)?);
        check_mask(attr.comp_mask, NEEDED | c::IBV_QP_OPEN_ATTR_CONTEXT, Errno::EOPNOTSUPP)?;
        if attr.comp_mask & NEEDED != NEEDED || attr.qp_type != QpType::XRC_RECV.0 {
            return Err(invalid("only an XRC_RECV QP can be opened, by its number and domain"));
        }
        let (xrcd, events) = (Xrcd::find_in(context, attr.xrcd)?.0, Box::<Events>::default());
        let info = context.verbs()?.open_qp(xrcd, Qpn(attr.qp_num), events.tag())?;
        let (qp_context, qp_type) = (attr.qp_context, attr.qp_type);
        let shown = ibv_qp_init_attr_ex { qp_context, qp_type, ..ibv_qp_init_attr_ex::default() };
        Ok(publish(context, &shown, QpType::XRC_RECV, info, events))
    })
}
