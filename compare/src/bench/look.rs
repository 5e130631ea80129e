//! Collects what the current step has led to so far.

use verbsim::{Completion, EventKind, Grh, QpType, Result, Success, WcFlags};

use super::Bench;
use crate::fact::{Completed, Details, Fact, Outcome, Subject};
use crate::hazard::Hazard;
use crate::program::{End, Queue, Side};

const QUEUES: [Queue; 2] = [Queue::Send, Queue::Receive];

impl Bench {
    /// Completions come first, since they say which bytes are defined.
    pub fn look(&mut self) -> Result<Outcome> {
        for side in Side::BOTH {
            self.take_completions(side)?;
            self.take_events(side)?;
        }
        // Stable, so each queue's completions keep their order.
        self.happened.sort_by_key(rank);
        let mut facts = self.happened.clone();
        for (side, host) in Side::BOTH.into_iter().zip(&mut self.hosts) {
            for (link, player) in host.players.iter_mut().enumerate() {
                player.state = player.qp.state()?;
                let has_changed = player.state != player.state_before;
                facts
                    .extend(has_changed.then_some(Fact::Entered(End { link, side }, player.state)));
            }
            host.memory.report_changes(|area| self.ledger.undefined(side, area), &mut facts)?;
        }
        Ok(facts)
    }

    pub(super) fn take_completions(&mut self, side: Side) -> Result<()> {
        for queue in QUEUES {
            while let Some(completion) = self.host(side).cqs[queue as usize].try_next()? {
                let completed = self.normalise(side, queue, &completion)?;
                if let Some(link) = completed.link {
                    let player = &mut self.hosts[side as usize].players[link];
                    self.ledger.note(&completed, player.link.transport);
                    player.awaited.take_if(|id| *id == completed.id);
                    if completed.outcome.is_ok() {
                        player.windows.note_success(completed.id);
                    }
                }
                self.happened.push(Fact::Completed(completed));
            }
        }
        Ok(())
    }

    fn normalise(&self, side: Side, queue: Queue, completion: &Completion) -> Result<Completed> {
        let link = self.host(side).players.iter().position(|it| it.qp.qpn() == completion.qpn());
        let (id, end) = (completion.wr_id(), End { link: link.unwrap_or(0), side });
        let outcome = match completion.success() {
            Ok(success) => Ok(self.details(end, id, &success)?),
            Err(_) => Err(completion.status()),
        };
        Ok(Completed { side, queue, link, id, outcome })
    }

    fn details(&self, end: End, id: u64, success: &Success) -> Result<Details> {
        let player = self.player(end);
        let is_receive = success.opcode.is_recv();
        let is_datagram = is_receive && player.link.transport == QpType::UD;
        let has_header = is_datagram && success.flags.contains(WcFlags::GRH);
        Ok(Details {
            opcode: success.opcode,
            byte_len: success.byte_len,
            imm: success.imm.filter(|_| is_receive),
            invalidated: success.invalidated.map(|rkey| {
                self.host(end.side).players.iter().any(|it| it.windows.has_revoked(rkey))
            }),
            names_sender: is_datagram.then(|| success.src_qp == self.player(end.peer()).qp.qpn()),
            header: has_header.then(|| self.has_right_header(end, id)).transpose()?,
        })
    }

    fn has_right_header(&self, end: End, id: u64) -> Result<bool> {
        let mut bytes = Vec::new();
        for span in
            self.ledger.spans(id).filter(|span| span.range().end <= span.area.len() as usize)
        {
            if let Some(region) = self.host(end.side).memory.region(span.area) {
                bytes.extend(region.to_vec(span.range())?);
            }
        }
        let gid = self.player(end).endpoint.gid;
        let header = bytes.first_chunk().and_then(Grh::parse);
        Ok(header.is_some_and(|grh| (grh.sgid, grh.dgid) == (gid, gid)))
    }

    fn take_events(&mut self, side: Side) -> Result<()> {
        let host = &mut self.hosts[side as usize];
        let queue_of = |tag| QUEUES.into_iter().find(|&it| host.cqs[it as usize].tag() == tag);
        while let Some(tag) = host.channel.try_next()? {
            self.happened.extend(queue_of(tag).map(|queue| Fact::Notified(side, queue)));
        }
        while let Some(event) = host.context.try_next_event()? {
            let subject = match event.subject {
                // A real port's own events can come at any time.
                verbsim::Subject::Port(_) => continue,
                verbsim::Subject::Qp(tag) => {
                    host.players.iter().position(|it| it.qp.tag() == tag).map(Subject::Qp)
                }
                verbsim::Subject::Cq(tag) => queue_of(tag).map(Subject::Cq),
                verbsim::Subject::Srq(_) => Some(Subject::Srq),
                _ => None,
            };
            if let (EventKind::QP_LAST_WQE_REACHED, Some(Subject::Qp(link))) = (event.kind, subject)
                && std::mem::replace(&mut host.players[link].is_spent, true)
                && self.features.avoids(Hazard::RepeatedLastWqe)
            {
                continue;
            }
            self.happened.push(Fact::Event(side, event.kind, subject.unwrap_or(Subject::Other)));
        }
        Ok(())
    }
}

/// An order that does not depend on when each fact was noticed.
fn rank(fact: &Fact) -> (u8, Option<Side>, Option<Subject>, u32) {
    match *fact {
        Fact::Completed(Completed { side, queue, link, .. }) => {
            (1, Some(side), link.map(Subject::Qp), queue as u32)
        }
        Fact::Event(side, kind, subject) => (2, Some(side), Some(subject), kind.0),
        Fact::Notified(side, queue) => (3, Some(side), None, queue as u32),
        _ => (0, None, None, 0),
    }
}
