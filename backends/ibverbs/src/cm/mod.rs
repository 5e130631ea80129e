//! rdma_cm, through librdmacm.
//!
//! librdmacm opens a context of its own on each device, and takes only that context's QPs. So it
//! is given none. The kernel needs just a QP's number, and tells the attributes that it should
//! have, which is all that librdmacm itself uses.

mod address;
mod event;
mod objects;
#[cfg(test)]
mod tests;

use std::ffi::{CStr, c_int};
use std::net::{IpAddr, SocketAddr};
use std::ptr;
use std::task::Waker;
use std::time::Duration;

use parking_lot::Mutex;
use rdma_sys::{self as c, ibv_context, rdma_cm_id};
use verbsim_api::cm::{
    Binding, ChannelHandle, ConnParam, Event, IdHandle, IdInfo, IdOption, JoinKind, Manager,
    PortSpace,
};
use verbsim_api::{
    Errno, Error, EventKind, QpAttr, QpMask, QpState, Result, Tag, WatchId, invalid,
};

use crate::convert::qp_attr_from_c;
use crate::reactor::{Awaited, Reactor};
use crate::sys::{Zeroed, check, check_read, int, tag_of, unsupported, user_context};
use address::SockAddr;
use objects::Objects;

/// # Safety
///
/// `context` must be open.
pub unsafe fn open(
    context: *mut ibv_context,
    gid_addresses: Vec<IpAddr>,
) -> Result<Box<dyn Manager>> {
    // SAFETY: the caller's promise; an open context keeps its device.
    let (transport, device) = unsafe { ((*(*context).device).transport_type, name_of(context)) };
    // EFA has no rdma_cm, and iWARP's moves QPs by other rules.
    if transport != c::ibv_transport_type::IBV_TRANSPORT_IB {
        return Err(unsupported("create_event_channel"));
    }
    let manager =
        HwManager { device, gid_addresses, objects: Mutex::default(), reactor: Reactor::default() };
    match manager.create_channel() {
        Ok(channel) => manager.destroy_channel(channel)?,
        Err(error) if matches!(error.errno(), Errno::ENOENT | Errno::ENODEV) => {
            let cause = "there is no /dev/infiniband/rdma_cm; is the module rdma_ucm loaded?";
            return Err(Error::new(Errno::EOPNOTSUPP, cause).in_call("create_event_channel"));
        }
        Err(error) => return Err(error),
    }
    Ok(Box::new(manager))
}

/// # Safety
///
/// `context` must be open.
unsafe fn name_of(context: *mut ibv_context) -> String {
    // SAFETY: the caller's promise; a device's name ends in a NUL.
    unsafe { CStr::from_ptr(c::ibv_get_device_name((*context).device)) }.to_string_lossy().into()
}

struct HwManager {
    device: String,
    /// The addresses in its GID tables at the start. A simulated device's are on no interface.
    gid_addresses: Vec<IpAddr>,
    /// Held across each call: reading an event writes to its id, and librdmacm does not lock that.
    objects: Mutex<Objects>,
    reactor: Reactor,
}

impl HwManager {
    /// Makes a call on a live id, under the lock.
    fn call(
        &self,
        call: &'static str,
        id: IdHandle,
        work: impl FnOnce(*mut rdma_cm_id) -> c_int,
    ) -> Result<()> {
        check(call, work(self.objects.lock().id(call, id)?.raw))
    }

    /// The same, on an id that has a device.
    fn call_on_device(
        &self,
        call: &'static str,
        id: IdHandle,
        work: impl FnOnce(*mut rdma_cm_id) -> c_int,
    ) -> Result<()> {
        check(call, work(self.objects.lock().id(call, id)?.with_device(call)?))
    }

    /// Where a bind to `ip` lands, if it succeeds.
    fn probe(&self, channel: ChannelHandle, ip: IpAddr) -> Result<Option<Binding>> {
        let id = self.create_id(channel, PortSpace::TCP)?;
        let info = self.bind_addr(id, (ip, 0).into()).and_then(|()| self.query_id(id));
        self.destroy_id(id).map(|()| info.ok().and_then(|info| info.device))
    }
}

/// # Safety
///
/// `id` must be live.
unsafe fn binding_of(id: *mut rdma_cm_id) -> Result<Option<Binding>> {
    // SAFETY: the caller's promise. An id keeps its context open, and `attr` has room for the answer.
    unsafe {
        let context = (*id).verbs;
        if context.is_null() {
            return Ok(None);
        }
        let mut attr = c::ibv_device_attr_ex::zeroed().orig_attr;
        check("query_device", c::ibv_query_device(context, &mut attr))?;
        let depth = |limit: c_int| limit.clamp(0, u8::MAX.into()) as u8;
        let mut binding = Binding::default();
        binding.name = name_of(context);
        binding.node_guid = u64::from_be(attr.node_guid);
        binding.port = (*id).port_num;
        binding.max_responder_resources = depth(attr.max_qp_rd_atom);
        binding.max_initiator_depth = depth(attr.max_qp_init_rd_atom);
        Ok(Some(binding))
    }
}

impl Manager for HwManager {
    /// IPoIB addresses show in no GID table, so the kernel is asked about each of the machine's.
    fn addresses(&self, port: u8) -> Result<Vec<IpAddr>> {
        let mut candidates = address::of_this_machine()?;
        for ip in &self.gid_addresses {
            if !candidates.contains(ip) {
                candidates.push(*ip);
            }
        }
        // A loopback address may lead to a device, but rdma_cm takes it for a wildcard.
        candidates.retain(|ip| !ip.is_loopback());
        let channel = self.create_channel()?;
        let is_ours = |bound: Binding| bound.name == self.device && bound.port == port;
        let found = candidates
            .into_iter()
            .map(|ip| Ok(self.probe(channel, ip)?.is_some_and(is_ours).then_some(ip)))
            .filter_map(Result::transpose)
            .collect();
        self.destroy_channel(channel).and(found)
    }

    fn create_channel(&self) -> Result<ChannelHandle> {
        self.objects.lock().create_channel()
    }

    fn destroy_channel(&self, channel: ChannelHandle) -> Result<()> {
        self.objects.lock().destroy_channel(channel)
    }

    fn get_event(&self, channel: ChannelHandle) -> Result<Option<Event>> {
        let (call, mut objects, mut raw) = ("get_cm_event", self.objects.lock(), ptr::null_mut());
        let channel = objects.channel(call, channel)?;
        // SAFETY: the channel is live, and the event and its ids are until it is acknowledged.
        unsafe {
            if !check_read(call, c::rdma_get_cm_event(channel, &mut raw))? {
                return Ok(None);
            }
            let handle_of = |id: *mut rdma_cm_id| IdHandle(tag_of((*id).context).0);
            let (id, listener) = ((*raw).id, (*raw).listen_id);
            let handle = if listener.is_null() { handle_of(id) } else { objects.adopt(id) };
            let mut event = event::from_c(&*raw, handle, PortSpace((*id).ps));
            event.listener = (!listener.is_null()).then(|| handle_of(listener));
            c::rdma_ack_cm_event(raw);
            Ok(Some(event))
        }
    }

    fn watch(&self, channel: ChannelHandle, waker: Waker) -> Result<WatchId> {
        // SAFETY: the channel is live while the lock is held, which is to the end of the statement.
        let fd = unsafe { (*self.objects.lock().channel("wait", channel)?).fd };
        self.reactor.watch(Awaited::Readable(fd), waker)
    }

    fn unwatch(&self, watch: WatchId) {
        self.reactor.unwatch(watch);
    }

    fn create_id(&self, channel: ChannelHandle, space: PortSpace) -> Result<IdHandle> {
        let (call, mut objects, mut raw) = ("create_id", self.objects.lock(), ptr::null_mut());
        let channel = objects.channel(call, channel)?;
        // SAFETY: the channel is live, and on success `raw` is a new id on it.
        unsafe {
            check(call, c::rdma_create_id(channel, &mut raw, ptr::null_mut(), space.0))?;
            Ok(objects.adopt(raw))
        }
    }

    fn destroy_id(&self, handle: IdHandle) -> Result<()> {
        self.objects.lock().destroy_id(handle)
    }

    fn query_id(&self, id: IdHandle) -> Result<IdInfo> {
        let mut objects = self.objects.lock();
        let (raw, mut info) = (objects.id("query_id", id)?.raw, IdInfo::default());
        // SAFETY: the id is live, and each of its addresses has room for any family.
        unsafe {
            info.space = PortSpace((*raw).ps);
            info.local = address::read((&raw const (*raw).route.addr.src_addr_union).cast());
            // A bind gives the peer's address a family, and nothing else.
            info.peer = address::read((&raw const (*raw).route.addr.dst_addr_union).cast())
                .filter(|peer| !peer.ip().is_unspecified() || peer.port() != 0);
            info.device = binding_of(raw)?;
        }
        Ok(info)
    }

    fn migrate_id(&self, id: IdHandle, channel: ChannelHandle) -> Result<()> {
        self.objects.lock().migrate_id(id, channel)
    }

    fn set_option(&self, id: IdHandle, option: IdOption) -> Result<()> {
        const LEVEL_ID: c_int = 0;
        let flag = |on: bool| c_int::from(on).to_ne_bytes().to_vec();
        let (name, mut value) = match option {
            IdOption::Tos(tos) => (0, vec![tos]),
            IdOption::ReuseAddr(on) => (1, flag(on)),
            IdOption::AfOnly(on) => (2, flag(on)),
            IdOption::AckTimeout(timeout) => (3, vec![timeout]),
            _ => return Err(unsupported("set_option")),
        };
        // SAFETY: the id is live, and the value has the length that is passed.
        self.call("set_option", id, |raw| unsafe {
            c::rdma_set_option(raw, LEVEL_ID, name, value.as_mut_ptr().cast(), value.len())
        })
    }

    fn bind_addr(&self, id: IdHandle, local: SocketAddr) -> Result<()> {
        let mut local = SockAddr::new(local);
        // SAFETY: the id is live, and the address outlives the call.
        self.call("bind_addr", id, |raw| unsafe { c::rdma_bind_addr(raw, local.as_ptr()) })
    }

    fn resolve_addr(
        &self,
        id: IdHandle,
        local: Option<SocketAddr>,
        peer: SocketAddr,
        timeout: Duration,
    ) -> Result<()> {
        let (mut local, mut peer) = (local.map(SockAddr::new), SockAddr::new(peer));
        let local = local.as_mut().map_or(ptr::null_mut(), SockAddr::as_ptr);
        // SAFETY: the id is live, and the addresses outlive the call.
        self.call("resolve_addr", id, |raw| unsafe {
            c::rdma_resolve_addr(raw, local, peer.as_ptr(), int(timeout.as_millis()))
        })
    }

    fn resolve_route(&self, id: IdHandle, timeout: Duration) -> Result<()> {
        // SAFETY: the id is live, and has a device.
        self.call_on_device("resolve_route", id, |raw| unsafe {
            c::rdma_resolve_route(raw, int(timeout.as_millis()))
        })
    }

    fn listen(&self, id: IdHandle, backlog: u32) -> Result<()> {
        // SAFETY: the id is live.
        self.call("listen", id, |raw| unsafe { c::rdma_listen(raw, int(backlog)) })
    }

    fn init_qp_attr(&self, id: IdHandle, state: QpState) -> Result<QpAttr> {
        let (mut attr, mut mask) = (c::ibv_qp_attr::zeroed(), 0);
        attr.qp_state = state.0;
        // SAFETY: the id is live, and both pointers are valid for the writes.
        self.call("init_qp_attr", id, |raw| unsafe {
            c::rdma_init_qp_attr(raw, &mut attr, &mut mask)
        })?;
        // Old kernels add bits of their own, which they then refuse on InfiniBand.
        Ok(qp_attr_from_c(&attr).with_mask(QpMask::from_bits_truncate(mask.cast_unsigned())))
    }

    fn connect(&self, id: IdHandle, param: &ConnParam) -> Result<()> {
        let mut param = event::param_to_c("connect", param)?;
        // SAFETY: the id is live and has a device, and the private data outlives the call.
        self.call_on_device("connect", id, |raw| unsafe { c::rdma_connect(raw, &mut param) })
    }

    fn accept(&self, id: IdHandle, param: &ConnParam) -> Result<()> {
        let mut param = event::param_to_c("accept", param)?;
        // SAFETY: the id is live and has a device, and the private data outlives the call.
        self.call_on_device("accept", id, |raw| unsafe { c::rdma_accept(raw, &mut param) })
    }

    fn reject(&self, id: IdHandle, private_data: &[u8]) -> Result<()> {
        let len = event::private_len("reject", private_data)?;
        // SAFETY: the id is live, and the data has the length that is passed.
        self.call("reject", id, |raw| unsafe {
            c::rdma_reject(raw, private_data.as_ptr().cast(), len)
        })
    }

    fn establish(&self, id: IdHandle) -> Result<()> {
        // SAFETY: the id is live.
        self.call("establish", id, |raw| unsafe { c::rdma_establish(raw) })
    }

    fn notify(&self, id: IdHandle, event: EventKind) -> Result<()> {
        // `rdma-sys` has an enum, which cannot hold every kind. The kernel takes only these two.
        let event = match event {
            EventKind::COMM_EST => c::ibv_event_type::IBV_EVENT_COMM_EST,
            EventKind::PATH_MIG => c::ibv_event_type::IBV_EVENT_PATH_MIG,
            _ => return Err(invalid("notify", "only COMM_EST and PATH_MIG can be passed on")),
        };
        // SAFETY: the id is live.
        self.call("notify", id, |raw| unsafe { c::rdma_notify(raw, event) })
    }

    fn disconnect(&self, id: IdHandle) -> Result<()> {
        // SAFETY: the id is live, and has a device.
        self.call_on_device("disconnect", id, |raw| unsafe { c::rdma_disconnect(raw) })
    }

    fn join_multicast(&self, id: IdHandle, group: IpAddr, kind: JoinKind, tag: Tag) -> Result<()> {
        const ADDRESS_AND_FLAGS: u32 = 0b11;
        let (call, mut objects) = ("join_multicast", self.objects.lock());
        let (id, mut address) = (objects.id(call, id)?, SockAddr::new((group, 0).into()));
        let mut attr = c::rdma_cm_join_mc_attr_ex {
            comp_mask: ADDRESS_AND_FLAGS,
            join_flags: kind.0,
            addr: address.as_ptr(),
        };
        // SAFETY: the id is live, and the address outlives the call.
        check(call, unsafe { c::rdma_join_multicast_ex(id.raw, &mut attr, user_context(tag)) })?;
        id.groups.push(group);
        Ok(())
    }

    fn leave_multicast(&self, id: IdHandle, group: IpAddr) -> Result<()> {
        let call = "leave_multicast";
        check(call, self.objects.lock().id(call, id)?.leave(group))
    }
}
