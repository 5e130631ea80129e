//! The Ethernet switch, for raw frames. It knows each port's own address, and learns no others.

use std::collections::BTreeSet;

use super::check::explain_frame_drop;
use super::network::Network;
use super::world::World;
use crate::model::ethernet::{Frame, Headers, Lookups, ToSwitch, Why};
use crate::model::{Mac, PortId};
use crate::record::Recorder;

#[derive(Default)]
pub(super) struct Switch {
    /// The ports that have rules. A flood visits only these.
    listeners: BTreeSet<PortId>,
}

/// From one port to the one that has an address, with both up.
struct Way {
    from: PortId,
    address: [u8; 6],
    to: PortId,
    longest: usize,
}

impl Way {
    fn takes(&self, Frame { from, bytes, .. }: &Frame) -> bool {
        *from == self.from && bytes.len() <= self.longest && bytes.starts_with(&self.address)
    }
}

/// It takes two parts of the world, since the others are in use while a frame is steered.
pub(super) fn drop_frame(network: &mut Network, recorder: &mut Option<Box<Recorder>>, why: Why) {
    recorder.iter_mut().for_each(|recorder| recorder.note_frame_drop(&why));
    if !matches!(why, Why::NoRule { .. }) {
        explain_frame_drop(&why);
    }
    network.count_drop(why);
}

impl World {
    /// Takes `input`, and those frames behind it in the queue that go the same way.
    pub(super) fn switch_frame(&mut self, input: ToSwitch) {
        match input {
            ToSwitch::Rules { at, has_rules: true } => _ = self.switch.listeners.insert(at),
            ToSwitch::Rules { at, has_rules: false } => _ = self.switch.listeners.remove(&at),
            ToSwitch::Frame(mut frame) => {
                self.count_frame(&frame);
                self.record_frame(&frame);
                self.export_frame(&frame);
                self.carry_frame(&frame);
                if let Some(way) = self.open_way(&frame) {
                    self.carry_followers(&way);
                }
                self.nics[frame.from.nic as usize].recycle_frame(&mut frame);
            }
        }
    }

    /// The way that `frame` has gone, if others wait, and nothing on it looks at a frame or harms it.
    fn open_way(&self, frame: &Frame) -> Option<Way> {
        let (from, sender) = (frame.from, &self.nics[frame.from.nic as usize]);
        let is_watched = self.remote.is_some() || self.recorder.is_some() || self.io.is_recorded;
        if self.io.frames.is_empty()
            || is_watched
            || self.io.faults.hit_links
            || sender.has_sniffers(from.port)
        {
            return None;
        }
        let address = *frame.bytes.first_chunk()?;
        let to = self.port_with(Mac(address))?;
        let longest = sender.longest_frame(from.port)?;
        let longest = longest.min(self.nics[to.nic as usize].longest_frame(to.port)?);
        Some(Way { from, address, to, longest })
    }

    /// No time passes meanwhile, so the ports stay as they are.
    fn carry_followers(&mut self, way: &Way) {
        // The frames stay where they are, since they are large.
        let (mut queue, mut lookups) = (std::mem::take(&mut self.io.frames), Lookups::default());
        let mut headers = Headers::default();
        while let Some(ToSwitch::Frame(frame)) = queue.front_mut()
            && way.takes(frame)
        {
            headers.replace_with(&frame.bytes);
            let to = &mut self.nics[way.to.nic as usize];
            if !to.take_frame_express(&mut self.io, way.to.port, (frame, &headers), &mut lookups)
                && !self.steer(way.to, frame, &headers)
            {
                self.drop_uncarried(Why::NoRule { frame: Box::new(headers) });
            }
            self.nics[way.from.nic as usize].recycle_frame(frame);
            queue.pop_front();
        }
        queue.append(&mut self.io.frames);
        self.io.frames = queue;
    }

    pub(super) fn carry_frame(&mut self, frame: &Frame) {
        if let Err(why) = self.carry(frame, &Headers::parse(&frame.bytes)) {
            self.drop_uncarried(why);
        }
    }

    fn drop_uncarried(&mut self, why: Why) {
        if matches!(why, Why::NoRule { .. }) && self.is_only_receiver(None) {
            explain_frame_drop(&why);
        }
        drop_frame(&mut self.network, &mut self.recorder, why);
    }

    /// A flooded frame that some port wants is not counted as dropped by those that do not.
    fn carry(&mut self, frame: &Frame, headers: &Headers) -> Result<(), Why> {
        let (from, sender) = (frame.from, &mut self.nics[frame.from.nic as usize]);
        sender.passes_frame(from.port, frame, headers)?;
        let dropped = &mut |why: Why| drop_frame(&mut self.network, &mut self.recorder, why);
        sender.sniff_sent_frame(&mut self.io, (frame, headers), dropped);

        let mut is_accounted_for = false;
        if let Some(to) = self.addressee(headers) {
            is_accounted_for = self.offer(to, frame, headers);
        } else {
            let listeners = std::mem::take(&mut self.switch.listeners);
            for &to in listeners.iter().filter(|&&to| to != from || headers.is_multicast()) {
                is_accounted_for |= self.offer(to, frame, headers);
            }
            self.switch.listeners = listeners;
        }
        if is_accounted_for { Ok(()) } else { Err(Why::NoRule { frame: Box::new(*headers) }) }
    }

    pub(super) fn addressee(&self, headers: &Headers) -> Option<PortId> {
        self.port_with(headers.outer.ethernet?.dst)
    }

    fn port_with(&self, address: Mac) -> Option<PortId> {
        let to = address.port()?;
        self.nics.get(to.nic as usize)?.port(to.port).ok()?.is_ethernet().then_some(to)
    }

    /// Says whether the frame met a rule there, or was counted as dropped on the way.
    fn offer(&mut self, to: PortId, frame: &Frame, headers: &Headers) -> bool {
        if self.io.faults.hit_links && to != frame.from {
            match self.frame_crosses(to, frame, headers) {
                Ok(true) => return self.enter(to, frame, headers),
                Ok(false) => {}
                Err(why) => drop_frame(&mut self.network, &mut self.recorder, why),
            }
            return true;
        }
        self.enter(to, frame, headers)
    }

    /// A frame that was late arrives.
    pub(super) fn land_frame(&mut self, frame: &Frame, to: PortId) {
        let headers = Headers::parse(&frame.bytes);
        if !self.enter(to, frame, &headers) {
            let why = Why::NoRule { frame: Box::new(headers) };
            drop_frame(&mut self.network, &mut self.recorder, why);
        }
    }

    fn enter(&mut self, to: PortId, frame: &Frame, headers: &Headers) -> bool {
        if let Err(why) = self.nics[to.nic as usize].passes_frame(to.port, frame, headers) {
            drop_frame(&mut self.network, &mut self.recorder, why);
            return true;
        }
        self.steer(to, frame, headers)
    }

    fn steer(&mut self, to: PortId, frame: &Frame, headers: &Headers) -> bool {
        let dropped = &mut |why: Why| drop_frame(&mut self.network, &mut self.recorder, why);
        self.nics[to.nic as usize].steer_frame(&mut self.io, to.port, (frame, headers), dropped)
    }
}
