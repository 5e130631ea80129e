//! The rules for windows that some NICs do not enforce, and the model does.

use verbsim::sim::{Fabric, Profile};
use verbsim::{Lkey, Rereg, Sge, WindowType};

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

#[test]
fn a_region_that_shrinks_under_its_window_is_not_overrun() -> Result<()> {
    let (client, server) = Net::simulated(&Fabric::new(4), Profile::mlx5_roce())?.rc_pair()?;
    let window = server.pd.alloc_window(WindowType::TYPE_2)?;
    let mut region = server.region(1 << 20, BINDABLE)?;
    let bind = window.bind(&region, .., Access::REMOTE_WRITE);
    let remote = bind.remote();
    server.qp.post(Wr::bind(bind).signaled())?;
    server.cq.wait()?.success()?;
    region.reregister(Rereg::new().memory(8))?;
    client.qp.post(Wr::write(Payload::Inline(b"x"), remote.offset(1 << 19)))?;
    assert_eq!(client.cq.wait()?.status(), Status::REM_ACCESS_ERR);
    Ok(())
}
