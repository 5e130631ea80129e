//! Regions of other kinds: zero-based, device memory, null and dma-buf; and parent domains.

use verbsim::{RegionConfig, RemoteAddr};

use crate::support::*;

const ON_DEVICE: Access = Access::FULL.union(Access::ZERO_BASED);

async fn run(client: &Peer, request: Wr<'_>) -> Result<Status> {
    client.qp.post(request.signaled())?;
    Ok(client.cq.next().await?.status())
}

#[verbsim::test(needs(rc, zero_based))]
async fn a_zero_based_region_is_addressed_by_offsets(net: Net) -> Result<()> {
    let (client, server) = net.rc_pair()?;
    let inbox = server.region(16, ON_DEVICE)?;
    let at = |addr: u64| RemoteAddr { addr, rkey: inbox.rkey() };
    assert_eq!(run(&client, Wr::write(Payload::Inline(b"ab"), at(14))).await?, Status::SUCCESS);
    assert_eq!((inbox.iova(), inbox.to_vec(13..)?), (0, b"\0ab".into()));
    assert_eq!(
        run(&client, Wr::write(Payload::Inline(b"ab"), at(15))).await?,
        Status::REM_ACCESS_ERR
    );
    Ok(())
}

#[verbsim::test(needs(rc, extended_mr))]
async fn an_extended_registration_takes_an_iova_and_the_usual_rules(net: Net) -> Result<()> {
    let (client, server) = net.rc_pair()?;
    let extended = |access: Access| {
        server.pd.create_region(RegionConfig::new(8, access).iova(0x7001).extended())
    };
    assert_eq!(errno(extended(Access::REMOTE_WRITE)), Errno::EINVAL);
    let inbox = extended(Access::FULL)?;
    let at = RemoteAddr { addr: 0x7003, rkey: inbox.rkey() };
    assert_eq!(run(&client, Wr::write(Payload::Inline(b"x"), at)).await?, Status::SUCCESS);
    assert_eq!(inbox.to_vec(..4)?, b"\0\0x\0");
    Ok(())
}

#[verbsim::test(needs(rc, atomics, device_memory))]
async fn device_memory_is_sent_from_written_to_and_counted_in(net: Net) -> Result<()> {
    let (client, server) = net.rc_pair()?;
    let (near, far) =
        (client.context.alloc_device_memory(64, 0)?, server.context.alloc_device_memory(128, 6)?);
    near.write(0, &pattern(64, 1))?;
    far.write(0, &[0; 128])?;
    let (outbox, inbox) = (
        client.pd.device_region(&near, 8, 32, ON_DEVICE)?,
        server.pd.device_region(&far, 64, 48, ON_DEVICE)?,
    );
    assert_eq!(
        run(&client, Wr::write(outbox.slice(4..), inbox.remote().offset(8))).await?,
        Status::SUCCESS
    );
    let add = Wr::fetch_add(outbox.slice(..8), inbox.remote(), 0x0102_0304_0506_0708);
    assert_eq!(run(&client, add).await?, Status::SUCCESS);

    let mut bytes = [0xff; 44];
    far.read(60, &mut bytes)?;
    let sum = 0x0102_0304_0506_0708_u64.to_ne_bytes();
    assert_eq!(bytes[..], [&[0; 4], &sum[..], &pattern(40, 1)[12..], &[0; 4]].concat());
    near.read(8, &mut bytes[..8])?;
    assert_eq!(bytes[..8], [0; 8], "the old value");
    let past = Wr::write(outbox.slice(..8), inbox.remote().offset(44));
    assert_eq!(run(&client, past).await?, Status::REM_ACCESS_ERR);
    Ok(())
}

#[verbsim::test(needs(device_memory), seeds = 1)]
fn device_memory_is_bounded_and_copied_in_words(net: Net) -> Result<()> {
    let context = net.host(0)?;
    let most = context.attr().limits.max_dm_size as usize;
    for len in [0, most + 1] {
        assert_eq!(errno(context.alloc_device_memory(len, 0)), Errno::EINVAL);
    }
    let memory = context.alloc_device_memory(100, 0)?;
    for (offset, len, expected) in [
        (100, 4, Errno::EFAULT),
        (u64::MAX, 4, Errno::EFAULT),
        (2, 4, Errno::EINVAL),
        (0, 3, Errno::EINVAL),
    ] {
        assert_eq!(errno(memory.write(offset, &vec![0; len])), expected);
        assert_eq!(errno(memory.read(offset, &mut vec![0; len])), expected);
    }
    let pd = context.alloc_pd()?;
    for (offset, len, access) in
        [(0, 100, Access::FULL), (4, 100, ON_DEVICE), (0, 4, ON_DEVICE | Access::MW_BIND)]
    {
        assert_eq!(errno(pd.device_region(&memory, offset, len, access)), Errno::EINVAL);
    }
    assert_eq!(
        errno(net.host(1)?.alloc_pd()?.device_region(&memory, 0, 4, ON_DEVICE)),
        Errno::EINVAL
    );
    Ok(())
}

#[verbsim::test(needs(rc, null_mr))]
async fn the_null_region_sends_zeros_and_swallows_what_lands_in_it(net: Net) -> Result<()> {
    let (client, server) = pair_with(&net, &rc(), small_mtu)?;
    let (zeros, void) = (client.pd.null_region()?, server.pd.null_region()?);
    let (note, inbox) =
        (client.region_from(b"kept", Access::empty())?, server.region_from(&[7; 8], Access::FULL)?);
    server.qp.post_recv(Recv::new([void.slice(..996), inbox.slice(..)]))?;
    assert_eq!(
        run(&client, Wr::send([zeros.slice(..1000), note.slice(..)])).await?,
        Status::SUCCESS
    );
    assert_eq!(succeeds(&server.cq, 0, WcOpcode::RECV).await?.byte_len, 1004);
    assert_eq!(inbox.to_vec(..)?, b"\0\0\0\0kept");
    assert_eq!(run(&client, Wr::read(zeros.slice(..8), inbox.remote())).await?, Status::SUCCESS);
    assert_eq!(
        run(&client, Wr::write(note.slice(..), void.remote())).await?,
        Status::REM_ACCESS_ERR
    );
    Ok(())
}

#[cfg(unix)]
mod dmabuf {
    use std::fs::File;
    use std::os::unix::fs::FileExt;

    use super::*;

    fn buffer(bytes: &[u8]) -> Result<File> {
        let file = tempfile::tempfile()?;
        Ok(file.write_all_at(bytes, 0).map(|()| file)?)
    }

    #[verbsim::test(needs(rc, dmabuf))]
    async fn traffic_reaches_the_buffer_behind_the_descriptor(net: Net) -> Result<()> {
        let (client, server) = net.rc_pair()?;
        let far = buffer(&[0; 9000])?;
        // This descriptor is closed at once.
        let outbox =
            client.pd.dmabuf_region(buffer(&pattern(9000, 1))?, (16, 5000), 16, Access::empty())?;
        let inbox = server.pd.dmabuf_region(&far, (4000, 5000), 0x10_0000 + 4000, Access::FULL)?;
        assert_eq!(
            run(&client, Wr::write(outbox.slice(..), inbox.remote())).await?,
            Status::SUCCESS
        );
        let mut bytes = [0xff; 5001];
        far.read_exact_at(&mut bytes, 3999)?;
        assert_eq!(bytes[..], [&[0], &pattern(5016, 1)[16..]].concat());

        far.set_len(0)?;
        let write = Wr::write(outbox.slice(..), inbox.remote());
        assert_eq!(run(&client, write).await?, Status::REM_ACCESS_ERR, "and no signal");
        Ok(())
    }

    #[verbsim::test(needs(dmabuf), seeds = 1)]
    #[allow(unsafe_code)]
    fn a_registration_must_fit_its_buffer(net: Net) -> Result<()> {
        let (pd, file) = (net.host(0)?.alloc_pd()?, buffer(&[0; 4096])?);
        for (range, iova) in [((0, 4097), 0), ((4096, 1), 0), ((0, 0), 0), ((8, 8), 0)] {
            assert_eq!(errno(pd.dmabuf_region(&file, range, iova, Access::empty())), Errno::EINVAL);
        }
        let bindable = errno(pd.dmabuf_region(&file, (0, 8), 0, Access::MW_BIND));
        assert_eq!(bindable, if is_efa(pd.context()) { Errno::EOPNOTSUPP } else { Errno::EINVAL });
        let closed = verbsim::raw::MrSource::DmaBuf { fd: -1, offset: 0 };
        for len in [0, 8] {
            let probe = verbsim::raw::MrInit::of(closed, len, Access::empty());
            // SAFETY: it names no memory.
            assert_eq!(errno(unsafe { pd.register_mr(&probe) }), Errno::EBADF);
        }
        Ok(())
    }
}

#[verbsim::test(needs(rc, parent_domains))]
async fn a_parent_domain_shares_its_keys_with_the_domain_that_it_wraps(net: Net) -> Result<()> {
    let context = net.host(1)?;
    let (inner, threads) = (context.alloc_pd()?, context.alloc_thread_domain()?);
    let (parent, sibling) = (inner.parent_domain(Some(&threads))?, inner.parent_domain(None)?);
    let regions = [inner.region(1, Access::FULL)?, parent.region(1, Access::FULL)?];
    for pd in [&inner, &parent, &sibling] {
        let (client, _served) = client_of(&net, 0, pd)?;
        for inbox in &regions {
            assert_eq!(
                run(&client, Wr::write(Payload::Inline(b"x"), inbox.remote())).await?,
                Status::SUCCESS
            );
        }
    }
    let (client, _served) =
        client_of(&net, 0, &context.alloc_pd()?.parent_domain(Some(&threads))?)?;
    let write = Wr::write(Payload::Inline(b"x"), regions[1].remote());
    assert_eq!(run(&client, write).await?, Status::REM_ACCESS_ERR);
    assert_eq!(errno(net.host(0)?.alloc_pd()?.parent_domain(Some(&threads))), Errno::EINVAL);
    Ok(())
}

#[verbsim::test(needs(parent_domains, device_memory, windows), seeds = 1)]
#[allow(unsafe_code)]
fn what_is_in_use_cannot_be_destroyed(net: Net) -> Result<()> {
    let context = net.host(0)?;
    let verbs = context.verbs();
    // SAFETY: each handle is this context's, and is destroyed once.
    unsafe {
        let (pd, td, dm) = (verbs.alloc_pd()?, verbs.alloc_td()?, verbs.alloc_dm(64, 0)?);
        let parent = verbs.alloc_parent_domain(pd, Some(td))?;
        assert_eq!([errno(verbs.dealloc_pd(pd)), errno(verbs.dealloc_td(td))], [Errno::EBUSY; 2]);
        verbs.dealloc_pd(parent)?;
        verbs.dealloc_td(td)?;

        let (window, _) = verbs.alloc_mw(pd, verbsim::WindowType::TYPE_1)?;
        assert_eq!(errno(verbs.dealloc_pd(pd)), Errno::EBUSY);
        verbs.dealloc_mw(window)?;

        let source = verbsim::raw::MrSource::Device { memory: dm, offset: 0 };
        let mr = verbs.reg_mr(pd, &verbsim::raw::MrInit::of(source, 64, ON_DEVICE))?.handle;
        assert_eq!(errno(verbs.free_dm(dm)), Errno::EBUSY);
        verbs.dereg_mr(mr)?;
        verbs.free_dm(dm)?;
        verbs.dealloc_pd(pd)
    }
}

#[verbsim::test(needs(rc))]
async fn every_bit_of_a_key_counts(net: Net) -> Result<()> {
    let bad_lkey = local_error(&net.host(0)?, Status::LOC_PROT_ERR);
    for (lkey_flaw, rkey_flaw, expected) in [(0x80, 0, bad_lkey), (0, 0x80, Status::REM_ACCESS_ERR)]
    {
        let (client, server) = net.rc_pair()?;
        let (outbox, inbox) = (client.region(8, Access::FULL)?, server.region(8, Access::FULL)?);
        let (mut from, mut to) = (outbox.slice(..), inbox.remote());
        from.lkey.0 ^= lkey_flaw;
        to.rkey.0 ^= rkey_flaw;
        assert_eq!(run(&client, Wr::write(from, to)).await?, expected);
    }
    Ok(())
}
