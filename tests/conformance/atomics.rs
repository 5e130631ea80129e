//! Compare-and-swap and fetch-and-add. The values' bytes all differ, so byte order shows.

use crate::support::*;

const OLD: u64 = 0x0102_0304_0506_07f8;
const NEW: u64 = 0x1122_3344_5566_7788;

#[verbsim::test(needs(rc, atomics))]
async fn fetch_add_carries_wraps_and_returns_the_old_value(net: Net) -> Result<()> {
    let (client, server) = net.rc_pair()?;
    let (old, target) = (client.region(8, Access::LOCAL_WRITE)?, server.region(24, Access::FULL)?);
    target.write(8, &OLD.to_ne_bytes())?;
    for (add, before, after) in [(0x10, OLD, OLD + 0x10), (u64::MAX, OLD + 0x10, OLD + 0xf)] {
        client.qp.post(Wr::fetch_add(old.slice(..), target.remote().offset(8), add).signaled())?;
        assert_eq!(succeeds(&client.cq, 0, WcOpcode::FETCH_ADD).await?.byte_len, 8);
        assert_eq!((old.read_u64(0)?, target.read_u64(8)?), (before, after));
    }
    assert_eq!((target.read_u64(0)?, target.read_u64(16)?), (0, 0));
    Ok(())
}

#[verbsim::test(needs(rc, atomics))]
async fn compare_swap_swaps_only_on_a_match(net: Net) -> Result<()> {
    let (client, server) = net.rc_pair()?;
    let (old, target) = (
        client.region(8, Access::LOCAL_WRITE)?,
        server.region_from(&OLD.to_ne_bytes(), Access::FULL)?,
    );
    for (compare, after) in [(OLD.swap_bytes(), OLD), (OLD, NEW)] {
        client
            .qp
            .post(Wr::compare_swap(old.slice(..), target.remote(), compare, NEW).signaled())?;
        assert_eq!(succeeds(&client.cq, 0, WcOpcode::COMP_SWAP).await?.byte_len, 8);
        assert_eq!((old.read_u64(0)?, target.read_u64(0)?), (OLD, after));
    }
    Ok(())
}

#[verbsim::test(needs(rc, atomics))]
async fn atomics_from_several_qps_each_see_another_value(net: Net) -> Result<()> {
    let counter = net.host(0)?.alloc_pd()?.region(8, Access::FULL)?;
    let mut tasks = Vec::new();
    for host in 1..=3 {
        let (client, served) = client_of(&net, host, counter.pd())?;
        let target = counter.remote();
        tasks.push(net.spawn(async move {
            let (_served, seen) = (served, client.region(8 * 40, Access::LOCAL_WRITE)?);
            (0..40).try_for_each(|n| {
                client.qp.post(Wr::fetch_add(seen.slice(8 * n..8 * n + 8), target, 1))
            })?;
            client.qp.post(empty_write(1).fenced())?;
            succeeds(&client.cq, 1, WcOpcode::RDMA_WRITE).await?;
            (0..40).map(|n| seen.read_u64(8 * n)).collect::<Result<Vec<_>>>()
        }));
    }
    let mut all = Vec::new();
    for task in tasks {
        let seen = task.await;
        assert!(seen.is_sorted(), "one QP's atomics run in order");
        all.extend(seen);
    }
    all.sort_unstable();
    assert_eq!((all, counter.read_u64(0)?), ((0..120).collect(), 120));
    Ok(())
}
