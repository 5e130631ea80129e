//! The header checks that every arriving packet passes. Only SRD answers one that fails them.

use verbsim_api::{EventKind, QpState, QpType, Qpn};

use super::Engine;
use crate::model::memory::Data;
use crate::model::packet::{
    Body, Link, Nak, NextHop, Operation, Origin, Packet, PortId, Response, Route,
};
use crate::model::port::pkeys_match;
use crate::model::{Io, Nic, Why};

impl Nic {
    /// Takes a packet that has reached `port`, or says why it is dropped.
    pub fn handle_packet(&mut self, io: &mut Io, port: u8, packet: &Packet) -> Result<(), Why> {
        self.deliver(io, port, packet.dest_qpn, packet)
    }

    pub(in crate::model) fn deliver(
        &mut self,
        io: &mut Io,
        port: u8,
        qpn: Qpn,
        packet: &Packet,
    ) -> Result<(), Why> {
        self.core.port(port).map_err(|_| Why::PortDown { port })?.accepts(packet)?;
        let mut is_admitted = false;
        let handled = self.drive(io, qpn, |engine| {
            engine.check_headers(port, packet)?;
            is_admitted = true;
            engine.handle_packet(packet)
        });
        let why = match handled {
            Some(Ok(())) => return Ok(()),
            Some(Err(why)) => why,
            None => Why::NoSuchQp { qpn },
        };
        self.core.ports[usize::from(port) - 1].count_violation(&why);
        if !is_admitted && packet.transport == QpType::SRD && !packet.is_response() {
            self.turn_away(io, port, packet, why.clone());
        }
        Err(why)
    }

    /// SRD's reliability lies below its QPs, so the device answers for one that cannot.
    #[cold]
    fn turn_away(&mut self, io: &mut Io, port: u8, packet: &Packet, why: Why) {
        let Some(connection) = packet.connection else { return };
        self.core.counters.packets += 1;
        io.packets.push_back(Packet {
            route: packet.route.reversed(PortId { nic: self.core.id, port }, 0),
            dest_qpn: connection.initiator,
            body: Body::Response(Response::Refused { code: Nak::BadDestination, why: why.into() }),
            data: Data::EMPTY,
            ..*packet
        });
    }

    /// Lets a requester that later runs out of retries say what became of its packets.
    pub fn note_drop(&mut self, Origin { qpn, lane, .. }: Origin, why: impl FnOnce() -> Why) {
        let Some(qp) = self.qps.get_mut(&qpn) else { return };
        if qp.find_lane(lane).is_some_and(|lane| lane.requester.started > 0) {
            qp.switch_to(lane);
            qp.lane.requester.dropped.get_or_insert_with(|| Box::new(why()));
        }
    }
}

impl Engine<'_> {
    fn handle_packet(&mut self, packet: &Packet) -> Result<(), Why> {
        if let Some(connection) = packet.connection {
            self.find_connection(packet, connection)?;
        }
        let request = match &packet.body {
            Body::Response(response) => {
                return self.handle_response(packet.psn, response, &packet.data);
            }
            Body::Request(request) => request,
        };
        self.end_late_receive();
        if self.state() == QpState::ERR {
            return Err(Why::NotReceiving { qpn: self.qp.qpn, state: QpState::ERR });
        }
        self.qp.lane.responder.is_solicited = request.solicited;
        if self.qp.qp_type == QpType::UD {
            return self.receive_datagram(packet, request);
        }
        self.place_before(request);
        let announces = self.core.profile.quirks.has_responder_events && !self.connects_on_demand();
        if announces
            && self.state() == QpState::RTR
            && !std::mem::replace(&mut self.qp.lane.responder.is_established, true)
        {
            self.raise(EventKind::COMM_EST, None);
        }
        if let Some(terms) = request.terms {
            self.check_terms(packet, request, terms);
        }
        self.qp.lane.responder.serving = packet.origin;
        if self.is_reliable() {
            self.sequence_reliable(packet.psn, request, &packet.data)
        } else {
            self.sequence_unreliable(packet.psn, request, &packet.data)
        }
    }

    #[inline]
    pub(super) fn check_headers(&mut self, port: u8, packet: &Packet) -> Result<(), Why> {
        let (qpn, qp_type, state) = (self.qp.qpn, self.qp.qp_type, self.state());
        if packet.transport != qp_type {
            return Err(Why::OtherTransport { qpn, qp_type });
        }
        if matches!(state, QpState::RESET | QpState::INIT | QpState::ERR) {
            if let Body::Request(request) = &packet.body
                && !matches!(request.operation, Operation::Datagram { qkey, .. } if qkey != self.qp.attr.qkey)
            {
                self.stir_if_failed();
            }
            return Err(Why::NotReceiving { qpn, state });
        }
        if port != self.qp.attr.port {
            return Err(Why::OtherPort { qpn, port: self.qp.attr.port });
        }
        let (sent, held) = (packet.pkey, self.pkey());
        if !pkeys_match(sent, held) {
            return Err(Why::WrongPkey { sent, held });
        }
        let key = packet.connection.filter(|_| !packet.is_response()).map(|header| header.key);
        match (key, &self.qp.path) {
            (Some(sent), _) if qp_type == QpType::SRD => self.check_qkey(sent as u32),
            (Some(sent), _) if sent != self.qp.dc_key => Err(Why::WrongDcKey { sent }),
            (_, Some(path)) if !is_reverse(&path.route, &packet.route) => {
                Err(match path.route.link {
                    Link::Ethernet(NextHop::Nowhere { source_slot }) => {
                        self.core.ports[usize::from(port) - 1].stale_source(source_slot)
                    }
                    _ => Why::NotThePeer { qpn },
                })
            }
            _ => Ok(()),
        }
    }

    pub(super) fn check_qkey(&self, sent: u32) -> Result<(), Why> {
        let held = self.qp.attr.qkey;
        if sent == held { Ok(()) } else { Err(Why::WrongQkey { sent, held }) }
    }
}

/// Whether a packet that came by `back` is from the far end of `out`.
#[inline]
fn is_reverse(out: &Route, back: &Route) -> bool {
    let lids_match = match (out.link, back.link) {
        (Link::Infiniband { dlid, .. }, Link::Infiniband { slid, .. }) => dlid == slid,
        (Link::Ethernet(NextHop::Nowhere { .. }), _) => false,
        _ => true,
    };
    let gids_match = match (&out.grh, &back.grh) {
        (Some(out), Some(back)) => {
            (out.dgid, out.sgid, out.gid_type) == (back.sgid, back.dgid, back.gid_type)
        }
        (out, back) => out.is_none() && back.is_none(),
    };
    lids_match && gids_match
}
