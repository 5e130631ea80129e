//! Which rule takes a frame.

use std::net::{Ipv4Addr, Ipv6Addr};

use verbsim::{GreMatch, VxlanMatch};

use super::rig::*;

/// Of `wanted` and `others`, the rule passes exactly the first.
async fn selects(
    net: &Net,
    client: &Sender,
    rule: FlowRule,
    wanted: &[&Frame],
    others: &[&Frame],
) -> Result<()> {
    let server = Receiver::new(net, &rule)?;
    client.send(others).await?;
    client.send(wanted).await?;
    server.gets(wanted).await
}

#[verbsim::test(needs(raw_packet))]
async fn ethernet_fields_match_bit_by_bit(net: Net) -> Result<()> {
    let client = Sender::new(&net)?;
    let (v4, v6) = (&client.frame, &client.frame.between(V6));
    let group = |last| v4.with(|it| (it.dst, it.dst[5]) = (GROUP, last));
    let rule = client.rule_with(EthMatch::any().dst(Masked::new(GROUP, GROUP)));
    selects(&net, &client, rule, &[&group(0xa7), &group(0xff)], &[&group(0xa6), v4]).await?;

    let stranger = v6.with(|it| it.src[1] ^= 1);
    let tagged = v6.with(|it| it.vlan = Some(7));
    let rule = client.rule_with(EthMatch::any().ether_type(0x86dd));
    selects(&net, &client, rule, &[v6, &tagged], &[v4, &stranger]).await
}

#[verbsim::test(needs(raw_packet))]
async fn a_vlan_mask_needs_a_tag(net: Net) -> Result<()> {
    let client = Sender::new(&net)?;
    let [zero, urgent, other] =
        [0, 0xb000, 5].map(|tag| client.frame.with(|it| it.vlan = Some(tag)));
    let rule = client.rule_with(EthMatch::any().vlan(Masked::new(0, 0xfff)));
    selects(&net, &client, rule, &[&zero, &urgent], &[&client.frame, &other]).await?;
    let rule = client.rule_with(EthMatch::any().vlan(0xb000));
    selects(&net, &client, rule, &[&urgent], &[&zero]).await
}

#[verbsim::test(needs(raw_packet))]
async fn each_ipv4_field_counts(net: Net) -> Result<()> {
    let client = Sender::new(&net)?;
    let subnet = Masked::new(0x0101_0100, 0xffff_ff00);
    let ip = Ipv4Match::any().src(subnet).dst(Ipv4Addr::new(2, 2, 2, 2)).tos(0x2a).protocol(UDP);
    let wanted = client.frame.with(|it| it.traffic_class = 0x2a);
    let neighbour = wanted.between(["1.1.1.200:1", V4[1]]);
    let others = [
        &wanted.between(["1.1.2.1:1234", V4[1]]),
        &wanted.between([V4[0], "2.2.2.3:5678"]),
        &wanted.with(|it| it.traffic_class = 0x28),
        &wanted.tcp(),
        &wanted.between(["[::101:101]:1234", "[::202:202]:5678"]),
    ];
    let rule = client.rule().matching(Match::Ipv4(ip));
    selects(&net, &client, rule, &[&wanted, &neighbour], &others).await
}

#[verbsim::test(needs(raw_packet))]
async fn each_ipv6_field_counts(net: Net) -> Result<()> {
    let client = Sender::new(&net)?;
    let wanted = client.frame.between(["[a::1]:1", "[b::2]:2"]).tcp();
    let wanted = wanted.with(|it| (it.traffic_class, it.flow_label) = (0x2a, 0xf_1234));
    let [src, dst] = ["a::1", "b::2"].map(|ip| ip.parse::<Ipv6Addr>().unwrap());
    let ip = Ipv6Match::any().src(src).dst(dst).traffic_class(0x2a).next_header(TCP);
    let others = [
        &wanted.between(["[c::1]:1", "[b::2]:2"]),
        &wanted.between(["[a::1]:1", "[b::3]:2"]),
        &wanted.with(|it| it.traffic_class = 0xaa),
        &wanted.with(|it| it.flow_label = 0x7_1234),
        &wanted.with(|it| it.protocol = UDP),
    ];
    let rule = client.rule().matching(Match::Ipv6(ip.flow_label(0xf_1234)));
    selects(&net, &client, rule, &[&wanted], &others).await
}

#[verbsim::test(needs(raw_packet))]
async fn ports_match_their_protocol_over_either_ip(net: Net) -> Result<()> {
    let client = Sender::new(&net)?;
    let (v4, v6, ports) =
        (&client.frame, &client.frame.between(V6), PortMatch::any().src(1234).dst(5678));
    let others = [&v4.tcp(), &v4.to_port(5679), &v4.with(|it| it.from.set_port(1235))];
    selects(&net, &client, client.rule().matching(Match::Udp(ports)), &[v4, v6], &others).await?;
    let rule = client.rule().matching(Match::Tcp(ports));
    selects(&net, &client, rule, &[&v4.tcp(), &v6.tcp()], &[v4, &v6.tcp().to_port(1)]).await
}

#[verbsim::test(needs(raw_packet))]
async fn an_ipv6_length_that_is_too_long_is_still_steered(net: Net) -> Result<()> {
    let client = Sender::new(&net)?;
    let rule = client.rule_with(EthMatch::any().ether_type(0x86dd));
    let rule = rule.matching(Match::Ipv6(Ipv6Match::any().next_header(UDP))).matching(udp_to(5678));
    let (server, bytes) =
        (Receiver::new(&net, &rule)?, client.frame.between(V6).as_in_rdma_core(1024));
    client.send_bytes(&bytes).await?;
    assert_eq!(server.next().await?.1, bytes);
    Ok(())
}

#[verbsim::test(needs(raw_packet, raw_offloads))]
async fn tunnels_match_by_their_own_header_and_by_what_they_carry(net: Net) -> Result<()> {
    let client = Sender::new(&net)?;
    let (outer, inner) = (&client.frame, &client.frame.to_port(80));
    let (vxlan, gre) = (&outer.vxlan(7_777_777, inner), &outer.gre(0x1234_5678, inner));

    let rule = client.rule().matching(Match::Vxlan(VxlanMatch::any()));
    selects(&net, &client, rule, &[vxlan, gre, inner], &[]).await?;

    let vni = VxlanMatch::any().vni(7_777_777);
    let rule = client.rule().matching(udp_to(4789)).matching(Match::Vxlan(vni));
    selects(&net, &client, rule, &[vxlan], &[&outer.vxlan(7_777_776, inner), gre]).await?;

    let rule =
        client.rule().matching(Match::Gre(GreMatch::any().key(0x1234_5678).protocol(0x0800)));
    let others =
        [&outer.gre(0x0234_5678, inner), &outer.gre(0x1234_5678, &inner.between(V6)), vxlan];
    selects(&net, &client, rule, &[gre], &others).await?;

    let others = [inner, &outer.vxlan(1, outer), &outer.gre(1, &inner.tcp()), &vxlan.to_port(4788)];
    let rule = client.rule().matching_inner(udp_to(80));
    selects(&net, &client, rule, &[vxlan, gre, &outer.geneve(inner)], &others).await
}

#[verbsim::test(needs(raw_packet))]
async fn the_lowest_priority_number_wins_until_its_rule_goes(net: Net) -> Result<()> {
    let client = Sender::new(&net)?;
    let (web, other) = (&client.frame.to_port(80), &client.frame);
    let last = Receiver::new(&net, &client.rule().priority(3))?;
    let mut first = Receiver::new(&net, &client.rule().matching(udp_to(80)).priority(1))?;
    let second = Receiver::new(&net, &client.rule().priority(2))?;
    client.send(&[web, other]).await?;
    first.gets(&[web]).await?;
    second.gets(&[other]).await?;

    first.flow = None;
    client.send(&[web]).await?;
    second.gets(&[web]).await?;
    first.gets(&[]).await?;
    last.gets(&[]).await
}

#[verbsim::test(needs(raw_packet))]
async fn a_rule_for_a_multicast_address_comes_last_whatever_its_priority(net: Net) -> Result<()> {
    let client = Sender::new(&net)?;
    let for_group = Receiver::new(&net, &client.rule_with(EthMatch::any().dst(GROUP)))?;
    let for_port = Receiver::new(&net, &client.rule().matching(udp_to(80)).priority(3))?;
    let other = client.frame.with(|it| it.dst = GROUP);
    client.send(&[&other.to_port(80), &other]).await?;
    for_port.gets(&[&other.to_port(80)]).await?;
    for_group.gets(&[&other]).await
}

#[verbsim::test(needs(raw_packet))]
async fn equal_rules_give_each_qp_one_copy(net: Net) -> Result<()> {
    let client = Sender::new(&net)?;
    let (mut a, b) = (Receiver::new(&net, &client.rule())?, Receiver::new(&net, &client.rule())?);
    let _again = a.qp.create_flow(&client.rule())?;
    for _ in 0..2 {
        client.send(&[&client.frame]).await?;
        a.gets(&[&client.frame]).await?;
        b.gets(&[&client.frame]).await?;
        a.flow = None;
    }
    Ok(())
}

#[verbsim::test(needs(raw_packet))]
async fn dont_trap_takes_a_copy_of_what_reaches_its_priority(net: Net) -> Result<()> {
    let client = Sender::new(&net)?;
    let (web, other) = (&client.frame.to_port(80), &client.frame);
    let earlier = Receiver::new(&net, &client.rule().matching(udp_to(80)))?;
    let owner = Receiver::new(&net, &client.rule().priority(1))?;
    let tap = Receiver::new(&net, &client.rule().priority(1).dont_trap())?;
    client.send(&[web, other]).await?;
    earlier.gets(&[web]).await?;
    tap.gets(&[other]).await?;
    owner.gets(&[other]).await
}

#[verbsim::test(needs(raw_packet))]
async fn a_dropping_rule_keeps_frames_from_later_ones(net: Net) -> Result<()> {
    let client = Sender::new(&net)?;
    let dropper = Receiver::new(&net, &client.rule().matching(udp_to(80)).dropping())?;
    let rest = client.rule().priority(1);
    selects(&net, &client, rest, &[&client.frame], &[&client.frame.to_port(80)]).await?;
    dropper.gets(&[]).await
}

#[verbsim::test(needs(raw_packet, raw_offloads))]
async fn a_completion_carries_its_rules_tag(net: Net) -> Result<()> {
    let client = Sender::new(&net)?;
    let tagging = client.rule().matching(udp_to(80)).tag(0xab_cdef);
    let server = Receiver::with(&net, 1, raw(), CqFields::FLOW_TAG, &tagging)?;
    let _untagged = server.qp.create_flow(&client.rule().priority(1))?;
    for (port, tag) in [(80, 0xab_cdef), (81, 0)] {
        client.send(&[&client.frame.to_port(port)]).await?;
        assert_eq!(server.next().await?.0.flow_tag, tag);
    }
    Ok(())
}

/// The client's frames among all that come. A real port has other traffic, and shows a sniffer a
/// frame that it loops back in both directions.
async fn overheard(net: &Net, listener: &Receiver, client: &Sender) -> Result<Vec<Vec<u8>>> {
    let mut frames = Vec::new();
    for _ in 0..4 * SLOTS {
        let Some((_, bytes)) = net.timeout(QUIET, listener.next()).await? else { break };
        if bytes[6..12] == client.frame.src {
            frames.push(bytes);
        }
    }
    frames.dedup();
    Ok(frames)
}

#[verbsim::test(needs(raw_packet, raw_offloads))]
async fn a_sniffer_sees_what_is_sent_taken_or_dropped(net: Net) -> Result<()> {
    let client = Sender::new(&net)?;
    let (taken, dropped) = (&client.frame, &client.frame.to_port(80));
    let owner = Receiver::new(&net, &client.rule().priority(1))?;
    let _dropper = owner.qp.create_flow(&client.rule().matching(udp_to(80)).dropping())?;
    let sniffer = FlowRule::new(client.rule().port).kind(FlowKind::SNIFFER);
    let hears_itself = raw().flags(QpFlags::SELF_LOOPBACK_UNICAST);
    let at_sender = Receiver::with(&net, 0, hears_itself, CqFields::empty(), &sniffer)?;
    let at_receiver = Receiver::new(&net, &sniffer)?;
    client.send(&[taken, dropped]).await?;
    owner.gets(&[taken]).await?;
    for sniffer in [at_sender, at_receiver] {
        assert_eq!(overheard(&net, &sniffer, &client).await?, [taken.bytes(), dropped.bytes()]);
    }
    Ok(())
}

#[verbsim::test(needs(raw_packet))]
async fn default_rules_take_what_is_left(net: Net) -> Result<()> {
    let client = Sender::new(&net)?;
    let left = client.frame.with(|it| it.dst = GROUP);
    let owner = Receiver::new(&net, &client.rule().matching(udp_to(80)).priority(3))?;
    for kind in [FlowKind::MC_DEFAULT, FlowKind::ALL_DEFAULT] {
        let fallback = Receiver::new(&net, &FlowRule::new(client.rule().port).kind(kind))?;
        client.send(&[&left, &left.to_port(80)]).await?;
        owner.gets(&[&left.to_port(80)]).await?;
        assert_eq!(overheard(&net, &fallback, &client).await?, [left.bytes()], "{kind}");
    }
    Ok(())
}
