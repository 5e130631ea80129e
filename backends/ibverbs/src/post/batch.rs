//! Posting sends as a batch, from `wr_start` to `wr_complete`.

use std::mem::offset_of;

use rdma_sys::ibv_qp_ex;
use smallvec::SmallVec;
use verbsim_api::{
    DeviceCaps, Errno, Error, Opcode, Operands, Payload, QpMask, QpType, Result, SendFlags, Wr,
};

use super::{Posting, flags, payload, refuse};
use crate::nic::Nic;
use crate::qp::{Batching, Qp};
use crate::sys::{check, object_of, unsupported};
use crate::window::{advance_key, bind_of, bind_to_c};

const CALL: &str = "post_batch";
const ETHERNET_HEADER: usize = 14;

/// `wr_flush`, which older libraries' `ibv_qp_ex` ends before.
pub type Flush = Option<unsafe extern "C" fn(*mut ibv_qp_ex, u32, u64, usize, u8, u8)>;
pub const FLUSH_SLOT: usize = offset_of!(ibv_qp_ex, wr_atomic_write) + size_of::<Flush>();

impl Qp {
    /// # Safety
    ///
    /// The QP and the handles in the requests must be live, and `nic`'s.
    pub unsafe fn post_batch(&self, nic: &Nic, requests: &[Wr<'_>]) -> Result<()> {
        Posting::begin(self, nic, requests)
            // SAFETY: the caller's promise.
            .and_then(|mut posting| unsafe { posting.post_batch(requests) })
            .map_err(|error| self.name(error.in_call(CALL)))
    }
}

impl Posting<'_> {
    unsafe fn post_batch(&mut self, requests: &[Wr<'_>]) -> Result<()> {
        let Some(batching) = &self.qp.batching else {
            let cause = "the QP was created without send_ops, so it takes only lists";
            return Err(Error::new(Errno::EOPNOTSUPP, cause));
        };
        for request in requests {
            if !batching.ops.allows(request.opcode) {
                let cause = format!("{} is not among the QP's send_ops", request.opcode);
                return Err(Error::new(Errno::EOPNOTSUPP, cause));
            }
            self.check_sound(request)?;
            if self.qp.qp_type == QpType::RAW_PACKET && self.nic.provider.is_mlx5() {
                self.check_mlx5_can_start(request)?;
            }
        }
        if !requests.is_empty() && self.slots.as_ref().is_some_and(|slots| slots.is_full()) {
            return Err(Error::new(Errno::ENOMEM, "the send queue is full"));
        }
        // SAFETY: the handles are live, the requests were checked, and `begin` has taken the locks.
        unsafe { batching.run(self.qp.qp_type, requests) }?;
        self.count(requests);
        Ok(())
    }

    /// mlx5 gives `EINVAL` for these too, but first writes their data over an earlier request.
    fn check_mlx5_can_start(&self, request: &Wr<'_>) -> Result<()> {
        let lengths = ETHERNET_HEADER..=self.qp.max_tso_header.into();
        if let (Opcode::TSO, Operands::Tso { header, .. }) = (request.opcode, request.operands)
            && !lengths.contains(&header.len())
        {
            return refuse("a TSO header has from 14 bytes to the QP's max_tso_header");
        }
        if request.flags.contains(SendFlags::IP_CSUM)
            && !(self.nic.caps.contains(DeviceCaps::RAW_IP_CSUM)
                && self.qp.applied.lock().mask.contains(QpMask::PORT))
        {
            return refuse("the QP is on no port that fills in checksums");
        }
        Ok(())
    }
}

/// # Safety
///
/// For each method: the handles must be live, and the requests sound and among `ops`. With a bind,
/// `Nic::window_keys` must be held. The builders need an open batch, and give `None` if the
/// provider lacks a call.
impl Batching {
    unsafe fn run(&self, qp_type: QpType, requests: &[Wr<'_>]) -> Result<()> {
        let (qp, mut old_keys) = (self.raw, SmallVec::<[_; 2]>::new());
        // SAFETY: the caller's promise. `wr_start` locks the send queue until one of the other two.
        unsafe {
            let (Some(start), Some(complete), Some(abort)) =
                ((*qp).wr_start, (*qp).wr_complete, (*qp).wr_abort)
            else {
                return Err(unsupported(CALL));
            };
            start(qp);
            let built = requests.iter().try_for_each(|request| {
                self.build_operation(request)?;
                old_keys.extend(bind_of(request).map(|bind| advance_key(bind)));
                self.build_address(qp_type, request)?;
                self.build_payload(request)
            });
            let posted = if built.is_some() {
                check(CALL, complete(qp))
            } else {
                abort(qp);
                Err(unsupported(CALL))
            };
            posted.inspect_err(|_| old_keys.iter().rev().for_each(|&(key, old)| *key = old))
        }
    }

    unsafe fn build_operation(&self, request: &Wr<'_>) -> Option<()> {
        let (addr, rkey, imm) = (request.remote.addr, request.remote.rkey.0, request.imm.to_be());
        let qp = self.raw;
        // SAFETY: the caller's promise. The calls for flushes and atomic writes are read only from
        // a QP that was created for them, which a library without them refuses.
        unsafe {
            (*qp).wr_id = request.wr_id;
            (*qp).wr_flags = flags(request);
            match (request.opcode, &request.operands) {
                (Opcode::SEND, _) => (*qp).wr_send?(qp),
                (Opcode::SEND_WITH_IMM, _) => (*qp).wr_send_imm?(qp, imm),
                (Opcode::RDMA_WRITE, _) => (*qp).wr_rdma_write?(qp, rkey, addr),
                (Opcode::RDMA_WRITE_WITH_IMM, _) => (*qp).wr_rdma_write_imm?(qp, rkey, addr, imm),
                (Opcode::RDMA_READ, _) => (*qp).wr_rdma_read?(qp, rkey, addr),
                (Opcode::ATOMIC_FETCH_AND_ADD, _) => {
                    (*qp).wr_atomic_fetch_add?(qp, rkey, addr, request.compare_add);
                }
                (Opcode::ATOMIC_CMP_AND_SWP, _) => {
                    (*qp).wr_atomic_cmp_swp?(qp, rkey, addr, request.compare_add, request.swap);
                }
                (Opcode::LOCAL_INV, Operands::Invalidate(key)) => (*qp).wr_local_inv?(qp, key.0),
                (Opcode::SEND_WITH_INV, Operands::Invalidate(key)) => (*qp).wr_send_inv?(qp, key.0),
                (Opcode::BIND_MW, Operands::Bind(bind)) => {
                    let (mw, info) = bind_to_c(bind);
                    (*qp).wr_bind_mw?(qp, mw, bind.rkey.0, &info);
                }
                (Opcode::TSO, &Operands::Tso { header, mss, .. }) => {
                    let bytes = header.as_ptr().cast_mut().cast();
                    (*qp).wr_send_tso?(qp, bytes, header.len() as u16, mss);
                }
                (Opcode::ATOMIC_WRITE, Operands::AtomicWrite(bytes)) => {
                    (*qp).wr_atomic_write?(qp, rkey, addr, bytes.as_ptr().cast());
                }
                (Opcode::FLUSH, &Operands::Flush { len, placement, level, .. }) => {
                    let flush = qp.byte_add(FLUSH_SLOT).cast::<Flush>().read()?;
                    flush(qp, rkey, addr, len as usize, placement.bits(), level.0);
                }
                _ => return None,
            }
        }
        Some(())
    }

    unsafe fn build_address(&self, qp_type: QpType, request: &Wr<'_>) -> Option<()> {
        let qp = self.raw;
        // SAFETY: the caller's promise.
        unsafe {
            match qp_type {
                // mlx5 has finished such a request, and would write the address over it.
                _ if request.opcode.is_local() => {}
                QpType::XRC_SEND => (*qp).wr_set_xrc_srqn?(qp, request.srqn.0),
                QpType::UD | QpType::SRD => {
                    let to = request.destination?;
                    (*qp).wr_set_ud_addr?(qp, object_of(to.ah().0), to.qpn.0, to.qkey);
                }
                QpType::DCI => {
                    let (dc, to) = self.dc.zip(request.destination)?;
                    let ah = object_of(to.ah().0);
                    match to.stream {
                        0 => (*dc).set_dc_addr?(dc, ah, to.qpn.0, to.dc_key),
                        stream => (*dc).set_dc_addr_stream?(dc, ah, to.qpn.0, to.dc_key, stream),
                    }
                }
                _ => {}
            }
        }
        Some(())
    }

    unsafe fn build_payload(&self, request: &Wr<'_>) -> Option<()> {
        let qp = self.raw;
        // SAFETY: the caller's promise; the provider copies what it is given.
        unsafe {
            match payload(request) {
                Some(Payload::Registered(sges)) => {
                    (*qp).wr_set_sge_list?(qp, sges.len(), sges.as_ptr().cast());
                }
                Some(Payload::Inline(bytes)) => {
                    (*qp).wr_set_inline_data?(qp, bytes.as_ptr().cast_mut().cast(), bytes.len());
                }
                None => {}
            }
        }
        Some(())
    }
}
