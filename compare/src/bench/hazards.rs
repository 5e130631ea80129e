//! Keeps clear of those hazards that depend on how a program has turned out.

use std::time::Duration;

use verbsim::raw::transition;
use verbsim::{Opcode, QpAttr, QpMask, QpState, Result, SendFlags};

use super::{Bench, Player};
use crate::hazard::Hazard;
use crate::program::{End, Request, Step};

impl Bench {
    /// Whether the step must be left out, in the state that its QP has turned out to be in.
    pub(super) fn is_hazardous(&self, step: &Step) -> bool {
        let avoids = |hazard: Hazard| self.features.avoids(hazard);
        match *step {
            Step::Send { end, .. } if self.player(end).state < QpState::RTS => {
                avoids(Hazard::EarlySend)
            }
            Step::Send { end, ref requests, .. } if self.player(end).awaited.is_some() => {
                let uses_slot =
                    |it: &Request| it.is_answered() || it.flags.contains(SendFlags::FENCE);
                (avoids(Hazard::RetriedFence) && requests.iter().any(uses_slot))
                    || (avoids(Hazard::RetriedBind) && requests[0].opcode == Opcode::BIND_MW)
            }
            Step::Modify { end, to: QpState::SQD, .. } if self.player(end).awaited.is_some() => {
                avoids(Hazard::RetriedDrain)
            }
            Step::Modify { end, mask, .. } if !mask.contains(QpMask::STATE) => {
                let Player { link, state, .. } = self.player(end);
                transition::check(link.transport, *state, *state, mask).is_err()
                    && avoids(Hazard::StatelessModify)
            }
            _ => false,
        }
    }

    /// Flushes what must not be there when a QP is reset.
    pub(super) fn prepare_reset(&mut self, end: End) -> Result<()> {
        let Player { state, awaited, .. } = *self.player(end);
        let may_be_busy = state == QpState::SQD || awaited.is_some();
        // On EFA the real backend flushes anyway, so the model's QP must be flushed too.
        if (self.features.is_efa() && state != QpState::RESET)
            || (self.features.avoids(Hazard::BusyReset) && may_be_busy)
        {
            self.flush(end)?;
        }
        if self.features.avoids(Hazard::Duplicates) && self.player(end.peer()).awaited.is_some() {
            self.flush(end.peer())?;
        }
        Ok(())
    }

    fn flush(&mut self, end: End) -> Result<()> {
        self.player(end).qp.modify(&QpAttr::new().with_state(QpState::ERR))?;
        self.wait(Duration::from_millis(20))?;
        self.take_completions(end.side)
    }
}
