//! Changes one field of a true packet, so that the rest still gets it past the first checks.

use verbsim_api::{FlushLevel, Placement, Psn, QpType, Qpn, RemoteAddr, Rkey, Srqn};

use crate::model::Why;
use crate::model::packet::{
    Atomic, Body, Connection, Nak, Operation, Origin, Packet, Position, RemoteRange, Request,
    Response,
};

const LENGTHS: [u32; 10] = [0, 1, 8, 255, 256, 257, 512, 1024, 4096, 9000];

impl Packet {
    /// The work of [`forge`](crate::remote::forge).
    pub fn forge(
        &mut self,
        payload: &mut Vec<u8>,
        below: &mut dyn FnMut(usize) -> usize,
        ranges: &[(RemoteAddr, u32)],
    ) {
        let mut forger = Forger { below, ranges };
        match (forger.pick(8), &mut self.body) {
            (0, _) => self.psn = Psn::new(forger.near(self.psn.get())),
            (1, _) => payload.resize(forger.length(payload.len() as u32).min(9000) as usize, 0x77),
            (2, _) => forger.change_headers(self),
            (3, Body::Response(_)) => self.body = Body::Request(forger.request()),
            (4, _) | (_, Body::Response(_)) => self.body = Body::Response(forger.response()),
            (_, Body::Request(request)) => forger.change_request(request),
        }
    }
}

struct Forger<'a> {
    below: &'a mut dyn FnMut(usize) -> usize,
    ranges: &'a [(RemoteAddr, u32)],
}

impl Forger<'_> {
    fn pick(&mut self, bound: usize) -> usize {
        (self.below)(bound)
    }

    fn flip(&mut self) -> bool {
        self.pick(2) == 1
    }

    fn of<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.pick(choices.len())]
    }

    fn near(&mut self, value: u32) -> u32 {
        match self.pick(4) {
            0 => value.wrapping_add(self.pick(9) as u32),
            1 => value.wrapping_sub(self.pick(9) as u32),
            2 => value ^ 1 << self.pick(32),
            _ => self.of(&[0, 0xff_ffff, 1 << 31, u32::MAX]),
        }
    }

    fn length(&mut self, now: u32) -> u32 {
        if self.flip() { self.near(now) } else { self.of(&LENGTHS) }
    }

    /// One that ends close to where a key's range does, or starts close to where that does.
    fn range(&mut self) -> RemoteRange {
        let (RemoteAddr { addr, rkey }, whole) = self.of(self.ranges);
        let (len, slip) = (self.length(whole), self.of(&[0, 0, 1, -1, 8, -8, 256, -256]));
        let addr = match self.pick(8) {
            0..3 => addr,
            3..7 => addr.wrapping_add(whole.into()).wrapping_sub(len.into()),
            _ => self.of(&[0, u64::from(len).wrapping_neg(), addr ^ 1 << 32]),
        };
        let rkey = if self.pick(8) == 7 { Rkey(self.near(rkey.0)) } else { rkey };
        RemoteRange { start: RemoteAddr { addr: addr.wrapping_add_signed(slip), rkey }, len }
    }

    fn position(&mut self) -> Position {
        let position = Position::new(!self.flip(), !self.flip());
        let is_train = self.flip() && self.flip();
        Position { coupled: if is_train { self.of(&[1, 2, 63, 4095]) } else { 0 }, ..position }
    }

    fn operation(&mut self) -> Operation {
        let range = self.range();
        match self.pick(9) {
            0 => Operation::Write(Some(range)),
            1 => Operation::Write(None),
            2 => Operation::Read(range),
            3 => Operation::Send,
            4 => Operation::Atomic(range.start, Atomic::FetchAdd(1)),
            5 => Operation::Atomic(range.start, Atomic::CompareSwap { compare: 0, swap: 1 }),
            6 => Operation::AtomicWrite(range.start, [0x77; 8]),
            7 => Operation::Datagram { qkey: 0x1111_1111, src_qpn: Qpn(self.near(0)) },
            _ => {
                let placement = Placement::from_bits_retain(self.pick(8) as u8);
                Operation::Flush(range, placement, FlushLevel(self.pick(3) as u8))
            }
        }
    }

    fn request(&mut self) -> Request {
        let blank = postcard::from_bytes(&[0; 128]).expect("zeros are a send with no options");
        Request { operation: self.operation(), position: self.position(), ..blank }
    }

    fn change_request(&mut self, request: &mut Request) {
        match (self.pick(10), &mut request.operation) {
            (0..3, Operation::Write(Some(range)) | Operation::Read(range)) => *range = self.range(),
            (3, Operation::Write(Some(range))) => {
                range.start = self.range().start;
            }
            (4, _) => request.position = self.position(),
            (5, _) => request.imm = request.imm.xor(Some(7)),
            (6, _) => request.invalidate = Some(self.range().start.rkey),
            (7, _) => request.ack_requested ^= true,
            (8, _) => request.srqn = Srqn(self.near(request.srqn.0)),
            _ => request.operation = self.operation(),
        }
    }

    fn response(&mut self) -> Response {
        use Nak::*;
        match self.pick(7) {
            0 if self.flip() => Response::Acks { coupled: self.of(&[0, 1, 3, 255]) },
            0 => Response::Ack,
            1 => Response::Read(self.position()),
            2 => Response::AtomicAck { old: 0x7777 },
            3 => Response::Done,
            4 => Response::NotReady { wait_code: self.pick(256) as u8, is_paging: self.flip() },
            5 => Response::SequenceError,
            _ => {
                let code =
                    self.of(&[InvalidRequest, RemoteAccess, RemoteOperation, BadDestination]);
                Response::Refused { code, why: Box::new(Why::Lost) }
            }
        }
    }

    fn change_headers(&mut self, packet: &mut Packet) {
        use QpType as T;
        let Origin { qpn: initiator, lane, .. } = packet.origin;
        match (self.pick(8), &mut packet.connection) {
            (0, Some(connection)) => connection.serial = self.near(connection.serial as u32).into(),
            (1, Some(connection)) => connection.lane = self.near(connection.lane),
            (2, Some(_)) => packet.connection = None,
            (0..3, None) => {
                let (lane, serial) = (self.near(lane), self.pick(3) as u64);
                packet.connection = Some(Connection { initiator, lane, serial, key: 0 });
            }
            (3, _) => packet.dest_qpn = Qpn(self.near(packet.dest_qpn.0)),
            (4, _) => packet.origin.lane = self.near(lane),
            (5, _) => packet.route.from.nic = self.near(packet.route.from.nic),
            (6, _) => packet.route.grh = None,
            _ => {
                let types = [T::RC, T::UC, T::UD, T::XRC_SEND, T::XRC_RECV, T::DCI, T::DCT, T::SRD];
                packet.transport = if self.flip() { self.of(&types) } else { T::RAW_PACKET };
            }
        }
    }
}
