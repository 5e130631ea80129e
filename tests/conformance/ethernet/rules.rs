//! The rules that a device refuses. The errnos are mlx5's.

use verbsim::{FlowFlags, GreMatch, VxlanMatch};

use super::rig::*;

fn assert_refused(client: &Sender, expected: Errno, rules: &[FlowRule]) {
    for rule in rules {
        assert_eq!(errno(client.peer.qp.create_flow(rule)), expected, "{rule:?}");
    }
}

#[verbsim::test(needs(raw_packet))]
fn a_rule_that_contradicts_itself_gives_einval(net: Net) -> Result<()> {
    let client = Sender::new(&net)?;
    let (rule, ipv4) = (|| client.rule(), Ipv4Match::any());
    let typed = |ether_type: Masked<u16>| client.rule_with(EthMatch::any().ether_type(ether_type));
    let wide_label = Match::Ipv6(Ipv6Match::any().masked_flow_label(Masked::new(1, 0x1f_ffff)));
    let wide_vni = Match::Vxlan(VxlanMatch::any().masked_vni(Masked::new(1, 0x1ff_ffff)));
    let mut unknown_flag = rule();
    unknown_flag.flags = FlowFlags::from_bits_retain(1 << 3);
    let rules = [
        rule().matching(Match::Ipv4(ipv4.src(Masked::new(0x0101_0101, 0xffff_ff00)))),
        rule().matching(Match::Ipv4(ipv4.protocol(TCP))).matching(udp_to(1)),
        rule().matching(Match::Tcp(PortMatch::any())).matching(udp_to(1)),
        typed(0x86dd.into()).matching(Match::Ipv4(ipv4)),
        typed(Masked::new(0x0800, 0xff00)).matching(Match::Ipv4(ipv4)),
        rule().matching(Match::Ipv6(Ipv6Match::any().flow_label(1 << 20))),
        rule().matching(Match::Vxlan(VxlanMatch::any().vni(1 << 24))),
        rule().matching(wide_label),
        rule().matching_inner(wide_label),
        rule().matching(wide_vni),
        rule().kind(FlowKind::SNIFFER).matching(wide_vni),
        rule().matching_inner(Match::Vxlan(VxlanMatch::any())),
        rule().tag(1 << 24),
        rule().kind(FlowKind::ALL_DEFAULT).dont_trap(),
        (0..10).fold(rule(), |rule, _| rule.matching(udp_to(1))),
        unknown_flag,
        FlowRule::new(0),
        FlowRule::new(client.peer.context.attr().port_count + 1),
    ];
    assert_refused(&client, Errno::EINVAL, &rules);
    Ok(())
}

#[verbsim::test(needs(raw_packet))]
fn some_fields_cannot_be_matched(net: Net) -> Result<()> {
    let client = Sender::new(&net)?;
    let headers = [
        Match::Ipv4(Ipv4Match::any().ttl(64)),
        Match::Ipv4(Ipv4Match::any().flags(2)),
        Match::Ipv6(Ipv6Match::any().hop_limit(64)),
        Match::Gre(GreMatch::any().flags(0x2000)),
    ];
    assert_refused(&client, Errno::EOPNOTSUPP, &headers.map(|it| client.rule().matching(it)));
    Ok(())
}

#[verbsim::test(needs(raw_packet))]
fn priorities_run_out(net: Net) -> Result<()> {
    let client = Sender::new(&net)?;
    assert_refused(&client, Errno::ENOMEM, &[client.rule().priority(16)]);
    Ok(())
}

#[verbsim::test(needs(raw_packet))]
fn equal_rules_must_agree_on_their_actions(net: Net) -> Result<()> {
    let client = Sender::new(&net)?;
    let first = client.peer.qp.create_flow(&client.rule().tag(1))?;
    assert_refused(&client, Errno::EEXIST, &[client.rule().tag(2), client.rule().dropping()]);
    drop(first);
    client.peer.qp.create_flow(&client.rule().tag(2)).map(drop)
}

#[verbsim::test(needs(raw_packet, rc))]
fn a_connected_qp_takes_no_rule(net: Net) -> Result<()> {
    let (client, connected) = (Sender::new(&net)?, net.peer(1, &rc())?);
    assert_eq!(errno(connected.qp.create_flow(&client.rule())), Errno::EINVAL);
    Ok(())
}
