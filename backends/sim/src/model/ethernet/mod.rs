//! Raw Ethernet.
#![allow(dead_code)]

mod cause;
mod hash;
mod headers;
mod offload;
mod pacer;
mod pattern;
mod steering;
#[cfg(test)]
mod tests;
