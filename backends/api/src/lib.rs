//! The contract between verbsim's safe handles and its backends.
//!
//! Three layers share the work. [`Verbs`] is the raw contract. The `verbsim` crate above it owns
//! lifetimes. The device below it, simulated or real, owns the verbs rules. So nothing here
//! validates: the types hold illegal and unknown values, and the device judges them.
//!
//! Constants have the names and values of `<infiniband/verbs.h>`, without the `IBV_` prefixes.
//!
//! Some types implement serde's traits, to cross between processes of one release. Their serialised
//! form is no stored format, and may change.

#[macro_use]
mod macros;

mod address;
pub mod cm;
mod completion;
mod device;
mod entries;
mod error;
mod event;
mod flow;
mod grh;
mod ids;
mod memory;
mod paging;
mod qp;
mod queue;
mod request;
mod rss;
mod suggest;
pub mod transition;
mod verbs;
mod wait;
mod window;
mod xrc;

pub use address::{AhAttr, Gid, GidEntry, GidType, GlobalRoute};
pub use completion::{Completion, Status, Success, WcFlags, WcOpcode};
pub use device::{AtomicCap, DeviceAttr, DeviceCaps, Limits, LinkLayer, Mtu, PortAttr, PortState};
pub use entries::{SgList, Sge};
pub use error::{Cause, Errno, Error, PostError, Result, invalid};
pub use event::{AsyncEvent, EventKind, Subject};
pub use flow::{
    CounterKind, EthMatch, FlowFlags, FlowKind, FlowRule, GreMatch, Ipv4Match, Ipv6Match, Masked,
    Match, PortMatch, VxlanMatch,
};
pub use grh::Grh;
pub use ids::{
    AhHandle, ChannelHandle, CountersHandle, CqHandle, DmHandle, FlowHandle, Lid, Lkey, MrHandle,
    MwHandle, PdHandle, Psn, QpHandle, Qpn, Rkey, SrqHandle, Srqn, TableHandle, Tag, TdHandle,
    WqHandle, XrcdHandle,
};
pub use memory::{Access, MrChange, MrInfo, MrInit, MrSource, RemoteAddr};
pub use paging::{Advice, AdviseFlags, OdpCaps, OdpOps, OdpSupport};
pub use qp::{
    AltPath, DcStreams, MigState, QpAttr, QpCaps, QpFlags, QpInfo, QpInit, QpMask, QpState, QpType,
    RateLimit,
};
pub use queue::{Arm, CqFields, CqInit, SrqAttr, SrqChange, SrqInit};
pub use request::{
    Destination, FlushLevel, Opcode, Operands, Payload, Placement, Recv, SendFlags, SendOps, Wr,
};
pub use rss::{
    HashFields, HashFunctions, RawPacketCaps, Rss, WqChange, WqFlags, WqInfo, WqInit, WqState,
};
#[doc(hidden)]
pub use suggest::nearest;
pub use verbs::{Device, Verbs};
pub use wait::{Source, WatchId, park_until_done};
pub use window::{Bind, WindowType};
pub use xrc::XrcdInit;
