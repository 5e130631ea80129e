//! C structs as bytes, for those whose length and alignment are the program's choice.

use std::ffi::c_void;
use std::net::Ipv4Addr;

/// Empty if `start` is null.
///
/// # Safety
///
/// Otherwise it must have `len` bytes, which stay as they are.
#[inline]
pub unsafe fn of<'a>(start: *const c_void, len: usize) -> &'a [u8] {
    if start.is_null() || isize::try_from(len).is_err() {
        return &[];
    }
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts(start.cast(), len) }
}

/// Empty if `start` is null.
///
/// # Safety
///
/// Otherwise it must have `len` bytes, which nothing else uses.
#[inline]
pub unsafe fn of_mut<'a>(start: *mut c_void, len: usize) -> &'a mut [u8] {
    if start.is_null() || isize::try_from(len).is_err() {
        return &mut [];
    }
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts_mut(start.cast(), len) }
}

#[inline]
pub fn array_at<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

#[inline]
pub fn u16_at(bytes: &[u8], offset: usize) -> Option<u16> {
    array_at(bytes, offset).map(u16::from_ne_bytes)
}

#[inline]
pub fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    array_at(bytes, offset).map(u32::from_ne_bytes)
}

#[inline]
pub fn ip_at(bytes: &[u8], offset: usize) -> Option<Ipv4Addr> {
    array_at(bytes, offset).map(Ipv4Addr::from_octets)
}

/// Up to the first zero, if there is one.
#[inline]
pub fn text(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}

/// Writes as much of `value` as fits, and says how much that is.
pub fn put(bytes: &mut [u8], offset: usize, value: &[u8]) -> usize {
    let room = bytes.get_mut(offset..).unwrap_or_default();
    let len = room.len().min(value.len());
    room[..len].copy_from_slice(&value[..len]);
    len
}

/// A `sockaddr_in` with no port.
pub fn socket_address(ip: Ipv4Addr) -> [u8; size_of::<libc::sockaddr_in>()] {
    let mut address = [0; _];
    put(&mut address, 0, &(libc::AF_INET as u16).to_ne_bytes());
    put(&mut address, 4, &ip.octets());
    address
}
