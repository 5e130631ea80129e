//! The header checks that every arriving packet passes. A packet that fails one gets no answer.

use verbsim_api::{EventKind, QpState, QpType};

use super::Engine;
use crate::model::packet::{Body, Link, Origin, Packet, Route};
use crate::model::{Io, Nic, Why};

const FULL_MEMBER: u16 = 0x8000;

impl Nic {
    /// Takes a packet that has reached `port`, or says why it is dropped.
    pub fn handle_packet(&mut self, io: &mut Io, port: u8, packet: &Packet) -> Result<(), Why> {
        self.core.port(port).map_err(|_| Why::PortDown { port })?.accepts(packet)?;
        let qpn = packet.dest_qpn;
        self.drive(io, qpn, |engine| engine.handle_packet(port, packet))
            .unwrap_or(Err(Why::NoSuchQp { qpn }))
    }

    /// Lets a requester that later runs out of retries say what became of its packets.
    pub fn note_drop(&mut self, Origin { qpn, .. }: Origin, why: impl FnOnce() -> Why) {
        if let Some(qp) = self.qps.get_mut(&qpn).filter(|qp| qp.requester.started > 0) {
            qp.requester.dropped.get_or_insert_with(|| Box::new(why()));
        }
    }
}

impl Engine<'_> {
    fn handle_packet(&mut self, port: u8, packet: &Packet) -> Result<(), Why> {
        self.check_headers(port, packet)?;
        let request = match &packet.body {
            Body::Response(response) => {
                return self.handle_response(packet.psn, response, &packet.data);
            }
            Body::Request(request) => request,
        };
        if self.qp.qp_type == QpType::UD {
            return self.receive_datagram(packet, request);
        }
        if self.state() == QpState::RTR
            && !std::mem::replace(&mut self.qp.responder.is_established, true)
        {
            self.raise(EventKind::COMM_EST, None);
        }
        self.qp.responder.serving = packet.origin;
        if self.is_reliable() {
            self.sequence_reliable(packet.psn, request, &packet.data)
        } else {
            self.sequence_unreliable(packet.psn, request, &packet.data)
        }
    }

    fn check_headers(&mut self, port: u8, packet: &Packet) -> Result<(), Why> {
        let (qpn, qp_type, state) = (self.qp.qpn, self.qp.qp_type, self.state());
        if packet.transport != qp_type {
            return Err(Why::OtherTransport { qpn, qp_type });
        }
        if matches!(state, QpState::RESET | QpState::INIT | QpState::ERR) {
            return Err(Why::NotReceiving { qpn, state });
        }
        if port != self.qp.attr.port {
            return Err(Why::OtherPort { qpn, port: self.qp.attr.port });
        }
        let (sent, held) = (packet.pkey, self.pkey());
        if !pkeys_match(sent, held) {
            self.port().bad_pkeys = self.port().bad_pkeys.saturating_add(1);
            return Err(Why::WrongPkey { sent, held });
        }
        match &self.qp.path {
            Some(path) if !is_reverse(&path.route, &packet.route) => Err(Why::NotThePeer { qpn }),
            _ => Ok(()),
        }
    }
}

/// The partition must be the same and not 0, and one side must be a full member of it.
fn pkeys_match(sent: u16, held: u16) -> bool {
    let partition = sent & !FULL_MEMBER;
    partition != 0 && partition == held & !FULL_MEMBER && (sent | held) & FULL_MEMBER != 0
}

/// Whether a packet that came by `back` is from the far end of `out`.
fn is_reverse(out: &Route, back: &Route) -> bool {
    let lids_match = match (out.link, back.link) {
        (Link::Infiniband { dlid, .. }, Link::Infiniband { slid, .. }) => dlid == slid,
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
