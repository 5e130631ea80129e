//! What a poll takes of one QP's completions.

use verbsim_api::WcOpcode;

use super::{Entry, Release};

#[derive(Default)]
pub(in crate::model) struct Polled {
    pub entries: usize,
    /// How many of them belong to the QP.
    pub of_qp: u32,
    pub send_slots: u32,
    pub receive_slots: u32,
    /// Whether any has a slot of an SRQ or a work queue.
    pub has_shared: bool,
    pub succeeded_sends: usize,
    /// Whether any may tell of something that a peer has done.
    pub has_heard: bool,
}

impl Polled {
    /// Counts those at the front that name the same QP.
    #[inline]
    pub(super) fn front_of(entries: &[Entry]) -> Self {
        let (mut polled, qp) = (Self::default(), entries.first().and_then(Entry::qp));
        for entry in entries {
            let is_same = qp == Some(entry.completion.qpn());
            match entry.release {
                Release::Sends(count) if is_same => {
                    polled.send_slots += count as u32;
                    let opcode = entry.completion.succeeded_as();
                    polled.succeeded_sends += usize::from(opcode.is_some());
                    polled.has_heard |= opcode.is_none_or(is_fetch);
                    polled.of_qp += 1;
                }
                Release::Receive if is_same => polled.receive_slots += 1,
                shared if entry.qp() == qp => {
                    polled.has_shared = true;
                    polled.of_qp += u32::from(shared.is_of_qp());
                }
                _ => break,
            }
            polled.entries += 1;
        }
        polled.of_qp += polled.receive_slots;
        polled.has_heard |= polled.receive_slots > 0 || polled.has_shared;
        polled
    }
}

#[inline]
fn is_fetch(opcode: WcOpcode) -> bool {
    matches!(opcode, WcOpcode::RDMA_READ | WcOpcode::COMP_SWAP | WcOpcode::FETCH_ADD)
}
