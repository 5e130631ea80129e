//! DC: initiators, targets and streams. Tests that start with `test_` have rdma-core's names.

use verbsim::{Ah, Cq, DcStreams, Destination, Opcode, Qp, Region, SendOps, Srq};

use crate::odp_traffic::paged;
use crate::players::{DC_KEY, Game, ROUNDS, Setup};
use crate::support::*;

const STREAMS: [DcStreams; 2] = [
    DcStreams { log_concurrent: 3, log_errored: 2 },
    DcStreams { log_concurrent: 2, log_errored: 3 },
];

fn dc(send_ops: SendOps) -> Setup {
    Setup::new(QpType::DCI).batching(send_ops)
}

/// The first DCI's streams and their limit on errors, as far as the device goes.
fn streamed(net: &Net, access: Access) -> Result<(Game, u64)> {
    let limits = net.host(0)?.attr().limits;
    let streams = STREAMS.map(|streams| DcStreams {
        log_concurrent: streams.log_concurrent.min(limits.max_dc_log_concurrent as u8),
        log_errored: streams.log_errored.min(limits.max_dc_log_errored as u8),
    });
    let setup = Setup { streams: Some(streams), access, ..dc(SendOps::RDMA_WRITE) };
    Ok((Game::new(net, setup)?, 1 << streams[0].log_errored))
}

#[verbsim::test(needs(dc))]
async fn test_dc_rdma_write(net: Net) -> Result<()> {
    let setup = Setup { len: 5000, ..dc(SendOps::RDMA_WRITE) };
    Game::new(&net, setup)?.rdma_traffic(Opcode::RDMA_WRITE).await
}

#[verbsim::test(needs(dc))]
async fn test_dc_send(net: Net) -> Result<()> {
    Game::new(&net, Setup { len: 5000, ..dc(SendOps::SEND) })?.traffic(Opcode::SEND).await
}

#[verbsim::test(needs(dc, atomics))]
async fn test_dc_atomic(net: Net) -> Result<()> {
    let game = Game::new(&net, dc(SendOps::ATOMICS))?;
    let depth = game.client.context.attr().limits.max_dc_rd_atom.clamp(2, 64) as usize;
    game.atomic_traffic(Opcode::ATOMIC_FETCH_AND_ADD, depth).await?;
    game.atomic_traffic(Opcode::ATOMIC_CMP_AND_SWP, depth).await
}

#[verbsim::test(needs(dc))]
async fn every_srq_has_a_number_of_its_own(net: Net) -> Result<()> {
    let pd = net.host(0)?.alloc_pd()?;
    let (first, second) = (pd.create_srq(1, 1)?, pd.create_srq(1, 1)?);
    assert_ne!(first.number()?, second.number()?);
    Ok(())
}

#[verbsim::test(needs(dc, ah_mapping))]
async fn test_dc_ah_to_qp_mapping(net: Net) -> Result<()> {
    let game = Game::new(&net, dc(SendOps::SEND))?;
    game.client.ah().map_to_qp(game.server.qps[0].qpn())?;
    game.traffic(Opcode::SEND).await
}

#[verbsim::test(needs(dc, odp_dc))]
async fn test_odp_dc_traffic(net: Net) -> Result<()> {
    Game::new(&net, paged(QpType::DCI).batching(SendOps::SEND))?.traffic(Opcode::SEND).await?;
    for host in [0, 1] {
        assert_counts!(net, host, page_faults: 2 * ROUNDS, faulted_pages: 2 * ROUNDS);
    }
    Ok(())
}

#[verbsim::test(needs(dc_streams))]
async fn test_dc_rdma_write_stream(net: Net) -> Result<()> {
    let (game, _) = streamed(&net, Access::FULL)?;
    game.rdma_traffic(Opcode::RDMA_WRITE).await?;
    game.rdma_traffic(Opcode::RDMA_WRITE).await
}

async fn write_is_refused(game: &Game) -> Result<()> {
    let write = Wr::write(game.client.slice(0..8), game.client.remote());
    assert_eq!(game.client.run(0, write).await?.status(), Status::REM_ACCESS_ERR);
    Ok(())
}

/// The DCIs were made for writes alone, and take sends all the same.
#[verbsim::test(needs(dc_streams))]
async fn test_dc_stream_qp_recovery(net: Net) -> Result<()> {
    let (game, limit) = streamed(&net, Access::LOCAL_WRITE)?;
    game.traffic(Opcode::SEND).await?;
    for _ in 0..limit {
        assert_eq!(game.client.qps[0].state()?, QpState::RTS);
        write_is_refused(&game).await?;
    }
    ends_up_in(&game.client.qps[0], QpState::ERR).await?;
    assert_eq!(errno(game.client.qps[0].reset_stream(game.client.stream.get())), Errno::EOPNOTSUPP);
    for qp in game.client.qps.iter().chain(&game.server.qps) {
        qp.modify(&to(QpState::RESET))?;
        let mut attr = qp.connection_attr(&qp.endpoint()?)?;
        (attr.timeout, attr.retry_cnt, attr.rnr_retry, attr.max_rd_atomic) = (0, 0, 0, 0);
        qp.advance_to(QpState::RTS, &attr)?;
    }
    game.traffic(Opcode::SEND).await
}

#[verbsim::test(needs(dc_streams))]
async fn test_dc_stream_ids_recovery(net: Net) -> Result<()> {
    let (game, limit) = streamed(&net, Access::LOCAL_WRITE)?;
    game.traffic(Opcode::SEND).await?;
    for _ in 0..=limit {
        write_is_refused(&game).await?;
        game.client.qps[0].reset_stream(game.client.stream.get())?;
    }
    assert_eq!(game.client.qps[0].query()?.cur_state, QpState::RTS);
    game.traffic(Opcode::SEND).await
}

/// A DCT with 8,000 bytes that peers may use.
struct Target {
    qp: Qp,
    cq: Cq,
    srq: Srq,
    memory: Region,
}

impl Target {
    fn new(net: &Net, host: usize) -> Result<Self> {
        let context = net.host(host)?;
        let (pd, cq) = (context.alloc_pd()?, context.create_cq(16)?);
        let srq = pd.create_srq(8, 1)?;
        let qp = pd.create_qp(&QpConfig::new(QpType::DCT).cq(&cq).srq(&srq).dc_key(DC_KEY))?;
        qp.prepare()?;
        Ok(Self { qp, cq, srq, memory: pd.region(8000, Access::FULL)? })
    }

    fn ah(&self, initiator: &Peer) -> Result<Ah> {
        initiator.qp.ah_to(&self.qp.endpoint()?)
    }

    fn through<'a>(&self, ah: &'a Ah) -> Destination<'a> {
        ah.to_dct(self.qp.qpn(), DC_KEY)
    }
}

fn initiator(net: &Net, host: usize, streams: Option<DcStreams>) -> Result<Peer> {
    let config = QpConfig::new(QpType::DCI);
    let peer =
        net.peer(host, &streams.map_or(config.clone(), |streams| config.streams(streams)))?;
    let mut attr = peer.qp.connection_attr(&peer.qp.endpoint()?)?;
    be_impatient(&mut attr);
    peer.qp.advance_to(QpState::RTS, &attr).map(|()| peer)
}

#[verbsim::test(needs(dc))]
async fn each_request_can_go_to_another_target_and_they_end_in_order(net: Net) -> Result<()> {
    let (client, targets) =
        (initiator(&net, 0, None)?, [Target::new(&net, 1)?, Target::new(&net, 2)?]);
    let ahs = [targets[0].ah(&client)?, targets[1].ah(&client)?];
    let (outbox, copy) = (
        client.region_from(&pattern(8000, 1), Access::empty())?,
        client.region(8000, Access::LOCAL_WRITE)?,
    );
    let mut batch = client.qp.batch();
    for id in 0..8 {
        let (side, part) = (id % 2, id / 2 % 2 * 4000 + id % 2 * 2000);
        let (target, at) = (&targets[side], targets[side].memory.remote().offset(part as u64));
        let request = match id {
            0..4 => Wr::write(outbox.slice(part..part + 2000), at),
            _ => Wr::read(copy.slice(part..part + 2000), at),
        };
        batch.push(request.to(target.through(&ahs[side])).id(id as u64).signaled());
    }
    batch.commit()?;
    for id in 0..8 {
        succeeds(&client.cq, id, if id < 4 { WcOpcode::RDMA_WRITE } else { WcOpcode::RDMA_READ })
            .await?;
    }
    assert_eq!(copy.to_vec(..)?, pattern(8000, 1));
    assert_eq!(targets[1].memory.to_vec(..2000)?, [0; 2000]);
    Ok(())
}

#[verbsim::test(needs(dc))]
async fn a_target_takes_long_messages_from_many_at_once_and_names_each_sender(
    net: Net,
) -> Result<()> {
    const LEN: usize = 200_000;
    let (target, mut clients) = (Target::new(&net, 0)?, Vec::new());
    let inbox = target.memory.pd().region(3 * LEN, Access::LOCAL_WRITE)?;
    for host in 1..=3 {
        let client = initiator(&net, host, None)?;
        let outbox = client.region_from(&pattern(LEN, host as u8), Access::empty())?;
        target
            .srq
            .post_recv(Recv::new(inbox.slice((host - 1) * LEN..host * LEN)).id(host as u64 - 1))?;
        clients.push((target.ah(&client)?, outbox, client));
    }
    for (index, (ah, outbox, client)) in (0..).zip(&clients) {
        client.qp.post(Wr::send(outbox.slice(..)).with_imm(index).to(target.through(ah)))?;
    }
    for _ in &clients {
        let done = target.cq.next().await?;
        let (received, start) = (done.success()?, done.wr_id() as usize * LEN);
        let index = received.imm.unwrap() as usize;
        assert_eq!((done.qpn(), received.src_qp), (target.qp.qpn(), clients[index].2.qp.qpn()));
        assert_eq!(inbox.to_vec(start..start + LEN)?, pattern(LEN, index as u8 + 1));
    }
    Ok(())
}

#[verbsim::test(needs(dc))]
async fn a_wrong_key_gets_no_answer(net: Net) -> Result<()> {
    let (client, target) = (initiator(&net, 0, None)?, Target::new(&net, 1)?);
    let ah = target.ah(&client)?;
    let write = Wr::write(Payload::Inline(b"x"), target.memory.remote());
    client.qp.post(write.to(ah.to_dct(target.qp.qpn(), DC_KEY ^ 1 << 63)))?;
    fails(&client.cq, 0, Status::RETRY_EXC_ERR).await?;
    assert_eq!(target.memory.to_vec(..1)?, [0]);
    Ok(())
}

#[verbsim::test(needs(dc))]
async fn an_error_fails_a_plain_initiator_and_never_the_target(net: Net) -> Result<()> {
    let target = Target::new(&net, 1)?;
    target.srq.post_recv_list(&[empty_recv(1), empty_recv(2)])?;
    for (request, status) in [
        (
            Wr::write(Payload::Inline(b"x"), bad_rkey(target.memory.remote())),
            Status::REM_ACCESS_ERR,
        ),
        (Wr::send(Payload::Inline(b"x")), Status::REM_INV_REQ_ERR),
        (empty_send(0), Status::SUCCESS),
    ] {
        let client = initiator(&net, 0, None)?;
        client.qp.post(request.to(target.through(&target.ah(&client)?)))?;
        assert_eq!(client.cq.next().await?.status(), status);
        if status != Status::SUCCESS {
            ends_up_in(&client.qp, QpState::ERR).await?;
        }
    }
    fails(&target.cq, 1, Status::LOC_LEN_ERR).await?;
    succeeds(&target.cq, 2, WcOpcode::RECV).await?;
    assert_eq!(target.qp.state()?, QpState::RTR);
    Ok(())
}

#[verbsim::test(needs(dc_streams))]
async fn a_stream_in_error_flushes_only_its_own_requests_until_it_is_reset(net: Net) -> Result<()> {
    let streams = DcStreams { log_concurrent: 1, log_errored: 1 };
    let (client, target) = (initiator(&net, 0, Some(streams))?, Target::new(&net, 1)?);
    let (ah, note) = (target.ah(&client)?, client.region(8, Access::empty())?);
    let on = |stream: u16| target.through(&ah).on_stream(stream);
    let mut batch = client.qp.batch();
    batch.push(Wr::write(bad_lkey(note.slice(..)), target.memory.remote()).id(1).to(on(7)));
    for (id, stream) in [(2, 7), (3, 8), (4, 9), (5, 10)] {
        batch.push(empty_write(id).to(on(stream)));
    }
    batch.commit()?;
    let mut statuses = [Status::GENERAL_ERR; 5];
    for _ in 0..5 {
        let done = client.cq.next().await?;
        statuses[done.wr_id() as usize - 1] = done.status();
    }
    assert_eq!(statuses[..2], [Status::LOC_PROT_ERR, Status::WR_FLUSH_ERR]);
    assert_eq!(statuses[2..], [Status::SUCCESS; 3]);

    client.qp.post(empty_write(6).to(on(7)))?;
    fails(&client.cq, 6, Status::WR_FLUSH_ERR).await?;
    assert!(client.qp.reset_stream(8).is_err(), "it is healthy");
    client.qp.reset_stream(7)?;
    client.qp.post(empty_write(7).to(on(7)))?;
    succeeds(&client.cq, 7, WcOpcode::RDMA_WRITE).await.map(drop)
}

#[verbsim::test(needs(dc, dc_streams, rc), seeds = 1)]
fn each_end_is_made_and_used_in_its_own_way(net: Net) -> Result<()> {
    let (client, target) = (initiator(&net, 0, None)?, Target::new(&net, 1)?);
    let (dci, dct) =
        (QpConfig::new(QpType::DCI).cq(&client.cq), QpConfig::new(QpType::DCT).cq(&client.cq));
    let (srq, limits) = (client.pd.create_srq(1, 1)?, client.context.attr().limits);
    let too_many =
        DcStreams { log_concurrent: limits.max_dc_log_concurrent as u8 + 1, log_errored: 0 };
    for config in [
        dct.clone(),
        dct.clone().srq(&srq).send_ops(SendOps::SEND),
        dci.clone().depth(1, 1),
        dci.streams(too_many),
    ] {
        assert_eq!(errno(client.pd.create_qp(&config)), Errno::EINVAL, "{config:?}");
    }
    assert_eq!(client.pd.create_qp(&dct.srq(&srq))?.qpn().0, 0, "its number comes with RTR");

    let ah = target.ah(&client)?;
    let listed = client.qp.post_list(&[empty_write(0).to(target.through(&ah))]).map_err(Into::into);
    let reset = net.rc_pair()?.0.qp.reset_stream(0);
    for refused in
        [listed, client.qp.post(empty_write(0)), target.qp.post_recv(empty_recv(0)), reset]
    {
        assert_eq!(errno(refused), Errno::EINVAL);
    }
    Ok(())
}
