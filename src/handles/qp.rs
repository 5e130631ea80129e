//! Queue pairs.

use std::sync::Arc;

use super::{Context, Cq, Pd, Srq, report_leak};
use crate::raw::{QpHandle, QpInfo, QpInit};
use crate::{
    PortSelector, PostError, Psn, QpAttr, QpCaps, QpState, QpType, Qpn, Recv, Result, SendOps, Tag,
    Wr,
};

/// A queue pair to create.
#[derive(Clone, Debug)]
#[must_use]
pub struct QpConfig {
    pub(crate) init: QpInit,
    pub(crate) send_cq: Option<Cq>,
    pub(crate) recv_cq: Option<Cq>,
    pub(crate) srq: Option<Srq>,
    pub(crate) selector: Option<PortSelector>,
    pub(crate) psn: Option<Psn>,
    pub(crate) qkey: u32,
}

impl QpConfig {
    /// A QP for 64 sends and 64 receives, with 2 entries or 32 inline bytes each. It needs a CQ.
    pub fn new(qp_type: QpType) -> Self {
        let mut init = QpInit::default();
        init.qp_type = qp_type;
        init.caps = QpCaps {
            max_send_wr: 64,
            max_recv_wr: 64,
            max_send_sge: 2,
            max_recv_sge: 2,
            max_inline_data: 32,
        };
        Self {
            init,
            send_cq: None,
            recv_cq: None,
            srq: None,
            selector: None,
            psn: None,
            qkey: 0x1111_1111,
        }
    }

    /// Sends all of its completions to `cq`.
    pub fn cq(self, cq: &Cq) -> Self {
        self.send_cq(cq).recv_cq(cq)
    }

    /// Sends the completions of its sends to `cq`.
    pub fn send_cq(self, cq: &Cq) -> Self {
        Self { send_cq: Some(cq.clone()), ..self }
    }

    /// Sends the completions of its receives to `cq`.
    pub fn recv_cq(self, cq: &Cq) -> Self {
        Self { recv_cq: Some(cq.clone()), ..self }
    }

    /// Takes its receives from `srq`.
    pub fn srq(self, srq: &Srq) -> Self {
        Self { srq: Some(srq.clone()), ..self }
    }

    /// How many sends and how many receives it holds.
    pub fn depth(mut self, sends: u32, receives: u32) -> Self {
        (self.init.caps.max_send_wr, self.init.caps.max_recv_wr) = (sends, receives);
        self
    }

    /// How many scatter/gather entries a send and a receive may have.
    pub fn sges(mut self, send: u32, receive: u32) -> Self {
        (self.init.caps.max_send_sge, self.init.caps.max_recv_sge) = (send, receive);
        self
    }

    /// How many bytes a send may carry inline.
    pub fn inline(mut self, bytes: u32) -> Self {
        self.init.caps.max_inline_data = bytes;
        self
    }

    /// Completes every send, signalled or not.
    pub fn signal_all(mut self) -> Self {
        self.init.signal_all = true;
        self
    }

    /// Lets it post batches of these operations; `EOPNOTSUPP` if the device or transport lacks one.
    pub fn send_ops(mut self, send_ops: SendOps) -> Self {
        self.init.send_ops = send_ops;
        self
    }

    /// Connects it through this port and GID, in place of the context's.
    pub fn port(self, selector: PortSelector) -> Self {
        Self { selector: Some(selector), ..self }
    }

    /// Its first PSN. By default that follows from its number.
    pub fn psn(self, psn: Psn) -> Self {
        Self { psn: Some(psn), ..self }
    }

    /// The Q_Key that datagrams to it must carry. The default is `0x11111111`.
    pub fn qkey(self, qkey: u32) -> Self {
        Self { qkey, ..self }
    }
}

/// A queue pair. Clones are the same QP. Dropping the last ends its requests without completions.
#[derive(Clone, Debug)]
pub struct Qp(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    /// Also in `pd`; kept here to spare the posting path a step.
    context: Context,
    pd: Pd,
    info: QpInfo,
    /// Holds the CQs and the SRQ.
    config: QpConfig,
}

impl Pd {
    /// Creates a QP, in RESET. `EINVAL` if it has no CQ, or asks for more than the device's limits.
    pub fn create_qp(&self, config: &QpConfig) -> Result<Qp> {
        let (context, mut config) = (self.context(), config.clone());
        for cq in config.send_cq.iter().chain(&config.recv_cq) {
            context.check_owns(cq.context().id(), "create_qp", "CQ")?;
        }
        if let Some(srq) = &config.srq {
            context.check_owns(srq.pd().context().id(), "create_qp", "SRQ")?;
        }
        config.init.send_cq = config.send_cq.as_ref().map(Cq::handle);
        config.init.recv_cq = config.recv_cq.as_ref().map(Cq::handle);
        config.init.srq = config.srq.as_ref().map(Srq::handle);
        config.init.pd = Some(self.handle());
        config.init.tag = context.fresh_tag();
        // SAFETY: every handle is this context's, and the QP keeps it alive.
        let info = unsafe { context.verbs().create_qp(&config.init) }?;
        Ok(Qp(Arc::new(Inner { context: context.clone(), pd: self.clone(), info, config })))
    }
}

impl Qp {
    /// Its number.
    pub fn qpn(&self) -> Qpn {
        self.0.info.qpn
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

    /// Its protection domain.
    pub fn pd(&self) -> &Pd {
        &self.0.pd
    }

    /// Its name for [`Context::verbs`].
    #[inline]
    pub fn handle(&self) -> QpHandle {
        self.0.info.handle
    }

    pub(crate) fn config(&self) -> &QpConfig {
        &self.0.config
    }

    /// One `ibv_modify_qp`, with exactly these attributes. A missing or surplus one, or a
    /// transition that does not exist, gives `EINVAL`, and the error names it.
    pub fn modify(&self, attr: &QpAttr) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { self.0.context.verbs().modify_qp(self.handle(), attr) }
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
    #[inline]
    pub fn post(&self, request: Wr<'_>) -> Result<()> {
        Ok(self.post_list(&[request])?)
    }

    /// Posts send requests, up to the first bad one. Those before it run.
    #[inline]
    pub fn post_list(&self, requests: &[Wr<'_>]) -> Result<(), PostError> {
        let foreign = self.check_destinations("post_send", requests).err();
        let ours = &requests[..foreign.as_ref().map_or(requests.len(), PostError::index)];
        // SAFETY: the handle is live, and so are the address handles, which are this context's.
        unsafe { self.0.context.verbs().post_send(self.handle(), ours) }?;
        foreign.map_or(Ok(()), Err)
    }

    /// Starts a batch, of which all is posted or nothing. The QP needs [`QpConfig::send_ops`].
    pub fn batch(&self) -> Batch<'_> {
        Batch { qp: self, requests: Vec::new() }
    }

    /// Posts one receive; `ENOMEM` if the queue is full, and `EINVAL` in RESET or with an SRQ.
    #[inline]
    pub fn post_recv(&self, request: Recv) -> Result<()> {
        Ok(self.post_recv_list(&[request])?)
    }

    /// Posts receives, up to the first bad one.
    #[inline]
    pub fn post_recv_list(&self, requests: &[Recv]) -> Result<(), PostError> {
        // SAFETY: the handle is live.
        unsafe { self.0.context.verbs().post_recv(self.handle(), requests) }
    }

    #[inline]
    fn check_destinations(&self, call: &'static str, requests: &[Wr<'_>]) -> Result<(), PostError> {
        for (index, request) in requests.iter().enumerate() {
            if let Some(to) = request.destination {
                let owned = self.0.context.check_owns(to.owner(), call, "address handle");
                owned.map_err(|error| PostError::new(index, error))?;
            }
        }
        Ok(())
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and this was its last holder.
        report_leak(unsafe { self.context.verbs().destroy_qp(self.info.handle) });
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
        self.qp.check_destinations("post_batch", &self.requests)?;
        // SAFETY: the handle is live, and so are the address handles, which are this context's.
        unsafe { self.qp.0.context.verbs().post_batch(self.qp.handle(), &self.requests) }
    }
}
