//! An id's QP and SRQ, and the CQs that they get if the program gives none.

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::{mem, ptr};

use verbsim_api::cm::ManagedQp;
use verbsim_api::{Gid, Lid, QpAttr, QpType, Qpn, Result};

use super::c::rdma_cm_id;
use super::id::Id;
use super::libibverbs::{self, done, made};
use crate::c::{
    self, ibv_comp_channel, ibv_cq, ibv_pd, ibv_qp, ibv_qp_init_attr, ibv_qp_init_attr_ex,
    ibv_srq_init_attr, ibv_srq_init_attr_ex,
};
use crate::convert::qp_attr_to_c;
use crate::entry::{given, guard, int, invalid, or_minus_one, put, required};
use crate::verbs::context::Context;

/// The QP is whichever the `qp` field names at the time.
impl ManagedQp for Id {
    fn is_present(&self) -> bool {
        // SAFETY: the id is alive.
        !unsafe { (*self.c()).qp }.is_null()
    }

    fn qpn(&self) -> Qpn {
        // SAFETY: the QP is alive.
        Qpn(self.qp().map_or(0, |qp| unsafe { (*qp).qp_num }))
    }

    fn has_srq(&self) -> bool {
        // SAFETY: the QP is alive.
        self.qp().is_ok_and(|qp| !unsafe { (*qp).srq }.is_null())
    }

    fn modify(&self, attr: &QpAttr) -> Result<()> {
        let mask = attr.mask.bits().cast_signed();
        // SAFETY: the QP is alive.
        done(unsafe { libibverbs::ibv_modify_qp(self.qp()?, &mut qp_attr_to_c(attr), mask) })
    }

    fn attach_mcast(&self, gid: Gid, lid: Lid) -> Result<()> {
        // SAFETY: the QP is alive.
        done(unsafe { libibverbs::ibv_attach_mcast(self.qp()?, &gid.into(), lid.0) })
    }

    fn detach_mcast(&self, gid: Gid, lid: Lid) -> Result<()> {
        // SAFETY: the QP is alive.
        done(unsafe { libibverbs::ibv_detach_mcast(self.qp()?, &gid.into(), lid.0) })
    }
}

impl Id {
    /// Programs leave the field dangling after `ibv_destroy_qp`, and with librdmacm get away with it.
    fn qp(&self) -> Result<*mut ibv_qp> {
        // SAFETY: the id is alive, and its context stays open.
        unsafe {
            let qp = required((*self.c()).qp)?;
            let is_ours = qp == self.made_qp.load(Ordering::Acquire);
            if is_ours && !Context::of((*self.c()).verbs)?.has_object_at(qp.addr()) {
                return Err(invalid("the id's QP has been destroyed"));
            }
            Ok(qp)
        }
    }

    fn device(&self) -> Result<usize> {
        self.state().device.ok_or_else(|| invalid("the id has no device yet"))
    }

    /// Fills a pair of the id's fields, unless the size is 0.
    unsafe fn create_cq(
        &self,
        channel: *mut *mut ibv_comp_channel,
        cq: *mut *mut ibv_cq,
        size: u32,
    ) -> Result<()> {
        if size > 0 {
            // SAFETY: the caller's promise; the context is open.
            unsafe {
                let (verbs, context) = ((*self.c()).verbs, self.c().cast());
                *channel = made(libibverbs::ibv_create_comp_channel(verbs))?;
                *cq = made(libibverbs::ibv_create_cq(verbs, int(size), context, *channel, 0))?;
            }
        }
        Ok(())
    }

    fn create_cqs(&self, send_size: u32, recv_size: u32) -> Result<()> {
        let c = self.c();
        // SAFETY: the fields are the id's.
        unsafe {
            self.create_cq(&raw mut (*c).recv_cq_channel, &raw mut (*c).recv_cq, recv_size)?;
            self.create_cq(&raw mut (*c).send_cq_channel, &raw mut (*c).send_cq, send_size)
        }
    }

    fn destroy_cqs(&self) {
        let c = self.c();
        // SAFETY: each field is null, or names an object that is the id's.
        unsafe {
            if (*c).qp_type == QpType::XRC_RECV.0 && !(*c).srq.is_null() {
                return;
            }
            let cqs = [mem::take(&mut (*c).recv_cq), mem::take(&mut (*c).send_cq)];
            distinct(cqs).for_each(|cq| _ = libibverbs::ibv_destroy_cq(cq));
            let channels = [&mut (*c).recv_cq_channel, &mut (*c).send_cq_channel].map(mem::take);
            distinct(channels).for_each(|it| _ = libibverbs::ibv_destroy_comp_channel(it));
        }
    }

    /// `attr` is the program's, and may be shorter than ours.
    unsafe fn create_qp(&self, attr: *mut ibv_qp_init_attr_ex) -> Result<()> {
        let (c, device) = (self.c(), self.device()?);
        // SAFETY: the caller's promise; the id is alive.
        unsafe {
            if self.is_present() {
                return Err(invalid("the id has a QP already"));
            }
            if (*attr).comp_mask & c::IBV_QP_INIT_ATTR_PD == 0 || (*attr).pd.is_null() {
                (*attr).comp_mask |= c::IBV_QP_INIT_ATTR_PD;
                (*attr).pd = (*c).pd;
            } else if (*(*attr).pd).context != (*c).verbs {
                return Err(invalid("the PD is not of the id's context"));
            }
            let cqs = [[(*attr).send_cq, (*c).send_cq], [(*attr).recv_cq, (*c).recv_cq]];
            if cqs.iter().any(|&pair| distinct(pair).count() > 1) {
                return Err(invalid("the id has another CQ already"));
            }
            let has_xrcd =
                (*attr).comp_mask & c::IBV_QP_INIT_ATTR_XRCD != 0 && !(*attr).xrcd.is_null();
            if (*c).qp_type == QpType::XRC_RECV.0 && !has_xrcd {
                (*attr).xrcd = self.host.xrcd(device)?;
                (*attr).comp_mask |= c::IBV_QP_INIT_ATTR_XRCD;
            }
            let [sends, receives] = cqs.map(|pair| u32::from(distinct(pair).count() == 0));
            let cap = (*attr).cap;
            self.create_cqs(sends * cap.max_send_wr, receives * cap.max_recv_wr)
                .and_then(|()| self.create_qp_on_own_queues(attr))
                .inspect_err(|_| self.destroy_cqs())
        }
    }

    unsafe fn create_qp_on_own_queues(&self, attr: *mut ibv_qp_init_attr_ex) -> Result<()> {
        let c = self.c();
        // SAFETY: the caller's promise; the id is alive.
        unsafe {
            default_to(&mut (*attr).send_cq, (*c).send_cq);
            default_to(&mut (*attr).recv_cq, (*c).recv_cq);
            default_to(&mut (*attr).srq, (*c).srq);
            let qp = libibverbs::create_qp_ex((*c).verbs, attr)?;
            self.made_qp.store(qp, Ordering::Release);
            (*c).qp = qp;
            let managed: Arc<dyn ManagedQp> = self.share();
            self.library.set_qp(self.handle, &managed).inspect_err(|_| self.destroy_qp())?;
            (*c).pd = (*qp).pd;
        }
        Ok(())
    }

    fn destroy_qp(&self) {
        let qp = self.qp();
        self.made_qp.store(ptr::null_mut(), Ordering::Release);
        // SAFETY: the id and the QP are alive.
        unsafe {
            (*self.c()).qp = ptr::null_mut();
            _ = qp.map(|qp| libibverbs::ibv_destroy_qp(qp));
        }
    }

    /// `attr` is the program's, and may be shorter than ours.
    unsafe fn create_srq(&self, attr: *mut ibv_srq_init_attr_ex) -> Result<()> {
        let (c, device) = (self.c(), self.device()?);
        // SAFETY: the caller's promise; the id is alive.
        unsafe {
            let mask = (*attr).comp_mask;
            if mask & c::IBV_SRQ_INIT_ATTR_TYPE == 0 {
                return Err(invalid("the SRQ has no type"));
            }
            if mask & c::IBV_SRQ_INIT_ATTR_PD == 0 || (*attr).pd.is_null() {
                (*attr).pd = (*c).pd;
                (*attr).comp_mask |= c::IBV_SRQ_INIT_ATTR_PD;
            }
            if (*attr).srq_type == c::IBV_SRQT_XRC {
                if mask & c::IBV_SRQ_INIT_ATTR_XRCD == 0 || (*attr).xrcd.is_null() {
                    (*attr).xrcd = self.host.xrcd(device)?;
                }
                if mask & c::IBV_SRQ_INIT_ATTR_CQ == 0 || (*attr).cq.is_null() {
                    self.create_cqs(0, (*attr).attr.max_wr).inspect_err(|_| self.destroy_cqs())?;
                    (*attr).cq = (*c).recv_cq;
                }
                (*attr).comp_mask |= c::IBV_SRQ_INIT_ATTR_XRCD | c::IBV_SRQ_INIT_ATTR_CQ;
            }
            let srq = libibverbs::create_srq_ex((*c).verbs, attr);
            (*c).srq = srq.inspect_err(|_| self.destroy_cqs())?;
        }
        Ok(())
    }
}

/// Those that are not null, each once.
fn distinct<T>([first, second]: [*mut T; 2]) -> impl Iterator<Item = *mut T> {
    [Some(first), (second != first).then_some(second)]
        .into_iter()
        .flatten()
        .filter(|it| !it.is_null())
}

fn default_to<T>(field: &mut *mut T, default: *mut T) {
    if field.is_null() {
        *field = default;
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_create_qp_ex(
    id: *mut rdma_cm_id,
    attr: *mut ibv_qp_init_attr_ex,
) -> c_int {
    // SAFETY: the caller's promise.
    or_minus_one(|| unsafe { Id::of(id)?.create_qp(required(attr)?) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_create_qp(
    id: *mut rdma_cm_id,
    pd: *mut ibv_pd,
    attr: *mut ibv_qp_init_attr,
) -> c_int {
    // SAFETY: the caller's promise; the extended struct starts with the plain one's fields.
    or_minus_one(|| unsafe {
        let mut extended = ibv_qp_init_attr_ex::default();
        let plain = (&raw mut extended).cast::<ibv_qp_init_attr>();
        plain.write(*given(attr)?);
        (extended.comp_mask, extended.pd) = (c::IBV_QP_INIT_ATTR_PD, pd);
        Id::of(id)?.create_qp(&raw mut extended)?;
        put(attr, (&raw const extended).cast::<ibv_qp_init_attr>().read())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_destroy_qp(id: *mut rdma_cm_id) {
    let destroy = |id: &Id| {
        id.destroy_qp();
        id.destroy_cqs();
        Ok(())
    };
    // SAFETY: the caller's promise.
    _ = guard(|| unsafe { Id::unless_inherited(id, destroy) });
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_create_srq_ex(
    id: *mut rdma_cm_id,
    attr: *mut ibv_srq_init_attr_ex,
) -> c_int {
    // SAFETY: the caller's promise.
    or_minus_one(|| unsafe { Id::of(id)?.create_srq(required(attr)?) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_create_srq(
    id: *mut rdma_cm_id,
    pd: *mut ibv_pd,
    attr: *mut ibv_srq_init_attr,
) -> c_int {
    // SAFETY: the caller's promise.
    or_minus_one(|| unsafe {
        let (id, plain) = (Id::of(id)?, *given(attr)?);
        let is_xrc = (*id.c()).qp_type == QpType::XRC_RECV.0;
        let mut extended = ibv_srq_init_attr_ex {
            srq_context: plain.srq_context,
            attr: plain.attr,
            comp_mask: c::IBV_SRQ_INIT_ATTR_TYPE | c::IBV_SRQ_INIT_ATTR_PD,
            srq_type: if is_xrc { c::IBV_SRQT_XRC } else { c::IBV_SRQT_BASIC },
            pd,
            ..ibv_srq_init_attr_ex::default()
        };
        id.create_srq(&raw mut extended)?;
        put(attr, ibv_srq_init_attr { attr: extended.attr, ..plain })
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_destroy_srq(id: *mut rdma_cm_id) {
    // SAFETY: the caller's promise; a null SRQ is refused.
    _ = guard(|| unsafe {
        Id::unless_inherited(id, |id| {
            libibverbs::ibv_destroy_srq(mem::take(&mut (*id.c()).srq));
            id.destroy_cqs();
            Ok(())
        })
    });
}
