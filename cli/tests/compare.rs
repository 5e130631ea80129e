//! `verbsim compare`, on the devices of `verbsim run`.

mod support;

use support::{Outcome, VERBSIM};

fn compare(fabric: &str, options: &str) -> Outcome {
    let fabric: Vec<&str> = fabric.split_whitespace().chain(["--quiet"]).collect();
    let arguments: Vec<&str> = ["compare"].into_iter().chain(options.split_whitespace()).collect();
    support::run(&fabric, VERBSIM, &arguments)
}

#[test]
fn each_profile_agrees_through_the_c_abi() {
    for (number, profile) in support::ALL_PROFILES.into_iter().enumerate() {
        let options = format!("--programs 6 --seed {number}00");
        let outcome = compare(&format!("--profile {profile}"), &options).succeeds();
        outcome
            .prints(&format!("6 of 6 programs ran, from seed {}:", number * 100))
            .prints(" 0  disagree");
    }
}

#[test]
fn the_report_starts_with_the_command_that_repeats_it() {
    let outcome = compare("--device a --device b=ib", "--gid 0 --programs 2 --dev b --port 1");
    let command = "verbsim compare --dev b --seed 0 --programs 2 --port 1 --gid 0\n";
    assert!(outcome.stdout.starts_with(command), "{outcome}");
    outcome.succeeds().prints("device: b, vendor 0x2c9").prints("1, INFINIBAND, MTU 4096, GID 0");
}

#[test]
fn a_disagreement_gives_a_short_program_and_status_1() {
    let outcome = compare("--profile rxe", "--no-departures --programs 1").exits_with(1);
    outcome
        .prints("Disagreement 1, in 1 of the programs (seed 0)")
        .complains("1 of the programs disagree");
}

#[test]
fn a_device_port_or_gid_that_is_not_there_is_named() {
    for (fabric, options, message) in [
        ("--devices 2", "", "say which device, with --dev; there are sim0, sim1"),
        ("", "--dev mlx5_0", "no device \"mlx5_0\"; there are sim0"),
        ("", "--port 2", "sim0: query_port"),
        ("", "--gid 9", "has no GID at index 9"),
    ] {
        let outcome = compare(fabric, options).exits_with(125).complains(message);
        assert_eq!(outcome.stdout, "");
    }
}
