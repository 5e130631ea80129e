//! Mistakes in requests.

use verbsim::{Access, Need, Opcode, QpType, SendOps, WindowType};

use super::Writer;
use super::states::QKEY;
use super::traffic::{ONE_PACKET, WINDOW_TYPES};
use crate::hazard::Hazard;
use crate::program::{Area, Data, End, Key, Operand, Remote, Request, Span};

#[derive(Clone, Copy)]
enum Flaw {
    LocalMemory,
    RemoteKey,
    RemoteRange,
    Misaligned,
    ShortAtomic,
    Oversized,
    WrongTransport,
    LongDatagram,
    Qkey,
    Invalidation,
}

impl Writer<'_> {
    pub(super) fn spoil(&mut self, end: End, request: &mut Request, is_batch: bool) {
        let (transport, opcode) = (self.transport(end), request.opcode);
        let is_word = opcode.is_atomic() || opcode == Opcode::ATOMIC_WRITE;
        let has_data = !matches!(opcode, Opcode::LOCAL_INV | Opcode::FLUSH | Opcode::ATOMIC_WRITE);
        let weight = |applies: bool, weight: u32| if applies { weight } else { 0 };
        let flaw = self.dice.weighted(&[
            (weight(!request.data.spans().is_empty(), 6), Flaw::LocalMemory),
            (weight(request.remote.is_some(), 8), Flaw::RemoteKey),
            (weight(request.remote.is_some(), 6), Flaw::RemoteRange),
            (weight(is_word, 4), Flaw::Misaligned),
            (weight(opcode.is_atomic(), 3), Flaw::ShortAtomic),
            (weight(has_data && !is_word, 2), Flaw::Oversized),
            // In a batch, that would call a function that the provider has not filled in.
            (weight(transport != QpType::RC && !is_batch, 3), Flaw::WrongTransport),
            (weight(transport == QpType::UD, 4), Flaw::LongDatagram),
            (weight(transport == QpType::UD, 6), Flaw::Qkey),
            (weight(matches!(request.operand, Operand::Invalidate(_)), 10), Flaw::Invalidation),
        ]);
        let is_survived = match flaw {
            Flaw::Oversized | Flaw::Qkey => true,
            Flaw::RemoteKey | Flaw::RemoteRange => transport == QpType::UC,
            _ => false,
        };
        self.guess(end).is_doomed |= !is_survived;
        match flaw {
            Flaw::LocalMemory => {
                // How much of a longer message leaves before its flaw is found is open.
                let may_overrun = request.data.len() <= ONE_PACKET;
                self.spoil_memory(&mut request.data, may_overrun);
            }
            Flaw::RemoteKey => request.remote = Some(Remote { key: self.any_key(end), offset: 0 }),
            Flaw::RemoteRange => self.overshoot(end, request, if is_word { 8 } else { 1 }),
            Flaw::Misaligned => request.remote.iter_mut().for_each(|remote| remote.offset ^= 4),
            Flaw::ShortAtomic => request.data = Data::Entries(vec![self.inbox(end, 4)]),
            Flaw::Oversized if request.is_fetch() || self.dice.percent(50) => {
                request.data = Data::TooManyEntries;
            }
            Flaw::Oversized => request.data = Data::TooMuchInline,
            Flaw::WrongTransport => {
                let others = [Opcode::RDMA_WRITE, Opcode::RDMA_READ, Opcode::ATOMIC_FETCH_AND_ADD];
                let lacking = |it: Opcode| !SendOps::of_transport(transport).allows(it);
                let opcode = self.dice.weighted(&others.map(|it| (lacking(it).into(), it)));
                *request = self.request_for(end, opcode);
            }
            // EFA takes more than its MTU.
            Flaw::LongDatagram if self.features.is_efa() => {}
            Flaw::LongDatagram => request.data = self.sources(self.features.mtu.bytes() + 1),
            Flaw::Qkey => request.operand = Operand::Qkey(self.dice.one_of(&[QKEY + 1, 1 << 31])),
            Flaw::Invalidation => {
                let keys = [
                    Key::Forged,
                    Key::Region(Area::Target),
                    Key::Window(end.link, WindowType::TYPE_1),
                ];
                request.operand = Operand::Invalidate(self.dice.one_of(&keys));
            }
        }
    }

    /// The first entry's, so that it matters whatever the length of the message.
    fn spoil_memory(&mut self, data: &mut Data, may_overrun: bool) {
        let Data::Entries(spans) = data else { return };
        let Some(span) = spans.first_mut() else { return };
        let area = self.dice.one_of(&[Area::Readable, Area::Foreign, Area::Spare]);
        match self.dice.within(0..=3) {
            0 if may_overrun => span.offset = span.area.len() + 1 - span.len,
            1 | 2 if span.len <= area.len() => *span = Span::new(area, 0, span.len),
            _ => span.is_forged = true,
        }
    }

    fn any_key(&mut self, end: End) -> Key {
        let link = self.dice.within(0..=self.guesses.len() as u32 - 1) as usize;
        let link = if self.dice.percent(50) { link } else { end.link };
        let windows = if self.features.has(Need::Windows) { 4 } else { 0 };
        let keys = [
            (2, Key::Forged),
            (6, Key::Region(self.dice.one_of(&[Area::Inbox, Area::Readable, Area::Foreign]))),
            (windows, Key::Window(link, self.dice.one_of(&WINDOW_TYPES))),
        ];
        self.dice.weighted(&keys)
    }

    /// Moves the request's end just past that of its region or window.
    fn overshoot(&mut self, end: End, request: &mut Request, by: u32) {
        let len = request.remote_len();
        let Some(remote) = &mut request.remote else { return };
        let room = match remote.key {
            Key::Region(area) => area.len(),
            Key::Window(_, kind) => self.guess(end.peer()).windows
                [usize::from(kind == WindowType::TYPE_2)]
            .unwrap_or(len),
            Key::Forged => len,
        };
        remote.offset = (room + by).saturating_sub(len);
    }

    /// In place of `good`, for a message that takes `needed` bytes.
    pub(super) fn spoilt_receive(&mut self, end: End, needed: u32, mut good: Data) -> Data {
        if self.dice.percent(10) {
            return Data::TooManyEntries;
        }
        self.guess(end).is_doomed |= self.transport(end) == QpType::RC;
        if self.dice.percent(50) {
            return self.landing(end, needed.saturating_sub(1));
        }
        self.spoil_memory(&mut good, false);
        good
    }

    pub(super) fn spoil_bind(&mut self, end: End, span: &mut Span, access: &mut Access) {
        let choice = self.dice.within(0..=7);
        self.guess(end).is_doomed |= choice < 5;
        match choice {
            0 => {
                span.offset = span.area.len() + 8 - span.len;
                if self.features.avoids(Hazard::WindowBounds) {
                    *access -= Access::ZERO_BASED;
                }
            }
            1 => *span = Span::new(Area::Inbox, 0, span.len),
            2 => *span = Span::new(Area::Readable, 0, span.len),
            3 => *span = Span::new(Area::Foreign, 0, span.len),
            4 => span.len = 0,
            5 => *access |= Access::ZERO_BASED,
            _ => *access = access.iter().filter(|_| self.dice.percent(50)).collect(),
        }
    }
}
