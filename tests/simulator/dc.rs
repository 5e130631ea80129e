//! DC: how streams share channels, and what a target does about initiators that come and go.

use std::time::Duration;

use verbsim::{Ah, DcStreams, Srq};

use crate::net;
use crate::support::*;

fn dc_pair(net: &Net, config: QpConfig) -> Result<(Peer, Peer, Srq, Ah)> {
    let (client, mut server) = (net.peer(0, &config)?, net.peer(1, &rc())?);
    let srq = server.pd.create_srq(4, 1)?;
    server.qp =
        server.pd.create_qp(&QpConfig::new(QpType::DCT).cq(&server.cq).srq(&srq).dc_key(7))?;
    client.qp.prepare()?;
    server.qp.prepare()?;
    let ah = client.qp.ah_to(&server.qp.endpoint()?)?;
    Ok((client, server, srq, ah))
}

#[test]
fn a_stream_that_is_stuck_holds_up_others_only_once_all_channels_are_taken() -> Result<()> {
    for (log_concurrent, order) in [(0, [1, 2]), (1, [2, 1])] {
        let streams = DcStreams { log_concurrent, log_errored: 1 };
        let (client, server, srq, ah) =
            dc_pair(&net(2), QpConfig::new(QpType::DCI).streams(streams))?;
        let on = |stream: u16| ah.to_dct(server.qp.qpn(), 7).on_stream(stream);
        client.qp.post(empty_send(1).to(on(1)))?;
        assert!(client.cq.wait_timeout(QUIET)?.is_none());
        client.qp.post(empty_write(2).to(on(2)))?;
        let early = client.cq.wait_timeout(QUIET)?;
        srq.post_recv(empty_recv(0))?;
        let first = early.map_or_else(|| client.cq.wait(), Ok)?;
        assert_eq!([first.wr_id(), client.cq.wait()?.wr_id()], order);
    }
    Ok(())
}

#[test]
fn unsignalled_requests_are_freed_only_by_a_completion_of_their_own_stream() -> Result<()> {
    let streams = DcStreams { log_concurrent: 1, log_errored: 1 };
    let (client, server, _srq, ah) =
        dc_pair(&net(3), QpConfig::new(QpType::DCI).depth(3, 0).streams(streams))?;
    let on = |stream: u16| ah.to_dct(server.qp.qpn(), 7).on_stream(stream);
    let silent =
        |stream: u16| client.qp.post(Wr::write(SgList::empty(), Default::default()).to(on(stream)));
    silent(1)?;
    for stream in [2, 2, 1] {
        silent(stream)?;
        client.qp.post(empty_write(0).to(on(stream)))?;
        assert_eq!(errno(silent(3)), Errno::ENOMEM);
        client.cq.wait()?.success()?;
    }
    (0..3).try_for_each(|_| silent(3))
}

#[test]
fn a_wrong_dc_key_is_named_by_the_timeout() -> Result<()> {
    let (client, server, _srq, ah) = dc_pair(&net(4), QpConfig::new(QpType::DCI))?;
    client.qp.post(empty_write(0).to(ah.to_dct(server.qp.qpn(), 8)))?;
    let failed = client.cq.wait()?;
    assert!(failed.to_string().ends_with("DC key 0x8 is not the target's"), "{failed}");
    Ok(())
}

fn one_channel() -> QpConfig {
    QpConfig::new(QpType::DCI).streams(DcStreams { log_concurrent: 0, log_errored: 2 })
}

#[test]
fn a_stream_that_fails_before_it_connects_gives_its_channel_back() -> Result<()> {
    let (client, server, srq, ah) = dc_pair(&net(2), one_channel())?;
    let on = |stream: u16| ah.to_dct(server.qp.qpn(), 7).on_stream(stream);
    let (outbox, inbox) = (client.region(9000, Access::FULL)?, server.region(9000, Access::FULL)?);
    for request in
        [empty_send(1).to(on(1)), Wr::write(outbox.slice(..), inbox.remote()).id(2).to(on(2))]
    {
        client.qp.post(request)?;
        assert!(client.cq.wait_timeout(QUIET)?.is_none());
    }
    drop(outbox);
    srq.post_recv(empty_recv(0))?;
    client.cq.wait()?.success()?;
    assert_eq!(client.cq.wait()?.status(), Status::LOC_PROT_ERR);
    client.qp.post(empty_write(3).to(on(3)))?;
    client.cq.wait()?.success().map(drop)
}

#[test]
fn a_reset_does_not_revive_what_was_posted_to_a_failed_stream() -> Result<()> {
    // The seed decides whether the reset overtakes the flush.
    for seed in 0..16 {
        let (client, server, _srq, ah) = dc_pair(&net(seed), one_channel())?;
        let to_server = ah.to_dct(server.qp.qpn(), 7).on_stream(1);
        client.qp.post(Wr::write(Payload::Inline(b"x"), Default::default()).to(to_server))?;
        assert_eq!(client.cq.wait()?.status(), Status::REM_ACCESS_ERR);
        client.qp.post(empty_write(0).to(to_server))?;
        client.qp.reset_stream(1)?;
        assert_eq!(client.cq.wait()?.status(), Status::WR_FLUSH_ERR);
    }
    Ok(())
}

#[test]
fn a_receive_whose_sender_stops_is_aborted_when_it_returns_or_after_ten_seconds() -> Result<()> {
    for returns in [true, false] {
        let net = net(2);
        let (client, server, srq, ah) = dc_pair(&net, QpConfig::new(QpType::DCI))?;
        let to_server = ah.to_dct(server.qp.qpn(), 7);
        let (outbox, inbox) = (
            client.region_from(&pattern(1 << 20, 1), Access::empty())?,
            server.region(1 << 20, Access::FULL)?,
        );
        srq.post_recv_list(&[Recv::new(inbox.slice(..)).id(1), empty_recv(2)])?;
        client.qp.post(Wr::send(outbox.slice(..)).to(to_server))?;
        while inbox.read_u64(0)? == 0 {}
        client.qp.modify(&to(QpState::RESET))?;
        if returns {
            client.qp.prepare()?;
            client.qp.post(empty_send(0).to(to_server))?;
        }
        let aborted = server.cq.wait()?;
        assert_eq!((aborted.wr_id(), aborted.status()), (1, Status::REM_ABORT_ERR));
        assert_eq!(net.now().as_secs(), if returns { 0 } else { 10 });
        let next = server.cq.wait_timeout(Duration::from_secs(60))?;
        assert_eq!(
            next.map(|next| (next.wr_id(), next.status())),
            returns.then_some((2, Status::SUCCESS))
        );
    }
    Ok(())
}

#[test]
fn two_initiators_of_one_port_are_served_side_by_side() -> Result<()> {
    const LEN: usize = 1 << 20;
    let net = net(3);
    let (first, server, srq, _) = dc_pair(&net, QpConfig::new(QpType::DCI))?;
    let second = net.peer(0, &QpConfig::new(QpType::DCI))?;
    second.qp.prepare()?;
    let mut kept = Vec::new();
    for client in [&first, &second] {
        let (ah, inbox) =
            (client.qp.ah_to(&server.qp.endpoint()?)?, server.region(LEN, Access::FULL)?);
        let outbox = client.region_from(&pattern(LEN, 1), Access::empty())?;
        srq.post_recv(Recv::new(inbox.slice(..)))?;
        client.qp.post(Wr::send(outbox.slice(..)).to(ah.to_dct(server.qp.qpn(), 7)))?;
        kept.push((inbox, outbox, ah));
    }
    (0..2).try_for_each(|_| server.cq.wait()?.success().map(drop))?;
    for (inbox, ..) in &kept {
        assert!(inbox.to_vec(..)? == pattern(LEN, 1));
    }
    Ok(())
}

#[test]
fn answers_to_a_connection_that_has_ended_count_for_nothing() -> Result<()> {
    let (client, server, _srq, ah) = dc_pair(&net(4), QpConfig::new(QpType::DCI))?;
    let (copy, source) = (
        client.region(1 << 20, Access::FULL)?,
        server.region_from(&pattern(1 << 20, 1), Access::FULL)?,
    );
    let read =
        |key: u64| Wr::read(copy.slice(..), source.remote()).to(ah.to_dct(server.qp.qpn(), key));
    client.qp.post(read(7))?;
    while copy.read_u64(0)? == 0 {}
    client.qp.modify(&to(QpState::RESET))?;
    client.qp.prepare()?;
    // The target ignores these, while it goes on answering the old read with the same PSNs.
    client.qp.post(empty_write(1).to(ah.to_dct(server.qp.qpn(), 8)))?;
    client.qp.post(read(8))?;
    let first = client.cq.wait()?;
    assert_eq!((first.wr_id(), first.status()), (1, Status::RETRY_EXC_ERR));
    Ok(())
}
