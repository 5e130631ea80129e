//! The tester against simulated devices, some of which break a rule. `COMPARE_PROGRAMS` widens it.

use std::time::Duration;

use verbsim::sim::{Device, Fabric, Fault, Profile, Schedule, Variation};
use verbsim::{Errno, LinkLayer, PortSelector};
use verbsim_compare::{Comparison, Report};

fn fabric(schedule: Schedule) -> Fabric {
    Fabric::builder().seed(99).schedule(schedule).time_budget(Duration::MAX).build().unwrap()
}

fn device(profile: Profile) -> Device {
    fabric(Schedule::Prompt).add_host("host").add_device(profile).unwrap()
}

/// It has Mellanox's id, so Soft-RoCE's departures are not forgiven it.
fn default_but_for(name: &str) -> Device {
    let variation = Variation::ALL.iter().find(|it| it.name == name).unwrap();
    device(Variation::profile(LinkLayer::ETHERNET, [variation]))
}

fn programs(first_seed: u64, programs: u64) -> Comparison {
    Comparison { selector: PortSelector::new(), first_seed, programs, forgives_departures: true }
}

fn run(comparison: Comparison, device: &Device) -> Report {
    let report = comparison.run(device, |_| {}).unwrap();
    assert!(report.interruption().is_none(), "{report}");
    report
}

fn first_disagreement(comparison: Comparison, device: &Device) -> String {
    let mut reports =
        (0..200).map(|first_seed| run(Comparison { first_seed, ..comparison }, device));
    reports.find(|report| report.disagreeing() > 0).expect("every program agrees").to_string()
}

fn steps_shown(report: &str) -> usize {
    let program = report.split_once("shrunk:").unwrap().1.split_once("At the last step").unwrap().0;
    program.lines().filter(|line| line.trim().starts_with(char::is_numeric)).count()
}

#[test]
fn every_profile_agrees_whatever_its_timing() {
    let count = std::env::var("COMPARE_PROGRAMS").map_or(10, |it| it.parse().unwrap());
    for (number, profile) in (0..).zip(Profile::all()) {
        let device = fabric(Schedule::Unkind).add_host("host").add_device(profile).unwrap();
        let report = run(programs(number << 32, count), &device);
        assert_eq!(report.agreeing(), count, "{report}");
    }
}

#[test]
fn a_wrong_state_is_caught_and_shrunk() {
    let report = first_disagreement(programs(0, 1), &default_but_for("no-sqe"));
    assert!(steps_shown(&report) <= 2, "{report}");
    let has =
        |whose: &str, what: &str| report.lines().any(|it| it.contains(whose) && it.ends_with(what));
    assert!(has("model:", "now in SQE") && has("device:", "now in ERR"), "{report}");
}

#[test]
fn a_missing_event_is_caught_and_shrunk() {
    let report = first_disagreement(programs(0, 1), &default_but_for("no-responder-events"));
    assert!(steps_shown(&report) <= 4, "{report}");
    assert!(report.lines().any(|it| it.contains("model:") && it.contains("event")), "{report}");
}

#[test]
fn a_few_programs_show_nearly_every_variation() {
    // Programs always have one retry, and their SRQs are in their QPs' domain.
    let unreached = ["retry-7-endless", "rnr-takes-a-retry", "srq-uses-qps-pd"];
    let rare = [
        "bad-invalidate-acknowledged",
        "invalidate-waits",
        "key-before-alignment",
        "zero-depth-stalls",
    ];
    let runs = [(Profile::mlx5_roce(), 20), (Profile::efa(), 5), (Profile::rxe(), 45)];
    let reports = runs.map(|(it, count)| run(programs(0, count), &device(it)).to_string()).concat();
    let is_missed = |name: &&str| !reports.contains(&format!(" {name}, first with"));
    let mut missed: Vec<&str> = Variation::ALL.iter().map(|it| it.name).filter(is_missed).collect();
    missed.retain(|name| !unreached.contains(name) && !rare.contains(name));
    assert_eq!(missed, [""; 0]);
}

#[test]
fn a_choice_is_allowed_to_any_device_and_is_named() {
    let report = run(programs(0, 5), &default_but_for("bad-send-enomem")).to_string();
    assert!(report.contains(" 5  agree with the rules"), "{report}");
    assert!(report.contains("bad-send-enomem, first with seed"), "{report}");
}

#[test]
fn a_makers_departures_are_forgiven_only_on_request() {
    let rxe = device(Profile::rxe());
    let report = run(programs(0, 5), &rxe).to_string();
    assert!(report.contains(" 0  disagree") && report.contains("no-responder-events,"), "{report}");
    let strict = Comparison { forgives_departures: false, ..programs(0, 1) };
    assert!(!first_disagreement(strict, &rxe).contains("Recorded departures that were seen"));
}

#[test]
fn a_device_that_goes_away_ends_the_run_and_keeps_what_was_found() {
    let fabric = fabric(Schedule::Prompt);
    let device = fabric.add_host("host").add_device(Profile::roce()).unwrap();
    let unplug = |report: &Report| {
        if report.agreeing() == 2 {
            fabric.inject(Fault::remove_device("host")).unwrap();
        }
    };
    let report = programs(7, 100).run(&device, unplug).unwrap();
    assert_eq!((report.agreeing(), report.disagreeing()), (2, 0));
    assert!(report.to_string().contains("An error ended the run: seed 9: "), "{report}");
}

#[test]
fn a_port_that_is_down_is_refused() {
    let device = device(Profile::roce());
    device.set_link(1, false).unwrap();
    let refusal = programs(0, 1).run(&device, |_| {}).err().unwrap();
    assert_eq!(refusal.errno(), Errno::ENETDOWN);
}
