//! What librdmacm adds to the kernel's half: read depths, and the QP that an id drives.
//!
//! It is public only for verbsim's other crates, and is not a stable interface.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::{ChannelHandle, ConnParam, Event, EventKind, IdHandle, JoinKind, Manager, PortSpace};
use crate::{Gid, Lid, Psn, QpAttr, QpState, Qpn, Result, Tag, invalid};

/// A QP that an id drives. It may be on any context of the id's device.
///
/// Not a stable interface: any release may change it.
#[doc(hidden)]
pub trait ManagedQp: Send + Sync {
    /// Whether there is a QP now. A C program may set and clear its id's QP at any time.
    fn is_present(&self) -> bool {
        true
    }

    /// Its number.
    fn qpn(&self) -> Qpn;

    /// Whether it takes its receives from an SRQ.
    fn has_srq(&self) -> bool;

    /// `ibv_modify_qp`.
    fn modify(&self, attr: &QpAttr) -> Result<()>;

    /// `ibv_attach_mcast`.
    fn attach_mcast(&self, gid: Gid, lid: Lid) -> Result<()>;

    /// `ibv_detach_mcast`.
    fn detach_mcast(&self, gid: Gid, lid: Lid) -> Result<()>;
}

/// A [`Manager`] whose ids can have QPs.
///
/// Make a call here if it is here, and on [`manager`](Self::manager) if it is not.
///
/// Not a stable interface: any release may change it.
#[doc(hidden)]
pub struct Library {
    manager: Box<dyn Manager>,
    /// Never locked while a backend is called or a QP dropped, since either can run a waker.
    ids: Mutex<BTreeMap<IdHandle, Record>>,
    last_join: AtomicU64,
}

struct Record {
    space: PortSpace,
    qp: Option<Arc<dyn ManagedQp>>,
    /// The responder resources and initiator depth that the peer's request leaves this side.
    offered: (u8, u8),
    /// After `CONNECT_ERROR`, the connection's end is not reported.
    has_failed: bool,
    joins: Vec<Join>,
}

struct Join {
    /// What the manager calls it. The user's tags need not differ.
    key: Tag,
    tag: Tag,
    group: IpAddr,
    kind: JoinKind,
    /// Where a full member's QP is attached. It is known once the join's event has been read.
    address: Option<(Gid, Lid)>,
}

/// A QP that an id has let go of. As in librdmacm it is still attached to the id's groups, so
/// destroying it gives `EBUSY`.
///
/// Not a stable interface: any release may change it.
#[doc(hidden)]
pub struct Released {
    qp: Option<Arc<dyn ManagedQp>>,
    groups: Vec<(Gid, Lid)>,
}

impl Released {
    /// Detaches it from those groups.
    pub fn detach(self) {
        let Some(qp) = self.qp else { return };
        for (gid, lid) in self.groups {
            // It fails if the QP came after the join, or has left by another join of the group.
            _ = qp.detach_mcast(gid, lid);
        }
    }
}

impl Record {
    fn new(space: PortSpace, offered: (u8, u8)) -> Self {
        Self { space, qp: None, offered, has_failed: false, joins: Vec::new() }
    }

    fn release_qp(&mut self) -> Released {
        let groups = self.joins.iter().filter_map(|join| join.address).collect();
        Released { qp: self.qp.take(), groups }
    }

    fn join(&mut self, key: Tag) -> Option<&mut Join> {
        self.joins.iter_mut().find(|join| join.key == key)
    }

    fn take_join(&mut self, is_it: impl Fn(&Join) -> bool) -> Option<Join> {
        self.joins.iter().rposition(is_it).map(|index| self.joins.remove(index))
    }
}

fn fail(qp: &dyn ManagedQp) -> Result<()> {
    qp.modify(&QpAttr::new().with_state(QpState::ERR))
}

impl Library {
    /// Takes over a manager that has no ids yet.
    pub fn new(manager: Box<dyn Manager>) -> Self {
        Self { manager, ids: Mutex::default(), last_join: AtomicU64::new(0) }
    }

    /// The manager, for the calls to which the library adds nothing.
    pub fn manager(&self) -> &dyn Manager {
        &*self.manager
    }

    fn ids(&self) -> MutexGuard<'_, BTreeMap<IdHandle, Record>> {
        self.ids.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn record<T>(
        &self,
        call: &'static str,
        id: IdHandle,
        work: impl FnOnce(&mut Record) -> T,
    ) -> Result<T> {
        self.ids().get_mut(&id).map(work).ok_or_else(|| invalid(call, "no such id"))
    }

    fn qp(&self, id: IdHandle) -> Option<Arc<dyn ManagedQp>> {
        let qp = self.ids().get(&id)?.qp.clone();
        qp.filter(|qp| qp.is_present())
    }

    /// [`Manager::create_id`].
    pub fn create_id(&self, channel: ChannelHandle, space: PortSpace) -> Result<IdHandle> {
        let id = self.manager.create_id(channel, space)?;
        self.ids().insert(id, Record::new(space, (0, 0)));
        Ok(id)
    }

    /// [`Manager::destroy_id`]. The QP keeps its state and its groups.
    pub fn destroy_id(&self, id: IdHandle) -> Result<Released> {
        self.manager.destroy_id(id)?;
        let record = self.ids().remove(&id);
        Ok(record.ok_or_else(|| invalid("destroy_id", "no such id"))?.release_qp())
    }

    /// The second half of `rdma_create_qp`: takes a new QP to INIT, or a UD QP to RTS, and keeps it.
    pub fn set_qp(&self, id: IdHandle, qp: &Arc<dyn ManagedQp>) -> Result<()> {
        let space = self.record("create_qp", id, |record| record.space)?;
        qp.modify(&self.manager.init_qp_attr(id, QpState::INIT)?)?;
        if space.is_datagram() {
            qp.modify(&QpAttr::new().with_state(QpState::RTR))?;
            qp.modify(&QpAttr::new().with_state(QpState::RTS).with_sq_psn(Psn::new(0)))?;
        }
        let keep = |record: &mut Record| Arc::ptr_eq(record.qp.get_or_insert(Arc::clone(qp)), qp);
        match self.record("create_qp", id, keep)? {
            true => Ok(()),
            false => Err(invalid("create_qp", "the id has a QP already")),
        }
    }

    /// Drives `qp` from now on, whenever it is present, and leaves it in the state that it is in.
    pub fn follow_qp(&self, id: IdHandle, qp: Arc<dyn ManagedQp>) -> Result<()> {
        self.record("create_id", id, |record| record.qp.replace(qp)).map(drop)
    }

    /// The first half of `rdma_destroy_qp`: lets go of the id's QP, which keeps its groups.
    pub fn release_qp(&self, id: IdHandle) -> Result<Released> {
        self.record("destroy_qp", id, Record::release_qp)
    }

    /// [`Manager::connect`]; `EINVAL` for a depth beyond the device's.
    pub fn connect(&self, id: IdHandle, param: &ConnParam) -> Result<()> {
        let unlimited = (ConnParam::MAX_DEPTH, ConnParam::MAX_DEPTH);
        self.manager.connect(id, &self.complete("connect", id, param, unlimited)?)
    }

    /// [`Manager::accept`], after taking an RC QP to RTS; `EINVAL` for a depth beyond the device's.
    pub fn accept(&self, id: IdHandle, param: &ConnParam) -> Result<()> {
        let (space, offered) = self.record("accept", id, |r| (r.space, r.offered))?;
        let param = self.complete("accept", id, param, offered)?;
        let Some(qp) = self.qp(id) else { return self.manager.accept(id, &param) };
        if !space.is_datagram() {
            self.bring_up(id, &*qp, Some(&param))?;
        }
        self.manager.accept(id, &param).inspect_err(|_| _ = fail(&*qp))
    }

    /// [`Manager::establish`]; `EINVAL` if the id has a QP.
    pub fn establish(&self, id: IdHandle) -> Result<()> {
        match self.qp(id) {
            Some(_) => Err(invalid("establish", "the id has a QP, and so establishes by itself")),
            None => self.manager.establish(id),
        }
    }

    /// [`Manager::disconnect`], after moving the QP to ERR.
    pub fn disconnect(&self, id: IdHandle) -> Result<()> {
        self.qp(id).map_or(Ok(()), |qp| fail(&*qp))?;
        self.manager.disconnect(id)
    }

    /// [`Manager::join_multicast`]. A full member's QP is attached when the event is read.
    pub fn join_multicast(
        &self,
        id: IdHandle,
        group: IpAddr,
        kind: JoinKind,
        tag: Tag,
    ) -> Result<()> {
        let key = Tag(self.last_join.fetch_add(1, Ordering::Relaxed) + 1);
        let join = Join { key, tag, group, kind, address: None };
        self.record("join_multicast", id, |record| record.joins.push(join))?;
        self.manager.join_multicast(id, group, kind, key).inspect_err(|_| {
            _ = self.record("join_multicast", id, |r| r.take_join(|join| join.key == key));
        })
    }

    /// [`Manager::leave_multicast`], after detaching the QP that the id has now.
    pub fn leave_multicast(&self, id: IdHandle, group: IpAddr) -> Result<()> {
        let join =
            self.record("leave_multicast", id, |r| r.take_join(|join| join.group == group))?;
        if let Some((qp, (gid, lid))) = self.qp(id).zip(join.and_then(|join| join.address)) {
            _ = qp.detach_mcast(gid, lid);
        }
        self.manager.leave_multicast(id, group)
    }

    /// [`Manager::get_event`]. Reading an event is what moves its id's QP: to RTS for a response,
    /// which then reads `ESTABLISHED`; to ERR for a rejection; and into a group for a join.
    pub fn get_event(&self, channel: ChannelHandle) -> Result<Option<Event>> {
        while let Some(event) = self.manager.get_event(channel)? {
            if let Some(event) = self.process(event) {
                return Ok(Some(event));
            }
        }
        Ok(None)
    }

    /// `None` for an event that is not to be reported, such as one whose id has just been destroyed.
    fn process(&self, event: Event) -> Option<Event> {
        let id = event.id;
        let known = self.ids().get(&event.listener.unwrap_or(id)).map(|r| (r.space, r.has_failed));
        let Some((space, has_failed)) = known else {
            if event.listener.is_some() {
                _ = self.manager.destroy_id(id);
            }
            return None;
        };
        match (event.kind, self.qp(id)) {
            (EventKind::CONNECT_REQUEST, _) => {
                let offered = (event.param.responder_resources, event.param.initiator_depth);
                self.ids().insert(id, Record::new(space, offered));
            }
            (EventKind::CONNECT_RESPONSE, Some(qp)) => return Some(self.confirm(event, &*qp)),
            (EventKind::REJECTED | EventKind::DISCONNECTED, _) if has_failed => return None,
            (EventKind::REJECTED, Some(qp)) => _ = fail(&*qp),
            (EventKind::MULTICAST_JOIN | EventKind::MULTICAST_ERROR, qp) => {
                return self.finish_join(event, qp);
            }
            _ => {}
        }
        Some(event)
    }

    fn confirm(&self, response: Event, qp: &dyn ManagedQp) -> Event {
        let id = response.id;
        let Err(error) = self.bring_up(id, qp, None).and_then(|()| self.manager.establish(id))
        else {
            return Event { kind: EventKind::ESTABLISHED, ..response };
        };
        _ = fail(qp);
        _ = self.record("get_cm_event", id, |record| record.has_failed = true);
        response.failed(EventKind::CONNECT_ERROR, &error)
    }

    fn finish_join(&self, mut event: Event, qp: Option<Arc<dyn ManagedQp>>) -> Option<Event> {
        let (id, key) = (event.id, event.tag);
        let (tag, group, kind) =
            self.ids().get_mut(&id)?.join(key).map(|join| (join.tag, join.group, join.kind))?;
        (event.tag, event.group) = (tag, Some(group));
        let (Some(ud), JoinKind::FULL_MEMBER) = (event.ud, kind) else { return Some(event) };
        let (gid, lid) = (ud.ah_attr.grh.unwrap_or_default().dgid, ud.ah_attr.dlid);
        self.ids().get_mut(&id)?.join(key)?.address = Some((gid, lid));
        let Some(qp) = qp else { return Some(event) };
        if let Err(error) = qp.attach_mcast(gid, lid) {
            return Some(event.failed(EventKind::MULTICAST_ERROR, &error));
        }
        // Another thread may have left the group or released the QP, too early to undo this.
        let is_member = self.ids().get_mut(&id).and_then(|record| record.join(key)).is_some();
        if !is_member || !self.qp(id).is_some_and(|now| Arc::ptr_eq(&now, &qp)) {
            _ = qp.detach_mcast(gid, lid);
        }
        is_member.then_some(event)
    }

    /// Fills in what `param` leaves to the device and to the id's QP.
    fn complete(
        &self,
        call: &'static str,
        id: IdHandle,
        param: &ConnParam,
        offered: (u8, u8),
    ) -> Result<ConnParam> {
        let space = self.record(call, id, |record| record.space)?;
        let device = self.manager.query_id(id)?.device;
        let device = device.ok_or_else(|| invalid(call, "the id has no device yet"))?;
        let depth = |name: &str, asked: u8, offered: u8, most: u8| match asked {
            ConnParam::MAX_DEPTH => Ok(offered.min(most)),
            _ if asked <= most || space != PortSpace::TCP => Ok(asked),
            _ => Err(invalid(call, format!("{name} is {asked}; the device allows {most}"))),
        };
        let (serves, asks) = (device.max_responder_resources, device.max_initiator_depth);
        let mut param = param.clone();
        param.responder_resources =
            depth("responder_resources", param.responder_resources, offered.0, serves)?;
        param.initiator_depth = depth("initiator_depth", param.initiator_depth, offered.1, asks)?;
        if let Some(qp) = self.qp(id) {
            (param.qpn, param.srq) = (qp.qpn(), qp.has_srq());
        }
        Ok(param)
    }

    /// Goes through INIT again, because only now does the id know which rights the QP gets.
    fn bring_up(&self, id: IdHandle, qp: &dyn ManagedQp, own: Option<&ConnParam>) -> Result<()> {
        for state in [QpState::INIT, QpState::RTR, QpState::RTS] {
            let mut attr = self.manager.init_qp_attr(id, state)?;
            if let Some(own) = own {
                attr.max_dest_rd_atomic = own.responder_resources;
                attr.max_rd_atomic = own.initiator_depth;
            }
            qp.modify(&attr)?;
        }
        Ok(())
    }
}
