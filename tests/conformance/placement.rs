//! Flush and atomic write: the rights that they need on the QP and on the region.

use verbsim::{FlushLevel, Placement, RemoteAddr, SendOps};

use crate::support::*;

const FLUSHES: Access = Access::FLUSH_GLOBAL.union(Access::FLUSH_PERSISTENT);
const WRITABLE: Access = Access::LOCAL_WRITE.union(Access::REMOTE_WRITE);

/// Runs one request against a QP with `qp_access` and 64 zeros with `access`.
async fn outcome(
    net: &Net,
    (qp_access, access): (Access, Access),
    request: impl FnOnce(RemoteAddr) -> Wr<'static>,
) -> Result<(Status, Vec<u8>)> {
    let config = rc().send_ops(SendOps::FLUSH | SendOps::ATOMIC_WRITE);
    let (client, server) = pair_with(net, &config, |_, server| server.access = qp_access)?;
    let target = server.region(64, access)?;
    client.qp.post(request(target.remote()).signaled())?;
    Ok((client.cq.next().await?.status(), target.to_vec(..)?))
}

#[verbsim::test(needs(flush, persistent_flush, atomic_write), seeds = 2)]
async fn a_flush_needs_each_placement_on_both_the_qp_and_the_region(net: Net) -> Result<()> {
    for (placement, right) in [
        (Placement::GLOBAL, Access::FLUSH_GLOBAL),
        (Placement::PERSISTENT, Access::FLUSH_PERSISTENT),
        (Placement::all(), FLUSHES),
    ] {
        let lacking = (FLUSHES - right.iter().next().unwrap()) | Access::FULL;
        for level in [FlushLevel::RANGE, FlushLevel::MR] {
            for (rights, expected) in [
                ((right, right), Status::SUCCESS),
                ((lacking, right), Status::REM_INV_REQ_ERR),
                ((right, lacking), Status::REM_ACCESS_ERR),
            ] {
                let (status, _) =
                    outcome(&net, rights, |at| Wr::flush(at, 64, placement, level)).await?;
                assert_eq!(status, expected, "{placement} {level} {rights:?}");
            }
        }
    }
    Ok(())
}

#[verbsim::test(needs(flush, atomic_write), seeds = 2)]
async fn only_a_flush_of_a_range_has_bounds_and_every_one_has_a_key(net: Net) -> Result<()> {
    let cases: [(Misplace, u32, [Status; 2]); 4] = [
        (|at| at, 65, [Status::REM_ACCESS_ERR, Status::SUCCESS]),
        (|at| at.offset(1 << 20), 1, [Status::REM_ACCESS_ERR, Status::SUCCESS]),
        (|at| at.offset(1 << 20), 0, [Status::REM_ACCESS_ERR, Status::SUCCESS]),
        (bad_rkey, 0, [Status::REM_ACCESS_ERR; 2]),
    ];
    for (place, len, statuses) in cases {
        for (level, expected) in [FlushLevel::RANGE, FlushLevel::MR].into_iter().zip(statuses) {
            let flush = |at| Wr::flush(place(at), len, Placement::GLOBAL, level);
            assert_eq!(
                outcome(&net, (FLUSHES, Access::FLUSH_GLOBAL), flush).await?.0,
                expected,
                "{level} of {len}"
            );
        }
    }
    Ok(())
}

#[verbsim::test(needs(flush, atomic_write), seeds = 2)]
async fn an_atomic_write_needs_the_right_to_write_and_an_aligned_word(net: Net) -> Result<()> {
    let all_but_writes = Access::FULL - Access::REMOTE_WRITE;
    for (rights, offset, expected) in [
        ((WRITABLE, WRITABLE), 56, Status::SUCCESS),
        ((WRITABLE, WRITABLE), 64, Status::REM_ACCESS_ERR),
        ((WRITABLE, WRITABLE), 4, Status::REM_INV_REQ_ERR),
        ((all_but_writes, WRITABLE), 0, Status::REM_INV_REQ_ERR),
        ((WRITABLE, all_but_writes), 0, Status::REM_ACCESS_ERR),
    ] {
        let (status, bytes) =
            outcome(&net, rights, |at| Wr::atomic_write(*b"12345678", at.offset(offset))).await?;
        let stored = if expected == Status::SUCCESS { *b"12345678" } else { [0; 8] };
        assert_eq!((status, bytes), (expected, [&[0; 56], &stored[..]].concat()));
    }
    Ok(())
}

#[verbsim::test(needs(flush, atomic_write))]
async fn a_log_is_written_flushed_and_published_in_order(net: Net) -> Result<()> {
    let ops = SendOps::RDMA_WRITE | SendOps::FLUSH | SendOps::ATOMIC_WRITE;
    let (client, server) =
        pair_with(&net, &rc().send_ops(ops), |client, _| client.max_rd_atomic = 1)?;
    let (record, log) = (
        client.region_from(&pattern(5000, 1), Access::empty())?,
        server.region(5008, WRITABLE | Access::FLUSH_GLOBAL)?,
    );
    let body = log.remote().offset(8);
    let mut batch = client.qp.batch();
    batch.push(Wr::write(record.slice(..), body));
    batch.push(Wr::flush(body, 5000, Placement::GLOBAL, FlushLevel::RANGE).id(1).signaled());
    batch.push(Wr::atomic_write(5000_u64.to_ne_bytes(), log.remote()).id(2).signaled());
    batch.commit()?;
    succeeds(&client.cq, 1, WcOpcode::FLUSH).await?;
    succeeds(&client.cq, 2, WcOpcode::ATOMIC_WRITE).await?;
    assert_eq!((log.read_u64(0)?, log.to_vec(8..)?), (5000, pattern(5000, 1)));
    let listed = client.qp.post_list(&[Wr::atomic_write([0; 8], log.remote())]);
    assert_eq!(listed.unwrap_err().errno(), Errno::EINVAL);
    Ok(())
}
