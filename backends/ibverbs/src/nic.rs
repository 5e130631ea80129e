//! An open context: what its objects share, and what it says about its device.
//!
//! Locks are taken in this order: a QP's gate, `window_keys`, `readable`, a QP's send slots, the
//! provider's own. `xrc_srqs` comes before a CQ's backlog, and that before the send slots.

use std::collections::HashMap;
use std::ptr;

use parking_lot::{Mutex, RwLock};
use rdma_sys as c;
use verbsim_api::{
    CqHandle, DeviceAttr, DeviceCaps, Errno, GidEntry, PdHandle, PortAttr, Result, SrqHandle,
};

use crate::convert;
use crate::domain::Parent;
use crate::provider::Provider;
use crate::readable::Readable;
use crate::sys::{
    _ibv_query_gid_table, Zeroed, check, created, extended_op, failure, int, set_nonblocking,
};

pub struct Nic {
    pub raw: *mut c::ibv_context,
    pub provider: Provider,
    pub port_count: u8,
    pub caps: DeviceCaps,
    pub parents: Mutex<HashMap<PdHandle, Parent>>,
    pub readable: RwLock<Readable>,
    /// Held during a bind, which reads and writes the key in an `ibv_mw`.
    pub window_keys: Mutex<()>,
    /// The CQ of each of mlx5's XRC SRQs. Creating a queue holds this, for the reasons in `srq`
    /// and `unfinished`.
    pub xrc_srqs: RwLock<HashMap<SrqHandle, CqHandle>>,
}

// SAFETY: libibverbs lets any thread use a context and its objects. What it does not lock itself
// is locked here.
unsafe impl Send for Nic {}
// SAFETY: as above.
unsafe impl Sync for Nic {}

impl Drop for Nic {
    fn drop(&mut self) {
        // SAFETY: the context is open, and nobody else has it.
        unsafe { c::ibv_close_device(self.raw) };
    }
}

impl Nic {
    /// # Safety
    ///
    /// `device` must be in a device list that has not been freed.
    pub unsafe fn open(device: *mut c::ibv_device) -> Result<Self> {
        // SAFETY: the caller's promise; the descriptor is the new context's.
        unsafe {
            let mut nic = Self::new(created("open_device", c::ibv_open_device(device))?);
            let attr = nic.query_device()?;
            nic.provider = Provider::of((*nic.raw).device, attr.vendor_id);
            (nic.port_count, nic.caps) = (attr.port_count, attr.caps);
            set_nonblocking((*nic.raw).async_fd)?;
            Ok(nic)
        }
    }

    /// # Safety
    ///
    /// `raw` must be open. The result closes it.
    pub unsafe fn new(raw: *mut c::ibv_context) -> Self {
        Self {
            raw,
            provider: Provider::Other,
            port_count: 0,
            caps: DeviceCaps::empty(),
            parents: Mutex::default(),
            readable: RwLock::default(),
            window_keys: Mutex::default(),
            xrc_srqs: RwLock::default(),
        }
    }

    pub fn query_device(&self) -> Result<DeviceAttr> {
        let mut attr = c::ibv_device_attr_ex::zeroed();
        // SAFETY: the context is open, and `attr` has the size that is passed.
        unsafe {
            let code = extended_op!(self.raw, query_device_ex).map_or(libc::EOPNOTSUPP, |query| {
                query(self.raw, ptr::null(), &mut attr, size_of::<c::ibv_device_attr_ex>())
            });
            let code = match code {
                libc::EOPNOTSUPP | libc::ENOSYS => {
                    c::ibv_query_device(self.raw, &mut attr.orig_attr)
                }
                code => code,
            };
            check("query_device", code)?;
            let mut attr = convert::device_from_c(&attr, (*self.raw).num_comp_vectors);
            self.provider.add_own_attributes(self.raw, &mut attr)?;
            Ok(attr)
        }
    }

    pub fn query_port(&self, port: u8) -> Result<PortAttr> {
        let mut attr = c::ibv_port_attr::zeroed();
        // SAFETY: the context is open. The exported call fills an older, shorter form of the struct.
        check("query_port", unsafe { c::ibv_query_port(self.raw, port, (&raw mut attr).cast()) })?;
        Ok(convert::port_from_c(&attr))
    }

    pub fn query_gids(&self, port: u8) -> Result<Vec<GidEntry>> {
        self.query_port(port)?;
        // The one call returns the tables of all ports, and fails if they do not fit.
        let ports = 1..=self.query_device()?.port_count;
        let room = ports
            .map(|port| Ok(self.query_port(port)?.gid_tbl_len as usize))
            .sum::<Result<usize>>()?;
        let mut table: Vec<_> =
            std::iter::repeat_with(c::ibv_gid_entry::zeroed).take(room).collect();
        // SAFETY: the context is open, and `table` has `room` entries of the size that is passed.
        let filled = unsafe {
            _ibv_query_gid_table(
                self.raw,
                table.as_mut_ptr(),
                room,
                0,
                size_of::<c::ibv_gid_entry>(),
            )
        };
        let filled = usize::try_from(filled)
            .map_err(|_| failure("query_gid", Errno(int(filled.unsigned_abs()))))?;
        let ours = table.iter().take(filled).filter(|entry| entry.port_num == u32::from(port));
        Ok(ours.map(convert::gid_entry_from_c).collect())
    }

    pub fn query_pkey(&self, port: u8, index: u16) -> Result<u16> {
        let mut pkey = 0;
        // SAFETY: the context is open, and `pkey` is valid for the write.
        check("query_pkey", unsafe { c::ibv_query_pkey(self.raw, port, index.into(), &mut pkey) })?;
        Ok(u16::from_be(pkey))
    }
}
