//! The provider's QPs.

use super::*;
use crate::post::{FLUSH_SLOT, Flush};

/// The provider refuses the request that has this id, and a batch that ends with it.
pub const REFUSED: u64 = 13;

pub unsafe fn entries(list: *const ibv_sge, count: usize) -> String {
    let list = unsafe { slice::from_raw_parts(list, count) };
    list.iter().map(|sge| format!("[{:#x}+{} key {}]", sge.addr, sge.length, sge.lkey)).collect()
}

unsafe fn bytes(start: *const c_void, len: usize) -> &'static [u8] {
    unsafe { slice::from_raw_parts(start.cast(), len) }
}

unsafe fn target(qp_type: u32, wr: &ibv_send_wr) -> String {
    unsafe {
        let (ud, atomic, rdma) = (wr.wr.ud, wr.wr.atomic, wr.wr.rdma);
        match wr.opcode {
            _ if matches!(qp_type, ibv_qp_type::IBV_QPT_UD | ibv_qp_type::IBV_QPT_DRIVER) => {
                format!("{:?} {} {}", ud.ah, ud.remote_qpn, ud.remote_qkey)
            }
            5 | 6 => {
                let atomic_t { remote_addr, rkey, compare_add, swap } = atomic;
                format!("{remote_addr:#x} {rkey} {compare_add} {swap}")
            }
            8 => {
                let bind = wr.bind_mw_tso_union.bind_mw;
                format!("{:#x} for {}", bind.rkey, show_bind(bind.mw, &bind.bind_info))
            }
            10 => {
                let tso = wr.bind_mw_tso_union.tso;
                format!("{:?} mss {}", bytes(tso.hdr, tso.hdr_sz.into()), tso.mss)
            }
            _ if qp_type == ibv_qp_type::IBV_QPT_XRC_SEND => {
                format!("SRQ {}", wr.qp_type.xrc.remote_srqn)
            }
            _ => format!("{:#x} {}", rdma.remote_addr, rdma.rkey),
        }
    }
}

/// A request that is not the first of its call is noted with a leading `+`.
pub unsafe extern "C" fn post_send(
    qp: *mut ibv_qp,
    first: *mut ibv_send_wr,
    bad: *mut *mut ibv_send_wr,
) -> c_int {
    let mut list = first;
    unsafe {
        while let Some(wr) = list.as_ref() {
            if wr.wr_id == REFUSED {
                *bad = list;
                return libc::ENOMEM;
            }
            let data = match wr.send_flags & 8 {
                0 => entries(wr.sg_list, wr.num_sge as usize),
                _ => format!(
                    "{:?}",
                    bytes(object_of((*wr.sg_list).addr), (*wr.sg_list).length as usize)
                ),
            };
            let imm = wr.imm_data_invalidated_rkey_union.imm_data;
            let imm = match wr.opcode {
                1 | 3 => format!(" imm {:?}", imm.to_ne_bytes()),
                _ if imm != 0 => format!(" key {imm:#x}"),
                _ => String::new(),
            };
            let (link, target) = (if list == first { "" } else { "+" }, target((*qp).qp_type, wr));
            note!(
                "{link}{}: op {} flags {}{imm} {data} to {target}",
                wr.wr_id,
                wr.opcode,
                wr.send_flags
            );
            list = wr.next;
        }
    }
    0
}

pub unsafe extern "C" fn post_recv<Queue>(
    _: *mut Queue,
    mut list: *mut ibv_recv_wr,
    bad: *mut *mut ibv_recv_wr,
) -> c_int {
    unsafe {
        while let Some(wr) = list.as_ref().filter(|wr| wr.wr_id != REFUSED) {
            note!("{}: {}", wr.wr_id, entries(wr.sg_list, wr.num_sge as usize));
            list = wr.next;
        }
        *bad = list;
    }
    if list.is_null() { 0 } else { -libc::EINVAL }
}

pub unsafe extern "C" fn create_qp(
    context: *mut ibv_context,
    attr: *mut ibv_qp_init_attr_ex,
) -> *mut ibv_qp {
    // With room for the calls that newer headers have.
    let qp = leak::<[ibv_qp_ex; 2]>().cast::<ibv_qp_ex>();
    unsafe {
        CREATED.set(Some(attr.read()));
        let hash = (*attr).rx_hash_conf;
        if !hash.rx_hash_key.is_null() {
            note!("hash key {:?}", bytes(hash.rx_hash_key.cast(), hash.rx_hash_key_len.into()));
        }
        let base = &mut (*qp).qp_base;
        (base.context, base.qp_type, base.qp_num) = (context, (*attr).qp_type, QPN.0);
        add_builders(qp);
        add_setters(&mut *qp);
    }
    qp.cast()
}

unsafe fn add_builders(qp: *mut ibv_qp_ex) {
    macro_rules! builders {
        ($($slot:ident($($argument:ident: $type:ty),*) => $text:literal $(, $value:expr)*;)*) => {$(
            (*qp).$slot = c_fn!(|qp: *mut ibv_qp_ex $(, $argument: $type)*| {
                note!("{}: flags {} {}", (*qp).wr_id, (*qp).wr_flags, format!($text $(, $value)*));
            });
        )*};
    }
    unsafe {
        builders! {
            wr_send() => "send";
            wr_send_inv(key: u32) => "send and invalidate {:#x}", key;
            wr_local_inv(key: u32) => "invalidate {:#x}", key;
            wr_rdma_read(key: u32, at: u64) => "read {:#x} {}", at, key;
            wr_rdma_write_imm(key: u32, at: u64, imm: u32) =>
                "write {:#x} {} imm {:?}", at, key, imm.to_ne_bytes();
            wr_bind_mw(mw: *mut ibv_mw, key: u32, info: *const ibv_mw_bind_info) =>
                "bind {:#x} for {}", key, show_bind(mw, &*info);
            wr_send_tso(header: *mut c_void, len: u16, mss: u16) =>
                "tso {:?} mss {}", bytes(header, len.into()), mss;
            wr_atomic_write(key: u32, at: u64, value: *const c_void) =>
                "atomic write {:#x} {} {:?}", at, key, bytes(value, 8);
        }
        *qp.byte_add(FLUSH_SLOT).cast::<Flush>() =
            c_fn!(|_: *mut ibv_qp_ex, key: u32, at: u64, len: usize, placement: u8, level: u8| {
                note!("flush {at:#x}+{len} {key} placement {placement} level {level}");
            });
    }
}

fn add_setters(qp: &mut ibv_qp_ex) {
    qp.wr_start = c_fn!(|_: *mut ibv_qp_ex| { note!("start") });
    qp.wr_abort = c_fn!(|_: *mut ibv_qp_ex| { note!("abort") });
    qp.wr_complete = c_fn!(|qp: *mut ibv_qp_ex| -> c_int {
        note!("complete");
        if (*qp).wr_id == REFUSED { libc::ENOSPC } else { 0 }
    });
    qp.wr_set_sge_list = c_fn!(|_: *mut ibv_qp_ex, count: usize, list: *const ibv_sge| {
        note!("{}", entries(list, count));
    });
    qp.wr_set_inline_data = c_fn!(|_: *mut ibv_qp_ex, start: *mut c_void, len: usize| {
        note!("inline {:?}", bytes(start, len));
    });
    qp.wr_set_xrc_srqn = c_fn!(|_: *mut ibv_qp_ex, srqn: u32| { note!("to SRQ {srqn}") });
    qp.wr_set_ud_addr = c_fn!(|_: *mut ibv_qp_ex, ah: *mut ibv_ah, qpn: u32, qkey: u32| {
        note!("to {ah:?} {qpn} {qkey}");
    });
}
