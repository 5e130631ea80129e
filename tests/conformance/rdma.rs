//! Reads, and the order of one-sided operations.

use verbsim::{Psn, RemoteAddr};

use crate::support::*;

#[verbsim::test(needs(rc))]
async fn reads_of_every_length_come_back_whole(net: Net) -> Result<()> {
    // The PSNs wrap inside the responses of one of the reads.
    let (client, server) = pair_with(&net, &rc().psn(Psn::new(0xff_fff0)), small_mtu)?;
    let source = server.region_from(&pattern(100_001, 1), Access::REMOTE_READ)?;
    for len in [0, 1, 256, 257, 512, 100_000] {
        let copy = client.region(len + 4, Access::LOCAL_WRITE)?;
        let halves = [copy.slice(..len / 2), copy.slice(len / 2..len)];
        client.qp.post(Wr::read(halves, source.remote().offset(1)).signaled())?;
        assert_eq!(succeeds(&client.cq, 0, WcOpcode::RDMA_READ).await?.byte_len as usize, len);
        assert_eq!(copy.to_vec(..)?, [&pattern(len + 1, 1)[1..], &[0; 4]].concat());
    }
    stays_empty(&server.cq).await
}

#[verbsim::test(needs(rc))]
async fn empty_reads_and_writes_need_no_key(net: Net) -> Result<()> {
    let (client, _server) = net.rc_pair()?;
    let nowhere = bad_rkey(RemoteAddr::default());
    let (write, read) = (Wr::write(SgList::empty(), nowhere), Wr::read(SgList::empty(), nowhere));
    client.qp.post_list(&[write.id(1).signaled(), read.id(2).signaled()])?;
    succeeds(&client.cq, 1, WcOpcode::RDMA_WRITE).await?;
    succeeds(&client.cq, 2, WcOpcode::RDMA_READ).await.map(drop)
}

#[verbsim::test(needs(rc))]
async fn a_read_sees_an_earlier_write(net: Net) -> Result<()> {
    let (client, server) = net.rc_pair()?;
    let outbox = client.region_from(&pattern(5000, 2), Access::empty())?;
    let (copy, target) =
        (client.region(5000, Access::LOCAL_WRITE)?, server.region(5000, Access::FULL)?);
    let (write, read) =
        (Wr::write(outbox.slice(..), target.remote()), Wr::read(copy.slice(..), target.remote()));
    client.qp.post_list(&[write, read.signaled()])?;
    succeeds(&client.cq, 0, WcOpcode::RDMA_READ).await?;
    assert_eq!(copy.to_vec(..)?, pattern(5000, 2));
    Ok(())
}

#[verbsim::test(needs(rc))]
async fn a_fenced_write_waits_for_an_earlier_read(net: Net) -> Result<()> {
    let (client, server) = net.rc_pair()?;
    let (copy, zeros) =
        (client.region(5000, Access::LOCAL_WRITE)?, client.region(5000, Access::empty())?);
    let (source, echo) =
        (server.region_from(&pattern(5000, 3), Access::FULL)?, server.region(5000, Access::FULL)?);
    client.qp.post_list(&[
        Wr::read(copy.slice(..), source.remote()),
        // Unfenced, the first could clear what the read returns, and the second could send too early.
        Wr::write(zeros.slice(..), source.remote()).fenced(),
        Wr::write(copy.slice(..), echo.remote()).signaled(),
    ])?;
    succeeds(&client.cq, 0, WcOpcode::RDMA_WRITE).await?;
    assert_eq!((copy.to_vec(..)?, echo.to_vec(..)?), (pattern(5000, 3), pattern(5000, 3)));
    Ok(())
}

#[verbsim::test(needs(rc))]
async fn reads_beyond_the_depth_wait_their_turn(net: Net) -> Result<()> {
    for depth in [1, 4] {
        let (client, server) = pair_with(&net, &rc().signal_all(), |client, server| {
            (client.max_rd_atomic, server.max_dest_rd_atomic) = (depth, depth);
        })?;
        let source = server.region_from(&pattern(40 * 1500, 4), Access::REMOTE_READ)?;
        let copy = client.region(40 * 1500, Access::LOCAL_WRITE)?;
        let read = |n: usize| {
            Wr::read(copy.slice(n * 1500..(n + 1) * 1500), source.remote().offset(n as u64 * 1500))
        };
        client.qp.post_list(&(0..40).map(|n| read(n).id(n as u64)).collect::<Vec<_>>())?;
        for id in 0..40 {
            succeeds(&client.cq, id, WcOpcode::RDMA_READ).await?;
        }
        assert_eq!(copy.to_vec(..)?, pattern(40 * 1500, 4));
    }
    Ok(())
}

#[verbsim::test(needs(rc))]
async fn a_short_request_completes_after_a_long_read_before_it(net: Net) -> Result<()> {
    let (client, server) = net.rc_pair()?;
    let (copy, source) = (
        client.region(300_000, Access::LOCAL_WRITE)?,
        server.region(300_000, Access::REMOTE_READ)?,
    );
    client
        .qp
        .post_list(&[Wr::read(copy.slice(..), source.remote()).id(1).signaled(), empty_write(2)])?;
    succeeds(&client.cq, 1, WcOpcode::RDMA_READ).await?;
    succeeds(&client.cq, 2, WcOpcode::RDMA_WRITE).await.map(drop)
}

#[verbsim::test(needs(rc))]
fn a_write_reaches_a_target_that_only_watches_its_memory(net: Net) -> Result<()> {
    let (client, server) = net.rc_pair()?;
    let flag = server.region(8, Access::FULL)?;
    client.qp.post(Wr::write(Payload::Inline(&7_u64.to_ne_bytes()), flag.remote()))?;
    let deadline = net.now() + std::time::Duration::from_secs(60);
    while flag.read_u64(0)? != 7 {
        assert!(net.now() < deadline);
    }
    Ok(())
}
