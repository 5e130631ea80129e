//! Regions, paging and device memory.

use super::*;
use crate::memory::MrInitAttr;

#[test]
fn each_source_takes_its_own_call() {
    let rig = Rig::new(Provider::Other);
    unsafe {
        (*rig.ops).reg_dm_mr = c_fn!(|_: *mut ibv_pd,
                                      dm: *mut ibv_dm,
                                      at: u64,
                                      len: usize,
                                      access: u32|
         -> *mut ibv_mr {
            note!("device {dm:?} {at:#x}+{len:#x} access {access}");
            leak()
        });
        (*rig.ops).alloc_null_mr = c_fn!(|_: *mut ibv_pd| -> *mut ibv_mr {
            note!("null");
            leak()
        });
    }
    let (host, buffer) =
        (MrSource::Host(object_of(0x1008)), MrSource::DmaBuf { fd: 7, offset: 0x18 });
    let device = MrSource::Device { memory: DmHandle(0xd0), offset: 4 };
    let of = |source, access| MrInit::of(source, 0x20, access);
    let (write, zero) = (Access::LOCAL_WRITE, Access::ZERO_BASED);
    let at = |iova, mut init: MrInit| {
        init.iova = Some(iova);
        init
    };
    for (init, iova, note) in [
        (of(host, write), 0x1008, "host 0x1008+0x20 as 0x1008 access 1"),
        (of(host, zero), 0, "host 0x1008+0x20 as 0x0 access 32"),
        (MrInit::implicit(write), 0, &format!("host 0x0+{:#x} as 0x0 access 65", usize::MAX)),
        (of(buffer, write), 0x18, "fd 7 0x18+0x20 as 0x18 access 1"),
        (at(0x5018, of(buffer, write)), 0x5018, "fd 7 0x18+0x20 as 0x5018 access 1"),
        (of(device, zero), 0, "device 0xd0 0x4+0x20 access 32"),
        (at(8, of(MrSource::Null, write)), 0, "null"),
    ] {
        assert_eq!(unsafe { rig.reg_mr(rig.pd, &init) }.unwrap().iova, iova);
        assert_eq!(notes(), [note]);
    }
    let mut extended = of(MrSource::Null, write);
    extended.extended = true;
    for init in [at(8, of(device, zero)), extended] {
        assert_eq!(errno(unsafe { rig.reg_mr(rig.pd, &init) }), Some(Errno::EINVAL));
    }
}

#[test]
fn an_extended_registration_marks_the_fields_of_its_source() {
    let of = |source| {
        let c = MrInitAttr::of(&MrInit::of(source, 5, Access::REMOTE_READ), 6).unwrap();
        assert_eq!((c.length, c.access, c.iova), (5, 4, 6));
        (c.comp_mask, c.addr.addr(), c.fd, c.fd_offset)
    };
    assert_eq!(of(MrSource::Host(object_of(7))), (3, 7, 0, 0));
    assert_eq!(of(MrSource::DmaBuf { fd: 8, offset: 9 }), (13, 0, 8, 9));
}

#[test]
fn advice_reaches_the_provider_with_its_ranges() {
    let rig = Rig::new(Provider::Other);
    unsafe {
        (*rig.ops).advise_mr = c_fn!(|_: *mut ibv_pd,
                                      advice: u32,
                                      flags: u32,
                                      list: *mut ibv_sge,
                                      count: u32|
         -> c_int {
            note!("{advice} {flags} {}", entries(list, count as usize));
            libc::EFAULT
        });
        let advised =
            rig.advise_mr(rig.pd, Advice::PREFETCH_NO_FAULT, AdviseFlags::FLUSH, &[LOCAL; 2]);
        assert_eq!(errno(advised), Some(Errno::EFAULT));
    }
    assert_eq!(notes(), ["2 1 [0x10+8 key 3][0x10+8 key 3]"]);
}

#[test]
fn a_discard_zeroes_every_page_that_it_touches_and_no_other() {
    let (rig, page) = (Rig::new(Provider::Other), rustix::param::page_size());
    let (rights, kind) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    unsafe {
        let start = libc::mmap(ptr::null_mut(), 4 * page, rights, kind, -1, 0).cast::<u8>();
        start.write_bytes(1, 4 * page);
        rig.discard_memory(start.add(1), 0).unwrap();
        rig.discard_memory(start.add(2 * page - 1), 2).unwrap();
        let bytes =
            [page - 1, page, 3 * page - 1, 3 * page].map(|at| start.add(at).read_volatile());
        assert_eq!(bytes, [1, 0, 0, 1]);
    }
}

#[test]
fn a_copy_of_device_memory_never_wraps_around() {
    let rig = Rig::new(Provider::Other);
    unsafe {
        (*rig.ops).alloc_dm =
            c_fn!(|_: *mut ibv_context, attr: *mut ibv_alloc_dm_attr| -> *mut ibv_dm {
                note!("{} bytes at 2^{}", (*attr).length, (*attr).log_align_req);
                let dm = leak::<ibv_dm>();
                (*dm).memcpy_to_dm =
                    c_fn!(|_: *mut ibv_dm, at: u64, from: *const c_void, len: usize| -> c_int {
                        note!("{:?} to {at}", slice::from_raw_parts(from.cast::<u8>(), len));
                        0
                    });
                (*dm).memcpy_from_dm =
                    c_fn!(|into: *mut c_void, _: *mut ibv_dm, at: u64, len: usize| -> c_int {
                        into.cast::<u8>().write_bytes(at as u8, len);
                        0
                    });
                dm
            });
        let (dm, mut bytes) = (rig.alloc_dm(64, 3).unwrap(), [0; 4]);
        rig.read_dm(dm, 8, &mut bytes).unwrap();
        rig.write_dm(dm, 12, &bytes).unwrap();
        assert_eq!(errno(rig.read_dm(dm, u64::MAX - 3, &mut bytes)), Some(Errno::EFAULT));
        assert_eq!(errno(rig.write_dm(dm, u64::MAX - 3, &bytes)), Some(Errno::EFAULT));
    }
    assert_eq!(notes(), ["64 bytes at 2^3", "[8, 8, 8, 8] to 12"]);
}
