//! Numbers that mean different things, as different types.

use std::fmt;

macro_rules! numbers {
    ($($(#[$meta:meta])* $name:ident($repr:ty);)*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        #[repr(transparent)]
        pub struct $name(pub $repr);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{:#x}", self.0)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}({self})", stringify!($name))
            }
        }
    )*};
}

numbers! {
    /// A queue pair number, unique on its device. 24 bits travel on the wire.
    Qpn(u32);
    /// The number by which senders name an XRC SRQ.
    Srqn(u32);
    /// An InfiniBand local identifier: a port's address inside its subnet.
    Lid(u16);
    /// The key with which local requests name a memory region.
    Lkey(u32);
    /// The key with which a peer names a memory region.
    Rkey(u32);
    /// A value chosen when a queue is created. Events name the object by it.
    Tag(u64);
    /// A backend's name for a protection domain.
    PdHandle(u64);
    /// A backend's name for a memory region.
    MrHandle(u64);
    /// A backend's name for a completion channel.
    ChannelHandle(u64);
    /// A backend's name for a completion queue.
    CqHandle(u64);
    /// A backend's name for a queue pair.
    QpHandle(u64);
    /// A backend's name for a shared receive queue.
    SrqHandle(u64);
    /// A backend's name for an address handle.
    AhHandle(u64);
    /// A backend's name for a memory window.
    MwHandle(u64);
    /// A backend's name for device memory.
    DmHandle(u64);
    /// A backend's name for a thread domain.
    TdHandle(u64);
    /// A backend's name for an open XRC domain.
    XrcdHandle(u64);
    /// A backend's name for a work queue.
    WqHandle(u64);
    /// A backend's name for an indirection table.
    TableHandle(u64);
    /// A backend's name for a steering rule.
    FlowHandle(u64);
    /// A backend's name for a set of flow counters.
    CountersHandle(u64);
}

impl Qpn {
    /// Where every multicast datagram goes.
    pub const MULTICAST: Self = Self(0xff_ffff);
}

/// A packet sequence number: 24 bits that wrap.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize,
)]
pub struct Psn(#[serde(deserialize_with = "low_24_bits")] u32);

fn low_24_bits<'de, D: serde::Deserializer<'de>>(from: D) -> Result<u32, D::Error> {
    serde::Deserialize::deserialize(from).map(|value| Psn::new(value).0)
}

impl Psn {
    /// The last number before the wrap.
    pub const MAX: Self = Self(0xff_ffff);

    /// Half of the number space. A PSN up to this far behind another counts as earlier.
    pub const WINDOW: u32 = 1 << 23;

    /// Keeps the low 24 bits, as `ibv_modify_qp` does.
    pub const fn new(value: u32) -> Self {
        Self(value & Self::MAX.0)
    }

    /// The number, below 2²⁴.
    pub const fn get(self) -> u32 {
        self.0
    }

    /// The PSN `count` packets later.
    #[must_use]
    pub const fn plus(self, count: u32) -> Self {
        Self::new(self.0.wrapping_add(count))
    }

    /// The PSN one packet earlier.
    #[must_use]
    pub const fn previous(self) -> Self {
        Self::new(self.0.wrapping_sub(1))
    }

    /// How many packets lead from `earlier` to this one.
    pub const fn since(self, earlier: Self) -> u32 {
        Self::new(self.0.wrapping_sub(earlier.0)).0
    }

    /// Whether this one lies in the half of the number space behind `other`.
    pub const fn is_before(self, other: Self) -> bool {
        matches!(other.since(self), 1..=Self::WINDOW)
    }
}

impl fmt::Display for Psn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::Psn;

    #[test]
    fn psns_wrap_at_24_bits() {
        assert_eq!(Psn::MAX.plus(2), Psn::new(1));
        assert_eq!(Psn::new(0).previous(), Psn::MAX);
        assert_eq!(Psn::new(1).since(Psn::MAX), 2);
        assert_eq!(Psn::new(0x1200_0034).get(), 0x34);
    }

    #[test]
    fn half_the_space_counts_as_earlier() {
        let now = Psn::new(5);
        assert!(Psn::MAX.is_before(now));
        assert!(now.plus(Psn::WINDOW).is_before(now));
        assert!(!now.plus(Psn::WINDOW - 1).is_before(now));
        assert!(!now.is_before(now));
    }
}
