//! SRD: reliable, in any order, and with errors that leave the QP up.

use std::collections::BTreeSet;

use verbsim::{Ah, CqConfig, CqFields, Destination, Endpoint, Opcode, Qpn, SendOps};

use crate::patterns;
use crate::players::{Game, Setup};
use crate::support::*;

const READ_WRITE: Access =
    Access::LOCAL_WRITE.union(Access::REMOTE_READ).union(Access::REMOTE_WRITE);

struct Bench {
    client: Peer,
    server: Peer,
    remote: Endpoint,
    ah: Ah,
}

impl Bench {
    /// The client gives up at once on a server that has no receive.
    fn new(net: &Net, send_ops: SendOps) -> Result<Self> {
        let config = QpConfig::new(QpType::SRD).send_ops(send_ops);
        let (client, server) = pair_with(net, &config, |client, _| client.rnr_retry = 0)?;
        let remote = server.qp.endpoint()?;
        Ok(Self { ah: client.qp.ah_to(&remote)?, client, server, remote })
    }

    fn to_server(&self) -> Destination<'_> {
        self.ah.to(self.remote.qpn, self.remote.qkey)
    }

    async fn run(&self, request: Wr<'_>) -> Result<Status> {
        self.client.qp.post(request.signaled())?;
        Ok(self.client.cq.next().await?.status())
    }
}

#[verbsim::test(needs(srd))]
async fn sends_of_up_to_one_packet_arrive_with_nothing_in_front(net: Net) -> Result<()> {
    let len = longest_datagram(&net.host(0)?)?;
    let lists = Setup { len, qps: 2, access: Access::LOCAL_WRITE, ..Setup::new(QpType::SRD) };
    Game::new(&net, lists)?.traffic(Opcode::SEND).await?;
    Game::new(&net, lists.batching(SendOps::SEND_WITH_IMM))?.traffic(Opcode::SEND_WITH_IMM).await?;
    let Game { client, .. } = &Game::new(&net, Setup { len: lists.len + 1, ..lists })?;
    assert_eq!(
        client.run(0, Wr::send(client.memory.slice(..))).await?.status(),
        Status::LOC_LEN_ERR
    );
    Ok(())
}

#[verbsim::test(needs(srd_rdma))]
async fn reads_and_writes_can_be_longer(net: Net) -> Result<()> {
    let setup = Setup { len: 100_000, ..Setup::new(QpType::SRD) };
    let game = Game::new(&net, setup.batching(SendOps::of_transport(QpType::SRD)))?;
    game.rdma_traffic(Opcode::RDMA_WRITE).await?;
    game.rdma_traffic(Opcode::RDMA_READ).await?;
    game.traffic(Opcode::RDMA_WRITE_WITH_IMM).await
}

#[verbsim::test(needs(srd))]
async fn every_message_arrives_once_in_whatever_order(net: Net) -> Result<()> {
    let bench = Bench::new(&net, SendOps::SEND)?;
    let sends: Vec<Wr> =
        (0..50).map(|id| empty_send(id).with_imm(id as u32).to(bench.to_server())).collect();
    bench.server.qp.post_recv_list(&(0..51).map(empty_recv).collect::<Vec<_>>())?;
    bench.client.qp.post_list(&sends)?;
    let (mut sent, mut received) = (BTreeSet::new(), BTreeSet::new());
    for id in 0..50 {
        let done = bench.client.cq.next().await?;
        sent.insert(done.success().map(|_| done.wr_id())?);
        let arrived = succeeds(&bench.server.cq, id, WcOpcode::RECV).await?;
        assert_eq!(arrived.src_qp, bench.client.qp.qpn());
        received.extend(arrived.imm.map(u64::from));
    }
    assert_eq!([sent, received], [(); 2].map(|()| (0..50).collect::<BTreeSet<u64>>()));
    stays_empty(&bench.server.cq).await
}

#[verbsim::test(needs(srd))]
async fn a_sender_learns_why_a_message_was_refused_and_goes_on(net: Net) -> Result<()> {
    let bench = Bench::new(&net, SendOps::SEND)?;
    let nobody = bench.ah.to(Qpn(bench.remote.qpn.0 ^ 0x80), bench.remote.qkey);
    assert_eq!(bench.run(empty_send(0).to(nobody)).await?, Status::REM_INV_RD_REQ_ERR);
    assert_eq!(bench.run(empty_send(0).to(bench.to_server())).await?, Status::RNR_RETRY_EXC_ERR);
    let inbox = bench.server.region(4, Access::LOCAL_WRITE)?;
    bench
        .server
        .qp
        .post_recv_list(&[Recv::new(inbox.slice(..)).id(1), Recv::new(inbox.slice(..)).id(2)])?;
    let send = |bytes: &'static [u8]| Wr::send(Payload::Inline(bytes)).to(bench.to_server());
    assert_eq!(bench.run(send(b"hello")).await?, Status::REM_INV_REQ_ERR);
    fails(&bench.server.cq, 1, Status::LOC_LEN_ERR).await?;
    assert_eq!(bench.run(send(b"hi")).await?, Status::SUCCESS);
    succeeds(&bench.server.cq, 2, WcOpcode::RECV).await?;

    bench.server.qp.modify(&to(QpState::ERR))?;
    assert_eq!(bench.run(send(b"hi")).await?, Status::REM_INV_RD_REQ_ERR);
    assert_eq!(bench.client.qp.state()?, QpState::RTS);
    Ok(())
}

#[verbsim::test(needs(srd))]
async fn by_default_a_sender_waits_for_a_receive(net: Net) -> Result<()> {
    let (client, server) =
        (net.peer(0, &QpConfig::new(QpType::SRD))?, net.peer(1, &QpConfig::new(QpType::SRD))?);
    client.qp.prepare()?;
    server.qp.prepare()?;
    let remote = server.qp.endpoint()?;
    let ah = client.qp.ah_to(&remote)?;
    client.qp.post(empty_send(1).to(ah.to(remote.qpn, remote.qkey)))?;
    stays_empty(&client.cq).await?;
    server.qp.post_recv(empty_recv(2))?;
    succeeds(&client.cq, 1, WcOpcode::SEND).await.map(drop)
}

#[verbsim::test(needs(srd_rdma))]
async fn rdma_needs_a_target_that_has_an_address_handle_for_the_initiator(net: Net) -> Result<()> {
    let bench = Bench::new(&net, SendOps::RDMA_READ)?;
    let (copy, source) = (
        bench.client.region(2, Access::LOCAL_WRITE)?,
        bench.server.region_from(b"hi", READ_WRITE)?,
    );
    let read = |from| bench.run(Wr::read(copy.slice(..), from).to(bench.to_server()));
    assert_eq!(read(source.remote()).await?, Status::REM_OP_ERR);
    let back = bench.server.qp.ah_to(&bench.client.qp.endpoint()?)?;
    drop(bench.server.qp.ah_to(&bench.client.qp.endpoint()?)?);
    assert_eq!(read(bad_rkey(source.remote())).await?, Status::REM_ACCESS_ERR);
    assert_eq!((read(source.remote()).await?, copy.to_vec(..)?), (Status::SUCCESS, b"hi".into()));
    drop(back);
    assert_eq!(read(source.remote()).await?, Status::REM_OP_ERR);
    Ok(())
}

#[verbsim::test(needs(srd_rdma), seeds = 1)]
fn a_write_is_never_inline(net: Net) -> Result<()> {
    let bench = Bench::new(&net, SendOps::RDMA_WRITE)?;
    let write = Wr::write(Payload::Inline(b"x"), Default::default()).signaled();
    assert_eq!(errno(bench.client.qp.post(write.to(bench.to_server()))), Errno::EINVAL);
    Ok(())
}

#[verbsim::test(needs(srd, source_gid))]
async fn a_receive_gives_the_gid_of_a_sender_only_while_that_is_unknown(net: Net) -> Result<()> {
    let (client, cq) = (
        net.peer(0, &QpConfig::new(QpType::SRD))?,
        net.host(1)?.create_cq(CqConfig::new(4).fields(CqFields::SGID))?,
    );
    let server = net.peer(1, &QpConfig::new(QpType::SRD).cq(&cq))?;
    verbsim::Qp::connect_pair(&client.qp, &server.qp)?;
    let (near, far) = (client.qp.endpoint()?, server.qp.endpoint()?);
    let (ah, mut back) = (client.qp.ah_to(&far)?, Vec::new());
    for expected in [Some(near.gid), None] {
        server.qp.post_recv(empty_recv(1))?;
        client.qp.post(empty_send(0).to(ah.to(far.qpn, far.qkey)))?;
        assert_eq!(succeeds(&cq, 1, WcOpcode::RECV).await?.sgid, expected);
        back.push(server.qp.ah_to(&near)?);
    }
    Ok(())
}

#[verbsim::test(needs(srd), seeds = 1)]
fn srd_has_the_bad_flows_of_the_others_and_takes_only_plain_sends(net: Net) -> Result<()> {
    patterns::refuses_receives_in_reset(&net, QpType::SRD)?;
    patterns::refuses_batches_in_reset(&net, QpType::SRD)?;
    patterns::refuses_one_receive_too_many(&net, QpType::SRD)?;
    patterns::refuses_one_entry_too_many(&net, QpType::SRD)?;
    let bench = Bench::new(&net, SendOps::SEND)?;
    for request in [
        Wr::send(SgList::empty()),
        empty_send(0).fenced(),
        empty_send(0).solicited(),
        empty_write(0),
    ] {
        let refused = bench.client.qp.post_list(&[request.to(bench.to_server())]);
        assert_eq!(refused.unwrap_err().errno(), Errno::EINVAL);
    }
    Ok(())
}
