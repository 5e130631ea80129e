//! Memory windows: binding, using and invalidating them.

use verbsim::{Qp, Region, RemoteAddr, Rkey, SendOps, Window, WindowType};

use crate::support::*;

const BINDABLE: Access = Access::LOCAL_WRITE.union(Access::MW_BIND);
const READ_WRITE: Access = Access::REMOTE_READ.union(Access::REMOTE_WRITE);
const BOTH_TYPES: [WindowType; 2] = [WindowType::TYPE_1, WindowType::TYPE_2];

/// The server has a window, and a region of 100 bytes that has no remote rights of its own.
struct Bench {
    client: Peer,
    server: Peer,
    kind: WindowType,
    window: Window,
    region: Region,
}

impl Bench {
    fn new(net: &Net, kind: WindowType) -> Result<Self> {
        Self::on(net.rc_pair()?, kind)
    }

    fn on((client, server): (Peer, Peer), kind: WindowType) -> Result<Self> {
        let (window, region) = (server.pd.alloc_window(kind)?, server.region(100, BINDABLE)?);
        Ok(Self { client, server, kind, window, region })
    }

    fn post_bind(&self, bind: verbsim::Bind<'_>) -> Result<RemoteAddr> {
        match self.kind {
            WindowType::TYPE_1 => self.server.qp.bind_window(Wr::bind(bind).id(5).signaled()),
            _ => self.server.qp.post(Wr::bind(bind).id(5).signaled()).map(|()| bind.remote()),
        }
    }

    /// Binds bytes 20 to 60.
    async fn bind(&self, access: Access) -> Result<RemoteAddr> {
        let remote = self.post_bind(self.window.bind(&self.region, 20..60, access))?;
        succeeds(&self.server.cq, 5, WcOpcode::BIND_MW).await.map(|_| remote)
    }

    async fn write(&self, to: RemoteAddr) -> Result<Status> {
        write_through(&self.client, to).await
    }
}

async fn write_through(client: &Peer, to: RemoteAddr) -> Result<Status> {
    client.qp.post(Wr::write(Payload::Inline(b"abcd"), to).signaled())?;
    Ok(client.cq.next().await?.status())
}

#[verbsim::test(needs(rc, windows))]
async fn a_window_grants_what_its_region_does_not(net: Net) -> Result<()> {
    for kind in BOTH_TYPES {
        let bench = Bench::new(&net, kind)?;
        let remote = bench.bind(READ_WRITE).await?;
        assert_eq!(bench.write(remote.offset(36)).await?, Status::SUCCESS);
        assert_eq!(bench.region.to_vec(55..61)?, b"\0abcd\0");
        let copy = bench.client.region(40, Access::LOCAL_WRITE)?;
        bench.client.qp.post(Wr::read(copy.slice(..), remote).signaled())?;
        succeeds(&bench.client.cq, 0, WcOpcode::RDMA_READ).await?;
        assert_eq!(copy.to_vec(..)?, bench.region.to_vec(20..60)?);
        assert_eq!(bench.write(bench.region.remote()).await?, Status::REM_ACCESS_ERR);
    }
    Ok(())
}

#[verbsim::test(needs(rc, windows), seeds = 2)]
async fn a_window_grants_only_its_range_and_its_rights_under_its_key(net: Net) -> Result<()> {
    let flaws: [(Access, Misplace); 4] = [
        (READ_WRITE, |at| at.offset(37)),
        (READ_WRITE, |at| at.offset(u64::MAX)),
        (READ_WRITE, |at| RemoteAddr { rkey: at.rkey.next(), ..at }),
        (Access::REMOTE_READ | Access::LOCAL_WRITE, |at| at),
    ];
    // `window-bounds-unchecked`
    let flaws = unless_rxe(&net.host(0)?, &flaws[..], &flaws[2..]);
    for kind in BOTH_TYPES {
        for &(access, place) in flaws {
            let bench = Bench::new(&net, kind)?;
            assert_eq!(
                bench.write(place(bench.bind(access).await?)).await?,
                Status::REM_ACCESS_ERR
            );
            assert_eq!(bench.region.to_vec(..)?, [0; 100]);
        }
    }
    Ok(())
}

#[verbsim::test(needs(rc, windows))]
async fn a_window_is_dead_before_its_bind_and_after_its_end(net: Net) -> Result<()> {
    for kind in BOTH_TYPES {
        let bench = Bench::new(&net, kind)?;
        let unposted = bench.window.bind(&bench.region, .., READ_WRITE).remote();
        assert_eq!(bench.write(unposted).await?, Status::REM_ACCESS_ERR);

        let bench = Bench::new(&net, kind)?;
        let remote = bench.bind(READ_WRITE).await?;
        drop(bench.window);
        assert_eq!(write_through(&bench.client, remote).await?, Status::REM_ACCESS_ERR);
    }
    Ok(())
}

#[verbsim::test(needs(rc, windows))]
async fn type_1_is_bound_again_under_a_new_key_and_unbound_by_no_bytes(net: Net) -> Result<()> {
    for unbinds in [false, true] {
        let bench = Bench::new(&net, WindowType::TYPE_1)?;
        let (first, second) = (bench.bind(READ_WRITE).await?, bench.bind(READ_WRITE).await?);
        assert_eq!(second.rkey, first.rkey.next());
        assert_eq!(bench.write(second).await?, Status::SUCCESS);
        let mut dead = first;
        if unbinds {
            dead.rkey = bench.post_bind(bench.window.bind(&bench.region, 0..0, READ_WRITE))?.rkey;
            succeeds(&bench.server.cq, 5, WcOpcode::BIND_MW).await?;
        }
        assert_eq!(bench.write(dead).await?, Status::REM_ACCESS_ERR);
    }
    Ok(())
}

#[verbsim::test(needs(rc, windows))]
async fn only_type_1_is_served_by_other_qps_of_its_domain(net: Net) -> Result<()> {
    for (kind, status) in BOTH_TYPES.into_iter().zip([Status::SUCCESS, Status::REM_ACCESS_ERR]) {
        let bench = Bench::new(&net, kind)?;
        let remote = bench.bind(READ_WRITE).await?;
        let (neighbour, _served) = client_of(&net, 2, &bench.server.pd)?;
        assert_eq!(write_through(&neighbour, remote).await?, status);
        let (stranger, _served) = client_of(&net, 2, &bench.server.context.alloc_pd()?)?;
        assert_eq!(write_through(&stranger, remote).await?, Status::REM_ACCESS_ERR);
    }
    Ok(())
}

#[verbsim::test(needs(rc, windows))]
async fn type_2_can_be_zero_based_and_takes_only_the_low_byte_of_a_key(net: Net) -> Result<()> {
    let bench = Bench::new(&net, WindowType::TYPE_2)?;
    let mut bind = bench.window.bind(&bench.region, 20..60, READ_WRITE | Access::ZERO_BASED);
    let rkey = Rkey(bind.rkey.0 ^ 0x55);
    bind.rkey = Rkey(rkey.0 ^ 0x0f00_0000);
    bench.post_bind(bind)?;
    succeeds(&bench.server.cq, 5, WcOpcode::BIND_MW).await?;
    assert_eq!(bench.write(RemoteAddr { addr: 1, rkey }).await?, Status::SUCCESS);
    assert_eq!(bench.region.to_vec(21..25)?, b"abcd");
    Ok(())
}

#[verbsim::test(needs(rc, windows))]
async fn a_send_behind_a_bind_can_carry_its_key(net: Net) -> Result<()> {
    let bench =
        Bench::on(net.pair(&rc().send_ops(SendOps::WINDOWS | SendOps::SEND))?, WindowType::TYPE_2)?;
    let bind = bench.window.bind(&bench.region, .., READ_WRITE);
    bench.client.qp.post_recv(empty_recv(1))?;
    let mut batch = bench.server.qp.batch();
    batch.push(empty_send(2)).push(Wr::bind(bind).id(3).signaled()).push(empty_send(4));
    batch.commit()?;
    succeeds(&bench.client.cq, 1, WcOpcode::RECV).await?;
    // The last send is turned away for now, and the bind must not run again with its retries.
    net.sleep(QUIET).await?;
    bench.client.qp.post_recv(empty_recv(1))?;
    succeeds(&bench.client.cq, 1, WcOpcode::RECV).await?;
    assert_eq!(bench.write(bind.remote()).await?, Status::SUCCESS);
    for (id, opcode) in [(2, WcOpcode::SEND), (3, WcOpcode::BIND_MW), (4, WcOpcode::SEND)] {
        succeeds(&bench.server.cq, id, opcode).await?;
    }
    Ok(())
}

#[verbsim::test(needs(rc, windows))]
async fn a_local_invalidate_frees_a_type_2_window_for_the_next_bind(net: Net) -> Result<()> {
    let bench = Bench::new(&net, WindowType::TYPE_2)?;
    let first = bench.bind(READ_WRITE).await?;
    bench.server.qp.post(Wr::invalidate(first.rkey).signaled())?;
    succeeds(&bench.server.cq, 0, WcOpcode::LOCAL_INV).await?;
    let second = bench.bind(READ_WRITE).await?;
    assert_eq!(bench.write(second).await?, Status::SUCCESS);
    assert_eq!(bench.write(first).await?, Status::REM_ACCESS_ERR);
    Ok(())
}

async fn send_invalidates(bench: &Bench) -> Result<RemoteAddr> {
    let (remote, inbox) =
        (bench.bind(Access::REMOTE_WRITE).await?, bench.server.region(3000, BINDABLE)?);
    let outbox = bench.client.region_from(&pattern(3000, 1), Access::empty())?;
    bench.server.qp.post_recv(Recv::new(inbox.slice(..)))?;
    assert_eq!(bench.write(remote).await?, Status::SUCCESS);
    bench.client.qp.post(Wr::send_and_invalidate(outbox.slice(..), remote.rkey).signaled())?;
    succeeds(&bench.client.cq, 0, WcOpcode::SEND).await?;
    let received = succeeds(&bench.server.cq, 0, WcOpcode::RECV).await?;
    // `invalidate-misflagged`
    let usual = (Some(remote.rkey), WcFlags::WITH_INV);
    let (key, flag) = unless_rxe(&bench.server.context, usual, (None, WcFlags::IP_CSUM_OK));
    assert_eq!(
        (received.invalidated, received.imm, received.flags - WcFlags::GRH),
        (key, None, flag)
    );
    assert_eq!(
        (inbox.to_vec(..)?, bench.region.to_vec(20..24)?),
        (pattern(3000, 1), b"abcd".into())
    );
    Ok(remote)
}

#[verbsim::test(needs(rc, windows))]
async fn a_send_with_invalidate_revokes_the_key_and_says_so(net: Net) -> Result<()> {
    let bench = Bench::new(&net, WindowType::TYPE_2)?;
    let revoked = send_invalidates(&bench).await?;
    assert_eq!(bench.write(revoked).await?, Status::REM_ACCESS_ERR);
    Ok(())
}

#[verbsim::test(needs(uc, windows))]
async fn uc_has_windows_too(net: Net) -> Result<()> {
    let bench = Bench::on(net.uc_pair()?, WindowType::TYPE_2)?;
    if is_rxe(&bench.client.context) {
        let bound = bench.bind(Access::REMOTE_WRITE).await?;
        bench.client.qp.post(Wr::send_and_invalidate(SgList::empty(), bound.rkey))?;
        return fails(&bench.client.cq, 0, Status::WR_FLUSH_ERR).await;
    }
    let revoked = send_invalidates(&bench).await?;
    bench.write(revoked.offset(4)).await?;
    stays_empty(&bench.server.cq).await?;
    assert_eq!(bench.region.to_vec(24..28)?, [0; 4]);
    Ok(())
}

/// The keys that no invalidate takes: a region's, a type 1 window's, and a stale one.
async fn uninvalidatable(net: &Net, case: usize) -> Result<(Bench, Rkey)> {
    let pair = pair_with(net, &rc(), |client, _| be_impatient(client))?;
    let bench = Bench::on(pair, BOTH_TYPES[case / 2])?;
    let bound = bench.bind(READ_WRITE).await?.rkey;
    let rkey = [bench.region.rkey(), bound, bound.next()][case];
    Ok((bench, rkey))
}

#[verbsim::test(needs(rc, windows))]
async fn a_local_invalidate_of_another_key_fails(net: Net) -> Result<()> {
    for case in 0..3 {
        let (Bench { server, .. }, rkey) = &uninvalidatable(&net, case).await?;
        server.qp.post_list(&[Wr::invalidate(*rkey).id(1), empty_write(2)])?;
        let status = local_error(&server.context, Status::MW_BIND_ERR);
        fails(&server.cq, 1, status).await?;
        fails(&server.cq, 2, Status::WR_FLUSH_ERR).await?;
    }
    Ok(())
}

#[verbsim::test(needs(rc, windows), seeds = 2)]
async fn a_send_that_cannot_invalidate_fails_its_receiver(net: Net) -> Result<()> {
    for case in 0..3 {
        let (Bench { client, server, .. }, rkey) = &uninvalidatable(&net, case).await?;
        server.qp.post_recv(empty_recv(1))?;
        client.qp.post(Wr::send_and_invalidate(SgList::empty(), *rkey))?;
        fails_with_one_of(&server.cq, 1, &[Status::MW_BIND_ERR, Status::REM_INV_REQ_ERR]).await?;
        ends_up_in(&server.qp, QpState::ERR).await?;
    }
    Ok(())
}

#[verbsim::test(needs(rc, windows))]
async fn a_type_2_bind_needs_a_free_window_of_the_qps_domain(net: Net) -> Result<()> {
    for is_bound in [true, false] {
        let bench = Bench::new(&net, WindowType::TYPE_2)?;
        let foreign = bench.server.context.alloc_pd()?.alloc_window(WindowType::TYPE_2)?;
        bench.bind(READ_WRITE).await?;
        let window = if is_bound { &bench.window } else { &foreign };
        bench.post_bind(window.bind(&bench.region, .., READ_WRITE))?;
        fails(&bench.server.cq, 5, local_error(&bench.server.context, Status::MW_BIND_ERR)).await?;
        ends_up_in(&bench.server.qp, QpState::ERR).await?;
    }
    Ok(())
}

#[verbsim::test(needs(rc, windows))]
async fn the_library_refuses_a_bad_type_1_bind_at_once(net: Net) -> Result<()> {
    let bench = Bench::new(&net, WindowType::TYPE_1)?;
    let (pd, qp): (_, &Qp) = (&bench.server.pd, &bench.server.qp);
    let (type_2, elsewhere) = (
        pd.alloc_window(WindowType::TYPE_2)?,
        bench.server.context.alloc_pd()?.region(8, BINDABLE)?,
    );
    let other_context = bench.client.region(8, BINDABLE)?;
    for (bind, expected) in [
        (type_2.bind(&bench.region, .., READ_WRITE), Errno::EINVAL),
        (bench.window.bind(&elsewhere, .., READ_WRITE), Errno::EPERM),
        (bench.window.bind(&other_context, .., READ_WRITE), Errno::EINVAL),
    ] {
        assert_eq!(errno(qp.bind_window(Wr::bind(bind))), expected);
    }
    assert_eq!(errno(pd.alloc_window(WindowType(3))), Errno::EINVAL);
    assert_eq!(errno(qp.post(Wr::new(verbsim::Opcode::BIND_MW, SgList::empty()))), Errno::EINVAL);
    stays_empty(&bench.server.cq).await
}

#[verbsim::test(needs(rc, windows))]
async fn a_region_can_be_dropped_before_its_window(net: Net) -> Result<()> {
    let bench = Bench::new(&net, WindowType::TYPE_1)?;
    let (remote, lkey) = (bench.bind(READ_WRITE).await?, bench.region.slice(..4));
    drop(bench.region);
    drop(bench.window);
    assert_eq!(write_through(&bench.client, remote).await?, Status::REM_ACCESS_ERR);
    let (_client, served) = client_of(&net, 0, &bench.server.pd)?;
    served.post(Wr::send(lkey))?;
    ends_up_in(&served, QpState::ERR).await
}

#[verbsim::test(needs(rc, windows, atomics))]
async fn an_atomic_needs_aligned_memory_behind_a_zero_based_window(net: Net) -> Result<()> {
    for (start, expected) in [(8, Status::SUCCESS), (1, Status::REM_INV_REQ_ERR)] {
        let bench = Bench::new(&net, WindowType::TYPE_2)?;
        let access = Access::REMOTE_ATOMIC | Access::ZERO_BASED;
        let word = bench.post_bind(bench.window.bind(&bench.region, start..40, access))?;
        succeeds(&bench.server.cq, 5, WcOpcode::BIND_MW).await?;
        let old = bench.client.region(8, Access::LOCAL_WRITE)?;
        bench.client.qp.post(Wr::fetch_add(old.slice(..), word, 1).signaled())?;
        assert_eq!(bench.client.cq.next().await?.status(), expected);
    }
    Ok(())
}
