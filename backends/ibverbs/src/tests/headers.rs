//! Constants and hand-written layouts, against the installed headers.
//!
//! What those are too old to have is skipped. `CPATH` can name newer ones.

use std::io::Write;
use std::mem::offset_of;
use std::process::{Command, Stdio};

use super::*;
use crate::memory::{self, MrInitAttr};
use crate::post::FLUSH_SLOT;

const INCLUDES: &str = "
    #include <stddef.h>
    #include <infiniband/verbs.h>
    #include <infiniband/mlx5dv.h>
    #include <infiniband/efadv.h>
";

fn run_cc(option: &str, source: &str) -> String {
    let mut cc = Command::new("cc")
        .args([option, "-x", "c", "-"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    cc.stdin.take().unwrap().write_all([INCLUDES, source].concat().as_bytes()).unwrap();
    let output = cc.wait_with_output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

fn headers_have(name: &str) -> bool {
    run_cc("-E", "").contains(name)
}

/// Has the C compiler check that each C expression has our value.
macro_rules! assert_in_c {
    ($($theirs:expr => $ours:expr,)*) => {{
        let checks = [$(format!("_Static_assert(({0}) == {1}ull, \"{0}\");\n", $theirs, $ours)),*];
        run_cc("-fsyntax-only", &checks.concat());
    }};
}

/// Checks the offset and the size of each field.
macro_rules! assert_fields {
    ($theirs:literal, $ours:ty: $($($field:ident).+ = $c_field:literal)*) => {{
        let value: $ours = unsafe { mem::zeroed() };
        assert_in_c! {$(
            format!("offsetof(struct {}, {})", $theirs, $c_field) => offset_of!($ours, $($field).+),
            format!("sizeof ((struct {} *)0)->{}", $theirs, $c_field) =>
                size_of_val(&value.$($field).+),
        )*}
    }};
}

#[test]
fn mlx5dv_is_as_its_header_has_it() {
    assert_fields! { "mlx5dv_qp_init_attr", mlx5::QpInitAttr:
        comp_mask = "comp_mask" create_flags = "create_flags" send_ops_flags = "send_ops_flags"
        dc.dc_type = "dc_init_attr.dc_type" dc.key_or_streams = "dc_init_attr.dct_access_key"
    }
    assert_fields! { "mlx5dv_context", mlx5::DeviceInfo:
        comp_mask = "comp_mask" dc_odp_caps = "dc_odp_caps"
        max_log_concurrent = "dci_streams_caps.max_log_num_concurent"
        max_log_errored = "dci_streams_caps.max_log_num_errored"
    }
    assert_fields! { "mlx5dv_qp_ex", mlx5::QpEx:
        set_dc_addr = "wr_set_dc_addr" set_dc_addr_stream = "wr_set_dc_addr_stream"
    }
    let streams = offset_of!(mlx5::DcInitAttr, key_or_streams);
    assert_in_c! {
        "offsetof(struct mlx5dv_dc_init_attr, dci_streams.log_num_concurent)" => streams,
        "offsetof(struct mlx5dv_dc_init_attr, dci_streams.log_num_errored)" => streams + 1,
        "MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS" => mlx5::HAS_CREATE_FLAGS,
        "MLX5DV_QP_INIT_ATTR_MASK_DC" => mlx5::HAS_DC,
        "MLX5DV_QP_INIT_ATTR_MASK_DCI_STREAMS" => mlx5::HAS_DCI_STREAMS,
        "MLX5DV_DCTYPE_DCT" => mlx5::TYPE_DCT,
        "MLX5DV_DCTYPE_DCI" => mlx5::TYPE_DCI,
        "MLX5DV_CONTEXT_MASK_DC_ODP_CAPS" => mlx5::QUERY_DC_ODP_CAPS,
        "MLX5DV_CONTEXT_MASK_DCI_STREAMS" => mlx5::QUERY_DCI_STREAMS,
        "MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE" => mlx5::DISABLE_SCATTER_TO_CQE,
        "MLX5DV_QP_CREATE_TUNNEL_OFFLOADS" => mlx5::create_flags(QpFlags::TUNNEL_OFFLOADS),
        "MLX5DV_QP_CREATE_TIR_ALLOW_SELF_LOOPBACK_UC" =>
            mlx5::create_flags(QpFlags::SELF_LOOPBACK_UNICAST),
        "MLX5DV_QP_CREATE_TIR_ALLOW_SELF_LOOPBACK_MC" =>
            mlx5::create_flags(QpFlags::SELF_LOOPBACK_MULTICAST),
    }
    if headers_have("max_dc_rd_atom") {
        assert_fields! { "mlx5dv_context", mlx5::DeviceInfo: max_dc_rd_atom = "max_dc_rd_atom" }
        assert_in_c! {
            "offsetof(struct mlx5dv_context, max_dc_init_rd_atom) + 8" =>
                size_of::<mlx5::DeviceInfo>(),
            "MLX5DV_CONTEXT_MASK_MAX_DC_RD_ATOM" => mlx5::QUERY_MAX_DC_RD_ATOM,
        }
    } else {
        assert_in_c! {
            "sizeof(struct mlx5dv_context)" => offset_of!(mlx5::DeviceInfo, max_dc_rd_atom),
        }
    }
}

#[test]
fn efadv_is_as_its_header_has_it() {
    assert_fields! { "efadv_device_attr", efa::DeviceInfo:
        device_caps = "device_caps" max_rdma_size = "max_rdma_size"
    }
    assert_fields! { "efadv_qp_init_attr", efa::QpInitAttr:
        comp_mask = "comp_mask" driver_qp_type = "driver_qp_type"
    }
    assert_fields! { "efadv_cq_init_attr", efa::CqInitAttr:
        comp_mask = "comp_mask" wc_flags = "wc_flags"
    }
    assert_fields! { "efadv_cq", efa::CqEx: read_sgid = "wc_read_sgid" }
    assert_in_c! {
        "EFADV_QP_DRIVER_TYPE_SRD" => efa::TYPE_SRD,
        "EFADV_WC_EX_WITH_SGID" => efa::WITH_SGID,
        "EFADV_DEVICE_ATTR_CAPS_RDMA_READ" => efa::CAN_READ,
    }
    if headers_have("EFADV_DEVICE_ATTR_CAPS_RDMA_WRITE") {
        assert_in_c! { "EFADV_DEVICE_ATTR_CAPS_RDMA_WRITE" => efa::CAN_WRITE, }
    }
}

#[test]
fn newer_verbs_are_as_their_header_has_them() {
    assert_in_c! {
        "IBV_QP_EX_WITH_ATOMIC_WRITE" => SendOps::ATOMIC_WRITE.bits(),
        "IBV_WR_ATOMIC_WRITE" => Opcode::ATOMIC_WRITE.0,
    }
    if headers_have("wr_flush") {
        assert_in_c! {
            "offsetof(struct ibv_qp_ex, wr_flush)" => FLUSH_SLOT,
            "IBV_QP_EX_WITH_FLUSH" => SendOps::FLUSH.bits(),
            "IBV_FLUSH_PERSISTENT" => Placement::PERSISTENT.bits(),
            "IBV_FLUSH_MR" => FlushLevel::MR.0,
        }
    } else {
        assert_in_c! { "sizeof(struct ibv_qp_ex)" => FLUSH_SLOT, }
    }
    if headers_have("ibv_reg_mr_ex") {
        assert_fields! { "ibv_mr_init_attr", MrInitAttr:
            length = "length" access = "access" comp_mask = "comp_mask" iova = "iova" addr = "addr"
            fd = "fd" fd_offset = "fd_offset"
        }
        assert_in_c! {
            "IBV_REG_MR_MASK_IOVA" => memory::HAS_IOVA,
            "IBV_REG_MR_MASK_ADDR" => memory::HAS_ADDR,
            "IBV_REG_MR_MASK_FD" => memory::HAS_FD,
            "IBV_REG_MR_MASK_FD_OFFSET" => memory::HAS_FD_OFFSET,
        }
    }
}

#[test]
fn constants_have_the_values_of_the_headers() {
    macro_rules! same {
        ($ours:ident $value:tt $theirs:ident: $($name:ident = $c_name:ident)*) => {
            $(assert_eq!(u64::from(same!(@ $ours::$name, $value)), same!(@c $theirs::$c_name, $value), stringify!($c_name));)*
        };
        (@ $ours:expr, enum) => { $ours.0 };
        (@ $ours:expr, flag) => { $ours.bits() };
        (@c $theirs:expr, enum) => { $theirs as u64 };
        (@c $theirs:expr, flag) => { u64::from($theirs.0) };
    }
    same!(QpMask flag ibv_qp_attr_mask: STATE = IBV_QP_STATE CUR_STATE = IBV_QP_CUR_STATE
        EN_SQD_ASYNC_NOTIFY = IBV_QP_EN_SQD_ASYNC_NOTIFY ACCESS_FLAGS = IBV_QP_ACCESS_FLAGS
        PKEY_INDEX = IBV_QP_PKEY_INDEX PORT = IBV_QP_PORT QKEY = IBV_QP_QKEY AV = IBV_QP_AV
        PATH_MTU = IBV_QP_PATH_MTU TIMEOUT = IBV_QP_TIMEOUT RETRY_CNT = IBV_QP_RETRY_CNT
        RNR_RETRY = IBV_QP_RNR_RETRY RQ_PSN = IBV_QP_RQ_PSN SQ_PSN = IBV_QP_SQ_PSN CAP = IBV_QP_CAP
        MAX_QP_RD_ATOMIC = IBV_QP_MAX_QP_RD_ATOMIC MAX_DEST_RD_ATOMIC = IBV_QP_MAX_DEST_RD_ATOMIC
        ALT_PATH = IBV_QP_ALT_PATH MIN_RNR_TIMER = IBV_QP_MIN_RNR_TIMER DEST_QPN = IBV_QP_DEST_QPN
        PATH_MIG_STATE = IBV_QP_PATH_MIG_STATE RATE_LIMIT = IBV_QP_RATE_LIMIT);
    same!(Access flag ibv_access_flags: LOCAL_WRITE = IBV_ACCESS_LOCAL_WRITE
        REMOTE_WRITE = IBV_ACCESS_REMOTE_WRITE REMOTE_READ = IBV_ACCESS_REMOTE_READ
        REMOTE_ATOMIC = IBV_ACCESS_REMOTE_ATOMIC ON_DEMAND = IBV_ACCESS_ON_DEMAND
        ZERO_BASED = IBV_ACCESS_ZERO_BASED RELAXED_ORDERING = IBV_ACCESS_RELAXED_ORDERING);
    same!(SendOps flag ibv_qp_create_send_ops_flags: SEND = IBV_QP_EX_WITH_SEND
        RDMA_READ = IBV_QP_EX_WITH_RDMA_READ ATOMIC_FETCH_AND_ADD = IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD);
    same!(DeviceCaps flag ibv_device_cap_flags: SRQ_RESIZE = IBV_DEVICE_SRQ_RESIZE
        AUTO_PATH_MIG = IBV_DEVICE_AUTO_PATH_MIG BAD_QKEY_CNTR = IBV_DEVICE_BAD_QKEY_CNTR);
    same!(Status enum ibv_wc_status: LOC_PROT_ERR = IBV_WC_LOC_PROT_ERR WR_FLUSH_ERR = IBV_WC_WR_FLUSH_ERR
        REM_ACCESS_ERR = IBV_WC_REM_ACCESS_ERR RNR_RETRY_EXC_ERR = IBV_WC_RNR_RETRY_EXC_ERR
        TM_RNDV_INCOMPLETE = IBV_WC_TM_RNDV_INCOMPLETE);
    same!(WcOpcode enum ibv_wc_opcode: FETCH_ADD = IBV_WC_FETCH_ADD RECV = IBV_WC_RECV DRIVER3 = IBV_WC_DRIVER3);
    same!(EventKind enum ibv_event_type: SQ_DRAINED = IBV_EVENT_SQ_DRAINED WQ_FATAL = IBV_EVENT_WQ_FATAL
        QP_LAST_WQE_REACHED = IBV_EVENT_QP_LAST_WQE_REACHED);
    same!(QpState enum ibv_qp_state: RTR = IBV_QPS_RTR SQE = IBV_QPS_SQE ERR = IBV_QPS_ERR);
    same!(QpType enum ibv_qp_type: RC = IBV_QPT_RC UC = IBV_QPT_UC UD = IBV_QPT_UD);
    same!(QpType enum ibv_qp_type: RAW_PACKET = IBV_QPT_RAW_PACKET XRC_SEND = IBV_QPT_XRC_SEND
        XRC_RECV = IBV_QPT_XRC_RECV);
    same!(QpFlags flag ibv_qp_create_flags: BLOCK_SELF_MCAST_LB = IBV_QP_CREATE_BLOCK_SELF_MCAST_LB
        SCATTER_FCS = IBV_QP_CREATE_SCATTER_FCS CVLAN_STRIPPING = IBV_QP_CREATE_CVLAN_STRIPPING);
    same!(SendOps flag ibv_qp_create_send_ops_flags: BIND_MW = IBV_QP_EX_WITH_BIND_MW
        TSO = IBV_QP_EX_WITH_TSO);
    same!(Opcode enum ibv_wr_opcode: LOCAL_INV = IBV_WR_LOCAL_INV TSO = IBV_WR_TSO);
    same!(SendFlags flag ibv_send_flags: IP_CSUM = IBV_SEND_IP_CSUM);
    same!(OdpOps flag ibv_odp_transport_cap_bits: SRQ_RECV = IBV_ODP_SUPPORT_SRQ_RECV);
    same!(WqFlags flag ibv_wq_flags: DELAY_DROP = IBV_WQ_FLAGS_DELAY_DROP);
    same!(HashFields flag ibv_rx_hash_fields: DST_PORT_UDP = IBV_RX_HASH_DST_PORT_UDP
        INNER = IBV_RX_HASH_INNER);
    same!(FlowFlags flag ibv_flow_flags: DONT_TRAP = IBV_FLOW_ATTR_FLAGS_DONT_TRAP
        EGRESS = IBV_FLOW_ATTR_FLAGS_EGRESS);
    same!(Mtu enum ibv_mtu: MTU_256 = IBV_MTU_256 MTU_4096 = IBV_MTU_4096);
    assert_eq!(
        [Errno::EOPNOTSUPP.0, Errno::ENODATA.0, Errno::ETIMEDOUT.0],
        [libc::EOPNOTSUPP, libc::ENODATA, libc::ETIMEDOUT]
    );
}
