//! Queue pairs.

use std::mem::ManuallyDrop;
use std::sync::{Arc, OnceLock};

use super::direct::DirectQp;
use super::multicast::Attachments;
use super::{Context, Cq, Pd, QpConfig, Srq, Xrcd};
use crate::raw::{QpHandle, QpInfo};
use crate::{
    Opcode, Operands, PostError, QpAttr, QpCaps, QpState, QpType, Qpn, Recv, Result, Tag, Wr,
};

/// A queue pair. Clones are the same QP. Dropping the last ends its requests without completions.
#[derive(Clone, Debug)]
pub struct Qp(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    context: Context,
    pd: Option<Pd>,
    info: QpInfo,
    dct_number: OnceLock<Qpn>,
    direct: DirectQp,
    attachments: Attachments,
    /// Holds what else it was made from.
    config: QpConfig,
}

impl Pd {
    /// Creates a QP, in RESET. `EINVAL` if it has no CQ, or asks for more than the device's limits.
    pub fn create_qp(&self, config: &QpConfig) -> Result<Qp> {
        Qp::create(self.context(), Some(self), config.clone())
    }
}

impl Qp {
    /// `pd` must be `context`'s.
    pub(super) fn create(context: &Context, pd: Option<&Pd>, mut config: QpConfig) -> Result<Self> {
        for cq in config.send_cq.iter().chain(&config.recv_cq) {
            context.check_owns(cq.context().id(), "create_qp", "CQ")?;
        }
        if let Some(srq) = &config.srq {
            context.check_owns(srq.pd().context().id(), "create_qp", "SRQ")?;
        }
        if let Some((owner, _)) = config.table {
            context.check_owns(owner, "create_qp", "indirection table")?;
        }
        config.init.pd = pd.map(Pd::handle);
        config.init.xrcd = config.xrcd.as_ref().map(Xrcd::handle);
        config.init.send_cq = config.send_cq.as_ref().map(Cq::handle);
        config.init.recv_cq = config.recv_cq.as_ref().map(Cq::handle);
        config.init.srq = config.srq.as_ref().map(Srq::handle);
        config.init.tag = context.fresh_tag();
        // SAFETY: every handle is this context's, and the QP keeps it alive.
        let info = unsafe { context.verbs().create_qp(&config.init) }?;
        Ok(Self::adopt(context, pd, info, config))
    }

    /// Takes over a handle that `context` has just returned.
    pub(super) fn adopt(
        context: &Context,
        pd: Option<&Pd>,
        info: QpInfo,
        config: QpConfig,
    ) -> Self {
        // SAFETY: the handle is live, and this context's.
        let direct = unsafe { DirectQp::of(context.verbs(), info.handle) };
        let (context, pd, (dct_number, attachments)) =
            (context.clone(), pd.cloned(), Default::default());
        Self(Arc::new(Inner { context, pd, info, dct_number, direct, attachments, config }))
    }

    /// Its number. A DCT has 0 until it is in RTR.
    pub fn qpn(&self) -> Qpn {
        self.0.dct_number.get().copied().unwrap_or(self.0.info.qpn)
    }

    /// Its transport.
    pub fn qp_type(&self) -> QpType {
        self.0.config.init.qp_type
    }

    /// The real sizes of its queues.
    pub fn caps(&self) -> QpCaps {
        self.0.info.caps
    }

    /// What its events call it.
    pub fn tag(&self) -> Tag {
        self.0.config.init.tag
    }

    /// Its protection domain. An XRC target has none.
    pub fn pd(&self) -> Option<&Pd> {
        self.0.pd.as_ref()
    }

    /// The context that it is on.
    #[inline]
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// Its name for [`Context::verbs`].
    #[inline]
    pub fn handle(&self) -> QpHandle {
        self.0.info.handle
    }

    pub(crate) fn config(&self) -> &QpConfig {
        &self.0.config
    }

    pub(super) fn attachments(&self) -> &Attachments {
        &self.0.attachments
    }

    /// One `ibv_modify_qp`, with exactly these attributes. A missing or surplus one, or a
    /// transition that does not exist, gives `EINVAL`, and the error names it.
    pub fn modify(&self, attr: &QpAttr) -> Result<()> {
        let verbs = self.0.context.verbs();
        // SAFETY: the handle is live.
        unsafe {
            verbs.modify_qp(self.handle(), attr)?;
            if self.qp_type() == QpType::DCT && attr.state == QpState::RTR {
                _ = self.0.dct_number.set(verbs.dct_number(self.handle())?);
            }
        }
        Ok(())
    }

    /// Lets a DCI's stream run again after an error; `EINVAL` if it is not in error, and
    /// `EOPNOTSUPP` once the QP has left RTS. Poll the stream's flushed requests first.
    pub fn reset_stream(&self, stream: u16) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { self.0.context.verbs().reset_stream(self.handle(), stream) }
    }

    /// Its attributes.
    pub fn query(&self) -> Result<QpAttr> {
        // SAFETY: the handle is live.
        unsafe { self.0.context.verbs().query_qp(self.handle()) }
    }

    /// Its state, from the device.
    pub fn state(&self) -> Result<QpState> {
        Ok(self.query()?.state)
    }

    /// Posts one send request; `ENOMEM` if the queue is full, and an error before RTS.
    ///
    /// It goes as a list, but as a batch where only a batch may hold it: on a DCI, and for a flush,
    /// an atomic write, or SRD's reads and writes.
    #[inline(always)]
    pub fn post(&self, request: Wr<'_>) -> Result<()> {
        // One that goes directly owns no memory, and a drop would need it to be built.
        let request = ManuallyDrop::new(request);
        // SAFETY: the handle is live.
        match unsafe { self.0.direct.post(&request) } {
            Some(posted) => Ok(posted?),
            None => self.post_one([ManuallyDrop::into_inner(request)]),
        }
    }

    fn post_one(&self, request: [Wr<'_>; 1]) -> Result<()> {
        let needs_batch = match (self.qp_type(), request[0].opcode) {
            (QpType::SRD, Opcode::SEND | Opcode::SEND_WITH_IMM) => false,
            (QpType::DCI | QpType::SRD, _) | (_, Opcode::FLUSH | Opcode::ATOMIC_WRITE) => true,
            _ => false,
        };
        if needs_batch {
            return self.post_batch(&request);
        }
        Ok(self.post_list(&request)?)
    }

    /// Posts send requests, up to the first bad one. Those before it run.
    #[inline]
    pub fn post_list(&self, requests: &[Wr<'_>]) -> Result<(), PostError> {
        // SAFETY: the handle is live.
        if let Some(posted) = unsafe { self.0.direct.post_list(requests) } {
            return posted;
        }
        let borrows = |it: &Wr<'_>| it.destination.is_some() || it.opcode == Opcode::BIND_MW;
        if requests.iter().any(borrows) {
            return self.post_borrowing(requests);
        }
        // SAFETY: the handle is live, and the requests name no other.
        unsafe { self.0.context.verbs().post_send(self.handle(), requests) }
    }

    fn post_borrowing(&self, requests: &[Wr<'_>]) -> Result<(), PostError> {
        let foreign = requests.iter().enumerate().find_map(|(index, request)| {
            Some(PostError::new(index, self.check_borrowed("post_send", request).err()?))
        });
        let ours = &requests[..foreign.as_ref().map_or(requests.len(), PostError::index)];
        // SAFETY: the handle is live, and so is what the requests borrow, which is this context's.
        unsafe { self.0.context.verbs().post_send(self.handle(), ours) }?;
        foreign.map_or(Ok(()), Err)
    }

    /// Starts a batch, of which all is posted or nothing. The QP needs [`QpConfig::send_ops`].
    pub fn batch(&self) -> Batch<'_> {
        Batch { qp: self, requests: Vec::new() }
    }

    /// Posts one receive; `ENOMEM` if the queue is full, and `EINVAL` in RESET or with an SRQ.
    #[inline(always)]
    pub fn post_recv(&self, request: Recv) -> Result<()> {
        let request = ManuallyDrop::new(request);
        // SAFETY: the handle is live.
        match unsafe { self.0.direct.post_recv(&request) } {
            Some(posted) => Ok(posted?),
            None => Ok(self.post_recv_list(&[ManuallyDrop::into_inner(request)])?),
        }
    }

    /// Posts receives, up to the first bad one.
    #[inline]
    pub fn post_recv_list(&self, requests: &[Recv]) -> Result<(), PostError> {
        // SAFETY: the handle is live.
        unsafe { self.0.context.verbs().post_recv(self.handle(), requests) }
    }

    fn post_batch(&self, requests: &[Wr<'_>]) -> Result<()> {
        requests.iter().try_for_each(|request| self.check_borrowed("post_batch", request))?;
        // SAFETY: the handle is live, and so is what the requests borrow, which is this context's.
        unsafe { self.0.context.verbs().post_batch(self.handle(), requests) }
    }

    #[inline]
    pub(super) fn check_borrowed(&self, call: &'static str, request: &Wr<'_>) -> Result<()> {
        let context = &self.0.context;
        if let Some(to) = &request.destination {
            context.check_owns(to.owner(), call, "address handle")?;
        }
        if let (Opcode::BIND_MW, Operands::Bind(bind)) = (request.opcode, &request.operands) {
            let [window, region] = bind.owners();
            context.check_owns(window, call, "window")?;
            context.check_owns(region, call, "region")?;
        }
        Ok(())
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        let (context, handle) = (self.context.clone(), self.info.handle);
        // SAFETY: the handle is live.
        unsafe { self.attachments.detach_all(&context, handle) };
        let needed = (self.pd.clone(), self.config.clone());
        self.context.leftovers().destroy(move || {
            let (_kept, verbs) = (&needed, context.verbs());
            // SAFETY: the handle is live until the first success, and this was its last holder.
            unsafe {
                // One that has to stay must fall silent all the same.
                let reset = QpAttr::new().with_state(QpState::RESET);
                verbs.destroy_qp(handle).inspect_err(|_| _ = verbs.modify_qp(handle, &reset))
            }
        });
    }
}

/// Send requests that are posted together or not at all. Dropping it posts nothing.
///
/// It borrows what its requests do, so an address handle cannot go before the commit:
///
/// ```compile_fail,E0505
/// # use verbsim::*;
/// fn send(qp: &Qp, ah: Ah) -> Result<()> {
///     let mut batch = qp.batch();
///     batch.push(Wr::send(SgList::empty()).to(ah.to(Qpn(7), 1)));
///     drop(ah);
///     batch.commit()
/// }
/// ```
///
/// Nor can inline bytes:
///
/// ```compile_fail,E0505
/// # use verbsim::*;
/// fn send(qp: &Qp, bytes: Vec<u8>) -> Result<()> {
///     let mut batch = qp.batch();
///     batch.push(Wr::send(Payload::Inline(&bytes)));
///     drop(bytes);
///     batch.commit()
/// }
/// ```
#[derive(Debug)]
#[must_use = "a batch does nothing until it is committed"]
pub struct Batch<'a> {
    qp: &'a Qp,
    requests: Vec<Wr<'a>>,
}

impl<'a> Batch<'a> {
    /// Adds a request.
    pub fn push(&mut self, request: Wr<'a>) -> &mut Self {
        self.requests.push(request);
        self
    }

    /// Posts every request, or on any error none.
    pub fn commit(self) -> Result<()> {
        self.qp.post_batch(&self.requests)
    }
}
