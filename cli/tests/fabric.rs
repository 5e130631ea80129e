//! The fabric between processes: progress, failures, what processes share, and its lifetime.

mod support;

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::time::Duration;

macro_rules! cases {
    ($($file:ident: [$($case:ident),* $(,)?],)*) => {$($(
        #[test]
        fn $case() {
            let source = concat!("fabric/", stringify!($file), ".c");
            let program = support::compile_with(source, &["-libverbs", "-lrdmacm"]);
            support::run(&["--privileged"], program, &[stringify!($case)]).succeeds();
        }
    )*)*};
}

cases! {
    progress: [
        one_sided_requests_reach_a_target_that_sleeps,
        a_write_reaches_a_target_that_spins_from_a_writer_that_sleeps,
        programs_that_wait_on_their_memory_miss_no_turn,
        idle_processes_and_their_hub_do_not_wake,
        more_polling_threads_than_cores_lose_no_atomic,
        qps_that_share_a_full_ring_do_not_time_out,
        what_has_arrived_comes_before_a_destroy,
        a_datagram_does_not_find_a_receive_that_is_posted_later,
        closing_the_last_device_leaves_no_thread_or_descriptor,
        what_is_written_to_closed_streams_does_not_reach_the_fabric,
        its_threads_take_no_signal,
    ],
    failures: [
        a_stopped_peer_holds_up_only_its_own_requests,
        a_requester_that_was_stopped_does_not_time_out,
        requests_to_a_stopped_peer_can_be_flushed,
        datagrams_do_not_wait_for_a_stopped_peer_for_ever,
        nothing_piles_up_for_a_stopped_peer,
        a_port_is_free_as_soon_as_its_process_has_been_waited_for,
        what_has_left_a_process_outlives_it,
        a_peer_that_is_killed_while_stopped_fails_what_waited,
        peers_killed_at_any_moment_wedge_nobody_and_leave_nothing,
        a_killed_server_is_disconnected_and_frees_its_port,
        a_child_does_not_hide_its_parents_death,
        nor_does_a_child_that_ran_no_fork_handler,
        a_write_that_its_target_sees_before_it_exits_succeeds,
        a_peer_that_cannot_answer_counts_as_dead,
        exec_ends_the_old_qps_and_can_make_new_ones,
        an_empty_channel_that_does_not_block_answers_without_the_hub,
        the_end_of_the_hub_fails_calls_and_hangs_none,
    ],
    tools: [a_verb_in_a_signal_handler_does_not_hang],
    sharing: [
        no_two_qps_of_a_device_have_one_number,
        an_xrc_target_serves_the_srqs_of_other_processes,
        an_xrc_target_lives_as_long_as_any_process_holds_it,
        an_xrc_error_in_one_process_fails_the_target_for_all,
        the_srq_of_a_dead_process_is_refused,
        each_listening_process_gets_one_copy,
        a_rule_takes_frames_from_a_lesser_rule_of_another_process,
    ],
}

#[test]
fn it_needs_no_call_that_a_container_refuses() {
    let confine = support::compile_with("fabric/confine.c", &[]);
    for (source, case) in [
        ("fabric/progress.c", "one_sided_requests_reach_a_target_that_sleeps"),
        ("fabric/failures.c", "a_killed_server_is_disconnected_and_frees_its_port"),
        ("fabric/failures.c", "a_child_does_not_hide_its_parents_death"),
    ] {
        let program = support::compile_with(source, &["-libverbs", "-lrdmacm"]);
        let mut command = std::process::Command::new(&confine);
        command.args([support::VERBSIM, "run", "--"]).arg(program).arg(case);
        support::finish(command.env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR"))).succeeds();
    }
}

#[test]
fn sanitizers_and_valgrind_find_nothing_in_a_clean_program() {
    let built_with =
        |flag| support::compile_with("fabric/tools.c", &[flag, "-libverbs", "-lrdmacm"]);
    support::run(&[], built_with("-fsanitize=address"), &["a_clean_program_that_forks"]).succeeds();
    // ThreadSanitizer needs a known layout.
    let threads = built_with("-fsanitize=thread");
    support::run(&[], "setarch", &["-R", threads.to_str().unwrap(), "a_clean_program"]).succeeds();
    let plain = built_with("-O0");
    support::run(&[], "valgrind", &["-q", plain.to_str().unwrap(), "a_write_between_processes"])
        .succeeds();
}

/// A command that stays in a fabric until it is dropped, and is then killed.
struct Occupant {
    child: Child,
    address: String,
}

impl Occupant {
    fn new(options: &[&str]) -> Self {
        let mut command = support::command(options, "sh", &["-c", "echo $VERBSIM_FABRIC; read _"]);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let address = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { child, address }
    }
}

impl Drop for Occupant {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

fn unique(name: &str) -> String {
    format!("{name}-{}", std::process::id())
}

fn has_sockets(address: &str) -> bool {
    let sockets = std::fs::read_to_string("/proc/net/unix").unwrap();
    sockets.lines().any(|line| line.ends_with(&format!(" @{address}")))
}

/// The hub holds its listening socket for as long as it lives.
fn wait_for_end(address: &str) {
    let is_over = |_| {
        std::thread::sleep(Duration::from_millis(10));
        !has_sockets(address)
    };
    assert!((0..6000).any(is_over), "{address} is still there");
}

#[test]
fn a_named_fabric_outlives_its_starter_and_ends_with_its_last_command() {
    let name = unique("lab");
    let first = Occupant::new(&["--fabric", &name, "--device", "left", "--device", "right=ib"]);
    let (second, address) = (Occupant::new(&["--fabric", &name]), first.address.clone());
    drop(first);
    support::run(&["--fabric", &name], "ibv_devices", &[])
        .succeeds()
        .prints("left")
        .prints("right");
    assert!(has_sockets(&address));
    drop(second);
    wait_for_end(&address);
    support::run(&["--fabric", &name], "ibv_devices", &[]).succeeds().prints("sim0");
}

#[test]
fn a_fabric_with_other_settings_is_refused() {
    let name = unique("settings");
    let _first = Occupant::new(&["--fabric", &name, "--profile", "ib"]);
    support::run(&["--fabric", &name, "--profile", "ib"], "true", &[]).succeeds();
    support::run(&["--fabric", &name, "--profile", "efa"], "true", &[])
        .exits_with(125)
        .complains("it runs with `--device sim0=ib`, not `--device sim0=efa`");
}

#[test]
fn commands_that_start_and_end_a_fabric_at_once_all_get_in() {
    let name = unique("race");
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                for _ in 0..15 {
                    support::run(&["--fabric", &name], "ibv_devices", &[])
                        .succeeds()
                        .prints("sim0");
                }
            });
        }
    });
}

#[test]
fn a_fabric_lasts_for_a_child_that_outlives_the_command() {
    let script = "echo $VERBSIM_FABRIC; (while [ -e /proc/$$/fd/1 ]; do sleep 0.01; done; sleep 0.2; ibv_devices) &";
    let outcome = support::run(&[], "sh", &["-c", script]).succeeds().prints("sim0");
    wait_for_end(outcome.stdout.lines().next().unwrap());
}

#[test]
fn a_fabric_lasts_for_a_command_that_closes_its_descriptors() {
    let script = "for fd in /proc/$$/fd/???; do fd=${fd##*/}; exec {fd}>&- || exit; done; sleep 0.2; ibv_devices";
    support::run(&[], "bash", &["-c", script]).succeeds().prints("sim0");
}

#[test]
fn a_fabric_lasts_for_a_child_that_inherits_no_descriptor() {
    let script = "import os, subprocess; print(os.environ['VERBSIM_FABRIC'], flush=True); \
                  subprocess.Popen(['sh', '-c', 'sleep 1; ibv_devices'], close_fds=True)";
    let outcome = support::run(&[], "python3", &["-c", script]).succeeds().prints("sim0");
    wait_for_end(outcome.stdout.lines().next().unwrap());
}

#[test]
fn commands_without_a_name_share_nothing() {
    assert_ne!(Occupant::new(&[]).address, Occupant::new(&[]).address);
}

#[test]
#[ignore = "needs root, to be another user"]
fn a_fabric_is_closed_to_other_users() {
    const NOBODY: u32 = 65534;
    let own = Occupant::new(&[]);
    // The hub hangs up on a client that does not check whose it is, and says nothing.
    let client = "import socket, sys; s = socket.socket(socket.AF_UNIX); s.settimeout(60); \
                  s.connect('\\0' + sys.argv[1]); assert s.recv(1) == b''";
    let mut python = std::process::Command::new("/usr/bin/python3");
    support::finish(python.args(["-c", client, &own.address]).current_dir("/").uid(NOBODY))
        .succeeds();

    let program = support::compile_with("fabric/stranger.c", &["-libverbs"]);
    support::run(&[], program, &[]).succeeds();
}

#[test]
#[ignore = "needs root, for a PID namespace"]
fn as_a_containers_first_process_it_passes_signals_and_statuses_and_gives_no_child() {
    let contained = |arguments: &[&str]| {
        let mut unshare = std::process::Command::new("unshare");
        unshare.args(["--pid", "--fork", support::VERBSIM, "run", "--"]).args(arguments);
        support::finish(unshare.env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR")))
    };
    let program = support::compile_with("fabric/progress.c", &["-libverbs", "-lrdmacm"]);
    contained(&[program.to_str().unwrap(), "its_threads_take_no_signal"]).succeeds();
    contained(&["sh", "-c", "trap 'exit 7' USR1; kill -USR1 1; while :; do sleep 0.01; done"])
        .exits_with(7);
    contained(&["sh", "-c", "kill -TERM 1; exec sleep 600"]).exits_with(128 + 15);
}
