//! Steering rules. Their values and masks are big-endian.

use super::ibv_counters;

/// Any `ibv_flow_spec_*` that matches a header.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Spec<Filter> {
    pub r#type: u32,
    pub size: u16,
    pub val: Filter,
    pub mask: Filter,
}

c_structs! {
    ibv_flow_attr {
        comp_mask: u32, r#type: u32, size: u16, priority: u16, num_of_specs: u8, port: u8,
        flags: u32,
    }
    SpecHeader as "MEMBER(ibv_flow_spec, hdr)" { r#type: u32, size: u16 }
    ibv_flow_eth_filter { dst_mac: [u8; 6], src_mac: [u8; 6], ether_type: u16, vlan_tag: u16 }
    ibv_flow_ipv4_filter { src_ip: u32, dst_ip: u32 }
    ibv_flow_ipv4_ext_filter { src_ip: u32, dst_ip: u32, proto: u8, tos: u8, ttl: u8, flags: u8 }
    ibv_flow_ipv6_filter {
        src_ip: [u8; 16], dst_ip: [u8; 16], flow_label: u32, next_hdr: u8, traffic_class: u8,
        hop_limit: u8,
    }
    ibv_flow_tcp_udp_filter { dst_port: u16, src_port: u16 }
    ibv_flow_gre_filter { c_ks_res0_ver: u16, protocol: u16, key: u32 }
    ibv_flow_tunnel_filter { tunnel_id: u32 }
    ibv_flow_spec_action_tag { r#type: u32, size: u16, tag_id: u32 }
    ibv_flow_spec_counter_action { r#type: u32, size: u16, counters: *mut ibv_counters }
}
