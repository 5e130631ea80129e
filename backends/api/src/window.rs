//! Memory windows: keys of their own onto part of a region.

use std::marker::PhantomData;

use crate::{Access, MrHandle, MwHandle, RemoteAddr, Rkey, Tag};

open_enum! {
    /// How a memory window is bound.
    WindowType(u32) {
        TYPE_1 = 1 => "By a verb. Any QP of its domain serves it, until it is bound anew.",
        TYPE_2 = 2 => "By a request. Only that request's QP serves it, until it is invalidated.",
    }
}

impl Rkey {
    /// The key with the next value in its low eight bits: the only ones that a bind changes.
    #[must_use]
    pub const fn next(self) -> Self {
        Self(self.0 & !0xff | self.0.wrapping_add(1) & 0xff)
    }
}

/// What a window is bound to. It borrows the window and the region.
#[derive(Clone, Copy, Debug)]
pub struct Bind<'a> {
    window: MwHandle,
    region: MrHandle,
    owners: [Tag; 2],
    /// The key that a type 2 window gets. For type 1 the library chooses.
    pub rkey: Rkey,
    /// The first byte, in the region's address space.
    pub addr: u64,
    /// How many bytes. With none, a type 1 window is unbound.
    pub len: u64,
    /// The remote rights, which replace the region's. Type 2 may also be `ZERO_BASED`.
    pub access: Access,
    borrowed: PhantomData<&'a ()>,
}

impl Bind<'_> {
    /// A bind of no bytes and no rights. Each handle comes with the context that the caller knows
    /// it to belong to.
    ///
    /// # Safety
    ///
    /// Both objects must stay alive for the value's lifetime, and no other context in the process
    /// may be known by those tags: safe posting relies on both.
    #[allow(unsafe_code)]
    pub unsafe fn new(window: (MwHandle, Tag), region: (MrHandle, Tag)) -> Self {
        Self {
            window: window.0,
            region: region.0,
            owners: [window.1, region.1],
            rkey: Rkey::default(),
            addr: 0,
            len: 0,
            access: Access::empty(),
            borrowed: PhantomData,
        }
    }

    /// The window.
    pub fn window(&self) -> MwHandle {
        self.window
    }

    /// The region.
    pub fn region(&self) -> MrHandle {
        self.region
    }

    /// The contexts that the window and the region belong to.
    pub fn owners(&self) -> [Tag; 2] {
        self.owners
    }

    /// What a peer needs to reach the first byte of a type 2 window, once it is bound.
    pub fn remote(&self) -> RemoteAddr {
        let addr = if self.access.contains(Access::ZERO_BASED) { 0 } else { self.addr };
        RemoteAddr { addr, rkey: self.rkey }
    }
}
