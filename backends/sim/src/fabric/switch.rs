//! The Ethernet switch, for raw frames.
#![allow(dead_code, unused_variables)]

use super::world::World;
use crate::model::raw_hooks::Frame;

/// `World::switch`.
#[derive(Default)]
pub(super) struct Switch {}

impl World {
    /// Called for each of `Io::frames`. See `World::loses_one` and `Network::count_drop`.
    pub(super) fn switch_frame(&mut self, frame: Frame) {}
}
