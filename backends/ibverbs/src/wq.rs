//! Work queues and indirection tables.

use std::ptr;

use parking_lot::Mutex;
use rdma_sys::{self as c, ibv_wq_attr_mask as WqMask, ibv_wq_init_attr_mask as InitMask};
use verbsim_api::{
    PdHandle, PostError, Qpn, Recv, Result, TableHandle, WqChange, WqHandle, WqInfo, WqInit,
};

use crate::cq::Cq;
use crate::nic::Nic;
use crate::post::post_receives;
use crate::sys::{
    MAX_COUNT, bit_if, boxed, call_extended, destroy_boxed, extended_op, handle_of, invalid,
    object_of, unboxed, user_context,
};

/// The kernel's limit. libibverbs copies a table to the stack before the kernel sees it.
const MAX_TABLE: usize = 1 << 13;

struct Wq {
    raw: *mut c::ibv_wq,
    /// mlx5 rewinds the ring on the way to RDY without the lock that posting takes.
    ring: Mutex<()>,
}

impl Nic {
    /// # Safety
    ///
    /// `pd` and the CQ must be live.
    pub unsafe fn create_wq(&self, pd: PdHandle, init: &WqInit) -> Result<WqInfo> {
        if init.max_wr.max(init.max_sge) > MAX_COUNT {
            return Err(invalid("create_wq", "a larger queue than any device has"));
        }
        let mut attr = c::ibv_wq_init_attr {
            wq_context: user_context(init.tag),
            wq_type: c::ibv_wq_type::IBV_WQT_RQ,
            max_wr: init.max_wr,
            max_sge: init.max_sge,
            pd: self.locking_domain(pd),
            // SAFETY: the caller's promise.
            cq: unsafe { unboxed::<Cq>(init.cq.0) }.raw,
            comp_mask: bit_if(!init.flags.is_empty(), InitMask::IBV_WQ_INIT_ATTR_FLAGS.0),
            create_flags: init.flags.bits(),
        };
        let _xrc_srqs = self.xrc_srqs.read();
        // SAFETY: the caller's promise; the queue is new.
        unsafe {
            let raw =
                call_extended!(created("create_wq"), self.raw, create_wq(self.raw, &mut attr))?;
            // Providers leave what events need to the header's inline function.
            ((*raw).wq_context, (*raw).events_completed) = (attr.wq_context, 0);
            libc::pthread_mutex_init((&raw mut (*raw).mutex).cast(), ptr::null());
            libc::pthread_cond_init((&raw mut (*raw).cond).cast(), ptr::null());
            let handle = WqHandle(boxed(Wq { raw, ring: Mutex::default() }));
            Ok(WqInfo::new(handle, Qpn((*raw).wq_num), attr.max_wr, attr.max_sge))
        }
    }

    /// # Safety
    ///
    /// `wq` must be live.
    pub unsafe fn modify_wq(&self, wq: WqHandle, change: &WqChange) -> Result<()> {
        let mut attr = c::ibv_wq_attr {
            attr_mask: bit_if(change.state.is_some(), WqMask::IBV_WQ_ATTR_STATE.0)
                | bit_if(change.cur_state.is_some(), WqMask::IBV_WQ_ATTR_CURR_STATE.0)
                | bit_if(!change.flags_mask.is_empty(), WqMask::IBV_WQ_ATTR_FLAGS.0),
            wq_state: change.state.unwrap_or_default().0,
            curr_wq_state: change.cur_state.unwrap_or_default().0,
            flags: change.flags.bits(),
            flags_mask: change.flags_mask.bits(),
        };
        // SAFETY: the caller's promise.
        unsafe {
            let wq = unboxed::<Wq>(wq.0);
            let _ring = wq.ring.lock();
            call_extended!(check("modify_wq"), self.raw, modify_wq(wq.raw, &mut attr))
        }
    }

    /// # Safety
    ///
    /// `wq` must be live.
    pub unsafe fn destroy_wq(&self, wq: WqHandle) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            destroy_boxed("destroy_wq", wq.0, |wq: &Wq| {
                extended_op!(self.raw, destroy_wq)
                    .map_or(libc::EOPNOTSUPP, |destroy| destroy(wq.raw))
            })
        }
    }

    /// # Safety
    ///
    /// The queues must be live.
    pub unsafe fn create_table(&self, wqs: &[WqHandle]) -> Result<TableHandle> {
        const CALL: &str = "create_rwq_ind_table";
        if !wqs.len().is_power_of_two() || wqs.len() > MAX_TABLE {
            return Err(invalid(CALL, "a table's length is a power of two, up to 8,192"));
        }
        // SAFETY: the caller's promise; `entries` has the length that is passed.
        unsafe {
            let mut entries: Vec<_> = wqs.iter().map(|wq| unboxed::<Wq>(wq.0).raw).collect();
            let mut attr = c::ibv_rwq_ind_table_init_attr {
                log_ind_tbl_size: entries.len().ilog2(),
                ind_tbl: entries.as_mut_ptr(),
                comp_mask: 0,
            };
            call_extended!(created(CALL), self.raw, create_rwq_ind_table(self.raw, &mut attr))
                .map(|raw| TableHandle(handle_of(raw)))
        }
    }

    /// # Safety
    ///
    /// `table` must be live.
    pub unsafe fn destroy_table(&self, table: TableHandle) -> Result<()> {
        let table = object_of(table.0);
        // SAFETY: the caller's promise.
        unsafe {
            call_extended!(check("destroy_rwq_ind_table"), self.raw, destroy_rwq_ind_table(table))
        }
    }
}

/// # Safety
///
/// `wq` must be live.
pub unsafe fn post_recv(wq: WqHandle, requests: &[Recv]) -> Result<(), PostError> {
    // SAFETY: the caller's promise; the list outlives the call.
    unsafe {
        let wq = unboxed::<Wq>(wq.0);
        let _ring = wq.ring.lock();
        post_receives("post_wq_recv", requests, |list, bad| {
            (*wq.raw).post_recv.map_or(libc::EOPNOTSUPP, |post| post(wq.raw, list, bad))
        })
    }
}
