//! What goes through a ring, as bytes.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use verbsim_api::Qpn;

use super::{MemberId, brief};
use crate::fabric::faults::Lateness;
use crate::model::{Alarm, Origin, Packet, PortId, Route, Why, Work};

/// Enough for all but a long explanation.
const FIRST_ROOM: usize = 512;

/// A payload follows it as it is.
#[derive(Serialize, Deserialize)]
pub(super) enum Message<'a> {
    Packet(Cow<'a, Packet>),
    Frame(PortId, (Qpn, Work)),
    /// For the explanation that the requester gives if it runs out of retries.
    Dropped(Origin, Cow<'a, Why>),
    /// Asks for an echo, once the QP has answered all that came before. The time is
    /// the requester's timeout.
    Probe(Qpn, Alarm, Duration),
    Echo(Alarm),
    /// A packet that a fault holds up.
    Late(Cow<'a, Packet>, Lateness),
    /// The route of the [`brief`] packets from here on.
    Route(Route),
}

/// The last route on each link.
#[derive(Default)]
pub(super) struct Routes {
    pub sent: BTreeMap<MemberId, Route>,
    pub received: BTreeMap<MemberId, Route>,
    /// Has every packet go as a [`Message::Packet`], which a fuzz target can take apart.
    pub are_repeated: bool,
}

impl Routes {
    pub fn forget(&mut self, member: MemberId) {
        self.sent.remove(&member);
        self.received.remove(&member);
    }
}

/// The message that is being made.
#[derive(Default)]
pub(super) struct Draft {
    room: Vec<u8>,
    len: usize,
}

impl Draft {
    /// Says whether the packet has a brief form.
    #[inline]
    pub fn begin_brief(&mut self, packet: &Packet) -> bool {
        self.len = 0;
        let room = self.extend(brief::LONGEST).first_chunk_mut();
        self.len = room.and_then(|room| brief::write(packet, room)).unwrap_or(0);
        self.len > 0
    }

    pub fn begin(&mut self, message: &Message<'_>) {
        self.len = loop {
            match postcard::to_slice(message, &mut self.room) {
                Ok(bytes) => break bytes.len(),
                Err(postcard::Error::SerializeBufferFull) => {
                    self.room.resize(FIRST_ROOM + 2 * self.room.len(), 0);
                }
                Err(error) => unreachable!("a message cannot be encoded: {error}"),
            }
        };
    }

    /// Adds `len` bytes, for the caller to fill.
    #[inline]
    pub fn extend(&mut self, len: usize) -> &mut [u8] {
        let start = self.len;
        self.len += len;
        if self.room.len() < self.len {
            self.room.resize(self.len, 0);
        }
        &mut self.room[start..self.len]
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.room[..self.len]
    }
}
