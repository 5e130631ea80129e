//! Ports, and their GID and P_Key tables.

use std::ffi::c_int;
use std::mem::offset_of;

use verbsim_api::{Errno, Error, GidEntry, GidType, LinkLayer, PortAttr, Result};
use verbsim_shm::machine::Link;

use super::context::Context;
use super::device::Family;
use crate::c::{self, ibv_context, ibv_gid, ibv_gid_entry, ibv_port_attr};
use crate::discovery::machine;
use crate::entry::{
    check_mask, guard, int, invalid, or_errno, or_minus_one, put, put_sized, required,
};

fn port_to_c(family: Family, port: &PortAttr) -> ibv_port_attr {
    let link = Link::of(family, port.link_layer, port.state);
    let mut attr = ibv_port_attr {
        state: port.state.0,
        max_mtu: port.max_mtu.0,
        active_mtu: port.active_mtu.0,
        gid_tbl_len: int(port.gid_tbl_len),
        max_msg_sz: port.max_msg_sz,
        bad_pkey_cntr: port.bad_pkey_cntr,
        qkey_viol_cntr: port.qkey_viol_cntr,
        pkey_tbl_len: port.pkey_tbl_len,
        lid: port.lid.0,
        max_vl_num: 1,
        sm_lid: link.manager,
        port_cap_flags: link.caps,
        port_cap_flags2: link.caps2,
        active_width: link.width,
        active_speed: link.speed,
        active_speed_ex: link.speed.into(),
        phys_state: link.physical_state.0,
        link_layer: port.link_layer.0,
        flags: if port.grh_required { c::IBV_QPF_GRH_REQUIRED } else { 0 },
        ..ibv_port_attr::default()
    };
    if port.link_layer == LinkLayer::INFINIBAND {
        // The code for four virtual lanes, and a subnet manager's usual timeout of a second.
        (attr.max_vl_num, attr.subnet_timeout) = (3, 18);
    }
    attr
}

fn narrow<T: TryFrom<i64>>(number: impl Into<i64>) -> Result<T> {
    T::try_from(number.into()).map_err(|_| invalid("no such port, or no such slot in its table"))
}

pub unsafe extern "C" fn query_port(
    context: *mut ibv_context,
    port: u8,
    attr: *mut ibv_port_attr,
    size: usize,
) -> c_int {
    // SAFETY: the caller's promise.
    or_errno(|| unsafe {
        let context = Context::of(context)?;
        put_sized(
            attr,
            size,
            &port_to_c(context.device.family, &context.verbs()?.query_port(port)?),
        )
    })
}

/// It fills only the fields that the struct had before callers stated its size.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_query_port(
    context: *mut ibv_context,
    port: u8,
    attr: *mut ibv_port_attr,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { query_port(context, port, attr, offset_of!(ibv_port_attr, port_cap_flags2)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_query_port_speed(
    context: *mut ibv_context,
    port: u32,
    speed: *mut u64,
) -> c_int {
    // SAFETY: the caller's promise.
    or_errno(|| unsafe {
        let context = Context::of(context)?;
        let port = context.verbs()?.query_port(narrow(port)?)?;
        put(speed, Link::of(context.device.family, port.link_layer, port.state).rate)
    })
}

/// One slot of a GID table, unless it is empty.
fn gid_slot(context: &Context, port: u8, index: u32) -> Result<Option<GidEntry>> {
    let verbs = context.verbs()?;
    if index >= verbs.query_port(port)?.gid_tbl_len {
        return Err(invalid("the GID table has no such slot"));
    }
    Ok(verbs.query_gids(port)?.into_iter().find(|entry| entry.index == index))
}

fn gid_entry_to_c(context: &Context, port: u8, entry: GidEntry) -> ibv_gid_entry {
    let interface = machine().and_then(|machine| {
        let slots = &machine.devices.get(context.device.index)?.gids;
        slots.iter().find(|slot| slot.index == entry.index)?.interface.as_ref()
    });
    ibv_gid_entry {
        gid: entry.gid.into(),
        gid_index: entry.index,
        port_num: port.into(),
        gid_type: entry.gid_type.0,
        ndev_ifindex: interface.map_or(0, |interface| interface.index),
    }
}

fn check_entry_request(flags: u32, entry_size: usize) -> Result<()> {
    if entry_size < size_of::<ibv_gid_entry>() {
        return Err(invalid("the entry is smaller than any version's"));
    }
    check_mask(flags, 0, Errno::EINVAL)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_query_gid(
    context: *mut ibv_context,
    port: u8,
    index: c_int,
    gid: *mut ibv_gid,
) -> c_int {
    // SAFETY: the caller's promise.
    or_minus_one(|| unsafe {
        let slot = gid_slot(Context::of(context)?, port, narrow(index)?)?;
        put(gid, slot.map(|entry| entry.gid).unwrap_or_default().into())
    })
}

/// It gives sysfs's types, in which InfiniBand and RoCE v1 are one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_query_gid_type(
    context: *mut ibv_context,
    port: u8,
    index: u32,
    gid_type: *mut u32,
) -> c_int {
    // SAFETY: the caller's promise.
    or_minus_one(|| unsafe {
        let slot = gid_slot(Context::of(context)?, port, index)?;
        put(gid_type, slot.is_some_and(|entry| entry.gid_type == GidType::ROCE_V2).into())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn _ibv_query_gid_ex(
    context: *mut ibv_context,
    port: u32,
    index: u32,
    entry: *mut ibv_gid_entry,
    flags: u32,
    entry_size: usize,
) -> c_int {
    // SAFETY: the caller's promise.
    or_errno(|| unsafe {
        check_entry_request(flags, entry_size)?;
        let (context, port) = (Context::of(context)?, narrow(port)?);
        let slot = gid_slot(context, port, index)?;
        let filled = slot.ok_or_else(|| Error::new(Errno::ENODATA, "the slot is empty"))?;
        put_sized(entry, entry_size, &gid_entry_to_c(context, port, filled))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn _ibv_query_gid_table(
    context: *mut ibv_context,
    entries: *mut ibv_gid_entry,
    room: usize,
    flags: u32,
    entry_size: usize,
) -> isize {
    // SAFETY: the caller's promise; no more than `room` entries are written.
    let count = guard(|| unsafe {
        check_entry_request(flags, entry_size)?;
        let (context, entries, mut count) = (Context::of(context)?, required(entries)?, 0);
        for port in 1..=context.attr.port_count {
            for entry in context.verbs()?.query_gids(port)? {
                if count == room {
                    return Err(invalid("the device has more GIDs than there is room for"));
                }
                let to = entries.byte_add(count * entry_size);
                put_sized(to, entry_size, &gid_entry_to_c(context, port, entry))?;
                count += 1;
            }
        }
        Ok(count.cast_signed())
    });
    count.unwrap_or_else(|errno| -errno.0 as isize)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_query_pkey(
    context: *mut ibv_context,
    port: u8,
    index: c_int,
    pkey: *mut u16,
) -> c_int {
    // SAFETY: the caller's promise.
    or_minus_one(|| unsafe {
        put(pkey, Context::of(context)?.verbs()?.query_pkey(port, narrow(index)?)?.to_be())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_get_pkey_index(
    context: *mut ibv_context,
    port: u8,
    pkey: u16,
) -> c_int {
    let index = guard(|| {
        // SAFETY: the caller's promise.
        let verbs = unsafe { Context::of(context) }?.verbs()?;
        for index in 0..verbs.query_port(port)?.pkey_tbl_len {
            if verbs.query_pkey(port, index)? == u16::from_be(pkey) {
                return Ok(index.into());
            }
        }
        Err(Error::new(Errno::ENOENT, "the port does not have this P_Key"))
    });
    index.unwrap_or(-1)
}
