//! What two QPs do, a whole request at a time. It knows no packets, timers or attribute tables.

use std::collections::VecDeque;

use verbsim::{Errno, QpState as State, QpType, Status};

use crate::steps::{Action, DEPTH, Mask, Outcome, Step, Work};

/// How to connect a QP so that the two are in step, if they can be.
#[derive(Clone, Copy)]
pub struct Wiring {
    pub aims_at_peer: bool,
    pub sq_psn: u32,
    pub rq_psn: u32,
}

#[derive(Default)]
struct Side {
    state: State,
    /// From RTR on: whether it is connected to the QP that the other side has now.
    aims_at_peer: Option<bool>,
    /// Id, work and whether it is signalled, for sends that have not run.
    waiting: VecDeque<(u64, Work, bool)>,
    /// The ids of the sends that hold a slot.
    send_slots: Vec<u64>,
    receives: VecDeque<u64>,
    send_cq: Vec<(u64, Status)>,
    recv_cq: Vec<(u64, Status)>,
}

pub struct Oracle {
    transport: QpType,
    sides: [Side; 2],
    /// How many of each side's requests the other has taken: on RC, the next PSN.
    taken: [u32; 2],
}

impl Oracle {
    pub fn new(transport: QpType) -> Self {
        Self { transport, sides: Default::default(), taken: [0; 2] }
    }

    pub fn states(&self) -> [State; 2] {
        [self.sides[0].state, self.sides[1].state]
    }

    /// A QP is not connected to a peer that points elsewhere, so no connection is half open.
    pub fn wiring(&self, side: usize) -> Wiring {
        let aims_at_peer = self.sides[1 - side].aims_at_peer != Some(false);
        Wiring { aims_at_peer, sq_psn: self.taken[side], rq_psn: self.taken[1 - side] }
    }

    pub fn apply(&mut self, id: u64, &Step { side, action }: &Step) -> Outcome {
        let this = &mut self.sides[side];
        match action {
            Action::Modify(to, mask) => self.modify(side, to, mask)?,
            Action::Post { .. } if this.state < State::RTS => return Err(Errno::EINVAL),
            Action::Post { .. } if this.send_slots.len() == DEPTH => return Err(Errno::ENOMEM),
            Action::Post { work, signaled } => {
                this.send_slots.push(id);
                this.waiting.push_back((id, work, signaled));
            }
            Action::PostRecv if this.state == State::RESET => return Err(Errno::EINVAL),
            Action::PostRecv if this.receives.len() + this.recv_cq.len() == DEPTH => {
                return Err(Errno::ENOMEM);
            }
            Action::PostRecv => this.receives.push_back(id),
            Action::PollSend => {
                let polled = std::mem::take(&mut this.send_cq);
                this.send_slots.retain(|&id| polled.last().is_none_or(|&(last, _)| id > last));
                return Ok(polled);
            }
            Action::PollRecv => return Ok(std::mem::take(&mut this.recv_cq)),
            Action::Replace => {
                *this = Side::default();
                self.sides[1 - side].aims_at_peer =
                    self.sides[1 - side].aims_at_peer.map(|_| false);
            }
        }
        self.run(side);
        self.sides.iter_mut().for_each(Side::flush);
        Ok(Vec::new())
    }

    fn modify(&mut self, side: usize, to: State, mask: Mask) -> Result<(), Errno> {
        let aims_at_peer = self.wiring(side).aims_at_peer;
        let this = &mut self.sides[side];
        let goes_up = matches!(
            (this.state, to),
            (State::RESET, State::INIT) | (State::INIT, State::RTR) | (State::RTR, State::RTS)
        );
        let is_legal = match to {
            State::RESET => true,
            State::ERR => this.state != State::RESET,
            State::INIT => this.state <= State::INIT,
            State::RTS => goes_up || matches!(this.state, State::RTS | State::SQD | State::SQE),
            State::SQD => matches!(this.state, State::RTS | State::SQD),
            _ => goes_up,
        };
        let needs_attributes = goes_up && (self.transport, to) != (QpType::UD, State::RTR);
        if !is_legal || mask == Mask::Long || (mask == Mask::Short && needs_attributes) {
            return Err(Errno::EINVAL);
        }
        match to {
            State::RESET => *this = Side::default(),
            State::RTR => this.aims_at_peer = Some(aims_at_peer),
            _ => {}
        }
        this.state = to;
        Ok(())
    }

    fn run(&mut self, side: usize) {
        while self.sides[side].state == State::RTS
            && let Some((id, work, signaled)) = self.sides[side].waiting.pop_front()
        {
            let status = self.execute(side, work);
            let this = &mut self.sides[side];
            if signaled || status != Status::SUCCESS {
                this.send_cq.push((id, status));
            }
            if status != Status::SUCCESS {
                this.state = if self.transport == QpType::RC { State::ERR } else { State::SQE };
            }
        }
    }

    fn execute(&mut self, side: usize, work: Work) -> Status {
        match (self.transport, work) {
            (QpType::UC | QpType::UD, Work::Read)
            | (QpType::UD, Work::Write | Work::WriteWithBadRkey) => {
                return Status::LOC_QP_OP_ERR;
            }
            (_, Work::SendWithBadLkey) => return Status::LOC_PROT_ERR,
            _ => {}
        }
        let is_aimed = self.transport == QpType::UD || self.sides[side].aims_at_peer == Some(true);
        let (is_reliable, peer) = (self.transport == QpType::RC, &mut self.sides[1 - side]);
        let status = if !is_aimed || matches!(peer.state, State::RESET | State::INIT | State::ERR) {
            Status::RETRY_EXC_ERR
        } else if work == Work::WriteWithBadRkey {
            Status::REM_ACCESS_ERR
        } else if work == Work::Send && peer.receives.is_empty() {
            Status::RNR_RETRY_EXC_ERR
        } else {
            peer.recv_cq.extend(
                peer.receives.pop_front_if(|_| work == Work::Send).map(|id| (id, Status::SUCCESS)),
            );
            self.taken[side] += 1;
            Status::SUCCESS
        };
        if is_reliable && status == Status::REM_ACCESS_ERR {
            peer.state = State::ERR;
        }
        if is_reliable { status } else { Status::SUCCESS }
    }
}

impl Side {
    fn flush(&mut self) {
        if matches!(self.state, State::SQE | State::ERR) {
            self.send_cq.extend(self.waiting.drain(..).map(|(id, ..)| (id, Status::WR_FLUSH_ERR)));
        }
        if self.state == State::ERR {
            self.recv_cq.extend(self.receives.drain(..).map(|id| (id, Status::WR_FLUSH_ERR)));
        }
    }
}
