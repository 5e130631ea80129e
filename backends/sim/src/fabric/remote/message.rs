//! What goes through a ring, as bytes.
//!
//! A packet's route is most of its header, and seldom changes. So it is sent only when it does, and
//! a short packet fits one cache line.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use verbsim_api::{Psn, QpType, Qpn};

use super::MemberId;
use crate::fabric::faults::Lateness;
use crate::model::memory::Data;
use crate::model::{Alarm, Body, Connection, Origin, Packet, PortId, Route, Why, Work};

/// The first byte of a [`Routed`] packet. No [`Message`] starts with it.
const ROUTED: u8 = 0x7f;
/// Enough for all but a long explanation.
const FIRST_ROOM: usize = 512;

/// A payload follows it as it is.
#[derive(Serialize, Deserialize)]
pub(super) enum Message<'a> {
    Packet(Cow<'a, Packet>),
    Frame(PortId, (Qpn, Work)),
    /// For the explanation that the requester gives if it runs out of retries.
    Dropped(Origin, Cow<'a, Why>),
    /// Asks for an echo, once the QP has answered all that came before. The time is
    /// the requester's timeout.
    Probe(Qpn, Alarm, Duration),
    Echo(Alarm),
    /// A packet that a fault holds up.
    Late(Cow<'a, Packet>, Lateness),
    /// The route of the [`Routed`] packets from here on.
    Route(Route),
}

/// A packet without its route. A payload follows it as it is.
#[derive(Serialize, Deserialize)]
struct Routed<B> {
    transport: QpType,
    connection: Option<Connection>,
    pkey: u16,
    dest_qpn: Qpn,
    psn: Psn,
    msn: u32,
    is_resent: bool,
    body: B,
    origin: Origin,
}

/// The last route on each link.
#[derive(Default)]
pub(super) struct Routes {
    pub sent: BTreeMap<MemberId, Route>,
    pub received: BTreeMap<MemberId, Route>,
    /// Has every packet go as a [`Message::Packet`], which a fuzz target can take apart.
    pub are_repeated: bool,
}

impl Routes {
    pub fn forget(&mut self, member: MemberId) {
        self.sent.remove(&member);
        self.received.remove(&member);
    }

    /// The packet that `bytes` start with, if it is a routed one, and what follows it.
    #[inline]
    pub fn read<'a>(&self, from: MemberId, bytes: &'a [u8]) -> Option<(Packet, &'a [u8])> {
        let (routed, rest) = postcard::take_from_bytes(bytes.strip_prefix(&[ROUTED])?).ok()?;
        let Routed { transport, connection, pkey, dest_qpn, psn, msn, is_resent, body, origin } =
            routed;
        let (route, data) = (*self.received.get(&from)?, Data::EMPTY);
        let packet = Packet {
            route,
            transport,
            connection,
            pkey,
            dest_qpn,
            psn,
            msn,
            is_resent,
            body,
            data,
            origin,
        };
        Some((packet, rest))
    }
}

/// The message that is being made.
#[derive(Default)]
pub(super) struct Draft {
    room: Vec<u8>,
    len: usize,
}

impl Draft {
    pub fn begin(&mut self, message: &Message<'_>) {
        self.encode(message);
    }

    #[inline]
    pub fn begin_routed(&mut self, packet: &Packet) {
        let Packet { transport, connection, pkey, dest_qpn, psn, msn, is_resent, origin, .. } =
            *packet;
        let body: &Body = &packet.body;
        let routed =
            Routed { transport, connection, pkey, dest_qpn, psn, msn, is_resent, body, origin };
        self.encode(&(ROUTED, routed));
    }

    #[inline]
    fn encode(&mut self, value: &impl Serialize) {
        self.len = loop {
            match postcard::to_slice(value, &mut self.room) {
                Ok(bytes) => break bytes.len(),
                Err(postcard::Error::SerializeBufferFull) => {
                    self.room.resize(FIRST_ROOM + 2 * self.room.len(), 0);
                }
                Err(error) => unreachable!("a message cannot be encoded: {error}"),
            }
        };
    }

    /// Adds `len` bytes, for the caller to fill.
    #[inline]
    pub fn extend(&mut self, len: usize) -> &mut [u8] {
        let start = self.len;
        self.len += len;
        if self.room.len() < self.len {
            self.room.resize(self.len, 0);
        }
        &mut self.room[start..self.len]
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.room[..self.len]
    }
}

#[cfg(test)]
mod tests {
    use verbsim_api::Lid;

    use super::*;
    use crate::model::{Link, Nak, Response};

    fn packet(response: Response) -> Packet {
        let link = Link::Infiniband { slid: Lid(1), dlid: Lid(2) };
        Packet {
            route: Route { from: PortId { nic: 3, port: 4 }, link, sl: 5, grh: None },
            transport: QpType::DCI,
            connection: Some(Connection { initiator: Qpn(6), lane: 7, serial: 8, key: 9 }),
            pkey: 10,
            dest_qpn: Qpn(11),
            psn: Psn::default().plus(12),
            msn: 13,
            is_resent: true,
            body: Body::Response(response),
            data: Data::EMPTY,
            origin: Origin { nic: 14, qpn: Qpn(15), lane: 16 },
        }
    }

    #[test]
    fn a_routed_packet_arrives_as_a_whole_one_would_if_its_route_has_come() {
        let why = Box::new(Why::Told { words: "long".repeat(FIRST_ROOM) });
        for response in [Response::Ack, Response::Refused { code: Nak::RemoteAccess, why }] {
            let (sent, mut draft, mut routes) =
                (packet(response), Draft::default(), Routes::default());
            draft.begin_routed(&sent);
            let head = draft.bytes().len();
            draft.extend(3).copy_from_slice(b"abc");
            routes.received.insert(MemberId(1), sent.route);

            let (arrived, payload) = routes.read(MemberId(1), draft.bytes()).unwrap();
            assert_eq!((format!("{arrived:?}"), payload), (format!("{sent:?}"), &b"abc"[..]));
            assert!((0..head).all(|len| routes.read(MemberId(1), &draft.bytes()[..len]).is_none()));
            assert!(routes.read(MemberId(2), draft.bytes()).is_none());
            assert!(postcard::take_from_bytes::<Message<'_>>(draft.bytes()).is_err());
        }
    }
}
