//! The way of raw frames, and of rdma_cm's messages, over links that have faults.

use std::time::Duration;

use super::fate::{Crossing, Fate, Loss};
use super::late::Cargo;
use crate::fabric::world::World;
use crate::fault::active::{Subject, Turn};
use crate::model::cm::{DELAY, Message};
use crate::model::ethernet::{self, Frame, Headers};
use crate::model::{PortId, Timer, Why, Work};

/// A management datagram with its headers, on RoCE v2.
const MESSAGE_LEN: u32 = 326;

impl World {
    /// Whether a frame reaches `to` now. If it is late, it is kept.
    pub fn frame_crosses(
        &mut self,
        to: PortId,
        frame: &Frame,
        headers: &Headers,
    ) -> Result<bool, ethernet::Why> {
        let (qpn, Work { wr_id, opcode, index, .. }) = frame.work;
        let crossing = Crossing {
            from: frame.from,
            to,
            subject: Subject { qpn: Some(qpn), wr_id: Some(wr_id), opcode: Some(opcode) },
            number: Some(index + 1),
            is_reply: false,
            cm: None,
            // A QP sends no frame twice, so counting them names them.
            content: 0,
            turn: Turn::Unknown,
            len: &|| frame.wire_len(),
            words: &|_| format!("frame {} of {opcode} wr_id {wr_id}, QP {qpn}", index + 1),
        };
        let Fate { loss, lateness, backlog } = self.fate_of(&crossing);
        self.note_backlog((frame.from.nic, qpn, Timer::Doorbell), backlog);
        let outcome = match loss {
            Some(loss) => Err(loss.into()),
            None if self.is_on_time(crossing.flow(), lateness) => return Ok(true),
            None => {
                let cargo = Cargo::Frame(frame.clone(), to);
                self.keep_on_wire((crossing.flow(), lateness), Duration::ZERO, cargo)
            }
        };
        outcome.map(|()| false).map_err(|why| {
            let frame = Box::new(*headers);
            if matches!(why, Why::Corrupted) {
                self.count_crc_error(to);
                return ethernet::Why::Corrupted { frame };
            }
            ethernet::Why::Lost { why: Box::new(why), frame }
        })
    }

    /// Whether a message goes its usual way to `to`. If it is late, it is kept.
    pub fn message_crosses(&mut self, to: PortId, message: &Message) -> Result<bool, Why> {
        let crossing = Crossing {
            from: message.port,
            to,
            subject: Subject::default(),
            number: None,
            is_reply: false,
            cm: Some(message.kind()),
            content: message.content(),
            turn: Turn::Unknown,
            len: &|| MESSAGE_LEN,
            words: &|_| format!("rdma_cm's {}", message.kind()),
        };
        let Fate { loss, lateness, .. } = self.fate_of(&crossing);
        if matches!(loss, Some(Loss::Corrupted)) {
            self.count_crc_error(to);
        }
        match loss {
            Some(loss) => Err(loss.into()),
            None if self.is_on_time(crossing.flow(), lateness) => Ok(true),
            None => {
                let cargo = Cargo::Message(message.clone());
                self.keep_on_wire((crossing.flow(), lateness), DELAY, cargo).map(|()| false)
            }
        }
    }
}
