//! What a queue pair is created from.

use std::fmt::Debug;
use std::sync::Arc;

use super::{Cq, Srq, Xrcd};
use crate::raw::QpInit;
use crate::{DcStreams, PortSelector, Psn, QpCaps, QpFlags, QpType, SendOps, Tag};

/// A queue pair to create.
#[derive(Clone, Debug)]
#[must_use]
pub struct QpConfig {
    pub(crate) init: QpInit,
    pub(crate) send_cq: Option<Cq>,
    pub(crate) recv_cq: Option<Cq>,
    pub(crate) srq: Option<Srq>,
    pub(crate) xrcd: Option<Xrcd>,
    /// The indirection table in `init.rss`, and the context that it belongs to.
    pub(crate) table: Option<(Tag, Arc<dyn Debug + Send + Sync>)>,
    pub(crate) selector: Option<PortSelector>,
    pub(crate) psn: Option<Psn>,
    pub(crate) qkey: u32,
}

impl QpConfig {
    /// A QP for 64 sends and 64 receives, with 2 entries or 32 inline bytes each. It needs a CQ.
    ///
    /// A DCI has no receives, and is made for batches of all that it can do. SRD is made for
    /// batches of sends.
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
        match qp_type {
            QpType::DCI => {
                (init.caps.max_recv_wr, init.caps.max_recv_sge) = (0, 0);
                init.send_ops = SendOps::of_transport(qp_type);
            }
            QpType::SRD => init.send_ops = SendOps::SEND | SendOps::SEND_WITH_IMM,
            _ => {}
        }
        Self {
            init,
            send_cq: None,
            recv_cq: None,
            srq: None,
            xrcd: None,
            table: None,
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

    /// Adds options.
    pub fn flags(mut self, flags: QpFlags) -> Self {
        self.init.flags |= flags;
        self
    }

    /// Raw only: the longest header that a TSO request may have.
    pub fn tso_header(mut self, bytes: u16) -> Self {
        self.init.max_tso_header = bytes;
        self
    }

    /// DCT only: the key that initiators must present.
    pub fn dc_key(mut self, key: u64) -> Self {
        self.init.dc_key = key;
        self
    }

    /// DCI only: gives it streams.
    pub fn streams(mut self, streams: DcStreams) -> Self {
        self.init.dc_streams = Some(streams);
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
