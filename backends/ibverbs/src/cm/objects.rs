//! The library's channels and ids, by handle.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::net::IpAddr;

use rdma_sys::{self as c, rdma_cm_id, rdma_event_channel};
use verbsim_api::cm::{ChannelHandle, IdHandle};
use verbsim_api::{Errno, Error, Result, Tag};

use super::address::SockAddr;
use super::invalid;
use crate::sys::{check, created, set_nonblocking, user_context};

/// Every pointer here is live. An id's user context is its handle.
#[derive(Default)]
pub struct Objects {
    last_handle: u64,
    /// How many ids each channel has.
    users: BTreeMap<*mut rdma_event_channel, usize>,
    channels: BTreeMap<ChannelHandle, *mut rdma_event_channel>,
    ids: BTreeMap<IdHandle, Id>,
}

pub struct Id {
    pub raw: *mut rdma_cm_id,
    /// Destroying an id does not free what librdmacm keeps about its groups; leaving them does.
    pub groups: Vec<IpAddr>,
}

// SAFETY: librdmacm ties no object to a thread.
unsafe impl Send for Objects {}

impl Objects {
    pub fn channel(
        &self,
        call: &'static str,
        handle: ChannelHandle,
    ) -> Result<*mut rdma_event_channel> {
        self.channels.get(&handle).copied().ok_or_else(|| invalid(call, "no such channel"))
    }

    pub fn id(&mut self, call: &'static str, handle: IdHandle) -> Result<&mut Id> {
        self.ids.get_mut(&handle).ok_or_else(|| invalid(call, "no such id"))
    }

    pub fn create_channel(&mut self) -> Result<ChannelHandle> {
        // SAFETY: the descriptor is the new channel's, which nothing else has yet.
        let raw = unsafe {
            let raw = created("create_event_channel", c::rdma_create_event_channel())?;
            set_nonblocking((*raw).fd).inspect_err(|_| c::rdma_destroy_event_channel(raw))?;
            raw
        };
        self.last_handle += 1;
        let handle = ChannelHandle(self.last_handle);
        self.channels.insert(handle, raw);
        Ok(handle)
    }

    pub fn destroy_channel(&mut self, channel: ChannelHandle) -> Result<()> {
        let call = "destroy_event_channel";
        let raw = self.channel(call, channel)?;
        if *self.users(raw) > 0 {
            return Err(Error::new(Errno::EBUSY, "the channel still has ids").in_call(call));
        }
        self.users.remove(&raw);
        self.channels.remove(&channel);
        // SAFETY: the channel is live, and nothing refers to it any more.
        unsafe { c::rdma_destroy_event_channel(raw) };
        Ok(())
    }

    pub fn destroy_id(&mut self, handle: IdHandle) -> Result<()> {
        let call = "destroy_id";
        let id = self.id(call, handle)?;
        // SAFETY: the id is live, and is forgotten once it is destroyed.
        let (channel, code) = unsafe { ((*id.raw).channel, id.destroy()) };
        check(call, code)?;
        self.ids.remove(&handle);
        *self.users(channel) -= 1;
        Ok(())
    }

    pub fn migrate_id(&mut self, id: IdHandle, channel: ChannelHandle) -> Result<()> {
        let call = "migrate_id";
        let (raw, to) = (self.id(call, id)?.raw, self.channel(call, channel)?);
        // SAFETY: both are live, and every event is acknowledged, so this does not block.
        let (from, code) = unsafe { ((*raw).channel, c::rdma_migrate_id(raw, to)) };
        check(call, code)?;
        *self.users(from) -= 1;
        *self.users(to) += 1;
        Ok(())
    }

    fn users(&mut self, channel: *mut rdma_event_channel) -> &mut usize {
        self.users.entry(channel).or_default()
    }

    /// # Safety
    ///
    /// `raw` must be a new id on one of these channels.
    pub unsafe fn adopt(&mut self, raw: *mut rdma_cm_id) -> IdHandle {
        self.last_handle += 1;
        // SAFETY: the caller's promise.
        unsafe {
            (*raw).context = user_context(Tag(self.last_handle));
            *self.users((*raw).channel) += 1;
        }
        self.ids.insert(IdHandle(self.last_handle), Id { raw, groups: Vec::new() });
        IdHandle(self.last_handle)
    }
}

impl Id {
    /// For the calls in which librdmacm follows the id's device without looking whether it has one.
    pub fn with_device(&self, call: &'static str) -> Result<*mut rdma_cm_id> {
        // SAFETY: the id is live.
        match unsafe { (*self.raw).verbs }.is_null() {
            true => Err(invalid(call, "the id has no device yet")),
            false => Ok(self.raw),
        }
    }

    pub fn leave(&mut self, group: IpAddr) -> c_int {
        if let Some(index) = self.groups.iter().position(|joined| *joined == group) {
            self.groups.swap_remove(index);
        }
        // SAFETY: the id is live, and every event is acknowledged, so this does not block.
        unsafe { c::rdma_leave_multicast(self.raw, SockAddr::new((group, 0).into()).as_ptr()) }
    }

    /// # Safety
    ///
    /// If it returns 0, the id must not be used again.
    unsafe fn destroy(&mut self) -> c_int {
        while let Some(&group) = self.groups.first() {
            self.leave(group);
        }
        // SAFETY: the id is live, and every event is acknowledged, so this does not block.
        unsafe { c::rdma_destroy_id(self.raw) }
    }
}

impl Drop for Objects {
    fn drop(&mut self) {
        // SAFETY: all are live, the ids go before their channels, and nothing is used again.
        unsafe {
            self.ids.values_mut().for_each(|id| _ = id.destroy());
            self.channels.values().for_each(|&raw| c::rdma_destroy_event_channel(raw));
        }
    }
}
