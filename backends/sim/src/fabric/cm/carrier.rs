//! The hosts' connection managers: their view of the network, their timers, and their messages.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use verbsim_api::cm::{Binding, JoinKind};
use verbsim_api::{Cause, Gid, Lid};

use crate::fabric::groups::Groups;
use crate::fabric::network::{Dropped, Network};
use crate::fabric::watchers::Awaited;
use crate::fabric::world::{HostEntry, World};
use crate::model::cm::{Address, Cm, DELAY, Interface, Io, Message, Subnet};
use crate::model::{Late, Nic, PortId, Time, Why};
use crate::random::{Purpose, Stream};

/// Programs count on a listen to beat a connect that starts with it. On hardware it does, as the
/// client first spends milliseconds on its QP. Processes that share cores have no such lead.
const LISTENER_GRACE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(in crate::fabric) struct Managers {
    /// A host gets its manager when it first needs one.
    by_host: BTreeMap<usize, Cm>,
    /// Each manager's earliest.
    deadlines: BTreeSet<(Time, usize)>,
    /// In order of arrival: none passes another.
    in_flight: VecDeque<(Time, Message)>,
}

impl Managers {
    #[inline]
    pub fn next_event(&self) -> Option<Time> {
        let arrival = self.in_flight.front().map(|&(at, _)| at);
        Time::earlier(arrival, self.deadlines.first().map(|&(at, _)| at))
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, &Cm)> {
        self.by_host.iter().map(|(&host, cm)| (host, cm))
    }
}

struct View<'a> {
    host: &'a HostEntry,
    nics: &'a [Nic],
    network: &'a Network,
    groups: &'a mut Groups,
    listener_grace: Duration,
    is_one_machine: bool,
}

impl Subnet for View<'_> {
    fn interfaces(&self) -> Vec<Interface> {
        self.host.nics.iter().flat_map(|&nic| self.nics[nic as usize].interfaces()).collect()
    }

    fn owner(&self, ip: IpAddr) -> Option<Interface> {
        let nic = &self.nics[self.network.owner(ip)?.nic as usize];
        nic.interfaces().find(|interface| interface.ip() == ip)
    }

    fn defaults_to_first(&self) -> bool {
        self.is_one_machine
    }

    fn listener_grace(&self) -> Duration {
        self.listener_grace
    }

    fn binding(&self, port: PortId) -> Binding {
        let (device, mut binding) =
            (self.nics[port.nic as usize].query_device(), Binding::default());
        let mut devices = self.host.nics.iter().zip(&self.host.devices);
        binding.name = devices
            .find(|(nic, _)| **nic == port.nic)
            .map(|(_, name)| name.clone())
            .unwrap_or_default();
        binding.node_guid = device.node_guid;
        binding.port = port.port;
        binding.max_responder_resources = device.limits.max_qp_rd_atom as u8;
        binding.max_initiator_depth = device.limits.max_qp_init_rd_atom as u8;
        binding
    }

    fn gid_of(&self, lid: Lid) -> Option<Gid> {
        let id = self.network.port_with_lid(lid).ok()?;
        Some(self.nics[id.nic as usize].port(id.port).ok()?.gids().first()?.gid)
    }

    fn hold_gid(&self, own: &Interface) -> Option<Arc<()>> {
        self.nics[own.port.nic as usize].port(own.port.port).ok()?.hold_gid(own.gid_index)
    }

    fn join(&mut self, port: PortId, group: Gid, kind: JoinKind) -> Option<Lid> {
        self.groups.join(port, group, kind == JoinKind::FULL_MEMBER)
    }

    fn leave(&mut self, port: PortId, group: Gid, kind: JoinKind) {
        self.groups.leave(port, group, kind == JoinKind::FULL_MEMBER);
    }
}

impl World {
    /// Gives an input to a host's manager, and empties its output.
    pub(in crate::fabric) fn with_cm<T>(
        &mut self,
        host: usize,
        work: impl FnOnce(&mut Cm, &mut Io<'_>) -> T,
    ) -> T {
        let listener_grace =
            if self.is_one_machine { self.unscaled(LISTENER_GRACE) } else { Duration::ZERO };
        let Managers { by_host, deadlines, .. } = &mut self.managers;
        let cm = by_host.entry(host).or_insert_with(|| {
            // Hosts count down from the top, where no device's number reaches.
            let random = Stream::new(self.settings.seed, Purpose::Nic(!(host as u32)));
            Cm::new(host, self.settings.privileged, random)
        });
        if let Some(at) = cm.next_deadline() {
            deadlines.remove(&(at, host));
        }
        let (nics, network, groups) = (&self.nics, &self.network, &mut self.groups);
        let subnet = &mut View {
            host: &self.hosts[host],
            nics,
            network,
            groups,
            listener_grace,
            is_one_machine: self.is_one_machine,
        };
        cm.journal = self.recorder.is_some().then(Vec::new);
        let result = work(cm, &mut Io { now: self.io.now, subnet });
        deadlines.extend(cm.next_deadline().map(|at| (at, host)));
        for channel in cm.ready.drain(..) {
            // Between processes, a call that makes a channel ready has done so when it returns.
            let wait = if self.is_one_machine { None } else { self.io.lateness(Late::Wake) };
            self.watchers.wake_for(Awaited::Cm(host, channel), wait.map(|it| self.io.now + it));
        }
        let outbox = std::mem::take(&mut cm.outbox);
        if let Some(events) = cm.journal.take() {
            self.record_cm_events(host, events);
        }
        for message in outbox {
            self.send_message(message);
        }
        self.flush_recording();
        result
    }

    /// Handles a message or a timer that is due, if there is one.
    pub(in crate::fabric) fn step_managers(&mut self) -> bool {
        let now = self.io.now;
        if let Some((_, message)) = self.managers.in_flight.pop_front_if(|(at, _)| *at <= now) {
            self.land_message(&message);
        } else if let Some(&(_, host)) =
            self.managers.deadlines.first().filter(|(at, _)| *at <= now)
        {
            self.with_cm(host, Cm::handle_timer);
        } else {
            return false;
        }
        true
    }

    fn send_message(&mut self, message: Message) {
        let left = self.network.check_up(message.port).inspect(|()| self.record_message(&message));
        let is_on_time = left.and_then(|()| match self.addressee_of(&message) {
            Ok(to) if self.io.faults.hit_links => self.message_crosses(to, &message),
            _ => Ok(true),
        });
        match is_on_time {
            Err(why) => self.drop_message(&message, why.into()),
            Ok(true) => {
                let at = self.io.now + DELAY + self.io.lateness(Late::Message).unwrap_or_default();
                let in_flight = &mut self.managers.in_flight;
                in_flight.push_back((in_flight.back().map_or(at, |last| at.max(last.0)), message));
            }
            Ok(false) => {}
        }
    }

    fn addressee_of(&self, message: &Message) -> Result<PortId, Why> {
        match message.to {
            Address::Lid(lid) => self.network.port_with_lid(lid),
            Address::Ip(ip) => self.network.ethernet_port_with(ip.into()),
        }
    }

    pub(in crate::fabric) fn land_message(&mut self, message: &Message) {
        if let Err(why) = self.deliver_message(message) {
            self.drop_message(message, why);
        }
    }

    fn deliver_message(&mut self, message: &Message) -> Result<(), Dropped> {
        let port = self.addressee_of(message)?;
        self.network.check_up(port)?;
        let handled =
            self.with_cm(self.host_of(port.nic), |cm, io| cm.handle_message(io, port, message));
        handled.map_err(Dropped::Cm)
    }

    fn drop_message(&mut self, message: &Message, why: Dropped) {
        let host = self.host_of(message.port.nic);
        if let Some(cm) = self.managers.by_host.get_mut(&host) {
            cm.note_drop(message, Cause::new(why.clone()));
        }
        self.record_message_drop(message, &why);
        self.flush_recording();
        self.network.count_drop(why);
    }
}
