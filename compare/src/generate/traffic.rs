//! Steps that post well-formed requests.

use verbsim::{Access, Grh, Need, Opcode, QpType, SendFlags, SendOps, WindowType};

use super::states::QKEY;
use super::{Guess, Writer};
use crate::features::INLINE;
use crate::hazard::Hazard;
use crate::program::{Area, Data, End, Key, Operand, Receive, Remote, Request, Span, Step};

/// The shortest MTU.
pub const ONE_PACKET: u32 = 256;
pub const WINDOW_TYPES: [WindowType; 2] = [WindowType::TYPE_1, WindowType::TYPE_2];

impl Writer<'_> {
    /// A list or a batch, and ahead of it the receives that it needs.
    pub(super) fn traffic(&mut self, end: End) {
        let count = self.dice.weighted(&[(5, 1), (2, 2), (2, 3), (1, 4)]);
        let is_batch = self.features.has(Need::Batch) && self.dice.percent(30);
        let mut requests: Vec<Request> = (0..count).map(|_| self.request(end, is_batch)).collect();
        if self.dice.percent(30) {
            let index = self.dice.within(0..=count - 1) as usize;
            self.spoil(end, &mut requests[index], is_batch);
        }
        let takes_receive = |it: &&Request| it.opcode.has_imm() || is_send(it.opcode);
        let landing = |it: &Request| if is_send(it.opcode) { it.data.len() } else { 0 };
        let lengths: Vec<u32> = requests.iter().filter(takes_receive).map(landing).collect();
        if self.dice.percent(90) {
            self.receive(end.peer(), &lengths);
        } else if !lengths.is_empty() {
            let gives_up = self.guess(end).settings.is_some_and(|it| it.rnr_retry < 7);
            self.guess(end).is_doomed |= gives_up && self.transport(end) == QpType::RC;
            self.guess(end.peer()).unreceived.extend(lengths);
        }
        self.send(end, requests, is_batch);
    }

    fn send(&mut self, end: End, mut requests: Vec<Request>, is_batch: bool) {
        requests.iter_mut().for_each(|request| self.keep_in_order(end, request));
        self.keep_clear(end, &mut requests, is_batch);
        self.guess(end).has_sent = true;
        if !requests.is_empty() {
            self.push(Step::Send { end, requests, is_batch });
        }
    }

    /// Fences a request that could race with an earlier read or atomic.
    fn keep_in_order(&mut self, end: End, request: &mut Request) {
        let guess = self.guess(end);
        let named = request.remote.map(|remote| match remote.key {
            Key::Window(..) => 0..u32::MAX,
            _ => remote.offset..remote.offset + request.remote_len(),
        });
        let could_overtake = match (&named, request.opcode) {
            (_, Opcode::RDMA_READ) => false,
            (Some(named), _) => {
                guess.read.iter().any(|it| it.start < named.end && named.start < it.end)
            }
            (None, opcode) => opcode == Opcode::SEND_WITH_INV && !guess.read.is_empty(),
        };
        if could_overtake || guess.must_fence {
            request.flags |= SendFlags::FENCE;
        }
        guess.read.extend(named.filter(|_| request.opcode == Opcode::RDMA_READ));
        guess.must_fence |= request.is_fetch() && !request.has_sound_entries();
    }

    fn request(&mut self, end: End, is_batch: bool) -> Request {
        let transport = self.transport(end);
        let mut ops = SendOps::of_transport(transport);
        if is_batch {
            ops = self.features.batch_ops(transport);
        } else if transport != QpType::UD && self.features.has(Need::Windows) {
            ops |= SendOps::WINDOWS;
        }
        if !self.features.has(Need::Atomics) {
            ops -= SendOps::ATOMICS;
        }
        let weight_if_bound = |window: Option<u32>| if window.is_some() { 4 } else { 0 };
        let weights = [
            (6, Opcode::SEND),
            (3, Opcode::SEND_WITH_IMM),
            (5, Opcode::RDMA_WRITE),
            (3, Opcode::RDMA_WRITE_WITH_IMM),
            (5, Opcode::RDMA_READ),
            (2, Opcode::ATOMIC_CMP_AND_SWP),
            (2, Opcode::ATOMIC_FETCH_AND_ADD),
            (2, Opcode::ATOMIC_WRITE),
            (2, Opcode::FLUSH),
            (weight_if_bound(self.guess(end).windows[1]), Opcode::LOCAL_INV),
            (weight_if_bound(self.guess(end.peer()).windows[1]), Opcode::SEND_WITH_INV),
        ];
        let opcode =
            self.dice.weighted(&weights.map(|(it, op)| (it * u32::from(ops.allows(op)), op)));
        self.request_for(end, opcode)
    }

    pub(super) fn request_for(&mut self, end: End, opcode: Opcode) -> Request {
        let flags = [(SendFlags::SIGNALED, 80), (SendFlags::SOLICITED, 25), (SendFlags::FENCE, 8)];
        let mut flags: SendFlags =
            flags.into_iter().filter(|it| self.dice.percent(it.1)).map(|it| it.0).collect();
        // Each is defined only for some requests.
        if self.transport(end) != QpType::RC {
            flags -= SendFlags::FENCE;
        }
        if !is_send(opcode) && !opcode.has_imm() {
            flags -= SendFlags::SOLICITED;
        }
        let is_word = opcode.is_atomic() || opcode == Opcode::ATOMIC_WRITE;
        let mut len = if is_word { 8 } else { self.length(end) };
        let may_break = (self.transport(end), opcode) == (QpType::UC, Opcode::RDMA_WRITE_WITH_IMM);
        if may_break && self.features.avoids(Hazard::BrokenMessage) {
            len = len.min(ONE_PACKET);
        }
        let has_remote = !is_send(opcode) && !opcode.is_local();
        let (remote, len) = if has_remote { self.remote(end, opcode, len) } else { (None, len) };
        let data = match opcode {
            Opcode::LOCAL_INV | Opcode::FLUSH | Opcode::ATOMIC_WRITE => Data::Entries(Vec::new()),
            _ if opcode.is_atomic() => Data::Entries(vec![self.inbox(end, len)]),
            Opcode::RDMA_READ => self.landing(end, len),
            _ if len <= INLINE && self.dice.percent(50) => Data::Inline(len),
            _ => self.sources(len),
        };
        let operand = match opcode {
            Opcode::ATOMIC_CMP_AND_SWP => Operand::Compare { hits: self.dice.percent(60) },
            Opcode::ATOMIC_FETCH_AND_ADD => Operand::Add(self.dice.one_of(&[1, 0x1ff, u64::MAX])),
            Opcode::FLUSH => Operand::Flush { len },
            Opcode::LOCAL_INV | Opcode::SEND_WITH_INV => {
                let owner = self.guess(if opcode.is_local() { end } else { end.peer() });
                owner.revoked = owner.windows[1].take();
                Operand::Invalidate(Key::Window(end.link, WindowType::TYPE_2))
            }
            _ if self.transport(end) == QpType::UD => Operand::Qkey(QKEY),
            _ => Operand::None,
        };
        Request { id: self.next_id(), opcode, flags, data, remote, operand }
    }

    /// Often at the edge of a packet.
    fn length(&mut self, end: End) -> u32 {
        let mtu = self.guess(end).settings.map_or(256, |settings| settings.mtu.bytes());
        let len = match self.dice.within(0..=9) {
            0 => 0,
            1..=3 => self.dice.within(1..=INLINE),
            4..=6 => self.dice.one_of(&[mtu - 1, mtu, mtu + 1, 2 * mtu, 2 * mtu + 1]),
            _ => self.dice.within(1..=2 * mtu),
        };
        if self.transport(end) == QpType::UD { len.min(self.features.mtu.bytes()) } else { len }
    }

    /// A place for up to `len` bytes, and how many it takes.
    fn remote(&mut self, end: End, opcode: Opcode, len: u32) -> (Option<Remote>, u32) {
        let mut keys = vec![(8, (Key::Region(Area::Target), Area::Target.len()))];
        if opcode != Opcode::FLUSH {
            let readable = (Key::Region(Area::Readable), Area::Readable.len());
            keys.push((if opcode == Opcode::RDMA_READ { 2 } else { 0 }, readable));
            keys.push((1, (Key::Region(Area::Spare), Area::Spare.len())));
            keys.extend(self.window_keys(end));
        }
        let (key, room) = self.dice.weighted(&keys);
        let len = len.min(room);
        let offset = match self.dice.within(0..=3) {
            0 => 0,
            1 => room - len,
            _ => self.dice.within(0..=room - len),
        };
        let is_word = opcode.is_atomic() || opcode == Opcode::ATOMIC_WRITE;
        (Some(Remote { key, offset: if is_word { offset & !7 } else { offset } }), len)
    }

    /// The windows of the peer's side, each with a weight and its length. Those of other links, and one
    /// that was invalidated, show who may use which.
    fn window_keys(&self, end: End) -> Vec<(u32, (Key, u32))> {
        let mut keys = Vec::new();
        for (link, guesses) in self.guesses.iter().enumerate() {
            let Guess { windows: [type_1, type_2], revoked, .. } =
                guesses[end.side.other() as usize];
            let weight = if link == end.link { 12 } else { 4 };
            let lengths = WINDOW_TYPES.into_iter().zip([type_1, type_2.or(revoked)]);
            keys.extend(
                lengths.filter_map(|(kind, len)| Some((weight, (Key::Window(link, kind), len?)))),
            );
        }
        keys
    }

    /// Cuts a length into as many entries as a request may have, or fewer. None is empty.
    fn pieces(&mut self, mut len: u32) -> Vec<u32> {
        let mut pieces = Vec::new();
        while len > 0 {
            let is_last = pieces.len() as u32 + 1 == self.features.entries || self.dice.percent(60);
            pieces.push(if is_last { len } else { self.dice.within(1..=len) });
            len -= pieces[pieces.len() - 1];
        }
        pieces
    }

    pub(super) fn sources(&mut self, len: u32) -> Data {
        let pieces = self.pieces(len).into_iter();
        let place =
            |len: u32| Span::new(Area::Source, self.dice.within(0..=Area::Source.len() - len), len);
        Data::Entries(pieces.map(place).collect())
    }

    /// The next bytes of the inbox, behind a gap that shows an overrun.
    pub(super) fn inbox(&mut self, end: End, len: u32) -> Span {
        let used = &mut self.inbox_used[end.side as usize];
        let next = (*used + 1).next_multiple_of(8);
        let offset = if next + len <= Area::Inbox.len() { next } else { 0 };
        *used = offset + len;
        Span::new(Area::Inbox, offset, len)
    }

    pub(super) fn landing(&mut self, end: End, len: u32) -> Data {
        Data::Entries(self.pieces(len).into_iter().map(|len| self.inbox(end, len)).collect())
    }

    /// Receives for messages of these lengths.
    pub(super) fn receive(&mut self, end: End, lengths: &[u32]) {
        let header = if self.transport(end) == QpType::UD { Grh::LEN as u32 } else { 0 };
        let mut receives = Vec::new();
        for len in lengths {
            let spare = if self.dice.percent(50) { 0 } else { self.dice.within(1..=64) };
            let mut data = self.landing(end, header + len + spare);
            if self.dice.percent(8) {
                data = self.spoilt_receive(end, header + len, data);
            }
            receives.push(Receive { id: self.next_id(), data });
        }
        if !receives.is_empty() {
            self.push(Step::Receive(end, receives));
        }
    }

    /// Some that nothing is waiting for, and now and then more than the queue holds.
    pub(super) fn spare_receives(&mut self, end: End) {
        if self.dice.percent(80) {
            let lengths = vec![2049; self.dice.within(1..=2) as usize];
            return self.receive(end, &lengths);
        }
        self.receive(end, &[8; 17]);
        self.guess(end).is_doomed = true;
    }

    pub(super) fn bind(&mut self, end: End) {
        // A type 2 window must be free.
        let is_free = self.guess(end).windows[1].is_none();
        let index = usize::from(self.dice.percent(if is_free { 60 } else { 10 }));
        let (kind, words) = (WINDOW_TYPES[index], self.dice.within(1..=200));
        let mut span = Span::new(Area::Target, 8 * self.dice.within(0..=200), 8 * words);
        let mut access = self.features.limit(Access::FULL - Access::LOCAL_WRITE);
        access.set(Access::ZERO_BASED, kind == WindowType::TYPE_2 && self.dice.percent(25));
        self.guess(end).is_doomed |= index == 1 && !is_free;
        if self.dice.percent(25) {
            self.spoil_bind(end, &mut span, &mut access);
        }
        self.guess(end).windows[index] = Some(span.len.max(8));
        let request = Request {
            id: self.next_id(),
            opcode: Opcode::BIND_MW,
            flags: SendFlags::SIGNALED,
            data: Data::Entries(Vec::new()),
            remote: None,
            operand: Operand::Bind(kind, span, access),
        };
        let can_batch = self.features.batch_ops(self.transport(end)).allows(Opcode::BIND_MW);
        let is_batch = index == 1 && can_batch && self.dice.percent(30);
        self.send(end, vec![request], is_batch);
        if self.dice.percent(60) {
            self.traffic(end.peer());
        }
    }
}

pub fn is_send(opcode: Opcode) -> bool {
    matches!(opcode, Opcode::SEND | Opcode::SEND_WITH_IMM | Opcode::SEND_WITH_INV)
}
