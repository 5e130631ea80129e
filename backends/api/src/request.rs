//! Work requests.

use std::marker::PhantomData;

use crate::{AhHandle, QpType, Qpn, RemoteAddr, SgList, Tag};

open_enum! {
    /// What a send request does.
    Opcode(u32) {
        RDMA_WRITE = 0 => "Writes the peer's memory.",
        RDMA_WRITE_WITH_IMM = 1 => "Writes the peer's memory, and completes one of its receives.",
        SEND = 2 => "Fills one of the peer's receives.",
        SEND_WITH_IMM = 3 => "Fills one of the peer's receives, and hands it 32 more bits.",
        RDMA_READ = 4 => "Reads the peer's memory.",
        ATOMIC_CMP_AND_SWP = 5 => "Replaces 8 bytes of the peer's if they hold a given value.",
        ATOMIC_FETCH_AND_ADD = 6 => "Adds to 8 bytes of the peer's.",
        LOCAL_INV = 7 => "Invalidates a local key. Not supported.",
        BIND_MW = 8 => "Binds a memory window. Not supported.",
        SEND_WITH_INV = 9 => "Sends, and invalidates a key of the peer's. Not supported.",
        TSO = 10 => "Sends a TCP segment that the device splits. Not supported.",
        FLUSH = 14 => "Flushes the peer's memory. Not supported.",
        ATOMIC_WRITE = 15 => "Writes 8 bytes of the peer's at once. Not supported.",
    }
}

impl Opcode {
    /// Whether it is compare-and-swap or fetch-and-add.
    pub const fn is_atomic(self) -> bool {
        matches!(self, Self::ATOMIC_CMP_AND_SWP | Self::ATOMIC_FETCH_AND_ADD)
    }

    /// Whether it carries immediate data.
    pub const fn has_imm(self) -> bool {
        matches!(self, Self::SEND_WITH_IMM | Self::RDMA_WRITE_WITH_IMM)
    }
}

flag_set! {
    /// A set of send operations: the ones that a QP's batches may hold.
    SendOps(u64) {
        RDMA_WRITE = 0 => "[`Opcode::RDMA_WRITE`]",
        RDMA_WRITE_WITH_IMM = 1 => "[`Opcode::RDMA_WRITE_WITH_IMM`]",
        SEND = 2 => "[`Opcode::SEND`]",
        SEND_WITH_IMM = 3 => "[`Opcode::SEND_WITH_IMM`]",
        RDMA_READ = 4 => "[`Opcode::RDMA_READ`]",
        ATOMIC_CMP_AND_SWP = 5 => "[`Opcode::ATOMIC_CMP_AND_SWP`]",
        ATOMIC_FETCH_AND_ADD = 6 => "[`Opcode::ATOMIC_FETCH_AND_ADD`]",
    }
}

impl SendOps {
    /// Both atomics.
    pub const ATOMICS: Self = Self::ATOMIC_CMP_AND_SWP.union(Self::ATOMIC_FETCH_AND_ADD);

    /// The sends, writes, reads and atomics that a transport has.
    pub const fn of_transport(qp_type: QpType) -> Self {
        let sends = Self::SEND.union(Self::SEND_WITH_IMM);
        let writes = Self::RDMA_WRITE.union(Self::RDMA_WRITE_WITH_IMM);
        match qp_type {
            QpType::RC => sends.union(writes).union(Self::RDMA_READ).union(Self::ATOMICS),
            QpType::UC => sends.union(writes),
            QpType::UD => sends,
            _ => Self::empty(),
        }
    }

    /// Whether the set has `opcode`.
    #[inline]
    pub const fn allows(self, opcode: Opcode) -> bool {
        opcode.0 <= Opcode::ATOMIC_FETCH_AND_ADD.0 && self.bits() >> opcode.0 & 1 == 1
    }
}

flag_set! {
    /// How a send request runs. Inline data is a [`Payload`], so backends ignore its flag.
    SendFlags(u32) {
        FENCE = 0 => "Starts only once earlier reads and atomics have completed.",
        SIGNALED = 1 => "Completes even if it succeeds.",
        SOLICITED = 2 => "Wakes a receiver that is armed for solicited messages only.",
    }
}

/// A send request's local bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Payload<'a> {
    /// Registered memory, which the device uses at any time between post and completion.
    Registered(SgList),
    /// Any bytes, copied during the post, up to the QP's `max_inline_data`.
    Inline(&'a [u8]),
}

impl<T: Into<SgList>> From<T> for Payload<'_> {
    fn from(sges: T) -> Self {
        Self::Registered(sges.into())
    }
}

/// Where a datagram goes. It borrows its address handle.
#[derive(Clone, Copy, Debug)]
pub struct Destination<'a> {
    ah: AhHandle,
    owner: Tag,
    /// The receiving QP.
    pub qpn: Qpn,
    /// The receiving QP's Q_Key. With bit 31 set, the sending QP's own is used instead.
    pub qkey: u32,
    borrowed: PhantomData<&'a ()>,
}

impl Destination<'_> {
    /// A destination behind `ah`, which belongs to the context that the caller knows as `owner`.
    ///
    /// # Safety
    ///
    /// `ah` must stay alive for the value's lifetime, and no other context in the process may be
    /// known as `owner`: safe posting relies on both.
    #[allow(unsafe_code)]
    pub unsafe fn new(ah: AhHandle, owner: Tag, qpn: Qpn, qkey: u32) -> Self {
        Self { ah, owner, qpn, qkey, borrowed: PhantomData }
    }

    /// The address handle.
    pub fn ah(&self) -> AhHandle {
        self.ah
    }

    /// The context that the address handle belongs to.
    pub fn owner(&self) -> Tag {
        self.owner
    }
}

/// A request for a send queue. It is unsignalled until [`signaled`](Self::signaled) is called.
///
/// Keys, bounds and rights are not checked when it is posted: a mistake there fails its completion.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[must_use = "a request does nothing until it is posted"]
pub struct Wr<'a> {
    /// Comes back in the completion.
    pub wr_id: u64,
    /// The operation.
    pub opcode: Opcode,
    /// How it runs.
    pub flags: SendFlags,
    /// The bytes to send, or the place for what comes back.
    pub payload: Payload<'a>,
    /// The peer's memory, for writes, reads and atomics.
    pub remote: RemoteAddr,
    /// The immediate data, in host byte order.
    pub imm: u32,
    /// What an atomic compares with, or adds.
    pub compare_add: u64,
    /// What compare-and-swap stores.
    pub swap: u64,
    /// Where a datagram goes. Connected QPs ignore it.
    pub destination: Option<Destination<'a>>,
}

impl<'a> Wr<'a> {
    /// A request with any opcode, legal or not.
    pub fn new(opcode: Opcode, payload: impl Into<Payload<'a>>) -> Self {
        Self {
            wr_id: 0,
            opcode,
            flags: SendFlags::empty(),
            payload: payload.into(),
            remote: RemoteAddr::default(),
            imm: 0,
            compare_add: 0,
            swap: 0,
            destination: None,
        }
    }

    /// Sends `payload` into the peer's next receive.
    pub fn send(payload: impl Into<Payload<'a>>) -> Self {
        Self::new(Opcode::SEND, payload)
    }

    /// Writes `payload` to the peer's memory. The peer gets no completion.
    pub fn write(payload: impl Into<Payload<'a>>, to: RemoteAddr) -> Self {
        Self { remote: to, ..Self::new(Opcode::RDMA_WRITE, payload) }
    }

    /// Reads the peer's memory until `into` is full.
    pub fn read(into: impl Into<SgList>, from: RemoteAddr) -> Self {
        Self { remote: from, ..Self::new(Opcode::RDMA_READ, into) }
    }

    /// Stores `swap` at the 8-aligned `target` if it holds `compare`. The old value lands in `old`.
    pub fn compare_swap(
        old: impl Into<SgList>,
        target: RemoteAddr,
        compare: u64,
        swap: u64,
    ) -> Self {
        let wr = Self::new(Opcode::ATOMIC_CMP_AND_SWP, old);
        Self { remote: target, compare_add: compare, swap, ..wr }
    }

    /// Adds `add` to the 8-aligned `target`, wrapping. The old value lands in `old`.
    pub fn fetch_add(old: impl Into<SgList>, target: RemoteAddr, add: u64) -> Self {
        Self { remote: target, compare_add: add, ..Self::new(Opcode::ATOMIC_FETCH_AND_ADD, old) }
    }

    /// Sets the id that comes back in the completion.
    pub fn id(self, wr_id: u64) -> Self {
        Self { wr_id, ..self }
    }

    /// Adds immediate data to a send or a write. Other operations carry none.
    pub fn with_imm(self, imm: u32) -> Self {
        let opcode = match self.opcode {
            Opcode::SEND => Opcode::SEND_WITH_IMM,
            Opcode::RDMA_WRITE => Opcode::RDMA_WRITE_WITH_IMM,
            other => other,
        };
        Self { opcode, imm, ..self }
    }

    /// Addresses a datagram.
    pub fn to(self, destination: Destination<'a>) -> Self {
        Self { destination: Some(destination), ..self }
    }

    /// Sets [`SendFlags::SIGNALED`].
    pub fn signaled(self) -> Self {
        Self { flags: self.flags | SendFlags::SIGNALED, ..self }
    }

    /// Sets [`SendFlags::FENCE`].
    pub fn fenced(self) -> Self {
        Self { flags: self.flags | SendFlags::FENCE, ..self }
    }

    /// Sets [`SendFlags::SOLICITED`].
    pub fn solicited(self) -> Self {
        Self { flags: self.flags | SendFlags::SOLICITED, ..self }
    }
}

/// A request for a receive queue. On UD, its first 40 bytes take the [`Grh`](crate::Grh).
#[derive(Clone, Debug)]
#[non_exhaustive]
#[must_use = "a request does nothing until it is posted"]
pub struct Recv {
    /// Comes back in the completion.
    pub wr_id: u64,
    /// Where the message lands.
    pub sges: SgList,
}

impl Recv {
    /// A receive into `sges`.
    pub fn new(sges: impl Into<SgList>) -> Self {
        Self { wr_id: 0, sges: sges.into() }
    }

    /// Sets the id that comes back in the completion.
    pub fn id(self, wr_id: u64) -> Self {
        Self { wr_id, ..self }
    }
}
