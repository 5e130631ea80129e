//! Keys that lead to pages which the program no longer has at their address.

use std::collections::BTreeSet;

use verbsim_api::{Lkey, MrHandle, Qpn};

use super::{FindingKind, Severity, Used};
use crate::model::memory::Span;
use crate::model::{Core, Io, Nic};

/// The keys of the regions whose owner has said that it has replaced their pages.
pub(super) type Remapped = BTreeSet<u32>;

impl Core {
    /// Whether using `span` can neither fault nor make the checker speak.
    #[inline(always)]
    pub(in crate::model) fn is_plain(&self, io: &mut Io, span: Span) -> bool {
        span.is_pinned() && self.checks.remapped.is_empty() && !io.memory.is_stale(span)
    }

    /// The key behind `span`, if its pages are no longer those at their address.
    #[inline]
    fn stale_key(&self, io: &mut Io, span: Span) -> Option<u32> {
        let is_stale = io.memory.is_stale(span);
        if is_stale || !self.checks.remapped.is_empty() {
            self.find_stale_key(span, is_stale)
        } else {
            None
        }
    }

    #[cold]
    fn find_stale_key(&self, span: Span, is_stale: bool) -> Option<u32> {
        let is_behind = |key: &u32| self.keys.memory_of(*key).is_some_and(|whole| whole.has(span));
        match is_stale {
            true => self.keys.key_of(span),
            false => self.checks.remapped.iter().copied().find(is_behind),
        }
    }

    /// The device is about to use `spans` for `qpn`.
    #[inline]
    pub(in crate::model) fn check_use(&self, io: &mut Io, qpn: Qpn, spans: &[Span], writes: bool) {
        for &span in spans {
            if let Some(key) = self.stale_key(io, span) {
                self.report_stale_key(io, qpn, key, writes);
            }
        }
        if writes {
            io.before_device_write(self, spans);
        }
    }

    #[cold]
    fn report_stale_key(&self, io: &mut Io, qpn: Qpn, key: u32, writes: bool) {
        let does = if writes { "writes" } else { "reads" };
        io.find(
            (Severity::Error, FindingKind::StaleKey),
            (self.id, key.into()),
            format_args!(
                "QP {qpn} uses key {key:#x}, whose pages were unmapped or remapped after it was \
                 registered; the device {does} the old pages, not those now at the address"
            ),
        );
    }
}

impl Nic {
    pub fn note_remapped(&mut self, mr: MrHandle) {
        let key = u32::try_from(mr.0).ok().filter(|&key| self.core.keys.memory_of(key).is_some());
        self.core.checks.remapped.extend(key);
    }

    /// A key has stopped leading to `memory`.
    pub(in crate::model) fn check_deregistered(&mut self, io: &mut Io, key: u32, memory: Span) {
        self.core.checks.remapped.remove(&key);
        io.check_unused_by_sends(self.core.id, Used::Region(key));
        self.check_unused_by_receives(io, Lkey(key), memory);
    }
}
