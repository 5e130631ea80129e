//! Registration, iovas and re-registration.

use verbsim::{RemoteAddr, Rereg, Sge};

use crate::support::*;

#[verbsim::test]
fn access_flags_are_checked(net: Net) -> Result<()> {
    let pd = net.host(0)?.alloc_pd()?;
    for access in [
        Access::REMOTE_WRITE,
        Access::REMOTE_ATOMIC | Access::REMOTE_READ,
        Access::from_bits_retain(1 << 15),
    ] {
        assert_eq!(errno(pd.region(8, access)), Errno::EINVAL, "{access}");
    }
    // Bits 20 to 29 are hints, which a device may ignore.
    for access in [
        Access::empty(),
        Access::REMOTE_READ,
        Access::RELAXED_ORDERING,
        Access::from_bits_retain(1 << 25),
    ] {
        assert_eq!(pd.region(8, access)?.access(), access);
    }
    Ok(())
}

#[verbsim::test]
fn impossible_sizes_and_ranges_are_errors(net: Net) -> Result<()> {
    let pd = net.host(0)?.alloc_pd()?;
    assert_eq!(errno(pd.region(0, Access::empty())), Errno::EINVAL);
    assert_eq!(errno(pd.region(usize::MAX, Access::empty())), Errno::ENOMEM);
    assert_eq!(errno(pd.region(usize::MAX / 4, Access::empty())), Errno::ENOMEM);

    let region = pd.region_from(&pattern(29, 1), Access::empty())?;
    assert_eq!(errno(region.to_vec(..30)), Errno::EINVAL);
    assert_eq!(errno(region.to_vec(30..)), Errno::EINVAL);
    assert_eq!(errno(region.write(28, b"ab")), Errno::EINVAL);
    assert_eq!(errno(region.read_u64(usize::MAX)), Errno::EINVAL);
    assert_eq!(region.to_vec(3..)?, pattern(29, 1)[3..]);
    Ok(())
}

#[verbsim::test(needs(rc))]
async fn requests_name_a_region_by_its_iova(net: Net) -> Result<()> {
    let (client, server) = net.rc_pair()?;
    let (outbox, inbox) = (
        client.pd.region_at(0, 16, Access::empty())?,
        server.pd.region_at(0x1234_5678, 16, Access::FULL)?,
    );
    outbox.write(2, b"iova")?;
    let (from, to) = (
        Sge { addr: 2, len: 4, lkey: outbox.lkey() },
        RemoteAddr { addr: 0x1234_5679, rkey: inbox.rkey() },
    );
    client.qp.post(Wr::write(from, to).signaled())?;
    succeeds(&client.cq, 0, WcOpcode::RDMA_WRITE).await?;
    assert_eq!(inbox.to_vec(..6)?, b"\0iova\0");

    client.qp.post(Wr::write(from, RemoteAddr { addr: inbox.as_ptr().addr() as u64, ..to }))?;
    fails(&client.cq, 0, Status::REM_ACCESS_ERR).await
}

#[verbsim::test(needs(rc))]
#[allow(unsafe_code)]
async fn the_callers_memory_can_be_registered(net: Net) -> Result<()> {
    let (client, server) = net.rc_pair()?;
    let mut own = vec![0_u8; 8];
    let mut init = verbsim::raw::MrInit::new(own.as_mut_ptr(), own.len(), Access::FULL);
    init.iova = Some(own.as_ptr().addr() as u64 + 1);
    // SAFETY: `own` is left alone until each region has been dropped.
    let refused = unsafe { server.pd.register(&init) };
    assert_eq!(errno(refused), Errno::EINVAL, "another offset in the page");
    init.iova = None;
    // SAFETY: as above.
    let region = unsafe { server.pd.register(&init) }?;
    client.qp.post(Wr::write(Payload::Inline(b"borrowed"), region.remote()).signaled())?;
    succeeds(&client.cq, 0, WcOpcode::RDMA_WRITE).await?;
    drop(region);
    assert_eq!(own, b"borrowed");
    Ok(())
}

#[verbsim::test(needs(rc, rereg))]
async fn reregistering_changes_the_rights(net: Net) -> Result<()> {
    let (client, server) = net.rc_pair()?;
    let mut inbox = server.region_from(b"old.", Access::LOCAL_WRITE)?;
    inbox.reregister(Rereg::new().access(Access::FULL))?;
    client.qp.post(Wr::write(Payload::Inline(b"!"), inbox.remote().offset(3)).signaled())?;
    succeeds(&client.cq, 0, WcOpcode::RDMA_WRITE).await?;

    inbox.reregister(Rereg::new().access(Access::REMOTE_READ))?;
    client.qp.post(Wr::write(Payload::Inline(b"new"), inbox.remote()))?;
    fails(&client.cq, 0, Status::REM_ACCESS_ERR).await?;
    assert_eq!(inbox.to_vec(..)?, b"old!");
    Ok(())
}

#[verbsim::test(needs(rc, rereg))]
async fn reregistering_changes_the_pd(net: Net) -> Result<()> {
    let (client, server) = net.rc_pair()?;
    let other = server.context.alloc_pd()?;
    let mut inbox = other.region(1, Access::FULL)?;
    for (pd, status) in [(&server.pd, Status::SUCCESS), (&other, Status::REM_ACCESS_ERR)] {
        inbox.reregister(Rereg::new().pd(pd))?;
        client.qp.post(Wr::write(Payload::Inline(b"x"), inbox.remote()).signaled())?;
        assert_eq!(client.cq.next().await?.status(), status);
    }
    Ok(())
}

#[verbsim::test(needs(rc, rereg))]
async fn reregistering_changes_the_memory(net: Net) -> Result<()> {
    let (client, server) = net.rc_pair()?;
    let mut inbox = server.region_from(b"old", Access::FULL)?;
    let old_iova = inbox.iova();
    inbox.reregister(Rereg::new().memory(10_000))?;
    client.qp.post(Wr::write(Payload::Inline(b"new"), inbox.remote().offset(9997)).signaled())?;
    succeeds(&client.cq, 0, WcOpcode::RDMA_WRITE).await?;
    assert_eq!(inbox.to_vec(..)?, [&[0; 9997][..], b"new"].concat());

    client.qp.post(Wr::write(
        Payload::Inline(b"x"),
        RemoteAddr { addr: old_iova, rkey: inbox.rkey() },
    ))?;
    fails(&client.cq, 0, Status::REM_ACCESS_ERR).await
}

#[verbsim::test(needs(rereg))]
fn a_refused_reregistration_loses_no_data(net: Net) -> Result<()> {
    let mut region = net.host(0)?.alloc_pd()?.region_from(b"kept", Access::empty())?;
    let foreign = net.host(1)?.alloc_pd()?;
    for change in [
        Rereg::new().memory(0),
        Rereg::new().pd(&foreign),
        Rereg::new().memory(8).access(Access::REMOTE_WRITE),
        Rereg::new(),
    ] {
        assert_eq!(errno(region.reregister(change)), Errno::EINVAL);
        assert_eq!((region.to_vec(..)?, region.access()), (b"kept".to_vec(), Access::empty()));
    }
    Ok(())
}
