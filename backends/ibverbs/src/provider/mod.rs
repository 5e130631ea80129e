//! Which provider serves a device, and the calls that only some have.
//!
//! Some deliver a small message inside the completion entry, and copy it to the scatter entry's
//! address *when it is polled*: with the CPU, taking the address for a pointer, whether or not the
//! region still exists. Safe posting rests on the key, so that has to be off.

pub mod efa;
pub mod mlx5;

use rdma_sys::{
    ibv_ah, ibv_context, ibv_cq_ex, ibv_cq_init_attr_ex, ibv_create_qp, ibv_device, ibv_qp,
    ibv_qp_init_attr_ex, ibv_qp_init_attr_mask as InitMask,
};
use verbsim_api::{DeviceAttr, QpInit, QpType, Qpn, Result};

use self::efa::{Efa, SgidReader};
use self::mlx5::Mlx5;
use crate::sys::{call_extended, check, created, unavailable};

const AMAZON: u32 = 0x1d0f;
const HISILICON: u32 = 0x19e5;
const MELLANOX: u32 = 0x02c9;

pub enum Provider {
    /// Bypasses the key by default, and can create a QP that does not.
    Mlx5(Mlx5),
    /// Or any other that serves a Mellanox device.
    Mlx4,
    Efa(Efa),
    /// Bypasses the key, with no switch.
    Hns,
    Other,
}

impl Provider {
    /// libibverbs has loaded the provider's library by now, if the device needs one.
    ///
    /// # Safety
    ///
    /// `device` must be an open context's.
    pub unsafe fn of(device: *mut ibv_device, vendor_id: u32) -> Self {
        match Mlx5::find() {
            // SAFETY: the caller's promise.
            Some(mlx5) if unsafe { (mlx5.is_supported)(device) } => Self::Mlx5(mlx5),
            _ if vendor_id == MELLANOX => Self::Mlx4,
            _ if vendor_id == AMAZON => Efa::find().map_or(Self::Other, Self::Efa),
            _ if vendor_id == HISILICON => Self::Hns,
            _ => Self::Other,
        }
    }

    #[inline]
    pub fn mlx5(&self) -> Option<&Mlx5> {
        if let Self::Mlx5(mlx5) = self { Some(mlx5) } else { None }
    }

    #[inline]
    pub fn is_mlx5(&self) -> bool {
        self.mlx5().is_some()
    }

    pub fn check_keeps_to_keys(&self, call: &'static str) -> Result<()> {
        if matches!(self, Self::Hns) {
            let cause = "the hns provider writes received data without checking its key";
            return Err(unavailable(call, cause));
        }
        Ok(())
    }

    /// # Safety
    ///
    /// `context` must be open, and this provider's.
    pub unsafe fn add_own_attributes(
        &self,
        context: *mut ibv_context,
        attr: &mut DeviceAttr,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Mlx5(mlx5) => mlx5.add_dc_attributes(context, attr),
                Self::Efa(efa) => efa.add_srd_attributes(context, attr),
                Self::Mlx4 | Self::Hns | Self::Other => Ok(()),
            }
        }
    }

    /// # Safety
    ///
    /// `context` must be open, and this provider's. `attr` must be made from `init`, and hold every
    /// object that its type needs, live.
    pub unsafe fn create_qp(
        &self,
        context: *mut ibv_context,
        attr: &mut ibv_qp_init_attr_ex,
        init: &QpInit,
    ) -> Result<*mut ibv_qp> {
        const CALL: &str = "create_qp";
        self.check_keeps_to_keys(CALL)?;
        // SAFETY: the caller's promise. The extended attributes start with the plain ones.
        unsafe {
            // mlx5 refuses some attributes without saying why.
            *libc::__errno_location() = libc::EINVAL;
            match (self, init.qp_type) {
                (Self::Mlx5(mlx5), qp_type) if qp_type != QpType::SRD => {
                    created(CALL, (mlx5.create_qp)(context, attr, &mut mlx5::QpInitAttr::of(init)))
                }
                (_, QpType::DCI | QpType::DCT) => Err(unavailable(CALL, "only mlx5 has DC")),
                _ if mlx5::create_flags(init.flags) != 0 => {
                    Err(unavailable(CALL, "only mlx5 has the tunnel and self-loopback flags"))
                }
                (Self::Efa(efa), QpType::SRD) => efa.create_srd_qp(context, attr),
                (_, QpType::SRD) => Err(unavailable(CALL, "only efa has SRD")),
                _ if attr.comp_mask == InitMask::IBV_QP_INIT_ATTR_PD.0 => {
                    created(CALL, ibv_create_qp(attr.pd, (&raw mut *attr).cast()))
                }
                _ => call_extended!(created(CALL), context, create_qp_ex(context, attr)),
            }
        }
    }

    /// # Safety
    ///
    /// `context` must be open, and this provider's. The channel in `attr` must be live.
    pub unsafe fn create_cq_with_sgid(
        &self,
        context: *mut ibv_context,
        attr: &mut ibv_cq_init_attr_ex,
    ) -> Result<(*mut ibv_cq_ex, SgidReader)> {
        let Self::Efa(efa) = self else {
            return Err(unavailable("create_cq", "only efa reports a sender's GID"));
        };
        // SAFETY: the caller's promise.
        unsafe { efa.create_cq_with_sgid(context, attr) }
    }

    /// # Safety
    ///
    /// `ah` must be live, and this provider's.
    pub unsafe fn map_ah_to_qp(&self, ah: *mut ibv_ah, qpn: Qpn) -> Result<()> {
        let map = self.mlx5().and_then(|mlx5| mlx5.map_ah_to_qp);
        // SAFETY: the caller's promise.
        check("map_ah_to_qp", map.map_or(libc::EOPNOTSUPP, |map| unsafe { map(ah, qpn.0) }))
    }
}
