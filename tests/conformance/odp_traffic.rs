//! Traffic on on-demand memory. The tests have the names of rdma-core's, and count the faults too.
//!
//! Each side's buffer is one page. A fault maps it for reading and writing, so a side that loses it
//! before each round faults once in each.

use verbsim::{Advice, AdviseFlags, FlushLevel, Opcode, Placement, SendOps};

use crate::players::{Game, Keys, ROUNDS, Setup};
use crate::support::*;

const SYNC: AdviseFlags = AdviseFlags::FLUSH;
const ASYNC: AdviseFlags = AdviseFlags::empty();

pub fn paged(transport: QpType) -> Setup {
    let setup = Setup::new(transport);
    Setup { access: setup.access | Access::ON_DEMAND, discards: true, ..setup }
}

fn rc() -> Setup {
    paged(QpType::RC)
}

fn implicit() -> Setup {
    Setup { keys: Keys::Implicit, ..rc() }
}

/// Three small pages' worth, in one huge page.
fn huge() -> Setup {
    Setup { access: rc().access | Access::HUGETLB, len: 10_000, discards: false, ..rc() }
}

fn assert_faults(net: &Net, [client, server]: [u64; 2]) {
    assert_counts!(net, 0, page_faults: client, faulted_pages: client);
    assert_counts!(net, 1, page_faults: server, faulted_pages: server);
}

async fn sends(net: &Net, setup: Setup, faults: [u64; 2]) -> Result<()> {
    Game::new(net, setup)?.traffic(Opcode::SEND).await?;
    assert_faults(net, faults);
    Ok(())
}

#[verbsim::test(needs(odp))]
async fn test_odp_rc_traffic(net: Net) -> Result<()> {
    sends(&net, rc(), [ROUNDS; 2]).await?;
    assert_counts!(net, 0, invalidated_pages: ROUNDS - 1);
    Ok(())
}

#[verbsim::test(needs(odp))]
async fn test_odp_rc_mixed_mr(net: Net) -> Result<()> {
    sends(&net, Setup { mixed: true, ..rc() }, [ROUNDS; 2]).await
}

#[verbsim::test(needs(odp, odp_implicit))]
async fn test_odp_implicit_rc_traffic(net: Net) -> Result<()> {
    sends(&net, implicit(), [ROUNDS; 2]).await
}

#[verbsim::test(needs(odp, extended_mr))]
async fn test_mrex_odp_rc_traffic(net: Net) -> Result<()> {
    sends(&net, Setup { extended: true, ..rc() }, [ROUNDS; 2]).await
}

#[verbsim::test(needs(odp, odp_implicit, extended_mr))]
async fn test_mrex_odp_implicit_rc_traffic(net: Net) -> Result<()> {
    sends(&net, Setup { extended: true, ..implicit() }, [ROUNDS; 2]).await
}

#[verbsim::test(needs(huge_pages))]
async fn test_odp_rc_huge_traffic(net: Net) -> Result<()> {
    sends(&net, huge(), [1; 2]).await
}

#[verbsim::test(needs(huge_pages))]
async fn test_odp_rc_huge_user_addr_traffic(net: Net) -> Result<()> {
    sends(&net, Setup { keys: Keys::Foreign, discards: true, ..huge() }, [ROUNDS; 2]).await
}

#[verbsim::test(needs(huge_pages, extended_mr))]
async fn test_mrex_odp_rc_huge_traffic(net: Net) -> Result<()> {
    sends(&net, Setup { extended: true, ..huge() }, [1; 2]).await
}

/// The server receives before it prefetches, so it always faults. The client prefetches first, and
/// faults only on the reply, and only if it asked for less than writing.
async fn prefetches(net: &Net, setup: Setup, advices: &[Advice], flags: AdviseFlags) -> Result<()> {
    let (mut faults, mut prefetched) = ([0; 2], 0);
    for &advice in advices {
        faults[0] += if advice == Advice::PREFETCH { ROUNDS } else { 0 };
        (faults[1], prefetched) = (faults[1] + ROUNDS, prefetched + ROUNDS);
        sends(net, Setup { prefetch: Some((advice, flags)), ..setup }, faults).await?;
    }
    assert_counts!(net, 0, prefetched_pages: prefetched);
    assert_counts!(net, 1, prefetched_pages: 0);
    Ok(())
}

#[verbsim::test(needs(odp))]
async fn test_odp_sync_prefetch_rc_traffic(net: Net) -> Result<()> {
    prefetches(&net, rc(), &[Advice::PREFETCH, Advice::PREFETCH_WRITE], SYNC).await
}

#[verbsim::test(needs(odp))]
async fn test_odp_async_prefetch_rc_traffic(net: Net) -> Result<()> {
    prefetches(&net, rc(), &[Advice::PREFETCH, Advice::PREFETCH_WRITE], ASYNC).await
}

#[verbsim::test(needs(odp, odp_implicit))]
async fn test_odp_implicit_sync_prefetch_rc_traffic(net: Net) -> Result<()> {
    prefetches(&net, implicit(), &[Advice::PREFETCH_WRITE], SYNC).await
}

#[verbsim::test(needs(odp, odp_implicit))]
async fn test_odp_implicit_async_prefetch_rc_traffic(net: Net) -> Result<()> {
    prefetches(&net, implicit(), &[Advice::PREFETCH_WRITE], ASYNC).await
}

#[verbsim::test(needs(odp))]
async fn test_odp_prefetch_sync_no_page_fault_rc_traffic(net: Net) -> Result<()> {
    prefetches(&net, rc(), &[Advice::PREFETCH_NO_FAULT], SYNC).await
}

#[verbsim::test(needs(odp))]
async fn test_odp_prefetch_async_no_page_fault_rc_traffic(net: Net) -> Result<()> {
    prefetches(&net, rc(), &[Advice::PREFETCH_NO_FAULT], ASYNC).await
}

async fn one_sided(net: &Net, setup: Setup, opcode: Opcode) -> Result<()> {
    let game = Game::new(net, setup)?;
    match opcode.is_atomic() {
        true => game.atomic_traffic(opcode, 1).await?,
        false => game.rdma_traffic(opcode).await?,
    }
    assert_faults(net, [ROUNDS; 2]);
    Ok(())
}

#[verbsim::test(needs(odp))]
async fn test_odp_rc_rdma_read(net: Net) -> Result<()> {
    one_sided(&net, rc(), Opcode::RDMA_READ).await
}

#[verbsim::test(needs(odp))]
async fn test_odp_rc_rdma_write(net: Net) -> Result<()> {
    one_sided(&net, rc(), Opcode::RDMA_WRITE).await
}

#[verbsim::test(needs(odp_atomics))]
async fn test_odp_rc_atomic_cmp_and_swp(net: Net) -> Result<()> {
    one_sided(&net, rc(), Opcode::ATOMIC_CMP_AND_SWP).await
}

#[verbsim::test(needs(odp_atomics))]
async fn test_odp_rc_atomic_fetch_and_add(net: Net) -> Result<()> {
    one_sided(&net, rc(), Opcode::ATOMIC_FETCH_AND_ADD).await
}

#[verbsim::test(needs(atomic_write, odp_atomic_write))]
async fn test_odp_qp_ex_rc_atomic_write(net: Net) -> Result<()> {
    let setup = Setup { len: 8, ..rc().batching(SendOps::ATOMIC_WRITE) };
    one_sided(&net, setup, Opcode::ATOMIC_WRITE).await
}

/// The writes fault on both sides. A flush of a range faults on the server, and one of the whole
/// region, which names no page, does not.
async fn flushes(net: &Net, extended: bool) -> Result<()> {
    let setup = rc().batching(SendOps::FLUSH | SendOps::RDMA_WRITE);
    let game =
        Game::new(net, Setup { access: setup.access | Access::FLUSH_GLOBAL, extended, ..setup })?;
    game.flush_traffic(Placement::GLOBAL, FlushLevel::RANGE).await?;
    assert_faults(net, [ROUNDS, 2 * ROUNDS]);
    game.flush_traffic(Placement::GLOBAL, FlushLevel::MR).await?;
    assert_faults(net, [2 * ROUNDS, 3 * ROUNDS]);
    Ok(())
}

#[verbsim::test(needs(odp, flush, odp_flush))]
async fn test_odp_qp_ex_rc_flush(net: Net) -> Result<()> {
    flushes(&net, false).await
}

#[verbsim::test(needs(odp, flush, odp_flush, extended_mr))]
async fn test_mrex_odp_qp_ex_rc_flush(net: Net) -> Result<()> {
    flushes(&net, true).await
}

#[verbsim::test(needs(xrc, odp_xrc), seeds = 2)]
async fn test_odp_xrc_traffic(net: Net) -> Result<()> {
    Game::new(&net, paged(QpType::XRC_SEND))?.xrc_traffic().await?;
    assert_faults(&net, [2 * ROUNDS; 2]);
    Ok(())
}

/// Only the sender's memory is paged. Every other datagram comes from a page that was just lost.
#[verbsim::test(needs(ud, odp_ud))]
async fn test_odp_ud_traffic(net: Net) -> Result<()> {
    let (client, server) = net.ud_pair()?;
    let remote = server.qp.endpoint()?;
    let (ah, inbox) = (client.qp.ah_to(&remote)?, server.region(1064, Access::LOCAL_WRITE)?);
    let outbox = client.region(1024, Access::LOCAL_WRITE | Access::ON_DEMAND)?;
    for round in 0..ROUNDS {
        outbox.discard(..)?;
        for expected in [vec![0; 1024], pattern(1024, round as u8)] {
            server.qp.post_recv(Recv::new(inbox.slice(..)))?;
            client
                .qp
                .post(Wr::send(outbox.slice(..)).to(ah.to(remote.qpn, remote.qkey)).signaled())?;
            succeeds(&client.cq, 0, WcOpcode::SEND).await?;
            succeeds(&server.cq, 0, WcOpcode::RECV).await?;
            assert_eq!(inbox.to_vec(40..)?, expected);
            outbox.write(0, &pattern(1024, round as u8))?;
        }
    }
    assert_faults(&net, [ROUNDS, 0]);
    Ok(())
}
