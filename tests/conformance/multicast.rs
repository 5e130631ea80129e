//! Attaching UD QPs to multicast groups. All are on one port, which needs no join on any link.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use verbsim::cm::JoinKind;
use verbsim::{Ah, AhAttr, Gid, GlobalRoute, Grh, Lid, QpFlags, Qpn, Region};

use crate::cm::multicast::{join, member};
use crate::cm::rig::End;
use crate::support::*;

const LID: Lid = Lid(0xc001);

struct Member {
    peer: Peer,
    inbox: Region,
}

impl Member {
    fn new(net: &Net, host: usize, config: &QpConfig) -> Result<Self> {
        let peer = net.peer(host, config)?;
        let inbox = peer.region(44, Access::LOCAL_WRITE)?;
        peer.qp.prepare()?;
        peer.qp.post_recv_list(&vec![Recv::new(inbox.slice(..)); 4])?;
        Ok(Self { peer, inbox })
    }

    /// A group in the family of the port's own address.
    fn group(&self, number: u8) -> Result<Gid> {
        Ok(Gid::from(match self.peer.context.local_port()?.gid.gid.ip() {
            IpAddr::V4(_) => IpAddr::from(Ipv4Addr::new(239, 77, 0, number)),
            IpAddr::V6(_) => Ipv6Addr::new(0xff0e, 0, 0, 0, 0, 0, 0x77, number.into()).into(),
        }))
    }

    fn ah(&self, group: Gid) -> Result<Ah> {
        let port = self.peer.context.local_port()?;
        let route = GlobalRoute::new(group, port.gid.index as u8);
        self.peer.pd.create_ah(&AhAttr::new(port.number, LID, Some(route)))
    }

    async fn send(&self, group: Gid, note: &[u8; 4]) -> Result<()> {
        let (ah, qkey) = (self.ah(group)?, self.peer.qp.endpoint()?.qkey);
        self.peer.qp.post(Wr::send(Payload::Inline(note)).to(ah.to(Qpn::MULTICAST, qkey)))?;
        self.peer.context.sleep(QUIET).await
    }

    /// Checks that it has had `note` once, or else nothing.
    async fn assert_heard(&self, note: Option<&[u8; 4]>) -> Result<()> {
        if let Some(note) = note {
            assert_eq!(succeeds(&self.peer.cq, 0, WcOpcode::RECV).await?.byte_len, 44);
            assert_eq!(self.inbox.to_vec(40..)?, note);
        }
        stays_empty(&self.peer.cq).await
    }
}

/// On rxe a port hears a group only while it has joined it through rdma_cm (`attach-does-not-join`).
async fn join_on_rxe(net: &Net, group: Gid) -> Result<Option<End>> {
    let (IpAddr::V4(group), true) = (group.ip(), is_rxe(&net.host(0)?)) else { return Ok(None) };
    let end = member(net, 0)?;
    join(&end, group, JoinKind::FULL_MEMBER).await.map(|_| Some(end))
}

fn ud() -> QpConfig {
    QpConfig::new(QpType::UD)
}

#[verbsim::test(needs(ud, multicast), seeds = 2)]
async fn each_member_gets_one_copy_until_it_detaches(net: Net) -> Result<()> {
    let (sender, member) = (Member::new(&net, 0, &ud())?, Member::new(&net, 0, &ud())?);
    let (other_key, other_group) =
        (Member::new(&net, 0, &ud().qkey(7))?, Member::new(&net, 0, &ud())?);
    let group = sender.group(1)?;
    let _joined = join_on_rxe(&net, group).await?;
    for attached in [&sender, &member, &member, &other_key] {
        attached.peer.qp.attach_multicast(group, LID)?;
    }
    other_group.peer.qp.attach_multicast(sender.group(2)?, LID)?;
    sender.send(group, b"both").await?;
    for (listener, note) in [
        (&sender, Some(b"both")),
        (&member, Some(b"both")),
        (&other_key, None),
        (&other_group, None),
    ] {
        listener.assert_heard(note).await?;
    }
    let header = Grh::parse(&member.inbox.to_vec(..40)?.try_into().unwrap()).unwrap();
    assert_eq!((header.sgid, header.dgid), (sender.peer.qp.endpoint()?.gid, group));

    member.peer.qp.detach_multicast(group, LID)?;
    sender.send(group, b"once").await?;
    sender.assert_heard(Some(b"once")).await?;
    member.assert_heard(None).await
}

#[verbsim::test(needs(ud, multicast, roce), seeds = 2)]
async fn on_ethernet_attaching_is_enough_to_hear_other_hosts(net: Net) -> Result<()> {
    let [sender, near, far] = [0, 1, 2].map(|host| Member::new(&net, host, &ud()));
    let (sender, members) = (sender?, [near?, far?]);
    let group = sender.group(3)?;
    let _joined = join_on_rxe(&net, group).await?;
    members.iter().try_for_each(|member| member.peer.qp.attach_multicast(group, LID))?;
    sender.send(group, b"wide").await?;
    for member in &members {
        member.assert_heard(Some(b"wide")).await?;
    }
    sender.assert_heard(None).await
}

#[verbsim::test(needs(ud, multicast), seeds = 2)]
async fn a_sender_can_block_its_own_multicasts(net: Net) -> Result<()> {
    let sender = match Member::new(&net, 0, &ud().flags(QpFlags::BLOCK_SELF_MCAST_LB)) {
        Err(error) if is_rxe(&net.host(0)?) => {
            assert_eq!(error.errno(), Errno::EOPNOTSUPP);
            return Ok(());
        }
        created => created?,
    };
    let (member, group) = (Member::new(&net, 0, &ud())?, sender.group(4)?);
    sender.peer.qp.attach_multicast(group, LID)?;
    member.peer.qp.attach_multicast(group, LID)?;
    sender.send(group, b"away").await?;
    member.assert_heard(Some(b"away")).await?;
    sender.assert_heard(None).await?;
    member.send(group, b"back").await?;
    sender.assert_heard(Some(b"back")).await
}

#[verbsim::test(needs(rc, ud, multicast), seeds = 1)]
#[allow(unsafe_code)]
fn attaching_needs_a_ud_qp_and_a_group_and_keeps_the_qp(net: Net) -> Result<()> {
    let member = Member::new(&net, 0, &ud())?;
    let (qp, group) = (&member.peer.qp, member.group(5)?);
    assert_eq!(errno(net.peer(0, &rc())?.qp.attach_multicast(group, LID)), Errno::EINVAL);
    assert_eq!(errno(qp.attach_multicast(qp.endpoint()?.gid, LID)), Errno::EINVAL);
    assert_eq!(errno(qp.detach_multicast(group, LID)), Errno::EINVAL);
    let has_lids = qp.endpoint()?.lid != Lid(0);
    let unicast_lid = qp.attach_multicast(member.group(6)?, Lid(1));
    assert_eq!(unicast_lid.err().map(|error| error.errno()), has_lids.then_some(Errno::EINVAL));

    qp.attach_multicast(group, LID)?;
    // SAFETY: the handle is live, and stays so because the call fails.
    assert_eq!(errno(unsafe { qp.context().verbs().destroy_qp(qp.handle()) }), Errno::EBUSY);
    Ok(())
}

#[verbsim::test(needs(ud, multicast), seeds = 2)]
async fn a_groups_datagram_must_name_the_multicast_qp(net: Net) -> Result<()> {
    let member = Member::new(&net, 0, &ud())?;
    let (group, other) = (member.group(9)?, Member::new(&net, 0, &ud())?.peer.qp.endpoint()?);
    member.peer.qp.attach_multicast(group, LID)?;
    let ah = member.ah(group)?;
    member.peer.qp.post(Wr::send(Payload::Inline(b"lost")).to(ah.to(other.qpn, other.qkey)))?;
    member.assert_heard(None).await
}
