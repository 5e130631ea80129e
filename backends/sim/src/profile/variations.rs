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
        choice("bad-invalidate-acknowledged", SOFT_ROCE, |it| {
            it.acknowledges_bad_invalidate = true
        }),
        choice("long-datagram-succeeds", SOFT_ROCE, |it| it.swallows_long_datagram = true),
        choice("zero-depth-stalls", SOFT_ROCE, |it| it.least_read_depth = 0),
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
        departure("key-before-alignment", SOFT_ROCE, |it| it.checks_key_before_alignment = true),
        departure("no-invalidate-on-uc", SOFT_ROCE, |it| it.invalidates_on_uc = false),
        departure("receive-statuses", SOFT_ROCE, |it| {
            it.receive_too_small = Status::REM_INV_REQ_ERR;
            it.receive_bad_key = Status::LOC_QP_OP_ERR;
            it.receive_bad_rkey = Status::REM_ACCESS_ERR;
            it.receive_bad_invalidate = Status::REM_INV_REQ_ERR;
        }),
        departure("short-receive-as-bad-key", SOFT_ROCE, |it| it.short_receive_is_bad_key = true),
        departure("long-datagram-spends-srq", SOFT_ROCE, |it| {
            it.long_datagram_spends_shared_receive = true;
        }),
        departure("local-error-flushed", SOFT_ROCE, |it| it.hides_local_errors = true),
        departure("local-error-cuts-ahead", SOFT_ROCE, |it| it.local_errors_cut_ahead = true),
        departure("late-receive-not-flushed", SOFT_ROCE, |it| it.flushes_receives_at_post = false),
        departure("failure-not-solicited", SOFT_ROCE, |it| it.failures_are_solicited = false),
        departure("invalidate-misflagged", SOFT_ROCE, |it| it.flags_invalidation = false),
        departure("own-qkey-ignored", SOFT_ROCE, |it| it.substitutes_own_qkey = false),
        departure("drained-unasked", SOFT_ROCE, |it| it.always_reports_drained = true),
        departure("no-resume-after-sqd", SOFT_ROCE, |it| it.resumes_after_sqd = false),
        departure("srq-uses-qps-pd", SOFT_ROCE, |it| it.shared_receives_use_qps_domain = true),
        departure("retry-7-endless", SOFT_ROCE, |it| it.retries_without_end = true),
        departure("rnr-takes-a-retry", SOFT_ROCE, |it| it.naks_sequence_after_rnr = true),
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
