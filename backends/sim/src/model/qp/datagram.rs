//! The UD responder.

use verbsim_api::{Cause, Grh, Status, Success, WcFlags, WcOpcode};

use super::Engine;
use super::local::Denied;
use crate::model::Why;
use crate::model::memory::place_bytes;
use crate::model::packet::{Operation, Packet, Request};

/// Fills the header bytes that a device leaves undefined, so that nobody comes to rely on them.
const UNDEFINED: u8 = 0xa5;
const GRH_LEN: u32 = Grh::LEN as u32;

impl Engine<'_> {
    pub(super) fn receive_datagram(
        &mut self,
        packet: &Packet,
        request: &Request,
    ) -> Result<(), Why> {
        let Operation::Datagram { qkey: sent, src_qpn } = request.operation else {
            return Err(Why::BadSequence);
        };
        self.check_qkey(sent)?;
        let (wr_id, room) = self.next_receive().ok_or(Why::NoReceive { qpn: self.qp.qpn })?;
        let (len, quirks) = (packet.data.len(), self.core.profile.quirks);
        if room < (GRH_LEN + len).into() {
            let why = Why::DatagramTooBig { wr_id, room, len };
            if quirks.long_datagram_spends_shared_receive && self.qp.srq.is_some() {
                self.claim_receive();
                let failure = (Status::REM_INV_REQ_ERR, Some(Cause::new(why)));
                self.end_receive(Err(failure), request.solicited);
                return Ok(());
            } else if !quirks.long_datagram_fails_receive {
                return Err(why);
            }
            self.claim_receive();
            self.fail_receive(Status::LOC_LEN_ERR, why);
            return Ok(());
        }
        self.claim_receive();
        match self.place_datagram(packet, request) {
            Ok(()) => {}
            Err(Denied::Until(_)) => return Err(Why::Paging),
            Err(Denied::Refused(why)) => {
                self.fail_receive(quirks.receive_bad_key, why);
                return Ok(());
            }
        }
        if let Some(status) = self.forced_receive_status() {
            self.fail_receive(status, Why::Injected);
            return Ok(());
        }
        let mut success = Success::new(WcOpcode::RECV, GRH_LEN + len);
        success.flags.set(WcFlags::GRH, packet.route.grh.is_some() && quirks.reports_grh);
        success.src_qp = src_qpn;
        self.describe_sender(&packet.route, &mut success);
        self.complete_receive(request, success);
        Ok(())
    }

    fn place_datagram(&mut self, packet: &Packet, request: &Request) -> Result<(), Denied> {
        const BTH_DETH_ICRC: u32 = 12 + 8 + 4;
        let len = packet.data.len();
        let (head, body) = (self.receive_memory(0, GRH_LEN)?, self.receive_memory(GRH_LEN, len)?);
        let mut header = [UNDEFINED; Grh::LEN];
        if let Some(grh) = packet.route.grh.filter(|_| self.core.profile.quirks.reports_grh) {
            let imm_len = if request.imm.is_some() { 4 } else { 0 };
            grh.write((BTH_DETH_ICRC + imm_len + len.next_multiple_of(4)) as u16, &mut header);
        }
        // The payload goes first: in loopback it may still lie where the header is to go.
        packet.data.place(&body, &mut *self.io.memory)?;
        Ok(place_bytes(&header, &head, &mut *self.io.memory)?)
    }
}
