//! The ports' counters. A sender counts for both ends, since a port receives whatever its processes
//! are doing, and receives once however many of them listen.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::fabric::world::World;
use crate::model::ethernet::{Frame, Headers};
use crate::model::{Body, Counter, Operation, Packet, PortId, Response, Why};

/// One process's share of a port's counters, by [`Counter`]. Only that process writes them.
pub type Counts = [AtomicU64; Counter::COUNT];

fn add(counts: &Counts, counter: Counter, amount: u64) {
    let count = &counts[counter as usize];
    count.store(count.load(Relaxed).wrapping_add(amount), Relaxed);
}

impl World {
    fn counts(&self, nic: u32) -> Option<&Counts> {
        self.remote.as_ref()?.uplink.counts(nic)
    }

    #[inline]
    fn count_transfer(
        &self,
        from: u32,
        to: impl Iterator<Item = u32>,
        (count, len): (u32, u32),
        is_group: bool,
    ) {
        use Counter::*;
        let add_to = |nic, [bytes, packets, multicasts]: [Counter; 3]| {
            let Some(counts) = self.counts(nic) else { return };
            add(counts, bytes, len.into());
            add(counts, packets, count.into());
            if is_group {
                add(counts, multicasts, 1);
            }
        };
        add_to(from, [SentBytes, SentPackets, SentMulticasts]);
        to.for_each(|nic| add_to(nic, [ReceivedBytes, ReceivedPackets, ReceivedMulticasts]));
    }

    fn count_one(&self, nic: Option<u32>, counter: Counter) {
        nic.and_then(|nic| self.counts(nic)).inspect(|counts| add(counts, counter, 1));
    }

    /// Counts a packet that has left its port, and says whether it `arrives` in one piece.
    pub(in crate::fabric) fn count_packet(&self, packet: &Packet, arrives: bool) {
        let Some(remote) = &self.remote else { return };
        let from = packet.route.from.nic;
        if let Some(group) = packet.route.group() {
            let others = remote.listeners.get(&group).into_iter().flatten().map(|&(_, nic)| nic);
            let listeners: BTreeSet<u32> = others.chain(self.groups.listeners(group)).collect();
            let reached = listeners.into_iter().filter(|&nic| {
                let link_layer =
                    |nic| self.nics[nic as usize].port(1).ok().map(|it| it.is_ethernet());
                link_layer(nic) == link_layer(from)
                    && self.groups.carries(group, packet, PortId { nic, port: 1 })
            });
            return self.count_transfer(from, reached, (1, packet.wire_len()), true);
        }
        let to = self.network.destination(packet).ok().map(|port| port.nic).filter(|_| arrives);
        self.count_transfer(from, to.into_iter(), (packet.count(), packet.wire_len()), false);
        match &packet.body {
            Body::Request(request) => match request.operation {
                Operation::Write(Some(_)) => self.count_one(to, Counter::Writes),
                Operation::Read(_) => self.count_one(to, Counter::Reads),
                Operation::Atomic(..) => self.count_one(to, Counter::Atomics),
                _ => {}
            },
            &Body::Response(Response::NotReady { is_paging, .. }) => {
                self.count_one(Some(from), Counter::SentRnrNaks);
                self.count_one(Some(from).filter(|_| !is_paging), Counter::OutOfReceives);
                self.count_one(to, Counter::ReceivedRnrNaks);
            }
            Body::Response(Response::SequenceError) => {
                self.count_one(Some(from), Counter::SentSequenceNaks);
                self.count_one(to, Counter::ReceivedSequenceNaks);
            }
            Body::Response(_) => {}
        }
    }

    pub(in crate::fabric) fn count_dropped_packet(&self, packet: &Packet, why: &Why) {
        let counter = match why {
            Why::NoReceive { .. } => Counter::OutOfReceives,
            Why::ResponseAhead { .. } => Counter::ImpliedNaks,
            _ => return,
        };
        self.count_one(self.network.destination(packet).ok().map(|port| port.nic), counter);
    }

    pub(in crate::fabric) fn count_crc_error(&mut self, at: PortId) {
        if let Some(nic) = self.nics.get_mut(at.nic as usize) {
            nic.count_crc_error();
            self.count_one(Some(at.nic), Counter::CrcErrors);
        }
    }

    /// Counts what the models have noted.
    pub(in crate::fabric) fn count_incidents(&mut self) {
        while let Some((nic, counter)) = self.io.incidents.pop() {
            self.count_one(Some(nic), counter);
        }
    }

    /// Counts a frame that a raw QP has sent. A port receives its own address, and every group.
    pub(in crate::fabric) fn count_frame(&self, frame: &Frame) {
        if self.remote.is_none() {
            return;
        }
        let (headers, from) = (Headers::parse(&frame.bytes), frame.from);
        if self.nics[from.nic as usize].passes_frame(from.port, frame, &headers).is_err() {
            return;
        }
        let addressee = self.addressee(&headers).map(|port| port.nic);
        let reached = (0..).zip(&self.nics).filter(|&(index, nic)| match headers.is_multicast() {
            true => nic.port(1).is_ok_and(|port| port.is_ethernet()),
            false => addressee == Some(index),
        });
        let reached = reached.map(|(index, _)| index);
        self.count_transfer(from.nic, reached, (1, frame.wire_len()), headers.is_multicast());
    }
}
