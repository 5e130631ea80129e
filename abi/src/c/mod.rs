//! rdma-core's structs and constants, as of version 65, under their C names.
//!
//! A C enumeration is an integer here, since a caller can put any value in it.
#![allow(non_camel_case_types, non_snake_case, reason = "the names are C's")]

/// Declares structs. They default to zeros, and are listed in `LAYOUTS` for the layout test. One
/// that has no tag in C says after `as` how to name its type.
macro_rules! c_structs {
    ($($name:ident $(as $c_type:literal)? { $($field:ident: $type:ty),* $(,)? })*) => {
        $(
            #[repr(C)]
            #[derive(Clone, Copy)]
            pub struct $name {
                $(pub $field: $type,)*
            }

            impl Default for $name {
                fn default() -> Self {
                    // SAFETY: its fields are numbers, raw pointers and optional functions.
                    unsafe { std::mem::zeroed() }
                }
            }
        )*

        #[cfg(test)]
        pub const LAYOUTS: &[$crate::c::Layout] = &[$($crate::c::Layout {
            c_type: [$($c_type,)? concat!("struct ", stringify!($name))][0],
            size: size_of::<$name>(),
            fields: &[$(
                (stringify!($field), std::mem::offset_of!($name, $field), size_of::<$type>()),
            )*],
        },)*];
    };
}

/// Declares constants, and lists them in `CONSTANTS` for the layout test.
macro_rules! c_constants {
    ($($type:ty { $($name:ident = $value:expr),* $(,)? })*) => {
        $($(pub const $name: $type = $value;)*)*

        #[cfg(test)]
        pub const CONSTANTS: &[(&str, i128)] = &[$($((stringify!($name), $name as i128),)*)*];
    };
}

/// The type of a function pointer.
macro_rules! c_fn {
    (($($argument:ty),*) $(-> $result:ty)?) => {
        Option<unsafe extern "C" fn($($argument),*) $(-> $result)?>
    };
}

mod attributes;
mod constants;
mod context;
mod flow;
mod kernel;
mod objects;
mod requests;
#[cfg(test)]
mod tests;
mod vendors;

pub use self::{
    attributes::*, constants::*, context::*, flow::*, kernel::*, objects::*, requests::*,
    vendors::*,
};

/// A struct's size, and each field's name, offset and size.
#[cfg(test)]
pub struct Layout {
    pub c_type: &'static str,
    pub size: usize,
    pub fields: &'static [(&'static str, usize, usize)],
}

/// The slot of a call that is left out of a table, and is null.
pub type Absent = c_fn!(());
