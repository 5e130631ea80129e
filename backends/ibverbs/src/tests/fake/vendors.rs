//! The calls of mlx5dv and efadv.

use super::*;

unsafe extern "C" fn is_supported(_: *mut ibv_device) -> bool {
    true
}

unsafe extern "C" fn create_mlx5_qp(
    context: *mut ibv_context,
    attr: *mut ibv_qp_init_attr_ex,
    own: *mut mlx5::QpInitAttr,
) -> *mut ibv_qp {
    let mlx5::QpInitAttr { comp_mask, create_flags, dc, .. } = unsafe { &*own };
    let union = dc.key_or_streams.to_ne_bytes();
    note!("mask {comp_mask} flags {create_flags} dc {} {union:?}", dc.dc_type);
    unsafe { posting::create_qp(context, attr) }
}

pub fn fake_mlx5() -> Provider {
    Provider::Mlx5(mlx5::Mlx5 {
        is_supported,
        create_qp: create_mlx5_qp,
        query_device: c_fn!(|_: *mut ibv_context, info: *mut mlx5::DeviceInfo| -> c_int {
            note!("mask {:#x}", (*info).comp_mask);
            ((*info).dc_odp_caps, (*info).max_dc_rd_atom) = (0x21, 41);
            ((*info).max_log_concurrent, (*info).max_log_errored) = (42, 43);
            0
        }),
        qp_ex_of: c_fn!(|_: *mut ibv_qp_ex| -> *mut mlx5::QpEx {
            let dc = leak::<mlx5::QpEx>();
            (*dc).set_dc_addr =
                c_fn!(|_: *mut mlx5::QpEx, ah: *mut ibv_ah, dctn: u32, key: u64| {
                    note!("to {ah:?} {dctn} key {key:#x}");
                });
            (*dc).set_dc_addr_stream =
                c_fn!(|_: *mut mlx5::QpEx, ah: *mut ibv_ah, dctn: u32, key: u64, stream: u16| {
                    note!("to {ah:?} {dctn} key {key:#x} stream {stream}");
                });
            dc
        }),
        reset_stream: c_fn!(|_: *mut ibv_qp, stream: u16| -> c_int {
            note!("reset {stream}");
            0
        }),
        map_ah_to_qp: c_fn!(|ah: *mut ibv_ah, qpn: u32| -> c_int {
            note!("map {ah:?} {qpn}");
            0
        }),
        destroy_in_kernel: c_fn!(|_: *mut ibv_qp| -> c_int {
            note!("destroy in the kernel");
            0
        }),
    })
}

unsafe extern "C" fn query_efa(
    _: *mut ibv_context,
    info: *mut efa::DeviceInfo,
    size: u32,
) -> c_int {
    note!("size {size}");
    unsafe { ((*info).device_caps, (*info).max_rdma_size) = (efa::CAN_READ, 44) };
    0
}

unsafe extern "C" fn create_efa_qp(
    context: *mut ibv_context,
    attr: *mut ibv_qp_init_attr_ex,
    own: *mut efa::QpInitAttr,
    size: u32,
) -> *mut ibv_qp {
    unsafe {
        note!("mask {} type {} size {size}", (*own).comp_mask, (*own).driver_qp_type);
        posting::create_qp(context, attr)
    }
}

pub fn fake_efa() -> Provider {
    Provider::Efa(efa::Efa {
        query_device: query_efa,
        create_qp: create_efa_qp,
        create_cq: c_fn!(|context: *mut ibv_context,
                          attr: *mut ibv_cq_init_attr_ex,
                          own: *mut efa::CqInitAttr,
                          size: u32|
         -> *mut ibv_cq_ex {
            note!("own fields {} size {size}", (*own).wc_flags);
            sys::extended_op!(context, create_cq_ex).unwrap()(context, attr)
        }),
        cq_ex_of: c_fn!(|_: *mut ibv_cq_ex| -> *mut efa::CqEx {
            let cq = leak::<efa::CqEx>();
            // It knows only the first sender.
            (*cq).read_sgid = c_fn!(|cq: *mut efa::CqEx, gid: *mut ibv_gid| -> c_int {
                (*gid).raw = [6; 16];
                (*cq).read_sgid =
                    c_fn!(|_: *mut efa::CqEx, _: *mut ibv_gid| -> c_int { -libc::ENOENT });
                0
            });
            cq
        }),
    })
}
