//! Has a C compiler compare every layout and constant with rdma-core's headers.

use std::fmt::Write as _;
use std::io::Write as _;
use std::process::{Command, Stdio};

use verbsim_api as api;

use super::{Layout, Spec};
use crate::{c, cm};

const PRELUDE: &str = "
#include <stddef.h>
#include <infiniband/verbs.h>
#include <infiniband/sa.h>
#include <infiniband/mlx5dv.h>
#include <infiniband/efadv.h>
#include <rdma/ib_user_sa.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_cma.h>
#define MEMBER(tag, member) __typeof__(((struct tag *)0)->member)
#define HOLDS(condition) _Static_assert(condition, #condition);
";

/// What version 44 lacks: structs, constants, and fields behind their struct's name.
#[rustfmt::skip]
const NEWER: &[&str] = &[
    "efadv_sq_depth_attr", "efadv_rq_depth_attr",
    "ibv_mr_init_attr", "efadv_mr_attr", "ibv_port_attr.active_speed_ex", "ibv_qp_ex.wr_flush",
    "verbs_context.free_buf", "verbs_context.alloc_buf", "verbs_context.dm_export_dmabuf_fd",
    "verbs_context.reg_mr_ex", "verbs_context.dealloc_dmah", "verbs_context.alloc_dmah",
    "mlx5dv_context_attr.fds", "mlx5dv_context.max_dc_rd_atom",
    "mlx5dv_context.max_dc_init_rd_atom",
    "mlx5dv_context.reg_c0", "mlx5dv_context.ooo_recv_wrs_caps",
    "efadv_device_attr.inline_buf_size_ex", "efadv_qp_init_attr.flags", "efadv_qp_init_attr.sl",
    "efadv_qp_init_attr.reserved", "efadv_qp_init_attr.wr_flags", "efadv_cq_init_attr.flags",
    "efadv_cq_init_attr.ext_mem_dmabuf", "efadv_cq.wc_is_unsolicited",
    "IBV_REG_MR_MASK_IOVA", "IBV_REG_MR_MASK_ADDR", "IBV_REG_MR_MASK_FD", "IBV_REG_MR_MASK_BUF",
    "IBV_REG_MR_MASK_FD_OFFSET", "IBV_ACCESS_FLUSH_GLOBAL", "IBV_ACCESS_FLUSH_PERSISTENT",
    "IBV_QP_EX_WITH_FLUSH", "IBV_ODP_SUPPORT_FLUSH", "IBV_ODP_SUPPORT_ATOMIC_WRITE",
    "MLX5DV_CONTEXT_MASK_MAX_DC_RD_ATOM", "EFADV_DEVICE_ATTR_CAPS_RDMA_WRITE",
    "IBV_PARENT_DOMAIN_INIT_ATTR_ALLOW_CC_UNPROTECTED_ALLOC",
    "RAI_SA", "RDMA_CM_EVENT_ADDRINFO_RESOLVED", "RDMA_CM_EVENT_USER",
];

macro_rules! specs {
    ($($tag:ident: $filter:ident),*) => {
        &[$(Layout {
            c_type: concat!("struct ", stringify!($tag)),
            size: size_of::<Spec<c::$filter>>(),
            fields: &[
                ("size", std::mem::offset_of!(Spec<c::$filter>, size), size_of::<u16>()),
                ("val", std::mem::offset_of!(Spec<c::$filter>, val), size_of::<c::$filter>()),
                ("mask", std::mem::offset_of!(Spec<c::$filter>, mask), size_of::<c::$filter>()),
            ],
        }),*]
    };
}

const SPECS: &[Layout] = specs! {
    ibv_flow_spec_eth: ibv_flow_eth_filter, ibv_flow_spec_ipv4: ibv_flow_ipv4_filter,
    ibv_flow_spec_ipv4_ext: ibv_flow_ipv4_ext_filter, ibv_flow_spec_ipv6: ibv_flow_ipv6_filter,
    ibv_flow_spec_tcp_udp: ibv_flow_tcp_udp_filter, ibv_flow_spec_gre: ibv_flow_gre_filter,
    ibv_flow_spec_tunnel: ibv_flow_tunnel_filter
};

/// The members of C's unions that go by another's name here.
const SHARED_PLACES: [(&str, &str, &str); 6] = [
    ("ibv_send_wr", "imm_data", "invalidate_rkey"),
    ("ibv_send_wr", "qp_type", "qp_type.xrc.remote_srqn"),
    ("ibv_send_wr", "bind_mw", "tso"),
    ("ibv_wc", "imm_data", "invalidated_rkey"),
    ("ibv_async_event", "element", "element.port_num"),
    ("mlx5dv_dc_init_attr", "dct_access_key", "dci_streams"),
];

/// Ours, and the flags of `verbsim_api` that cross the border as they are.
fn constants() -> Vec<(String, i128)> {
    let ours = c::constants::CONSTANTS.iter().chain(cm::c::CONSTANTS);
    let mut all: Vec<_> = ours.map(|&(name, value)| (name.to_owned(), value)).collect();
    macro_rules! add {
        ($($flags:ident: $prefix:literal),*) => {$(
            let flags = api::$flags::all();
            for (name, bit) in flags.iter_names() {
                all.push(([$prefix, name].concat(), bit.bits().into()));
            }
        )*};
    }
    add! {
        Access: "IBV_ACCESS_", QpMask: "IBV_QP_", SendOps: "IBV_QP_EX_WITH_",
        SendFlags: "IBV_SEND_", WcFlags: "IBV_WC_", HashFields: "IBV_RX_HASH_",
        OdpOps: "IBV_ODP_SUPPORT_", WqFlags: "IBV_WQ_FLAGS_",
        RawPacketCaps: "IBV_RAW_PACKET_CAP_", FlowFlags: "IBV_FLOW_ATTR_FLAGS_"
    }
    all
}

fn assertions(left_out: &[&str]) -> String {
    let mut source = PRELUDE.to_owned();
    let mut holds = |condition: String| writeln!(source, "HOLDS(({condition}))").unwrap();
    let modules = [
        c::attributes::LAYOUTS,
        c::context::LAYOUTS,
        c::flow::LAYOUTS,
        c::kernel::LAYOUTS,
        c::objects::LAYOUTS,
        c::requests::LAYOUTS,
        c::vendors::LAYOUTS,
        cm::c::LAYOUTS,
        SPECS,
    ];
    for &Layout { c_type, size, fields } in modules.into_iter().flatten() {
        let tag = c_type.trim_start_matches("struct ");
        if left_out.contains(&tag) {
            continue;
        }
        let mut is_whole = true;
        for &(field, offset, len) in fields {
            let field = field.trim_start_matches("r#");
            if left_out.contains(&&*format!("{tag}.{field}")) {
                is_whole = false;
                continue;
            }
            holds(format!("sizeof((({c_type} *)0)->{field}) == {len}"));
            holds(match tag {
                "verbs_context" => {
                    format!("sizeof({c_type}) - offsetof({c_type}, {field}) == {}", size - offset)
                }
                _ => format!("offsetof({c_type}, {field}) == {offset}"),
            });
        }
        holds(format!("sizeof({c_type}) {} {size}", if is_whole { "==" } else { "<=" }));
    }
    for (tag, ours, other) in SHARED_PLACES {
        holds(format!("offsetof(struct {tag}, {ours}) == offsetof(struct {tag}, {other})"));
    }
    for (name, value) in constants().iter().filter(|(name, _)| !left_out.contains(&name.as_str())) {
        holds(format!("(long long){name} == {value}LL"));
    }
    source
}

/// What the compiler objects to, if anything.
fn complaints(source: &str, flags: &[String]) -> Option<String> {
    let mut cc = Command::new("cc");
    cc.args(flags).args(["-fsyntax-only", "-x", "c", "-"]);
    let mut cc = cc.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut input = cc.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        scope.spawn(move || input.write_all(source.as_bytes()));
        cc.wait_with_output().unwrap()
    });
    (!output.status.success()).then(|| String::from_utf8_lossy(&output.stderr).into_owned())
}

#[test]
fn layouts_match_the_installed_headers() {
    complaints(&assertions(NEWER), &[]).inspect(|complaints| panic!("{complaints}"));
}

#[test]
#[ignore = "needs rdma-core 65 in RDMA_CORE_PREFIX"]
fn layouts_match_the_newest_headers() {
    let include = format!("-I{}/include", std::env::var("RDMA_CORE_PREFIX").unwrap());
    complaints(&assertions(&[]), &[include]).inspect(|complaints| panic!("{complaints}"));
}

#[test]
fn a_wrong_offset_is_noticed() {
    let wrong = assertions(NEWER)
        .replace("offsetof(struct ibv_wc, wr_id) == 0", "offsetof(struct ibv_wc, wr_id) == 8");
    assert!(complaints(&wrong, &[]).is_some_and(|complaints| complaints.contains("ibv_wc")));
}
