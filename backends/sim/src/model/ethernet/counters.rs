//! Flow counters.

use verbsim_api::{CounterKind, CountersHandle, Result};

use super::Refusal;
use crate::model::{ContextId, Nic, check_unused};

pub(super) struct FlowCounters {
    pub context: ContextId,
    pub flows: usize,
    /// What a read adds to each index.
    pub points: Vec<(u32, CounterKind)>,
    pub frames: u64,
    pub bytes: u64,
}

impl Nic {
    pub fn create_counters(&mut self, context: ContextId) -> Result<CountersHandle> {
        self.core.check_steering()?;
        self.core.contexts.get_mut(context)?.objects += 1;
        let counters = FlowCounters { context, flows: 0, points: Vec::new(), frames: 0, bytes: 0 };
        Ok(self.core.ethernet.counters.insert(counters))
    }

    pub fn attach_counter(
        &mut self,
        handle: CountersHandle,
        index: u32,
        kind: CounterKind,
    ) -> Result<()> {
        let counters = self.core.ethernet.counters.get_mut(handle)?;
        if !kind.is_known() {
            return Err(Refusal::UnknownCounter { kind }.into());
        }
        check_unused("set of counters", counters.flows, "flows")?;
        counters.points.push((index, kind));
        Ok(())
    }

    pub fn read_counters(&self, handle: CountersHandle, into: &mut [u64]) -> Result<()> {
        let (counters, len) = (self.core.ethernet.counters.get(handle)?, into.len());
        if counters.flows == 0 {
            return Err(Refusal::CountersUnused.into());
        }
        if let Some(&(index, _)) = counters.points.iter().find(|(at, _)| *at as usize >= len) {
            return Err(Refusal::CounterDoesNotFit { index, len }.into());
        }
        into.fill(0);
        for &(index, kind) in &counters.points {
            into[index as usize] +=
                if kind == CounterKind::PACKETS { counters.frames } else { counters.bytes };
        }
        Ok(())
    }

    pub fn destroy_counters(&mut self, handle: CountersHandle) -> Result<()> {
        let core = &mut self.core;
        check_unused("set of counters", core.ethernet.counters.get(handle)?.flows, "flows")?;
        let context = core.ethernet.counters.remove(handle)?.context;
        core.contexts[context].objects -= 1;
        Ok(())
    }
}
