//! The departures of the `rxe` profile that the conformance suite does not pin.

use verbsim::sim::{Fabric, Profile};
use verbsim::{Qp, RemoteAddr, Rkey, SendOps};

use crate::support::*;

/// What `scene` gives on the default profile, and on `rxe`.
fn on_both<T>(scene: impl Fn(Net) -> Result<T>) -> [T; 2] {
    let net = |profile| Net::simulated(&Fabric::new(1), profile).unwrap();
    [Profile::roce(), Profile::rxe()].map(|profile| scene(net(profile)).unwrap())
}

fn next_status(peer: &Peer) -> Result<Option<Status>> {
    Ok(peer.cq.wait_timeout(PATIENCE)?.map(|completion| completion.status()))
}

#[test]
fn a_local_error_flushes_what_is_before_it_and_each_still_says_why() {
    let [usual, rxe] = on_both(|net| {
        let (client, _server) = net.rc_pair()?;
        let outbox = client.region(8, Access::empty())?;
        client.qp.post_list(&[empty_write(1), Wr::send(bad_lkey(outbox.slice(..))).id(2)])?;
        Ok([client.cq.wait()?, client.cq.wait()?])
    });
    assert_eq!(usual.each_ref().map(|it| it.status()), [Status::SUCCESS, Status::LOC_PROT_ERR]);
    let reason = usual[1].cause().unwrap().to_string();
    for flushed in rxe {
        assert_eq!(flushed.status(), Status::WR_FLUSH_ERR);
        assert!(flushed.to_string().contains(&reason), "{flushed}");
    }
}

#[test]
fn a_read_never_starts_at_a_depth_of_0() {
    let outcomes = on_both(|net| {
        let (client, _server) = pair_with(&net, &rc(), |client, _| client.max_rd_atomic = 0)?;
        client.qp.post(Wr::read(SgList::empty(), RemoteAddr::default()).signaled())?;
        next_status(&client)
    });
    assert_eq!(outcomes, [Some(Status::SUCCESS), None]);
}

#[test]
fn a_batched_atomic_is_judged_by_its_key_first_and_by_its_length_last() {
    let outcome = |len: usize, place: Misplace| {
        on_both(|net| {
            let (client, server) = net.pair(&rc().send_ops(SendOps::ATOMICS))?;
            let (old, word) = (client.region(8, Access::FULL)?, server.region(16, Access::FULL)?);
            let mut batch = client.qp.batch();
            batch.push(Wr::fetch_add(old.slice(..len), place(word.remote()), 1));
            batch.commit()?;
            Ok((client.cq.wait()?.status(), word.read_u64(0)?))
        })
    };
    let doubly_wrong = outcome(8, |at| bad_rkey(at.offset(4)));
    assert_eq!(doubly_wrong, [(Status::REM_INV_REQ_ERR, 0), (Status::REM_ACCESS_ERR, 0)]);
    assert_eq!(outcome(4, |at| at), [(Status::LOC_LEN_ERR, 0), (Status::LOC_PROT_ERR, 1)]);
}

#[test]
fn a_send_that_cannot_invalidate_succeeds() {
    let outcomes = on_both(|net| {
        let (client, server) = net.rc_pair()?;
        server.qp.post_recv(empty_recv(1))?;
        client.qp.post(Wr::send_and_invalidate(SgList::empty(), Rkey(7)).signaled())?;
        next_status(&client)
    });
    assert_eq!(outcomes, [Some(Status::RETRY_EXC_ERR), Some(Status::SUCCESS)]);
}

#[test]
fn a_datagram_that_does_not_fit_spends_a_shared_receive() {
    let outcomes = on_both(|net| {
        let (srq, ud) = (net.host(1)?.alloc_pd()?.create_srq(1, 1)?, QpConfig::new(QpType::UD));
        let (client, server) = (net.peer(0, &ud)?, net.peer(1, &ud.clone().srq(&srq))?);
        Qp::connect_pair(&client.qp, &server.qp)?;
        srq.post_recv(empty_recv(1))?;
        let remote = server.qp.endpoint()?;
        let ah = client.qp.ah_to(&remote)?;
        client.qp.post(empty_send(2).to(ah.to(remote.qpn, remote.qkey)))?;
        Ok((next_status(&server)?, server.qp.state()?))
    });
    assert_eq!(outcomes, [(None, QpState::RTS), (Some(Status::REM_INV_REQ_ERR), QpState::RTS)]);
}
