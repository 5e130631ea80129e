//! Packets, as typed values.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use verbsim_api::{
    FlushLevel, Gid, GidType, Grh, Lid, Opcode, Placement, Psn, QpType, Qpn, RemoteAddr, Rkey, Srqn,
};

use super::Why;
use super::memory::Data;
use super::qp::Turn;
use super::sharing::Block;

pub(crate) const MULTICAST_LIDS: RangeInclusive<u16> = 0xc000..=0xfffe;

/// One port of one device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct PortId {
    pub nic: u32,
    pub port: u8,
}

/// An Ethernet address. Each port's is locally administered, and spells its [`PortId`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Mac(pub [u8; 6]);

impl Mac {
    const LOCALLY_ADMINISTERED: u8 = 0x02;

    pub fn of(id: PortId) -> Self {
        let [a, b, c, d] = id.nic.to_be_bytes();
        Self([Self::LOCALLY_ADMINISTERED, a, b, c, d, id.port])
    }

    pub fn port(self) -> Option<PortId> {
        let [kind, a, b, c, d, port] = self.0;
        let nic = u32::from_be_bytes([a, b, c, d]);
        (kind == Self::LOCALLY_ADMINISTERED).then_some(PortId { nic, port })
    }

    /// The modified EUI-64 form.
    pub fn guid(self) -> u64 {
        let [a, b, c, d, e, f] = self.0;
        u64::from_be_bytes([a ^ Self::LOCALLY_ADMINISTERED, b, c, 0xff, 0xfe, d, e, f])
    }

    pub fn link_local_gid(self) -> Gid {
        Gid((0xfe80 << 112 | u128::from(self.guid())).to_be_bytes())
    }

    pub fn from_link_local_gid(gid: Gid) -> Self {
        let [.., a, b, c, _, _, d, e, f] = gid.0;
        Self([a ^ Self::LOCALLY_ADMINISTERED, b, c, d, e, f])
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum NextHop {
    Neighbour(Mac),
    Router,
    /// The switch floods it.
    Group,
    /// The path was made with an entry of the GID table that has since been removed.
    Nowhere {
        source_slot: u8,
    },
}

/// The link-layer header.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Link {
    Infiniband { slid: Lid, dlid: Lid },
    Ethernet(NextHop),
}

/// The headers that get a packet to a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Route {
    pub from: PortId,
    pub link: Link,
    pub sl: u8,
    pub grh: Option<Grh>,
}

impl Route {
    /// The way back, from the port where a packet on this route has arrived.
    pub fn reversed(&self, from: PortId, hop_limit: u8) -> Self {
        let link = match self.link {
            Link::Infiniband { slid, dlid } => Link::Infiniband { slid: dlid, dlid: slid },
            Link::Ethernet(NextHop::Router) => self.link,
            Link::Ethernet(_) => Link::Ethernet(NextHop::Neighbour(Mac::of(self.from))),
        };
        let grh = self.grh.map(|mut grh| {
            (grh.sgid, grh.dgid, grh.hop_limit) = (grh.dgid, grh.sgid, hop_limit);
            grh
        });
        Self { from, link, sl: self.sl, grh }
    }

    /// The multicast group that it leads to, if it does.
    #[inline]
    pub fn group(&self) -> Option<Gid> {
        let is_flooded = match self.link {
            Link::Infiniband { dlid, .. } => MULTICAST_LIDS.contains(&dlid.0),
            Link::Ethernet(hop) => hop == NextHop::Group,
        };
        self.grh.map(|grh| grh.dgid).filter(|gid| is_flooded && gid.is_multicast())
    }
}

/// The header of DC and SRD, which connect for as long as a request or a run of them takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Connection {
    pub initiator: Qpn,
    pub lane: u32,
    /// A higher one ends the lane's earlier connection. Each starts at PSN 0.
    pub serial: u64,
    /// DC's access key, or SRD's Q_Key.
    pub key: u64,
}

/// The requester that a packet comes from or answers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Origin {
    pub nic: u32,
    pub qpn: Qpn,
    pub lane: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Packet {
    pub route: Route,
    /// The type of QP that can take it.
    pub transport: QpType,
    pub connection: Option<Connection>,
    pub pkey: u16,
    pub dest_qpn: Qpn,
    pub psn: Psn,
    /// In a response: how many messages the responder has taken. No requester needs it.
    pub msn: u32,
    /// Whether it is a request that has been sent before. It is not on the wire, and decides nothing.
    pub is_resent: bool,
    pub body: Body,
    /// Between processes it follows the rest as it is.
    #[serde(skip, default = "no_data")]
    pub data: Data,
    /// Who is told if the packet is dropped. It is not on the wire, and decides nothing.
    pub origin: Origin,
}

fn no_data() -> Data {
    Data::EMPTY
}

impl Packet {
    /// Whether it is of a kind that never has a payload, and may therefore stay on the wire.
    pub fn is_acknowledgement(&self) -> bool {
        matches!(&self.body, Body::Response(response) if !matches!(response, Response::Read(_)))
    }

    pub fn is_response(&self) -> bool {
        matches!(self.body, Body::Response(_))
    }

    /// Whose process it is for. An XRC request is for its SRQ's.
    pub fn destination(&self) -> Block {
        Block::of(match &self.body {
            Body::Request(request) if self.transport == QpType::XRC_RECV => request.srqn.0,
            _ => self.dest_qpn.0,
        })
    }

    #[inline]
    pub fn position(&self) -> Option<Position> {
        match self.body {
            Body::Request(Request { position, .. }) | Body::Response(Response::Read(position)) => {
                Some(position)
            }
            Body::Response(_) => None,
        }
    }

    pub fn ends_message(&self) -> bool {
        self.position().is_none_or(|position| position.last)
    }

    /// How many packets it stands for: more than one if it is a train.
    #[inline]
    pub fn count(&self) -> u32 {
        match self.body {
            Body::Response(Response::Acks { coupled }) => 1 + u32::from(coupled),
            _ => self.position().map_or(1, Position::count),
        }
    }

    /// The length of its payload, or of each of a train's.
    #[inline]
    pub fn payload_len(&self) -> u32 {
        match self.count() {
            1 => self.data.len(),
            count => self.data.len() / count,
        }
    }

    /// The packets that it stands for.
    pub fn uncoupled(&self) -> impl Iterator<Item = Self> {
        let (count, len) = (self.count(), self.payload_len());
        (0..count).map(move |index| {
            let (mut body, mut psn, mut msn) = (self.body.clone(), self.psn.plus(index), self.msn);
            match &mut body {
                Body::Request(request) => {
                    request.position.coupled = 0;
                    request.ack_requested &= index + 1 == count;
                    request.work.index = request.work.index.wrapping_add(index);
                }
                Body::Response(Response::Read(position)) => position.coupled = 0,
                Body::Response(acks @ Response::Acks { .. }) => {
                    *acks = Response::Ack;
                    psn = Psn::new(psn.get().wrapping_sub(count - 1));
                    msn = msn.wrapping_sub(count - 1 - index);
                }
                Body::Response(_) => {}
            }
            Self { psn, msn, body, data: self.data.part(index * len, len), ..*self }
        })
    }

    /// Adds an ACK to this one, or to this train of them, if it is the next of the same connection.
    #[inline]
    pub fn couple_ack(&mut self, next: &Self) -> bool {
        let coupled = match (&self.body, &next.body) {
            (Body::Response(Response::Ack), Body::Response(Response::Ack)) => 1,
            (&Body::Response(Response::Acks { coupled }), Body::Response(Response::Ack))
                if coupled < u8::MAX =>
            {
                coupled + 1
            }
            _ => return false,
        };
        let is_next = (self.psn.plus(1), self.msn.wrapping_add(1)) == (next.psn, next.msn)
            && (self.origin, self.dest_qpn, self.route.from)
                == (next.origin, next.dest_qpn, next.route.from)
            && (self.connection.is_none() && next.connection.is_none());
        if is_next {
            (self.psn, self.msn) = (next.psn, next.msn);
            self.body = Body::Response(Response::Acks { coupled });
        }
        is_next
    }

    /// Takes the first ACK off a train of them.
    pub fn uncouple_first_ack(&mut self) -> Option<Self> {
        let first = self.uncoupled().next();
        let Body::Response(Response::Acks { coupled }) = &mut self.body else { return None };
        *coupled = coupled.checked_sub(1)?;
        first
    }

    /// Whether it is a request that the program at the far end has no reason to poll for.
    pub fn is_one_sided(&self) -> bool {
        let Body::Request(request) = &self.body else { return false };
        !matches!(request.operation, Operation::Send | Operation::Datagram { .. })
    }

    /// Its length with all headers, or that of all a train's packets, as port counters take it.
    pub fn wire_len(&self) -> u32 {
        let (lrh, ethernet_and_fcs, grh, ipv4, udp, bth, icrc) = (8, 18, 40, 20, 8, 12, 4);
        let network = match self.route.grh {
            None => 0,
            Some(header) if header.gid_type != GidType::ROCE_V2 => grh,
            Some(header) => udp + if header.dgid.ip().is_ipv4() { ipv4 } else { grh },
        };
        let link = match self.route.link {
            Link::Infiniband { .. } => lrh,
            Link::Ethernet(_) => ethernet_and_fcs,
        };
        let extensions = match &self.body {
            Body::Request(request) => {
                let present = [
                    request.imm.is_some(),
                    request.invalidate.is_some(),
                    self.transport == QpType::XRC_RECV,
                ];
                4 * present.into_iter().map(u32::from).sum::<u32>() + request.operation.header_len()
            }
            Body::Response(Response::Read(Position { first: false, last: false, .. })) => 0,
            Body::Response(Response::AtomicAck { .. }) => 12,
            Body::Response(_) => 4,
        };
        self.count() * (link + network + bth + extensions + icrc)
            + self.data.len().next_multiple_of(4)
    }

    /// Its drop, as its requester would put it.
    pub fn explain_drop(&self, why: &Why) -> Why {
        let why = Box::new(why.clone());
        if self.is_response() { Why::ReplyDropped { why } } else { Why::RequestDropped { why } }
    }

    /// Why it is dropped when its Ethernet destination does not exist.
    pub fn no_such_address(&self) -> Why {
        Why::NoSuchAddress { gid: self.route.grh.map(|grh| grh.dgid).unwrap_or_default() }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Body {
    Request(Request),
    Response(Response),
}

/// A packet's place in its message. "Only" is both ends, and "middle" neither.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Position {
    pub first: bool,
    pub last: bool,
    /// In a train, how many more middle packets it stands for.
    pub coupled: u16,
}

impl Position {
    pub const ONLY: Self = Self::new(true, true);

    pub const fn new(first: bool, last: bool) -> Self {
        Self { first, last, coupled: 0 }
    }

    /// How many packets it stands for.
    #[inline]
    pub fn count(self) -> u32 {
        1 + u32::from(self.coupled)
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Request {
    pub operation: Operation,
    pub position: Position,
    pub ack_requested: bool,
    pub solicited: bool,
    pub imm: Option<u32>,
    pub invalidate: Option<Rkey>,
    /// XRC only.
    pub srqn: Srqn,
    pub turn: Option<Turn>,
    pub terms: Option<super::check::Terms>,
    pub work: Work,
}

/// The work request that a packet is part of. It is not on the wire, and only faults read it.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Work {
    pub wr_id: u64,
    pub opcode: Opcode,
    /// The packet's place in the message, from 0.
    pub index: u32,
    /// The NAK that a fault has its responder give.
    pub refusal: Option<Nak>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Operation {
    Send,
    Datagram {
        qkey: u32,
        src_qpn: Qpn,
    },
    /// Only the first packet says where.
    Write(Option<RemoteRange>),
    Read(RemoteRange),
    Atomic(RemoteAddr, Atomic),
    AtomicWrite(RemoteAddr, [u8; 8]),
    Flush(RemoteRange, Placement, FlushLevel),
}

impl Operation {
    fn header_len(self) -> u32 {
        match self {
            Self::Send | Self::Write(None) => 0,
            Self::Datagram { .. } => 8,
            Self::Write(Some(_)) | Self::Read(_) => 16,
            Self::Flush(..) => 20,
            Self::AtomicWrite(..) => 24,
            Self::Atomic(..) => 28,
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct RemoteRange {
    pub start: RemoteAddr,
    pub len: u32,
}

impl RemoteRange {
    /// What is left after the first `bytes`.
    pub fn after(self, bytes: u32) -> Self {
        Self { start: self.start.offset(bytes.into()), len: self.len - bytes }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Atomic {
    CompareSwap { compare: u64, swap: u64 },
    FetchAdd(u64),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Response {
    Ack,
    /// A train of them: for its PSN and its MSN, and for so many before.
    Acks {
        coupled: u8,
    },
    Read(Position),
    AtomicAck {
        old: u64,
    },
    /// An empty read response, for a flush or an atomic write.
    Done,
    /// `is_paging` is not on the wire, and decides nothing.
    NotReady {
        wait_code: u8,
        is_paging: bool,
    },
    SequenceError,
    /// `why` is not on the wire, and decides nothing.
    Refused {
        code: Nak,
        why: Box<Why>,
    },
}

/// The NAKs that end a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Nak {
    InvalidRequest,
    RemoteAccess,
    RemoteOperation,
    /// SRD only: no QP is there to take it.
    BadDestination,
}

/// How many PSNs a message takes.
pub(crate) fn packet_count(len: u32, mtu: u32) -> u32 {
    len.div_ceil(mtu).max(1)
}
