//! The express way of raw frames that need no offload: as they leave a raw QP.

use verbsim_api::{Access, Opcode, QpState, QpType, SendFlags, Wr};

use super::Memory;
use crate::model::ethernet::{ETHERNET_HEADER, Frame, ToSwitch, offload};
use crate::model::qp::post::Buffer;
use crate::model::qp::{Burst, Engine, Qp};
use crate::model::{Core, Io, PortId, Work};

#[inline]
fn is_plain_frame(opcode: Opcode, flags: SendFlags) -> bool {
    opcode == Opcode::SEND && !flags.contains(SendFlags::IP_CSUM)
}

impl Engine<'_> {
    #[inline]
    fn is_express_raw(&self) -> bool {
        (self.qp.qp_type, self.qp.attr.state) == (QpType::RAW_PACKET, QpState::RTS)
            && self.io.allows_express()
    }

    /// The requests at the front of a list that a raw QP can queue as an RC QP would.
    pub(super) fn plain_frames<'a, 'r>(&self, requests: &'a [Wr<'r>]) -> &'a [Wr<'r>] {
        let is_plain = |request: &&Wr<'_>| is_plain_frame(request.opcode, request.flags);
        let is_open = self.is_express_raw() && self.qp.send_cq.is_some();
        &requests[..if is_open { requests.iter().take_while(is_plain).count() } else { 0 }]
    }

    /// Sends and ends requests from the front of the queue. Says whether it took any.
    #[inline]
    pub(in crate::model::qp) fn send_frames_express(&mut self, burst: &mut Burst) -> bool {
        let is_open = self.is_express_raw()
            && self.qp.lane.requester.started == 0
            && self.qp.attr.rate_limit == 0;
        if !is_open {
            return false;
        }
        let longest = self.port().longest_frame();
        let mut spares = std::mem::take(self.core.spare_frames());
        let (count, bytes) = send((self.qp, self.core, self.io), burst, longest, &mut spares);
        *self.core.spare_frames() = spares;
        let counters = &mut self.core.counters;
        counters.packets += count as u64;
        counters.payload_bytes += bytes as u64;
        if count > 0 {
            self.qp.lane.requester.started = count;
            // They take no PSN, so each is done once it has started.
            self.retire_done();
        }
        count > 0
    }
}

/// Says how many frames have left, and how many bytes.
fn send(
    (qp, core, io): (&Qp, &Core, &mut Io),
    burst: &mut Burst,
    longest: usize,
    spares: &mut Vec<Vec<u8>>,
) -> (usize, usize) {
    let (from, mut memory) =
        (PortId { nic: core.id, port: qp.attr.port }, Memory::new(core, qp.scope()));
    let context = qp.raw.as_ref().map(|raw| raw.context);
    let room = qp.send_cq.map_or(0, |cq| core.cqs[cq].quiet_room());
    let (mut count, mut total) = (0, 0);
    let fits = |len: usize| (ETHERNET_HEADER..=longest).contains(&len);
    for wqe in qp.lane.wqes.iter().take(room) {
        if !is_plain_frame(wqe.opcode, wqe.flags) || burst.is_full() {
            break;
        }
        let bytes = match &wqe.buffer {
            _ if let Some(sge) = wqe.only_entry().filter(|sge| fits(sge.len as usize)) => {
                let (key, range) = ((sge.lkey.0, Access::empty()), (sge.addr, sge.len));
                let Some(span) = memory.span(io, key, range) else { break };
                let mut bytes = spares.pop().unwrap_or_default();
                bytes.resize(offload::padded(span.len), 0);
                let Ok(()) = io.memory.read(span, &mut bytes[..span.len]) else { break };
                bytes
            }
            Buffer::Inline(inline) if fits(inline.len()) => {
                let mut bytes = spares.pop().unwrap_or_default();
                bytes.extend_from_slice(inline);
                bytes.resize(offload::padded(inline.len()), 0);
                bytes
            }
            _ => break,
        };
        burst.add(1, bytes.len() as u32);
        io.note_sent(wqe.watch);
        (count, total) = (count + 1, total + bytes.len());
        let work = (qp.qpn, Work { wr_id: wqe.wr_id, opcode: wqe.opcode, index: 0, refusal: None });
        io.frames.push_back(ToSwitch::Frame(Frame { from, context, work, bytes }));
    }
    (count, total)
}
