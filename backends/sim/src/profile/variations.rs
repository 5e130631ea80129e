//! The ways in which known devices answer a program differently from the default profile.
//!
//! A profile has all of its maker's. `verbsim compare` turns them on one by one, to say which of them
//! a real device shows.

use verbsim_api::{Errno, LinkLayer, Status};

use super::devices::{AMAZON, MELLANOX, SOFT_ROCE};
use super::{AtomicLength, Profile, Quirks};

/// One way in which a device differs from the default profile.
#[derive(Debug)]
pub struct Variation {
    /// Its name in reports and in `docs/fidelity.md`.
    pub name: &'static str,
    /// Whether the rules leave it open. Otherwise it is a departure, which only its maker is forgiven.
    pub is_allowed: bool,
    /// The vendor id of the devices that have it.
    pub maker: u32,
    apply: fn(&mut Quirks),
}

const fn choice(name: &'static str, maker: u32, apply: fn(&mut Quirks)) -> Variation {
    Variation { name, is_allowed: true, maker, apply }
}

const fn departure(name: &'static str, maker: u32, apply: fn(&mut Quirks)) -> Variation {
    Variation { name, is_allowed: false, maker, apply }
}

impl Variation {
    /// Every one.
    pub const ALL: &[Self] = &[
        choice("bad-send-enomem", MELLANOX, |it| it.bad_send_errno = Errno::ENOMEM),
        choice("long-datagram-fails-receive", MELLANOX, |it| it.long_datagram_fails_receive = true),
        choice("batch-enospc", SOFT_ROCE, |it| it.batch_overflow_errno = Some(Errno::ENOSPC)),
        choice("invalidate-waits", SOFT_ROCE, |it| it.fences_local_invalidates = true),
        departure("short-atomic-runs", MELLANOX, |it| {
            it.atomic_length = AtomicLength::CountsAsEight;
        }),
        departure("few-attributes", AMAZON, |it| it.has_few_attributes = true),
        departure("plain-posts-only", AMAZON, |it| it.takes_only_plain_posts = true),
        departure("no-grh", AMAZON, |it| it.reports_grh = false),
        departure("no-sqe", SOFT_ROCE, |it| it.has_sqe = false),
        departure("no-responder-events", SOFT_ROCE, |it| it.has_responder_events = false),
        departure("atomic-refused-at-post", SOFT_ROCE, |it| {
            it.atomic_length = AtomicLength::RefusedAtPost;
        }),
        departure("long-datagram-succeeds", SOFT_ROCE, |it| it.swallows_long_datagram = true),
        departure("no-invalidate-on-uc", SOFT_ROCE, |it| it.invalidates_on_uc = false),
        departure("receive-statuses", SOFT_ROCE, |it| {
            it.receive_too_small = Status::REM_INV_REQ_ERR;
            it.receive_bad_key = Status::LOC_QP_OP_ERR;
            it.receive_bad_rkey = Status::REM_ACCESS_ERR;
            it.receive_bad_invalidate = Status::REM_INV_REQ_ERR;
        }),
        departure("invalidate-status", SOFT_ROCE, |it| it.bad_invalidate = Status::LOC_QP_OP_ERR),
    ];

    /// The default profile for a link layer, with these variations.
    pub fn profile<'a>(link: LinkLayer, variations: impl IntoIterator<Item = &'a Self>) -> Profile {
        let base = match link {
            LinkLayer::ETHERNET => Profile::roce(),
            LinkLayer::INFINIBAND => Profile::ib(),
            _ => Profile::efa(),
        };
        Profile { quirks: Quirks::STRICT.with(variations), ..base }
    }
}

impl Quirks {
    fn with<'a>(mut self, variations: impl IntoIterator<Item = &'a Variation>) -> Self {
        variations.into_iter().for_each(|variation| (variation.apply)(&mut self));
        self
    }

    pub(super) fn with_variations_of(self, maker: u32) -> Self {
        self.with(Variation::ALL.iter().filter(|variation| variation.maker == maker))
    }
}
