//! What must hold for one QP under any timing.

use std::collections::VecDeque;

use verbsim::{QpState, Status};

use crate::steps::{Action, Outcome};

/// The requests that have not completed, each with whether it must.
#[derive(Default)]
pub struct Ledger {
    sends: VecDeque<(u64, bool)>,
    receives: VecDeque<(u64, bool)>,
}

impl Ledger {
    pub fn record(&mut self, id: u64, action: Action, outcome: &Outcome) {
        let Ok(polled) = outcome else { return };
        match action {
            Action::Post { signaled, .. } => self.sends.push_back((id, signaled)),
            Action::PostRecv => self.receives.push_back((id, true)),
            Action::PollSend => {
                polled.iter().for_each(|&completion| settle(&mut self.sends, completion))
            }
            Action::PollRecv => {
                polled.iter().for_each(|&completion| settle(&mut self.receives, completion))
            }
            Action::Modify(QpState::RESET, _) | Action::Replace => *self = Self::default(),
            Action::Modify(..) => {}
        }
    }

    pub fn assert_settled(&self) {
        let owed: Vec<_> =
            self.sends.iter().chain(&self.receives).filter(|(_, signaled)| *signaled).collect();
        assert!(owed.is_empty(), "never completed: {owed:?}");
    }
}

fn settle(queue: &mut VecDeque<(u64, bool)>, (id, status): (u64, Status)) {
    while queue.pop_front_if(|&mut (earlier, signaled)| earlier < id && !signaled).is_some() {}
    let (next, signaled) =
        queue.pop_front().unwrap_or_else(|| panic!("{id} completed, with nothing outstanding"));
    assert_eq!(id, next, "completed twice or out of order");
    assert!(signaled || status != Status::SUCCESS, "{id} is unsignalled, and succeeded aloud");
}
