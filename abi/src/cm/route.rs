//! An id's addresses, device and path, and how its C struct shows them.

use std::ffi::c_int;
use std::net::SocketAddr;
use std::time::Duration;

use libc::{sockaddr, sockaddr_storage};
use verbsim_api::Result;
use verbsim_api::cm::PathRecord;

use super::c::{rdma_cm_id, rdma_ib_addr};
use super::id::Id;
use super::{address, libibverbs, synchronous};
use crate::c::ibv_sa_path_rec;
use crate::entry::or_minus_one;

/// The selector of a path record's value that is neither a minimum nor a maximum.
const EXACTLY: u8 = 2;

impl Id {
    /// Copies what the manager knows into the C struct, and takes hold of the id's device.
    pub fn show_route(&self) -> Result<()> {
        let (info, c) = (self.manager().query_id(self.handle)?, self.c());
        let (mut state, path) = (self.state(), info.path);
        let (local, mut peer) = (address::to_c(info.local), address::to_c(info.peer));
        if info.peer.is_none() {
            peer.ss_family = local.ss_family;
        }
        let (sgid, dgid) = (path.sgid.into(), path.dgid.into());
        // SAFETY: the struct is alive, and the lock is held.
        unsafe {
            let route = &raw mut (*c).route;
            ((*route).addr.src_storage, (*route).addr.dst_storage) = (local, peer);
            (*route).addr.addr = rdma_ib_addr { sgid, dgid, pkey: path.pkey.to_be() };
            if let Some(device) = info.device.filter(|_| state.device.is_none()) {
                let index = self.host.device_with(device.node_guid)?;
                ((*c).verbs, (*c).pd) = self.host.hold_device(index)?;
                ((*c).port_num, state.device) = (device.port, Some(index));
            }
            if path.mtu.is_known() {
                let rate = libibverbs::port_rate((*c).verbs, (*c).port_num);
                *self.path.get() = path_to_c(&path, rate);
                ((*route).path_rec, (*route).num_paths) = (self.path.get(), 1);
            }
        }
        Ok(())
    }

    pub fn bind(&self, local: SocketAddr) -> Result<()> {
        self.manager().bind_addr(self.handle, local)?;
        self.show_route()
    }
}

fn path_to_c(path: &PathRecord, rate: u8) -> ibv_sa_path_rec {
    ibv_sa_path_rec {
        dgid: path.dgid.into(),
        sgid: path.sgid.into(),
        dlid: path.dlid.0.to_be(),
        slid: path.slid.0.to_be(),
        flow_label: path.flow_label.to_be(),
        hop_limit: path.hop_limit,
        traffic_class: path.traffic_class,
        reversible: 1,
        numb_path: 1,
        pkey: path.pkey.to_be(),
        mtu_selector: EXACTLY,
        mtu: path.mtu.0 as u8,
        rate_selector: EXACTLY,
        rate,
        packet_life_time_selector: EXACTLY,
        packet_life_time: path.packet_lifetime,
        ..ibv_sa_path_rec::default()
    }
}

/// The kernel takes it as unsigned.
fn timeout(milliseconds: c_int) -> Duration {
    Duration::from_millis(milliseconds.cast_unsigned().into())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_bind_addr(id: *mut rdma_cm_id, local: *const sockaddr) -> c_int {
    // SAFETY: the caller's promise.
    or_minus_one(|| unsafe { Id::of(id)?.bind(address::from_c(local)?) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_listen(id: *mut rdma_cm_id, backlog: c_int) -> c_int {
    or_minus_one(|| {
        // SAFETY: the caller's promise.
        let id = unsafe { Id::of(id) }?;
        id.manager().listen(id.handle, backlog.try_into().unwrap_or(0))?;
        id.show_route()
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn rdma_resolve_addr(
    id: *mut rdma_cm_id,
    local: *const sockaddr,
    peer: *const sockaddr,
    timeout_ms: c_int,
) -> c_int {
    // SAFETY: the caller's promise. The route is written under the lock.
    unsafe {
        synchronous::call(id, |id| {
            let peer = address::from_c(peer)?;
            let local = (!local.is_null()).then(|| address::from_c(local)).transpose()?;
            // Held throughout, so that what the event's reader writes comes later.
            let _state = id.state();
            id.manager().resolve_addr(id.handle, local, peer, timeout(timeout_ms))?;
            (*id.c()).route.addr.dst_storage = address::to_c(Some(peer));
            Ok(())
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn rdma_resolve_route(
    id: *mut rdma_cm_id,
    timeout_ms: c_int,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        synchronous::call(id, |id| id.manager().resolve_route(id.handle, timeout(timeout_ms)))
    }
}

/// In network order, or 0 if there is no address yet.
fn port(storage: &sockaddr_storage) -> u16 {
    // SAFETY: the storage is as long as any address.
    let address = unsafe { address::from_c(std::ptr::from_ref(storage).cast()) };
    address.map_or(0, |address| address.port().to_be())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_get_src_port(id: *mut rdma_cm_id) -> u16 {
    // SAFETY: the caller's promise.
    if id.is_null() { 0 } else { port(unsafe { &(*id).route.addr.src_storage }) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_get_dst_port(id: *mut rdma_cm_id) -> u16 {
    // SAFETY: the caller's promise.
    if id.is_null() { 0 } else { port(unsafe { &(*id).route.addr.dst_storage }) }
}
