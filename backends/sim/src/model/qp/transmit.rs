//! The requester's sending half: starts requests in order, and cuts them into packets.

use verbsim_api::{Access, OdpOps, Opcode, Psn, QpState, QpType, SendFlags, Status};

use super::lane::Peer;
use super::local::{Denied, Usage};
use super::post::{Address, Buffer, Extra, Wqe};
use super::{Burst, Engine, Stride, Timer, Turn};
use crate::model::memory::{Data, Spans};
use crate::model::packet::{
    Atomic, Body, Operation, Position, RemoteRange, Request, Work, packet_count,
};
use crate::model::{Block, Time, Why};
use crate::profile::AtomicLength;

/// A request's end, when it is not success.
pub(super) type Failure = (Status, Why);

/// Why the requester cannot go on.
pub(super) enum Halt {
    Failed(Failure),
    /// A page fault holds it up.
    Until(Time),
    /// An earlier request must end first.
    Blocked,
}

impl From<Failure> for Halt {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

/// For a request's own memory.
impl From<Denied> for Halt {
    fn from(denied: Denied) -> Self {
        match denied {
            Denied::Refused(why) => Self::Failed((Status::LOC_PROT_ERR, why)),
            Denied::Until(at) => Self::Until(at),
        }
    }
}

/// What keeps a requester from sending again.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pause {
    PeerHasNoReceive,
    PeerIsPaging,
    /// The pages for a read's or an atomic's answer are being faulted in.
    Paging,
}

/// In PSN order: `unacked ≤ next_psn ≤ sent_end ≤` the lane's `sq_psn`.
#[derive(Default)]
pub(super) struct Requester {
    /// How many requests at the front of the queue have their PSNs.
    pub started: usize,
    /// The request that `next_psn` belongs to. A retry moves both back.
    pub cursor: usize,
    pub next_psn: Psn,
    pub unacked: Psn,
    pub sent_end: Psn,
    /// What the next burst begins with.
    pub stride: Stride,
    /// Started reads and atomics.
    pub fetches: u8,
    pub retries_left: u8,
    pub rnr_retries_left: u8,
    /// It lasts until the retry timer rings.
    pub pause: Option<Pause>,
    /// Set from a retry until the next progress, so that one gap causes one retry.
    pub is_retrying: bool,
    /// A request that cannot be sent, by its number. It fails once all before it have ended.
    pub stuck: Option<Box<(u64, Failure)>>,
    /// The first drop of the current attempt, for the explanation.
    pub dropped: Option<Box<Why>>,
    /// On a shared device: whose SRQs an XRC initiator is sending to.
    pub turn: Option<Box<(Block, Option<Turn>)>>,
}

impl Engine<'_> {
    /// Forgets what was started, and goes on from the lane's `sq_psn`.
    pub(super) fn restart_requester(&mut self) {
        let psn = self.qp.lane.sq_psn;
        self.qp.lane.requester =
            Requester { next_psn: psn, unacked: psn, sent_end: psn, ..Requester::default() };
        self.refill_retries();
        self.qp.lane.timers.cancel(Timer::Retry);
    }

    pub(super) fn transmit(&mut self) {
        let stride = std::mem::take(&mut self.qp.lane.requester.stride);
        let mut burst = self.begin_burst(stride);
        let mut process = None;
        while self.may_send() {
            // A driver looks at one process's ring before it lets a burst begin.
            let next = self.at_cursor().address.as_ref().filter(|_| self.core.sharing.is_some());
            let next = next.map(|address| Block::of(address.qpn.0));
            if burst.is_full() || *process.get_or_insert(next) != next {
                return self.rest_after(&burst);
            }
            if self.send_express(&mut burst) {
                continue;
            }
            match self.send_next(&mut burst) {
                Ok(()) => {}
                Err(Halt::Blocked) => return,
                Err(Halt::Until(at)) => return self.set_timer(Timer::Doorbell, at),
                Err(Halt::Failed(failure)) => return self.get_stuck(failure),
            }
        }
    }

    /// The request at the cursor cannot be sent.
    #[cold]
    fn get_stuck(&mut self, (status, why): Failure) {
        let quirks = &self.core.profile.quirks;
        let failure = (if quirks.hides_local_errors { Status::WR_FLUSH_ERR } else { status }, why);
        if quirks.local_errors_cut_ahead {
            return self.fail_out_of_turn(failure);
        }
        self.qp.lane.requester.stuck = Some(Box::new((self.cursor_number(), failure)));
        self.retire();
    }

    fn rest_after(&mut self, burst: &Burst) {
        let (requester, wqe) = (&self.qp.lane.requester, self.at_cursor());
        let has_begun = requester.cursor < requester.started
            && (requester.next_psn != wqe.first_psn && !wqe.is_fetch());
        let left = if has_begun { wqe.end_psn().since(requester.next_psn) } else { 0 };
        let stride = self.stride_for(left);
        self.qp.lane.requester.stride = stride;
        self.start_timer(Timer::Doorbell, burst.rest() + stride.time());
    }

    fn cursor_number(&self) -> u64 {
        self.qp.lane.ended + self.qp.lane.requester.cursor as u64
    }

    fn at_cursor(&self) -> &Wqe {
        &self.qp.lane.wqes[self.qp.lane.requester.cursor]
    }

    #[inline]
    fn may_send(&self) -> bool {
        let (lane, requester) = (&self.qp.lane, &self.qp.lane.requester);
        let is_stuck =
            requester.stuck.as_ref().is_some_and(|stuck| stuck.0 <= self.cursor_number());
        if requester.pause.is_some() || is_stuck || lane.failure.is_some() {
            return false;
        }
        if requester.cursor < requester.started {
            return true;
        }
        let Some(wqe) = lane.wqes.get(requester.cursor) else { return false };
        let waits_for_all =
            wqe.opcode == Opcode::LOCAL_INV && self.core.profile.quirks.fences_local_invalidates;
        let is_fenced = (wqe.flags.contains(SendFlags::FENCE) && requester.fetches > 0)
            || (waits_for_all && requester.started > 0);
        let is_too_deep = wqe.is_fetch() && requester.fetches >= self.read_depth(wqe.opcode);
        self.state() == QpState::RTS && !is_fenced && !is_too_deep
    }

    /// Where there are no reads, one must get far enough to fail. Soft-RoCE holds no flush.
    fn read_depth(&self, opcode: Opcode) -> u8 {
        let can_stall = self.is_reliable() && opcode != Opcode::FLUSH;
        let least = if can_stall { self.core.profile.quirks.least_read_depth } else { 1 };
        self.qp.attr.max_rd_atomic.max(least)
    }

    /// Sends one packet or train, or passes one request that has none.
    #[inline]
    fn send_next(&mut self, burst: &mut Burst) -> Result<(), Halt> {
        let mtu = self.mtu();
        if self.qp.lane.requester.cursor == self.qp.lane.requester.started {
            self.start_next(mtu)?;
        }
        let (psn, wqe) = (self.qp.lane.requester.next_psn, self.at_cursor());
        if wqe.packets == 0 {
            self.qp.lane.requester.cursor += 1;
            self.retire();
            return Ok(());
        }
        let (target, index, end_psn) = (self.target(wqe)?, psn.since(wqe.first_psn), wqe.end_psn());
        let mut request = self.segment(wqe, index, mtu);
        let (is_fetch, rest) = (wqe.is_fetch(), wqe.len - index * mtu);
        let count = match request.position {
            Position { first: false, last: false, .. } => self.middle_run(burst, index, mtu),
            _ => 1,
        };
        request.position.coupled = (count - 1) as u16;
        let data = match is_fetch {
            true => Data::EMPTY,
            false => self.gather(index * mtu, rest.min(count * mtu))?,
        };
        let end_psn = if request.position.last { end_psn } else { psn.plus(count) };
        burst.add(count, data.len());
        request.ack_requested = self.is_reliable() && (request.position.last || burst.is_full());
        request.terms = self.check_leaving(psn, &request);
        self.emit(target, psn, Body::Request(request), data);

        let requester = &mut self.qp.lane.requester;
        requester.next_psn = end_psn;
        requester.cursor += usize::from(request.position.last);
        if psn.is_before(requester.sent_end) {
            self.core.counters.retransmissions += u64::from(count);
            self.io.packets.back_mut().into_iter().for_each(|sent| sent.is_resent = true);
        } else {
            requester.sent_end = end_psn;
        }
        if !self.is_reliable() {
            self.qp.lane.requester.unacked = end_psn;
            self.retire();
        } else if request.ack_requested && !self.qp.lane.timers.is_running(Timer::Retry) {
            self.restart_ack_timer();
        }
        Ok(())
    }

    /// How many packets leave as one from `index` on, which is in the middle of the request at the cursor.
    fn middle_run(&mut self, burst: &Burst, index: u32, mtu: u32) -> u32 {
        let (requester, mut middle) =
            (&self.qp.lane.requester, self.at_cursor().packets - 1 - index);
        if requester.next_psn.is_before(requester.sent_end) {
            middle = middle.min(requester.sent_end.since(requester.next_psn));
        }
        self.train_length((burst, middle, mtu), |engine, len| {
            engine.resolve_source(index * mtu, len).ok()
        })
    }

    /// Checks the request at the cursor and gives it its PSNs. A local one runs here, once.
    #[inline]
    fn start_next(&mut self, mtu: u32) -> Result<(), Halt> {
        self.admit_send(self.qp.lane.requester.cursor)?;
        let wqe = self.at_cursor();
        let (opcode, qp_type) = (wqe.opcode, self.qp.qp_type);
        let cannot_invalidate = qp_type == QpType::UC
            && matches!(opcode, Opcode::LOCAL_INV | Opcode::SEND_WITH_INV)
            && !self.core.profile.quirks.invalidates_on_uc;
        if cannot_invalidate || !self.core.send_ops(qp_type).allows(opcode) {
            return Err((Status::LOC_QP_OP_ERR, Why::WrongTransport { opcode, qp_type }).into());
        }
        let len = match wqe.is_local() {
            true => self.run_locally().map(|()| None)?,
            false => self.prepare(mtu)?,
        };
        let packets = len.map_or(0, |len| packet_count(len, mtu));
        let lane = &mut self.qp.lane;
        let (first_psn, requester) = (lane.sq_psn, &mut lane.requester);
        if first_psn.since(requester.unacked) + packets > Psn::WINDOW {
            return Err(Halt::Blocked);
        }
        let wqe = &mut lane.wqes[requester.cursor];
        (wqe.len, wqe.first_psn, wqe.packets) = (len.unwrap_or(0), first_psn, packets);
        requester.started += 1;
        requester.fetches += u8::from(wqe.is_fetch());
        lane.sq_psn = wqe.end_psn();
        Ok(())
    }

    /// Gets the request at the cursor ready to leave, and gives its length, or `None` if it is to
    /// succeed without leaving.
    #[inline]
    fn prepare(&mut self, mtu: u32) -> Result<Option<u32>, Halt> {
        if !self.take_turn(self.at_cursor().srqn) {
            return Err(Halt::Blocked);
        }
        let wqe = self.at_cursor();
        let len = match self.check_length(wqe, mtu) {
            Err((_, Why::DatagramTooLong { .. }))
                if self.core.profile.quirks.swallows_long_datagram =>
            {
                return Ok(None);
            }
            checked => checked?,
        };
        let connection = wqe.address.as_ref().filter(|_| self.connects_on_demand()).map(|to| {
            let is_dc = self.qp.qp_type == QpType::DCI;
            (to.peer(), if is_dc { to.dc_key } else { self.qkey_for(to).into() })
        });
        // A bad key anywhere in the message stops it before the peer sees any of it, and one fault
        // brings all of it in. The keys of a read are used, and checked, when its data comes back.
        if !wqe.is_fetch() && len > mtu {
            self.source(0, len)?;
        }
        match connection {
            Some((to, key)) if !self.connect(to, key) => Err(Halt::Blocked),
            _ => Ok(Some(len)),
        }
    }

    #[inline]
    fn check_length(&self, wqe: &Wqe, mtu: u32) -> Result<u32, Failure> {
        let len = match &wqe.buffer {
            _ if matches!(wqe.opcode, Opcode::FLUSH | Opcode::ATOMIC_WRITE) => return Ok(0),
            Buffer::Inline(_) if wqe.is_fetch() => {
                return Err((Status::LOC_QP_OP_ERR, Why::InlineFetch));
            }
            Buffer::Inline(bytes) => bytes.len() as u64,
            Buffer::Registered(sges) => sges.total_len(),
        };
        let is_datagram = matches!(self.qp.qp_type, QpType::UD | QpType::SRD)
            && matches!(wqe.opcode, Opcode::SEND | Opcode::SEND_WITH_IMM);
        let most = if is_datagram { self.core.profile.max_msg_sz } else { self.longest_rdma() };
        let why = if wqe.opcode.is_atomic() {
            if len >= 8 || self.core.profile.quirks.atomic_length == AtomicLength::RefusedAtPost {
                return Ok(8);
            }
            Why::AtomicBufferShort { len }
        } else if is_datagram && len > mtu.into() {
            Why::DatagramTooLong { len, mtu }
        } else if len > most.into() {
            Why::TooLong { len, most }
        } else {
            return Ok(len as u32);
        };
        Err((Status::LOC_LEN_ERR, why))
    }

    #[inline]
    fn target(&self, wqe: &Wqe) -> Result<Peer, Failure> {
        let connected =
            || self.qp.lane.peer.ok_or(Why::NotReceiving { qpn: self.qp.qpn, state: self.state() });
        let target = match &wqe.address {
            Some(address) if self.qp.qp_type == QpType::UD => {
                self.check_ah(address).map(|()| address.peer())
            }
            Some(address) => self.check_ah(address).and_then(|()| connected()),
            None => connected(),
        };
        target.map_err(|why| (Status::LOC_QP_OP_ERR, why))
    }

    fn check_ah(&self, address: &Address) -> Result<(), Why> {
        let (ah, qp) = (address.route.from.port, self.qp.attr.port);
        let is_copied =
            self.core.profile.quirks.copies_ah_at_post || self.qp.qp_type == QpType::DCI;
        match self.core.ahs.find(address.ah) {
            _ if ah != qp => Err(Why::AhOtherPort { ah, qp }),
            _ if is_copied => Ok(()),
            None => Err(Why::AhDestroyed),
            Some(ah) if Some(ah.domain) != self.qp.domain => Err(Why::AhOtherPd),
            Some(_) => Ok(()),
        }
    }

    fn qkey_for(&self, address: &Address) -> u32 {
        let means_own = address.qkey >> 31 == 1 && self.core.profile.quirks.substitutes_own_qkey;
        if means_own { self.qp.attr.qkey } else { address.qkey }
    }

    /// The packet at `index` in the request. A read that is retried asks only for what is missing.
    #[inline]
    fn segment(&self, wqe: &Wqe, index: u32, mtu: u32) -> Request {
        let range = RemoteRange { start: wqe.remote, len: wqe.len };
        let operation = match (wqe.opcode, &wqe.extra, &wqe.address) {
            (.., Some(address)) if self.qp.qp_type == QpType::UD => {
                Operation::Datagram { qkey: self.qkey_for(address), src_qpn: self.qp.qpn }
            }
            (Opcode::SEND | Opcode::SEND_WITH_IMM | Opcode::SEND_WITH_INV, ..) => Operation::Send,
            (Opcode::RDMA_READ, ..) => Operation::Read(range.after(index * mtu)),
            (Opcode::ATOMIC_FETCH_AND_ADD, ..) => {
                Operation::Atomic(wqe.remote, Atomic::FetchAdd(wqe.compare_add))
            }
            (Opcode::ATOMIC_CMP_AND_SWP, ..) => {
                let (compare, swap) = (wqe.compare_add, wqe.swap);
                Operation::Atomic(wqe.remote, Atomic::CompareSwap { compare, swap })
            }
            (_, &Extra::AtomicWrite(bytes), _) => Operation::AtomicWrite(wqe.remote, bytes),
            (_, &Extra::Flush { len, placement, level }, _) => {
                Operation::Flush(RemoteRange { len, ..range }, placement, level)
            }
            _ => Operation::Write((index == 0).then_some(range)),
        };
        let position = match wqe.is_fetch() {
            true => Position::ONLY,
            false => Position::new(index == 0, index + 1 == wqe.packets),
        };
        let turn = self.qp.lane.requester.turn.as_ref().and_then(|turn| turn.1);
        Request { turn, ..wqe.request(operation, position, index) }
    }

    /// The memory behind part of the request at the cursor; none if it is inline.
    #[inline]
    fn resolve_source(&self, offset: u32, len: u32) -> Result<Spans, Why> {
        let Buffer::Registered(sges) = &self.at_cursor().buffer else { return Ok(Spans::new()) };
        self.core.keys.local(self.scope(), sges, (offset, len), Access::empty())
    }

    /// The same, paged in.
    pub(super) fn source(&mut self, offset: u32, len: u32) -> Result<Spans, Denied> {
        let spans = self.resolve_source(offset, len)?;
        let usage = Usage::reading(OdpOps::of_opcode(self.at_cursor().opcode));
        self.demand(&spans, usage).map(|()| spans)
    }

    #[inline]
    fn gather(&mut self, offset: u32, len: u32) -> Result<Data, Denied> {
        if let Buffer::Inline(bytes) = &self.at_cursor().buffer {
            return Ok(Data::Owned(bytes.slice(offset as usize..(offset + len) as usize)));
        }
        let spans = self.source(offset, len)?;
        Ok(Data::gather(spans, &mut *self.io.memory)?)
    }
}

impl Wqe {
    /// The header of its packet at `index`.
    #[inline(always)]
    pub(super) fn request(&self, operation: Operation, position: Position, index: u32) -> Request {
        let &Self { wr_id, opcode, srqn, .. } = self;
        Request {
            operation,
            position,
            ack_requested: false,
            solicited: position.last && self.flags.contains(SendFlags::SOLICITED),
            imm: (position.last && opcode.has_imm()).then_some(self.imm),
            invalidate: match self.extra {
                Extra::Invalidate(rkey) if position.last => Some(rkey),
                _ => None,
            },
            srqn,
            turn: None,
            terms: None,
            work: Work { wr_id, opcode, index, refusal: self.verdict.refusal() },
        }
    }
}

impl Address {
    fn peer(&self) -> Peer {
        Peer { route: self.route, qpn: self.qpn, connection: None }
    }
}
