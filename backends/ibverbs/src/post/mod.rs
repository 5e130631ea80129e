//! What both ways of posting sends share: the locks, the refusals, and reading a request.

mod batch;
mod list;
mod plain;
mod receive;

use parking_lot::{MutexGuard, RwLockReadGuard};
use rdma_sys::{ibv_send_flags, ibv_sge};
use verbsim_api::{Errno, Error, Opcode, Operands, Payload, QpType, Result, SendFlags, Sge, Wr};

#[cfg(test)]
pub use self::batch::{FLUSH_SLOT, Flush};
pub use self::receive::post_receives;
use crate::nic::Nic;
use crate::provider::Provider;
use crate::qp::Qp;
use crate::readable::Readable;
use crate::slots::SendSlots;
use crate::sys::MAX_COUNT;

/// mlx4 reads a frame's destination from its first entry, however short that is. It has no TSO.
const MAC_LEN: usize = 6;

/// The requests that are translated on the stack. A longer list is allocated.
const STACK_ROOM: usize = 64;

const _: () =
    assert!(size_of::<Sge>() == size_of::<ibv_sge>() && align_of::<Sge>() == align_of::<ibv_sge>());

#[inline(always)]
fn entry_to_c(Sge { addr, len, lkey }: Sge) -> ibv_sge {
    ibv_sge { addr, length: len, lkey: lkey.0 }
}

/// The request's bytes, if its operation has any. Providers leave no room for others.
#[inline]
fn payload<'a>(request: &'a Wr<'_>) -> Option<&'a Payload<'a>> {
    let has_none =
        request.opcode.is_local() || matches!(request.opcode, Opcode::FLUSH | Opcode::ATOMIC_WRITE);
    (!has_none).then_some(&request.payload)
}

/// The inline bit makes a provider follow addresses, so only the payload's kind may set it.
#[inline]
fn flags(request: &Wr<'_>) -> u32 {
    let inline = match payload(request) {
        Some(Payload::Inline(_)) => ibv_send_flags::IBV_SEND_INLINE.0,
        _ => 0,
    };
    (request.flags & SendFlags::all()).bits() | inline
}

fn refuse<T>(cause: &'static str) -> Result<T> {
    Err(Error::new(Errno::EINVAL, cause))
}

/// A send queue, with the locks that posting to it needs.
struct Posting<'a> {
    qp: &'a Qp,
    nic: &'a Nic,
    /// For a raw packet QP. It keeps regions registered while the provider reads them.
    readable: Option<RwLockReadGuard<'a, Readable>>,
    slots: Option<MutexGuard<'a, SendSlots>>,
    _window_keys: Option<MutexGuard<'a, ()>>,
    _gate: MutexGuard<'a, ()>,
}

impl<'a> Posting<'a> {
    #[inline]
    fn begin(qp: &'a Qp, nic: &'a Nic, requests: &[Wr<'_>]) -> Result<Self> {
        if !qp.has_send_queue {
            return refuse("the QP has no send queue");
        }
        let binds = requests.iter().any(|request| request.opcode == Opcode::BIND_MW);
        Ok(Self {
            qp,
            nic,
            _gate: qp.gate.lock(),
            _window_keys: binds.then(|| nic.window_keys.lock()),
            readable: (qp.qp_type == QpType::RAW_PACKET).then(|| nic.readable.read()),
            slots: qp.counting.as_ref().map(|counting| counting.slots.lock()),
        })
    }

    #[inline]
    fn count(&mut self, posted: &[Wr<'_>]) {
        self.qp.count_unfinished(posted.len());
        if let Some(slots) = &mut self.slots {
            slots.take(posted);
        }
    }

    /// Refuses what a provider would answer by following a pointer that is not there.
    #[inline]
    fn check_sound(&self, request: &Wr<'_>) -> Result<()> {
        let (opcode, qp_type) = (request.opcode, self.qp.qp_type);
        if !opcode.is_known() {
            return Err(Error::new(Errno::EINVAL, format!("{opcode} cannot be posted")));
        }
        if !request.has_its_operands() {
            return Err(Error::new(Errno::EINVAL, format!("{opcode} lacks its operands")));
        }
        let goes_nowhere = qp_type == QpType::DCI && opcode.is_local();
        if qp_type.needs_destination() && request.destination.is_none() && !goes_nowhere {
            return refuse("the request needs a destination");
        }
        if let Some(Payload::Inline(bytes)) = payload(request) {
            if bytes.len() > MAX_COUNT as usize {
                return refuse("more inline bytes than any device takes");
            }
            // These can end where mlx5's ring does, and it then copies a negative length.
            let overruns =
                opcode == Opcode::TSO || (opcode.is_atomic() && qp_type == QpType::XRC_SEND);
            // efa would put the bytes where the remote address and key are.
            let is_send = matches!(opcode, Opcode::SEND | Opcode::SEND_WITH_IMM);
            if overruns || (qp_type == QpType::SRD && !is_send) {
                return refuse("the operation takes no inline data");
            }
        }
        // mlx4 lets data fill what a write's header leaves of a slot, and an atomic's is longer.
        if opcode.is_atomic()
            && matches!(self.nic.provider, Provider::Mlx4)
            && !matches!(&request.payload, Payload::Registered(sges) if sges.len() <= 1)
        {
            return refuse("an atomic takes one scatter entry");
        }
        match (request.operands, &self.readable) {
            (Operands::Tso { header, .. }, _) if opcode == Opcode::TSO => {
                u16::try_from(header.len())
                    .map(drop)
                    .or_else(|_| refuse("the TSO header is too long"))
            }
            (_, Some(readable)) => self.check_frame(request, readable),
            _ => Ok(()),
        }
    }

    fn check_frame(&self, request: &Wr<'_>, readable: &Readable) -> Result<()> {
        let first_len = match payload(request) {
            Some(Payload::Registered(sges)) if !readable.holds_header_of(sges) => {
                return refuse(
                    "the provider reads a frame's first 18 bytes itself, so they must lie in a \
                     pinned region of host memory whose iova is its address",
                );
            }
            Some(Payload::Registered(sges)) => sges.first().map_or(0, |sge| sge.len as usize),
            Some(Payload::Inline(bytes)) => bytes.len(),
            None => 0,
        };
        if first_len < MAC_LEN && !self.nic.provider.is_mlx5() {
            return refuse("a frame's first entry must hold its destination address");
        }
        Ok(())
    }
}
