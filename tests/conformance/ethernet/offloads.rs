//! Checksums, TSO, VLAN stripping and the FCS.

use super::rig::*;

/// CRC-32, one bit at a time.
fn with_fcs(frame: &[u8]) -> Vec<u8> {
    let step = |crc: u32, _| if crc & 1 == 1 { crc >> 1 ^ 0xedb8_8320 } else { crc >> 1 };
    let crc = frame.iter().fold(!0, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), step));
    [frame, &(!crc).to_le_bytes()].concat()
}

#[verbsim::test(needs(raw_packet, raw_offloads))]
async fn checksums_are_filled_in_on_request(net: Net) -> Result<()> {
    let client = Sender::new(&net)?;
    let server = Receiver::new(&net, &client.rule())?;
    let (v4, v6) = (&client.frame, &client.frame.between(V6));
    for frame in [v4, v6, &v4.tcp(), &v6.tcp(), &v4.with(|it| it.vlan = Some(9))] {
        let request = client.request(&frame.bytes())?;
        client.run(request.clone().with_checksums()).await?;
        client.run(request).await?;
        assert_eq!(server.next().await?.1, frame.summed().bytes());
        assert_eq!(server.next().await?.1, frame.bytes(), "the sender's memory has changed");
    }
    Ok(())
}

async fn is_vouched_for(client: &Sender, server: &Receiver, bytes: &[u8]) -> Result<bool> {
    client.send_bytes(bytes).await?;
    let (success, got) = server.next().await?;
    assert_eq!(got, bytes);
    Ok(success.flags.contains(WcFlags::IP_CSUM_OK))
}

#[verbsim::test(needs(raw_packet, raw_offloads))]
async fn ip_csum_ok_means_ipv4_with_both_checksums_right(net: Net) -> Result<()> {
    const TTL: usize = 22;
    const LAST_HEADER_BYTE: usize = 41;
    let client = Sender::new(&net)?;
    let (server, udp) = (Receiver::new(&net, &client.rule())?, client.frame.summed());
    let flipped = |frame: &Frame, at: usize| {
        let mut bytes = frame.bytes();
        bytes[at] ^= 1;
        bytes
    };
    let mut without_udp_checksum = udp.bytes();
    without_udp_checksum[LAST_HEADER_BYTE - 1..=LAST_HEADER_BYTE].fill(0);
    let cases = [
        (udp.bytes(), true),
        (udp.tcp().bytes(), true),
        (without_udp_checksum, true),
        (flipped(&udp, TTL), false),
        (flipped(&udp, LAST_HEADER_BYTE + 9), false),
        (flipped(&udp.tcp(), LAST_HEADER_BYTE), false),
        (udp.between(V6).bytes(), false),
    ];
    for (index, (bytes, expected)) in cases.iter().enumerate() {
        assert_eq!(is_vouched_for(&client, &server, bytes).await?, *expected, "case {index}");
    }
    Ok(())
}

#[verbsim::test(needs(raw_packet, raw_offloads))]
async fn tunnel_offloads_check_the_inner_checksums(net: Net) -> Result<()> {
    let client = Sender::new(&net)?;
    let inner = client.frame.tcp();
    let [good, bad] = [inner.summed(), inner].map(|it| client.frame.summed().vxlan(1, &it).bytes());
    for (flags, passes_bad) in [(QpFlags::empty(), true), (QpFlags::TUNNEL_OFFLOADS, false)] {
        let server =
            Receiver::with(&net, 1, raw().flags(flags), CqFields::empty(), &client.rule())?;
        assert!(is_vouched_for(&client, &server, &good).await?);
        assert_eq!(is_vouched_for(&client, &server, &bad).await?, passes_bad);
    }
    Ok(())
}

#[verbsim::test(needs(raw_packet, raw_offloads))]
async fn tso_cuts_a_payload_into_whole_segments(net: Net) -> Result<()> {
    const MSS: usize = 1001;
    let [fin, psh, ack] = [0x01, 0x08, 0x10];
    let client = Sender::with(&net, &raw().tso_header(80))?;
    let server = Receiver::new(&net, &client.rule())?;
    for (ends, len) in [(V4, 3 * MSS + 50), (V6, 2 * MSS), (V4, 20)] {
        let template = client.frame.between(ends).tcp().carrying(&[]);
        let template =
            template.with(|it| (it.id, it.sequence, it.tcp_flags) = (7, 500, fin | psh | ack));
        let (header, data, outbox) = (template.bytes(), pattern(len, 3), &client.outbox);
        outbox.write(0, &data)?;
        let request = Wr::tso(&header, [outbox.slice(..10), outbox.slice(10..len)], MSS as u16);
        client.peer.qp.post(request.with_checksums().id(9).signaled())?;
        succeeds(&client.peer.cq, 9, WcOpcode::TSO).await?;

        for (index, part) in data.chunks(MSS).enumerate() {
            let segment = template.carrying(&[part]).summed().with(|it| {
                it.id += index as u16;
                it.sequence += (index * MSS) as u32;
                it.tcp_flags = if (index + 1) * MSS < len { ack } else { it.tcp_flags };
            });
            assert_eq!(server.next().await?.1, segment.bytes(), "segment {index} of {len} bytes");
        }
    }
    server.gets(&[]).await
}

#[verbsim::test(needs(raw_packet, raw_offloads))]
fn a_tso_header_must_fit_its_qp(net: Net) -> Result<()> {
    let client = Sender::with(&net, &raw().tso_header(53))?;
    let header = client.frame.tcp().carrying(&[]).bytes();
    for header in [&header[..], &header[..13]] {
        let request = Wr::tso(header, client.outbox.slice(..100), 50);
        assert_eq!(errno(client.peer.qp.post(request)), Errno::EINVAL);
    }
    Ok(())
}

#[verbsim::test(needs(raw_packet, raw_offloads))]
async fn a_listed_tso_payload_must_fit_the_device(net: Net) -> Result<()> {
    let client = Sender::with(&net, &raw().tso_header(54))?;
    let (header, peer) = (client.frame.tcp().carrying(&[]).bytes(), &client.peer);
    let payload = peer.region(peer.context.attr().limits.max_tso as usize, Access::empty())?;
    let over = Wr::tso(&header, [payload.slice(..), payload.slice(..1)], 1000);
    assert_eq!(errno(peer.qp.post(over)), Errno::EINVAL);
    peer.qp.post(Wr::tso(&header, payload.slice(..), 1000).signaled())?;
    succeeds(&peer.cq, 0, WcOpcode::TSO).await.map(drop)
}

#[verbsim::test(needs(raw_packet, raw_offloads))]
async fn a_stripped_tag_moves_to_the_completion(net: Net) -> Result<()> {
    let client = Sender::new(&net)?;
    let (plain, tagged) = (&client.frame, &client.frame.with(|it| it.vlan = Some(0xbc0c)));
    let stripping = raw().flags(QpFlags::CVLAN_STRIPPING);
    let server = Receiver::with(&net, 1, stripping, CqFields::CVLAN, &client.rule())?;
    let other = Receiver::new(&net, &client.rule())?;
    client.send(&[tagged, plain]).await?;
    for tag in [0xbc0c, 0] {
        let (success, bytes) = server.next().await?;
        assert_eq!((success.cvlan, bytes), (tag, plain.bytes()));
    }
    other.gets(&[tagged, plain]).await
}

#[verbsim::test(needs(raw_packet, rss, raw_offloads))]
async fn a_work_queue_can_stop_and_start_stripping(net: Net) -> Result<()> {
    let (client, stripping) = (Sender::new(&net)?, WqFlags::CVLAN_STRIPPING);
    let tagged = client.frame.with(|it| it.vlan = Some(5));
    let cq = CqConfig::new(4).fields(CqFields::CVLAN);
    let queue = Queue::new(&net, &client, cq, |config| config.flags(stripping))?;
    let turn = |on| WqChange::new().with_flags(stripping, on);
    let stripped = (5, client.frame.bytes());
    for (change, expected) in [
        (wq_to(WqState::RDY), &stripped),
        (turn(false), &(0, tagged.bytes())),
        (turn(true), &stripped),
    ] {
        queue.wq.modify(change)?;
        queue.post(0..1)?;
        client.send(&[&tagged]).await?;
        let (_, success, bytes) = queue.next().await?;
        assert_eq!(&(success.cvlan, bytes), expected);
    }
    let padding = WqChange::new().with_flags(WqFlags::PCI_WRITE_END_PADDING, true);
    assert_eq!(errno(queue.wq.modify(padding)), Errno::EOPNOTSUPP);
    Ok(())
}

#[verbsim::test(needs(raw_packet, rss, raw_offloads))]
async fn the_fcs_follows_the_frame_on_request(net: Net) -> Result<()> {
    let client = Sender::new(&net)?;
    let keeping = raw().flags(QpFlags::SCATTER_FCS);
    let server = Receiver::with(&net, 1, keeping, CqFields::empty(), &client.rule())?;
    let queue = Queue::new(&net, &client, 1, |config| config.flags(WqFlags::SCATTER_FCS))?;
    queue.wq.modify(wq_to(WqState::RDY))?;
    queue.post(0..1)?;
    client.send(&[&client.frame]).await?;
    let expected = with_fcs(&client.frame.bytes());
    assert_eq!(server.next().await?.1, expected);
    assert_eq!(queue.next().await?.2, expected);
    Ok(())
}
