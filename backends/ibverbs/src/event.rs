//! Asynchronous events, and the notifications of completion channels.

use std::ptr;

use rdma_sys as c;
use verbsim_api::{AsyncEvent, ChannelHandle, EventKind, Result, Subject, Tag};

use crate::nic::Nic;
use crate::sys::{
    RawAsyncEvent, Zeroed, check_read, created, handle_of, object_of, set_nonblocking, tag_of,
};

/// # Safety
///
/// The event must not have been acknowledged: until then its object cannot be destroyed.
pub unsafe fn subject_of(event: &RawAsyncEvent) -> Subject {
    use EventKind as E;
    // SAFETY: the kind says which form the union has.
    unsafe {
        match EventKind(event.event_type) {
            E::CQ_ERR => Subject::Cq(tag_of((*event.element.cq).cq_context)),
            E::SRQ_ERR | E::SRQ_LIMIT_REACHED => {
                Subject::Srq(tag_of((*event.element.srq).srq_context))
            }
            E::QP_FATAL
            | E::QP_REQ_ERR
            | E::QP_ACCESS_ERR
            | E::COMM_EST
            | E::SQ_DRAINED
            | E::PATH_MIG
            | E::PATH_MIG_ERR
            | E::QP_LAST_WQE_REACHED => Subject::Qp(tag_of((*event.element.qp).qp_context)),
            E::WQ_FATAL => Subject::Wq(tag_of((*event.element.wq).wq_context)),
            E::PORT_ACTIVE
            | E::PORT_ERR
            | E::LID_CHANGE
            | E::PKEY_CHANGE
            | E::SM_CHANGE
            | E::CLIENT_REREGISTER
            | E::GID_CHANGE => Subject::Port(event.element.port_num as u8),
            _ => Subject::Device,
        }
    }
}

impl Nic {
    pub fn get_async_event(&self) -> Result<Option<AsyncEvent>> {
        let mut event = RawAsyncEvent::zeroed();
        // SAFETY: the context is open, the layouts are the same, and the acknowledgement comes last.
        unsafe {
            if !check_read(
                "get_async_event",
                c::ibv_get_async_event(self.raw, (&raw mut event).cast()),
            )? {
                return Ok(None);
            }
            let subject = subject_of(&event);
            c::ibv_ack_async_event((&raw mut event).cast());
            Ok(Some(AsyncEvent::new(EventKind(event.event_type), subject)))
        }
    }

    pub fn create_channel(&self) -> Result<ChannelHandle> {
        // SAFETY: the context is open, and the channel and its descriptor are new.
        unsafe {
            let channel = created("create_comp_channel", c::ibv_create_comp_channel(self.raw))?;
            set_nonblocking((*channel).fd)
                .inspect_err(|_| _ = c::ibv_destroy_comp_channel(channel))?;
            Ok(ChannelHandle(handle_of(channel)))
        }
    }
}

/// # Safety
///
/// The channel must be live.
pub unsafe fn get_cq_event(channel: ChannelHandle) -> Result<Option<Tag>> {
    let (mut cq, mut tag) = (ptr::null_mut(), ptr::null_mut());
    // SAFETY: the handle is live, and the CQ cannot be destroyed before the acknowledgement.
    unsafe {
        if !check_read(
            "get_cq_event",
            c::ibv_get_cq_event(object_of(channel.0), &mut cq, &mut tag),
        )? {
            return Ok(None);
        }
        c::ibv_ack_cq_events(cq, 1);
    }
    Ok(Some(tag_of(tag)))
}
