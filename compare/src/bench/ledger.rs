//! The bytes that the rules leave undefined.
//!
//! Only memory that a request is entitled to write can be undefined. A byte that changes through a
//! bad key, or past the end of a region, always counts.

use std::collections::BTreeMap;
use std::ops::Range;

use verbsim::{Grh, Opcode, QpType, Status};

use crate::fact::Completed;
use crate::program::{Area, End, Queue, Side, Span};

/// The memory that one request may write.
pub struct Claim {
    pub end: End,
    pub kind: Kind,
    /// In the order in which they are filled, each with whether the request is entitled to it.
    pub spans: Vec<(Span, bool)>,
}

#[derive(Clone, Copy)]
pub enum Kind {
    Receive { is_shared: bool },
    Send { opcode: Opcode, has_local_flaw: bool },
}

struct Entry {
    claim: Claim,
    transport: QpType,
    is_from_this_step: bool,
    /// How it ended in this step: with a length, or a status.
    ended: Option<Result<u32, Status>>,
    /// A write's immediate data has arrived.
    is_announced: bool,
}

#[derive(Default)]
pub struct Ledger(BTreeMap<u64, Entry>);

impl Ledger {
    pub fn open(&mut self, id: u64, claim: Claim) {
        self.0.insert(
            id,
            Entry {
                claim,
                transport: QpType::default(),
                is_from_this_step: true,
                ended: None,
                is_announced: false,
            },
        );
    }

    pub fn spans(&self, id: u64) -> impl Iterator<Item = &Span> {
        self.0.get(&id).into_iter().flat_map(|entry| &entry.claim.spans).map(|(span, _)| span)
    }

    /// `transport` is that of the QP that it names, which for an SRQ's receive is known only now.
    pub fn note(&mut self, completed: &Completed, transport: QpType) {
        if let Some(entry) = self.0.get_mut(&completed.id) {
            entry.transport = transport;
            entry.ended = Some(completed.outcome.as_ref().map(|it| it.byte_len).map_err(|it| *it));
        }
        let imm = completed.outcome.as_ref().ok().and_then(|details| details.imm);
        let imm = imm.filter(|_| completed.queue == Queue::Receive);
        if let Some(write) = imm.and_then(|imm| self.0.get_mut(&imm.into())) {
            write.is_announced = true;
        }
    }

    pub fn begin_step(&mut self) {
        self.0.retain(|_, entry| {
            entry.is_from_this_step = false;
            entry.ended.is_none()
        });
    }

    /// The QP was reset, which ends its requests without a word.
    pub fn forget(&mut self, end: End) {
        self.0.retain(|_, Entry { claim, .. }| {
            claim.end != end || matches!(claim.kind, Kind::Receive { is_shared: true })
        });
    }

    pub fn undefined(&self, side: Side, area: Area) -> Vec<Range<usize>> {
        let mut ranges = Vec::new();
        for entry in self.0.values().filter(|entry| entry.side_written() == side) {
            for part in entry.undefined_parts() {
                let spans = slice(&entry.claim.spans, part).filter(|span| span.area == area);
                ranges.extend(spans.map(|span| span.range()));
            }
        }
        ranges
    }
}

impl Entry {
    fn side_written(&self) -> Side {
        match self.claim.kind {
            Kind::Send { opcode, .. } if opcode != Opcode::RDMA_READ && !opcode.is_atomic() => {
                self.claim.end.side.other()
            }
            _ => self.claim.end.side,
        }
    }

    /// As offsets in its message.
    fn undefined_parts(&self) -> impl Iterator<Item = Range<u32>> {
        const ALL: Option<Range<u32>> = Some(0..u32::MAX);
        let part = match (self.claim.kind, self.ended) {
            // The header is judged by its fields.
            (Kind::Receive { .. }, Some(Ok(_))) if self.transport == QpType::UD => {
                Some(0..Grh::LEN as u32)
            }
            // A longer message may have begun here and been dropped.
            (Kind::Receive { .. }, Some(Ok(len))) if self.transport == QpType::UC => {
                Some(len..u32::MAX)
            }
            (Kind::Receive { .. }, Some(Ok(_))) => None,
            (Kind::Receive { .. }, _) => ALL,
            (Kind::Send { has_local_flaw: true, .. }, _) => ALL,
            (
                Kind::Send { .. },
                Some(Err(Status::WR_FLUSH_ERR | Status::REM_ACCESS_ERR | Status::REM_INV_REQ_ERR)),
            ) if self.is_from_this_step => None,
            // All but its last packet may land while it finds no receive.
            (Kind::Send { opcode: Opcode::RDMA_WRITE_WITH_IMM, .. }, _)
                if !(self.is_announced && self.is_from_this_step) =>
            {
                ALL.filter(|_| self.is_from_this_step || self.is_announced || self.ended.is_none())
            }
            (Kind::Send { .. }, Some(Err(Status::WR_FLUSH_ERR) | Ok(_)) | None) => None,
            (Kind::Send { .. }, Some(Err(_))) => ALL,
        };
        part.into_iter()
    }
}

/// The memory behind `part` of a message, where the request is entitled to it.
fn slice(spans: &[(Span, bool)], part: Range<u32>) -> impl Iterator<Item = Span> {
    let mut passed = 0;
    spans.iter().filter_map(move |&(span, is_entitled)| {
        let (from, to) = (part.start.max(passed), part.end.min(passed + span.len));
        let offset = span.offset + (from - passed).min(span.len);
        passed += span.len;
        (is_entitled && from < to).then(|| Span { offset, len: to - from, ..span })
    })
}
