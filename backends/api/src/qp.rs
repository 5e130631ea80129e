//! Queue pairs: types, states and attributes.

use crate::{
    Access, AhAttr, CqHandle, Mtu, PdHandle, Psn, QpHandle, Qpn, Rss, SendOps, SrqHandle, Tag,
    XrcdHandle,
};

open_enum! {
    /// A QP's transport. The vendors' own are `IBV_QPT_DRIVER`, told apart by their second byte.
    QpType(u32) {
        RC = 2 => "Reliable connection: in order and acknowledged, with every operation.",
        UC = 3 => "Unreliable connection: sends and writes that may be lost.",
        UD = 4 => "Unreliable datagram: sends of one packet to any peer.",
        RAW_PACKET = 8 => "Whole Ethernet frames. It needs `CAP_NET_RAW`.",
        XRC_SEND = 9 => "The sending end of an XRC connection. Each request names an SRQ.",
        XRC_RECV = 10 => "The receiving end. It serves every SRQ of its XRC domain.",
        DCI = 0x1ff => "DC initiator: reliable, with a new target on any request.",
        DCT = 0x2ff => "DC target: serves every initiator that has its key, from an SRQ.",
        SRD = 0x3ff => "Scalable reliable datagram: acknowledged, to any peer, in any order.",
    }
}

impl QpType {
    /// Whether each of its send requests needs a [`Destination`](crate::Destination).
    pub const fn needs_destination(self) -> bool {
        matches!(self, Self::UD | Self::DCI | Self::SRD)
    }
}

flag_set! {
    /// Options for creating a QP. Those from bit 32 on are `mlx5dv_qp_create_flags`.
    QpFlags(u64) {
        BLOCK_SELF_MCAST_LB = 1 => "UD: it does not hear its own multicasts.",
        SCATTER_FCS = 8 => "Raw: it leaves the frame check sequence on each frame.",
        CVLAN_STRIPPING = 9 => "Raw: it takes the VLAN tag out of each frame.",
        TUNNEL_OFFLOADS = 32 => "Raw: hashes and checksums can reach inside a tunnel.",
        SELF_LOOPBACK_UNICAST = 33 => "Raw: it gets unicast frames that its own context sent.",
        SELF_LOOPBACK_MULTICAST = 34 => "Raw: it gets multicast frames that its own context sent.",
    }
}

/// A DC initiator's streams. Requests keep their order, and spread their errors, only within one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DcStreams {
    /// 2ⁿ streams run at once. Their ids may be higher than that.
    pub log_concurrent: u8,
    /// The QP fails once 2ⁿ streams are in error together.
    pub log_errored: u8,
}

/// How fast a raw packet QP sends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RateLimit {
    /// The rate in kbit/s; 0 for no limit.
    pub kbits: u32,
    /// The bytes that may leave back to back; 0 for the device's choice.
    pub max_burst: u32,
    /// The usual size of a frame; 0 for the device's choice.
    pub typical_frame: u16,
}

impl RateLimit {
    /// This many kbit/s.
    pub fn new(kbits: u32) -> Self {
        Self { kbits, ..Self::default() }
    }
}

open_enum! {
    /// A QP's state.
    QpState(u32) {
        RESET = 0 => "Empty. Nothing can be posted.",
        INIT = 1 => "Takes receives, and drops arriving packets.",
        RTR = 2 => "Ready to receive.",
        RTS = 3 => "Ready to send.",
        SQD = 4 => "Send queue drained: started requests finish, and later ones wait.",
        SQE = 5 => "Send queue error, on UC and UD: sends are flushed, and receives go on.",
        ERR = 6 => "Failed. Every request is flushed.",
    }
}

open_enum! {
    /// How far a QP is prepared to fail over to its alternate path.
    MigState(u32) {
        MIGRATED = 0 => "No alternate path is ready.",
        REARM = 1 => "An alternate path is loaded on this side.",
        ARMED = 2 => "Both sides are ready to fail over.",
    }
}

flag_set! {
    /// Which attributes a modify sets.
    QpMask(u32) {
        STATE = 0 => "[`QpAttr::state`]",
        CUR_STATE = 1 => "[`QpAttr::cur_state`]",
        EN_SQD_ASYNC_NOTIFY = 2 => "[`QpAttr::en_sqd_async_notify`]",
        ACCESS_FLAGS = 3 => "[`QpAttr::access`]",
        PKEY_INDEX = 4 => "[`QpAttr::pkey_index`]",
        PORT = 5 => "[`QpAttr::port`]",
        QKEY = 6 => "[`QpAttr::qkey`]",
        AV = 7 => "[`QpAttr::av`]",
        PATH_MTU = 8 => "[`QpAttr::path_mtu`]",
        TIMEOUT = 9 => "[`QpAttr::timeout`]",
        RETRY_CNT = 10 => "[`QpAttr::retry_cnt`]",
        RNR_RETRY = 11 => "[`QpAttr::rnr_retry`]",
        RQ_PSN = 12 => "[`QpAttr::rq_psn`]",
        MAX_QP_RD_ATOMIC = 13 => "[`QpAttr::max_rd_atomic`]",
        ALT_PATH = 14 => "[`QpAttr::alt_path`]",
        MIN_RNR_TIMER = 15 => "[`QpAttr::min_rnr_timer`]",
        SQ_PSN = 16 => "[`QpAttr::sq_psn`]",
        MAX_DEST_RD_ATOMIC = 17 => "[`QpAttr::max_dest_rd_atomic`]",
        PATH_MIG_STATE = 18 => "[`QpAttr::path_mig_state`]",
        CAP = 19 => "[`QpAttr::caps`]",
        DEST_QPN = 20 => "[`QpAttr::dest_qpn`]",
        RATE_LIMIT = 25 => "[`QpAttr::rate_limit`]",
    }
}

/// The sizes of a QP's queues. A device may give more than was asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct QpCaps {
    /// Send requests. A slot is free again once its own or a later completion is polled.
    pub max_send_wr: u32,
    /// Receive requests; unused with an SRQ.
    pub max_recv_wr: u32,
    /// Gather entries per send request.
    pub max_send_sge: u32,
    /// Scatter entries per receive request; unused with an SRQ.
    pub max_recv_sge: u32,
    /// Inline bytes per send request.
    pub max_inline_data: u32,
}

/// A queue pair to create.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct QpInit {
    /// Its transport.
    pub qp_type: QpType,
    /// Its protection domain, which every type but `XRC_RECV` needs.
    pub pd: Option<PdHandle>,
    /// `XRC_RECV` only: its domain.
    pub xrcd: Option<XrcdHandle>,
    /// Where send completions go.
    pub send_cq: Option<CqHandle>,
    /// Where receive completions go.
    pub recv_cq: Option<CqHandle>,
    /// The shared queue that replaces its own receive queue.
    pub srq: Option<SrqHandle>,
    /// The least sizes of its queues.
    pub caps: QpCaps,
    /// Whether every send completes, signalled or not.
    pub signal_all: bool,
    /// The operations that batches may hold. With none, the QP takes only lists.
    pub send_ops: SendOps,
    /// Options.
    pub flags: QpFlags,
    /// Raw only: the longest header of a TSO request.
    pub max_tso_header: u16,
    /// Raw only: makes it a hash QP, which has no queues and no states.
    pub rss: Option<Rss>,
    /// DCT only: the key that initiators must present.
    pub dc_key: u64,
    /// DCI only: its streams. Without them, any error fails the QP.
    pub dc_streams: Option<DcStreams>,
    /// Its name in events.
    pub tag: Tag,
}

/// A created queue pair.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct QpInfo {
    /// The backend's name for it.
    pub handle: QpHandle,
    /// Its number. A DCT has none before RTR.
    pub qpn: Qpn,
    /// The real sizes of its queues.
    pub caps: QpCaps,
}

impl QpInfo {
    /// Collects what creating a QP returns.
    pub fn new(handle: QpHandle, qpn: Qpn, caps: QpCaps) -> Self {
        Self { handle, qpn, caps }
    }
}

/// The path that a QP fails over to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct AltPath {
    /// Its address vector, which also names the local port.
    pub av: AhAttr,
    /// Its slot in the P_Key table.
    pub pkey_index: u16,
    /// Its ACK timeout.
    pub timeout: u8,
}

macro_rules! qp_attr {
    ($($(#[$meta:meta])* $field:ident: $type:ty, $setter:ident, $bit:ident;)*) => {
        /// A QP's attributes, and a mask of the ones that are set.
        ///
        /// Each `with_…` method sets a field and its bit. Nothing is checked until a device sees it.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
        #[non_exhaustive]
        pub struct QpAttr {
            /// The fields that a modify applies.
            pub mask: QpMask,
            /// Reported by a query: whether a QP in SQD still has started requests.
            pub sq_draining: bool,
            $($(#[$meta])* pub $field: $type,)*
        }

        impl QpAttr {
            $(
                #[doc = concat!("Sets [`", stringify!($field), "`](Self::", stringify!($field), ").")]
                #[must_use]
                pub fn $setter(mut self, $field: $type) -> Self {
                    self.$field = $field;
                    self.mask |= QpMask::$bit;
                    self
                }
            )*

            /// Takes over the fields that are set in `change`.
            pub fn merge(&mut self, change: &Self) {
                $(if change.mask.contains(QpMask::$bit) {
                    self.$field = change.$field;
                })*
                self.mask |= change.mask;
            }
        }
    };
}

qp_attr! {
    /// The state to move to. Without it, the QP stays where it is.
    state: QpState, with_state, STATE;
    /// The state that the caller takes the QP to be in.
    cur_state: QpState, with_cur_state, CUR_STATE;
    /// Whether a move to SQD raises `SQ_DRAINED` once started requests have finished.
    en_sqd_async_notify: bool, with_en_sqd_async_notify, EN_SQD_ASYNC_NOTIFY;
    /// The remote operations that this QP serves.
    access: Access, with_access, ACCESS_FLAGS;
    /// The slot of the port's P_Key table that names the partition.
    pkey_index: u16, with_pkey_index, PKEY_INDEX;
    /// The local port, counted from 1.
    port: u8, with_port, PORT;
    /// The key that datagrams must carry. One with bit 31 set needs `CAP_NET_RAW`.
    qkey: u32, with_qkey, QKEY;
    /// The path to the peer.
    av: AhAttr, with_av, AV;
    /// The payload of one packet. Both sides must agree.
    path_mtu: Mtu, with_path_mtu, PATH_MTU;
    /// Waits 4.096 µs × 2ⁿ for an ACK (14 is 67 ms); 0 waits for ever.
    timeout: u8, with_timeout, TIMEOUT;
    /// Retries after a timeout or a sequence error, up to 7.
    retry_cnt: u8, with_retry_cnt, RETRY_CNT;
    /// Retries after "receiver not ready"; 7 is endless.
    rnr_retry: u8, with_rnr_retry, RNR_RETRY;
    /// The PSN expected from the peer.
    rq_psn: Psn, with_rq_psn, RQ_PSN;
    /// Reads and atomics outstanding at once. Keep it within the peer's `max_dest_rd_atomic`.
    max_rd_atomic: u8, with_max_rd_atomic, MAX_QP_RD_ATOMIC;
    /// The path to fail over to.
    alt_path: AltPath, with_alt_path, ALT_PATH;
    /// How long the peer waits when this QP has no receive: 1 is 10 µs, 31 is 492 ms, 0 is 655 ms.
    min_rnr_timer: u8, with_min_rnr_timer, MIN_RNR_TIMER;
    /// The PSN of the next packet sent.
    sq_psn: Psn, with_sq_psn, SQ_PSN;
    /// Reads and atomics served at once; with 0, none are.
    max_dest_rd_atomic: u8, with_max_dest_rd_atomic, MAX_DEST_RD_ATOMIC;
    /// The state of path migration.
    path_mig_state: MigState, with_path_mig_state, PATH_MIG_STATE;
    /// The sizes of the queues.
    caps: QpCaps, with_caps, CAP;
    /// The peer's QP.
    dest_qpn: Qpn, with_dest_qpn, DEST_QPN;
    /// A cap on the sending rate, in kbit/s.
    rate_limit: u32, with_rate_limit, RATE_LIMIT;
}

impl QpAttr {
    /// No attribute set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Replaces the mask, and keeps the values.
    #[must_use]
    pub fn with_mask(self, mask: QpMask) -> Self {
        Self { mask, ..self }
    }

    /// The states that this modify is judged to go from and to, on a QP that is in `real`.
    pub fn transition_from(&self, real: QpState) -> (QpState, QpState) {
        let from = if self.mask.contains(QpMask::CUR_STATE) { self.cur_state } else { real };
        let to = if self.mask.contains(QpMask::STATE) { self.state } else { from };
        (from, to)
    }
}
