//! The exported calls that reach a provider through private tables. The linker prefers these.

use super::*;

macro_rules! replace {
    ($(fn $name:ident($($argument:tt: $type:ty),* $(,)?) -> $result:ty $body:block)*) => {$(
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe)]
        unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            unsafe { $body }
        }
    )*};
}

unsafe fn region(pd: *mut ibv_pd, lkey: u32) -> *mut ibv_mr {
    let mr = leak::<ibv_mr>();
    unsafe { ((*mr).pd, (*mr).lkey, (*mr).rkey) = (pd, lkey, !lkey) };
    mr
}

replace! {
    fn ibv_close_device(_: *mut ibv_context) -> c_int { 0 }

    fn ibv_alloc_pd(context: *mut ibv_context) -> *mut ibv_pd {
        let pd = leak::<ibv_pd>();
        (*pd).context = context;
        pd
    }

    fn ibv_dealloc_pd(_: *mut ibv_pd) -> c_int { 0 }

    fn ibv_reg_mr_iova2(
        pd: *mut ibv_pd, at: usize, len: usize, iova: u64, access: u32,
    ) -> *mut ibv_mr {
        note!("host {at:#x}+{len:#x} as {iova:#x} access {access}");
        region(pd, at as u32)
    }

    fn ibv_reg_dmabuf_mr(
        pd: *mut ibv_pd, at: u64, len: usize, iova: u64, fd: c_int, access: c_int,
    ) -> *mut ibv_mr {
        note!("fd {fd} {at:#x}+{len:#x} as {iova:#x} access {access}");
        region(pd, at as u32)
    }

    fn ibv_rereg_mr(
        _: *mut ibv_mr, _: c_int, _: *mut ibv_pd, _: usize, _: usize, _: c_int,
    ) -> c_int { 0 }

    fn ibv_dereg_mr(_: *mut ibv_mr) -> c_int { 0 }

    fn ibv_create_cq(
        context: *mut ibv_context, _: c_int, _: usize, _: usize, _: c_int,
    ) -> *mut ibv_cq {
        let cq = leak::<ibv_cq>();
        ((*cq).context, (*cq).cqe) = (context, 8);
        cq
    }

    fn ibv_create_srq(pd: *mut ibv_pd, _: *mut ibv_srq_init_attr) -> *mut ibv_srq {
        let srq = leak::<ibv_srq>();
        (*srq).pd = pd;
        srq
    }

    fn ibv_destroy_srq(_: *mut ibv_srq) -> c_int {
        note!("destroy_srq");
        0
    }

    fn ibv_create_qp(pd: *mut ibv_pd, attr: *mut ibv_qp_init_attr) -> *mut ibv_qp {
        note!("plain");
        posting::create_qp((*pd).context, attr.cast())
    }

    fn ibv_qp_to_qp_ex(qp: *mut ibv_qp) -> *mut ibv_qp_ex { qp.cast() }

    fn ibv_modify_qp(qp: *mut ibv_qp, attr: *mut ibv_qp_attr, _: c_int) -> c_int {
        if (*attr).timeout != 0 {
            return (*attr).timeout.into();
        }
        (*qp).state = (*attr).qp_state;
        if (*qp).qp_type == ibv_qp_type::IBV_QPT_DRIVER && (*qp).state == QpState::RTR.0 {
            (*qp).qp_num = 0xdc7;
        }
        0
    }

    fn ibv_query_qp(qp: *mut ibv_qp, attr: *mut ibv_qp_attr, mask: u32, _: usize) -> c_int {
        note!("query {mask:#x}");
        (*attr).qp_state = (*qp).state;
        if mask & QpMask::RATE_LIMIT.bits() == 0 { 0 } else { libc::EOPNOTSUPP }
    }

    fn ibv_destroy_qp(_: *mut ibv_qp) -> c_int {
        note!("destroy_qp");
        0
    }

    fn ibv_attach_mcast(_: *mut ibv_qp, gid: *const ibv_gid, lid: u16) -> c_int {
        note!("attach {} {lid:#x}", Gid((*gid).raw));
        0
    }

    fn ibv_detach_mcast(_: *mut ibv_qp, gid: *const ibv_gid, lid: u16) -> c_int {
        note!("detach {} {lid:#x}", Gid((*gid).raw));
        libc::EINVAL
    }
}
