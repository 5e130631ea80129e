//! The traffic patterns and bad flows that rdma-core's tests are built from, on each transport.

use verbsim::{FlushLevel, Opcode, Placement, SendOps};

use crate::players::{Game, Setup};
use crate::support::*;

const BASIC: [QpType; 3] = [QpType::RC, QpType::UC, QpType::UD];

/// Posting lists, and posting batches.
fn both_ways(transport: QpType, opcode: Opcode) -> [Setup; 2] {
    [Setup::new(transport), Setup::new(transport).batching(SendOps::of_opcode(opcode))]
}

#[verbsim::test(needs(rc, uc, ud, batch, srq), seeds = 2)]
async fn traffic(net: Net) -> Result<()> {
    for transport in BASIC {
        for opcode in [Opcode::SEND, Opcode::SEND_WITH_IMM, Opcode::RDMA_WRITE_WITH_IMM] {
            if SendOps::of_transport(transport).allows(opcode) {
                for setup in both_ways(transport, opcode) {
                    Game::new(&net, setup)?.traffic(opcode).await?;
                }
            }
        }
    }
    for transport in [QpType::RC, QpType::UD] {
        let shared = Setup { srq: true, qps: 2, ..Setup::new(transport) };
        Game::new(&net, shared)?.traffic(Opcode::SEND).await?;
    }
    Ok(())
}

#[verbsim::test(needs(rc, batch), seeds = 2)]
async fn rdma_traffic(net: Net) -> Result<()> {
    for opcode in [Opcode::RDMA_WRITE, Opcode::RDMA_READ] {
        for setup in both_ways(QpType::RC, opcode) {
            Game::new(&net, Setup { len: 10_000, ..setup })?.rdma_traffic(opcode).await?;
        }
    }
    Ok(())
}

#[verbsim::test(needs(rc, atomics, batch), seeds = 2)]
async fn atomic_traffic(net: Net) -> Result<()> {
    for opcode in [Opcode::ATOMIC_CMP_AND_SWP, Opcode::ATOMIC_FETCH_AND_ADD] {
        for setup in both_ways(QpType::RC, opcode) {
            Game::new(&net, setup)?.atomic_traffic(opcode, 20).await?;
        }
    }
    Ok(())
}

#[verbsim::test(needs(flush), seeds = 2)]
async fn flush_traffic(net: Net) -> Result<()> {
    let mut setup = Setup::new(QpType::RC).batching(SendOps::FLUSH | SendOps::RDMA_WRITE);
    setup.access |= Access::FLUSH_GLOBAL;
    let game = Game::new(&net, setup)?;
    game.flush_traffic(Placement::GLOBAL, FlushLevel::RANGE).await?;
    game.flush_traffic(Placement::GLOBAL, FlushLevel::MR).await
}

#[verbsim::test(needs(xrc, batch), seeds = 2)]
async fn xrc_traffic(net: Net) -> Result<()> {
    for setup in both_ways(QpType::XRC_SEND, Opcode::SEND) {
        Game::new(&net, setup)?.xrc_traffic().await?;
    }
    Ok(())
}

/// A receive is refused once the QP is back in RESET.
pub fn refuses_receives_in_reset(net: &Net, transport: QpType) -> Result<()> {
    let game = Game::new(net, Setup::new(transport))?;
    game.server.qps[0].modify(&to(QpState::RESET))?;
    assert_eq!(errno(game.server.post_recv(0)), Errno::EINVAL, "{transport}");
    Ok(())
}

/// So is a batch.
pub fn refuses_batches_in_reset(net: &Net, transport: QpType) -> Result<()> {
    let game = Game::new(net, Setup::new(transport).batching(SendOps::SEND))?;
    game.client.qps[0].modify(&to(QpState::RESET))?;
    let refused = game.client.post(0, Wr::send(game.client.slice(0..8)));
    assert_eq!(errno(refused), Errno::EINVAL, "{transport}");
    Ok(())
}

/// The queue takes exactly as many receives as a query says.
pub fn refuses_one_receive_too_many(net: &Net, transport: QpType) -> Result<()> {
    let game = Game::new(net, Setup::new(transport))?;
    for _ in 0..game.server.qps[0].query()?.caps.max_recv_wr {
        game.server.post_recv(0)?;
    }
    assert_eq!(errno(game.server.post_recv(0)), Errno::ENOMEM, "{transport}");
    Ok(())
}

/// And a receive exactly as many entries.
pub fn refuses_one_entry_too_many(net: &Net, transport: QpType) -> Result<()> {
    let Game { server, .. } = &Game::new(net, Setup::new(transport))?;
    let most = server.qps[0].query()?.caps.max_recv_sge as usize;
    let post = |count: usize| server.qps[0].post_recv(Recv::new(vec![server.slice(0..1); count]));
    assert_eq!(errno(post(most + 1)), Errno::EINVAL, "{transport}");
    post(most)
}

#[verbsim::test(needs(rc, uc, ud), seeds = 1)]
fn post_rq_state_bad_flow(net: Net) -> Result<()> {
    BASIC.into_iter().try_for_each(|transport| refuses_receives_in_reset(&net, transport))
}

#[verbsim::test(needs(rc, uc, ud, batch), seeds = 1)]
fn post_sq_state_bad_flow(net: Net) -> Result<()> {
    BASIC.into_iter().try_for_each(|transport| refuses_batches_in_reset(&net, transport))
}

#[verbsim::test(needs(rc, uc, ud), seeds = 1)]
fn full_rq_bad_flow(net: Net) -> Result<()> {
    BASIC.into_iter().try_for_each(|transport| refuses_one_receive_too_many(&net, transport))
}

#[verbsim::test(needs(rc, uc, ud), seeds = 1)]
fn create_rq_with_larger_sgl_bad_flow(net: Net) -> Result<()> {
    BASIC.into_iter().try_for_each(|transport| refuses_one_entry_too_many(&net, transport))
}
