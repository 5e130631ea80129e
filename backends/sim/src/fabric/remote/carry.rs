//! Packets and frames between processes.

use std::borrow::Cow;
use std::collections::BTreeSet;

use verbsim_api::{Gid, QpType};

use super::message::Message;
use super::{Bulk, MemberId, Pressure, Remote, brief};
use crate::fabric::faults::Lateness;
use crate::fabric::world::World;
use crate::model::ethernet::Frame;
use crate::model::memory::{Data, Spans};
use crate::model::{Block, HostMemory, Packet, Span, Unmapped, Why};

/// A payload up to this length shares its cache lines with its header. A longer one is a [`Bulk`].
const SHORT: u32 = 256;

#[inline]
fn read(data: &Data, into: &mut [u8], memory: &mut dyn HostMemory) -> Result<(), Unmapped> {
    match data {
        Data::Gather(spans) => return memory.gather(spans, into),
        Data::Owned(bytes) => into.copy_from_slice(bytes),
    }
    Ok(())
}

impl Remote {
    /// Whether another process listens to `group`, or with none, has rules for frames.
    pub(in crate::fabric) fn has_other_receivers(&self, group: Option<Gid>) -> bool {
        match group {
            Some(group) => self.listeners.get(&group).is_some_and(|others| !others.is_empty()),
            None => !self.steerers.is_empty(),
        }
    }

    /// The other process that has `block`, if one has.
    #[inline]
    pub(super) fn reach(&mut self, block: Block) -> Option<MemberId> {
        if self.reached.is_none_or(|(last, _)| last != block) {
            let member = if self.blocks.contains(&block) { None } else { self.uplink.reach(block) };
            self.reached = Some((block, member?));
        }
        self.reached.map(|(_, member)| member)
    }

    pub(super) fn tell(&mut self, member: MemberId, message: &Message<'_>) {
        self.outgoing.begin(message);
        _ = self.uplink.send(member, self.outgoing.bytes(), None, false);
    }

    /// A stopped process would only pile them up.
    fn takes_datagrams(&mut self, member: MemberId) -> bool {
        self.uplink.pressure(member) != Pressure::Stuck
    }

    /// Sends what has been begun.
    fn flood(&mut self, blocks: BTreeSet<Block>) {
        for block in blocks {
            if let Some(member) = self.reach(block).filter(|&it| self.takes_datagrams(it)) {
                _ = self.uplink.send(member, self.outgoing.bytes(), None, false);
            }
        }
    }

    fn send_packet(
        &mut self,
        member: MemberId,
        (packet, late): (&Packet, Option<Lateness>),
        memory: &mut dyn HostMemory,
    ) -> Result<(), Why> {
        if packet.transport == QpType::UD && !self.takes_datagrams(member) {
            return Err(Why::NobodyReads);
        }
        if let Some(lateness) = late {
            self.outgoing.begin(&Message::Late(Cow::Borrowed(packet), lateness));
        } else if self.routes.are_repeated || !self.outgoing.begin_brief(packet) {
            self.outgoing.begin(&Message::Packet(Cow::Borrowed(packet)));
        } else if self.routes.sent.get(&member) != Some(&packet.route) {
            self.routes.sent.insert(member, packet.route);
            self.tell(member, &Message::Route(packet.route));
            self.outgoing.begin_brief(packet);
        }
        let (len, fill) = (packet.data.len(), &mut |into: &mut _| read(&packet.data, into, memory));
        let bulk = match len {
            0 => None,
            1..=SHORT => fill(self.outgoing.extend(len as usize)).map(|()| None)?,
            _ => Some(Bulk { len, fill }),
        };
        if packet.is_one_sided() {
            self.polls.note_one_sided(true);
        }
        Ok(self.uplink.send(member, self.outgoing.bytes(), bulk, packet.is_one_sided())?)
    }

    /// The other processes that a multicast or a frame may go to.
    pub(super) fn flooded(&self) -> BTreeSet<Block> {
        let listeners = self.listeners.values().flatten().map(|&(block, _)| block);
        listeners.chain(self.steerers.keys().copied()).collect()
    }
}

impl World {
    /// Sends a packet to the other processes that it is for, and says whether that was all.
    pub(in crate::fabric) fn export_packet(&mut self, packet: &Packet) -> bool {
        self.remote.is_some() && self.export(packet, None)
    }

    pub(in crate::fabric) fn export_late_packet(&mut self, packet: &Packet, by: Lateness) -> bool {
        self.export(packet, Some(by))
    }

    fn export(&mut self, packet: &Packet, late: Option<Lateness>) -> bool {
        let Some(remote) = &mut self.remote else { return false };
        if let Some(group) = packet.route.group() {
            self.export_to_group(group, packet);
            return false;
        }
        let Some(member) = remote.reach(packet.destination()) else { return false };
        // It is on file before its answer can be.
        self.flush_recording();
        let Some(remote) = &mut self.remote else { return false };
        if let Err(why) = remote.send_packet(member, (packet, late), &mut *self.io.memory) {
            self.drop_packet(packet, why);
        }
        true
    }

    fn export_to_group(&mut self, group: Gid, packet: &Packet) {
        let listeners = self.remote.as_ref().and_then(|remote| remote.listeners.get(&group));
        let Some(listeners) = listeners else { return };
        let blocks = listeners.iter().map(|&(block, _)| block).collect();
        self.flush_recording();
        let Some(remote) = &mut self.remote else { return };
        remote.outgoing.begin(&Message::Packet(Cow::Borrowed(packet)));
        let payload = remote.outgoing.extend(packet.data.len() as usize);
        if read(&packet.data, payload, &mut *self.io.memory).is_ok() {
            remote.flood(blocks);
        }
    }

    pub(in crate::fabric) fn export_frame(&mut self, frame: &Frame) {
        if self.remote.as_ref().is_some_and(|remote| !remote.steerers.is_empty()) {
            self.flush_recording();
        }
        if let Some(remote) = self.remote.as_mut().filter(|remote| !remote.steerers.is_empty()) {
            remote.outgoing.begin(&Message::Frame(frame.from, frame.work));
            remote.outgoing.extend(frame.bytes.len()).copy_from_slice(&frame.bytes);
            remote.flood(remote.steerers.keys().copied().collect());
        }
    }

    /// Tells a requester in another process of a drop, unless that only follows from an earlier one.
    pub(in crate::fabric) fn export_drop(&mut self, packet: &Packet, why: &Why) {
        let is_news = !matches!(packet.transport, QpType::UD | QpType::UC)
            && !matches!(why, Why::PsnAhead { .. } | Why::Failing { .. });
        let Some(remote) = self.remote.as_mut().filter(|_| is_news) else { return };
        if let Some(member) = remote.reach(Block::of(packet.origin.qpn.0)) {
            let why = Cow::Owned(packet.explain_drop(why));
            remote.tell(member, &Message::Dropped(packet.origin, why));
        }
    }

    /// Handles the next message from another process, and says whether it is of a kind that no
    /// poll should have to wait for.
    #[inline]
    pub(super) fn import(&mut self, up_to_mark: bool) -> Option<bool> {
        let remote = self.remote.as_mut()?;
        let (from, bulk) = remote.uplink.receive(&mut remote.incoming, up_to_mark)?;
        let bytes = std::mem::take(&mut remote.incoming);
        Some(self.import_message(from, bytes, bulk))
    }

    #[inline(never)]
    fn import_message(&mut self, from: MemberId, bytes: Vec<u8>, bulk: Span) -> bool {
        // What its sender had announced comes first.
        self.follow_news();
        let is_urgent = if brief::starts(&bytes) {
            let route = self.remote.as_ref().and_then(|remote| remote.routes.received.get(&from));
            let mut rest = &bytes[..];
            match &mut route.and_then(|route| brief::read(&mut rest, route)) {
                Some(packet) => self.import_packet(packet, payload_in(rest, bulk), None),
                None => false,
            }
        } else {
            self.handle(from, &bytes, bulk)
        };
        if let Some(remote) = &mut self.remote {
            remote.incoming = bytes;
            remote.uplink.release();
        }
        self.settle();
        is_urgent
    }

    #[inline(never)]
    fn handle(&mut self, from: MemberId, bytes: &[u8], bulk: Span) -> bool {
        let Ok((message, rest)) = postcard::take_from_bytes(bytes) else { return false };
        let exists = |nic: u32| (nic as usize) < self.nics.len();
        match message {
            Message::Packet(mut packet) => {
                return self.import_packet(packet.to_mut(), payload_in(rest, bulk), None);
            }
            Message::Late(mut packet, by) => {
                return self.import_packet(packet.to_mut(), payload_in(rest, bulk), Some(by));
            }
            Message::Route(route) => {
                self.remote.iter_mut().for_each(|it| _ = it.routes.received.insert(from, route));
            }
            Message::Frame(from, work) if exists(from.nic) => {
                self.carry_frame(&Frame { from, context: None, work, bytes: rest.to_vec() });
            }
            Message::Dropped(origin, why) if exists(origin.nic) => {
                self.nics[origin.nic as usize].note_drop(origin, || why.into_owned());
            }
            Message::Probe(qpn, alarm, timeout) => self.meet_probe(qpn, alarm, timeout),
            Message::Echo(alarm) if exists(alarm.nic) => self.meet_echo(alarm),
            _ => {}
        }
        false
    }

    /// Like a sender's memory, the payload is there only until the packet has been delivered.
    fn import_packet(
        &mut self,
        packet: &mut Packet,
        payload: Span,
        late: Option<Lateness>,
    ) -> bool {
        if packet.origin.nic as usize >= self.nics.len() {
            return false;
        }
        let is_urgent = packet.is_one_sided() || !packet.ends_message();
        if let Some(remote) = self.remote.as_mut().filter(|_| packet.is_one_sided()) {
            remote.polls.note_one_sided(false);
        }
        if payload.len > 0 {
            packet.data = Data::Gather(Spans::from_buf([payload]));
        }
        // Later packets must not pass it, even if its fault had ended before this process joined.
        self.io.faults.hit_links |= late.is_some();
        match self.io.faults.hit_links {
            true => self.import_over_faulty_link(packet.clone(), late.unwrap_or_default()),
            false => _ = self.arrive(std::slice::from_mut(packet), u32::MAX),
        }
        is_urgent
    }
}

#[inline]
fn payload_in(rest: &[u8], bulk: Span) -> Span {
    if bulk.len > 0 { bulk } else { Span::pinned(rest.as_ptr().expose_provenance(), rest.len()) }
}
