//! A verbs program, in terms that mean the same on every device.
//!
//! It names no number, key or address, and any step can run in any state. So a program stays one
//! when steps are taken out of it.

mod text;

use std::ops::Range;

use verbsim::{Access, Arm, Mtu, Opcode, QpMask, QpState, QpType, SendFlags, WindowType};

#[derive(Clone, Debug, PartialEq)]
pub struct Program {
    pub links: Vec<Link>,
    pub steps: Vec<Step>,
}

/// Two QPs, one on each side, that talk to each other.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Link {
    pub transport: QpType,
    /// Each takes its receives from its side's SRQ.
    pub uses_srq: bool,
    pub signals_all: bool,
}

/// One of two contexts on the same port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    A,
    B,
}

impl Side {
    pub const BOTH: [Self; 2] = [Self::A, Self::B];

    pub fn other(self) -> Self {
        Self::BOTH[1 - self as usize]
    }
}

/// One QP.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct End {
    pub link: usize,
    pub side: Side,
}

impl End {
    pub fn peer(self) -> Self {
        Self { side: self.side.other(), ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Queue {
    Send,
    Receive,
}

/// The regions that each side has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Area {
    Source,
    Inbox,
    Target,
    Readable,
    /// In another protection domain.
    Foreign,
    /// The one that steps register and deregister.
    Spare,
}

impl Area {
    pub const ALL: [Self; 6] =
        [Self::Source, Self::Inbox, Self::Target, Self::Readable, Self::Foreign, Self::Spare];

    pub const fn len(self) -> u32 {
        match self {
            // Room for a datagram that is longer than any MTU.
            Self::Source => 4352,
            Self::Inbox => 12_288,
            Self::Target => 4096,
            Self::Readable | Self::Foreign | Self::Spare => 2048,
        }
    }

    /// Its rights at the start, where the device has them all.
    pub fn rights(self) -> Access {
        match self {
            Self::Source => Access::empty(),
            Self::Inbox => Access::LOCAL_WRITE,
            Self::Target => Access::FULL | Access::MW_BIND | Access::FLUSH_GLOBAL,
            Self::Readable => Access::REMOTE_READ | Access::MW_BIND,
            Self::Foreign => Access::FULL | Access::MW_BIND,
            Self::Spare => Access::FULL,
        }
    }
}

/// Bytes of a side's own memory. They may reach past the end of their area.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    pub area: Area,
    pub offset: u32,
    pub len: u32,
    /// It goes with a key that belongs to nothing.
    pub is_forged: bool,
}

impl Span {
    pub fn new(area: Area, offset: u32, len: u32) -> Self {
        Self { area, offset, len, is_forged: false }
    }

    pub fn range(&self) -> Range<usize> {
        self.offset as usize..(self.offset + self.len) as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Key {
    Region(Area),
    /// The latest key of one of this link's windows. Offsets count from the window's start.
    Window(usize, WindowType),
    /// One that belongs to nothing.
    Forged,
}

/// A place in the peer's memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Remote {
    pub key: Key,
    pub offset: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Data {
    Entries(Vec<Span>),
    /// The first bytes of the source area.
    Inline(u32),
    /// One more than the QP says that it takes.
    TooManyEntries,
    TooMuchInline,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operand {
    None,
    /// The Q_Key that a datagram is sent with.
    Qkey(u32),
    Add(u64),
    /// Whether the value to compare with is the one that the place starts with.
    Compare {
        hits: bool,
    },
    /// Binds one of the QP's own windows.
    Bind(WindowType, Span, Access),
    /// A window stands for its key only while that can be invalidated, and else for a forged one:
    /// invalidating a free window crashes Soft-RoCE's kernel.
    Invalidate(Key),
    Flush {
        len: u32,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    /// Unique in the program. It is also the immediate data, and what an atomic stores.
    pub id: u64,
    pub opcode: Opcode,
    pub flags: SendFlags,
    pub data: Data,
    pub remote: Option<Remote>,
    pub operand: Operand,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Receive {
    pub id: u64,
    pub data: Data,
}

/// The values that a modify takes its attributes from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Settings {
    pub access: Access,
    pub mtu: Mtu,
    pub sq_psn: u32,
    pub rq_psn: u32,
    pub max_rd_atomic: u8,
    pub max_dest_rd_atomic: u8,
    pub rnr_retry: u8,
    pub qkey: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Takes a QP to RESET, and from there up to a state.
    Connect(End, QpState, Settings),
    Modify {
        end: End,
        to: QpState,
        mask: QpMask,
        settings: Settings,
        /// The attribute that gets a value beyond the device's limit, if any.
        excess: QpMask,
    },
    Send {
        end: End,
        requests: Vec<Request>,
        is_batch: bool,
    },
    /// On the QP, or on its SRQ.
    Receive(End, Vec<Receive>),
    Arm(Side, Queue, Arm),
    LimitSrq(Side, u32),
    /// Deregisters the spare area, and registers it with these rights, if any are given.
    Reregister(Side, Option<Access>),
}

impl Data {
    pub fn spans(&self) -> &[Span] {
        if let Self::Entries(spans) = self { spans } else { &[] }
    }

    pub fn len(&self) -> u32 {
        if let Self::Inline(len) = self { *len } else { self.spans().iter().map(|it| it.len).sum() }
    }
}

impl Request {
    /// Whether bytes come back into its entries.
    pub fn is_fetch(&self) -> bool {
        self.opcode == Opcode::RDMA_READ || self.opcode.is_atomic()
    }

    /// Whether its entries are good whatever the program has done.
    pub fn has_sound_entries(&self) -> bool {
        let home = if self.is_fetch() { Area::Inbox } else { Area::Source };
        let is_sound =
            |it: &Span| it.area == home && !it.is_forged && it.offset + it.len <= home.len();
        self.data.spans().iter().all(is_sound)
    }

    /// Whether it counts against `max_rd_atomic`.
    pub fn is_answered(&self) -> bool {
        self.is_fetch() || matches!(self.opcode, Opcode::FLUSH | Opcode::ATOMIC_WRITE)
    }

    /// How many of the peer's bytes it names.
    pub fn remote_len(&self) -> u32 {
        match self.operand {
            Operand::Flush { len } => len,
            _ if self.opcode.is_atomic() || self.opcode == Opcode::ATOMIC_WRITE => 8,
            _ => self.data.len(),
        }
    }
}

impl Step {
    pub fn link(&self) -> Option<usize> {
        match self {
            Self::Connect(end, ..)
            | Self::Modify { end, .. }
            | Self::Send { end, .. }
            | Self::Receive(end, _) => Some(end.link),
            Self::Arm(..) | Self::LimitSrq(..) | Self::Reregister(..) => None,
        }
    }
}
