//! The devices' files in `/sys` and `/dev`.

#[macro_use]
mod support;

use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use support::{ALL_PROFILES, Outcome};

cases! { attributes:
    a_device_and_its_port_are_as_queried on ALL_PROFILES,
    every_gid_slot_is_as_queried on ALL_PROFILES,
    each_device_has_a_place_on_the_pci_bus on ALL_PROFILES,
    the_verbs_file_is_a_character_device,
}

cases! { calls:
    every_spelling_of_a_path_leads_to_it,
    a_relative_path_leads_in_and_out,
    links_read_as_the_kernels_do,
    the_old_stat_functions_work,
    a_real_directory_lists_what_is_added_to_it,
    scandir_and_glob_find_the_devices,
    nothing_can_be_written,
    other_files_stay_as_they_are,
    the_first_look_needs_little_stack,
    a_real_file_can_be_opened_on_a_signal_stack,
}

cases! { counters:
    both_ports_count_each_packet_with_its_headers on ["roce", "ib"],
    processes_add_up_and_a_killed_one_still_counts,
    a_missing_receive_is_counted,
    timeouts_and_failed_completions_are_counted,
    a_multicast_counts_once_at_each_port_that_listens,
    a_raw_frame_counts_with_its_padding_and_checksum,
}

fn shell(script: &str) -> Outcome {
    support::run(&["--device", "mlx5_0", "--device", "mlx5_1=ib"], "bash", &["-ec", script])
}

#[test]
fn the_shells_tools_find_the_files() {
    let script = "
        echo /sys/class/infiniband/* /sys/class/infiniband/*/device/net/*
        ls -lR /sys/class/infiniband/mlx5_0/ /dev/infiniband >/dev/null
        find /sys/devices -name 'uverbs?' -printf '%f ' 2>/dev/null | wc -w
        find /dev/infiniband -type c | sort | xargs
        test $(realpath /sys/class/net/ibsim1/device) = $(readlink -f /sys/class/infiniband/mlx5_1/device)
        cd /sys/class/infiniband/mlx5_1/ports/1
        cat link_layer pkeys/0
        grep -r RoCE gid_attrs/types 2>/dev/null || true
        env pwd -P | cut -d/ -f2,3";
    let outcome = shell(script).succeeds();
    let expected = "\
        /sys/class/infiniband/mlx5_0 /sys/class/infiniband/mlx5_1 \
        /sys/class/infiniband/mlx5_0/device/net/ensim0 /sys/class/infiniband/mlx5_1/device/net/ibsim1\n\
        2\n\
        /dev/infiniband/rdma_cm /dev/infiniband/uverbs0 /dev/infiniband/uverbs1\n\
        InfiniBand\n0xffff\ngid_attrs/types/0:IB/RoCE v1\nsys/devices\n";
    assert_eq!((&*outcome.stdout, &*outcome.stderr), (expected, ""));
}

#[test]
fn a_counter_is_fresh_from_within_its_directory() {
    let program = support::compile("files/counters.c");
    let script = format!(
        "cd /sys/class/infiniband/sim0/ports/1/counters; cat port_xmit_packets
         (cd /; {program:?} a_raw_frame_is_sent); grep -r . | grep port_xmit_packets"
    );
    let outcome = support::run(&["--devices", "2", "--privileged"], "sh", &["-ec", &script]);
    assert_eq!(outcome.succeeds().stdout, "0\nport_xmit_packets:1\n");
}

fn entries_of(directory: &Path) -> usize {
    fs::read_dir(directory).unwrap().count()
}

#[test]
fn the_files_are_made_on_the_first_look_and_end_with_the_fabric() {
    let place = tempfile::tempdir().unwrap();
    let script = "ls /dev /sys/class/net >/dev/null; ls -A $XDG_RUNTIME_DIR | wc -l
        test -d /sys/class/infiniband/sim0; stat -c %a $XDG_RUNTIME_DIR/.verbsim*";
    let mut command = support::command(&[], "sh", &["-ec", script]);
    let outcome = support::finish(command.env("XDG_RUNTIME_DIR", place.path()));
    assert_eq!(outcome.succeeds().stdout, "0\n711\n");
    let has_ended = |_| {
        thread::sleep(Duration::from_millis(10));
        entries_of(place.path()) == 0
    };
    assert!((0..6000).any(has_ended));
}

#[test]
fn the_files_of_a_killed_hub_are_removed_and_a_live_ones_are_not() {
    let place = tempfile::tempdir().unwrap();
    let abandoned = place.path().join(".verbsim-machine-killed");
    fs::create_dir_all(abandoned.join("dev/infiniband")).unwrap();
    let script = format!(
        "ls /sys/class/infiniband; {:?} run --device inner ls /sys/class/infiniband
         ls /sys/class/infiniband",
        support::VERBSIM
    );
    let mut command = support::command(&[], "sh", &["-ec", &script]);
    let outcome = support::finish(command.env("XDG_RUNTIME_DIR", place.path()));
    assert_eq!(outcome.succeeds().stdout, "sim0\ninner\nsim0\n");
    assert!(!abandoned.exists());
}

#[test]
fn a_walk_through_the_hubs_directory_stays_in_it() {
    let (program, place) = (support::compile("files/calls.c"), tempfile::tempdir().unwrap());
    let mut command = support::command(&[], &program, &["a_walk_stays_where_it_began"]);
    support::finish(command.env("XDG_RUNTIME_DIR", place.path())).succeeds();

    // A child that starts in there has not seen its name.
    let script = "test -d /dev/infiniband; cd $XDG_RUNTIME_DIR/.verbsim*/dev; ls; cd ../sys/class
        ls net; test $(realpath .) = $(env pwd -P); env pwd -P | grep -c verbsim
        cd ..; XDG_RUNTIME_DIR=. \"$0\" a_walk_stays_where_it_began";
    let mut command = support::command(&[], "bash", &["-ec", script, program.to_str().unwrap()]);
    let outcome = support::finish(command.env("XDG_RUNTIME_DIR", place.path()));
    assert_eq!(outcome.succeeds().stdout, "infiniband\nensim0\n1\n");
}

#[test]
fn files_that_were_cleared_away_are_written_again() {
    let place = tempfile::tempdir().unwrap();
    let script = "ls /dev/infiniband/uverbs0; find $XDG_RUNTIME_DIR -mindepth 1 -delete
        ls -A $XDG_RUNTIME_DIR; ls /sys/class/infiniband";
    let mut command = support::command(&[], "sh", &["-ec", script]);
    let outcome = support::finish(command.env("XDG_RUNTIME_DIR", place.path()));
    assert_eq!(outcome.succeeds().stdout, "/dev/infiniband/uverbs0\nsim0\n");
}

#[test]
fn a_process_that_has_left_the_fabric_sees_the_real_machine() {
    let script = "env -u VERBSIM_FABRIC ls /sys/class/net; VERBSIM_FABRIC=gone ls /sys/class/net";
    let outcome = shell(script).succeeds().prints("lo\n");
    assert!(!outcome.stdout.contains("sim") && outcome.stderr.is_empty(), "{outcome}");
}

#[test]
#[ignore = "needs root, for a mount namespace"]
fn real_devices_are_hidden_and_missing_directories_are_made_up() {
    let script = r#"mount -t tmpfs none /sys
        mkdir -p /sys/class/infiniband/real0 /sys/class/net/eth0 /sys/class/pci_bus/0000:a1
        "$0" run sh -ec 'ls /sys/class | xargs; ls /sys/class/infiniband /sys/class/net | xargs
            test ! -e /sys/class/infiniband/real0; echo /sys/bus/pci/devices/*/numa_node
            cat /sys/class/infiniband/sim0/device/numa_node'"#;
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-ec", script, support::VERBSIM]);
    let outcome = support::finish(command.env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR")));
    let expected = "infiniband infiniband_verbs misc net pci_bus\n\
        /sys/class/infiniband: sim0 /sys/class/net: ensim0 eth0\n\
        /sys/bus/pci/devices/0001:a0:00.0/numa_node /sys/bus/pci/devices/0001:a1:00.0/numa_node\n-1\n";
    assert_eq!(outcome.succeeds().stdout, expected);
}
