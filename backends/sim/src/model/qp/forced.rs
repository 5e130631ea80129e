//! Requests that an injected fault makes fail, and the little else that faults ask of a device.

use std::time::Duration;

use verbsim_api::{Opcode, Psn, Status};

use super::Engine;
use super::execute::{Fault, Stop};
use super::transmit::Failure;
use crate::model::packet::Nak;
use crate::model::{Alarm, Nic, Origin, PortId, Why, Work, time};

/// What the faults have said of a send request. They are asked once, however often it is held up.
#[derive(Clone, Copy, Default)]
pub(super) enum Verdict {
    #[default]
    Unasked,
    Spared,
    /// It leaves, and its peer refuses it and fails too.
    Refused(Nak),
}

impl Verdict {
    pub fn refusal(self) -> Option<Nak> {
        if let Self::Refused(nak) = self { Some(nak) } else { None }
    }
}

impl Nic {
    /// How long the QP of an alarm waits for an ACK.
    pub fn ack_timeout_of(&self, alarm: Alarm) -> Duration {
        let timeout = self.qps.get(&alarm.qpn).and_then(|qp| time::ack_timeout(qp.attr.timeout));
        timeout.unwrap_or_default()
    }

    /// The request that has `psn`, if it has not ended.
    pub fn work_at(&self, Origin { qpn, lane, .. }: Origin, psn: Psn) -> Option<Work> {
        let lane = self.qps.get(&qpn)?.find_lane(lane)?;
        let mut started = lane.wqes.iter().take(lane.requester.started);
        let wqe = started.find(|wqe| psn.since(wqe.first_psn) < wqe.packets)?;
        let index = psn.since(wqe.first_psn);
        Some(Work { wr_id: wqe.wr_id, opcode: wqe.opcode, index, refusal: None })
    }

    pub fn count_crc_error(&mut self) {
        self.core.counters.crc_errors += 1;
    }
}

impl Engine<'_> {
    fn forced_status(&mut self, wr_id: u64, opcode: Option<Opcode>) -> Option<Status> {
        let at = PortId { nic: self.core.id, port: self.qp.attr.port };
        self.io.faults.fail_request((self.io.now, at), (self.qp.qpn, wr_id, opcode))
    }

    /// The lane's send request at `index` is about to start.
    #[inline]
    pub(super) fn admit_send(&mut self, index: usize) -> Result<(), Failure> {
        if self.io.faults.hit_requests { self.judge_send(index) } else { Ok(()) }
    }

    fn judge_send(&mut self, index: usize) -> Result<(), Failure> {
        let wqe = &self.qp.lane.wqes[index];
        if !matches!(wqe.verdict, Verdict::Unasked) {
            return Ok(());
        }
        let is_answered = self.is_reliable() && !wqe.is_local();
        self.qp.lane.wqes[index].verdict = match self.forced_status(wqe.wr_id, Some(wqe.opcode)) {
            None => Verdict::Spared,
            Some(Status::REM_INV_REQ_ERR) if is_answered => Verdict::Refused(Nak::InvalidRequest),
            Some(Status::REM_ACCESS_ERR) if is_answered => Verdict::Refused(Nak::RemoteAccess),
            Some(Status::REM_OP_ERR) if is_answered => Verdict::Refused(Nak::RemoteOperation),
            Some(status) => return Err((status, Why::Injected)),
        };
        Ok(())
    }

    /// The status with which the claimed receive must fail, now that its message is in it.
    #[inline]
    pub(super) fn forced_receive_status(&mut self) -> Option<Status> {
        if !self.io.faults.hit_requests {
            return None;
        }
        let wr_id = self.qp.lane.responder.receive.as_ref()?.request.wr_id;
        self.forced_status(wr_id, None)
    }

    /// The same, for a message whose sender may hear of it.
    #[inline]
    pub(super) fn admit_receive(&mut self) -> Result<(), Stop> {
        let status = self.forced_receive_status();
        status.map_or(Ok(()), |status| Err(Stop::Violation(Fault::Forced(status), Why::Injected)))
    }
}

/// How a responder refuses a request that is to end with this NAK.
pub(super) fn refuse_with(nak: Nak) -> Stop {
    let fault = match nak {
        Nak::RemoteAccess => Fault::RemoteKey,
        Nak::RemoteOperation => Fault::ReceiveKey,
        Nak::InvalidRequest | Nak::BadDestination => Fault::InvalidRequest,
    };
    Stop::Violation(fault, Why::Injected)
}

/// What the sender hears when a receive fails with `status`.
pub(super) fn nak_for(status: Status) -> Nak {
    match status {
        Status::LOC_LEN_ERR | Status::REM_INV_REQ_ERR => Nak::InvalidRequest,
        Status::LOC_ACCESS_ERR | Status::REM_ACCESS_ERR => Nak::RemoteAccess,
        _ => Nak::RemoteOperation,
    }
}
