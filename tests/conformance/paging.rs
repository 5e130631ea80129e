//! The rules of on-demand paging: what faults, what fails, and what a prefetch says.

use verbsim::raw::MrInit;
use verbsim::{Advice, AdviseFlags, Mr, OdpOps, Pd, Rereg, Sge, WindowType};

use crate::support::*;

const PAGE: usize = 4096;
const PAGED: Access = Access::FULL.union(Access::ON_DEMAND);
const WAIT: AdviseFlags = AdviseFlags::FLUSH;

/// A region over a page that no process has mapped.
#[allow(unsafe_code)]
fn unmapped(pd: &Pd) -> Result<Mr> {
    // SAFETY: the lowest pages of the address space are never mapped.
    unsafe { pd.register_mr(&MrInit::new(std::ptr::without_provenance_mut(PAGE), PAGE, PAGED)) }
}

#[verbsim::test(needs(odp))]
async fn one_fault_brings_in_a_whole_request_and_only_lost_pages_fault_again(
    net: Net,
) -> Result<()> {
    let (client, server) = net.rc_pair()?;
    let len = 5 * PAGE;
    let (outbox, inbox) =
        (client.region_from(&pattern(len, 1), PAGED)?, server.region(len, PAGED)?);
    let write = async || {
        client.qp.post(Wr::write(outbox.slice(..), inbox.remote()).signaled())?;
        succeeds(&client.cq, 0, WcOpcode::RDMA_WRITE).await
    };
    write().await?;
    write().await?;
    assert_counts!(net, 0, page_faults: 1, faulted_pages: 5);
    assert_counts!(net, 1, page_faults: 1, faulted_pages: 5);

    inbox.discard(PAGE + 1..2 * PAGE + 1)?;
    assert_eq!(inbox.to_vec(PAGE..3 * PAGE)?, [0; 2 * PAGE], "whole pages are lost");
    assert_eq!(inbox.to_vec(..PAGE)?, pattern(PAGE, 1));
    write().await?;
    assert_eq!(inbox.to_vec(..)?, pattern(len, 1));
    assert_counts!(net, 0, page_faults: 1);
    assert_counts!(net, 1, page_faults: 2, faulted_pages: 7, invalidated_pages: 2);
    Ok(())
}

#[verbsim::test(needs(odp, odp_atomics))]
async fn answers_that_meet_a_fault_are_fetched_again_and_atomics_run_once(net: Net) -> Result<()> {
    let (client, server) = pair_with(&net, &rc(), |client, _| client.retry_cnt = 1)?;
    let (copy, source) =
        (client.region(8 * PAGE, PAGED)?, server.region_from(&pattern(3 * PAGE, 2), Access::FULL)?);
    let counter = server.region(8, Access::FULL)?;
    client.qp.post(Wr::read(copy.slice(..3 * PAGE), source.remote()))?;
    for page in 3..8 {
        let old = copy.slice(page * PAGE..page * PAGE + 8);
        client.qp.post(Wr::fetch_add(old, counter.remote(), 0x0102))?;
    }
    client.qp.post(empty_write(1))?;
    succeeds(&client.cq, 1, WcOpcode::RDMA_WRITE).await?;
    assert_eq!(copy.to_vec(..3 * PAGE)?, pattern(3 * PAGE, 2));
    for page in 3..8 {
        assert_eq!(copy.read_u64(page * PAGE)?, 0x0102 * (page as u64 - 3));
    }
    assert_eq!(counter.read_u64(0)?, 5 * 0x0102);
    assert_counts!(net, 0, page_faults: 6, faulted_pages: 8);
    Ok(())
}

#[verbsim::test(needs(odp))]
async fn a_message_that_starts_in_pinned_memory_can_fault_in_its_middle(net: Net) -> Result<()> {
    let (client, server) = pair_with(&net, &rc(), small_mtu)?;
    let outbox = client.region_from(&pattern(2000, 3), Access::empty())?;
    let (head, tail) = (server.region(700, Access::LOCAL_WRITE)?, server.region(3 * PAGE, PAGED)?);
    server.qp.post_recv(Recv::new([head.slice(..), tail.slice(..)]))?;
    client.qp.post(Wr::send(outbox.slice(..)))?;
    assert_eq!(succeeds(&server.cq, 0, WcOpcode::RECV).await?.byte_len, 2000);
    assert_eq!([head.to_vec(..)?, tail.to_vec(..1300)?].concat(), pattern(2000, 3));
    // All of the receive comes in, though the message ends in its first page.
    assert_counts!(net, 1, page_faults: 1, faulted_pages: 3);
    Ok(())
}

#[verbsim::test(needs(odp))]
async fn unmapped_memory_fails_the_request_that_meets_it(net: Net) -> Result<()> {
    for case in 0..5 {
        let (client, server) = net.rc_pair()?;
        let (here, there) = (client.region(8, Access::FULL)?, server.region(8, Access::FULL)?);
        let (hole_here, hole_there) = (unmapped(&client.pd)?, unmapped(&server.pd)?);
        server.qp.post_recv(Recv::new(hole_there.slice(..)).id(8))?;
        let unsent = local_error(&client.context, Status::LOC_PROT_ERR);
        let (request, status) = match case {
            0 => (Wr::write(hole_here.slice(..8), there.remote()), unsent),
            1 => (Wr::read(hole_here.slice(..8), there.remote()), Status::LOC_PROT_ERR),
            2 => (Wr::write(here.slice(..), hole_there.remote()), Status::REM_ACCESS_ERR),
            3 => (Wr::read(here.slice(..), hole_there.remote()), Status::REM_ACCESS_ERR),
            _ => (Wr::send(here.slice(..)), Status::REM_OP_ERR),
        };
        client.qp.post(request)?;
        fails(&client.cq, 0, status).await?;
        if status == Status::REM_OP_ERR {
            fails(&server.cq, 8, bad_receive_key(&server.context)).await?;
        }
    }
    Ok(())
}

#[verbsim::test(needs(odp))]
#[allow(unsafe_code)]
async fn a_page_that_the_device_has_used_can_be_taken_from_under_it(net: Net) -> Result<()> {
    let (client, server) = net.rc_pair()?;
    let mut mapping = memmap2::MmapMut::map_anon(PAGE)?;
    // SAFETY: the mapping outlives the keys, and is looked at only between requests.
    let inbox = unsafe { server.pd.register_mr(&MrInit::new(mapping.as_mut_ptr(), PAGE, PAGED)) }?;
    client.qp.post(Wr::write(Payload::Inline(b"first"), inbox.remote()).signaled())?;
    succeeds(&client.cq, 0, WcOpcode::RDMA_WRITE).await?;
    let mapping = mapping.make_read_only()?;
    client.qp.post(Wr::write(Payload::Inline(b"later"), inbox.remote()))?;
    fails(&client.cq, 0, Status::REM_ACCESS_ERR).await?;
    drop(inbox);
    assert_eq!(&mapping[..5], b"first");
    Ok(())
}

#[verbsim::test(needs(odp, uc))]
async fn a_transport_pages_only_for_what_it_advertises(net: Net) -> Result<()> {
    let (client, server) = net.uc_pair()?;
    let (outbox, inbox) = (client.region(8, PAGED)?, server.region(8, Access::FULL)?);
    client.qp.post(Wr::write(outbox.slice(..), inbox.remote()).signaled())?;
    let can = client.context.attr().odp.uc.contains(OdpOps::WRITE);
    let expected =
        if can { Status::SUCCESS } else { local_error(&client.context, Status::LOC_PROT_ERR) };
    assert_eq!(client.cq.next().await?.status(), expected);
    Ok(())
}

#[verbsim::test(needs(odp))]
async fn a_prefetch_for_writing_spares_the_responder_its_fault(net: Net) -> Result<()> {
    for (advice, faults) in
        [(Advice::PREFETCH_WRITE, 0), (Advice::PREFETCH, 1), (Advice::PREFETCH_NO_FAULT, 2)]
    {
        let (client, server) = net.rc_pair()?;
        let inbox = server.region(2 * PAGE, PAGED)?;
        server.pd.advise(advice, WAIT, &[inbox.slice(..1), inbox.slice(PAGE..)])?;
        client
            .qp
            .post(Wr::write(Payload::Inline(b"ab"), inbox.remote().offset(4095)).signaled())?;
        succeeds(&client.cq, 0, WcOpcode::RDMA_WRITE).await?;
        assert_eq!(inbox.to_vec(4095..4097)?, b"ab");
        assert_counts!(net, 1, page_faults: faults);
    }
    // The CPU had none of the pages, so the prefetch that may not fault brought none.
    assert_counts!(net, 1, prefetched_pages: 4);
    Ok(())
}

#[verbsim::test(needs(odp))]
fn a_prefetch_reports_its_keys_always_and_its_pages_if_it_waits(net: Net) -> Result<()> {
    let pd = net.host(0)?.alloc_pd()?;
    let (paged, hole) = (pd.region(PAGE, PAGED)?, unmapped(&pd)?);
    let (pinned, read_only) = (pd.region(8, Access::FULL)?, pd.region(8, Access::ON_DEMAND)?);
    let elsewhere = pd.context().alloc_pd()?.region(8, PAGED)?;
    let advise = |sge: Sge, flags: AdviseFlags| {
        pd.advise(Advice::PREFETCH_WRITE, flags, &[sge]).err().map(|error| error.errno())
    };
    for (sge, errno) in [
        (bad_lkey(paged.slice(..)), Errno::ENOENT),
        (pinned.slice(..), Errno::ENOENT),
        (elsewhere.slice(..), Errno::EPERM),
        (read_only.slice(..), Errno::EPERM),
    ] {
        assert_eq!([advise(sge, WAIT), advise(sge, AdviseFlags::empty())], [Some(errno); 2]);
    }
    for sge in [paged.slice(..=PAGE), hole.slice(..)] {
        assert_eq!(
            [advise(sge, WAIT), advise(sge, AdviseFlags::empty())],
            [Some(Errno::EFAULT), None]
        );
    }
    assert_eq!(advise(paged.slice(..), AdviseFlags::from_bits_retain(2)), Some(Errno::EINVAL));
    assert_eq!(errno(pd.advise(Advice(9), WAIT, &[paged.slice(..)])), Errno::EOPNOTSUPP);
    pd.advise(Advice::PREFETCH, WAIT, &[read_only.slice(..)])
}

#[verbsim::test(needs(odp_implicit))]
#[allow(unsafe_code)]
fn an_implicit_region_starts_at_zero_and_has_small_pages(net: Net) -> Result<()> {
    let pd = net.host(0)?.alloc_pd()?;
    let elsewhere = MrInit::new(std::ptr::without_provenance_mut(PAGE), usize::MAX, PAGED);
    // SAFETY: no request uses the keys.
    unsafe {
        assert_eq!(errno(pd.register_mr(&elsewhere)), Errno::EINVAL);
        assert_eq!(errno(pd.implicit_region(Access::HUGETLB)), Errno::EINVAL);
        assert_eq!(pd.implicit_region(Access::FULL)?.iova(), 0);
    }
    Ok(())
}

#[verbsim::test(needs(odp, windows))]
async fn a_window_faults_its_regions_pages_in(net: Net) -> Result<()> {
    let (client, server) = net.rc_pair()?;
    let inbox =
        server.region(2 * PAGE, Access::LOCAL_WRITE | Access::MW_BIND | Access::ON_DEMAND)?;
    let window = server.pd.alloc_window(WindowType::TYPE_2)?;
    let bind = window.bind(&inbox, PAGE.., Access::REMOTE_WRITE);
    server.qp.post(Wr::bind(bind).signaled())?;
    succeeds(&server.cq, 0, WcOpcode::BIND_MW).await?;
    client.qp.post(Wr::write(Payload::Inline(b"x"), bind.remote()).signaled())?;
    succeeds(&client.cq, 0, WcOpcode::RDMA_WRITE).await?;
    assert_eq!(inbox.to_vec(PAGE..=PAGE)?, b"x");
    assert_counts!(net, 1, page_faults: 1, faulted_pages: 1);
    Ok(())
}

#[verbsim::test(needs(odp, rereg))]
async fn a_region_can_be_registered_again_as_paged_or_pinned(net: Net) -> Result<()> {
    let (client, server) = net.rc_pair()?;
    let mut inbox = server.region(8, Access::FULL)?;
    for (access, faults) in [(PAGED, 1), (Access::FULL, 1)] {
        inbox.reregister(Rereg::new().access(access))?;
        client.qp.post(Wr::write(Payload::Inline(&[faults as u8]), inbox.remote()).signaled())?;
        succeeds(&client.cq, 0, WcOpcode::RDMA_WRITE).await?;
        assert_counts!(net, 1, page_faults: faults);
        assert_eq!(errno(inbox.discard(..)), Errno::EINVAL, "it was allocated to be pinned");
    }
    Ok(())
}
