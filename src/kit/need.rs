//! What a test needs of a device.

use std::fmt;

use crate::Result;

macro_rules! needs {
    ($($variant:ident => $words:literal,)*) => {
        /// Something that a test needs of a device. Where no flag advertises it, the kit tries it out.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Need {
            $(#[doc = concat!("It has ", $words, ".")] $variant,)*
        }

        impl Need {
            /// Every need.
            pub const ALL: &[Self] = &[$(Self::$variant),*];
        }

        impl fmt::Display for Need {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self {
                    $(Self::$variant => $words,)*
                })
            }
        }
    };
}

needs! {
    Roce => "an Ethernet link",
    Infiniband => "an InfiniBand link",
    Rc => "RC QPs",
    Uc => "UC QPs",
    Ud => "UD QPs",
    Xrc => "XRC",
    Dc => "DC",
    DcStreams => "DC streams",
    AhMapping => "the mapping of address handles to QPs",
    Srd => "SRD",
    SrdRdma => "reads and writes on SRD",
    SourceGid => "the GID of an unknown sender in completions",
    Atomics => "atomics",
    AtomicWrite => "atomic writes",
    Flush => "flushes",
    PersistentFlush => "persistent flushes of ordinary memory",
    Batch => "batches",
    Sqd => "the SQD state",
    Sqe => "the SQE state",
    Grh => "a GRH in front of datagrams",
    Srq => "SRQs",
    SrqResize => "SRQ resizing",
    CqResize => "CQ resizing",
    Timestamps => "completion timestamps",
    Rereg => "re-registration",
    ExtendedMr => "extended registration",
    ZeroBased => "zero-based regions",
    NullMr => "the null region",
    Dmabuf => "dma-buf registration of an ordinary file",
    DeviceMemory => "device memory",
    Windows => "memory windows",
    ParentDomains => "parent and thread domains",
    Odp => "on-demand paging for RC's sends, writes and reads",
    OdpImplicit => "implicit on-demand regions",
    OdpAtomics => "on-demand paging for atomics",
    OdpAtomicWrite => "on-demand paging for atomic writes",
    OdpFlush => "on-demand paging for flushes",
    OdpUd => "on-demand paging for UD's sends",
    OdpXrc => "on-demand paging for XRC",
    OdpDc => "on-demand paging for DC",
    HugePages => "on-demand regions in huge pages",
    Multicast => "multicast",
    Cm => "rdma_cm",
    RawPacket => "raw packet QPs",
    Rss => "RSS",
    RawOffloads => "TSO, checksum, VLAN, FCS and tunnel offloads",
    RateLimit => "rate limits",
    FlowCounters => "flow counters",
}

impl Need {
    /// Whether it takes `CAP_NET_RAW`, which the kit then gives the simulated program.
    #[cfg(feature = "sim")]
    pub(super) fn takes_privilege(self) -> bool {
        matches!(self, Self::RawPacket)
    }
}

/// What a test can run on, or else why it must be ignored.
pub(super) type Plan<T> = Result<T, String>;

/// `None` if `is_met` holds for all of `needs`, and else "`who` lacks …".
pub(super) fn shortfall(
    who: &str,
    needs: &[Need],
    mut is_met: impl FnMut(Need) -> Result<bool>,
) -> Result<Option<String>> {
    let mut lacking = Vec::new();
    for &need in needs {
        if !is_met(need)? {
            lacking.push(need.to_string());
        }
    }
    Ok((!lacking.is_empty()).then(|| format!("{who} lacks {}", lacking.join(" and "))))
}
