//! The rules for windows and device memory that differ among NICs, or need a device to itself.

use verbsim::sim::{Fabric, Profile};
use verbsim::{
    FlushLevel, Lkey, Placement, Region, RemoteAddr, Rereg, SendOps, Sge, Window, WindowType,
};

use crate::net;
use crate::support::*;

const BINDABLE: Access = Access::LOCAL_WRITE.union(Access::MW_BIND);

#[test]
fn a_bind_needs_a_region_that_allows_it_and_says_what_is_wrong() -> Result<()> {
    for (region_access, range, access, cause) in [
        (Access::LOCAL_WRITE, 0..8, Access::REMOTE_READ, "was registered without MW_BIND"),
        (Access::MW_BIND, 0..8, Access::REMOTE_ATOMIC, "was registered without LOCAL_WRITE"),
        (BINDABLE | Access::ZERO_BASED, 0..8, Access::REMOTE_READ, "is zero-based"),
        (BINDABLE, 1..9, Access::REMOTE_READ, "this request ends 1 byte past it"),
        (BINDABLE, 0..0, Access::REMOTE_READ, "cannot be bound to no bytes"),
        (BINDABLE, 0..8, Access::MW_BIND, "a window cannot have MW_BIND"),
    ] {
        let (peer, _other) = net(1).rc_pair()?;
        let (window, region) =
            (peer.pd.alloc_window(WindowType::TYPE_2)?, peer.region(8, region_access)?);
        peer.qp.post(Wr::bind(window.bind(&region, range, access)))?;
        let failed = peer.cq.wait()?;
        assert!(
            failed.status() == Status::MW_BIND_ERR && failed.to_string().contains(cause),
            "{failed}"
        );
    }
    Ok(())
}

#[test]
fn a_window_of_type_1_is_not_bound_by_a_post_and_no_window_is_a_local_key() -> Result<()> {
    let (peer, _other) = net(2).rc_pair()?;
    let (window, region) = (peer.pd.alloc_window(WindowType::TYPE_1)?, peer.region(8, BINDABLE)?);
    peer.qp.post(Wr::bind(window.bind(&region, .., Access::REMOTE_READ)))?;
    assert_eq!(peer.cq.wait()?.status(), Status::MW_BIND_ERR);

    let (peer, other) = net(2).rc_pair()?;
    let (window, region) = (peer.pd.alloc_window(WindowType::TYPE_1)?, peer.region(8, BINDABLE)?);
    let at = peer.qp.bind_window(Wr::bind(window.bind(&region, .., Access::FULL)))?;
    other.qp.post_recv(empty_recv(0))?;
    peer.qp.post(Wr::send(Sge { addr: at.addr, len: 1, lkey: Lkey(at.rkey.0) }))?;
    assert_eq!(peer.cq.wait()?.status(), Status::LOC_PROT_ERR);
    Ok(())
}

#[test]
#[allow(unsafe_code)]
fn a_bound_region_stays_or_leaves_its_window_dead_as_the_profile_says() -> Result<()> {
    for (profile, refusal) in [
        (Profile::roce(), Some(Errno::EBUSY)),
        (Profile::rxe(), Some(Errno::EINVAL)),
        (Profile::mlx5_roce(), None),
    ] {
        let (client, server) = Net::simulated(&Fabric::new(3), profile)?.rc_pair()?;
        let (window, region) =
            (server.pd.alloc_window(WindowType::TYPE_1)?, server.region(8, BINDABLE)?);
        let remote = server
            .qp
            .bind_window(Wr::bind(window.bind(&region, .., Access::REMOTE_WRITE)).signaled())?;
        server.cq.wait()?.success()?;
        if let Some(refusal) = refusal {
            // SAFETY: the handle is live, and stays so because the call fails.
            assert_eq!(errno(unsafe { server.context.verbs().dereg_mr(region.handle()) }), refusal);
        }
        // Where the device refuses, the memory stays for as long as the window needs it.
        drop(region);
        client.qp.post(Wr::write(Payload::Inline(b"x"), remote).signaled())?;
        let expected = if refusal.is_some() { Status::SUCCESS } else { Status::REM_ACCESS_ERR };
        assert_eq!(client.cq.wait()?.status(), expected);
    }
    Ok(())
}

/// The client may write all of the server's region, through a type 2 window.
fn bound(profile: Profile) -> Result<(Peer, Peer, Window, Region, RemoteAddr)> {
    let net = Net::simulated(&Fabric::new(4), profile)?;
    let (client, server) = pair_with(&net, &rc(), |client, _| be_impatient(client))?;
    let (window, region) =
        (server.pd.alloc_window(WindowType::TYPE_2)?, server.region(1 << 20, BINDABLE)?);
    let bind = window.bind(&region, .., Access::REMOTE_WRITE);
    let remote = bind.remote();
    server.qp.post(Wr::bind(bind).signaled())?;
    server.cq.wait()?.success()?;
    Ok((client, server, window, region, remote))
}

#[test]
fn a_region_that_changes_under_its_window_has_the_last_word() -> Result<()> {
    for change in [Rereg::new().memory(8), Rereg::new().access(Access::MW_BIND)] {
        let (.., _window, mut region, _) = bound(Profile::roce())?;
        assert_eq!(errno(region.reregister(change.clone())), Errno::EBUSY);

        let (client, _server, _window, mut region, remote) = bound(Profile::mlx5_roce())?;
        region.reregister(change)?;
        client.qp.post(Wr::write(Payload::Inline(b"x"), remote.offset(1 << 19)))?;
        assert_eq!(client.cq.wait()?.status(), Status::REM_ACCESS_ERR);
    }
    Ok(())
}

#[test]
#[allow(unsafe_code)]
fn on_rxe_a_dropped_qp_falls_silent_and_goes_with_its_window() -> Result<()> {
    let mut profile = Profile::rxe();
    profile.limits.max_qp = 1;
    let (client, server, window, _region, remote) = bound(profile)?;
    // SAFETY: the handle is live, and stays so because the call fails.
    let refused = unsafe { server.context.verbs().destroy_qp(server.qp.handle()) };
    assert_eq!(errno(refused), Errno::EBUSY);
    let another = || server.pd.create_qp(&rc().cq(&server.cq));
    drop(server.qp);
    client.qp.post(Wr::write(Payload::Inline(b"x"), remote))?;
    assert_eq!(client.cq.wait()?.status(), Status::RETRY_EXC_ERR);
    assert_eq!(errno(another()), Errno::ENOMEM);
    drop(window);
    another().map(drop)
}

#[test]
fn only_on_rxe_does_a_local_invalidate_wait_for_earlier_requests() -> Result<()> {
    for (profile, expected) in
        [(Profile::rxe(), Status::SUCCESS), (Profile::roce(), Status::REM_ACCESS_ERR)]
    {
        let (client, server, _window, _region, remote) = bound(profile)?;
        server.qp.post_list(&[empty_send(1), Wr::invalidate(remote.rkey).signaled()])?;
        assert!(server.cq.wait_timeout(QUIET)?.is_none());
        client.qp.post(Wr::write(Payload::Inline(b"x"), remote).signaled())?;
        assert_eq!(client.cq.wait()?.status(), expected);
        if expected == Status::SUCCESS {
            client.qp.post_recv(empty_recv(0))?;
            server.cq.wait()?.success()?;
            assert_eq!(server.cq.wait()?.success()?.opcode, WcOpcode::LOCAL_INV);
        }
    }
    Ok(())
}

#[test]
fn a_bind_that_no_device_takes_is_refused_at_the_call() -> Result<()> {
    let (peer, _other) = net(1).rc_pair()?;
    let (window, region) = (peer.pd.alloc_window(WindowType::TYPE_1)?, peer.region(8, BINDABLE)?);
    let (null, mut huge) = (peer.pd.null_region()?, window.bind(&region, .., Access::FULL));
    huge.len = (1 << 31) + 1;
    for (request, expected) in [
        (Wr::bind(window.bind(&region, .., Access::ZERO_BASED)), Errno::EINVAL),
        (Wr::bind(window.bind(&null, ..8, Access::FULL)), Errno::EOPNOTSUPP),
        (Wr::bind(huge), Errno::EOPNOTSUPP),
        (empty_send(0), Errno::EINVAL),
    ] {
        assert_eq!(errno(peer.qp.bind_window(request)), expected);
    }
    Ok(())
}

#[test]
fn a_flush_through_a_window_needs_the_windows_right() -> Result<()> {
    for (access, expected) in
        [(Access::FLUSH_GLOBAL, Status::SUCCESS), (Access::FULL, Status::REM_ACCESS_ERR)]
    {
        let (client, server) = net(1).pair(&rc().send_ops(SendOps::FLUSH))?;
        let window = server.pd.alloc_window(WindowType::TYPE_1)?;
        let region = server.region(8, BINDABLE | Access::FLUSH_GLOBAL)?;
        let at = server.qp.bind_window(Wr::bind(window.bind(&region, 4.., access)).signaled())?;
        server.cq.wait()?.success()?;
        client.qp.post(Wr::flush(at, 4, Placement::GLOBAL, FlushLevel::RANGE).signaled())?;
        assert_eq!(client.cq.wait()?.status(), expected);
    }
    Ok(())
}

#[test]
fn device_memory_goes_in_whole_blocks_and_returns_with_its_last_region() -> Result<()> {
    let context = net(5).host(0)?;
    let most = context.attr().limits.max_dm_size as usize;
    let memory = context.alloc_device_memory(100, 0)?;
    assert_eq!(errno(context.alloc_device_memory(most - 100, 0)), Errno::ENOMEM);
    let region = context.alloc_pd()?.device_region(&memory, 0, 100, Access::ZERO_BASED)?;
    drop(memory);
    assert_eq!(errno(context.alloc_device_memory(most, 0)), Errno::ENOMEM);
    drop(region);
    context.alloc_device_memory(most, 0).map(drop)
}
