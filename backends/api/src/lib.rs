//! The contract between verbsim's safe handles and its backends.
//!
//! Three layers share the work. [`Verbs`] is the raw contract. The `verbsim` crate above it owns
//! lifetimes. The device below it, simulated or real, owns the verbs rules. So nothing here
//! validates: the types hold illegal and unknown values, and the device judges them.
//!
//! Constants have the names and values of `<infiniband/verbs.h>`, without the `IBV_` prefixes.

#[macro_use]
mod macros;

mod address;
mod completion;
mod device;
mod error;
mod event;
mod grh;
mod ids;
mod memory;
mod qp;
mod queue;
mod request;
pub mod transition;
mod verbs;
mod wait;

pub use address::{AhAttr, Gid, GidEntry, GidType, GlobalRoute};
pub use completion::{Completion, Status, Success, WcFlags, WcOpcode};
pub use device::{AtomicCap, DeviceAttr, DeviceCaps, Limits, LinkLayer, Mtu, PortAttr, PortState};
pub use error::{Cause, Errno, Error, PostError, Result};
pub use event::{AsyncEvent, EventKind, Subject};
pub use grh::Grh;
pub use ids::{
    AhHandle, ChannelHandle, CqHandle, Lid, Lkey, MrHandle, PdHandle, Psn, QpHandle, Qpn, Rkey,
    SrqHandle, Tag,
};
pub use memory::{Access, MrChange, MrInfo, MrInit, RemoteAddr, SgList, Sge};
pub use qp::{AltPath, MigState, QpAttr, QpCaps, QpInfo, QpInit, QpMask, QpState, QpType};
pub use queue::{Arm, CqInit, SrqAttr, SrqChange, SrqInit};
pub use request::{Destination, Opcode, Payload, Recv, SendFlags, SendOps, Wr};
pub use verbs::{Device, Verbs};
pub use wait::{Source, WatchId, park_until_done};
