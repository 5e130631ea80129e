//! Everything behind the fabric's lock, and the loop that moves it from event to event.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::fmt::Write;

use verbsim_api::{Errno, Error, QpType, Result};

use super::cm::Managers;
use super::config::invalid;
use super::groups::Groups;
use super::network::Network;
use super::process_memory::ProcessMemory;
use super::remote::Remote;
use super::shared::Clock;
use super::switch::Switch;
use super::watchers::{Awaited, Watchers};
use super::{DeviceConfig, FabricBuilder, PortConfig};
use crate::model::{Alarm, Io, LATENCY, Nic, Packet, Queue, Time, Why};
use crate::random::{Purpose, Stream};

const MAX_PORTS: usize = 254;
/// How many waits, how many ids and how many QPs the report of a failed wait lists.
const REPORT_LINES: usize = 16;

pub(super) struct HostEntry {
    name: String,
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
    labels: Vec<String>,
    pub alarms: BinaryHeap<Reverse<Alarm>>,
    /// Acknowledgements on the wire. All take equally long, so they are in order of arrival.
    in_flight: VecDeque<(Time, Packet)>,
    losses: Stream,
}

impl World {
    pub fn new(settings: &FabricBuilder, clock: Clock) -> Self {
        Self {
            io: Io::new(Box::new(ProcessMemory::default())),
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
            alarms: BinaryHeap::new(),
            in_flight: VecDeque::new(),
            losses: Stream::new(settings.seed, Purpose::Loss),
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

    /// Whether the link loses the next packet or frame.
    pub fn loses_one(&mut self) -> bool {
        self.settings.loss > 0.0 && self.losses.chance(self.settings.loss)
    }

    /// Empties the models' output. No packet that points into registered memory outlives this.
    pub fn settle(&mut self) {
        self.publish();
        self.io.subscriptions.drain(..).for_each(|change| self.groups.note(change));
        while let Some(packet) = self.io.packets.pop_front() {
            self.transmit(packet);
            // A peer must not see a failure before those who share the QP can.
            self.publish();
        }
        while let Some(frame) = self.io.frames.pop_front() {
            self.switch_frame(frame);
        }
        self.count_incidents();
        self.alarms.extend(self.io.timers.drain(..).map(Reverse));
        for (nic, queue) in self.io.ready.drain(..) {
            self.watchers.queue_is_ready(Awaited::Queue(nic, queue));
        }
    }

    fn transmit(&mut self, packet: Packet) {
        let from = packet.route.from;
        let port = self.nics[from.nic as usize].port(from.port);
        let left = port
            .map_err(|_| Why::PortDown { port: from.port })
            .and_then(|port| port.carries(&packet))
            .inspect(|()| self.count_packet(&packet));
        match left {
            Err(why) => self.drop_packet(&packet, why),
            Ok(()) if self.loses_one() => self.drop_packet(&packet, Why::Lost),
            Ok(()) if self.export_packet(&packet) => {}
            Ok(()) if packet.is_acknowledgement() => {
                self.in_flight.push_back((self.io.now + LATENCY, packet));
            }
            Ok(()) => self.deliver(packet),
        }
    }

    pub fn deliver(&mut self, mut packet: Packet) {
        if let Some(group) = packet.route.group() {
            return self.deliver_to_group(group, &packet);
        }
        let delivered = self.network.forward(&mut packet).and_then(|to| {
            if packet.transport == QpType::XRC_RECV {
                self.copy_target(to.nic, packet.dest_qpn);
            }
            let nic = self.nics.get_mut(to.nic as usize).ok_or_else(|| packet.no_such_address())?;
            nic.handle_packet(&mut self.io, to.port, &packet)
        });
        if let Err(why) = delivered {
            self.drop_packet(&packet, why);
        }
    }

    pub fn drop_packet(&mut self, packet: &Packet, why: Why) {
        self.nics[packet.origin.nic as usize]
            .note_drop(packet.origin, || packet.explain_drop(&why));
        self.count_dropped_packet(packet, &why);
        self.export_drop(packet, &why);
        self.network.count_drop(why);
    }

    /// When something next happens; perhaps only an alarm that is no longer wanted.
    pub fn next_event(&self) -> Option<Time> {
        let arrival = self.in_flight.front().map(|&(at, _)| at);
        let alarm = self.alarms.peek().map(|Reverse(alarm)| alarm.at);
        let patrol = self.remote.as_ref().and_then(|remote| remote.next_patrol());
        [arrival, alarm, patrol, self.managers.next_event(), self.watchers.next_deadline()]
            .into_iter()
            .flatten()
            .min()
    }

    /// When something next happens that matters.
    pub fn next_real_event(&mut self) -> Option<Time> {
        loop {
            let next = self.next_event();
            match self.alarms.peek() {
                Some(&Reverse(alarm))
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
        self.io.now = self.io.now.max(at);
        // Arrivals go first, so that read data sent at the same instant stays behind an ACK.
        if let Some((_, packet)) = self.in_flight.pop_front_if(|(arrival, _)| *arrival <= at) {
            self.deliver(packet);
            self.settle();
        } else if self.alarms.peek().is_some_and(|Reverse(alarm)| alarm.at <= at) {
            self.ring_alarm();
        } else if !self.step_managers() {
            self.watchers.time_is(at);
            self.release_senders();
        }
        true
    }

    fn ring_alarm(&mut self) {
        if let Some(Reverse(alarm)) = self.alarms.pop()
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

    /// Fails a wait, and says what everything is waiting for.
    pub fn stalled(&self, errno: Errno, headline: String) -> Error {
        let mut report = headline;
        let host_label = |host: usize| self.hosts[host].name.escape_debug().to_string();
        let waits = self.watchers.awaited().filter_map(|awaited| {
            let (who, what) = match awaited {
                Awaited::Queue(nic, queue) => (
                    self.labels[nic as usize].clone(),
                    match queue {
                        Queue::Cq(_) => "a completion",
                        Queue::Channel(_) => "a notification on a completion channel",
                        Queue::Events(_) => "an asynchronous event",
                    },
                ),
                Awaited::Cm(host, _) => (host_label(host), "an rdma_cm event"),
                Awaited::Time(_) => return None,
            };
            Some(format!("{who}: a task waits for {what}"))
        });
        append_lines(&mut report, waits.collect());

        let mut qps: Vec<(bool, String)> = Vec::new();
        for (nic, label) in self.nics.iter().zip(&self.labels) {
            qps.extend(
                nic.describe_qps()
                    .into_iter()
                    .map(|(idle, line)| (idle, format!("{label}: {line}"))),
            );
        }
        let ids = self.managers.iter().flat_map(|(host, cm)| {
            cm.describe_ids()
                .map(move |(idle, line)| (idle, format!("{}: {line}", host_label(host))))
        });
        for mut lines in [ids.collect(), qps] {
            lines.sort_by_key(|&(is_idle, _)| is_idle);
            append_lines(&mut report, lines.into_iter().map(|(_, line)| line).collect());
        }

        for drops in self.network.drops() {
            _ = write!(
                report,
                "\n  packets dropped: {}, the latest because {}",
                drops.count, drops.latest
            );
        }
        Error::new(errno, report)
    }
}

fn append_lines(report: &mut String, lines: Vec<String>) {
    for line in lines.iter().take(REPORT_LINES) {
        _ = write!(report, "\n  {line}");
    }
    if lines.len() > REPORT_LINES {
        _ = write!(report, "\n  … and {} more", lines.len() - REPORT_LINES);
    }
}
