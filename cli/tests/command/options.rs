//! The command line, right and wrong.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::support::{self, Outcome};

#[track_caller]
fn refuses<S: AsRef<OsStr>>(arguments: &[S], status: i32, message: &str) {
    let outcome = support::finish(support::verbsim().args(arguments));
    let outcome = outcome.exits_with(status).complains(message);
    assert!(outcome.stderr.starts_with("verbsim: "), "{outcome}");
    assert_eq!(outcome.stderr.lines().count(), 1, "{outcome}");
    assert_eq!(outcome.stdout, "");
}

fn device_names(options: &[&str]) -> Vec<String> {
    let Outcome { stdout, .. } = support::run(options, "ibv_devices", &[]).succeeds();
    stdout.lines().skip(2).map(|line| line.split_whitespace().next().unwrap().into()).collect()
}

#[test]
fn help_names_every_profile() {
    for arguments in [&["--help"][..], &["-h"], &["help"], &["run", "--help"]] {
        let help = support::finish(support::verbsim().args(arguments)).succeeds();
        help.prints("Usage: verbsim run").prints("roce, ib, mlx5-roce, mlx5-ib, efa, rxe");
    }
}

#[test]
fn version_is_the_packages() {
    let outcome = support::finish(support::verbsim().arg("--version")).succeeds();
    assert_eq!(outcome.stdout, format!("verbsim {}\n", env!("CARGO_PKG_VERSION")));
}

#[test]
fn a_wrong_command_line_gets_one_line() {
    let too_long = format!("run --device {} true", "d".repeat(64));
    let too_many: String = (0..33).map(|index| format!("--device d{index} ")).collect();
    for (line, message) in [
        ("", "no command given"),
        ("walk", "no command \"walk\""),
        ("--fast", "invalid option '--fast'"),
        ("compare mlx5_0", "unexpected argument"),
        ("compare --dev", "--dev needs a value"),
        ("compare --programs 0", "--programs takes a number from 1 to"),
        ("compare --port 256", "--port takes a number from 1 to 255, not \"256\""),
        ("compare --seed 1 --seed 2", "--seed is given twice"),
        ("run", "no program given"),
        ("run --", "no program given"),
        ("run --fast true", "invalid option '--fast'"),
        ("run --profile", "--profile needs a value"),
        ("run --fabric -- true", "--fabric needs a value"),
        ("run --fabric= true", "--fabric needs a value"),
        ("run --fabric a/b true", "a fabric's name has"),
        ("run --memlock=1 true", "unexpected argument for option '--memlock'"),
        ("run --profile ib --profile efa true", "--profile is given twice"),
        ("run --profile mlx9 true", "no profile \"mlx9\"; there are roce, ib"),
        ("run --profile mlx9 --device a=ib true", "no profile \"mlx9\""),
        ("run --device a=mlx9 true", "no profile \"mlx9\""),
        ("run --devices 0 true", "--devices is \"0\"; expected 1 to 32"),
        ("run --devices 33 true", "expected 1 to 32"),
        ("run --devices -1 true", "expected 1 to 32"),
        ("run --devices two true", "expected 1 to 32"),
        ("run --devices 2 --device a true", "not both"),
        ("run --device a --device a=ib true", "two devices are called \"a\""),
        ("run --device =ib true", "a device cannot be called \"\""),
        ("run --device a/b true", "a device cannot be called \"a/b\""),
        ("run --device .. true", "a device cannot be called \"..\""),
        ("run --loss 1.5 true", "--loss is \"1.5\"; expected 0 to 1"),
        ("run --loss NaN true", "expected 0 to 1"),
        ("run --loss 1% true", "expected 0 to 1"),
        ("run --seed -1 true", "--seed is \"-1\"; expected 0 to"),
        ("run --time-scale 0 true", "expected 0.001 to 10000"),
        ("run --time-scale inf true", "expected 0.001 to 10000"),
        ("run --fault dorp true", "--fault \"dorp\": "),
        ("run --strict=very true", "--strict takes nothing or =errors"),
        ("run --strict --allow leek true", "\"leek\""),
        ("run --allow leak true", "--allow does nothing without --strict"),
        ("run --pcap - true", "--pcap takes a file's path, not `-`"),
        ("status now", "unexpected argument \"now\""),
        ("fault", "give one fault, or --clear"),
        ("fault --clear drop", "give one fault, or --clear"),
        ("fault drop chance=2", "chance"),
        (&too_long, "a name has up to 63"),
        (&format!("run {too_many} true"), "at most 32 devices"),
    ] {
        refuses(&line.split_whitespace().collect::<Vec<_>>(), 125, message);
    }
    refuses(&["run", "--two\nlines", "true"], 125, "--two\\nlines");
    refuses(&[&b"run"[..], b"--profile", b"\xff", b"true"].map(OsStr::from_bytes), 125, "unicode");
}

#[test]
fn a_wrong_program_gets_one_line_and_the_status_that_env_gives() {
    refuses(&["run", "--", "no-such-program"], 127, "cannot run \"no-such-program\": No such file");
    refuses(&["run", "--", ""], 127, "cannot run \"\"");
    refuses(&["run", "--", "/"], 126, "cannot run \"/\": Permission denied");
}

#[test]
fn options_end_at_the_program() {
    let arguments = ["run", "printf", "%s|", "--help", "--", "--profile", "a b", ""];
    let outcome = support::finish(support::verbsim().args(arguments)).succeeds();
    assert_eq!(outcome.stdout, "--help|--|--profile|a b||");
}

#[test]
fn options_choose_the_devices() {
    assert_eq!(device_names(&[]), ["sim0"]);
    assert_eq!(device_names(&["--devices=3"]), ["sim0", "sim1", "sim2"]);
    assert_eq!(device_names(&["--devices", "32"]).len(), 32);
    assert_eq!(device_names(&["--device", "mlx5_1", "--device", "efa-0.1"]), ["mlx5_1", "efa-0.1"]);
    let longest = "d".repeat(63);
    assert_eq!(device_names(&["--device", &longest]), [longest]);
}

#[test]
fn a_device_has_its_own_profile_or_the_common_one() {
    let options = ["--device", "a", "--profile", "mlx5-ib", "--device", "b=efa"];
    let describe = |name| support::run(&options, "ibv_devinfo", &["-d", name]).succeeds();
    describe("a").prints("0x02c9").prints("link_layer:\t\tInfiniBand");
    describe("b").prints("0x1d0f");
}
