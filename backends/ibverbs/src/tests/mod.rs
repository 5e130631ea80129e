//! The translation, against the C headers and a provider that only takes notes.
#![allow(clippy::undocumented_unsafe_blocks, reason = "every object is a live local, or leaked")]

/// A closure as an optional C function.
macro_rules! c_fn {
    (|$first:tt: $first_type:ty $(, $argument:tt: $type:ty)*| $(-> $result:ty)? $body:block) => {{
        #[allow(unused_unsafe)]
        unsafe extern "C" fn call($first: $first_type $(, $argument: $type)*) $(-> $result)? {
            unsafe { $body }
        }
        Some(call)
    }};
}

macro_rules! note {
    ($($text:tt)*) => { $crate::tests::fake::add_note(format!($($text)*)) };
}

mod attributes;
mod batches;
mod completions;
mod domains;
mod ethernet;
mod fake;
mod flows;
mod headers;
mod lists;
mod memory;
mod queue_pairs;
mod unfinished;
mod waiting;

use std::ffi::{c_int, c_void};
use std::{mem, ptr, slice};

use rdma_sys::*;
use verbsim_api::*;

use self::fake::*;
use crate::provider::{Provider, efa, mlx5};
use crate::sys::{self, Zeroed, handle_of, object_of};

const LOCAL: Sge = Sge { addr: 0x10, len: 8, lkey: Lkey(3) };
const REMOTE: RemoteAddr = RemoteAddr { addr: 0x20, rkey: Rkey(4) };

fn destination() -> Destination<'static> {
    let mut to = unsafe { Destination::new(AhHandle(0xa0), Tag(0), Qpn(9), 11) };
    to.dc_key = 0xdc;
    to
}

fn errno<T>(result: Result<T>) -> Option<Errno> {
    result.err().map(|error| error.errno())
}

fn refusal(result: Result<(), PostError>) -> Option<(usize, Errno)> {
    result.err().map(|refused| (refused.index(), refused.errno()))
}
