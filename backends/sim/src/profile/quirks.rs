//! The places where NICs differ.

use verbsim_api::{Errno, Status};

/// The real size of a queue, given the size that was asked for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Rounding {
    Exact,
    PowerOfTwo,
    /// A ring of a power of two that keeps one entry spare.
    OneBelowPowerOfTwo,
}

impl Rounding {
    pub fn apply(self, asked: u32, most: u32) -> u32 {
        let ring = |entries: u32| u64::from(entries).next_power_of_two();
        let size = match self {
            _ if asked == 0 => 0,
            Self::Exact => asked.into(),
            Self::PowerOfTwo => ring(asked),
            Self::OneBelowPowerOfTwo => ring(asked.saturating_add(1)) - 1,
        };
        size.min(most.into()) as u32
    }
}

/// What becomes of an atomic whose buffer is under 8 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AtomicLength {
    FailsWhenRun,
    CountsAsEight,
    /// In a list it is refused, and so is a misaligned target. In a batch it runs, and then fails.
    RefusedAtPost,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Quirks {
    pub qp_sizes: Rounding,
    pub cq_and_srq_sizes: Rounding,
    /// A send's gather entries and its inline data share their room, so asking for one gives both.
    pub inline_shares_sge_room: bool,
    pub has_roce_v1: bool,
    pub has_sqd: bool,
    /// Without it, a failed send moves UC and UD to ERR.
    pub has_sqe: bool,
    pub has_srq_on_uc: bool,
    /// The fewest receives that an SRQ may be made for.
    pub min_srq_wr: u32,
    /// It has only the attributes of a datagram QP, and one P_Key; the rest is `EOPNOTSUPP`.
    pub has_few_attributes: bool,

    /// For a list posted before RTS, with too many gather entries, or with too much inline data.
    pub bad_send_errno: Errno,
    /// For a batch that overflows the queue, or a request's room; `None` is as for a list.
    pub batch_overflow_errno: Option<Errno>,
    /// A batch may hold operations that the QP was not created for.
    pub takes_any_batch: bool,
    /// Sends must be signalled and have no other flag, a list holds only sends, and a failed QP
    /// refuses posts instead of flushing them.
    pub takes_only_plain_posts: bool,
    /// A datagram no longer needs its address handle once it is posted.
    pub copies_ah_at_post: bool,
    pub atomic_length: AtomicLength,
    /// A misaligned word with a bad key is refused for the key.
    pub checks_key_before_alignment: bool,
    /// What a `max_rd_atomic` of 0 counts as.
    pub least_read_depth: u8,
    /// A request that fails before it leaves ends as if flushed.
    pub hides_local_errors: bool,
    /// Such a failure does not wait for the requests before it, which are flushed.
    pub local_errors_cut_ahead: bool,
    /// A `retry_cnt` of 7 is endless.
    pub retries_without_end: bool,
    /// The packet behind one that met "not ready" gets a sequence error, which takes a retry.
    pub naks_sequence_after_rnr: bool,
    /// Bit 31 of a request's Q_Key stands for the QP's own.
    pub substitutes_own_qkey: bool,
    /// Every move to SQD raises `SQ_DRAINED`, asked for or not.
    pub always_reports_drained: bool,
    /// Otherwise, requests that SQD has held wait for the next post.
    pub resumes_after_sqd: bool,
    /// Otherwise, a receive posted in ERR waits for a send, a packet or another move to ERR.
    pub flushes_receives_at_post: bool,

    /// A datagram that does not fit fails the receive, where otherwise it is dropped.
    pub long_datagram_fails_receive: bool,
    /// If that receive is an SRQ's, it fails and the QP stays up.
    pub long_datagram_spends_shared_receive: bool,
    /// A connected QP treats a receive that is too small as one with a bad key.
    pub short_receive_is_bad_key: bool,
    /// A shared receive's keys are checked for the QP's domain, not for the SRQ's.
    pub shared_receives_use_qps_domain: bool,
    /// A failure wakes a CQ that is armed for solicited completions.
    pub failures_are_solicited: bool,
    /// Otherwise a receive that invalidates has `IP_CSUM_OK` in place of `WITH_INV`.
    pub flags_invalidation: bool,
    /// A datagram over the MTU succeeds, and is not sent.
    pub swallows_long_datagram: bool,
    /// A datagram's receive says that it has a GRH, if it has.
    pub reports_grh: bool,
    /// On RoCE, its service level says which headers it came in.
    pub reports_headers_as_sl: bool,
    /// A failure has its opcode, and EFA's own status as its `vendor_err`.
    pub describes_failures: bool,
    /// Arming a CQ fires at once for an entry that has been neither polled nor announced.
    pub arming_sees_missed_entries: bool,
    /// A responder raises `COMM_EST`, and an event when it refuses a request.
    pub has_responder_events: bool,
    pub receive_too_small: Status,
    pub receive_bad_key: Status,
    /// For the receive of a write with immediate.
    pub receive_bad_rkey: Status,
    /// For the receive of a send with invalidate.
    pub receive_bad_invalidate: Status,

    /// For deregistering a region that a window is bound to; `None` allows it.
    pub bound_region_errno: Option<Errno>,
    /// A QP cannot be destroyed while a type 2 window is bound through it.
    pub windows_hold_their_qp: bool,
    pub invalidates_on_uc: bool,
    /// A send whose key cannot be invalidated is acknowledged before that is found.
    pub acknowledges_bad_invalidate: bool,
    /// A local invalidate waits until all requests before it have completed.
    pub fences_local_invalidates: bool,
    /// Any memory counts as persistent. Otherwise none does.
    pub has_persistent_memory: bool,
}

impl Quirks {
    /// Whatever makes a careless program fail.
    pub const STRICT: Self = Self {
        qp_sizes: Rounding::Exact,
        cq_and_srq_sizes: Rounding::Exact,
        inline_shares_sge_room: false,
        has_roce_v1: true,
        has_sqd: true,
        has_sqe: true,
        has_srq_on_uc: false,
        min_srq_wr: 0,
        has_few_attributes: false,
        bad_send_errno: Errno::EINVAL,
        batch_overflow_errno: None,
        takes_any_batch: false,
        takes_only_plain_posts: false,
        copies_ah_at_post: false,
        atomic_length: AtomicLength::FailsWhenRun,
        checks_key_before_alignment: false,
        least_read_depth: 1,
        hides_local_errors: false,
        local_errors_cut_ahead: false,
        retries_without_end: false,
        naks_sequence_after_rnr: false,
        substitutes_own_qkey: true,
        always_reports_drained: false,
        resumes_after_sqd: true,
        flushes_receives_at_post: true,
        long_datagram_fails_receive: false,
        long_datagram_spends_shared_receive: false,
        short_receive_is_bad_key: false,
        shared_receives_use_qps_domain: false,
        failures_are_solicited: true,
        flags_invalidation: true,
        swallows_long_datagram: false,
        reports_grh: true,
        reports_headers_as_sl: true,
        describes_failures: false,
        arming_sees_missed_entries: false,
        has_responder_events: true,
        receive_too_small: Status::LOC_LEN_ERR,
        receive_bad_key: Status::LOC_PROT_ERR,
        receive_bad_rkey: Status::LOC_ACCESS_ERR,
        receive_bad_invalidate: Status::MW_BIND_ERR,
        bound_region_errno: Some(Errno::EBUSY),
        windows_hold_their_qp: false,
        invalidates_on_uc: true,
        acknowledges_bad_invalidate: false,
        fences_local_invalidates: false,
        has_persistent_memory: true,
    };

    // What follows is each device but for its variations.

    pub const MLX5: Self = Self {
        qp_sizes: Rounding::PowerOfTwo,
        cq_and_srq_sizes: Rounding::OneBelowPowerOfTwo,
        has_sqd: false,
        takes_any_batch: true,
        copies_ah_at_post: true,
        arming_sees_missed_entries: true,
        bound_region_errno: None,
        ..Self::STRICT
    };

    pub const EFA: Self = Self {
        qp_sizes: Rounding::PowerOfTwo,
        cq_and_srq_sizes: Rounding::PowerOfTwo,
        describes_failures: true,
        reports_headers_as_sl: false,
        ..Self::STRICT
    };

    pub const RXE: Self = Self {
        qp_sizes: Rounding::OneBelowPowerOfTwo,
        cq_and_srq_sizes: Rounding::OneBelowPowerOfTwo,
        inline_shares_sge_room: true,
        has_roce_v1: false,
        reports_headers_as_sl: false,
        has_srq_on_uc: true,
        min_srq_wr: 1,
        bound_region_errno: Some(Errno::EINVAL),
        windows_hold_their_qp: true,
        has_persistent_memory: false,
        ..Self::STRICT
    };
}
