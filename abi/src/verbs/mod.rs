//! libibverbs.

pub mod context;
pub mod device;
pub mod object;
pub mod port;
pub mod query;
mod table;
