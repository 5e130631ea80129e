//! The names of values, which programs print and scripts look for, and the codes of rates.

use std::ffi::{CStr, c_char, c_int};

const UNKNOWN: &CStr = c"unknown";

fn name(names: &[&'static CStr], value: c_int) -> *const c_char {
    usize::try_from(value).ok().and_then(|index| names.get(index)).unwrap_or(&UNKNOWN).as_ptr()
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_wc_status_str(status: c_int) -> *const c_char {
    const NAMES: [&CStr; 24] = [
        c"success",
        c"local length error",
        c"local QP operation error",
        c"local EE context operation error",
        c"local protection error",
        c"Work Request Flushed Error",
        c"memory management operation error",
        c"bad response error",
        c"local access error",
        c"remote invalid request error",
        c"remote access error",
        c"remote operation error",
        c"transport retry counter exceeded",
        c"RNR retry counter exceeded",
        c"local RDD violation error",
        c"remote invalid RD request",
        c"aborted error",
        c"invalid EE context number",
        c"invalid EE context state",
        c"fatal error",
        c"response timeout error",
        c"general error",
        c"TM error",
        c"TM software rendezvous",
    ];
    name(&NAMES, status)
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_event_type_str(event: c_int) -> *const c_char {
    const NAMES: [&CStr; 21] = [
        c"CQ error",
        c"local work queue catastrophic error",
        c"invalid request local work queue error",
        c"local access violation work queue error",
        c"communication established",
        c"send queue drained",
        c"path migrated",
        c"path migration request error",
        c"local catastrophic error",
        c"port active",
        c"port error",
        c"LID change",
        c"P_Key change",
        c"SM change",
        c"SRQ catastrophic error",
        c"SRQ limit reached",
        c"last WQE reached",
        c"client reregistration",
        c"GID table change",
        c"WQ fatal",
        c"Device link speed change",
    ];
    name(&NAMES, event)
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_node_type_str(node_type: c_int) -> *const c_char {
    const NAMES: [&CStr; 8] = [
        UNKNOWN,
        c"InfiniBand channel adapter",
        c"InfiniBand switch",
        c"InfiniBand router",
        c"iWARP NIC",
        c"usNIC",
        c"usNIC UDP",
        c"unspecified",
    ];
    name(&NAMES, node_type)
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_port_state_str(state: c_int) -> *const c_char {
    name(&[c"no state change (NOP)", c"down", c"init", c"armed", c"active", c"active defer"], state)
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_wr_opcode_str(opcode: c_int) -> *const c_char {
    const NAMES: [&CStr; 16] = [
        c"rdma-write",
        c"rdma-write-with-imm",
        c"send",
        c"send-with-imm",
        c"rdma-read",
        c"atomic-cmp-and-swp",
        c"atomic-fetch-and-add",
        c"local-inv",
        c"bind-mw",
        c"send-with-inv",
        c"tso",
        c"driver1",
        UNKNOWN,
        UNKNOWN,
        c"flush",
        c"atomic-write",
    ];
    name(&NAMES, opcode)
}

/// By `ibv_rate` from [`FIRST_RATE`] on: the Mbit/s, and the multiple of 2.5 Gbit/s or -1.
#[rustfmt::skip]
const RATES: [(c_int, c_int); 23] = [
    (2500, 1), (10_000, 4), (30_000, 12), (5000, 2), (20_000, 8), (40_000, 16), (60_000, 24),
    (80_000, 32), (120_000, 48), (14_062, -1), (56_250, -1), (112_500, -1), (168_750, -1),
    (25_781, -1), (103_125, -1), (206_250, -1), (309_375, -1), (28_125, 11), (53_125, 20),
    (425_000, 160), (637_500, 240), (850_000, 320), (1_275_000, 480),
];
const FIRST_RATE: c_int = 2;
const UNLIMITED: c_int = 0;

fn rates() -> impl Iterator<Item = (c_int, (c_int, c_int))> {
    (FIRST_RATE..).zip(RATES)
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_rate_to_mbps(rate: c_int) -> c_int {
    rates().find(|&(code, _)| code == rate).map_or(-1, |(_, (mbps, _))| mbps)
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_rate_to_mult(rate: c_int) -> c_int {
    rates().find(|&(code, _)| code == rate).map_or(-1, |(_, (_, multiple))| multiple)
}

#[unsafe(no_mangle)]
pub extern "C" fn mbps_to_ibv_rate(mbps: c_int) -> c_int {
    rates().find(|&(_, (its, _))| its == mbps).map_or(UNLIMITED, |(code, _)| code)
}

#[unsafe(no_mangle)]
pub extern "C" fn mult_to_ibv_rate(multiple: c_int) -> c_int {
    rates().find(|&(_, (_, its))| its == multiple && its > 0).map_or(UNLIMITED, |(code, _)| code)
}
