//! The sending end of a link.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use verbsim_sim::remote::{Bulk, Pressure, Unmapped};

use crate::shared::{Bell, Producer, RingPlace};

/// How long a process may read nothing before datagrams no longer wait for it.
const PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Outbound {
    pub place: RingPlace,
    ring: Producer,
    bell: Bell,
    /// What the ring had no room for. Senders pause long before, so only answers get here.
    backlog: VecDeque<Vec<u8>>,
    /// Whether the bell is to ring, and if so whether urgently.
    owes_ring: Option<bool>,
    /// The reader's progress when the ring was last found full, and since when it has stood there.
    standstill: Option<(u64, Instant)>,
}

impl Outbound {
    pub fn new(place: RingPlace, ring: Producer, bell: Bell) -> Self {
        Self { place, ring, bell, backlog: VecDeque::new(), owes_ring: None, standstill: None }
    }

    pub fn needs_flush(&self) -> bool {
        self.owes_ring.is_some() || !self.backlog.is_empty()
    }

    pub fn send(
        &mut self,
        message: &[u8],
        mut bulk: Option<Bulk<'_>>,
        is_urgent: bool,
    ) -> Result<(), Unmapped> {
        *self.owes_ring.get_or_insert_default() |= is_urgent;
        if self.backlog.is_empty() && self.ring.push(message, bulk.as_mut())? {
            return Ok(());
        }
        let mut whole = message.to_vec();
        bulk.map_or(Ok(()), |bulk| bulk.append_to(&mut whole))?;
        self.backlog.push_back(whole);
        Ok(())
    }

    pub fn flush(&mut self) {
        let fits =
            |ring: &mut Producer, message: &[u8]| matches!(ring.push(message, None), Ok(true));
        while self.can_send_backlog() {
            while self.backlog.pop_front_if(|message| fits(&mut self.ring, message)).is_some() {}
            self.owes_ring.get_or_insert_default();
        }
        if let Some(is_urgent) = self.owes_ring.take() {
            self.bell.announce(is_urgent);
        }
    }

    pub fn can_send_backlog(&mut self) -> bool {
        !self.backlog.is_empty() && self.ring.has_room()
    }

    pub fn pressure(&mut self) -> Pressure {
        if self.ring.has_room() && self.backlog.is_empty() {
            return Pressure::Clear;
        }
        let progress = self.ring.progress();
        self.standstill.take_if(|(stood_at, _)| *stood_at != progress);
        let (_, since) = self.standstill.get_or_insert_with(|| (progress, Instant::now()));
        if since.elapsed() < PATIENCE { Pressure::Full } else { Pressure::Stuck }
    }
}
