//! What the calls of rdma_cm take and give.

use std::net::SocketAddr;

use crate::{Gid, Lid, Mtu, Qpn};

/// A manager's name for an event channel.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub struct ChannelHandle(pub u64);

/// A manager's name for an id. Events name their id by it.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub struct IdHandle(pub u64);

open_enum! {
    /// A set of port numbers, and the kind of QP that goes with it. No socket shares these ports.
    PortSpace(u32) {
        IPOIB = 0x2 => "UD QPs that talk to IPoIB.",
        TCP = 0x106 => "Connections between RC QPs.",
        UDP = 0x111 => "Looking up a peer's UD QP, and multicast.",
        IB = 0x13f => "InfiniBand's own service ids.",
    }
}

impl PortSpace {
    /// Whether its ids have UD QPs.
    pub const fn is_datagram(self) -> bool {
        matches!(self, Self::UDP | Self::IPOIB)
    }
}

open_enum! {
    /// How an id takes part in a multicast group.
    JoinKind(u32) {
        FULL_MEMBER = 0 => "It sends and receives.",
        SEND_ONLY = 1 => "It only sends, and its QP is not attached.",
    }
}

/// An option of an id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum IdOption {
    /// On RoCE, the traffic class of both directions. Set it before the route is resolved.
    Tos(u8),
    /// Lets ids that all have it share an address and port, unless one of them listens.
    ReuseAddr(bool),
    /// Keeps a wildcard to its own address family. By default only IPv4's is kept so.
    AfOnly(bool),
    /// The [`timeout`](crate::QpAttr::timeout) of this side's RC QP.
    AckTimeout(u8),
}

/// An id's addresses and device, as far as it has them.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct IdInfo {
    /// Its port space.
    pub space: PortSpace,
    /// Its own address and port.
    pub local: Option<SocketAddr>,
    /// Its peer's.
    pub peer: Option<SocketAddr>,
    /// Its device. An id that is bound to a wildcard has none.
    pub device: Option<Binding>,
    #[doc(hidden)]
    pub path: PathRecord,
}

/// An id's path as librdmacm shows it, with zeros for what is not known yet. Only the simulator
/// fills it in.
///
/// Not a stable interface: any release may change it.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct PathRecord {
    pub sgid: Gid,
    pub dgid: Gid,
    pub slid: Lid,
    pub dlid: Lid,
    pub pkey: u16,
    pub flow_label: u32,
    pub hop_limit: u8,
    pub traffic_class: u8,
    /// Zero until the id has a route.
    pub mtu: Mtu,
    /// A timer code.
    pub packet_lifetime: u8,
}

/// The device and port that an id is bound to.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Binding {
    /// The device's name.
    pub name: String,
    /// Its [`node_guid`](crate::DeviceAttr::node_guid).
    pub node_guid: u64,
    /// The port's number.
    pub port: u8,
    /// The most [`ConnParam::responder_resources`] that it allows.
    pub max_responder_resources: u8,
    /// The most [`ConnParam::initiator_depth`] that it allows.
    pub max_initiator_depth: u8,
}

macro_rules! conn_param {
    ($($(#[$meta:meta])* $field:ident: $type:ty = $default:expr, $setter:ident;)*) => {
        /// What one side of a connection tells the other.
        ///
        /// In an event the two depths are swapped, so that they are what the reader should use.
        #[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
        #[non_exhaustive]
        pub struct ConnParam {
            /// Up to 56 bytes in a request and 196 in an accept; 180 and 136 in the UDP space.
            /// Events give the full size, padded with zeros.
            pub private_data: Vec<u8>,
            $($(#[$meta])* pub $field: $type,)*
        }

        impl ConnParam {
            /// No private data, the largest depths, and 7 retries of both kinds.
            pub fn new() -> Self {
                Self { private_data: Vec::new(), $($field: $default,)* }
            }

            /// All zeros, as in an event that carries nothing.
            pub fn zeroed() -> Self {
                Self { private_data: Vec::new(), $($field: Default::default(),)* }
            }

            $(
                #[doc = concat!("Sets [`", stringify!($field), "`](Self::", stringify!($field), ").")]
                #[must_use]
                pub fn $setter(self, $field: $type) -> Self {
                    Self { $field, ..self }
                }
            )*
        }
    };
}

conn_param! {
    /// How many reads and atomics this side serves at once; with 0, its QP allows none.
    responder_resources: u8 = Self::MAX_DEPTH, with_responder_resources;
    /// How many reads and atomics this side has outstanding at once.
    initiator_depth: u8 = Self::MAX_DEPTH, with_initiator_depth;
    /// Whether this side has end-to-end flow control. It is only passed on.
    flow_control: bool = false, with_flow_control;
    /// Retries after a timeout, for both sides; an accept ignores it. More than 7 counts as 7.
    retry_count: u8 = 7, with_retry_count;
    /// The **peer's** retries when this side has no receive. 7 or more is endless.
    rnr_retry_count: u8 = 7, with_rnr_retry_count;
    /// Whether the QP has an SRQ. An id that has a QP fills this in.
    srq: bool = false, with_srq;
    /// The QP's number. An id that has a QP fills this in.
    qpn: Qpn = Qpn(0), with_qpn;
}

impl ConnParam {
    /// As a depth: the device's limit, and in an accept no more than the request's.
    pub const MAX_DEPTH: u8 = u8::MAX;

    /// Sets [`private_data`](Self::private_data).
    #[must_use]
    pub fn with_private_data(self, private_data: &[u8]) -> Self {
        Self { private_data: private_data.to_vec(), ..self }
    }
}

impl Default for ConnParam {
    fn default() -> Self {
        Self::new()
    }
}
