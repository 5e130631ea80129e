//! What a page fault costs in virtual time, and who pays.

use std::time::Duration;

use verbsim::sim::{Fabric, Profile};
use verbsim::{Advice, AdviseFlags};

use crate::net;
use crate::support::*;

const PAGED: Access = Access::FULL.union(Access::ON_DEMAND);
const FAULT: Duration = Duration::from_micros(200);
/// More than a request takes that meets no fault.
const SLACK: Duration = Duration::from_micros(20);

fn time_of(net: &Net, client: &Peer, request: Wr<'_>) -> Result<Duration> {
    let start = net.now();
    client.qp.post(request.signaled())?;
    client.cq.wait()?.success().map(|_| net.now() - start)
}

#[track_caller]
fn assert_takes(time: Duration, least: Duration) {
    assert!((least..least + SLACK).contains(&time), "{time:?}, not {least:?}");
}

#[test]
fn a_requesters_fault_costs_the_profiles_time_once() -> Result<()> {
    for fault_time in [FAULT, Duration::from_millis(50)] {
        let mut profile = Profile::roce();
        profile.page_fault_time = fault_time;
        let net = Net::simulated(&Fabric::new(1), profile)?;
        let (client, server) = net.rc_pair()?;
        let (local, remote) = (client.region(8, PAGED)?, server.region(8, Access::FULL)?);
        for request in [
            Wr::write(local.slice(..), remote.remote()),
            Wr::read(local.slice(..), remote.remote()),
        ] {
            assert_takes(time_of(&net, &client, request.clone())?, fault_time);
            assert_takes(time_of(&net, &client, request)?, Duration::ZERO);
            local.discard(..)?;
        }
        assert_counts!(net, 1, rnr_naks: 0);
    }
    Ok(())
}

#[test]
fn a_responders_fault_stalls_the_sender_for_whole_rnr_waits() -> Result<()> {
    // 640 µs outlasts the fault, and 120 µs needs a second round.
    for (code, wait, naks) in [(12, 640, 1), (7, 240, 2)] {
        let net = net(2);
        let (client, server) = pair_with(&net, &rc(), |_, server| server.min_rnr_timer = code)?;
        let inbox = server.region(8, PAGED)?;
        let write = Wr::write(Payload::Inline(b"x"), inbox.remote());
        assert_takes(time_of(&net, &client, write)?, Duration::from_micros(wait));
        assert_counts!(net, 1, rnr_naks: naks, page_faults: 1);
    }
    Ok(())
}

#[test]
fn a_sender_with_no_rnr_retries_fails_on_its_peers_fault_and_is_told_why() -> Result<()> {
    let (client, server) = pair_with(&net(3), &rc(), |client, _| client.rnr_retry = 0)?;
    let inbox = server.region(8, PAGED)?;
    client.qp.post(Wr::write(Payload::Inline(b"x"), inbox.remote()))?;
    let failed = client.cq.wait()?;
    assert_eq!(failed.status(), Status::RNR_RETRY_EXC_ERR);
    assert!(failed.to_string().contains("was still faulting pages in after 1 attempt"), "{failed}");
    Ok(())
}

#[test]
fn a_prefetch_that_waits_pays_up_front_and_one_that_does_not_overlaps() -> Result<()> {
    for (flags, in_call) in [(AdviseFlags::FLUSH, FAULT), (AdviseFlags::empty(), Duration::ZERO)] {
        let net = net(4);
        let (client, server) = net.rc_pair()?;
        let (outbox, inbox) = (client.region(8, PAGED)?, server.region(8, Access::FULL)?);
        let start = net.now();
        client.pd.advise(Advice::PREFETCH, flags, &[outbox.slice(..)])?;
        assert_eq!(net.now() - start, in_call);
        assert_takes(
            time_of(&net, &client, Wr::write(outbox.slice(..), inbox.remote()))?,
            FAULT - in_call,
        );
        assert_counts!(net, 0, page_faults: 0, prefetched_pages: 1);
    }
    Ok(())
}

#[test]
fn a_page_mapped_for_reading_faults_for_a_write_though_the_cpu_has_written_it() -> Result<()> {
    let net = net(4);
    let (client, server) = net.rc_pair()?;
    let (local, remote) = (client.region(8, PAGED)?, server.region(8, Access::FULL)?);
    client.pd.advise(Advice::PREFETCH, AdviseFlags::FLUSH, &[local.slice(..)])?;
    local.write(0, b"x")?;
    assert_takes(time_of(&net, &client, Wr::read(local.slice(..), remote.remote()))?, FAULT);
    Ok(())
}

#[test]
fn a_flush_does_not_wait_for_a_fault() -> Result<()> {
    let mut profile = Profile::roce();
    profile.page_fault_time = Duration::from_secs(1000);
    let (client, _server) = Net::simulated(&Fabric::new(1), profile)?.rc_pair()?;
    let outbox = client.region(8, PAGED)?;
    client.qp.post(Wr::send(outbox.slice(..)))?;
    assert!(client.cq.wait_timeout(QUIET)?.is_none());
    client.qp.modify(&to(QpState::ERR))?;
    assert_eq!(client.cq.wait_timeout(SLACK)?.unwrap().status(), Status::WR_FLUSH_ERR);
    Ok(())
}

#[test]
fn a_shared_receive_has_a_capability_of_its_own() -> Result<()> {
    let mut profile = Profile::roce();
    profile.odp.rc -= verbsim::OdpOps::SRQ_RECV;
    let (client, mut server) = {
        let net = Net::simulated(&Fabric::new(1), profile)?;
        (net.peer(0, &rc())?, net.peer(1, &rc())?)
    };
    let (srq, inbox) = (server.pd.create_srq(1, 1)?, server.region(8, PAGED)?);
    server.qp = server.pd.create_qp(&rc().cq(&server.cq).srq(&srq))?;
    verbsim::Qp::connect_pair(&client.qp, &server.qp)?;
    srq.post_recv(Recv::new(inbox.slice(..)))?;
    client.qp.post(Wr::send(Payload::Inline(b"x")))?;
    assert_eq!(server.cq.wait()?.status(), Status::LOC_PROT_ERR);
    Ok(())
}

#[test]
fn an_unreliable_message_that_meets_a_fault_is_lost_and_its_receive_is_not() -> Result<()> {
    let mut profile = Profile::roce();
    (profile.odp.ud, profile.odp.uc) = (verbsim::OdpOps::RECV, verbsim::OdpOps::RECV);
    for transport in [QpType::UD, QpType::UC] {
        let net = Net::simulated(&Fabric::new(1), profile.clone())?;
        let (client, server) = net.pair(&QpConfig::new(transport))?;
        let (inbox, remote) = (server.region(41, PAGED)?, server.qp.endpoint()?);
        let ah = client.qp.ah_to(&remote)?;
        server.qp.post_recv(Recv::new(inbox.slice(..)))?;
        for expected in [None, Some(Status::SUCCESS)] {
            client.qp.post(Wr::send(Payload::Inline(b"x")).to(ah.to(remote.qpn, remote.qkey)))?;
            assert_eq!(server.cq.wait_timeout(QUIET)?.map(|done| done.status()), expected);
        }
        assert_counts!(net, 1, page_faults: 1);
    }
    Ok(())
}

#[test]
fn pages_that_are_lost_in_the_middle_of_a_transfer_fault_again() -> Result<()> {
    const LEN: usize = 1 << 20;
    for is_read in [false, true] {
        let net = net(5);
        let (client, server) = net.rc_pair()?;
        let (near, far) = (client.region(LEN, PAGED)?, server.region(LEN, PAGED)?);
        let (source, sink) = if is_read { (&far, &near) } else { (&near, &far) };
        source.write(0, &pattern(LEN, 1))?;
        let mut request = Wr::write(near.slice(..), far.remote()).signaled();
        request.opcode = if is_read { verbsim::Opcode::RDMA_READ } else { request.opcode };
        client.qp.post(request)?;
        while sink.read_u64(8)? == 0 {}
        source.discard(LEN - 1..)?;
        sink.discard(LEN - 8192..LEN - 4096)?;
        client.cq.wait()?.success()?;
        assert_eq!(sink.to_vec(..)?, [pattern(LEN - 4096, 1), vec![0; 4096]].concat());
        for host in [0, 1] {
            assert_counts!(net, host, page_faults: 2, faulted_pages: 257);
        }
    }
    Ok(())
}

#[test]
#[cfg(target_os = "linux")]
fn a_vast_region_costs_only_the_pages_that_are_touched() -> Result<()> {
    const LEN: usize = 64 << 30;
    let net = net(6);
    let (client, server) = net.rc_pair()?;
    let inbox = server.pd.region(LEN, PAGED)?;
    time_of(
        &net,
        &client,
        Wr::write(Payload::Inline(b"x"), inbox.remote().offset(LEN as u64 - 1)),
    )?;
    assert_eq!(inbox.to_vec(LEN - 1..)?, b"x");
    inbox.discard(..)?;
    assert_counts!(net, 1, faulted_pages: 1, invalidated_pages: 1);
    Ok(())
}

#[test]
fn a_failure_names_the_capability_that_is_missing() -> Result<()> {
    let (client, server) = net(7).ud_pair()?;
    let (remote, inbox) = (server.qp.endpoint()?, server.region(64, PAGED)?);
    let ah = client.qp.ah_to(&remote)?;
    server.qp.post_recv(Recv::new(inbox.slice(..)))?;
    client.qp.post(empty_send(0).to(ah.to(remote.qpn, remote.qkey)))?;
    let failed = server.cq.wait()?;
    assert_eq!(failed.status(), Status::LOC_PROT_ERR);
    assert!(failed.to_string().ends_with("which this device cannot do for RECV on UD"), "{failed}");
    Ok(())
}
