//! Attributes, transitions and requests.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::raw::transition;
use crate::{
    Mtu, Opcode, Psn, QpAttr, QpState, QpType, RemoteAddr, SendFlags, SendOps, SgList, Sge, Wr,
};

/// A path MTU up to 1,024, PSNs that are often about to wrap, read depths, and finite timeouts and
/// retries. [`merge`](QpAttr::merge) the same value into both sides'
/// [`connection_attr`](crate::Qp::connection_attr).
pub fn connection() -> impl Strategy<Value = QpAttr> {
    let last_few = |before: u32| (1..=32_u32).prop_map(move |few| before - few);
    let psn = prop_oneof![0..1_u32 << 24, last_few(1 << 24), last_few(1 << 23)].prop_map(Psn::new);
    let mtu = select(&[Mtu::MTU_1024, Mtu::MTU_512, Mtu::MTU_256][..]);
    let depth = select(&[16_u8, 4, 2, 1][..]);
    // On Soft-RoCE, 7 is endless.
    let retries = (3..=14_u8, select(&[6_u8, 6, 3, 1, 0][..]), 0..=6_u8, 1..=14_u8);
    (mtu, psn, depth, retries).prop_map(|(mtu, psn, depth, (timeout, retry, rnr, rnr_timer))| {
        QpAttr::new()
            .with_path_mtu(mtu)
            .with_sq_psn(psn)
            .with_rq_psn(psn)
            .with_max_rd_atomic(depth)
            .with_max_dest_rd_atomic(depth)
            .with_timeout(timeout)
            .with_retry_cnt(retry)
            .with_rnr_retry(6 - rnr)
            .with_min_rnr_timer(rnr_timer)
    })
}

/// Up to 24 states that a QP in RESET can be moved through, one after another, mostly upwards.
/// [`transition::rule`] has the attributes of each step. SQD is among them, which some devices lack.
pub fn transitions(qp_type: QpType) -> impl Strategy<Value = Vec<QpState>> {
    use QpState as S;
    vec((any::<bool>(), any::<Index>()), 0..=24).prop_map(move |choices| {
        let step = |from: &mut QpState, (may_go_back, index): (bool, Index)| {
            let mut open = vec![S::RTS, S::SQD, S::RTR, S::INIT, S::ERR, S::RESET];
            open.retain(|&to| transition::rule(qp_type, *from, to).is_some());
            *from =
                if may_go_back && !open.is_empty() { *index.get(&open) } else { *open.first()? };
            Some(*from)
        };
        choices.into_iter().scan(S::RESET, step).collect()
    })
}

/// A send request without its addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Shape {
    /// The operation.
    pub opcode: Opcode,
    /// Its length in bytes, which for an atomic is 8.
    pub len: u32,
    /// How it runs.
    pub flags: SendFlags,
}

impl Shape {
    /// The request, on the first [`len`](Self::len) bytes of `local` and `remote`. Its immediate
    /// data and an atomic's operands are 0.
    pub fn to_wr(&self, local: Sge, remote: RemoteAddr) -> Wr<'static> {
        // A device may take an entry of no bytes for one of 2 GiB.
        let entries = (self.len > 0).then_some(Sge { len: self.len, ..local });
        let mut request = Wr::new(self.opcode, entries.map_or_else(SgList::empty, Into::into));
        (request.remote, request.flags) = (remote, self.flags);
        request
    }
}

/// A send, write, read or atomic that the transport has, of up to `max_len` bytes. Lengths favour
/// the edges of packets. On UD and SRD, keep `max_len` within one datagram.
///
/// # Panics
///
/// If this type of QP sends nothing.
pub fn request(qp_type: QpType, max_len: u32) -> impl Strategy<Value = Shape> {
    use Opcode as O;
    let mut opcodes = vec![
        O::SEND,
        O::RDMA_WRITE,
        O::RDMA_READ,
        O::SEND_WITH_IMM,
        O::RDMA_WRITE_WITH_IMM,
        O::ATOMIC_FETCH_AND_ADD,
        O::ATOMIC_CMP_AND_SWP,
    ];
    let offered = SendOps::of_transport(qp_type);
    opcodes.retain(|&opcode| offered.allows(opcode) && (max_len >= 8 || !opcode.is_atomic()));
    assert!(!opcodes.is_empty(), "a QP of type {qp_type} has no send requests");
    let edge =
        (0..=max_len / 256, -1..=1).prop_map(|(n, off)| (256 * n).saturating_add_signed(off));
    let len = prop_oneof![0..=64_u32, edge, 0..=max_len].prop_map(move |len| len.min(max_len));
    let rarely = || proptest::bool::weighted(0.2);
    let flags = (rarely(), rarely(), rarely());
    (select(opcodes), len, flags).prop_map(move |(opcode, len, (is_silent, fenced, solicited))| {
        // EFA takes no other flags, on UD either.
        let is_connected = !matches!(qp_type, QpType::UD | QpType::SRD | QpType::RAW_PACKET);
        let mut flags = SendFlags::empty();
        flags.set(SendFlags::SIGNALED, !(is_silent && is_connected));
        flags.set(SendFlags::FENCE, fenced && is_connected && qp_type != QpType::UC);
        flags.set(SendFlags::SOLICITED, solicited && is_connected && opcode.has_imm());
        Shape { opcode, len: if opcode.is_atomic() { 8 } else { len }, flags }
    })
}
