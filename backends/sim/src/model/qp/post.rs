//! Posting. Only the shape of a request is checked here; keys and rights wait until it runs.

use bytes::Bytes;
use verbsim_api::{
    AhHandle, Errno, Error, FlushLevel, Opcode, Operands, Payload, Placement, PostError, Psn,
    QpHandle, QpState, QpType, Qpn, Recv, RemoteAddr, Result, Rkey, SendFlags, SendOps, SgList,
    Sge, Srqn, WindowType, Wr,
};

use super::forced::Verdict;
use super::{Engine, Timer};
use crate::model::cause::Refusal;
use crate::model::check::WatchId;
use crate::model::journal::{Fact, WorkQueue};
use crate::model::memory::BindRequest;
use crate::model::packet::Route;
use crate::model::{Io, Nic};
use crate::profile::AtomicLength;

pub(super) enum Buffer {
    Registered(SgList),
    Inline(Bytes),
}

/// Where a UD, DC or SRD request goes.
pub(super) struct Address {
    pub ah: AhHandle,
    pub route: Route,
    pub qpn: Qpn,
    pub qkey: u32,
    pub dc_key: u64,
}

/// [`Operands`], owned.
pub(super) enum Extra {
    None,
    Invalidate(Rkey),
    Bind(Box<BindRequest>),
    Flush { len: u32, placement: Placement, level: FlushLevel },
    AtomicWrite([u8; 8]),
    Tso { header: Box<[u8]>, mss: u16 },
}

/// A posted send request.
pub(super) struct Wqe {
    pub wr_id: u64,
    pub opcode: Opcode,
    pub flags: SendFlags,
    pub buffer: Buffer,
    pub remote: RemoteAddr,
    pub imm: u32,
    pub compare_add: u64,
    pub swap: u64,
    pub address: Option<Address>,
    pub srqn: Srqn,
    pub extra: Extra,
    pub verdict: Verdict,
    pub watch: WatchId,
    /// These three are set when it starts.
    pub len: u32,
    pub first_psn: Psn,
    pub packets: u32,
}

impl Wqe {
    #[inline(always)]
    pub fn new(
        request: &Wr<'_>,
        flags: SendFlags,
        buffer: Buffer,
        address: Option<Address>,
        extra: Extra,
    ) -> Self {
        let &Wr { wr_id, opcode, remote, imm, compare_add, swap, srqn, .. } = request;
        Self {
            wr_id,
            opcode,
            flags,
            buffer,
            remote,
            imm,
            compare_add,
            swap,
            address,
            srqn: Srqn(srqn.0 & 0xff_ffff),
            extra,
            verdict: Verdict::default(),
            watch: WatchId::NONE,
            len: 0,
            first_psn: Psn::default(),
            packets: 0,
        }
    }

    #[inline(always)]
    pub fn only_entry(&self) -> Option<&Sge> {
        if let Buffer::Registered(sges) = &self.buffer { sges.only() } else { None }
    }

    /// Whether it is answered by more than an ACK, and so is limited in depth.
    pub fn is_fetch(&self) -> bool {
        self.opcode.is_atomic()
            || matches!(self.opcode, Opcode::RDMA_READ | Opcode::FLUSH | Opcode::ATOMIC_WRITE)
    }

    /// Whether it never leaves the device, and takes no PSN.
    pub fn is_local(&self) -> bool {
        self.opcode.is_local()
    }

    pub fn end_psn(&self) -> Psn {
        self.first_psn.plus(self.packets)
    }
}

#[derive(Default)]
pub(super) struct SendSlots {
    /// Posted, and not yet freed by a poll.
    pub occupied: u32,
    pub unsignaled_run: u64,
}

impl SendSlots {
    #[inline]
    pub fn occupy(&mut self, flags: SendFlags) {
        self.occupied += 1;
        self.unsignaled_run =
            if flags.contains(SendFlags::SIGNALED) { 0 } else { self.unsignaled_run + 1 };
    }
}

/// How a request is posted.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Way {
    List,
    /// With this many requests of the same batch still to be queued before it.
    Batch(u32),
}

impl Nic {
    pub fn post_send(
        &mut self,
        io: &mut Io,
        qp: QpHandle,
        requests: &[Wr<'_>],
    ) -> Result<(), PostError> {
        self.drive_handle(io, qp, |engine| {
            engine.post_list(requests).inspect_err(|_| engine.check_refused())
        })
        .map_err(|error| PostError::new(0, error))?
    }

    pub fn post_batch(&mut self, io: &mut Io, qp: QpHandle, requests: &[Wr<'_>]) -> Result<()> {
        self.drive_handle(io, qp, |engine| {
            engine
                .post_batch(requests)
                .inspect_err(|_| engine.check_refused())
                .map_err(|error| engine.name_qp(error))
        })?
    }

    pub fn bind_mw(&mut self, io: &mut Io, qp: QpHandle, request: &Wr<'_>) -> Result<Rkey> {
        self.drive_handle(io, qp, |engine| {
            engine.post_type_1_bind(request).map_err(|error| engine.name_qp(error))
        })?
    }

    pub fn qp_is_starved(&self, handle: QpHandle) -> bool {
        self.qp(handle).is_ok_and(|qp| qp.rq.waiting.is_empty())
    }

    pub fn post_recv(
        &mut self,
        io: &mut Io,
        qp: QpHandle,
        requests: &[Recv],
    ) -> Result<(), PostError> {
        let posted = self.drive_handle(io, qp, |engine| {
            engine
                .post_recv(requests)
                .map_err(|failed| failed.map_error(|error| engine.name_qp(error)))
        });
        let posted = posted.map_err(|error| PostError::new(0, error))?;
        self.check_receives(io, WorkQueue::Receive(super::qpn_of(qp)), requests, &posted);
        posted
    }
}

impl Engine<'_> {
    fn post_list(&mut self, requests: &[Wr<'_>]) -> Result<(), PostError> {
        let taken = self.post_express(requests);
        requests.iter().enumerate().skip(taken).try_for_each(|(index, request)| {
            let checked = self.check_listed(request);
            checked.map_err(|error| self.refuse_list(index, error))?;
            self.enqueue(request, extra_of(request));
            Ok(())
        })
    }

    /// Soft-RoCE rings its doorbell all the same, which starts what SQD has held.
    #[cold]
    fn refuse_list(&mut self, index: usize, error: Error) -> PostError {
        if self.state() == QpState::RTS && !self.core.profile.quirks.resumes_after_sqd {
            self.schedule(Timer::Doorbell);
        }
        PostError::new(index, self.name_qp(error))
    }

    fn post_type_1_bind(&mut self, request: &Wr<'_>) -> Result<Rkey> {
        let (Opcode::BIND_MW, Operands::Bind(bind)) = (request.opcode, &request.operands) else {
            return Err(Refusal::NeedsOperands { opcode: Opcode::BIND_MW }.into());
        };
        let bind = self.core.prepare_type_1_bind(bind)?;
        self.check_listed(request)?;
        self.core.note_type_1_bind(bind.rkey);
        self.enqueue(request, Extra::Bind(Box::new(bind)));
        Ok(bind.rkey)
    }

    fn post_batch(&mut self, requests: &[Wr<'_>]) -> Result<()> {
        if self.qp.send_ops.is_empty() {
            return Err(Refusal::NoBatches.into());
        }
        // DC is mlx5's alone, so there every profile does as mlx5 does.
        let qp_type = self.qp.qp_type;
        let takes_any = self.core.profile.quirks.takes_any_batch || qp_type == QpType::DCI;
        let allowed = if takes_any { self.core.send_ops(qp_type) } else { self.qp.send_ops };
        self.check_can_send(Errno::EINVAL)?;
        for (ahead, request) in (0..).zip(requests) {
            if !allowed.allows(request.opcode) {
                return Err(Refusal::UndeclaredOpcode { opcode: request.opcode }.into());
            }
            self.check_request(request, Way::Batch(ahead))?;
        }
        let taken = self.post_express(requests);
        requests[taken..].iter().for_each(|request| self.enqueue(request, extra_of(request)));
        Ok(())
    }

    #[inline]
    fn check_can_send(&self, too_early: Errno) -> Result<()> {
        let refuses_when_failed = self.core.profile.quirks.takes_only_plain_posts;
        match self.state() {
            _ if self.qp.send_cq.is_none() => Err(Refusal::NoSuchQueue { which: "send" }.into()),
            state @ (QpState::RESET | QpState::INIT | QpState::RTR) => {
                Err(Error::new(too_early, Refusal::CannotPost { state }))
            }
            state @ (QpState::SQE | QpState::ERR) if refuses_when_failed => {
                Err(Refusal::CannotPost { state }.into())
            }
            _ => Ok(()),
        }
    }

    /// `ibv_send_wr` has no room for a DC address, a flush or an atomic write.
    #[inline]
    fn check_listed(&self, request: &Wr<'_>) -> Result<()> {
        let (opcode, quirks) = (request.opcode, &self.core.profile.quirks);
        self.check_can_send(quirks.bad_send_errno)?;
        let is_send = SendOps::of_transport(QpType::UD).allows(opcode);
        if self.qp.qp_type == QpType::DCI
            || matches!(opcode, Opcode::FLUSH | Opcode::ATOMIC_WRITE)
            || (quirks.takes_only_plain_posts && !is_send && opcode.is_known())
        {
            return Err(Refusal::OnlyInBatches { opcode }.into());
        }
        if quirks.atomic_length == AtomicLength::RefusedAtPost && opcode.is_atomic() {
            let is_short =
                matches!(&request.payload, Payload::Registered(sges) if sges.total_len() < 8);
            if is_short || !request.remote.addr.is_multiple_of(8) {
                return Err(Refusal::BadAtomic.into());
            }
        }
        self.check_request(request, Way::List)
    }

    #[inline]
    fn check_request(&self, request: &Wr<'_>, way: Way) -> Result<()> {
        let opcode = request.opcode;
        if !opcode.is_known() {
            return Err(Refusal::UnknownOpcode { opcode }.into());
        }
        if !request.has_its_operands() {
            return Err(Refusal::NeedsOperands { opcode }.into());
        }
        if self.core.profile.quirks.takes_only_plain_posts {
            self.check_plain(request.flags & SendFlags::all())?;
        }
        if let (Opcode::BIND_MW, Operands::Bind(bind)) = (opcode, &request.operands) {
            BindRequest::new(bind, WindowType::TYPE_2).check_length()?;
        }
        let is_write = matches!(opcode, Opcode::RDMA_WRITE | Opcode::RDMA_WRITE_WITH_IMM);
        if is_write
            && self.qp.qp_type == QpType::SRD
            && matches!(request.payload, Payload::Inline(_))
        {
            return Err(Refusal::InlineSrdWrite.into());
        }
        self.check_room(request, way)?;
        if self.qp.qp_type.needs_destination() && !opcode.is_local() {
            self.core.ahs.get(request.destination.ok_or(Refusal::NeedsDestination)?.ah())?;
        }
        if self.qp.raw.is_some() { self.check_raw_request(request, way) } else { Ok(()) }
    }

    fn check_plain(&self, flags: SendFlags) -> Result<(), Refusal> {
        if !(self.qp.signal_all || flags.contains(SendFlags::SIGNALED)) {
            Err(Refusal::MustBeSignaled)
        } else if !SendFlags::SIGNALED.contains(flags) {
            Err(Refusal::UnsupportedSendFlags { flags: flags - SendFlags::SIGNALED })
        } else {
            Ok(())
        }
    }

    /// Room in the queue, and in the request's slot.
    #[inline]
    fn check_room(&self, request: &Wr<'_>, way: Way) -> Result<()> {
        let (slots, caps, quirks) = (&self.qp.slots, self.qp.attr.caps, &self.core.profile.quirks);
        let (ahead, overflow_errno) = match way {
            Way::List => (0, None),
            Way::Batch(ahead) => (ahead, quirks.batch_overflow_errno),
        };
        let most = match request.opcode {
            Opcode::RDMA_READ => caps.max_send_sge.min(self.core.profile.limits.max_sge_rd),
            Opcode::RDMA_WRITE | Opcode::RDMA_WRITE_WITH_IMM if self.qp.qp_type == QpType::SRD => {
                caps.max_send_sge.min(self.core.profile.limits.max_sge_rd)
            }
            _ => caps.max_send_sge,
        };
        let (errno, refusal) = match &request.payload {
            _ if slots.occupied + ahead >= caps.max_send_wr => {
                let refusal = match (caps.max_send_wr, slots.unsignaled_run) {
                    (size, 0) => Refusal::SendQueueFull { size },
                    (size, unsignaled) => Refusal::SendQueueUnsignaled { size, unsignaled },
                };
                (Errno::ENOMEM, refusal)
            }
            Payload::Registered(sges) if sges.len() > most as usize => {
                (quirks.bad_send_errno, Refusal::TooManySges { count: sges.len(), most })
            }
            Payload::Inline(bytes) if bytes.len() > caps.max_inline_data as usize => {
                let (len, most) = (bytes.len(), caps.max_inline_data);
                (quirks.bad_send_errno, Refusal::InlineTooLong { len, most })
            }
            _ => return Ok(()),
        };
        Err(Error::new(overflow_errno.unwrap_or(errno), refusal))
    }

    #[inline]
    fn enqueue(&mut self, request: &Wr<'_>, extra: Extra) {
        let &Wr { wr_id, opcode, mut flags, .. } = request;
        if self.qp.signal_all {
            flags |= SendFlags::SIGNALED;
        }
        let forced_to_8 = opcode.is_atomic()
            && self.core.profile.quirks.atomic_length == AtomicLength::CountsAsEight;
        let buffer = match &request.payload {
            Payload::Inline(bytes) => Buffer::Inline(self.io.spares.keep_inline(bytes)),
            Payload::Registered(sges) if forced_to_8 => {
                Buffer::Registered(sges.iter().map(|&sge| Sge { len: 8, ..sge }).collect())
            }
            Payload::Registered(sges) => Buffer::Registered(sges.clone()),
        };
        let destination = request.destination.filter(|_| self.qp.qp_type.needs_destination());
        let address = destination.filter(|_| !opcode.is_local()).map(|to| Address {
            ah: to.ah(),
            route: self.core.ahs[to.ah()].path.route,
            qpn: Qpn(to.qpn.0 & 0xff_ffff),
            qkey: to.qkey,
            dc_key: to.dc_key,
        });
        self.qp.slots.occupy(flags);
        self.pick_lane(destination.map_or(0, |to| to.stream));
        self.io.note(self.core.id, || Fact::SendPosted {
            queue: WorkQueue::Send(self.qp.qpn, self.qp.lane.id),
            wr_id,
            opcode,
            len: match &buffer {
                Buffer::Registered(sges) => sges.total_len(),
                Buffer::Inline(bytes) => bytes.len() as u64,
            },
            is_signaled: flags.contains(SendFlags::SIGNALED),
        });
        self.io.spares.sends.lend(&mut self.qp.lane.wqes);
        self.qp.lane.wqes.push_back(Wqe::new(request, flags, buffer, address, extra));
        self.check_posted();
        self.schedule(Timer::Doorbell);
    }

    fn post_recv(&mut self, requests: &[Recv]) -> Result<(), PostError> {
        let (state, caps) = (self.state(), self.qp.attr.caps);
        let refuses_when_failed = self.core.profile.quirks.takes_only_plain_posts;
        let refusal = if self.qp.srq.is_some() {
            Refusal::UsesSrq
        } else if !self.qp.has_own_receives {
            Refusal::NoSuchQueue { which: "receive" }
        } else if state == QpState::RESET || (state == QpState::ERR && refuses_when_failed) {
            Refusal::CannotPost { state }
        } else {
            if state == QpState::ERR && self.core.profile.quirks.flushes_receives_at_post {
                self.schedule(Timer::Doorbell);
            }
            self.io.spares.receives.lend(&mut self.qp.rq.waiting);
            let posted = self.qp.rq.post(requests, caps.max_recv_wr, caps.max_recv_sge);
            self.io.note_receives(
                (self.core.id, WorkQueue::Receive(self.qp.qpn)),
                requests,
                &posted,
            );
            return posted;
        };
        Err(PostError::new(0, refusal.into()))
    }
}

/// The operands that the request's opcode uses.
#[inline]
fn extra_of(request: &Wr<'_>) -> Extra {
    match (request.opcode, request.operands) {
        (Opcode::LOCAL_INV | Opcode::SEND_WITH_INV, Operands::Invalidate(rkey)) => {
            Extra::Invalidate(rkey)
        }
        (Opcode::BIND_MW, Operands::Bind(bind)) => {
            Extra::Bind(Box::new(BindRequest::new(&bind, WindowType::TYPE_2)))
        }
        (Opcode::FLUSH, Operands::Flush { len, placement, level, .. }) => {
            Extra::Flush { len, placement, level }
        }
        (Opcode::ATOMIC_WRITE, Operands::AtomicWrite(bytes)) => Extra::AtomicWrite(bytes),
        (Opcode::TSO, Operands::Tso { header, mss, .. }) => {
            Extra::Tso { header: header.into(), mss }
        }
        _ => Extra::None,
    }
}
