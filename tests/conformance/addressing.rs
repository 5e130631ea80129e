//! Ports, GID tables, and what an address vector must hold.

use std::net::IpAddr;

use verbsim::{AhAttr, Gid, GidType, GlobalRoute, Lid, PortState};

use crate::support::*;

/// INIT→RTR and `create_ah` both refuse the edited path with `expected`.
fn path_is_refused(net: &Net, expected: &[Errno], edit: impl FnOnce(&mut AhAttr)) -> Result<()> {
    let (client, server) = (net.peer(0, &rc())?, net.peer(1, &rc())?);
    let mut attr = client.qp.connection_attr(&server.qp.endpoint()?)?;
    edit(&mut attr.av);
    for refused in
        [errno(client.qp.advance_to(QpState::RTS, &attr)), errno(client.pd.create_ah(&attr.av))]
    {
        assert!(expected.contains(&refused), "{refused}");
    }
    assert_eq!(client.qp.state()?, QpState::INIT);
    Ok(())
}

#[verbsim::test]
fn queries_refuse_ports_and_slots_that_do_not_exist(net: Net) -> Result<()> {
    let context = net.host(0)?;
    for port in [0, context.attr().port_count + 1] {
        assert_eq!(errno(context.query_port(port)), Errno::EINVAL);
        assert_eq!(errno(context.query_gids(port)), Errno::EINVAL);
    }
    let port = context.local_port()?;
    assert_eq!(port.attr.state, PortState::ACTIVE);
    assert!(port.attr.active_mtu.is_known() && port.attr.active_mtu <= port.attr.max_mtu);
    assert_ne!(context.query_pkey(port.number, 0)? & 0x7fff, 0);
    assert!(context.query_pkey(port.number, port.attr.pkey_tbl_len).is_err());
    Ok(())
}

#[verbsim::test(needs(roce))]
fn a_roce_port_has_no_lid_and_its_link_local_gid_first(net: Net) -> Result<()> {
    let (context, port) = (net.host(0)?, net.host(0)?.local_port()?);
    let gids = context.query_gids(port.number)?;
    assert!(port.attr.lid == Lid(0) && port.attr.grh_required);
    assert!(gids[0].gid.is_link_local());
    assert!(
        gids.iter()
            .all(|entry| entry.gid_type != GidType::IB && entry.index < port.attr.gid_tbl_len)
    );
    Ok(())
}

#[verbsim::test(needs(rc, roce))]
fn roce_refuses_a_path_without_a_grh(net: Net) -> Result<()> {
    path_is_refused(&net, &[Errno::EINVAL], |path| path.grh = None)
}

#[verbsim::test(needs(rc))]
fn an_empty_gid_slot_is_refused(net: Net) -> Result<()> {
    let (context, port) = (net.host(0)?, net.host(0)?.local_port()?);
    let gids = context.query_gids(port.number)?;
    let empty = (0..=u8::MAX)
        .find(|&index| gids.iter().all(|entry| entry.index != u32::from(index)))
        .unwrap();
    // Older kernels say `EINVAL`, as all do for a slot beyond the table.
    path_is_refused(&net, &[Errno::ENODATA, Errno::EINVAL], |path| {
        path.grh = Some(GlobalRoute::new(port.gid.gid, empty))
    })
}

#[verbsim::test(needs(rc, roce))]
fn a_roce_peer_that_nobody_answers_for_times_out(net: Net) -> Result<()> {
    let (context, port) = (net.host(0)?, net.host(0)?.local_port()?);
    let gids = context.query_gids(port.number)?;
    // A link-local address keeps the question on the port's own link.
    let source = gids
        .iter()
        .find(|entry| entry.gid_type == GidType::ROCE_V2 && entry.gid.is_link_local())
        .unwrap();
    let nobody = Gid::from("fe80::7665:7262:7369:6d21".parse::<IpAddr>().unwrap());
    path_is_refused(&net, &[Errno::ETIMEDOUT], |path| {
        path.grh = Some(GlobalRoute::new(nobody, source.index as u8))
    })
}

#[verbsim::test(needs(rc, infiniband))]
async fn a_wrong_lid_connects_and_is_then_silent(net: Net) -> Result<()> {
    let (client, server) = pair_with(&net, &rc(), |client, _| {
        be_impatient(client);
        client.av.dlid = Lid(0xbffe);
    })?;
    client.qp.post(empty_write(1))?;
    fails(&client.cq, 1, Status::RETRY_EXC_ERR).await?;
    assert_eq!(server.qp.state()?, QpState::RTS);
    Ok(())
}

#[verbsim::test(needs(rc))]
async fn every_gid_of_the_port_carries_traffic(net: Net) -> Result<()> {
    let port = net.host(0)?.local_port()?.number;
    for entry in net.host(0)?.query_gids(port)? {
        let (client, _server) = net.pair(
            &rc().port(verbsim::PortSelector::new().port(port).gid_index(entry.index as u8)),
        )?;
        assert_eq!(
            client.qp.query()?.av.grh.map(|grh| u32::from(grh.sgid_index)),
            Some(entry.index)
        );
        client.qp.post(empty_write(1))?;
        succeeds(&client.cq, 1, WcOpcode::RDMA_WRITE).await?;
    }
    Ok(())
}
