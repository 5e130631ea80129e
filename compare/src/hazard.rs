//! Departures that the model does not play: races, missing checks and crashes. Programs keep clear of
//! them on the devices that have them.

const SOFT_ROCE: u32 = 0xff_ffff;

macro_rules! hazards {
    ($($(#[$meta:meta])* $variant:ident = $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Hazard {
            $($(#[$meta])* $variant,)*
        }

        impl Hazard {
            const ALL: &[Self] = &[$(Self::$variant),*];

            /// In reports and in `docs/fidelity.md`.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

hazards! {
    /// Invalidating a window that is free. The bench does that on no device.
    FreeWindow = "free-invalidate-crashes",
    /// A flush that reaches a QP whose `max_dest_rd_atomic` is 0.
    FlushWithoutDepth = "depthless-flush-crashes",
    /// A send that is refused before RTS stays in the queue.
    EarlySend = "refused-send-stays",
    /// A modify without `STATE` is not held against the table.
    StatelessModify = "stateless-modify-unchecked",
    /// `pkey_index` and `max_dest_rd_atomic` may exceed their limits.
    UncheckedLimits = "limits-unchecked",
    /// A window's key reaches all of its region.
    WindowBounds = "window-bounds-unchecked",
    /// A read's answer may come in packets of any size.
    UnequalMtus = "read-mtu-unchecked",
    /// Every entry of a batched request counts as long as the first, in all but recent providers.
    UnevenEntries = "batch-entries-miscounted",
    /// A duplicate is acknowledged with a PSN that only sends, writes and atomics set.
    Duplicates = "duplicate-ack-psn",
    /// A fenced request that is sent again waits for the reads behind it, and so for ever.
    RetriedFence = "retried-fence-hangs",
    /// A bind behind a request that is sent again runs again, and fails.
    RetriedBind = "retried-bind-fails",
    /// In SQD, a request that waits to be sent again may or may not count as started.
    RetriedDrain = "drained-too-early",
    /// After a reset with requests in the send queue, the QP runs empty ones in their place.
    BusyReset = "reset-leaves-requests",
    /// Behind a read or an atomic, it is a race how many requests a local error cuts ahead of.
    CutAhead = "cut-ahead-races",
    /// A UC QP that has dropped the end of a message drops the next ones too.
    BrokenMessage = "uc-stays-broken",
    /// `QP_LAST_WQE_REACHED` comes again and again.
    RepeatedLastWqe = "last-wqe-repeats",
}

impl Hazard {
    /// Those that crash a kernel are avoided even on request not to.
    pub fn of_maker(vendor_id: u32, avoids_all: bool) -> &'static [Self] {
        match vendor_id {
            SOFT_ROCE if avoids_all => Self::ALL,
            SOFT_ROCE => &[Self::FreeWindow, Self::FlushWithoutDepth],
            _ => &[],
        }
    }
}

#[cfg(test)]
mod tests {
    use verbsim::sim::Variation;

    use super::*;

    #[test]
    fn the_manual_has_every_name_under_its_heading() {
        let page = include_str!("../../docs/fidelity.md");
        let rows_under = |heading: &str| {
            let section = page.split_once(&format!("## {heading}\n")).unwrap().1;
            section.split("\n#").next().unwrap()
        };
        let variations = Variation::ALL.iter().map(|it| {
            (
                if it.is_allowed {
                    "Choices"
                } else if it.maker == SOFT_ROCE {
                    "Played by the `rxe` profile"
                } else {
                    "Other makers"
                },
                it.name,
            )
        });
        let hazards = Hazard::ALL.iter().map(|it| ("Not played", it.name()));
        for (heading, name) in variations.chain(hazards) {
            assert!(
                rows_under(heading).contains(&format!("| `{name}` |")),
                "{name}, under {heading}"
            );
        }
    }
}
