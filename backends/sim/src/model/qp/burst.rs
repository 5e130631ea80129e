//! How much a QP sends before it lets time pass.
//!
//! A long message lands gradually: first one burst, and then strides of up to 1 MiB. A stride leaves
//! once its time on the wire is over. It is one train, so the copy is all that it costs.

use std::time::Duration;

use verbsim_api::Opcode;

use super::Engine;
use crate::model::Late;
use crate::model::time::wire_time;

const HEADER_BYTES: u32 = 64;
const MOST_PACKETS: u32 = 64;
const MOST_BYTES: u32 = 64 << 10;
const LONGEST_STRIDE: u32 = 1 << 20;
/// Between processes the copies take real time, and a full ring holds a sender back. So the wire is
/// this many times as fast there, or it would be the slowest of the three.
const SHARED_SPEED_UP: u32 = 8;
/// With its burst, it must fit the half of a ring that senders keep free.
const LONGEST_SHARED_STRIDE: u32 = 64 << 10;

fn speed_up(is_shared: bool) -> u32 {
    if is_shared { SHARED_SPEED_UP } else { 1 }
}

#[derive(Clone, Copy)]
pub(super) struct Burst {
    pub packets: u32,
    /// With their headers.
    pub bytes: u32,
    most_packets: u32,
    /// Those of a stride, whose time has passed already.
    prepaid_bytes: u32,
    /// What an unkind schedule adds to the time that it takes.
    pause: Duration,
    speed_up: u32,
}

/// The middle packets of a message that go with the next burst, on top of its own.
#[derive(Clone, Copy, Default)]
pub(super) struct Stride {
    packets: u16,
    mtu: u16,
    is_shared: bool,
}

impl Stride {
    fn bytes(self) -> u32 {
        u32::from(self.packets) * (HEADER_BYTES + u32::from(self.mtu))
    }

    pub fn time(self) -> Duration {
        wire_time(self.bytes() / speed_up(self.is_shared))
    }
}

impl Burst {
    pub fn new() -> Self {
        Self {
            packets: 0,
            bytes: 0,
            most_packets: MOST_PACKETS,
            prepaid_bytes: 0,
            pause: Duration::ZERO,
            speed_up: 1,
        }
    }

    #[inline]
    pub fn add(&mut self, packets: u32, payload_len: u32) {
        self.packets += packets;
        self.bytes += packets * HEADER_BYTES + payload_len;
    }

    pub fn payload_bytes(&self) -> u32 {
        self.bytes - self.packets * HEADER_BYTES
    }

    /// How many full packets it takes until it is full.
    pub fn room_for(&self, mtu: u32) -> u32 {
        let by_bytes = (MOST_BYTES + self.prepaid_bytes - self.bytes).div_ceil(HEADER_BYTES + mtu);
        by_bytes.min(self.most_packets - self.packets)
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.packets >= self.most_packets || self.bytes >= MOST_BYTES + self.prepaid_bytes
    }

    /// The time until the next, but for its stride.
    pub fn rest(&self) -> Duration {
        wire_time(self.bytes.saturating_sub(self.prepaid_bytes) / self.speed_up) + self.pause
    }
}

impl Engine<'_> {
    #[inline]
    pub(super) fn begin_burst(&mut self, stride: Stride) -> Burst {
        match self.io.lateness(Late::Rest) {
            Some(pause) => Burst { most_packets: 1 << self.io.whim(4), pause, ..Burst::new() },
            None => Burst {
                most_packets: MOST_PACKETS + u32::from(stride.packets),
                prepaid_bytes: stride.bytes(),
                speed_up: speed_up(self.core.sharing.is_some()),
                ..Burst::new()
            },
        }
    }

    /// The next stride of a message that has begun, and has so many packets `left`. There is none
    /// where a loss would have all of it sent again.
    pub(super) fn stride_for(&mut self, left: u32) -> Stride {
        if self.io.faults.hit_links || self.io.unkindness.is_some() {
            return Stride::default();
        }
        let (mtu, is_shared) = (self.mtu(), self.core.sharing.is_some());
        let longest = if is_shared { LONGEST_SHARED_STRIDE } else { LONGEST_STRIDE };
        Stride {
            packets: left.saturating_sub(1).min(longest / mtu) as u16,
            mtu: mtu as u16,
            is_shared,
        }
    }

    /// How long the peer may be silent while it strides through the oldest request's answer.
    #[inline]
    pub(super) fn silence_of_a_stride(&mut self) -> Duration {
        let lane = &self.qp.lane;
        match lane
            .wqes
            .front()
            .filter(|wqe| lane.requester.fetches > 0 && wqe.opcode == Opcode::RDMA_READ)
        {
            Some(read) if read.first_psn.is_before(lane.requester.unacked) => {
                let left = read.end_psn().since(lane.requester.unacked);
                self.stride_for(left).time()
            }
            _ => Duration::ZERO,
        }
    }
}
