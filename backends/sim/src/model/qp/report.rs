//! What each QP is waiting for, in words, for a wait that has failed.

use verbsim_api::{QpState, SendFlags};

use super::Qp;
use super::lane::Lane;
use super::transmit::Pause;
use crate::model::{Core, Nic};

impl Nic {
    /// For each QP, in the order of their numbers: whether it has no send pending, and a line.
    pub fn describe_qps(&self) -> Vec<(bool, String)> {
        let mut qps: Vec<&Qp> = self.qps.values().map(Box::as_ref).collect();
        qps.sort_by_key(|qp| qp.qpn);
        qps.into_iter().map(|qp| (qp.busy_lane().is_none(), qp.describe(&self.core))).collect()
    }
}

impl Qp {
    fn busy_lane(&self) -> Option<&Lane> {
        self.all_lanes().filter(|lane| !lane.wqes.is_empty()).min_by_key(|lane| lane.id)
    }

    fn describe(&self, core: &Core) -> String {
        let queue = self.recv_queue(core);
        let claimed = self.all_lanes().filter(|lane| lane.responder.receive.is_some()).count();
        let receives = queue.waiting.len() + claimed;
        let mut line = format!(
            "{} QP {} in {}: {}; receives posted: {receives}",
            self.qp_type,
            self.qpn,
            self.attr.state,
            self.describe_sends()
        );
        if self.unpolled > 0 {
            line += &format!("; completions not polled: {}", self.unpolled);
        }
        if let Some(cause) = &self.flush_cause {
            line += &format!("; requests are {cause}");
        }
        line
    }

    fn describe_sends(&self) -> String {
        let Some((lane, oldest)) = self.busy_lane().map(|lane| (lane, &lane.wqes[0])) else {
            return match self.slots.occupied {
                1.. if self.unpolled == 0 => "its last send ended unsignalled, with no completion",
                _ => "no send is pending",
            }
            .to_owned();
        };
        let (requester, peer) =
            (&lane.requester, lane.peer.map(|peer| peer.qpn).unwrap_or_default());
        let waits_for = if let Some(pause) = requester.pause {
            match pause {
                Pause::PeerHasNoReceive => format!("QP {peer} to post a receive"),
                Pause::PeerIsPaging => format!("QP {peer} to fault pages in"),
                Pause::Paging => "its pages".to_owned(),
            }
        } else if requester.started > 0 {
            let endless = if self.attr.timeout == 0 { " for ever (timeout is 0)" } else { "" };
            let dropped = requester.dropped.as_ref().map(|why| format!(" ({why})"));
            format!("an answer from QP {peer}{endless}{}", dropped.unwrap_or_default())
        } else if self.attr.state == QpState::SQD {
            "the QP to return to RTS".to_owned()
        } else {
            "the device to start it".to_owned()
        };
        let unsignaled =
            if oldest.flags.contains(SendFlags::SIGNALED) { "" } else { "unsignalled " };
        format!("{unsignaled}{} wr_id {} waits for {waits_for}", oldest.opcode, oldest.wr_id)
    }
}
