//! The names by which the rest of the model knows raw Ethernet.

pub(super) use super::ethernet::Ethernet;
pub(crate) use super::ethernet::{ToSwitch as Frame, Why};
