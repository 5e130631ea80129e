//! Shared receive queues, plain and XRC.
//!
//! mlx5 finds a completion's queue by an index, which it hands out again, and it leaves an XRC
//! SRQ's completions in the CQ when the SRQ is destroyed. Polling one would then use the memory of
//! whatever has the index next. So the CQ is emptied before any other queue can be created.

use rdma_sys::{self as c, ibv_srq_attr_mask as SrqMask, ibv_srq_init_attr_mask as InitMask};
use verbsim_api::{PdHandle, Result, SrqAttr, SrqChange, SrqHandle, SrqInit, Srqn};

use crate::cq::Cq;
use crate::nic::Nic;
use crate::sys::{
    Zeroed, call_extended, check, created, handle_of, object_of, unboxed, user_context,
};

impl Nic {
    /// # Safety
    ///
    /// `pd` and the handles in `init` must be live.
    pub unsafe fn create_srq(&self, pd: PdHandle, init: &SrqInit) -> Result<SrqHandle> {
        let mut attr = c::ibv_srq_init_attr_ex::zeroed();
        (attr.srq_context, attr.pd) = (user_context(init.tag), self.locking_domain(pd));
        (attr.attr.max_wr, attr.attr.max_sge) = (init.max_wr, init.max_sge);
        let Some((xrcd, cq)) = init.xrc else {
            // SAFETY: the caller's promise. The extended attributes start with the plain ones.
            let raw = unsafe { c::ibv_create_srq(attr.pd, (&raw mut attr).cast()) };
            return Ok(SrqHandle(handle_of(created("create_srq", raw)?)));
        };
        self.provider.check_keeps_to_keys("create_srq")?;
        let mask = InitMask::IBV_SRQ_INIT_ATTR_TYPE
            | InitMask::IBV_SRQ_INIT_ATTR_PD
            | InitMask::IBV_SRQ_INIT_ATTR_XRCD
            | InitMask::IBV_SRQ_INIT_ATTR_CQ;
        (attr.comp_mask, attr.srq_type) = (mask.0, c::ibv_srq_type::IBV_SRQT_XRC);
        let mut xrc_srqs = self.xrc_srqs.write();
        // SAFETY: the caller's promise.
        let raw = unsafe {
            (attr.xrcd, attr.cq) = (object_of(xrcd.0), unboxed::<Cq>(cq.0).raw);
            call_extended!(created("create_srq"), self.raw, create_srq_ex(self.raw, &mut attr))?
        };
        let srq = SrqHandle(handle_of(raw));
        if self.provider.is_mlx5() {
            xrc_srqs.insert(srq, cq);
        }
        Ok(srq)
    }

    /// # Safety
    ///
    /// The SRQ must be live.
    pub unsafe fn srq_number(&self, srq: SrqHandle) -> Result<Srqn> {
        let mut number = 0;
        // SAFETY: the caller's promise.
        unsafe {
            call_extended!(
                check("get_srq_num"),
                self.raw,
                get_srq_num(object_of(srq.0), &mut number)
            )?;
        }
        Ok(Srqn(number))
    }

    /// # Safety
    ///
    /// The SRQ must be live.
    pub unsafe fn destroy_srq(&self, srq: SrqHandle) -> Result<()> {
        // SAFETY: the caller's promise.
        let destroy = || check("destroy_srq", unsafe { c::ibv_destroy_srq(object_of(srq.0)) });
        let mut xrc_srqs = self.xrc_srqs.write();
        let Some(cq) = xrc_srqs.get(&srq) else { return destroy() };
        // SAFETY: the CQ lives while the SRQ uses it, and then `destroy_cq` waits for the lock.
        unsafe { unboxed::<Cq>(cq.0).empty_after(destroy) }?;
        xrc_srqs.remove(&srq);
        Ok(())
    }
}

/// # Safety
///
/// The SRQ must be live.
pub unsafe fn modify(srq: SrqHandle, change: &SrqChange) -> Result<()> {
    let mask = change.max_wr.map_or(0, |_| SrqMask::IBV_SRQ_MAX_WR.0)
        | change.limit.map_or(0, |_| SrqMask::IBV_SRQ_LIMIT.0);
    let (max_wr, srq_limit) = (change.max_wr.unwrap_or(0), change.limit.unwrap_or(0));
    let mut attr = c::ibv_srq_attr { max_wr, max_sge: 0, srq_limit };
    // SAFETY: the caller's promise.
    check("modify_srq", unsafe {
        c::ibv_modify_srq(object_of(srq.0), &mut attr, mask.cast_signed())
    })
}

/// # Safety
///
/// The SRQ must be live.
pub unsafe fn query(srq: SrqHandle) -> Result<SrqAttr> {
    let mut queried = c::ibv_srq_attr::zeroed();
    // SAFETY: the caller's promise.
    check("query_srq", unsafe { c::ibv_query_srq(object_of(srq.0), &mut queried) })?;
    let mut attr = SrqAttr::default();
    (attr.max_wr, attr.max_sge, attr.limit) = (queried.max_wr, queried.max_sge, queried.srq_limit);
    Ok(attr)
}
