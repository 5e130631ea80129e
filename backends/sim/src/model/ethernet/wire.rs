//! Frames as they leave and enter a port.

use smallvec::SmallVec;
use verbsim_api::Qpn;

use super::offload::FCS_LEN;
use super::steering::Entry;
use super::{Arrival, Headers, Why};
use crate::model::{ContextId, Core, Io, Nic, Port, PortId};

pub(in crate::model) const ETHERNET_HEADER: usize = 14;
/// What a frame has besides the MTU: an Ethernet header and one VLAN tag.
const OVERHEAD: usize = ETHERNET_HEADER + 4;

/// A frame without its FCS. It owns its bytes, since offloads change them on the way.
#[derive(Clone)]
pub(crate) struct Frame {
    pub from: PortId,
    /// The context that sent it, if that is this process's. It is not on the wire, and only its own
    /// port asks.
    pub context: Option<ContextId>,
    pub work: (verbsim_api::Qpn, crate::model::Work),
    pub bytes: Vec<u8>,
}

impl Frame {
    pub fn wire_len(&self) -> u32 {
        (self.bytes.len() + FCS_LEN) as u32
    }
}

/// What a device hands to the switch.
pub(crate) enum ToSwitch {
    Frame(Frame),
    /// A port without rules takes no frame, so floods can pass it by.
    Rules {
        at: PortId,
        has_rules: bool,
    },
}

impl Port {
    /// It has the usual Ethernet MTU among those that give its RDMA MTU.
    pub(in crate::model) fn longest_frame(&self) -> usize {
        let mtu = match self.max_payload() {
            256 => 576,
            512 => 1000,
            1024 => 1500,
            2048 => 2200,
            _ => 9000,
        };
        mtu + OVERHEAD
    }
}

impl Core {
    /// Empty buffers for frames.
    pub(in crate::model) fn spare_frames(&mut self) -> &mut Vec<Vec<u8>> {
        &mut self.ethernet.spare_buffers
    }
}

/// The QPs that get a frame, each with its tag.
type Takers = SmallVec<[(Qpn, u32); 4]>;

fn takers(entry: &Entry) -> impl Iterator<Item = (Qpn, u32)> {
    entry.qps.iter().map(|qpn| (qpn, entry.tag))
}

impl Nic {
    /// `None` while the port passes no frame at all.
    pub fn longest_frame(&self, port: u8) -> Option<usize> {
        self.port(port).ok().filter(|port| port.is_up()).map(Port::longest_frame)
    }

    pub fn has_sniffers(&self, port: u8) -> bool {
        self.core.ethernet.steering.get(&port).is_some_and(|it| it.sniffers().is_some())
    }

    /// Whether `frame` gets through `port`, in either direction.
    #[inline]
    pub fn passes_frame(&self, port: u8, frame: &Frame, headers: &Headers) -> Result<(), Why> {
        let (len, described) = (frame.bytes.len(), || Box::new(*headers));
        match self.longest_frame(port) {
            None => Err(Why::PortDown { port, frame: described() }),
            Some(most) if len > most => Err(Why::OverMtu { len, most, frame: described() }),
            Some(_) => Ok(()),
        }
    }

    /// Gives the sending port's sniffers their copies.
    pub fn sniff_sent_frame(
        &mut self,
        io: &mut Io,
        (frame, headers): (&Frame, &Headers),
        dropped: &mut dyn FnMut(Why),
    ) {
        let steering = self.core.ethernet.steering.get(&frame.from.port);
        if let Some(sniffers) = steering.and_then(|steering| steering.sniffers()) {
            self.hand_out(io, &takers(sniffers).collect::<Takers>(), (frame, headers), dropped);
        }
    }

    /// Steers a frame that has entered `port`, and says whether any rule matched it.
    pub fn steer_frame(
        &mut self,
        io: &mut Io,
        port: u8,
        (frame, headers): (&Frame, &Headers),
        dropped: &mut dyn FnMut(Why),
    ) -> bool {
        let ethernet = &mut self.core.ethernet;
        let Some(steering) = ethernet.steering.get(&port) else { return false };
        let (mut qps, mut is_matched) = (Takers::new(), false);
        steering.for_each_hit(headers, |entry| {
            is_matched = true;
            for counters in entry.counters.iter() {
                let counters = &mut ethernet.counters[counters];
                counters.frames += 1;
                counters.bytes += u64::from(frame.wire_len());
            }
            match entry.drops {
                true => dropped(Why::DroppedByRule { frame: Box::new(*headers) }),
                false => takers(entry).for_each(|taker| qps.push(taker)),
            }
        });
        self.hand_out(io, &qps, (frame, headers), dropped);
        is_matched
    }

    fn hand_out(
        &mut self,
        io: &mut Io,
        qps: &[(Qpn, u32)],
        (frame, headers): (&Frame, &Headers),
        dropped: &mut dyn FnMut(Why),
    ) {
        for &(qpn, tag) in qps {
            if let Err(why) = self.receive_frame(io, qpn, &Arrival { frame, headers, tag }) {
                dropped(why);
            }
        }
    }

    /// Takes back the buffer of a frame of its own that the switch is done with.
    #[inline]
    pub fn recycle_frame(&mut self, frame: &mut Frame) {
        frame.bytes.clear();
        self.core.ethernet.spare_buffers.push(std::mem::take(&mut frame.bytes));
    }
}
