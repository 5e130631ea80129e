//! The way of a packet over links that have faults.

use std::time::Duration;

use verbsim_api::Gid;

use super::fate::{Crossing, Fate, Flow, Lateness};
use super::late::Cargo;
use crate::fabric::world::World;
use crate::fault::active::Subject;
use crate::model::memory::{Data, append_bytes};
use crate::model::{Body, LATENCY, Nic, Packet, PortId, Response, Timer, Why, Work};
use crate::random::digest;

/// A reply's name, and a number for its kind. Requests are of kind 0.
fn kind_of(response: &Response) -> (&'static str, u64) {
    match response {
        Response::Ack | Response::Acks { .. } | Response::AtomicAck { .. } | Response::Done => {
            ("the ACK", 1)
        }
        Response::Read(_) => ("the response", 2),
        Response::NotReady { .. } => ("the RNR NAK", 3),
        Response::SequenceError => ("the sequence NAK", 4),
        Response::Refused { .. } => ("the NAK", 5),
    }
}

fn serial_of(packet: &Packet) -> u64 {
    packet.connection.map_or(0, |connection| connection.serial)
}

/// What a request and its replies have in common, `ahead` PSNs on.
fn exchange_of(packet: &Packet, ahead: u32) -> u64 {
    let (origin, psn) = (packet.origin, packet.psn.plus(ahead));
    digest([
        u64::from(origin.nic) << 32 | u64::from(origin.qpn.0),
        serial_of(packet),
        psn.get().into(),
    ])
}

fn describe(packet: &Packet, work: Option<Work>) -> String {
    let request = match work {
        Some(Work { wr_id, opcode, index, .. }) => {
            format!("packet {} of {opcode} wr_id {wr_id}", index + 1)
        }
        None => format!("PSN {}", packet.psn),
    };
    match &packet.body {
        Body::Request(_) => format!("{request}, QP {}", packet.origin.qpn),
        Body::Response(reply) => {
            format!("{} for {request}, QP {}", kind_of(reply).0, packet.origin.qpn)
        }
    }
}

impl World {
    /// Takes the first of `run`, which has left its port, and perhaps more. Says how many.
    pub fn cross_faulty_links(&mut self, run: &mut [Packet]) -> usize {
        // Unless something looks on, those that are spared are judged first, and then go on together.
        let is_watched =
            self.recorder.is_some() || self.remote.is_some() || self.io.faults.hit_requests;
        let (mut spared, mut struck) = (0, None);
        while struck.is_none()
            && let Some(packet) = run.get(spared)
            && (spared == 0 || !is_watched && self.check_leaving(packet).is_ok())
        {
            // A multicast crosses a link to each member.
            let to =
                self.network.destination(packet).ok().filter(|_| packet.route.group().is_none());
            match to.map(|to| (to, self.fate_of_packet(packet, to))) {
                Some((to, (flow, fate)))
                    if fate.loss.is_some() || !self.is_on_time(flow, fate.lateness) =>
                {
                    struck = Some((to, flow, fate));
                }
                None if spared > 0 => break,
                None => return self.cross_link(&mut run[..1]),
                Some(_) => spared += 1,
            }
        }
        let mut done = 0;
        while done < spared {
            done += self.cross_link(&mut run[done..spared]);
        }
        let Some((to, flow, Fate { loss, lateness, .. })) = struck else { return spared };
        let packet = &run[spared];
        self.count_packet(packet, loss.is_none());
        match loss {
            Some(loss) => self.lose_packet(packet, to, loss.into()),
            None if self.export_late_packet(packet, lateness) => {}
            None => self.keep_packet(packet.clone(), (flow, lateness), Cargo::Packet),
        }
        spared + 1
    }

    /// Takes a packet from another process, whose faults have made it this late.
    pub fn import_over_faulty_link(&mut self, packet: Packet, lateness: Lateness) {
        self.work_of(&packet);
        let to = self.network.destination(&packet).ok().filter(|_| packet.route.group().is_none());
        match to.map(|to| (packet.route.from, to, Some(packet.origin.qpn))) {
            Some(flow) if !self.is_on_time(flow, lateness) => {
                self.keep_packet(packet, (flow, lateness), Cargo::Packet);
            }
            _ => self.deliver(packet),
        }
    }

    pub fn multicast_over_faulty_links(&mut self, group: Gid, packet: &Packet) {
        let mut ports = Vec::new();
        for nic in self.groups.listeners(group) {
            let listening = self.nics[nic as usize].ports_listening_to(group).into_iter();
            ports.extend(listening.map(|port| PortId { nic, port }));
        }
        ports.retain(|&to| self.groups.carries(group, packet, to));
        if ports.is_empty() {
            self.drop_packet(packet, Why::NobodyListens { gid: group });
        }
        for to in ports {
            let (flow, Fate { loss, lateness, .. }) = self.fate_of_packet(packet, to);
            match loss {
                Some(loss) => self.lose_packet(packet, to, loss.into()),
                None if self.is_on_time(flow, lateness) => self.deliver_multicast_at(packet, to),
                None => {
                    let cargo = |packet| Cargo::Multicast(packet, to);
                    self.keep_packet(packet.clone(), (flow, lateness), cargo);
                }
            }
        }
    }

    pub(super) fn deliver_multicast_at(&mut self, packet: &Packet, to: PortId) {
        let (Some(group), mut outcomes) = (packet.route.group(), Vec::new()) else { return };
        let nic = &mut self.nics[to.nic as usize];
        nic.handle_multicast(&mut self.io, (group, packet), |port| port == to.port, &mut outcomes);
        for why in outcomes.into_iter().filter_map(Result::err) {
            self.drop_packet(packet, why);
        }
    }

    fn lose_packet(&mut self, packet: &Packet, to: PortId, why: Why) {
        if matches!(why, Why::Corrupted) {
            self.count_crc_error(to);
        }
        self.drop_packet(packet, why);
    }

    /// The sender's memory is its own again once the lock is released, so the payload is copied.
    fn keep_packet(
        &mut self,
        mut packet: Packet,
        late: (Flow, Lateness),
        cargo: impl FnOnce(Packet) -> Cargo,
    ) {
        if let Data::Gather(spans) = &packet.data {
            let mut bytes = Vec::new();
            if let Err(unmapped) = append_bytes(spans, &mut bytes, &mut *self.io.memory) {
                return self.drop_packet(&packet, unmapped.into());
            }
            packet.data = Data::Owned(bytes.into());
        }
        let is_slow = packet.is_acknowledgement() && self.remote.is_none();
        let usual = if is_slow { LATENCY } else { Duration::ZERO };
        if let Err(why) = self.keep_on_wire(late, usual, cargo(packet.clone())) {
            self.drop_packet(&packet, why);
        }
    }

    /// The request that a packet is part of, or answers. It must see each request.
    fn work_of(&mut self, packet: &Packet) -> Option<Work> {
        // For the words of a strike alone, it is enough to ask the requester.
        if !self.io.faults.name_requests && self.remote.is_none() {
            let Body::Request(request) = &packet.body else { return None };
            return Some(request.work);
        }
        let (works, exchange) = (&mut self.links.late.works, exchange_of(packet, 0));
        if let Body::Request(request) = &packet.body {
            works.insert(exchange, request.work);
            return Some(request.work);
        }
        let work = *works.get(&exchange)?;
        if !packet.ends_message() {
            works.insert(exchange_of(packet, 1), Work { index: work.index + 1, ..work });
        }
        Some(work)
    }

    #[inline]
    fn fate_of_packet(&mut self, packet: &Packet, to: PortId) -> (Flow, Fate) {
        let (work, origin) = (self.work_of(packet), packet.origin);
        let (kind, sender) = match &packet.body {
            Body::Request(_) => (0, Some((origin.nic, origin.qpn, Timer::Doorbell))),
            // Read data leaves only when its QP's alarm rings, and nothing holds other replies back.
            Body::Response(reply) => {
                let sender = self.links.late.ringing.filter(|_| !packet.is_acknowledgement());
                (kind_of(reply).1, sender)
            }
        };
        let requester = u64::from(origin.nic) << 32 | u64::from(origin.qpn.0);
        let stream = digest([requester, serial_of(packet) << 8 | kind]);
        let asked = |nics: &[Nic]| nics[origin.nic as usize].work_at(origin, packet.psn);
        let crossing = Crossing {
            turn: self.io.faults.turn_of(stream, packet.psn),
            from: packet.route.from,
            to,
            subject: Subject {
                qpn: Some(origin.qpn),
                wr_id: work.map(|work| work.wr_id),
                opcode: work.map(|work| work.opcode),
            },
            number: work.map(|work| work.index + 1),
            is_reply: packet.is_response(),
            cm: None,
            content: digest([serial_of(packet), kind << 32 | u64::from(packet.psn.get())]),
            len: &|| packet.wire_len(),
            words: &|nics| describe(packet, work.or_else(|| asked(nics))),
        };
        let fate = self.fate_of(&crossing);
        if let Some(sender) = sender {
            self.note_backlog(sender, fate.backlog);
        }
        (crossing.flow(), fate)
    }
}
