//! The way of a packet from one port to another.

use std::collections::VecDeque;

use verbsim_api::QpType;

use super::faults::Late;
use super::network::Network;
use super::world::World;
use crate::model::{LATENCY, Nic, Packet, Time, Why, is_oversized};

#[derive(Default)]
pub(super) struct Links {
    /// Acknowledgements on the wire. All take equally long, so they are in order of arrival.
    in_flight: VecDeque<(Time, Packet)>,
    pub late: Late,
    /// Empty, but while the models' packets are being carried.
    leaving: VecDeque<Packet>,
}

impl Links {
    #[inline]
    pub fn next_arrival(&self) -> Option<Time> {
        Time::earlier(self.in_flight.front().map(|&(at, _)| at), self.late.next_arrival())
    }

    #[inline]
    fn launch(&mut self, arrival: Time, ack: &Packet) {
        let last = self.in_flight.back_mut().filter(|(at, _)| *at == arrival);
        if !last.is_some_and(|(_, last)| last.couple_ack(ack)) {
            self.in_flight.push_back((arrival, ack.clone()));
        }
    }

    /// The next acknowledgement, if it has arrived; of a train only the first if `singly`.
    #[inline]
    pub fn take_arrived(&mut self, now: Time, singly: bool) -> Option<Packet> {
        let (_, packet) = self.in_flight.front_mut().filter(|(at, _)| *at <= now)?;
        if singly && packet.count() > 1 {
            return packet.uncouple_first_ack();
        }
        let packet = self.in_flight.pop_front().map(|(_, packet)| packet);
        if self.in_flight.is_empty() && is_oversized::<Packet>(self.in_flight.capacity()) {
            self.in_flight = VecDeque::new();
        }
        packet
    }
}

impl World {
    /// Delivers as much of the convoy as nothing touches, and leaves the rest as packets.
    pub fn carry_convoy(&mut self) {
        let (mut convoy, mut taken) = (std::mem::take(&mut self.io.convoy), 0);
        if let Some(lead) = convoy.lead()
            && (self.remote.is_none() && !self.io.faults.hit_links)
            && let Ok(from) = self.nics[lead.route.from.nic as usize].port(lead.route.from.port)
            && from.carries(lead).is_ok()
            && let longest = from.max_payload()
            && let Some((nic, port)) = addressee(&self.network, &mut self.nics, lead)
        {
            taken = nic.take_convoy(&mut self.io, port, &convoy, longest);
        }
        convoy.disband(taken, &mut self.io.packets);
        self.io.convoy = convoy;
    }

    /// Carries the models' packets, and then those that they cause. Each stays where it was made.
    pub fn carry_packets(&mut self) {
        let mut leaving = std::mem::take(&mut self.links.leaving);
        while !self.io.packets.is_empty() {
            std::mem::swap(&mut leaving, &mut self.io.packets);
            let mut rest = leaving.make_contiguous();
            while !rest.is_empty() {
                let count = self.transmit(rest);
                rest = &mut rest[count..];
                // A peer must not see a failure before those who share the QP can.
                if self.remote.is_some() {
                    self.publish();
                }
            }
            leaving.clear();
        }
        self.links.leaving = leaving;
    }

    /// Takes the first of `run`, and perhaps more. Says how many.
    #[inline]
    fn transmit(&mut self, run: &mut [Packet]) -> usize {
        if let Err(why) = self.check_leaving(&run[0]) {
            self.drop_packet(&run[0], why);
            return 1;
        }
        self.record_packet(&run[0]);
        match self.io.faults.hit_links {
            true => self.cross_faulty_links(run),
            false => self.cross_link(run),
        }
    }

    #[inline]
    pub fn check_leaving(&self, packet: &Packet) -> Result<(), Why> {
        let from = packet.route.from;
        match self.nics[from.nic as usize].port(from.port) {
            Ok(port) => port.carries(packet),
            Err(_) => Err(Why::PortDown { port: from.port }),
        }
    }

    /// The way of packets that no fault touches. It takes the first, which has left its port, and
    /// perhaps more. Says how many.
    #[inline]
    pub fn cross_link(&mut self, run: &mut [Packet]) -> usize {
        let first = &run[0];
        if self.remote.is_some() {
            self.count_packet(first, true);
            return if self.export_packet(first) { 1 } else { self.cross_locally(&mut run[..1]) };
        }
        self.cross_locally(run)
    }

    #[inline]
    fn cross_locally(&mut self, run: &mut [Packet]) -> usize {
        let (first, from) = (&run[0], run[0].route.from);
        if first.is_acknowledgement() {
            self.links.launch(self.io.now + LATENCY, first);
            return 1;
        }
        let port = self.nics[from.nic as usize].port(from.port);
        self.arrive(run, port.map_or(0, |port| port.max_payload()))
    }

    pub fn deliver(&mut self, mut packet: Packet) {
        self.arrive(std::slice::from_mut(&mut packet), u32::MAX);
    }

    /// Delivers the first of `run`, and perhaps more that are no longer than `longest`. Says how many.
    #[inline]
    pub fn arrive(&mut self, run: &mut [Packet], longest: u32) -> usize {
        if !run[0].is_response()
            && let Some((nic, port)) = addressee(&self.network, &mut self.nics, &run[0])
            && let taken @ 1.. = nic.take_express(&mut self.io, port, run, longest)
        {
            return taken;
        }
        self.hand_over(&mut run[0]);
        1
    }

    fn hand_over(&mut self, packet: &mut Packet) {
        if packet.count() > 1 && !self.arrives_whole(packet) {
            return self.deliver_singly(packet);
        }
        if let Some(group) = packet.route.group() {
            return self.deliver_to_group(group, packet);
        }
        let delivered = self.network.forward(packet).and_then(|to| {
            if packet.transport == QpType::XRC_RECV {
                self.copy_target(to.nic, packet.dest_qpn);
            }
            let nic = self.nics.get_mut(to.nic as usize).ok_or_else(|| packet.no_such_address())?;
            nic.handle_packet(&mut self.io, to.port, packet)
        });
        if let Err(why) = delivered {
            self.drop_packet(packet, why);
        }
    }

    #[cold]
    fn deliver_singly(&mut self, train: &Packet) {
        train.uncoupled().for_each(|packet| self.deliver(packet));
    }

    fn arrives_whole(&mut self, train: &Packet) -> bool {
        addressee(&self.network, &mut self.nics, train)
            .is_some_and(|(nic, port)| nic.takes_whole(&mut self.io, port, train))
    }

    #[cold]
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

/// The one device and port that a packet is for.
#[inline]
fn addressee<'a>(
    network: &Network,
    nics: &'a mut [Nic],
    packet: &Packet,
) -> Option<(&'a mut Nic, u8)> {
    let to = network.destination(packet).ok().filter(|_| packet.route.group().is_none())?;
    Some((nics.get_mut(to.nic as usize)?, to.port))
}
