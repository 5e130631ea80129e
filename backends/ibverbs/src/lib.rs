//! The [`Verbs`](verbsim_api::Verbs) trait on real devices, through libibverbs.
//!
//! This crate translates. The device owns the verbs rules, so a call is refused here only where
//! passing it on would be unsound. Lifetimes belong to the `verbsim` crate, which re-exports this
//! one as `verbsim::hw`.
#![allow(unsafe_code)]

mod cm;
mod context;
mod convert;
mod cq;
mod device;
mod direct;
mod domain;
mod event;
mod flow;
mod memory;
mod nic;
mod post;
mod provider;
mod qp;
mod reactor;
mod readable;
mod slots;
mod srq;
mod sys;
#[cfg(test)]
mod tests;
mod unfinished;
mod window;
mod wq;

pub use device::{Device, devices};
#[doc(hidden)]
pub use direct::{DirectCq, DirectQp};
