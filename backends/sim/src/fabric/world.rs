//! Everything behind the fabric's lock, and the loop that moves it from event to event.

use verbsim_api::{Errno, Error, Result};

use super::alarms::Alarms;
use super::cm::Managers;
use super::config::invalid;
use super::faults;
use super::groups::Groups;
use super::link::Links;
use super::network::Network;
use super::outages::Outages;
use super::process_memory::ProcessMemory;
use super::remote::Remote;
use super::shared::Clock;
use super::switch::Switch;
use super::watchers::Watchers;
use super::{DeviceConfig, FabricBuilder, PortConfig};
use crate::fault::active::Faults;
use crate::model::{Io, Nic, Time};
use crate::random::{Purpose, Stream};
use crate::record::Recorder;

const MAX_PORTS: usize = 254;

pub(super) struct HostEntry {
    pub name: String,
    pub devices: Vec<String>,
    pub nics: Vec<u32>,
}

pub(super) struct World {
    pub io: Io,
    pub nics: Vec<Nic>,
    pub network: Network,
    pub groups: Groups,
    pub switch: Switch,
    pub managers: Managers,
    pub watchers: Watchers,
    pub clock: Clock,
    pub scheduler: Stream,
    pub settings: FabricBuilder,
    pub hosts: Vec<HostEntry>,
    /// The way to other processes, if this is one's part of a fabric.
    pub remote: Option<Box<Remote>>,
    /// Whether it stands for the real machine, whose programs meet at loopback addresses.
    pub is_one_machine: bool,
    host_of_nic: Vec<usize>,
    /// "host/device" for each NIC.
    pub labels: Vec<String>,
    pub alarms: Alarms,
    pub links: Links,
    pub outages: Outages,
    pub strikes: faults::Record,
    /// Whether a place that does not exist may still come.
    pub is_expected: fn(&str) -> bool,
    pub recorder: Option<Box<Recorder>>,
}

impl World {
    pub fn new(settings: &FabricBuilder, clock: Clock) -> Self {
        let faults = Faults::new(settings.seed, settings.only_strikes.clone());
        Self {
            io: Io {
                unkindness: settings.unkindness(&clock),
                faults,
                ..Io::new(Box::new(ProcessMemory::default())).hashing(settings.hashing)
            },
            nics: Vec::new(),
            network: Network::default(),
            groups: Groups::default(),
            switch: Switch::default(),
            managers: Managers::default(),
            watchers: Watchers::default(),
            clock,
            scheduler: Stream::new(settings.seed, Purpose::Scheduler),
            settings: settings.clone(),
            hosts: Vec::new(),
            remote: None,
            is_one_machine: false,
            host_of_nic: Vec::new(),
            labels: Vec::new(),
            alarms: Alarms::default(),
            recorder: None,
            outages: Outages::default(),
            links: Links::default(),
            strikes: faults::Record::default(),
            is_expected: |_| false,
        }
    }

    pub fn add_host(&mut self, name: String) -> usize {
        self.hosts.push(HostEntry { name, devices: Vec::new(), nics: Vec::new() });
        self.hosts.len() - 1
    }

    pub fn add_device(&mut self, index: usize, config: &DeviceConfig) -> Result<(u32, String)> {
        let host = &mut self.hosts[index];
        let default_name =
            || (0..).map(|n| format!("sim{n}")).find(|name| !host.devices.contains(name));
        let name = config.name.clone().or_else(default_name).unwrap_or_default();
        if host.devices.contains(&name) {
            let cause = format!("host {:?} already has a device {name:?}", host.name);
            return Err(Error::new(Errno::EEXIST, cause));
        }
        if config.ports.len() > MAX_PORTS {
            return Err(invalid(format!("a device has at most {MAX_PORTS} ports")));
        }
        config.profile.validate()?;

        let id = self.nics.len() as u32;
        let one_port = [PortConfig::new()];
        let ports = if config.ports.is_empty() { &one_port[..] } else { &config.ports };
        let ports = self.network.attach(id, ports, &config.profile)?;
        let random = Stream::new(self.settings.seed, Purpose::Nic(id));
        self.nics.push(Nic::new(
            id,
            config.profile.clone(),
            ports,
            self.settings.privileged,
            random,
        ));
        self.labels.push(format!("{}/{}", host.name.escape_debug(), name.escape_debug()));
        host.devices.push(name.clone());
        host.nics.push(id);
        self.host_of_nic.push(index);
        self.extend_zones(id);
        self.follow_outages(id);
        Ok((id, name))
    }

    pub fn host_of(&self, nic: u32) -> usize {
        self.host_of_nic[nic as usize]
    }

    /// Visits the devices that share a host, and so its memory, with `nic`.
    pub fn on_host_of(&mut self, nic: u32, mut visit: impl FnMut(&mut Nic)) {
        for &nic in &self.hosts[self.host_of(nic)].nics {
            visit(&mut self.nics[nic as usize]);
        }
    }

    /// Empties the models' output. No packet that points into registered memory outlives this.
    #[inline]
    pub fn settle(&mut self) {
        let Io { convoy, packets, frames, subscriptions, incidents, faults, .. } = &self.io;
        let waiting = convoy.len()
            | packets.len()
            | frames.len()
            | subscriptions.len()
            | incidents.len()
            | faults.blows.len();
        if waiting > 0 || self.remote.is_some() || self.recorder.is_some() {
            self.carry_output();
        }
        while let Some(alarm) = self.io.timers.pop() {
            self.alarms.push(alarm);
        }
        if !self.io.ready.is_empty() {
            self.wake_for_ready_queues();
        }
    }

    fn carry_output(&mut self) {
        self.publish();
        if !self.io.subscriptions.is_empty() {
            self.io.subscriptions.drain(..).for_each(|change| self.groups.note(change));
        }
        if self.io.convoy.len() > 0 {
            self.carry_convoy();
        }
        if !self.io.packets.is_empty() {
            self.carry_packets();
        }
        while let Some(frame) = self.io.frames.pop_front() {
            self.switch_frame(frame);
        }
        self.count_incidents();
        self.note_strikes();
        self.flush_recording();
    }

    /// When something next happens; perhaps only an alarm that is no longer wanted.
    pub fn next_event(&self) -> Option<Time> {
        let alarm = self.alarms.first().map(|alarm| alarm.at);
        let patrol = self.remote.as_ref().and_then(|remote| remote.next_patrol());
        let or_never = |at: Option<Time>| at.unwrap_or(Time::NEVER);
        let next = (or_never(self.links.next_arrival()).min(or_never(alarm)).min(or_never(patrol)))
            .min(or_never(self.outages.next_event()))
            .min(or_never(self.managers.next_event()))
            .min(or_never(self.watchers.next_deadline()));
        (next != Time::NEVER).then_some(next)
    }

    /// When something next happens that matters.
    pub fn next_real_event(&mut self) -> Option<Time> {
        loop {
            let next = self.next_event();
            match self.alarms.first() {
                Some(&alarm)
                    if Some(alarm.at) == next
                        && !self.nics[alarm.nic as usize].is_due_at(alarm) =>
                {
                    self.ring_alarm();
                }
                _ => return next,
            }
        }
    }

    /// Moves to the next event and handles it, unless it comes after `limit`.
    pub fn step(&mut self, limit: Time) -> bool {
        let Some(at) = self.next_event().filter(|at| *at <= limit) else { return false };
        self.handle_event(at, false);
        true
    }

    /// Handles the next event, which is `at` that time. If ACKs come `singly`, a task that the first
    /// wakes runs before the second has come.
    pub fn handle_event(&mut self, at: Time, singly: bool) {
        self.io.now = self.io.now.max(at);
        // Arrivals go first, so that read data sent at the same instant stays behind an ACK.
        if let Some(packet) = self.links.take_arrived(at, singly) {
            self.deliver(packet);
            self.settle();
        } else if self.links.late.next_arrival().is_some_and(|next| next <= at) {
            self.land_late();
        } else if self.alarms.first().is_some_and(|alarm| alarm.at <= at) {
            self.ring_alarm();
        } else if !self.step_outages() && !self.step_managers() {
            self.watchers.time_is(at);
            self.release_senders();
        }
    }

    fn ring_alarm(&mut self) {
        if let Some(alarm) = self.alarms.pop()
            && !self.waits_for_link(alarm)
            && !self.holds_back(alarm)
        {
            self.nics[alarm.nic as usize].handle_timer(&mut self.io, alarm);
            self.settle();
            self.flush_uplink();
        }
    }

    pub fn run_until(&mut self, limit: Time) {
        while self.step(limit) {}
        self.io.now = self.io.now.max(limit);
    }
}
