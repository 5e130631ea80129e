//! The simulated network interfaces, from C programs in `network/` and from iproute2.

mod support;

use std::path::PathBuf;
use std::process::Command;

use support::{Outcome, compile_with, run};

/// What `network/common.h` describes.
const DEVICES: [&str; 4] =
    ["--device=roce0=roce", "--device=ib1=ib", "--device=efa2=efa", "--device=roce3=roce"];

fn compile(source: &str, flags: &[&str]) -> PathBuf {
    let libraries = ["-libverbs", "-lrdmacm", "-ldl"];
    compile_with(&format!("network/{source}.c"), &[flags, &libraries].concat())
}

macro_rules! cases {
    ($($source:ident { $($case:ident,)* })*) => {$(
        mod $source {
            #[allow(dead_code, reason = "only some are run again")]
            pub const CASES: &[&str] = &[$(stringify!($case)),*];

            $(
                #[test]
                fn $case() {
                    let program = crate::compile(stringify!($source), &[]);
                    crate::run(&crate::DEVICES, program, &[stringify!($case)]).succeeds();
                }
            )*
        }
    )*};
}

cases! {
    interfaces {
        getifaddrs_has_the_real_entries_and_then_ours,
        names_and_indexes_lead_to_each_other,
        ioctls_describe_an_interface,
        ioctls_fail_as_the_kernels_do,
        siocgifconf_gives_what_fits,
        ethtool_gives_the_speed_and_the_place,
        verbs_and_rdma_cm_agree_on_each_interface,
        without_a_fabric_there_are_none,
    }
    requests {
        links_come_in_dumps_by_name_and_by_index,
        addresses_are_filtered_as_the_kernel_would,
        each_interface_has_its_routes,
        a_lookup_finds_the_way,
        links_have_kinds_and_statistics,
        changes_are_refused,
        rdma_devices_are_those_of_verbs,
        an_rdma_socket_is_no_routing_socket,
    }
    reading {
        a_peek_leaves_a_datagram_and_a_short_read_cuts_it,
        fortified_and_batched_calls_see_ours,
        answers_keep_the_order_of_one_sends_requests,
        a_reader_may_wait_before_the_request,
        an_unread_answer_ends_with_its_socket,
        a_duplicate_is_known_by_its_address,
        a_child_may_ask_whatever_its_parent_was_doing,
        a_child_may_read_what_its_parent_asked_for,
        malformed_requests_do_no_harm,
    }
    traffic {
        tcp_has_the_ports_address_at_both_ends,
        mapped_addresses_work_too,
        each_address_is_its_own,
        udp_is_answered_from_the_address_that_was_asked,
        batches_are_translated_message_by_message,
        packet_info_names_the_port_both_ways,
        an_address_that_no_port_has_is_refused,
        a_socket_can_be_bound_to_an_interface,
        groups_are_joined_by_address_or_by_index,
        a_group_is_joined_and_left_on_each_interface,
        a_refused_socket_has_no_address,
        an_error_names_the_port_that_sent_it,
        a_scope_may_name_an_interface,
    }
    bystander {
        waits_and_sends_can_be_cancelled,
        waits_can_be_interrupted,
        bad_arguments_get_the_kernels_errors,
        other_calls_neither_allocate_nor_set_errno,
    }
}

#[test]
fn a_long_dump_comes_in_pages() {
    run(&["--devices=32"], compile("reading", &[]), &["a_long_dump_comes_in_pages"]).succeeds();
}

#[test]
fn lists_and_addresses_stay_within_their_memory() {
    for (source, cases) in [("interfaces", interfaces::CASES), ("traffic", traffic::CASES)] {
        let program = compile(source, &["-fsanitize=address"]);
        // The sanitizer itself reads that one's wild pointer.
        for case in cases.iter().filter(|&&case| case != "ioctls_fail_as_the_kernels_do") {
            run(&DEVICES, &program, &[case]).succeeds();
        }
    }
}

#[test]
fn thread_sanitizer_finds_only_the_programs_races() {
    let theirs = concat!(env!("CARGO_TARGET_TMPDIR"), "/network-suppressions");
    std::fs::write(theirs, "race:hand_over").unwrap();
    for way in ["-DPLAIN", "-static-libtsan", "-DOWN_SUPPRESSIONS"] {
        let program = compile("sanitized", &["-fsanitize=thread", way]);
        let run = |case, options: &str| {
            // It needs a known layout.
            let arguments = ["-R", program.to_str().unwrap(), case];
            support::finish(
                support::command(&[], "setarch", &arguments).env("TSAN_OPTIONS", options),
            )
        };
        let options = format!("suppressions='{theirs}'");
        run("threads_ask_at_once", "").succeeds();
        run("threads_ask_at_once", &options).succeeds();
        run("a_socket_orders_two_threads", "").succeeds();
        run("two_threads_race", "").complains("data race");
        run("two_threads_race", &options).succeeds();
    }
}

/// Runs a script under `verbsim run`, in a network namespace that has only loopback and what `set_up` adds.
#[track_caller]
fn in_namespace(set_up: &str, script: &str) -> Outcome {
    let mut unshare = Command::new("unshare");
    unshare.args([
        "--net",
        "sh",
        "-ec",
        &format!("ip link set lo up\n{set_up}\nexec \"$@\""),
        "sh",
    ]);
    unshare.args([support::VERBSIM, "run"]).args(DEVICES).args(["sh", "-ec", script]);
    support::finish(unshare.env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR")))
}

#[test]
#[ignore = "needs root and iproute2"]
fn rdma_names_the_interfaces_that_ip_describes() {
    in_namespace("", "rdma link show -j; rdma -d link show ib1/1; rdma dev show efa2; rdma system")
        .succeeds()
        .prints(r#""ifname":"roce3","port":1,"state":"ACTIVE","physical_state":"LINK_UP","netdev":"ensim3""#)
        .prints("link ib1/1 subnet_prefix fe80:0000:0000:0000 lid 1 sm_lid 1 lmc 0 state ACTIVE")
        .prints("2: efa2: node_type unspecified")
        .prints("netns shared");
    in_namespace("", "ip -j addr show ensim3; ip route; ip route get 198.19.11.9")
        .succeeds()
        .prints(r#"[{"family":"inet","local":"198.19.10.2","prefixlen":24,"#)
        .prints("198.19.10.0/24 dev ensim0 proto kernel scope link src 198.19.10.1")
        .prints("198.19.11.9 dev ibsim1 src 198.19.11.1");
    for refused in ["ip link set ensim0 down", "ip addr add 10.0.0.1/8 dev ibsim1", "rdma resource"]
    {
        in_namespace("", &format!("! {refused}")).succeeds().complains("Operation not supported");
    }
}

#[test]
#[ignore = "needs root and iproute2"]
fn lookups_are_answered_as_for_a_real_interface() {
    let veth = |name, address| {
        format!(
            "ip link add {name} type veth peer name {name}p; ip addr add {address}/24 dev {name}
            ip link set {name} up; ip link set {name}p up"
        )
    };
    let mut script = String::new();
    for to in ["10.9.0.1", "10.9.0.7", "10.8.0.1", "224.1.1.1", "255.255.255.255", "198.19.10.9"] {
        for way in ["from 198.19.10.1", "oif ensim0", "oif ensim0 from 198.19.10.1"] {
            // Whether a link is down yet depends on timing.
            script += &format!(
                "for it in '' fibmatch; do ip route get $it {to} {way} 2>&1 | sed 's/linkdown //'; done\n"
            );
        }
    }
    let other = veth("v0", "10.9.0.1");
    let simulated = in_namespace(&other, &script).succeeds().prints("10.8.0.1 dev ensim0 src");
    let both = format!("{other}\n{}", veth("ensim0", "198.19.10.1"));
    let real = in_namespace(&both, &format!("unset LD_PRELOAD\n{script}")).succeeds();
    assert_eq!(simulated.stdout, real.stdout);
}

#[test]
#[ignore = "needs root and iproute2"]
fn ip_prints_the_real_machine_unchanged_and_first() {
    // Enough for each dump to take several datagrams.
    let addresses = "for n in $(seq 250); do echo addr add 10.1.0.$n/32 dev lo; done | ip -batch -";
    for listing in ["ip -o link", "ip -o addr", "ip -4 route show table local"] {
        let script = format!("LD_PRELOAD= {listing}; echo; {listing}");
        let both = in_namespace(addresses, &script).succeeds().stdout;
        let (real, all) = both.split_once("\n\n").unwrap();
        let ours = all.strip_prefix(real).unwrap_or_else(|| panic!("{both}")).trim();
        assert!(ours.lines().count() >= 3 && ours.lines().all(|it| it.contains("sim")), "{both}");
    }
}

#[test]
#[ignore = "needs root and iproute2"]
fn the_real_machines_addresses_decide_what_is_left_to_it() {
    let case = |source, case| format!("'{}' {case}", compile(source, &[]).display());
    let left_alone = case("traffic", "an_address_of_the_real_machine_is_left_alone");
    in_namespace("", &format!("ip addr add 198.19.10.77/32 dev lo; {left_alone}")).succeeds();
    let configured = case("interfaces", "getaddrinfo_counts_a_ports_address_as_configured");
    in_namespace("", &configured).succeeds();
}
