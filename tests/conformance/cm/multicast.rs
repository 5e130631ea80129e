//! Joining and leaving groups.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use verbsim::raw::cm::{Library, ManagedQp};
use verbsim::{Gid, Grh, Lid, LinkLayer, Qp, Qpn, Tag};

use super::rig::*;

pub fn member(net: &Net, host: usize) -> Result<End> {
    let side = Side::on(&net.host(host)?)?;
    side.with_qp(side.bound(PortSpace::UDP)?)
}

/// A group that no other test of this machine has while `end` lives.
pub fn group_of(end: &End) -> Result<Ipv4Addr> {
    let [high, low] = end.id.local_addr()?.port().to_be_bytes();
    Ok([230, 77, high, low].into())
}

pub async fn join(end: &End, group: Ipv4Addr, kind: JoinKind) -> Result<Option<UdParam>> {
    end.id.join_multicast(group, kind)?;
    let joined = end.gets(Kind::MULTICAST_JOIN).await?;
    assert_eq!(joined.group, Some(group.into()));
    Ok(joined.ud)
}

/// Checks that `receiver` stays blocked when `sender` sends to the group.
pub async fn misses(sender: &End, ud: Option<UdParam>, receiver: &End) -> Result<()> {
    let inbox = receiver.side.pd.region(Grh::LEN + 4, Access::LOCAL_WRITE)?;
    receiver.qp.post_recv(Recv::new(inbox.slice(..)))?;
    sender.sends(ud, b"ping").await?;
    stays_empty(&receiver.side.cq).await
}

#[verbsim::test(needs(cm, multicast))]
async fn a_join_says_where_the_groups_datagrams_go(net: Net) -> Result<()> {
    let end = member(&net, 0)?;
    let group = group_of(&end)?;
    let ud = join(&end, group, JoinKind::FULL_MEMBER).await?.unwrap();
    assert_eq!((ud.qpn, ud.qkey), (Qpn::MULTICAST, UDP_QKEY));
    let (gid, [_, b, c, d]) = (ud.ah_attr.grh.unwrap().dgid, group.octets());
    if net.host(0)?.local_port()?.attr.link_layer == LinkLayer::INFINIBAND {
        assert_eq!((&gid.0[..4], &gid.0[12..]), (&[0xff, 0x12, 0x40, 1][..], &[6, b, c, d][..]));
        assert!(ud.ah_attr.dlid.0 >= 0xc000);
    } else {
        assert_eq!(gid.ip(), IpAddr::from(group));
    }
    Ok(())
}

#[verbsim::test(needs(cm, multicast))]
async fn the_qp_is_attached_when_the_event_is_read(net: Net) -> Result<()> {
    let (sender, receiver) = (member(&net, 0)?, member(&net, 1)?);
    let group = group_of(&sender)?;
    let ud = join(&sender, group, JoinKind::SEND_ONLY).await?;
    receiver.id.join_multicast(group, JoinKind::FULL_MEMBER)?;
    net.sleep(QUIET).await?;
    let inbox = receiver.side.pd.region(Grh::LEN + 4, Access::LOCAL_WRITE)?;
    receiver.qp.post_recv(Recv::new(inbox.slice(..)))?;
    sender.sends(ud, b"lost").await?;
    stays_empty(&receiver.side.cq).await?;

    receiver.gets(Kind::MULTICAST_JOIN).await?;
    sender.sends(ud, b"kept").await?;
    succeeds(&receiver.side.cq, 0, WcOpcode::RECV).await?;
    assert_eq!(inbox.to_vec(Grh::LEN..)?, b"kept");
    Ok(())
}

#[verbsim::test(needs(cm, multicast))]
async fn a_send_only_member_receives_nothing(net: Net) -> Result<()> {
    let [sender, full, deaf] = [member(&net, 0)?, member(&net, 1)?, member(&net, 1)?];
    let group = group_of(&sender)?;
    let ud = join(&sender, group, JoinKind::SEND_ONLY).await?;
    join(&full, group, JoinKind::FULL_MEMBER).await?;
    join(&deaf, group, JoinKind::SEND_ONLY).await?;
    sender.delivers(&full, ud, b"hello").await?;
    misses(&sender, ud, &deaf).await
}

#[verbsim::test(needs(cm, multicast))]
async fn dropping_an_id_leaves_its_groups_and_no_others(net: Net) -> Result<()> {
    let [sender, mut gone, stays] = [member(&net, 0)?, member(&net, 1)?, member(&net, 1)?];
    let group = group_of(&sender)?;
    let ud = join(&sender, group, JoinKind::SEND_ONLY).await?;
    join(&gone, group, JoinKind::FULL_MEMBER).await?;
    join(&stays, group, JoinKind::FULL_MEMBER).await?;
    gone.id = gone.side.id(PortSpace::UDP)?;
    misses(&sender, ud, &gone).await?;
    sender.delivers(&stays, ud, b"hello").await
}

#[verbsim::test(needs(cm, multicast))]
async fn leaving_removes_an_unread_join(net: Net) -> Result<()> {
    let end = member(&net, 0)?;
    let group = group_of(&end)?;
    for pause in [Duration::ZERO, QUIET] {
        end.id.join_multicast(group, JoinKind::FULL_MEMBER)?;
        net.sleep(pause).await?;
        end.id.leave_multicast(group)?;
        end.side.hears_nothing().await?;
    }
    assert_eq!(errno(end.id.leave_multicast(group)), Errno::EADDRNOTAVAIL);
    Ok(())
}

#[verbsim::test(needs(cm, multicast))]
async fn a_join_needs_a_udp_id_with_a_device_and_no_route(net: Net) -> Result<()> {
    let end = member(&net, 0)?;
    let (side, group) = (&end.side, group_of(&end)?);
    let routed = side.routed(PortSpace::UDP, end.id.local_addr()?).await?;
    for id in [side.id(PortSpace::UDP)?, side.bound(PortSpace::TCP)?, routed] {
        assert_eq!(errno(id.join_multicast(group, JoinKind::FULL_MEMBER)), Errno::EINVAL);
    }
    assert_eq!(errno(end.id.join_multicast(group, JoinKind(2))), Errno::EINVAL);
    Ok(())
}

#[verbsim::test(needs(cm, multicast))]
async fn releasing_a_qp_detaches_it(net: Net) -> Result<()> {
    let end = member(&net, 0)?;
    let path = join(&end, group_of(&end)?, JoinKind::FULL_MEMBER).await?.unwrap().ah_attr;
    end.id.release_qp()?;
    assert_eq!(errno(end.qp.detach_multicast(path.grh.unwrap().dgid, path.dlid)), Errno::EINVAL);
    Ok(())
}

struct Managed(Qp);

impl ManagedQp for Managed {
    fn qpn(&self) -> Qpn {
        self.0.qpn()
    }

    fn has_srq(&self) -> bool {
        false
    }

    fn modify(&self, attr: &QpAttr) -> Result<()> {
        self.0.modify(attr)
    }

    fn attach_mcast(&self, gid: Gid, lid: Lid) -> Result<()> {
        self.0.attach_multicast(gid, lid)
    }

    fn detach_mcast(&self, gid: Gid, lid: Lid) -> Result<()> {
        self.0.detach_multicast(gid, lid)
    }
}

#[verbsim::test(needs(cm, multicast))]
#[allow(unsafe_code)]
async fn the_library_detaches_only_on_leaving_and_only_the_ids_qp(net: Net) -> Result<()> {
    let (context, end) = (net.host(0)?, member(&net, 0)?);
    let (side, group) = (&end.side, group_of(&end)?.into());
    // SAFETY: it is declared after the context, and so dropped before it.
    let library = Library::new(unsafe { context.verbs().connection_manager() }?);
    let channel = library.manager().create_channel()?;
    for (releases, leaves) in [(false, false), (false, true), (true, false), (true, true)] {
        let id = library.create_id(channel, PortSpace::UDP)?;
        library.manager().bind_addr(id, (side.ip, 0).into())?;
        let qp = side.pd.create_qp(&QpConfig::new(QpType::UD).cq(&side.cq))?;
        library.set_qp(id, &(Arc::new(Managed(qp.clone())) as Arc<dyn ManagedQp>))?;
        library.join_multicast(id, group, JoinKind::FULL_MEMBER, Tag::default())?;
        let path = loop {
            match library.get_event(channel)? {
                Some(joined) => break joined.ud.unwrap().ah_attr,
                None => net.sleep(QUIET).await?,
            }
        };
        if releases {
            library.release_qp(id)?;
        }
        if leaves {
            library.leave_multicast(id, group)?;
        }
        library.destroy_id(id)?;
        let was_attached = qp.detach_multicast(path.grh.unwrap().dgid, path.dlid).is_ok();
        assert_eq!(was_attached, releases || !leaves, "releases: {releases}, leaves: {leaves}");
    }
    Ok(())
}
