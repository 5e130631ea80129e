//! The ways in which a call that is not modelled refuses. `symbols/` gives each such call one.
//!
//! A C caller cleans up its own arguments, so one function serves every signature.

use std::ffi::{c_int, c_void};

fn set_errno() {
    // SAFETY: libc returns the address of this thread's errno.
    unsafe { *libc::__errno_location() = libc::EOPNOTSUPP };
}

#[unsafe(no_mangle)]
extern "C" fn verbsim_absent_null() -> *mut c_void {
    set_errno();
    std::ptr::null_mut()
}

#[unsafe(no_mangle)]
extern "C" fn verbsim_absent_errno() -> c_int {
    set_errno();
    libc::EOPNOTSUPP
}

/// For calls whose positive results are counts.
#[unsafe(no_mangle)]
extern "C" fn verbsim_absent_negative_errno() -> c_int {
    set_errno();
    -libc::EOPNOTSUPP
}

/// As wide as `ssize_t`, and so right for `int` too.
#[unsafe(no_mangle)]
extern "C" fn verbsim_absent_minus_one() -> isize {
    set_errno();
    -1
}

/// For calls that release what cannot have been made.
#[unsafe(no_mangle)]
extern "C" fn verbsim_absent_void() {}

/// `mlx5dv_get_export_sizes` cannot fail. Nothing can be exported, so every size is 0.
///
/// # Safety
/// `sizes` is null, or points to `length` writable bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn verbsim_absent_zero_export_sizes(sizes: *mut u8, length: usize) {
    if !sizes.is_null() {
        // SAFETY: the caller vouches for the bytes.
        unsafe { sizes.write_bytes(0, length) };
    }
}
