//! The send requests that the checker is watching.

use std::collections::VecDeque;
use std::fmt;

use verbsim_api::{Access, AhHandle, MwHandle, Opcode, Qpn, SgList, Sge};

use super::FindingKind;
use super::digest::Digest;
use super::ranges::Ranges;
use super::users::Users;
use crate::model::Core;
use crate::model::memory::{Backing, Scope, Spans};
use crate::model::spares::is_oversized;

/// How many entries that no longer count a list may have, beside one for each watch.
const SLACK: usize = 256;

/// A request's number in the order of posting, and then its place among the watches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct WatchId(pub(super) u64);

impl WatchId {
    pub const NONE: Self = Self(0);
    /// Equal to no request's.
    const REMOVED: Self = Self(1);

    fn place(self) -> usize {
        self.0 as u32 as usize
    }
}

/// An object that must outlive the requests that name it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Used {
    Region(u32),
    Ah(AhHandle),
    Window(MwHandle),
}

impl Used {
    pub(super) fn kind(self) -> FindingKind {
        match self {
            Self::Region(_) => FindingKind::MrInUse,
            Self::Ah(_) => FindingKind::AhInUse,
            Self::Window(_) => FindingKind::WindowInUse,
        }
    }

    pub(super) fn end(self) -> impl fmt::Display {
        fmt::from_fn(move |f| match self {
            Self::Region(key) => write!(f, "lkey {key:#x} was deregistered"),
            Self::Ah(_) => f.write_str("an address handle was destroyed"),
            Self::Window(_) => f.write_str("a window was deallocated"),
        })
    }
}

/// What a request names beside its entries.
#[derive(Clone, Copy, Default)]
pub(crate) enum Named {
    #[default]
    Nothing,
    Ah(AhHandle),
    Bind {
        window: MwHandle,
        region: u32,
    },
}

/// A request, as the checker knows it.
#[derive(Default)]
pub(crate) struct Posted {
    pub scope: Scope,
    pub wr_id: u64,
    pub opcode: Opcode,
    pub is_signaled: bool,
    /// Whether it sends bytes from `sges`.
    pub has_source: bool,
    /// The registered memory that it reads or writes.
    pub sges: SgList,
    pub named: Named,
}

impl fmt::Display for Posted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unsignaled = if self.is_signaled { "" } else { "unsignalled " };
        write!(f, "{unsignaled}{} wr_id {} on QP {}", self.opcode, self.wr_id, self.scope.qpn)
    }
}

impl Posted {
    #[inline(always)]
    pub(super) fn for_each_use(&self, mut each: impl FnMut(Used)) {
        match (self.sges.only(), self.named) {
            (Some(sge @ Sge { len: 1.., .. }), Named::Nothing) => each(Used::Region(sge.lkey.0)),
            _ => self.for_each_of_several(each),
        }
    }

    #[inline(never)]
    fn for_each_of_several(&self, mut each: impl FnMut(Used)) {
        for sge in self.sges.iter().filter(|sge| sge.len > 0) {
            each(Used::Region(sge.lkey.0));
        }
        match self.named {
            Named::Nothing => {}
            Named::Ah(ah) => each(Used::Ah(ah)),
            Named::Bind { window, region } => {
                [Used::Window(window), Used::Region(region)].into_iter().for_each(each);
            }
        }
    }

    /// The memory that it sends.
    pub(super) fn resolve(&self, core: &Core) -> Option<Spans> {
        let len = u32::try_from(self.sges.total_len()).ok();
        let len = len.filter(|&len| self.has_source && len <= core.profile.max_msg_sz)?;
        let mut spans = core.keys.local(self.scope, &self.sges, (0, len), Access::empty()).ok()?;
        spans.retain(|span| span.backing != Backing::Void);
        Some(spans).filter(|spans| !spans.is_empty())
    }
}

#[derive(Default)]
pub(super) struct Watch {
    pub id: WatchId,
    pub nic: u32,
    pub request: Posted,
    /// The spans only say where it is. Memory is reached through the keys, which may have gone.
    pub buffer: Option<(Spans, Digest)>,
    /// Whether it is in the list of those that are sent.
    is_sent: bool,
    pub is_done: bool,
    /// Whether the program may know from a peer that it has arrived.
    pub is_answered: bool,
    /// What was destroyed under it, while that could still be part of a teardown.
    pub orphaned_by: Option<Used>,
}

impl Watch {
    #[inline]
    pub fn has_left(&self) -> bool {
        self.is_sent || self.is_answered
    }

    fn queue(&self) -> (u32, Qpn) {
        (self.nic, self.request.scope.qpn)
    }
}

#[derive(Default)]
pub(super) struct Watches {
    posted: u32,
    /// Those that have been removed stay where they are, with no id, until they are overwritten.
    all: Vec<Watch>,
    free: Vec<u32>,
    users: Users,
    /// Those that a peer may have got whole, and some that have been removed since.
    sent: Vec<WatchId>,
    /// Set if all of `sent` are one QP's, so that its own long run of writes costs no pass over them.
    only_sender: Option<(u32, Qpn)>,
    pub buffers: Ranges,
}

impl Watches {
    #[inline]
    pub fn get_mut(&mut self, id: WatchId) -> Option<&mut Watch> {
        self.all.get_mut(id.place()).filter(|watch| watch.id == id)
    }

    #[inline(always)]
    pub fn insert(&mut self, nic: u32, request: impl FnOnce() -> Posted) -> WatchId {
        let place = self.free.pop().unwrap_or_else(|| self.grow());
        self.posted = self.posted.checked_add(1).unwrap_or(1);
        let watch = &mut self.all[place as usize];
        (watch.id, watch.nic) = (WatchId(u64::from(self.posted) << 32 | u64::from(place)), nic);
        (watch.is_sent, watch.is_done, watch.is_answered, watch.orphaned_by) = Default::default();
        // This frees the entries of the request that was here, before any of the new one is made.
        watch.request.sges = SgList::empty();
        watch.request = request();
        let users = &mut self.users;
        watch.request.for_each_use(move |used| users.add((nic, used), 1));
        watch.id
    }

    #[cold]
    fn grow(&mut self) -> u32 {
        self.all.push(Watch::default());
        self.all.len() as u32 - 1
    }

    pub fn remove(&mut self, id: WatchId) {
        self.forget_buffer(id);
        self.remove_if(id, |_| true);
    }

    /// Says whether it is gone. One that `may_go` has no buffer.
    #[inline(always)]
    pub fn remove_if(&mut self, id: WatchId, may_go: impl FnOnce(&Watch) -> bool) -> bool {
        let Some(watch) = self.all.get_mut(id.place()).filter(|it| it.id == id) else {
            return true;
        };
        if !may_go(watch) {
            return false;
        }
        let (users, nic) = (&mut self.users, watch.nic);
        watch.request.for_each_use(move |used| users.add((nic, used), -1));
        watch.id = WatchId::REMOVED;
        self.free.push(id.place() as u32);
        if self.free.len() == self.all.len() {
            self.shrink();
        }
        true
    }

    /// For when none is left.
    #[inline(never)]
    fn shrink(&mut self) {
        self.sent.clear();
        if is_oversized::<Watch>(self.all.len()) {
            (self.all, self.free, self.sent) = Default::default();
        }
    }

    pub fn set_buffer(&mut self, id: WatchId, (spans, digest): (Spans, Digest)) {
        spans.iter().for_each(|&span| self.buffers.insert(span, id));
        self.get_mut(id).into_iter().for_each(|it| it.buffer = Some((spans.clone(), digest)));
    }

    pub fn forget_buffer(&mut self, id: WatchId) {
        if let Some((spans, _)) = self.get_mut(id).and_then(|watch| watch.buffer.take()) {
            spans.iter().for_each(|&span| self.buffers.remove(span, id));
        }
    }

    #[inline(always)]
    pub fn enter_as_sent(&mut self, id: WatchId) {
        let Some(watch) = self.get_mut(id).filter(|watch| !watch.is_sent) else { return };
        watch.is_sent = true;
        let queue = watch.queue();
        self.only_sender.take_if(|only| *only != queue);
        if self.sent.len() > SLACK + 2 * self.all.len() {
            self.sweep_sent();
        }
        self.sent.push(id);
    }

    #[cold]
    fn sweep_sent(&mut self) {
        self.sent.retain(|id| self.all.get(id.place()).is_some_and(|watch| watch.id == *id));
    }

    /// Takes those that are sent as answered, but for those of the QP `except`. Those with a buffer
    /// or no completion are not done with, and go to `rest`: their device, and whether they have one.
    #[inline]
    pub fn answer_sent(
        &mut self,
        except: Option<(u32, Qpn)>,
        rest: &mut VecDeque<(u32, WatchId, bool)>,
    ) {
        let only_sender = std::mem::replace(&mut self.only_sender, except);
        if self.sent.is_empty() || (except.is_some() && only_sender == except) {
            return;
        }
        self.sent.retain(|&id| match self.all.get_mut(id.place()).filter(|it| it.id == id) {
            Some(watch) if Some(watch.queue()) == except => true,
            Some(watch) => {
                (watch.is_sent, watch.is_answered) = (false, true);
                if watch.buffer.is_some() || !watch.request.is_signaled {
                    rest.push_back((watch.nic, id, watch.request.is_signaled));
                }
                false
            }
            None => false,
        });
    }

    /// The watches on a device that use an object. It looks at all, unless none does.
    pub fn users_of(&mut self, nic: u32, object: Used) -> impl Iterator<Item = &mut Watch> {
        let count = self.users.count((nic, object));
        let users = self.all.iter_mut().filter(move |watch| {
            let mut uses_it = false;
            watch.request.for_each_use(|used| uses_it |= used == object);
            uses_it && watch.nic == nic && watch.id != WatchId::REMOVED
        });
        users.take(count)
    }
}
