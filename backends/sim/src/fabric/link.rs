//! The way of a packet from one port to another.

use std::collections::VecDeque;

use verbsim_api::QpType;

use super::faults::Late;
use super::world::World;
use crate::model::{LATENCY, Packet, Time, Why};

#[derive(Default)]
pub(super) struct Links {
    /// Acknowledgements on the wire. All take equally long, so they are in order of arrival.
    in_flight: VecDeque<(Time, Packet)>,
    pub late: Late,
}

impl Links {
    pub fn next_arrival(&self) -> Option<Time> {
        let usual = self.in_flight.front().map(|&(at, _)| at);
        self.late.next_arrival().map_or(usual, |late| Some(usual.map_or(late, |at| at.min(late))))
    }

    pub fn take_arrived(&mut self, now: Time) -> Option<Packet> {
        self.in_flight.pop_front_if(|(at, _)| *at <= now).map(|(_, packet)| packet)
    }
}

impl World {
    pub fn transmit(&mut self, packet: Packet) {
        let from = packet.route.from;
        let port = self.nics[from.nic as usize].port(from.port);
        let left = port
            .map_err(|_| Why::PortDown { port: from.port })
            .and_then(|port| port.carries(&packet))
            .inspect(|()| self.record_packet(&packet));
        match left {
            Err(why) => self.drop_packet(&packet, why),
            Ok(()) if self.io.faults.hit_links => self.cross_faulty_link(packet),
            Ok(()) => self.cross_link(packet),
        }
    }

    /// The way of a packet that no fault touches.
    #[inline]
    pub fn cross_link(&mut self, packet: Packet) {
        self.count_packet(&packet, true);
        if self.export_packet(&packet) {
            return;
        }
        match packet.is_acknowledgement() {
            true => self.links.in_flight.push_back((self.io.now + LATENCY, packet)),
            false => self.deliver(packet),
        }
    }

    pub fn deliver(&mut self, mut packet: Packet) {
        if packet.count() > 1 && !self.arrives_whole(&packet) {
            return packet.uncoupled().for_each(|packet| self.deliver(packet));
        }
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

    fn arrives_whole(&mut self, train: &Packet) -> bool {
        let to = self.network.destination(train).ok().filter(|_| train.route.group().is_none());
        let nic = to.and_then(|to| Some((self.nics.get_mut(to.nic as usize)?, to.port)));
        nic.is_some_and(|(nic, port)| nic.takes_whole(&mut self.io, port, train))
    }

    pub fn drop_packet(&mut self, packet: &Packet, why: Why) {
        if packet.count() > 1 {
            return packet.uncoupled().for_each(|packet| self.drop_packet(&packet, why.clone()));
        }
        self.nics[packet.origin.nic as usize]
            .note_drop(packet.origin, || packet.explain_drop(&why));
        self.explain_drop(packet, &why);
        self.count_dropped_packet(packet, &why);
        self.record_packet_drop(packet, &why);
        self.export_drop(packet, &why);
        self.network.count_drop(why);
    }
}
