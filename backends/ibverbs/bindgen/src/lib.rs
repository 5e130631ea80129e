//! `rdma-sys` asks for bindgen 0.59, which panics on the names that a current clang gives to
//! anonymous types. A `[patch]` must keep the version, so this crate has it and forwards to a newer.

pub use current::*;
