//! What a hub and its clients say to each other. A client asks, and the hub answers each request.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use verbsim_api::cm::{ChannelHandle, ConnParam, IdHandle, IdOption, JoinKind, PortSpace};
use verbsim_api::{Cause, Errno, Error, EventKind, QpState, Tag};
use verbsim_sim::record::Batch;
use verbsim_sim::remote::{Block, MemberId, News, Question};

use crate::Settings;
use crate::recording::Terms;
use crate::shared::RingPlace;
use crate::topology::Topology;

/// Each side's first message, in every release. The rest is spoken only between equal versions.
pub(crate) const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), " (protocol 2)");

/// Every answer is one of these.
pub(crate) type Reply<T> = Result<T, Failure>;

#[derive(Serialize, Deserialize)]
pub(crate) struct Failure(Errno, Cause);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error.errno(), error.cause().clone())
    }
}

impl From<Failure> for Error {
    fn from(Failure(errno, cause): Failure) -> Self {
        Self::new(errno, cause)
    }
}

/// A client's second message.
#[derive(Serialize, Deserialize)]
pub(crate) enum Role {
    /// A command, which keeps the fabric alive, and sets it up if it is the first. The files that
    /// its settings name follow, one in each message.
    Command(Option<Settings>),
    /// It gets the [`Topology`], and that is all.
    Visitor,
    /// It gets the [`Machine`](crate::machine::Machine) of this host, or the first, and the beacon.
    Machine(Option<String>),
    /// It gets the path of the directory with that host's files, which are then up to date.
    Files(Option<String>),
    /// It gets a [`Welcome`], with the fabric's memory. It runs on the host with this index.
    Member(usize),
    /// It gets a [`FabricStatus`](crate::FabricStatus) and a count, and then so many processes'.
    Status,
    /// It brings a fault, in its text form.
    Inject(String),
    /// It ends every fault.
    HealAll,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Welcome {
    pub id: MemberId,
    pub bell: u16,
    pub topology: Topology,
    pub uptime: Duration,
    pub recording: Option<Terms>,
}

/// What a member asks.
#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    Registry(Question),
    /// For a [`Way`] to the member that has this block, if another has.
    Reach(Block),
    /// It is done with one end of a ring.
    Release(RingPlace),
    /// For some of its [`Notice`]s.
    Notices,
    Cm(ManagerId, Box<CmCall>),
    /// For a [`Receipt`](crate::recording::Receipt), once this is written.
    Record(Batch),
}

/// One of a member's managers, and the device that it came from.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct ManagerId {
    pub number: u64,
    pub nic: u32,
}

/// One end of the ring from one member to another.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Way {
    /// Who is at the other end, and its bell.
    pub member: MemberId,
    pub bell: u16,
    pub ring: RingPlace,
}

/// What the hub keeps for a member until that asks.
#[derive(Serialize, Deserialize)]
pub(crate) enum Notice {
    /// Another member has begun to send to it.
    Linked(Way),
    Gone(MemberId),
    News(News),
    /// The watch with this number has fired.
    Woken(u64),
}

/// The methods of [`verbsim_api::cm::Manager`].
#[derive(Serialize, Deserialize)]
pub(crate) enum CmCall {
    Addresses(u8),
    CreateChannel,
    DestroyChannel(ChannelHandle),
    GetEvent(ChannelHandle),
    Watch(ChannelHandle, u64),
    Unwatch(u64),
    CreateId(ChannelHandle, PortSpace),
    DestroyId(IdHandle),
    QueryId(IdHandle),
    MigrateId(IdHandle, ChannelHandle),
    SetOption(IdHandle, IdOption),
    BindAddr(IdHandle, Address),
    ResolveAddr(IdHandle, Option<Address>, Address, Duration),
    ResolveRoute(IdHandle, Duration),
    Listen(IdHandle, u32),
    InitQpAttr(IdHandle, QpState),
    Connect(IdHandle, ConnParam),
    Accept(IdHandle, ConnParam),
    Reject(IdHandle, Vec<u8>),
    Establish(IdHandle),
    Notify(IdHandle, EventKind),
    Disconnect(IdHandle),
    JoinMulticast(IdHandle, IpAddr, JoinKind, Tag),
    LeaveMulticast(IdHandle, IpAddr),
    WriteEvent(IdHandle, verbsim_api::cm::EventKind, i32, Tag),
    /// The manager is dropped.
    Close,
}

/// A socket address with its IPv6 scope, which serde leaves out.
#[derive(Serialize, Deserialize)]
pub(crate) struct Address(SocketAddr, u32);

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        Self(address, if let SocketAddr::V6(v6) = address { v6.scope_id() } else { 0 })
    }
}

impl From<Address> for SocketAddr {
    fn from(Address(mut address, scope): Address) -> Self {
        if let Self::V6(v6) = &mut address {
            v6.set_scope_id(scope);
        }
        address
    }
}
