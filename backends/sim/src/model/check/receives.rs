//! The memory that posted receives have borrowed.
//!
//! Nothing is told when a receive leaves its queue. An entry counts only while the queue still
//! has that receive, and the others are swept out now and then.

use std::collections::{BTreeSet, VecDeque};
use std::fmt;

use rustc_hash::FxHashMap;
use verbsim_api::{Access, Grh, Lkey, PostError, QpState, QpType, Recv, Sge, SrqHandle, WqHandle};

use super::{FindingKind, Severity};
use crate::model::journal::WorkQueue;
use crate::model::memory::{Grant, Key, Scope, Span};
use crate::model::receive::RecvQueue;
use crate::model::{Core, Io, Nic, Why};

const FIRST_SWEEP: usize = 1024;
const ORPHANED_KEYS: usize = 64;

#[derive(Clone, Copy)]
struct Loan {
    end: usize,
    queue: WorkQueue,
    /// How many receives the queue had taken before this one.
    ordinal: u64,
    wr_id: u64,
    sge: Sge,
}

#[derive(Default)]
pub(super) struct Receives {
    /// By their start. None overlap: a newer one replaces those that it touches.
    loans: FxHashMap<usize, Loan>,
    /// The same starts, in order.
    starts: BTreeSet<usize>,
    kept_by_sweep: usize,
    /// The latest keys that were deregistered under a receive.
    orphaned: VecDeque<Lkey>,
}

impl fmt::Display for Loan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RECV wr_id {} on ", self.wr_id)?;
        match self.queue {
            WorkQueue::Receive(qpn) | WorkQueue::Send(qpn, _) => write!(f, "QP {qpn}"),
            WorkQueue::Shared(_) => f.write_str("an SRQ"),
            WorkQueue::Wq(_) => f.write_str("a work queue"),
        }
    }
}

/// Handles lie above all QP numbers.
fn subject_of(queue: WorkQueue) -> u64 {
    match queue {
        WorkQueue::Receive(qpn) | WorkQueue::Send(qpn, _) => qpn.0.into(),
        WorkQueue::Shared(srq) => srq.0,
        WorkQueue::Wq(wq) => !wq.0,
    }
}

/// Programs often send the headers of all their datagrams to one place, and never read them.
#[inline]
fn scratch_header((queue, is_datagram): (WorkQueue, bool), receive: &Recv) -> u32 {
    let len = Grh::LEN as u32;
    let has_one = match queue {
        WorkQueue::Receive(_) => is_datagram,
        _ => matches!(receive.sges[..], [first, _, ..] if first.len == len),
    };
    if has_one { len } else { 0 }
}

impl Receives {
    /// Mostly a buffer comes back to its queue once its last message is among those `taken`.
    #[inline(always)]
    fn returned(&mut self, span: Span, queue: WorkQueue, taken: u64) -> Option<&mut Loan> {
        let old = self.loans.get_mut(&span.start)?;
        (old.end == span.start + span.len && old.ordinal < taken && old.queue == queue)
            .then_some(old)
    }

    /// Takes out the last loan that starts before `end`, if it reaches past `start`.
    fn take_last_within(&mut self, start: usize, end: usize) -> Option<(usize, Loan)> {
        let last = *self.starts.range(..end).next_back()?;
        self.loans.get(&last).filter(|loan| loan.end > start)?;
        self.starts.remove(&last);
        self.loans.remove_entry(&last)
    }
}

impl Nic {
    /// A queue whose receives a message can still take, and who presents their keys.
    #[inline]
    fn live_queue(&self, queue: WorkQueue) -> Option<(&RecvQueue, Scope)> {
        match queue {
            WorkQueue::Receive(qpn) => self
                .qps
                .get(&qpn)
                .filter(|qp| qp.attr.state != QpState::ERR)
                .map(|qp| qp.own_receives()),
            WorkQueue::Shared(srq) => {
                let srq = self.core.srqs.find(srq)?;
                Some((&srq.queue, Scope { domain: Some(srq.domain), qpn: Default::default() }))
            }
            WorkQueue::Wq(wq) => self.core.wq_receives(wq),
            WorkQueue::Send(..) => None,
        }
    }

    fn is_outstanding(&self, loan: &Loan) -> bool {
        let receive = self.live_queue(loan.queue).and_then(|(queue, _)| {
            let taken = queue.posted - queue.waiting.len() as u64;
            queue.waiting.get(usize::try_from(loan.ordinal.checked_sub(taken)?).ok()?)
        });
        receive
            .is_some_and(|receive| receive.wr_id == loan.wr_id && receive.sges.contains(&loan.sge))
    }

    /// Looks at the receives that `queue` has just been given.
    pub(in crate::model) fn check_receives(
        &mut self,
        io: &mut Io,
        queue: WorkQueue,
        requests: &[Recv],
        outcome: &Result<(), PostError>,
    ) {
        let posted =
            &requests[..outcome.as_ref().map_or_else(PostError::index, |()| requests.len())];
        let Some((all, scope)) = self.live_queue(queue) else { return };
        let (first, taken) =
            (all.posted - posted.len() as u64, all.posted - all.waiting.len() as u64);
        let is_datagram =
            matches!(queue, WorkQueue::Receive(qpn) if self.qps[&qpn].qp_type == QpType::UD);
        let mut grant: Option<Grant> = None;
        for (ordinal, receive) in (first..).zip(posted) {
            if let Some(sge) = receive.sges.only()
                && let Some(grant) = grant.as_ref().filter(|it| it.key == sge.lkey.0)
                && let Some(span) = grant.span((sge.addr, sge.len)).filter(|_| !is_datagram)
                && let Some(old) = self.core.checks.receives.returned(span, queue, taken)
            {
                (old.ordinal, old.wr_id, old.sge) = (ordinal, receive.wr_id, *sge);
                continue;
            }
            let mut header = scratch_header((queue, is_datagram), receive);
            let mut has_reported = false;
            for &sge in receive.sges.iter() {
                let skip = header.min(sge.len);
                header -= skip;
                if grant.as_ref().is_none_or(|grant| grant.key != sge.lkey.0) {
                    grant = self.core.keys.grant(sge.lkey.0, scope, Access::empty());
                }
                let range = (sge.addr.saturating_add(skip.into()), sge.len - skip);
                let span = grant.as_ref().and_then(|grant| grant.span(range));
                let Some(span) = span.filter(|span| span.len > 0) else { continue };
                let loan =
                    Loan { end: span.start + span.len, queue, ordinal, wr_id: receive.wr_id, sge };
                if let Some(old) = self.core.checks.receives.returned(span, queue, taken) {
                    *old = loan;
                    continue;
                }
                self.lend(io, span, loan, &mut has_reported);
            }
        }
    }

    /// Enters a loan, and reports another receive that has some of the same bytes, unless one has been.
    #[inline(never)]
    fn lend(&mut self, io: &mut Io, span: Span, loan: Loan, has_reported: &mut bool) {
        let mut clash = None;
        let mut meet = |nic: &Self, start: usize, other: Loan| {
            if (other.queue, other.ordinal) != (loan.queue, loan.ordinal)
                && nic.is_outstanding(&other)
            {
                clash = Some((other, other.end.min(loan.end) - start.max(span.start)));
            }
        };
        let same =
            self.core.checks.receives.loans.get_mut(&span.start).filter(|it| it.end == loan.end);
        if let Some(other) = same.map(|same| std::mem::replace(same, loan)) {
            meet(self, span.start, other);
        } else {
            while let Some((start, other)) =
                self.core.checks.receives.take_last_within(span.start, loan.end)
            {
                meet(self, start, other);
            }
            self.core.checks.receives.starts.insert(span.start);
            self.core.checks.receives.loans.insert(span.start, loan);
            self.sweep_loans();
        }
        if let Some((other, bytes)) = clash.filter(|_| !std::mem::replace(has_reported, true)) {
            io.find(
                (Severity::Warning, FindingKind::OverlappingReceives),
                (self.core.id, subject_of(loan.queue)),
                format_args!(
                    "{loan} shares {bytes} of its bytes with {other}, which is still posted; one \
                     message can overwrite the other"
                ),
            );
        }
    }

    fn sweep_loans(&mut self) {
        let receives = &mut self.core.checks.receives;
        if receives.loans.len() > FIRST_SWEEP + 2 * receives.kept_by_sweep {
            let mut loans = std::mem::take(&mut receives.loans);
            loans.retain(|_, loan| self.is_outstanding(loan));
            let receives = &mut self.core.checks.receives;
            receives.starts.retain(|start| loans.contains_key(start));
            (receives.kept_by_sweep, receives.loans) = (loans.len(), loans);
        }
    }

    /// Reports a receive that still needs the region which had `memory`.
    pub(in crate::model) fn check_unused_by_receives(
        &mut self,
        io: &mut Io,
        key: Lkey,
        memory: Span,
    ) {
        let inside = memory.start..memory.start.saturating_add(memory.len);
        let Receives { loans, starts, .. } = &mut self.core.checks.receives;
        let ended: Vec<_> =
            starts.extract_if(inside, |start| loans[start].sge.lkey == key).collect();
        let ended: Vec<_> = ended.iter().filter_map(|start| loans.remove(start)).collect();
        let Some(loan) = ended.iter().find(|loan| self.is_outstanding(loan)) else { return };
        let orphaned = &mut self.core.checks.receives.orphaned;
        orphaned.push_front(key);
        orphaned.truncate(ORPHANED_KEYS);
        io.find(
            (Severity::Warning, FindingKind::MrInUse),
            (self.core.id, subject_of(loan.queue)),
            format_args!(
                "lkey {key} was deregistered while {loan}, which uses it, was still posted; no message \
                 can land there now"
            ),
        );
    }
}

impl Core {
    /// A receive fails. If that is for a region which went from under it, the warning has come true.
    pub(in crate::model) fn check_failed_receive(&self, io: &mut Io, why: &Why) {
        if let Why::UnknownKey { key: Key::Local(key) } = *why
            && self.checks.receives.orphaned.contains(&key)
        {
            io.find(
                (Severity::Error, FindingKind::MrInUse),
                (self.id, key.0.into()),
                format_args!("a message arrived for a receive whose lkey {key} was deregistered after its post"),
            );
        }
    }

    pub(in crate::model) fn note_srq_destroyed(&self, io: &mut Io, srq: SrqHandle) {
        io.excuse_teardown(self.id, subject_of(WorkQueue::Shared(srq)));
    }

    pub(in crate::model) fn note_wq_wiped(&self, io: &mut Io, wq: WqHandle) {
        io.excuse_teardown(self.id, subject_of(WorkQueue::Wq(wq)));
    }
}
