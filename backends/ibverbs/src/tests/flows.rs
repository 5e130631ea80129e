//! Steering rules, byte for byte, and their counters.

use std::cell::RefCell;
use std::mem::offset_of;
use std::net::{Ipv4Addr, Ipv6Addr};

use super::*;

/// The attributes that reach the provider, and the bytes behind them.
fn encode(rule: &FlowRule, counters: Option<CountersHandle>) -> Result<(ibv_flow_attr, Vec<u8>)> {
    thread_local!(static SEEN: RefCell<Option<(ibv_flow_attr, Vec<u8>)>> = RefCell::default());
    let rig = Rig::new(Provider::Other);
    unsafe {
        (*rig.ops).ibv_create_flow =
            c_fn!(|_: *mut ibv_qp, attr: *mut ibv_flow_attr| -> *mut ibv_flow {
                let all = slice::from_raw_parts(attr.cast::<u8>(), (*attr).size.into());
                SEEN.set(Some((*attr, all[size_of::<ibv_flow_attr>()..].to_vec())));
                leak()
            });
        rig.create_flow(rig.qp(QpType::RAW_PACKET, SendOps::empty()), rule, counters)?;
    }
    Ok(SEEN.take().unwrap())
}

/// The bytes of one of the header's structs, with zeros wherever no field is given.
macro_rules! spec {
    ($spec:ident, $spec_type:expr $(, $($field:ident).+ = $bytes:expr)* $(,)?) => {{
        let mut all = vec![0_u8; size_of::<$spec>()];
        let mut put = |at: usize, bytes: &[u8]| all[at..][..bytes.len()].copy_from_slice(bytes);
        put(offset_of!($spec, type_), &u32::to_ne_bytes($spec_type));
        put(offset_of!($spec, size), &(size_of::<$spec>() as u16).to_ne_bytes());
        $(put(offset_of!($spec, $($field).+), &$bytes);)*
        all
    }};
}

fn assert_encodes(header: Match, expected: Vec<u8>) {
    assert_eq!(encode(&FlowRule::new(1).matching(header), None).unwrap().1, expected, "{header:?}");
}

#[test]
fn link_and_network_headers_have_the_layout_of_their_structs() {
    let eth = EthMatch::any().dst([1, 2, 3, 4, 5, 6]).src(Masked::new([7; 6], [8; 6]));
    assert_encodes(
        Match::Eth(eth.ether_type(0x86dd).vlan(Masked::new(0x0102, 0x0fff))),
        spec! {
            ibv_flow_spec_eth, 0x20,
            val.dst_mac = [1, 2, 3, 4, 5, 6], mask.dst_mac = [0xff; 6],
            val.src_mac = [7; 6], mask.src_mac = [8; 6],
            val.ether_type = [0x86, 0xdd], mask.ether_type = [0xff; 2],
            val.vlan_tag = [1, 2], mask.vlan_tag = [0x0f, 0xff],
        },
    );
    let ipv4 = Ipv4Match::any().src(Ipv4Addr::new(1, 2, 3, 4)).dst(Masked::new(0x0506_0708, !0xff));
    assert_encodes(
        Match::Ipv4(ipv4.protocol(9).tos(10).ttl(11).flags(Masked::new(2, 7))),
        spec! {
            ibv_flow_spec_ipv4_ext, 0x32,
            val.src_ip = [1, 2, 3, 4], mask.src_ip = [0xff; 4],
            val.dst_ip = [5, 6, 7, 8], mask.dst_ip = [0xff, 0xff, 0xff, 0],
            val.proto = [9], val.tos = [10], val.ttl = [11], val.flags = [2],
            mask.proto = [0xff], mask.tos = [0xff], mask.ttl = [0xff], mask.flags = [7],
        },
    );
    let (from, to) = (Ipv6Addr::new(1, 2, 3, 4, 5, 6, 7, 8), Ipv6Addr::LOCALHOST);
    let ipv6 = Ipv6Match::any().src(from).dst(to).flow_label(0x1_0203);
    assert_encodes(
        Match::Ipv6(ipv6.next_header(4).traffic_class(5).hop_limit(6)),
        spec! {
            ibv_flow_spec_ipv6, 0x31,
            val.src_ip = from.octets(), mask.src_ip = [0xff; 16],
            val.dst_ip = to.octets(), mask.dst_ip = [0xff; 16],
            val.flow_label = [0, 1, 2, 3], mask.flow_label = [0, 0x0f, 0xff, 0xff],
            val.next_hdr = [4], val.traffic_class = [5], val.hop_limit = [6],
            mask.next_hdr = [0xff], mask.traffic_class = [0xff], mask.hop_limit = [0xff],
        },
    );
}

#[test]
fn transport_and_tunnel_headers_have_the_layout_of_their_structs() {
    let ports = PortMatch::any().src(0x0102).dst(Masked::new(0x0304, 0xff00));
    for (header, spec_type) in [(Match::Tcp(ports), 0x40), (Match::Udp(ports), 0x41)] {
        let expected = spec! {
            ibv_flow_spec_tcp_udp, spec_type,
            val.src_port = [1, 2], mask.src_port = [0xff; 2],
            val.dst_port = [3, 4], mask.dst_port = [0xff, 0],
        };
        assert_encodes(header, expected);
    }
    assert_encodes(
        Match::Gre(
            GreMatch::any().flags(Masked::new(0x2001, 0xf007)).protocol(0x6558).key(0x0102_0304),
        ),
        spec! {
            ibv_flow_spec_gre, 0x51,
            val.c_ks_res0_ver = [0x20, 1], mask.c_ks_res0_ver = [0xf0, 7],
            val.protocol = [0x65, 0x58], mask.protocol = [0xff; 2],
            val.key = [1, 2, 3, 4], mask.key = [0xff; 4],
        },
    );
    assert_encodes(
        Match::Vxlan(VxlanMatch::any().vni(0x01_0203)),
        spec! {
            ibv_flow_spec_tunnel, 0x50,
            val.tunnel_id = [0, 1, 2, 3], mask.tunnel_id = [0, 0xff, 0xff, 0xff],
        },
    );
    // It is for the kernel to refuse a mask that is too wide.
    assert_encodes(
        Match::Vxlan(VxlanMatch::any().masked_vni(Masked::new(0, u32::MAX))),
        spec! { ibv_flow_spec_tunnel, 0x50, mask.tunnel_id = [0xff; 4] },
    );
}

#[test]
fn inner_headers_follow_the_outer_and_actions_come_last() {
    let (eth, udp) = (Match::Eth(EthMatch::any()), Match::Udp(PortMatch::any()));
    let rule = FlowRule::new(2).kind(FlowKind::SNIFFER).priority(0x105).dont_trap();
    let rule = rule.matching_inner(eth).matching(udp).tag(0x0102).dropping();
    let (c, specs) = encode(&rule, Some(CountersHandle(0xc0))).unwrap();
    assert_eq!(
        (c.comp_mask, c.type_, c.priority, c.num_of_specs, c.port, c.flags),
        (0, 3, 0x105, 5, 2, 2)
    );
    let expected = [
        spec! { ibv_flow_spec_tcp_udp, 0x41 },
        spec! { ibv_flow_spec_eth, 0x120 },
        spec! { ibv_flow_spec_action_tag, 0x1000, tag_id = 0x0102_u32.to_ne_bytes() },
        spec! { ibv_flow_spec_action_drop, 0x1001 },
        spec! { ibv_flow_spec_counter_action, 0x1003, counters = 0xc0_usize.to_ne_bytes() },
    ];
    assert_eq!(specs, expected.concat());
}

#[test]
fn a_rule_has_no_more_specs_than_it_can_count() {
    let mut rule = FlowRule::new(1);
    rule.outer = vec![Match::Ipv6(Ipv6Match::any()); 255];
    assert_eq!(encode(&rule, None).unwrap().1.len(), 255 * size_of::<ibv_flow_spec_ipv6>());
    assert_eq!(errno(encode(&rule.dropping(), None)), Some(Errno::EINVAL));
}

#[test]
fn counters_are_attached_and_read_by_index() {
    let (rig, mut values) = (Rig::new(Provider::Other), [0; 3]);
    unsafe {
        let ops = &mut *rig.ops;
        ops.create_counters = c_fn!(|_: *mut ibv_context,
                                     _: *mut ibv_counters_init_attr|
         -> *mut ibv_counters { object_of(0xc0) });
        ops.attach_counters_point_flow = c_fn!(|set: *mut ibv_counters,
                                                attr: *mut ibv_counter_attach_attr,
                                                flow: *mut ibv_flow|
         -> c_int {
            note!("{set:?} kind {} at {} of {flow:?}", (*attr).counter_desc, (*attr).index);
            0
        });
        ops.read_counters =
            c_fn!(|_: *mut ibv_counters, into: *mut u64, count: u32, _: u32| -> c_int {
                slice::from_raw_parts_mut(into, count as usize).fill(7);
                0
            });
        let counters = rig.create_counters().unwrap();
        rig.attach_counter(counters, 2, CounterKind::BYTES).unwrap();
        assert_eq!(
            errno(rig.attach_counter(counters, u32::MAX, CounterKind::BYTES)),
            Some(Errno::EINVAL)
        );
        rig.read_counters(counters, &mut values[..2]).unwrap();
    }
    assert_eq!((notes(), values), (vec!["0xc0 kind 1 at 2 of 0x0".into()], [7, 7, 0]));
}
