//! The requester's sending half: starts requests in order, and cuts them into packets.

use verbsim_api::{Access, Opcode, Psn, QpState, Qpn, SendFlags, Status};

use super::post::{Buffer, Datagram, Wqe};
use super::{Burst, Engine, Timer};
use crate::model::Why;
use crate::model::memory::Data;
use crate::model::packet::{
    Atomic, Body, Operation, Position, RemoteRange, Request, Route, packet_count,
};
use crate::model::time::wire_time;

/// A request's end, when it is not success.
pub(super) type Failure = (Status, Why);

/// In PSN order: `unacked ≤ next_psn ≤ sent_end ≤` the QP's `sq_psn`.
#[derive(Default)]
pub(super) struct Requester {
    /// How many requests at the front of the queue have their PSNs.
    pub started: usize,
    /// The request that `next_psn` belongs to. A retry moves both back.
    pub cursor: usize,
    pub next_psn: Psn,
    pub unacked: Psn,
    pub sent_end: Psn,
    /// Started reads and atomics.
    pub fetches: u8,
    pub retries_left: u8,
    pub rnr_retries_left: u8,
    pub in_rnr_wait: bool,
    /// Set from a retry until the next progress, so that one gap causes one retry.
    pub is_retrying: bool,
    /// A request that cannot be sent, by its number. It fails once all before it have ended.
    pub stuck: Option<Box<(u64, Failure)>>,
    /// The first drop of the current attempt, for the explanation.
    pub dropped: Option<Box<Why>>,
    pub owes_drained_event: bool,
}

impl Engine<'_> {
    /// Forgets what was started, and goes on from the QP's `sq_psn`.
    pub(super) fn restart_requester(&mut self) {
        let psn = self.qp.attr.sq_psn;
        self.qp.requester =
            Requester { next_psn: psn, unacked: psn, sent_end: psn, ..Requester::default() };
        self.refill_retries();
        self.qp.timers.cancel(Timer::Retry);
    }

    pub(super) fn transmit(&mut self) {
        let mut burst = Burst::new();
        while self.may_send() {
            if burst.is_full() {
                return self.start_timer(Timer::Doorbell, wire_time(burst.bytes));
            }
            match self.send_next(&mut burst) {
                Ok(true) => {}
                Ok(false) => return,
                Err(failure) => {
                    self.qp.requester.stuck = Some(Box::new((self.cursor_number(), failure)));
                    return self.retire();
                }
            }
        }
    }

    fn cursor_number(&self) -> u64 {
        self.qp.sq.ended + self.qp.requester.cursor as u64
    }

    fn may_send(&self) -> bool {
        let requester = &self.qp.requester;
        let is_stuck =
            requester.stuck.as_ref().is_some_and(|stuck| stuck.0 <= self.cursor_number());
        if requester.in_rnr_wait || is_stuck {
            return false;
        }
        if requester.cursor < requester.started {
            return true;
        }
        let Some(wqe) = self.qp.sq.wqes.get(requester.cursor) else { return false };
        let is_fenced = wqe.flags.contains(SendFlags::FENCE) && requester.fetches > 0;
        let is_too_deep = wqe.is_fetch() && requester.fetches >= self.qp.attr.max_rd_atomic.max(1);
        self.state() == QpState::RTS && !is_fenced && !is_too_deep
    }

    /// Sends one packet, or says that the PSN window has no room for the next request.
    fn send_next(&mut self, burst: &mut Burst) -> Result<bool, Failure> {
        let mtu = self.mtu();
        if self.qp.requester.cursor == self.qp.requester.started && !self.start_next(mtu)? {
            return Ok(false);
        }
        let psn = self.qp.requester.next_psn;
        let wqe = &self.qp.sq.wqes[self.qp.requester.cursor];
        let target = self.target(wqe)?;
        let (mut request, data) = self.segment(wqe, psn.since(wqe.first_psn), mtu)?;
        let end_psn = if request.position.last { wqe.end_psn() } else { psn.plus(1) };
        burst.add(data.len());
        request.ack_requested = self.is_reliable() && (request.position.last || burst.is_full());
        self.emit(target, psn, Body::Request(request), data);

        let requester = &mut self.qp.requester;
        requester.next_psn = end_psn;
        requester.cursor += usize::from(request.position.last);
        if psn.is_before(requester.sent_end) {
            self.core.counters.retransmissions += 1;
        } else {
            requester.sent_end = end_psn;
        }
        if !self.is_reliable() {
            self.qp.requester.unacked = end_psn;
            self.retire();
        } else if request.ack_requested && !self.qp.timers.is_running(Timer::Retry) {
            self.restart_ack_timer();
        }
        Ok(true)
    }

    /// Checks the request at the cursor and gives it its PSNs, if the window has room.
    fn start_next(&mut self, mtu: u32) -> Result<bool, Failure> {
        let len = self.check_runnable(&self.qp.sq.wqes[self.qp.requester.cursor], mtu)?;
        let (first_psn, packets) = (self.qp.attr.sq_psn, packet_count(len, mtu));
        let requester = &mut self.qp.requester;
        if first_psn.since(requester.unacked) + packets > Psn::WINDOW {
            return Ok(false);
        }
        let wqe = &mut self.qp.sq.wqes[requester.cursor];
        (wqe.len, wqe.first_psn, wqe.packets) = (len, first_psn, packets);
        requester.started += 1;
        requester.fetches += u8::from(wqe.is_fetch());
        self.qp.attr.sq_psn = wqe.end_psn();
        Ok(true)
    }

    /// The message's length, if nothing local stands in its way.
    fn check_runnable(&self, wqe: &Wqe, mtu: u32) -> Result<u32, Failure> {
        let (opcode, qp_type, most) = (wqe.opcode, self.qp.qp_type, self.core.profile.max_msg_sz);
        if !self.core.send_ops(qp_type).allows(opcode) {
            return Err((Status::LOC_QP_OP_ERR, Why::WrongTransport { opcode, qp_type }));
        }
        let len = match &wqe.buffer {
            Buffer::Inline(_) if wqe.is_fetch() => {
                return Err((Status::LOC_QP_OP_ERR, Why::InlineFetch));
            }
            Buffer::Inline(bytes) => bytes.len() as u64,
            Buffer::Registered(sges) => sges.total_len(),
        };
        let why = if opcode.is_atomic() {
            if len >= 8 {
                return Ok(8);
            }
            Why::AtomicBufferShort { len }
        } else if wqe.datagram.is_some() && len > mtu.into() {
            Why::DatagramTooLong { len, mtu }
        } else if len > most.into() {
            Why::TooLong { len, most }
        } else {
            // A bad key anywhere in the message stops it before the peer sees any of it. The keys
            // of a read are used, and so checked, only when its data comes back.
            if !wqe.is_fetch() && len > mtu.into() {
                self.gather(wqe, 0, len as u32)?;
            }
            return Ok(len as u32);
        };
        Err((Status::LOC_LEN_ERR, why))
    }

    fn target(&self, wqe: &Wqe) -> Result<(Route, Qpn), Failure> {
        let target = match &wqe.datagram {
            Some(datagram) => self.check_ah(datagram).map(|()| (datagram.route, datagram.qpn)),
            None => self.peer().ok_or(Why::NotReceiving { qpn: self.qp.qpn, state: self.state() }),
        };
        target.map_err(|why| (Status::LOC_QP_OP_ERR, why))
    }

    fn check_ah(&self, datagram: &Datagram) -> Result<(), Why> {
        let (ah, qp) = (datagram.route.from.port, self.qp.attr.port);
        match self.core.ahs.find(datagram.ah) {
            _ if ah != qp => Err(Why::AhOtherPort { ah, qp }),
            _ if self.core.profile.quirks.copies_ah_at_post => Ok(()),
            None => Err(Why::AhDestroyed),
            Some(ah) if ah.pd != self.qp.pd => Err(Why::AhOtherPd),
            Some(_) => Ok(()),
        }
    }

    /// The packet at `index` in the request. A read that is retried asks only for what is missing.
    fn segment(&self, wqe: &Wqe, index: u32, mtu: u32) -> Result<(Request, Data), Failure> {
        let offset = index * mtu;
        let range = RemoteRange { start: wqe.remote, len: wqe.len };
        let operation = match (wqe.opcode, &wqe.datagram) {
            (_, Some(datagram)) => Operation::Datagram {
                qkey: if datagram.qkey >> 31 == 1 { self.qp.attr.qkey } else { datagram.qkey },
                src_qpn: self.qp.qpn,
            },
            (Opcode::SEND | Opcode::SEND_WITH_IMM, _) => Operation::Send,
            (Opcode::RDMA_READ, _) => Operation::Read(range.after(offset)),
            (Opcode::ATOMIC_FETCH_AND_ADD, _) => {
                Operation::Atomic(wqe.remote, Atomic::FetchAdd(wqe.compare_add))
            }
            (Opcode::ATOMIC_CMP_AND_SWP, _) => {
                let (compare, swap) = (wqe.compare_add, wqe.swap);
                Operation::Atomic(wqe.remote, Atomic::CompareSwap { compare, swap })
            }
            _ => Operation::Write((index == 0).then_some(range)),
        };
        let (position, data) = if wqe.is_fetch() {
            (Position::ONLY, Data::EMPTY)
        } else {
            let position = Position { first: index == 0, last: index + 1 == wqe.packets };
            (position, self.gather(wqe, offset, mtu.min(wqe.len - offset))?)
        };
        let request = Request {
            operation,
            position,
            ack_requested: false,
            solicited: position.last && wqe.flags.contains(SendFlags::SOLICITED),
            imm: (position.last && wqe.opcode.has_imm()).then_some(wqe.imm),
        };
        Ok((request, data))
    }

    fn gather(&self, wqe: &Wqe, offset: u32, len: u32) -> Result<Data, Failure> {
        match &wqe.buffer {
            Buffer::Inline(bytes) => {
                Ok(Data::Owned(bytes.slice(offset as usize..(offset + len) as usize)))
            }
            Buffer::Registered(sges) => {
                let spans =
                    self.core.regions.local(self.qp.pd, sges, (offset, len), Access::empty());
                spans.map(Data::Gather).map_err(|why| (Status::LOC_PROT_ERR, why))
            }
        }
    }
}
