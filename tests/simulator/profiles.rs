//! Limits, what is not modelled, and the choices that each profile makes where NICs differ.

use verbsim::sim::{Fabric, Profile};
use verbsim::{
    Arm, AtomicCap, CqConfig, DeviceCaps, Gid, GidType, Lid, Limits, MigState, Need, Opcode, Qp,
    QpFlags, SendOps, SrqChange, WindowType,
};

use crate::support::*;

fn net(profile: Profile) -> Net {
    Net::simulated(&Fabric::new(0), profile).unwrap()
}

/// What the default profile and mlx5 give.
fn both<T>(run: impl Fn(&Net) -> Result<T>) -> [T; 2] {
    [Profile::roce(), Profile::mlx5_roce()].map(|profile| run(&net(profile)).unwrap())
}

#[test]
fn mlx5_says_enomem_for_a_misshapen_send() {
    let refusals = both(|net| {
        let long = Wr::send(Payload::Inline(&[0; 33]));
        Ok([
            errno(net.peer(0, &rc())?.qp.post(empty_send(0))),
            errno(net.rc_pair()?.0.qp.post(long)),
        ])
    });
    assert_eq!(refusals, [[Errno::EINVAL; 2], [Errno::ENOMEM; 2]]);
}

#[test]
fn mlx5_announces_what_came_before_the_arming_once() {
    let events = both(|net| {
        let channel = net.host(1)?.create_channel()?;
        let cq = net.host(1)?.create_cq(CqConfig::new(16).channel(&channel))?;
        let (client, server) = (net.peer(0, &rc())?, net.peer(1, &rc().recv_cq(&cq))?);
        Qp::connect_pair(&client.qp, &server.qp)?;
        let deliver = |request: Wr| {
            server.qp.post_recv(empty_recv(0))?;
            client.qp.post(request)?;
            client.cq.wait()?.success()
        };
        let fires = |arm| cq.arm(arm).and_then(|()| channel.try_next()).map(|tag| tag.is_some());
        deliver(empty_send(0).solicited())?;
        deliver(empty_send(0))?;
        cq.wait()?;
        // Only the entry that was not solicited is left.
        Ok([fires(Arm::Solicited)?, fires(Arm::Any)?, fires(Arm::Any)?])
    });
    assert_eq!(events, [[false; 3], [false, true, false]]);
}

#[test]
fn mlx5_rounds_queues_up() {
    let sizes = both(|net| {
        let peer = net.peer(0, &rc().depth(5, 100))?;
        let (caps, srq) = (peer.qp.caps(), peer.pd.create_srq(8, 1)?);
        Ok([
            caps.max_send_wr,
            caps.max_recv_wr,
            peer.context.create_cq(100)?.capacity()?,
            srq.query()?.max_wr,
        ])
    });
    assert_eq!(sizes, [[5, 100, 100, 8], [8, 128, 127, 15]]);
}

#[test]
fn mlx5_has_no_sqd_and_no_srq_resize() {
    let has = both(|net| {
        let resized =
            net.host(0)?.alloc_pd()?.create_srq(1, 1)?.modify(SrqChange::new().with_max_wr(9));
        Ok([
            Need::Sqd.is_met(&net.host(0)?)?,
            Need::SrqResize.is_met(&net.host(0)?)?,
            resized.is_ok(),
        ])
    });
    assert_eq!(has, [[true; 3], [false; 3]]);
}

#[test]
fn mlx5_takes_any_atomic_buffer_for_eight_bytes() {
    let statuses = both(|net| {
        let (client, server) = net.rc_pair()?;
        let (old, target) =
            (client.region(8, Access::LOCAL_WRITE)?, server.region(8, Access::FULL)?);
        client.qp.post(Wr::fetch_add(old.slice(..4), target.remote(), 1).signaled())?;
        Ok(client.cq.wait()?.status())
    });
    assert_eq!(statuses, [Status::LOC_LEN_ERR, Status::SUCCESS]);
}

#[test]
fn mlx5_needs_an_ah_only_at_post() {
    let statuses = both(|net| {
        let (client, server) = net.ud_pair()?;
        let remote = server.qp.endpoint()?;
        let (ah, outbox) = (client.qp.ah_to(&remote)?, client.region(1024, Access::empty())?);
        // The queue ahead of the last datagram outlasts the destroy.
        let ahead = vec![Wr::send(outbox.slice(..)).to(ah.to(remote.qpn, 0)); 63];
        client.qp.post_list(&ahead)?;
        client.qp.post(empty_send(0).to(ah.to(remote.qpn, 0)))?;
        drop(ahead);
        drop(ah);
        Ok(client.cq.wait()?.status())
    });
    assert_eq!(statuses, [Status::LOC_QP_OP_ERR, Status::SUCCESS]);
}

#[test]
fn mlx5_fails_the_receive_that_a_datagram_does_not_fit() {
    let outcomes = both(|net| {
        let (client, server) = net.ud_pair()?;
        let remote = server.qp.endpoint()?;
        let ah = client.qp.ah_to(&remote)?;
        server.qp.post_recv(empty_recv(0))?;
        client.qp.post(empty_send(0).to(ah.to(remote.qpn, remote.qkey)))?;
        Ok((server.cq.wait_timeout(QUIET)?.map(|failed| failed.status()), server.qp.state()?))
    });
    assert_eq!(outcomes, [(None, QpState::RTS), (Some(Status::LOC_LEN_ERR), QpState::ERR)]);
}

#[test]
fn a_tightened_count_gives_enomem_until_one_is_freed() -> Result<()> {
    fn check<T: std::fmt::Debug>(create: impl Fn() -> Result<T>) -> Result<()> {
        let (first, _second) = (create()?, create()?);
        assert_eq!(errno(create()), Errno::ENOMEM);
        drop(first);
        create().map(drop)
    }
    let mut profile = Profile::roce();
    let limits = &mut profile.limits;
    (limits.max_pd, limits.max_cq, limits.max_qp, limits.max_mr, limits.max_srq, limits.max_ah) =
        (3, 3, 3, 2, 2, 2);
    limits.max_mw = 2;
    let peer = net(profile).peer(0, &rc())?;
    check(|| peer.context.alloc_pd())?;
    check(|| peer.context.create_cq(1))?;
    check(|| peer.pd.create_qp(&rc().cq(&peer.cq)))?;
    check(|| peer.region(1, Access::empty()))?;
    check(|| peer.pd.create_srq(1, 1))?;
    check(|| peer.pd.alloc_window(WindowType::TYPE_2))?;
    check(|| peer.qp.ah_to(&peer.qp.endpoint()?))
}

#[test]
fn a_tightened_size_holds() -> Result<()> {
    let mut profile = Profile::roce();
    (profile.max_msg_sz, profile.limits.max_mr_size, profile.limits.max_sge_rd) = (100, 200, 1);
    (profile.limits.max_qp_rd_atom, profile.atomic_cap) = (3, AtomicCap::NONE);
    let (client, _server) = net(profile).rc_pair()?;
    assert_eq!(errno(client.region(201, Access::empty())), Errno::EINVAL);
    assert_eq!(client.qp.query()?.max_rd_atomic, 2);
    assert_eq!(
        errno(client.pd.create_qp(&rc().cq(&client.cq).send_ops(SendOps::ATOMICS))),
        Errno::EOPNOTSUPP
    );
    let buffer = client.region(200, Access::LOCAL_WRITE)?;
    assert_eq!(
        errno(client.qp.post(Wr::read([buffer.slice(..1); 2], Default::default()))),
        Errno::EINVAL
    );
    client.qp.post(Wr::send(buffer.slice(..101)))?;
    assert_eq!(client.cq.wait()?.status(), Status::LOC_LEN_ERR);
    Ok(())
}

#[test]
fn a_limit_that_the_protocol_cannot_hold_is_refused() {
    let mut profile = Profile::roce();
    profile.limits.max_qp_rd_atom = 256;
    let error = Fabric::new(0).add_host("a").add_device(profile).err().unwrap();
    assert_eq!(
        error.to_string(),
        "add_device: the profile's max_qp_rd_atom is 256; it can be at most 128"
    );
    let mut profile = Profile::efa();
    profile.max_msg_sz = 0;
    let error = Fabric::new(0).add_host("a").add_device(profile).err().unwrap();
    assert!(error.to_string().ends_with("max_msg_sz is 0; it must be at least 1"), "{error}");
}

#[test]
fn what_is_not_modelled_says_so_and_is_not_advertised() -> Result<()> {
    let (client, _server) = net(Profile::ib()).rc_pair()?;
    for refused in [
        errno(client.pd.create_qp(&QpConfig::new(QpType(7)).cq(&client.cq))),
        errno(client.pd.create_qp(&rc().cq(&client.cq).flags(QpFlags::from_bits_retain(1 << 10)))),
        errno(
            client.pd.create_qp(&rc().cq(&client.cq).send_ops(SendOps::from_bits_retain(1 << 13))),
        ),
        errno(client.qp.modify(&QpAttr::new().with_path_mig_state(MigState::REARM))),
    ] {
        assert_eq!(refused, Errno::EOPNOTSUPP);
    }
    let caps = client.context.attr().caps;
    assert!(
        DeviceCaps::all().contains(caps)
            && !caps.intersects(DeviceCaps::AUTO_PATH_MIG | DeviceCaps::RESIZE_MAX_WR)
    );
    Ok(())
}

#[test]
fn a_controlled_qkey_needs_privilege() -> Result<()> {
    let prepare = |privileged| {
        let net =
            Net::simulated(&Fabric::builder().privileged(privileged).build()?, Profile::roce())?;
        net.peer(0, &QpConfig::new(QpType::UD).qkey(0x8000_0001))?.qp.prepare()
    };
    assert_eq!(errno(prepare(false)), Errno::EPERM);
    prepare(true)
}

#[test]
fn uc_cannot_use_an_srq_and_a_read_cannot_be_inline() -> Result<()> {
    let (client, _server) = net(Profile::roce()).rc_pair()?;
    let uc = QpConfig::new(QpType::UC).cq(&client.cq).srq(&client.pd.create_srq(1, 1)?);
    assert_eq!(errno(client.pd.create_qp(&uc)), Errno::EINVAL);
    client.qp.post(Wr::new(Opcode::RDMA_READ, Payload::Inline(b"x")))?;
    assert_eq!(client.cq.wait()?.status(), Status::LOC_QP_OP_ERR);
    Ok(())
}

#[test]
#[allow(unsafe_code)]
fn closing_a_context_frees_what_was_leaked_on_it() -> Result<()> {
    let mut profile = Profile::roce();
    (profile.limits.max_pd, profile.limits.max_mr) = (1, 1);
    let (device, mut memory) = (Fabric::new(0).add_host("a").add_device(profile)?, 0_u8);
    for _ in 0..2 {
        let verbs = verbsim::Device::open(&device)?;
        let init = verbsim::raw::MrInit::new(&raw mut memory, 1, Access::FULL);
        // SAFETY: the PD is live, and `memory` outlives the context.
        unsafe { verbs.reg_mr(verbs.alloc_pd()?, &init) }?;
    }
    Ok(())
}

#[test]
fn each_profile_has_its_devices_ids() -> Result<()> {
    for (name, ids) in [
        ("roce", (0x02c9, 0x101d)),
        ("mlx5-roce", (0x02c9, 0x101d)),
        ("mlx5-ib", (0x02c9, 0x101b)),
        ("efa", (0x1d0f, 0xefa1)),
        ("rxe", (0xff_ffff, 0)),
    ] {
        let context = net(Profile::named(name)?).host(0)?;
        assert_eq!((context.attr().vendor_id, context.attr().vendor_part_id), ids);
    }
    Ok(())
}

#[test]
fn rxe_and_efa_round_queues_in_their_own_ways() -> Result<()> {
    for (profile, expected) in
        [(Profile::rxe(), [31, 7, 31, 4, 64]), (Profile::efa(), [16, 8, 16, 1, 32])]
    {
        let inline = profile.max_inline_data.min(64);
        let peer = net(profile)
            .peer(0, &QpConfig::new(QpType::UD).depth(16, 5).sges(1, 1).inline(inline))?;
        let (caps, cq) = (peer.qp.caps(), peer.context.create_cq(16)?.capacity()?);
        assert_eq!(
            [caps.max_send_wr, caps.max_recv_wr, cq, caps.max_send_sge, caps.max_inline_data],
            expected
        );
    }
    Ok(())
}

#[test]
fn rxe_has_only_v2_gids_and_no_responder_events() -> Result<()> {
    let (client, server) = net(Profile::rxe()).rc_pair()?;
    let gids = client.context.query_gids(1)?;
    assert!(
        gids.iter()
            .map(|entry| (entry.index, entry.gid_type))
            .eq([0, 1].map(|index| (index, GidType::ROCE_V2)))
    );
    client.qp.post(Wr::write(Payload::Inline(b"x"), Default::default()))?;
    assert_eq!(
        (client.cq.wait()?.status(), server.qp.state()?),
        (Status::REM_ACCESS_ERR, QpState::ERR)
    );
    assert!(server.context.try_next_event()?.is_none());
    Ok(())
}

#[test]
fn efa_refuses_what_it_lacks_as_unsupported() -> Result<()> {
    let peer = net(Profile::efa()).peer(0, &QpConfig::new(QpType::UD))?;
    let on_other_pkey = peer.qp.connection_attr(&peer.qp.endpoint()?)?.with_pkey_index(1);
    for refused in [
        errno(peer.pd.create_qp(&rc().cq(&peer.cq))),
        errno(peer.pd.create_srq(1, 1)),
        errno(peer.region(8, Access::FULL)),
        errno(peer.cq.arm(Arm::Solicited)),
        errno(peer.qp.advance_to(QpState::INIT, &on_other_pkey)),
    ] {
        assert_eq!(refused, Errno::EOPNOTSUPP);
    }
    Ok(())
}

#[test]
fn only_mlx5_takes_a_batch_operation_that_was_not_declared() {
    let outcomes = both(|net| {
        let (client, _server) = net.pair(&rc().send_ops(SendOps::SEND))?;
        let mut batch = client.qp.batch();
        batch.push(empty_write(0));
        Ok(batch.commit().err().map(|error| error.errno()))
    });
    assert_eq!(outcomes, [Some(Errno::EOPNOTSUPP), None]);
}

#[test]
fn a_limit_of_nothing_takes_its_feature_away() -> Result<()> {
    type Cut = fn(&mut Limits);
    let cuts: [(Cut, &[Need]); 6] = [
        (|limits| limits.max_mw = 0, &[Need::Windows]),
        (|limits| limits.max_dm_size = 0, &[Need::DeviceMemory]),
        (|limits| limits.max_srq = 0, &[Need::Xrc, Need::Dc, Need::Srq]),
        (|limits| limits.max_dc_rd_atom = 0, &[Need::Dc]),
        (|limits| limits.max_dc_log_errored = 0, &[Need::DcStreams]),
        (|limits| limits.max_mcast_grp = 0, &[Need::Multicast]),
    ];
    for (cut, needs) in cuts {
        let mut profile = Profile::roce();
        cut(&mut profile.limits);
        let context = net(profile).host(0)?;
        needs.iter().for_each(|need| assert!(!need.is_met(&context).unwrap(), "{need}"));
    }
    let mut profile = Profile::roce();
    (profile.limits.max_mw, profile.odp) = (0, Default::default());
    let peer = net(profile).peer(0, &rc())?;
    for refused in [
        errno(peer.pd.alloc_window(WindowType::TYPE_1)),
        errno(peer.region(8, Access::MW_BIND)),
        errno(peer.region(8, Access::ON_DEMAND)),
        errno(peer.pd.create_qp(&rc().cq(&peer.cq).send_ops(SendOps::BIND_MW))),
    ] {
        assert_eq!(refused, Errno::EOPNOTSUPP);
    }
    Ok(())
}

#[test]
fn tightened_multicast_limits_hold_and_a_dropped_qp_frees_its_share() -> Result<()> {
    let mut profile = Profile::roce();
    let limits = &mut profile.limits;
    (limits.max_mcast_grp, limits.max_mcast_qp_attach, limits.max_total_mcast_qp_attach) =
        (2, 2, 3);
    let net = net(profile);
    let mut qps: Vec<Peer> =
        (0..3).map(|_| net.peer(0, &QpConfig::new(QpType::UD))).collect::<Result<_>>()?;
    let attach = |peer: &Peer, group: u8| {
        peer.qp
            .attach_multicast(Gid::from(std::net::IpAddr::from([239, 0, 0, group])), Lid(0))
            .is_ok()
    };
    let attempts =
        [(0, 1), (1, 1), (2, 1), (0, 2), (1, 2)].map(|(qp, group)| attach(&qps[qp], group));
    assert_eq!(attempts, [true, true, false, true, false]);
    qps.remove(1);
    assert_eq!([attach(&qps[1], 3), attach(&qps[1], 1)], [false, true]);
    Ok(())
}

#[test]
#[allow(unsafe_code)]
fn what_a_profile_lacks_is_refused_by_the_call_too() -> Result<()> {
    let peer = net(Profile::efa()).peer(0, &QpConfig::new(QpType::UD))?;
    for refused in [
        errno(peer.context.alloc_device_memory(8, 0)),
        errno(peer.context.open_xrcd(verbsim::XrcdInit::private())),
        errno(peer.qp.attach_multicast(verbsim::Gid([0xff; 16]), verbsim::Lid(0xc000))),
    ] {
        assert_eq!(refused, Errno::EOPNOTSUPP);
    }
    let pd = net(Profile::rxe()).host(0)?.alloc_pd()?;
    // SAFETY: nothing is posted with the key.
    assert_eq!(errno(unsafe { pd.implicit_region(Access::ON_DEMAND) }), Errno::EINVAL);
    let unknown = Profile::named("mlx6").unwrap_err().to_string();
    assert!(unknown.contains("no profile \"mlx6\"; there are roce, ib, "), "{unknown}");
    Ok(())
}
