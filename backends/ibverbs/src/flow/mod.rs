//! Steering rules and their counters.

mod encode;

use rdma_sys as c;
use verbsim_api::{CounterKind, CountersHandle, FlowHandle, FlowRule, Result};

use crate::nic::Nic;
use crate::qp::Qp;
use crate::sys::{MAX_COUNT, call_extended, handle_of, int, invalid, object_of};

impl Nic {
    /// # Safety
    ///
    /// `qp` and `counters` must be live.
    pub unsafe fn create_flow(
        &self,
        qp: &Qp,
        rule: &FlowRule,
        counters: Option<CountersHandle>,
    ) -> Result<FlowHandle> {
        let mut words = encode::rule(rule, counters).map_err(|error| qp.name(error))?;
        let attr = words.as_mut_ptr().cast();
        // SAFETY: the caller's promise; the attributes are followed by as many specs as they say.
        unsafe { call_extended!(created("create_flow"), self.raw, ibv_create_flow(qp.raw, attr)) }
            .map(|raw| FlowHandle(handle_of(raw)))
            .map_err(|error| qp.name(error))
    }

    /// # Safety
    ///
    /// `flow` must be live.
    pub unsafe fn destroy_flow(&self, flow: FlowHandle) -> Result<()> {
        let flow = object_of(flow.0);
        // SAFETY: the caller's promise.
        unsafe { call_extended!(check("destroy_flow"), self.raw, ibv_destroy_flow(flow)) }
    }

    pub fn create_counters(&self) -> Result<CountersHandle> {
        let attr = &mut c::ibv_counters_init_attr { comp_mask: 0 };
        // SAFETY: the context is open.
        let raw = unsafe {
            call_extended!(created("create_counters"), self.raw, create_counters(self.raw, attr))
        }?;
        Ok(CountersHandle(handle_of(raw)))
    }

    /// # Safety
    ///
    /// `counters` must be live.
    pub unsafe fn attach_counter(
        &self,
        counters: CountersHandle,
        index: u32,
        kind: CounterKind,
    ) -> Result<()> {
        const CALL: &str = "attach_counters_point_flow";
        if index > MAX_COUNT {
            return Err(invalid(CALL, "a higher index than any device can read"));
        }
        let attr = &mut c::ibv_counter_attach_attr { counter_desc: kind.0, index, comp_mask: 0 };
        let (counters, flow) = (object_of(counters.0), std::ptr::null_mut());
        // SAFETY: the caller's promise. With no flow, it applies to those that are created later.
        unsafe {
            call_extended!(check(CALL), self.raw, attach_counters_point_flow(counters, attr, flow))
        }
    }

    /// # Safety
    ///
    /// `counters` must be live.
    pub unsafe fn read_counters(&self, counters: CountersHandle, into: &mut [u64]) -> Result<()> {
        let (counters, count) = (object_of(counters.0), int(into.len()).cast_unsigned());
        let into = into.as_mut_ptr();
        // SAFETY: the caller's promise; `into` has room for `count` values.
        unsafe {
            call_extended!(
                check("read_counters"),
                self.raw,
                read_counters(counters, into, count, 0)
            )
        }
    }

    /// # Safety
    ///
    /// `counters` must be live.
    pub unsafe fn destroy_counters(&self, counters: CountersHandle) -> Result<()> {
        let counters = object_of(counters.0);
        // SAFETY: the caller's promise.
        unsafe { call_extended!(check("destroy_counters"), self.raw, destroy_counters(counters)) }
    }
}
