//! Work requests.

use std::marker::PhantomData;

use crate::{AhHandle, Bind, QpType, Qpn, RemoteAddr, Rkey, SgList, Srqn, Tag};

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
        LOCAL_INV = 7 => "Unbinds one of this side's type 2 windows.",
        BIND_MW = 8 => "Binds a type 2 window.",
        SEND_WITH_INV = 9 => "Sends, and unbinds one of the peer's type 2 windows.",
        TSO = 10 => "Sends a TCP segment that the device splits.",
        FLUSH = 14 => "Flushes the peer's memory.",
        ATOMIC_WRITE = 15 => "Writes 8 bytes of the peer's at once.",
    }
}

impl Opcode {
    /// Whether it is compare-and-swap or fetch-and-add.
    pub const fn is_atomic(self) -> bool {
        matches!(self, Self::ATOMIC_CMP_AND_SWP | Self::ATOMIC_FETCH_AND_ADD)
    }

    /// Whether it runs on the device itself, and goes to no peer.
    pub const fn is_local(self) -> bool {
        matches!(self, Self::BIND_MW | Self::LOCAL_INV)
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
        LOCAL_INV = 7 => "[`Opcode::LOCAL_INV`]",
        BIND_MW = 8 => "[`Opcode::BIND_MW`]",
        SEND_WITH_INV = 9 => "[`Opcode::SEND_WITH_INV`]",
        TSO = 10 => "[`Opcode::TSO`]",
        FLUSH = 11 => "[`Opcode::FLUSH`]",
        ATOMIC_WRITE = 12 => "[`Opcode::ATOMIC_WRITE`]",
    }
}

impl SendOps {
    /// Both atomics.
    pub const ATOMICS: Self = Self::ATOMIC_CMP_AND_SWP.union(Self::ATOMIC_FETCH_AND_ADD);

    /// What binds and unbinds memory windows.
    pub const WINDOWS: Self = Self::LOCAL_INV.union(Self::BIND_MW).union(Self::SEND_WITH_INV);

    /// The sends, writes, reads and atomics that a transport has.
    #[inline]
    pub const fn of_transport(qp_type: QpType) -> Self {
        let sends = Self::SEND.union(Self::SEND_WITH_IMM);
        let writes = Self::RDMA_WRITE.union(Self::RDMA_WRITE_WITH_IMM);
        match qp_type {
            QpType::RC | QpType::XRC_SEND | QpType::DCI => {
                sends.union(writes).union(Self::RDMA_READ).union(Self::ATOMICS)
            }
            QpType::SRD => sends.union(writes).union(Self::RDMA_READ),
            QpType::UC => sends.union(writes),
            QpType::UD => sends,
            QpType::RAW_PACKET => Self::SEND,
            _ => Self::empty(),
        }
    }

    /// The set of one operation; empty for an unknown one.
    #[inline]
    pub const fn of_opcode(opcode: Opcode) -> Self {
        match opcode {
            Opcode::FLUSH => Self::FLUSH,
            Opcode::ATOMIC_WRITE => Self::ATOMIC_WRITE,
            _ if opcode.0 <= Opcode::TSO.0 => Self::from_bits_retain(1 << opcode.0),
            _ => Self::empty(),
        }
    }

    /// Whether the set has `opcode`.
    #[inline]
    pub const fn allows(self, opcode: Opcode) -> bool {
        self.intersects(Self::of_opcode(opcode))
    }
}

flag_set! {
    /// How a send request runs. Inline data is a [`Payload`], so backends ignore its flag.
    SendFlags(u32) {
        FENCE = 0 => "Starts only once earlier reads and atomics have completed.",
        SIGNALED = 1 => "Completes even if it succeeds.",
        SOLICITED = 2 => "Wakes a receiver that is armed for solicited messages only.",
        IP_CSUM = 4 => "Raw: the device fills in the frame's IP and TCP or UDP checksums.",
    }
}

flag_set! {
    /// How far a flush pushes earlier writes.
    Placement(u8) {
        GLOBAL = 0 => "Until everything on the peer's host sees them.",
        PERSISTENT = 1 => "Until they survive a loss of power.",
    }
}

open_enum! {
    /// Which writes a flush covers.
    FlushLevel(u8) {
        RANGE = 0 => "Those to its range.",
        MR = 1 => "Those to its key's region, whatever its address and length.",
    }
}

/// What only some operations need.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub enum Operands<'a> {
    /// Nothing.
    #[default]
    None,
    /// The key that `LOCAL_INV` or `SEND_WITH_INV` revokes.
    Invalidate(Rkey),
    /// For `BIND_MW`.
    Bind(Bind<'a>),
    /// For `FLUSH`.
    #[non_exhaustive]
    Flush {
        /// How many bytes.
        len: u32,
        /// How far.
        placement: Placement,
        /// Whether the range counts.
        level: FlushLevel,
    },
    /// The bytes that `ATOMIC_WRITE` stores.
    AtomicWrite([u8; 8]),
    /// For `TSO`.
    #[non_exhaustive]
    Tso {
        /// The Ethernet, IP and TCP headers, which are copied during the post.
        header: &'a [u8],
        /// The most payload bytes in one frame.
        mss: u16,
    },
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

/// Where a UD, DC or SRD request goes. It borrows its address handle.
#[derive(Clone, Copy, Debug)]
pub struct Destination<'a> {
    ah: AhHandle,
    owner: Tag,
    /// The receiving QP.
    pub qpn: Qpn,
    /// The receiving QP's Q_Key. With bit 31 set, the sending QP's own is used instead.
    pub qkey: u32,
    /// DC only: the target's access key.
    pub dc_key: u64,
    /// DC only: the initiator's stream.
    pub stream: u16,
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
        Self { ah, owner, qpn, qkey, dc_key: 0, stream: 0, borrowed: PhantomData }
    }

    /// Sets [`stream`](Self::stream).
    #[must_use]
    pub fn on_stream(self, stream: u16) -> Self {
        Self { stream, ..self }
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
    /// Where it goes. Connected QPs ignore it.
    pub destination: Option<Destination<'a>>,
    /// XRC only: the peer's SRQ, whose protection domain also checks `remote`.
    pub srqn: Srqn,
    /// What its opcode needs besides. Without that, the post gives `EINVAL`.
    pub operands: Operands<'a>,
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
            srqn: Srqn::default(),
            operands: Operands::None,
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

    /// Stores `bytes` at the 8-aligned `target`, all at once. It can be posted only in a batch.
    pub fn atomic_write(bytes: [u8; 8], target: RemoteAddr) -> Self {
        Self { remote: target, ..Self::bare(Opcode::ATOMIC_WRITE, Operands::AtomicWrite(bytes)) }
    }

    /// Completes once earlier writes to `len` bytes from `start`, or to that key's whole region,
    /// have got as far as `placement` says. It can be posted only in a batch.
    pub fn flush(start: RemoteAddr, len: u32, placement: Placement, level: FlushLevel) -> Self {
        let operands = Operands::Flush { len, placement, level };
        Self { remote: start, ..Self::bare(Opcode::FLUSH, operands) }
    }

    /// Binds a window. Later requests of the same QP start after it.
    pub fn bind(bind: Bind<'a>) -> Self {
        Self::bare(Opcode::BIND_MW, Operands::Bind(bind))
    }

    /// Unbinds this side's type 2 window that has `rkey`.
    pub fn invalidate(rkey: Rkey) -> Self {
        Self::bare(Opcode::LOCAL_INV, Operands::Invalidate(rkey))
    }

    /// Sends `payload`, and unbinds the peer's type 2 window that has `rkey`.
    pub fn send_and_invalidate(payload: impl Into<Payload<'a>>, rkey: Rkey) -> Self {
        Self { operands: Operands::Invalidate(rkey), ..Self::new(Opcode::SEND_WITH_INV, payload) }
    }

    /// Sends `payload` as TCP segments of up to `mss` bytes, each behind a copy of `header`.
    pub fn tso(header: &'a [u8], payload: impl Into<SgList>, mss: u16) -> Self {
        Self { operands: Operands::Tso { header, mss }, ..Self::new(Opcode::TSO, payload) }
    }

    fn bare(opcode: Opcode, operands: Operands<'a>) -> Self {
        Self { operands, ..Self::new(opcode, SgList::empty()) }
    }

    /// Whether its [`operands`](Self::operands) are of the kind that its opcode needs.
    #[inline]
    pub fn has_its_operands(&self) -> bool {
        match self.opcode {
            Opcode::LOCAL_INV | Opcode::SEND_WITH_INV => {
                matches!(self.operands, Operands::Invalidate(_))
            }
            Opcode::BIND_MW => matches!(self.operands, Operands::Bind(_)),
            Opcode::FLUSH => matches!(self.operands, Operands::Flush { .. }),
            Opcode::ATOMIC_WRITE => matches!(self.operands, Operands::AtomicWrite(_)),
            Opcode::TSO => matches!(self.operands, Operands::Tso { .. }),
            _ => true,
        }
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

    /// Addresses a UD, DC or SRD request.
    pub fn to(self, destination: Destination<'a>) -> Self {
        Self { destination: Some(destination), ..self }
    }

    /// Addresses an XRC request.
    pub fn to_srq(self, srqn: Srqn) -> Self {
        Self { srqn, ..self }
    }

    /// Sets [`SendFlags::IP_CSUM`].
    pub fn with_checksums(self) -> Self {
        Self { flags: self.flags | SendFlags::IP_CSUM, ..self }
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
