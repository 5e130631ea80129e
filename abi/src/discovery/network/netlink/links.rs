//! `NETLINK_ROUTE`'s links and addresses.

use std::ffi::c_int;

use libc::{AF_INET, NLM_F_DUMP};
use verbsim_shm::machine::{Interface, PREFIX_LEN};

use super::super::{
    FLAGS, Port, QUEUE_LEN, STATISTICS_LEN, bytes, port_named, port_numbered, ports,
};
use super::answer::Answer;
use super::message::{Message, Reply};

/// The sizes of `ifinfomsg` and `ifaddrmsg`.
const LINK_LEN: usize = 16;
const ADDRESS_LEN: usize = 8;
const RTM_NEWLINKPROP: u16 = 108;
const RTM_DELLINKPROP: u16 = 109;
const IFA_TARGET_NETNSID: u16 = 10;
const IF_OPER_UP: u8 = 6;

/// Answers any request but those about routes, if it is about us. Only a socket that is `strict` has
/// its dumps of addresses filtered.
pub fn answer(request: &Message<'_>, is_strict: bool) -> Option<Answer> {
    let family = c_int::from(*request.body().first()?);
    // Links, addresses, neighbours and traffic control all have it here.
    let numbered = || port_numbered(bytes::u32_at(request.body(), 4)?);
    let link = || {
        let name =
            [libc::IFLA_IFNAME, libc::IFLA_ALT_IFNAME].map(|it| request.attribute(LINK_LEN, it));
        let is_here = request.attribute(LINK_LEN, libc::IFLA_TARGET_NETNSID).is_none();
        is_here.then(|| numbered().or_else(|| port_named(name[0].or(name[1])?)))?
    };
    let refusal = |_| Answer::Refusal(libc::EOPNOTSUPP);
    match request.kind {
        libc::RTM_GETLINK if request.has(NLM_F_DUMP) => dump_links(request, family),
        libc::RTM_GETLINK => link().map(|port| Answer::One(link_of(port))),
        libc::RTM_GETADDR if request.has(NLM_F_DUMP) => {
            let wants_ipv4 = covers_ipv4(family);
            let all = |port| wants_ipv4.then(|| address_of(port));
            match bytes::u32_at(request.body(), 4).filter(|&index| is_strict && index != 0) {
                _ if is_strict && request.attribute(ADDRESS_LEN, IFA_TARGET_NETNSID).is_some() => {
                    None
                }
                Some(_) => Some(Answer::All(all(numbered()?).into_iter().collect())),
                None => Answer::more(wants_ipv4.then(ports)?.filter_map(all).collect()),
            }
        }
        libc::RTM_NEWLINK | libc::RTM_DELLINK | libc::RTM_SETLINK => {
            let parent = || port_numbered(request.number(LINK_LEN, libc::IFLA_LINK)?);
            link().or_else(parent).map(refusal)
        }
        RTM_NEWLINKPROP | RTM_DELLINKPROP => link().map(refusal),
        libc::RTM_NEWADDR | libc::RTM_DELADDR | libc::RTM_NEWNEIGH | libc::RTM_DELNEIGH => {
            numbered().map(refusal)
        }
        libc::RTM_NEWQDISC | libc::RTM_DELQDISC => numbered().map(refusal),
        _ => None,
    }
}

/// A dump of addresses or routes is of all families, unless its own has one.
pub fn covers_ipv4(family: c_int) -> bool {
    let (mctp, multicast_routes) = (45, [128, 129]);
    let others = [libc::AF_INET6, libc::AF_DECnet, libc::AF_MPLS, libc::AF_PHONET, mctp];
    !others.contains(&family) && !multicast_routes.contains(&family)
}

fn dump_links(request: &Message<'_>, family: c_int) -> Option<Answer> {
    // These have dumps of their own.
    let is_plain = ![libc::AF_BRIDGE, libc::AF_INET6].contains(&family);
    // Ours have no master and no kind, and are in no other namespace.
    let wants_master = request.number(LINK_LEN, libc::IFLA_MASTER).is_some_and(|it| it as i32 > 0);
    let has = |kind| request.attribute(LINK_LEN, kind).is_some_and(|value| !value.is_empty());
    let is_wanted =
        is_plain && !wants_master && !has(libc::IFLA_LINKINFO) && !has(libc::IFLA_TARGET_NETNSID);
    Answer::more(is_wanted.then(ports)?.map(link_of).collect())
}

fn link_of((device, interface): Port) -> Reply {
    let Interface { id, hardware_type, hardware_address, hardware_broadcast, mtu, .. } = interface;
    let (kind, index) = (hardware_type.to_ne_bytes(), id.index.to_ne_bytes());
    Reply::new(libc::RTM_NEWLINK, &[&[0; 2], &kind, &index, &FLAGS.to_ne_bytes(), &[0; 4]])
        .with_text(libc::IFLA_IFNAME, &id.name)
        .with_u32(libc::IFLA_TXQLEN, QUEUE_LEN)
        .with(libc::IFLA_OPERSTATE, &[IF_OPER_UP])
        .with(libc::IFLA_LINKMODE, &[0])
        .with_u32(libc::IFLA_MTU, *mtu)
        .with_u32(libc::IFLA_GROUP, 0)
        .with_u32(libc::IFLA_PROMISCUITY, 0)
        .with_u32(libc::IFLA_NUM_TX_QUEUES, 1)
        .with_u32(libc::IFLA_NUM_RX_QUEUES, 1)
        .with(libc::IFLA_CARRIER, &[1])
        .with_text(libc::IFLA_QDISC, "mq")
        .with(libc::IFLA_ADDRESS, hardware_address)
        .with(libc::IFLA_BROADCAST, hardware_broadcast)
        .with(libc::IFLA_STATS64, &[0; 2 * STATISTICS_LEN])
        .with(libc::IFLA_STATS, &[0; STATISTICS_LEN])
        .with(libc::IFLA_PERM_ADDRESS, hardware_address)
        .with_text(libc::IFLA_PARENT_DEV_NAME, &device.pci.to_string())
        .with_text(libc::IFLA_PARENT_DEV_BUS_NAME, "pci")
}

fn address_of((_, interface): Port) -> Reply {
    let start = [AF_INET as u8, PREFIX_LEN, libc::IFA_F_PERMANENT as u8, libc::RT_SCOPE_UNIVERSE];
    let for_ever = [u32::MAX, u32::MAX, 0, 0].map(u32::to_ne_bytes);
    Reply::new(libc::RTM_NEWADDR, &[&start, &interface.id.index.to_ne_bytes()])
        .with(libc::IFA_ADDRESS, &interface.address.octets())
        .with(libc::IFA_LOCAL, &interface.address.octets())
        .with(libc::IFA_BROADCAST, &interface.broadcast().octets())
        .with_text(libc::IFA_LABEL, &interface.id.name)
        .with_u32(libc::IFA_FLAGS, libc::IFA_F_PERMANENT)
        .with(libc::IFA_CACHEINFO, for_ever.as_flattened())
}
