//! Objects by handle. A stale handle is refused, never taken for a newer object.

use std::marker::PhantomData;
use std::ops::{Index, IndexMut};

use slotmap::{DefaultKey, Key, KeyData, SlotMap};
use verbsim_api::{
    AhHandle, ChannelHandle, CountersHandle, CqHandle, DmHandle, FlowHandle, PdHandle, Result,
    SrqHandle, TableHandle, TdHandle, WqHandle, XrcdHandle,
};

use super::ContextId;
use super::cause::Refusal;

pub(super) trait Handle: Copy {
    fn from_key(key: DefaultKey) -> Self;
    fn key(self) -> DefaultKey;
}

macro_rules! handles {
    ($($handle:ident),*) => {$(
        impl Handle for $handle {
            fn from_key(key: DefaultKey) -> Self {
                Self(key.data().as_ffi())
            }

            fn key(self) -> DefaultKey {
                KeyData::from_ffi(self.0).into()
            }
        }
    )*};
}

handles!(ContextId, PdHandle, TdHandle, AhHandle, DmHandle, XrcdHandle);
handles!(CqHandle, ChannelHandle, SrqHandle, WqHandle, TableHandle, FlowHandle, CountersHandle);

/// `get` is for handles from callers. Indexing is for those that one object holds on another,
/// which `EBUSY` keeps alive.
pub(super) struct Table<H, T> {
    what: &'static str,
    slots: SlotMap<DefaultKey, T>,
    handle: PhantomData<H>,
}

impl<H: Handle, T> Table<H, T> {
    pub fn new(what: &'static str) -> Self {
        Self { what, slots: SlotMap::new(), handle: PhantomData }
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    pub fn insert(&mut self, object: T) -> H {
        H::from_key(self.slots.insert(object))
    }

    pub fn find(&self, handle: H) -> Option<&T> {
        self.slots.get(handle.key())
    }

    pub fn get(&self, handle: H) -> Result<&T> {
        self.find(handle).ok_or_else(|| Refusal::NoSuchObject { what: self.what }.into())
    }

    pub fn get_mut(&mut self, handle: H) -> Result<&mut T> {
        let what = self.what;
        self.slots.get_mut(handle.key()).ok_or_else(|| Refusal::NoSuchObject { what }.into())
    }

    pub fn remove(&mut self, handle: H) -> Result<T> {
        let what = self.what;
        self.slots.remove(handle.key()).ok_or_else(|| Refusal::NoSuchObject { what }.into())
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&T) -> bool) {
        self.slots.retain(|_, object| keep(object));
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.slots.values()
    }

    pub fn handles(&self) -> impl Iterator<Item = H> {
        self.slots.keys().map(H::from_key)
    }
}

impl<H: Handle, T> Index<H> for Table<H, T> {
    type Output = T;

    fn index(&self, handle: H) -> &T {
        &self.slots[handle.key()]
    }
}

impl<H: Handle, T> IndexMut<H> for Table<H, T> {
    fn index_mut(&mut self, handle: H) -> &mut T {
        &mut self.slots[handle.key()]
    }
}
