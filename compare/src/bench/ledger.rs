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
            if let Some(part) = entry.undefined_part() {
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
    fn undefined_part(&self) -> Option<Range<u32>> {
        const ALL: Option<Range<u32>> = Some(0..u32::MAX);
        match (self.claim.kind, self.ended) {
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
        }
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

#[cfg(test)]
mod tests {
    use verbsim::WcOpcode;

    use super::*;
    use crate::fact::Details;

    const END: End = End { link: 0, side: Side::A };

    /// A request for bytes 100..150 and 200..250, of which it may write the second only if `is_entitled`.
    fn undefined(
        kind: Kind,
        is_entitled: bool,
        transport: QpType,
        ended: Option<Result<u32, Status>>,
    ) -> Vec<(usize, usize)> {
        let spans = vec![
            (Span::new(Area::Inbox, 100, 50), true),
            (Span::new(Area::Inbox, 200, 50), is_entitled),
        ];
        let mut ledger = Ledger::default();
        ledger.open(1, Claim { end: END, kind, spans });
        if let Some(ended) = ended {
            let outcome = ended.map(|byte_len| Details {
                opcode: WcOpcode::RECV,
                byte_len,
                imm: None,
                invalidated: None,
                names_sender: None,
                header: None,
            });
            ledger.note(
                &Completed { side: Side::A, queue: Queue::Receive, link: Some(0), id: 1, outcome },
                transport,
            );
        }
        let ranges = Side::BOTH.into_iter().flat_map(|side| ledger.undefined(side, Area::Inbox));
        ranges.map(|range| (range.start, range.end)).collect()
    }

    #[test]
    fn a_receive_is_defined_as_far_as_its_transport_says() {
        let receive = |transport, ended| {
            undefined(Kind::Receive { is_shared: false }, true, transport, ended)
        };
        assert_eq!(receive(QpType::RC, None), [(100, 150), (200, 250)]);
        assert_eq!(receive(QpType::RC, Some(Ok(60))), []);
        assert_eq!(receive(QpType::UC, Some(Ok(60))), [(210, 250)]);
        assert_eq!(receive(QpType::UD, Some(Ok(60))), [(100, 140)]);
    }

    #[test]
    fn memory_that_a_request_may_not_write_is_never_undefined() {
        let failed = Some(Err(Status::LOC_PROT_ERR));
        assert_eq!(
            undefined(Kind::Receive { is_shared: false }, false, QpType::RC, failed),
            [(100, 150)]
        );
    }

    #[test]
    fn a_write_that_was_refused_or_flushed_must_have_written_nothing() {
        let kind = Kind::Send { opcode: Opcode::RDMA_WRITE, has_local_flaw: false };
        let write = |status| undefined(kind, true, QpType::RC, Some(Err(status))).len();
        let statuses = [Status::REM_ACCESS_ERR, Status::WR_FLUSH_ERR, Status::RETRY_EXC_ERR];
        assert_eq!(statuses.map(write), [0, 0, 2]);
    }
}
