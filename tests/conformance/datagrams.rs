//! UD: the 40 bytes in front, Q_Keys, the MTU, and answering a sender.

use verbsim::{
    Ah, Destination, Endpoint, GidType, Grh, LinkLayer, PortSelector, Qpn, Region, SendOps,
};

use crate::support::*;

struct Bench {
    client: Peer,
    server: Peer,
    remote: Endpoint,
    ah: Ah,
    inbox: Region,
}

impl Bench {
    fn new(net: &Net) -> Result<Self> {
        Self::with(net, &QpConfig::new(QpType::UD))
    }

    /// The server has receive 1 posted, for up to 8,000 bytes.
    fn with(net: &Net, config: &QpConfig) -> Result<Self> {
        let (client, server) = net.pair(config)?;
        let remote = server.qp.endpoint()?;
        let (ah, inbox) = (client.qp.ah_to(&remote)?, server.region(8040, Access::LOCAL_WRITE)?);
        server.qp.post_recv(Recv::new(inbox.slice(..)).id(1))?;
        Ok(Self { client, server, remote, ah, inbox })
    }

    fn to_server(&self) -> Destination<'_> {
        self.ah.to(self.remote.qpn, self.remote.qkey)
    }

    async fn send(&self, request: Wr<'_>) -> Result<()> {
        self.client.qp.post(request.signaled())?;
        succeeds(&self.client.cq, 0, WcOpcode::SEND).await.map(drop)
    }

    fn header(&self) -> Result<[u8; Grh::LEN]> {
        let mut header = [0; Grh::LEN];
        self.inbox.read(0, &mut header).map(|()| header)
    }
}

#[verbsim::test(needs(ud))]
async fn the_payload_starts_at_byte_40_and_the_sender_is_named(net: Net) -> Result<()> {
    let bench = Bench::new(&net)?;
    let (sender, mtu) = (bench.client.qp.endpoint()?, bench.remote.mtu.bytes() as usize);
    let outbox = bench.client.region_from(&pattern(mtu, 1), Access::empty())?;
    for len in [0, 1, mtu] {
        bench
            .send(Wr::send(outbox.slice(..len)).with_imm(0x0102_0304).to(bench.to_server()))
            .await?;
        let received = succeeds(&bench.server.cq, 1, WcOpcode::RECV).await?;
        assert_eq!(
            (received.byte_len as usize, received.src_qp, received.imm),
            (40 + len, sender.qpn, Some(0x0102_0304))
        );
        let has_grh = sender.uses_grh && !is_efa(&bench.server.context);
        assert_eq!(received.flags.contains(WcFlags::GRH), has_grh);
        assert_eq!(bench.inbox.to_vec(40..41 + len)?, [pattern(len, 1), vec![0]].concat());
        bench.server.qp.post_recv(Recv::new(bench.inbox.slice(..)).id(1))?;
    }
    Ok(())
}

#[verbsim::test(needs(ud))]
async fn the_header_and_the_payload_can_have_an_entry_each(net: Net) -> Result<()> {
    let bench = Bench::new(&net)?;
    bench
        .server
        .qp
        .post_recv(Recv::new([bench.inbox.slice(..40), bench.inbox.slice(100..105)]).id(2))?;
    for id in [1, 2] {
        bench.send(Wr::send(Payload::Inline(b"hello")).to(bench.to_server())).await?;
        succeeds(&bench.server.cq, id, WcOpcode::RECV).await?;
    }
    assert_eq!(bench.inbox.to_vec(100..105)?, b"hello");
    Ok(())
}

#[verbsim::test(needs(ud, grh))]
async fn every_gid_gives_its_own_header_and_a_way_back(net: Net) -> Result<()> {
    let port = net.host(0)?.local_port()?;
    for entry in net.host(0)?.query_gids(port.number)? {
        let selector = PortSelector::new().port(port.number).gid_index(entry.index as u8);
        let bench = Bench::with(&net, &QpConfig::new(QpType::UD).port(selector))?;
        bench.send(Wr::send(SgList::empty()).to(bench.to_server())).await?;
        let (received, header) =
            (succeeds(&bench.server.cq, 1, WcOpcode::RECV).await?, bench.header()?);
        assert!(received.flags.contains(WcFlags::GRH));
        let (from, to) = (entry.gid.0, bench.remote.gid.0);
        if entry.gid_type == GidType::ROCE_V2 && entry.gid.ip().is_ipv4() {
            assert_eq!(
                (header[20], header[29], &header[32..36], &header[36..]),
                (0x45, 17, &from[12..], &to[12..])
            );
        } else {
            let next_header = if entry.gid_type == GidType::ROCE_V2 { 17 } else { 0x1b };
            assert_eq!(
                (header[0] >> 4, header[6], &header[8..24], &header[24..]),
                (6, next_header, &from[..], &to[..])
            );
        }
        let headers = match entry.gid_type {
            GidType::ROCE_V2 if is_rxe(&bench.server.context) => 0,
            GidType::ROCE_V2 if entry.gid.ip().is_ipv4() => 10,
            GidType::ROCE_V2 => 9,
            _ => 0,
        };
        assert_eq!(received.sl, headers);
        let back =
            bench.server.context.path_to_sender(port.number, &received, &header)?.grh.unwrap();
        assert_eq!((back.dgid, u32::from(back.sgid_index)), (entry.gid, entry.index));
    }
    Ok(())
}

#[verbsim::test(needs(ud, grh))]
async fn an_ah_from_a_completion_reaches_the_sender(net: Net) -> Result<()> {
    let bench = Bench::new(&net)?;
    bench.send(Wr::send(SgList::empty()).to(bench.to_server())).await?;
    let received = succeeds(&bench.server.cq, 1, WcOpcode::RECV).await?;
    let port = bench.server.context.local_port()?;
    if port.attr.link_layer == LinkLayer::INFINIBAND {
        assert_eq!(received.slid, bench.client.qp.endpoint()?.lid);
    }

    let reply = bench.client.region(44, Access::LOCAL_WRITE)?;
    bench.client.qp.post_recv(Recv::new(reply.slice(..)).id(2))?;
    let ah = bench.server.pd.ah_from_completion(port.number, &received, &bench.header()?)?;
    bench
        .server
        .qp
        .post(Wr::send(Payload::Inline(b"pong")).to(ah.to(received.src_qp, bench.remote.qkey)))?;
    succeeds(&bench.client.cq, 2, WcOpcode::RECV).await?;
    assert_eq!(reply.to_vec(40..)?, b"pong");
    Ok(())
}

#[verbsim::test(needs(ud))]
async fn a_wrong_qkey_or_qp_is_dropped_and_the_sender_not_told(net: Net) -> Result<()> {
    let bench = Bench::new(&net)?;
    let Endpoint { qpn, qkey, .. } = bench.remote;
    let violations = || bench.server.context.local_port().map(|port| port.attr.qkey_viol_cntr);
    let before = violations()?;
    for destination in [bench.ah.to(qpn, qkey ^ 1), bench.ah.to(Qpn(qpn.0 ^ 0x55_0000), qkey)] {
        bench.send(Wr::send(SgList::empty()).to(destination)).await?;
    }
    bench.send(Wr::send(SgList::empty()).with_imm(3).to(bench.to_server())).await?;
    assert_eq!(succeeds(&bench.server.cq, 1, WcOpcode::RECV).await?.imm, Some(3));
    if bench.server.context.attr().caps.contains(verbsim::DeviceCaps::BAD_QKEY_CNTR) {
        assert!(violations()? > before);
    }
    Ok(())
}

#[verbsim::test(needs(ud))]
async fn a_qkey_with_the_high_bit_means_the_senders_own(net: Net) -> Result<()> {
    let bench = Bench::new(&net)?;
    bench.send(Wr::send(SgList::empty()).to(bench.ah.to(bench.remote.qpn, 0x8000_0000))).await?;
    if is_rxe(&bench.server.context) {
        // `own-qkey-ignored`
        return stays_empty(&bench.server.cq).await;
    }
    succeeds(&bench.server.cq, 1, WcOpcode::RECV).await.map(drop)
}

#[verbsim::test(needs(ud))]
async fn a_datagram_with_no_receive_is_gone(net: Net) -> Result<()> {
    let bench = Bench::new(&net)?;
    for _ in 0..2 {
        bench.send(Wr::send(SgList::empty()).to(bench.to_server())).await?;
    }
    succeeds(&bench.server.cq, 1, WcOpcode::RECV).await?;
    stays_empty(&bench.server.cq).await?;
    bench.server.qp.post_recv(Recv::new(bench.inbox.slice(..)))?;
    stays_empty(&bench.server.cq).await?;
    assert_eq!(bench.server.qp.state()?, QpState::RTS);
    Ok(())
}

#[verbsim::test(needs(ud))]
async fn a_receive_without_room_for_the_header_gets_nothing(net: Net) -> Result<()> {
    let bench = Bench::new(&net)?;
    bench.server.qp.post_recv(Recv::new(bench.inbox.slice(100..144)).id(2))?;
    for _ in 0..2 {
        bench.send(Wr::send(Payload::Inline(b"hello")).to(bench.to_server())).await?;
    }
    succeeds(&bench.server.cq, 1, WcOpcode::RECV).await?;
    // Some devices drop it, and some fail the receive.
    match net.timeout(QUIET, bench.server.cq.next()).await? {
        Some(failed) => assert_eq!((failed.wr_id(), failed.status()), (2, Status::LOC_LEN_ERR)),
        None => assert_eq!(bench.inbox.to_vec(140..144)?, [0; 4]),
    }
    assert_eq!(bench.inbox.to_vec(144..145)?, [0]);
    Ok(())
}

#[verbsim::test(needs(ud))]
async fn a_bad_lkey_on_a_receive_fails_only_the_receiver(net: Net) -> Result<()> {
    let bench = Bench::new(&net)?;
    bench
        .server
        .qp
        .post_recv_list(&[Recv::new(bad_lkey(bench.inbox.slice(..))).id(2), empty_recv(3)])?;
    for _ in 0..2 {
        bench.send(Wr::send(Payload::Inline(b"x")).to(bench.to_server())).await?;
    }
    succeeds(&bench.server.cq, 1, WcOpcode::RECV).await?;
    fails(&bench.server.cq, 2, bad_receive_key(&bench.server.context)).await?;
    fails(&bench.server.cq, 3, Status::WR_FLUSH_ERR).await?;
    ends_up_in(&bench.server.qp, QpState::ERR).await
}

#[verbsim::test(needs(ud, sqe, grh))]
async fn a_send_error_stops_only_the_send_queue(net: Net) -> Result<()> {
    let bench = Bench::new(&net)?;
    let outbox = bench.client.region(8000, Access::empty())?;
    for (request, status) in [
        (Wr::send(outbox.slice(..=bench.remote.mtu.bytes() as usize)), Status::LOC_LEN_ERR),
        (Wr::send(bad_lkey(outbox.slice(..8))), Status::LOC_PROT_ERR),
        (Wr::write(outbox.slice(..8), bench.inbox.remote()), Status::LOC_QP_OP_ERR),
    ] {
        bench.client.qp.post_list(&[
            request.id(2).to(bench.to_server()),
            empty_send(3).to(bench.to_server()),
        ])?;
        fails(&bench.client.cq, 2, status).await?;
        fails(&bench.client.cq, 3, Status::WR_FLUSH_ERR).await?;
        ends_up_in(&bench.client.qp, QpState::SQE).await?;
        bench.client.qp.modify(&to(QpState::RTS))?;
    }
    bench.send(Wr::send(SgList::empty()).with_imm(4).to(bench.to_server())).await?;
    assert_eq!(succeeds(&bench.server.cq, 1, WcOpcode::RECV).await?.imm, Some(4));
    Ok(())
}

#[verbsim::test(needs(ud))]
async fn a_datagram_that_is_too_long_never_leaves(net: Net) -> Result<()> {
    let bench = Bench::new(&net)?;
    let context = &bench.client.context;
    let outbox = bench.client.region(longest_datagram(context)? + 1, Access::empty())?;
    bench.client.qp.post(Wr::send(outbox.slice(..)).to(bench.to_server()).signaled())?;
    let status = unless_rxe(context, Status::LOC_LEN_ERR, Status::SUCCESS);
    assert_eq!(bench.client.cq.next().await?.status(), status);
    stays_empty(&bench.server.cq).await
}

#[verbsim::test(needs(ud))]
async fn a_datagram_needs_a_destination_of_its_own_context(net: Net) -> Result<()> {
    let bench = Bench::new(&net)?;
    assert_eq!(errno(bench.client.qp.post(empty_send(1))), Errno::EINVAL);
    let foreign = bench.server.qp.ah_to(&bench.remote)?;
    let list =
        [empty_send(2).to(bench.to_server()), empty_send(3).to(foreign.to(bench.remote.qpn, 0))];
    let refused = bench.client.qp.post_list(&list).unwrap_err();
    assert_eq!((refused.index(), refused.errno()), (1, Errno::EINVAL));
    succeeds(&bench.client.cq, 2, WcOpcode::SEND).await?;
    stays_empty(&bench.client.cq).await
}

#[verbsim::test(needs(ud, batch))]
async fn a_batch_addresses_each_datagram(net: Net) -> Result<()> {
    let bench = Bench::with(&net, &QpConfig::new(QpType::UD).send_ops(SendOps::SEND))?;
    let (third, _) = net.ud_pair()?;
    let (endpoint, inbox) = (third.qp.endpoint()?, third.region(41, Access::LOCAL_WRITE)?);
    third.qp.post_recv(Recv::new(inbox.slice(..)))?;
    let ah = bench.client.qp.ah_to(&endpoint)?;
    let mut batch = bench.client.qp.batch();
    batch.push(Wr::send(Payload::Inline(b"a")).signaled().to(bench.to_server()));
    batch.push(Wr::send(Payload::Inline(b"b")).signaled().to(ah.to(endpoint.qpn, endpoint.qkey)));
    batch.commit()?;
    succeeds(&bench.server.cq, 1, WcOpcode::RECV).await?;
    succeeds(&third.cq, 0, WcOpcode::RECV).await?;
    assert_eq!([bench.inbox.to_vec(40..41)?, inbox.to_vec(40..)?], [b"a", b"b"]);
    Ok(())
}
