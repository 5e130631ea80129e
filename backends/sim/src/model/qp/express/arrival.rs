//! What the receiving stage takes: packets, or the parcels of a convoy.

use verbsim_api::RemoteAddr;

use super::convoy::Parcel;
use super::is_write;
use crate::model::memory::{Data, HostMemory, Span, Unmapped};
use crate::model::packet::{Body, Operation, Packet, Position, Request};

/// What a receiver needs of a whole message.
#[derive(Clone, Copy)]
pub(super) struct Message {
    pub len: u32,
    /// Where a write goes.
    pub target: Option<RemoteAddr>,
    pub imm: Option<u32>,
    pub solicited: bool,
}

impl Message {
    #[inline(always)]
    pub fn takes_a_receive(&self) -> bool {
        self.target.is_none() || self.imm.is_some()
    }
}

/// A packet, or a parcel of a convoy.
pub(super) trait Arrival {
    /// Whether it is a whole message with nothing more to it, and `index` places behind `lead`.
    fn follows(&self, lead: &Packet, index: u32) -> bool;

    /// For one that follows.
    fn message(&self) -> Message;

    fn copy_to(&self, target: Span, memory: &mut dyn HostMemory) -> Result<(), Unmapped>;
}

impl Arrival for Parcel {
    #[inline(always)]
    fn follows(&self, _: &Packet, _: u32) -> bool {
        true
    }

    #[inline(always)]
    fn message(&self) -> Message {
        Message {
            len: self.source.len as u32,
            target: (is_write(self.opcode) == Some(true)).then_some(self.remote),
            imm: self.opcode.has_imm().then_some(self.imm),
            solicited: self.solicited,
        }
    }

    #[inline(always)]
    fn copy_to(&self, target: Span, memory: &mut dyn HostMemory) -> Result<(), Unmapped> {
        memory.copy(self.source, target)
    }
}

impl Arrival for Packet {
    #[inline(always)]
    fn follows(&self, lead: &Packet, index: u32) -> bool {
        let Body::Request(request) = &self.body else { return false };
        let Request { position, ack_requested, terms, invalidate, work, .. } = request;
        let is_send_or_write = match request.operation {
            Operation::Send => true,
            Operation::Write(Some(to)) => to.len == self.data.len(),
            _ => false,
        };
        (is_send_or_write && *position == Position::ONLY && *ack_requested)
            && (terms.is_none() && invalidate.is_none() && work.refusal.is_none())
            && (self.origin, self.dest_qpn, self.psn)
                == (lead.origin, lead.dest_qpn, lead.psn.plus(index))
    }

    #[inline(always)]
    fn message(&self) -> Message {
        let mut message =
            Message { len: self.data.len(), target: None, imm: None, solicited: false };
        if let Body::Request(request) = &self.body {
            (message.imm, message.solicited) = (request.imm, request.solicited);
            if let Operation::Write(Some(to)) = request.operation {
                message.target = Some(to.start);
            }
        }
        message
    }

    #[inline(always)]
    fn copy_to(&self, target: Span, memory: &mut dyn HostMemory) -> Result<(), Unmapped> {
        match &self.data {
            Data::Gather(sources) if sources.len() == 1 => memory.copy(sources[0], target),
            data => data.place(&[target], memory),
        }
    }
}
