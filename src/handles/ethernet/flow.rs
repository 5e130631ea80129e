//! Steering rules.

use super::Counters;
use crate::handles::report_leak;
use crate::raw::FlowHandle;
use crate::{FlowRule, Qp, Result};

/// A steering rule in force. Dropping it removes the rule.
#[derive(Debug)]
#[must_use = "a rule ends when its flow is dropped"]
pub struct Flow {
    qp: Qp,
    handle: FlowHandle,
    _counters: Option<Counters>,
}

impl Qp {
    /// Steers the frames that match `rule` to this raw packet or hash QP.
    ///
    /// `EINVAL` if the rule contradicts itself or has a value with bits outside its mask, and
    /// `EOPNOTSUPP` for a field that the device cannot match.
    pub fn create_flow(&self, rule: &FlowRule) -> Result<Flow> {
        // SAFETY: the handle is live.
        let handle = unsafe { self.context().verbs().create_flow(self.handle(), rule, None) }?;
        Ok(Flow { qp: self.clone(), handle, _counters: None })
    }

    /// The same, with `counters` counting the frames; `EINVAL` if the set is empty.
    pub fn create_counted_flow(&self, rule: &FlowRule, counters: &Counters) -> Result<Flow> {
        let (context, set) = (self.context(), Some(counters.handle()));
        context.check_owns(counters.context().id(), "create_flow", "set of counters")?;
        // SAFETY: both handles are this context's, and the flow keeps them alive.
        let handle = unsafe { context.verbs().create_flow(self.handle(), rule, set) }?;
        Ok(Flow { qp: self.clone(), handle, _counters: Some(counters.clone()) })
    }
}

impl Flow {
    /// Its name for [`Context::verbs`](crate::Context::verbs).
    pub fn handle(&self) -> FlowHandle {
        self.handle
    }
}

impl Drop for Flow {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and this was its only holder.
        report_leak(unsafe { self.qp.context().verbs().destroy_flow(self.handle) });
    }
}
