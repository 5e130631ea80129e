//! librdmacm. Like the real one it stands on libibverbs' C functions, and on a kernel: the fabric's
//! [`Manager`](verbsim_api::cm::Manager).
//!
//! A call that can block for an event is `extern "C-unwind"`, and goes through [`synchronous`].

mod address;
mod addrinfo;
pub mod c;
mod channel;
mod connect;
mod endpoint;
mod event;
mod host;
mod id;
mod libibverbs;
mod multicast;
mod options;
mod queues;
mod route;
mod synchronous;
