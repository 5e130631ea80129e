//! Turns a program's requests into the device's, and posts them.

use verbsim::{
    Access, FlushLevel, Opcode, Operands, Payload, Placement, PostError, Recv, RemoteAddr, Rkey,
    SendFlags, SgList, WindowType, Wr,
};

use super::Bench;
use super::ledger::{Claim, Kind};
use super::memory::{FORGERY, first_contents};
use super::windows::Binding;
use crate::fact::Fact;
use crate::hazard::Hazard;
use crate::program::{Area, Data, End, Key, Operand, Receive, Remote, Request, Side, Span};

/// A request's remote operands, as they are at its post.
#[derive(Clone, Copy, Default)]
struct Resolved {
    remote: RemoteAddr,
    /// The peer's bytes behind that, and whether the key is good for writing them.
    behind: Option<(Span, bool)>,
    invalidated: Rkey,
}

impl Bench {
    pub(super) fn post_receives(&mut self, end: End, receives: &[Receive]) -> Option<Fact> {
        let (host, player) = (self.host(end.side), self.player(end));
        let srq = host.srq.as_ref().filter(|_| player.link.uses_srq);
        let most = srq.and_then(|srq| srq.query().ok()).map(|attr| attr.max_sge);
        let most = most.unwrap_or(player.qp.caps().max_recv_sge);
        let to_recv = |it: &Receive| Recv::new(self.entries(end.side, &it.data, most)).id(it.id);
        let list: Vec<Recv> = receives.iter().map(to_recv).collect();
        let refusal = match srq {
            Some(srq) => srq.post_recv_list(&list).err(),
            None => player.qp.post_recv_list(&list).err(),
        };
        let kind = Kind::Receive { is_shared: srq.is_some() };
        for receive in &receives[..refusal.as_ref().map_or(list.len(), PostError::index)] {
            let spans = self.landing(end.side, &receive.data);
            self.ledger.open(receive.id, Claim { end, kind, spans });
        }
        refusal.map(|it| Fact::Refused(it.errno(), receives.get(it.index()).map(|it| it.id)))
    }

    pub(super) fn post_sends(
        &mut self,
        end: End,
        requests: &[Request],
        is_batch: bool,
    ) -> Option<Fact> {
        let resolved: Vec<Resolved> = requests.iter().map(|it| self.resolve(end, it)).collect();
        let qp = &self.player(end).qp;
        let list: Vec<Wr<'_>> = requests
            .iter()
            .zip(&resolved)
            .map(|(it, resolved)| self.wr(end, it, resolved))
            .collect();
        let mut bound: Vec<Option<RemoteAddr>> = list.iter().map(start_of_window).collect();
        let refusal = match requests {
            [Request { operand: Operand::Bind(WindowType::TYPE_1, ..), .. }] => {
                let start = qp.bind_window(list[0].clone());
                start.map(|start| bound[0] = Some(start)).err().map(|it| (it.errno(), None))
            }
            _ if is_batch => {
                let mut batch = qp.batch();
                list.into_iter().for_each(|wr| _ = batch.push(wr));
                batch.commit().err().map(|it| (it.errno(), None))
            }
            _ => qp.post_list(&list).err().map(|it| (it.errno(), Some(it.index()))),
        };
        let posted = refusal.map_or(requests.len(), |(_, index)| index.unwrap_or(0));
        for (index, request) in requests.iter().enumerate().take(posted) {
            self.ledger.open(request.id, self.claim(end, request, &resolved[index]));
            if request.flags.contains(SendFlags::SIGNALED) {
                self.player_mut(end).awaited = Some(request.id);
            }
            if let (Operand::Bind(kind, span, access), Some(start)) =
                (request.operand, bound[index])
            {
                let binding = Binding { id: request.id, start, span, access };
                self.player_mut(end).windows.note_bind(kind, binding);
            }
        }
        let id_at = |index: Option<usize>| Some(requests.get(index?)?.id);
        refusal.map(|(errno, index)| Fact::Refused(errno, id_at(index)))
    }

    fn resolve(&mut self, end: End, request: &Request) -> Resolved {
        let mut resolved = Resolved::default();
        if let Some(remote) = request.remote {
            (resolved.remote, resolved.behind) = self.locate(end, remote, request.remote_len());
        }
        if let Operand::Invalidate(key) = request.operand {
            let side = if request.opcode.is_local() { end.side } else { end.side.other() };
            let rkey = match key {
                Key::Window(link, WindowType::TYPE_2) => {
                    self.player_mut(End { link, side }).windows.revoke()
                }
                _ => self.start_of(side, key).map(|(start, _)| start.rkey),
            };
            resolved.invalidated = rkey.unwrap_or(self.forged(side).rkey);
        }
        resolved
    }

    fn forged(&self, side: Side) -> RemoteAddr {
        let real = self.host(side).memory.start(Area::Target);
        RemoteAddr { rkey: Rkey(real.rkey.0 ^ FORGERY), ..real }
    }

    /// Where a key's memory starts, and what it was meant to cover.
    fn start_of(&self, side: Side, key: Key) -> Option<(RemoteAddr, Span)> {
        match key {
            Key::Region(area) => {
                Some((self.host(side).memory.start(area), Span::new(area, 0, area.len())))
            }
            Key::Window(link, kind) => {
                let binding = self.player(End { link, side }).windows.latest(kind)?;
                Some((binding.start, binding.span))
            }
            Key::Forged => None,
        }
    }

    fn locate(&self, end: End, remote: Remote, len: u32) -> (RemoteAddr, Option<(Span, bool)>) {
        let side = end.side.other();
        let is_avoided = |whole: &Span| {
            let is_window = matches!(remote.key, Key::Window(..));
            is_window
                && remote.offset + len > whole.len
                && self.features.avoids(Hazard::WindowBounds)
        };
        let Some((start, whole)) = self.start_of(side, remote.key).filter(|it| !is_avoided(&it.1))
        else {
            return (self.forged(side).offset(remote.offset.into()), None);
        };
        let span = Span::new(whole.area, whole.offset + remote.offset, len);
        let memory = &self.host(side).memory;
        let has_right = match remote.key {
            Key::Window(link, kind) => {
                let binding = self.player(End { link, side }).windows.latest(kind);
                binding.is_some_and(|it| it.access.contains(Access::REMOTE_WRITE))
                    && memory.allows(&span, Access::LOCAL_WRITE)
            }
            _ => memory.allows(&span, Access::REMOTE_WRITE),
        };
        let is_entitled = has_right && remote.offset + len <= whole.len;
        (start.offset(remote.offset.into()), Some((span, is_entitled)))
    }

    fn entries(&self, side: Side, data: &Data, most: u32) -> SgList {
        let memory = &self.host(side).memory;
        match data {
            Data::Entries(spans) => spans.iter().map(|span| memory.sge(span)).collect(),
            _ => (0..=most).map(|at| memory.sge(&Span::new(Area::Inbox, 8 * at, 8))).collect(),
        }
    }

    fn wr(&self, end: End, request: &Request, resolved: &Resolved) -> Wr<'_> {
        let (player, source) = (self.player(end), first_contents(end.side, Area::Source));
        let caps = player.qp.caps();
        let payload = match request.data {
            Data::Inline(len) => Payload::Inline(&source[..len as usize]),
            Data::TooMuchInline => {
                Payload::Inline(source.get(..=caps.max_inline_data as usize).unwrap_or(source))
            }
            _ => self.entries(end.side, &request.data, caps.max_send_sge).into(),
        };
        let mut wr = Wr::new(request.opcode, payload).id(request.id);
        (wr.flags, wr.remote, wr.imm, wr.swap) =
            (request.flags, resolved.remote, request.id as u32, request.id);
        let mut qkey = 0;
        match request.operand {
            Operand::None if request.opcode == Opcode::ATOMIC_WRITE => {
                wr.operands = Operands::AtomicWrite(request.id.to_be_bytes());
            }
            Operand::None => {}
            Operand::Qkey(chosen) => qkey = chosen,
            Operand::Add(add) => wr.compare_add = add,
            Operand::Compare { hits } => {
                let word = resolved.behind.and_then(|(span, _)| {
                    first_contents(end.side.other(), span.area).get(span.range())?.try_into().ok()
                });
                wr.compare_add = u64::from_ne_bytes(word.unwrap_or_default()) ^ u64::from(!hits);
            }
            Operand::Bind(kind, span, access) => {
                let region = self.host(end.side).memory.region(span.area);
                if let Some((window, region)) = player.windows.window(kind).zip(region) {
                    wr.operands = Operands::Bind(window.bind(region, span.range(), access));
                }
            }
            Operand::Invalidate(_) => wr.operands = Operands::Invalidate(resolved.invalidated),
            Operand::Flush { len } => {
                wr.operands =
                    Wr::flush(wr.remote, len, Placement::GLOBAL, FlushLevel::RANGE).operands;
            }
        }
        wr.destination = player.ah.as_ref().map(|ah| ah.to(self.player(end.peer()).qp.qpn(), qkey));
        wr
    }

    /// A request's own entries, as a place for arriving bytes.
    fn landing(&self, side: Side, data: &Data) -> Vec<(Span, bool)> {
        let memory = &self.host(side).memory;
        data.spans().iter().map(|span| (*span, memory.allows(span, Access::LOCAL_WRITE))).collect()
    }

    fn claim(&self, end: End, request: &Request, resolved: &Resolved) -> Claim {
        let (opcode, memory) = (request.opcode, &self.host(end.side).memory);
        let (right, spans) = match opcode {
            _ if request.is_fetch() => (Access::LOCAL_WRITE, self.landing(end.side, &request.data)),
            Opcode::FLUSH => (Access::empty(), Vec::new()),
            _ => (Access::empty(), resolved.behind.into_iter().collect()),
        };
        let has_local_flaw = !request.data.spans().iter().all(|span| memory.allows(span, right));
        Claim { end, kind: Kind::Send { opcode, has_local_flaw }, spans }
    }
}

fn start_of_window(wr: &Wr<'_>) -> Option<RemoteAddr> {
    match wr.operands {
        Operands::Bind(bind) => Some(bind.remote()),
        _ => None,
    }
}
