//! A rule as an `ibv_flow_attr` with its specs behind it.
//!
//! It is built from bytes, because libibverbs wants the padding in a mask to be zero.

use rdma_sys::{ibv_flow_attr, ibv_flow_spec_type as Spec};
use verbsim_api::{CountersHandle, FlowRule, Masked, Match, Result};

use crate::sys::{invalid, unavailable};

/// The alignment of the attributes, and of every spec but the one for counters.
const WORD: usize = 4;
/// A spec starts with a `u32` for its type and a `u16` for its size.
const SPEC_HEADER: usize = 6;

/// The value and the mask of one header, each as an `ibv_flow_*_filter`.
#[derive(Default)]
struct Filter {
    value: Vec<u8>,
    mask: Vec<u8>,
}

impl Filter {
    fn field<T, const N: usize>(mut self, field: Masked<T>, bytes: fn(T) -> [u8; N]) -> Self {
        self.value.extend(bytes(field.value));
        self.mask.extend(bytes(field.mask));
        self
    }

    fn byte(self, field: Masked<u8>) -> Self {
        self.field(field, u8::to_be_bytes)
    }

    fn short(self, field: Masked<u16>) -> Self {
        self.field(field, u16::to_be_bytes)
    }

    fn word(self, field: Masked<u32>) -> Self {
        self.field(field, u32::to_be_bytes)
    }
}

/// The spec's type, its filter's alignment, and the filter.
fn filter_of(header: &Match) -> Option<(u32, usize, Filter)> {
    let filter = Filter::default();
    Some(match *header {
        Match::Eth(eth) => {
            let filter = filter.field(eth.dst, |mac| mac).field(eth.src, |mac| mac);
            (Spec::IBV_FLOW_SPEC_ETH, 2, filter.short(eth.ether_type).short(eth.vlan))
        }
        Match::Ipv4(ip) => {
            let filter = filter.word(ip.src).word(ip.dst).byte(ip.protocol);
            (Spec::IBV_FLOW_SPEC_IPV4_EXT, 4, filter.byte(ip.tos).byte(ip.ttl).byte(ip.flags))
        }
        Match::Ipv6(ip) => {
            let filter = filter
                .field(ip.src, u128::to_be_bytes)
                .field(ip.dst, u128::to_be_bytes)
                .word(ip.flow_label)
                .byte(ip.next_header)
                .byte(ip.traffic_class)
                .byte(ip.hop_limit)
                .byte(Masked::default());
            (Spec::IBV_FLOW_SPEC_IPV6, 4, filter)
        }
        Match::Tcp(ports) => (Spec::IBV_FLOW_SPEC_TCP, 2, filter.short(ports.dst).short(ports.src)),
        Match::Udp(ports) => (Spec::IBV_FLOW_SPEC_UDP, 2, filter.short(ports.dst).short(ports.src)),
        Match::Gre(gre) => {
            (Spec::IBV_FLOW_SPEC_GRE, 4, filter.short(gre.flags).short(gre.protocol).word(gre.key))
        }
        Match::Vxlan(vxlan) => (Spec::IBV_FLOW_SPEC_VXLAN_TUNNEL, 4, filter.word(vxlan.vni)),
        _ => return None,
    })
}

fn spec(spec_type: u32, body_alignment: usize, body: &[u8]) -> Vec<u8> {
    let start = SPEC_HEADER.next_multiple_of(body_alignment);
    let size = (start + body.len()).next_multiple_of(WORD);
    let mut bytes = [&spec_type.to_ne_bytes()[..], &(size as u16).to_ne_bytes()].concat();
    bytes.resize(start, 0);
    bytes.extend(body);
    bytes.resize(size, 0);
    bytes
}

pub fn rule(rule: &FlowRule, counters: Option<CountersHandle>) -> Result<Vec<u32>> {
    let mut specs = Vec::new();
    for (headers, layer) in [(&rule.outer, 0), (&rule.inner, Spec::IBV_FLOW_SPEC_INNER)] {
        for header in headers {
            let (spec_type, alignment, filter) = filter_of(header)
                .ok_or_else(|| unavailable("create_flow", "an unknown kind of header"))?;
            specs.push(spec(spec_type | layer, alignment, &[filter.value, filter.mask].concat()));
        }
    }
    specs.extend(rule.tag.map(|tag| spec(Spec::IBV_FLOW_SPEC_ACTION_TAG, 4, &tag.to_ne_bytes())));
    specs.extend(rule.drops.then(|| spec(Spec::IBV_FLOW_SPEC_ACTION_DROP, 1, &[])));
    specs.extend(counters.map(|counters| {
        let pointer = (counters.0 as usize).to_ne_bytes();
        spec(Spec::IBV_FLOW_SPEC_ACTION_COUNT, align_of::<usize>(), &pointer)
    }));

    let count = u8::try_from(specs.len())
        .map_err(|_| invalid("create_flow", "more than 255 headers and actions"))?;
    let specs = specs.concat();
    // 255 of the largest spec are far from filling 16 bits.
    let size = (size_of::<ibv_flow_attr>() + specs.len()) as u16;
    let comp_mask = 0_u32;
    let bytes = [
        &comp_mask.to_ne_bytes()[..],
        &rule.kind.0.to_ne_bytes(),
        &size.to_ne_bytes(),
        &rule.priority.to_ne_bytes(),
        &[count, rule.port, 0, 0],
        &rule.flags.bits().to_ne_bytes(),
        &specs,
    ]
    .concat();
    Ok(bytes.as_chunks::<WORD>().0.iter().map(|&word| u32::from_ne_bytes(word)).collect())
}
