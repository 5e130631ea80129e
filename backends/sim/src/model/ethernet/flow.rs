//! Creating and destroying flows.

use verbsim_api::{CountersHandle, DeviceCaps, FlowHandle, FlowRule, QpHandle, QpType, Result};

use super::steering::Rule;
use super::{Refusal, ToSwitch, check_offered};
use crate::model::{Announcement, ContextId, Core, Io, Nic, PortId};

pub(super) struct Flow {
    context: ContextId,
    port: u8,
    rule: Rule,
    /// Kept alive even by a rule of a kind that counts nothing.
    counters: Option<CountersHandle>,
}

impl Core {
    pub(super) fn check_steering(&self) -> Result<()> {
        check_offered(
            "flow steering",
            self.profile.caps.contains(DeviceCaps::MANAGED_FLOW_STEERING),
        )
    }

    pub(in crate::model) fn check_net_raw(&self, what: &'static str) -> Result<(), Refusal> {
        if self.privileged { Ok(()) } else { Err(Refusal::NeedsNetRaw { what }) }
    }

    pub(in crate::model) fn check_ethernet(&self, port: u8) -> Result<()> {
        if self.port(port)?.is_ethernet() {
            Ok(())
        } else {
            Err(Refusal::NotEthernet { port }.into())
        }
    }

    fn remove_rule(&mut self, io: &mut Io, port: u8, rule: &Rule) {
        let steering = self.ethernet.steering.entry(port).or_default();
        steering.remove(rule);
        if steering.is_empty() {
            self.ethernet.steering.remove(&port);
        }
        self.tell_switch(io, port);
    }

    fn tell_switch(&self, io: &mut Io, port: u8) {
        let has_rules = self.ethernet.steering.contains_key(&port);
        io.frames.push_back(ToSwitch::Rules { at: PortId { nic: self.id, port }, has_rules });
    }
}

impl Nic {
    pub fn create_flow(
        &mut self,
        io: &mut Io,
        qp: QpHandle,
        asked: &FlowRule,
        counters: Option<CountersHandle>,
    ) -> Result<FlowHandle> {
        let port = asked.port;
        self.core.check_steering()?;
        self.core.check_net_raw("a flow")?;
        self.core.check_ethernet(port)?;
        let qp = self.qp(qp)?;
        check_offered("rules on UD QPs", qp.qp_type != QpType::UD)?;
        let raw = qp.raw.as_ref().ok_or(Refusal::NotRaw { qp_type: qp.qp_type })?;
        let (context, rule) = (raw.context, Rule::new(asked, qp.qpn, counters)?);
        let Core { ethernet, random, sharing, .. } = &mut self.core;
        let set = counters.map(|counters| ethernet.counters.get_mut(counters)).transpose()?;
        if set.as_ref().is_some_and(|set| set.points.is_empty()) {
            return Err(Refusal::CountersEmpty.into());
        }
        let steering = ethernet.steering.entry(port).or_default();
        steering.insert(&rule, |places| {
            sharing.is_none().then(|| random.below(places as u64) as usize)
        })?;

        set.into_iter().for_each(|set| set.flows += 1);
        self.raw_qp(rule.qpn).flows += 1;
        self.core.tell_switch(io, port);
        self.core.announce(|| Announcement::Rule {
            port,
            rule: rule.clone().into(),
            is_added: true,
        });
        Ok(self.core.ethernet.flows.insert(Flow { context, port, rule, counters }))
    }

    pub fn destroy_flow(&mut self, io: &mut Io, handle: FlowHandle) -> Result<()> {
        let ethernet = &mut self.core.ethernet;
        let Flow { port, rule, counters, .. } = ethernet.flows.remove(handle)?;
        counters.into_iter().for_each(|counters| ethernet.counters[counters].flows -= 1);
        self.raw_qp(rule.qpn).flows -= 1;
        self.core.remove_rule(io, port, &rule);
        self.core.announce(|| Announcement::Rule { port, rule: rule.into(), is_added: false });
        Ok(())
    }

    /// Another process's rule takes frames from this one's as any rule does.
    pub(in crate::model) fn follow_rule(
        &mut self,
        io: &mut Io,
        port: u8,
        rule: &Rule,
        is_added: bool,
    ) {
        if !is_added {
            return self.core.remove_rule(io, port, rule);
        }
        // It clashes only with a rule that was made at the same moment.
        _ = self.core.ethernet.steering.entry(port).or_default().insert(rule, |_| None);
        self.core.tell_switch(io, port);
    }

    /// Destroys a closing context's flows, which would keep its QPs.
    pub(in crate::model) fn close_flows(&mut self, io: &mut Io, context: ContextId) {
        let flows = &self.core.ethernet.flows;
        let doomed: Vec<_> =
            flows.handles().filter(|&flow| flows[flow].context == context).collect();
        doomed.into_iter().for_each(|flow| _ = self.destroy_flow(io, flow));
    }
}
