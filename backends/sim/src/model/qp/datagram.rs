//! The UD responder.

use verbsim_api::{Grh, Status, Success, WcFlags, WcOpcode};

use super::Engine;
use crate::model::Why;
use crate::model::memory::place_bytes;
use crate::model::packet::{Link, Operation, Packet, Request};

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
        let held = self.qp.attr.qkey;
        if sent != held {
            self.port().bad_qkeys = self.port().bad_qkeys.saturating_add(1);
            return Err(Why::WrongQkey { sent, held });
        }
        let queue = self.qp.recv_queue(self.core);
        let next = queue.waiting.front().ok_or(Why::NoReceive { qpn: self.qp.qpn })?;
        let (wr_id, room, len) = (next.wr_id, next.sges.total_len(), packet.data.len());
        if room < (GRH_LEN + len).into() {
            let why = Why::DatagramTooBig { wr_id, room, len };
            if !self.core.profile.quirks.long_datagram_fails_receive {
                return Err(why);
            }
            self.claim_receive();
            self.fail_receive(Status::LOC_LEN_ERR, why);
            return Ok(());
        }
        self.claim_receive();
        if let Err(why) = self.place_datagram(packet, request) {
            self.fail_receive(Status::LOC_PROT_ERR, why);
            return Ok(());
        }
        let mut success = Success::new(WcOpcode::RECV, GRH_LEN + len);
        success.flags.set(WcFlags::GRH, packet.route.grh.is_some());
        success.src_qp = src_qpn;
        success.sl = packet.route.sl;
        if let Link::Infiniband { slid, .. } = packet.route.link {
            success.slid = slid;
        }
        self.complete_receive(request, success);
        Ok(())
    }

    fn place_datagram(&mut self, packet: &Packet, request: &Request) -> Result<(), Why> {
        const BTH_DETH_ICRC: u32 = 12 + 8 + 4;
        let len = packet.data.len();
        let (head, body) = (self.receive_memory(0, GRH_LEN)?, self.receive_memory(GRH_LEN, len)?);
        let mut header = [UNDEFINED; Grh::LEN];
        if let Some(grh) = packet.route.grh {
            let imm_len = if request.imm.is_some() { 4 } else { 0 };
            grh.write((BTH_DETH_ICRC + imm_len + len.next_multiple_of(4)) as u16, &mut header);
        }
        // The payload goes first: in loopback it may still lie where the header is to go.
        packet.data.place(&body, &mut *self.io.memory)?;
        Ok(place_bytes(&header, &head, &mut *self.io.memory)?)
    }
}
