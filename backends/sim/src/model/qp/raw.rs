//! Raw packet QPs.
#![allow(dead_code, unused_variables)]

use verbsim_api::{QpAttr, QpInit, Result, Wr};

use super::Engine;
use crate::model::Core;
use crate::model::cause::Refusal;

/// `Qp::raw`.
pub(in crate::model) struct RawQp {}

impl Core {
    /// The last step of creating a raw QP that can fail. Its PD, CQs and sizes have been checked; a
    /// hash QP's CQs have not, and it gets none.
    pub(super) fn adopt_raw_qp(&mut self, init: &QpInit) -> Result<Box<RawQp>> {
        Err(Refusal::Unsupported { what: "raw Ethernet" }.into())
    }
}

impl Engine<'_> {
    /// The first step of destroying a raw QP, and the only one that can fail.
    pub(super) fn release_raw_qp(&mut self) -> Result<()> {
        Ok(())
    }

    /// Runs before the transition table is asked.
    pub(super) fn check_raw_modify(&self, change: &QpAttr) -> Result<()> {
        Ok(())
    }

    /// Runs once a modify has been applied.
    pub(super) fn note_raw_modify(&mut self, change: &QpAttr) {}

    /// The post-time checks that only raw QPs have.
    pub(super) fn check_raw_request(&self, request: &Wr<'_>) -> Result<()> {
        Ok(())
    }

    /// The doorbell, outside SQE and ERR. See `complete_oldest`, `fail_oldest` and `start_timer`.
    pub(super) fn transmit_frames(&mut self) {}
}
