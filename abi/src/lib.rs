//! Stand-ins for libibverbs, librdmacm, libmlx5 and libefa. They only translate: the model owns the
//! verbs rules.
#![allow(unsafe_code)]

#[macro_use]
mod c;

mod absent;
mod cm;
mod convert;
#[macro_use]
mod discovery;
mod doorbell;
mod entry;
mod hooks;
mod report;
mod unacknowledged;
mod verbs;
