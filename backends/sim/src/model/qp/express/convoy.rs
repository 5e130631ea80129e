//! A run of small messages on its way, with the headers that they share kept once.

use std::collections::VecDeque;

use verbsim_api::{Opcode, RemoteAddr, Srqn};

use super::is_write;
use crate::model::memory::{Data, Span, Spans};
use crate::model::packet::{Body, Operation, Packet, Position, RemoteRange, Request, Work};

/// A whole send or write from pinned memory, without its headers.
#[derive(Clone, Copy)]
pub(super) struct Parcel {
    pub wr_id: u64,
    pub opcode: Opcode,
    pub solicited: bool,
    pub imm: u32,
    pub srqn: Srqn,
    pub remote: RemoteAddr,
    pub source: Span,
}

impl Parcel {
    #[inline(always)]
    pub fn contents(&self) -> (Body, Data) {
        let &Self { wr_id, opcode, solicited, imm, srqn, remote, source } = self;
        let range = RemoteRange { start: remote, len: source.len as u32 };
        let request = Request {
            operation: match is_write(opcode) {
                Some(true) => Operation::Write(Some(range)),
                _ => Operation::Send,
            },
            position: Position::ONLY,
            ack_requested: true,
            solicited,
            imm: opcode.has_imm().then_some(imm),
            invalidate: None,
            srqn,
            turn: None,
            terms: None,
            work: Work { wr_id, opcode, index: 0, refusal: None },
        };
        (Body::Request(request), Data::Gather(Spans::from_buf([source])))
    }
}

/// Packets of one QP with consecutive PSNs.
#[derive(Default)]
pub(crate) struct Convoy {
    /// The packet of the first parcel.
    pub(super) lead: Option<Packet>,
    pub(super) parcels: Vec<Parcel>,
}

impl Convoy {
    #[inline]
    pub fn len(&self) -> usize {
        self.parcels.len()
    }

    #[inline]
    pub fn lead(&self) -> Option<&Packet> {
        self.lead.as_ref()
    }

    /// Ends it. The messages behind the first `taken` go as packets, ahead of the others.
    #[inline]
    pub fn disband(&mut self, taken: usize, packets: &mut VecDeque<Packet>) {
        if let Some(lead) = &self.lead {
            for (index, parcel) in self.parcels.iter().enumerate().skip(taken).rev() {
                let (body, data) = parcel.contents();
                packets.push_front(Packet {
                    psn: lead.psn.plus(index as u32),
                    body,
                    data,
                    ..*lead
                });
            }
        }
        self.lead = None;
        self.parcels.clear();
    }
}
