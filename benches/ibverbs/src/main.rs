//! Posts requests and polls their completions, through verbsim's safe handles or through `rdma-sys`.
//!
//! `scripts/performance --ibverbs` runs it under callgrind. Both sides build each request anew, on
//! an RC QP, and look at the status and the id of each completion.
#![expect(unsafe_code, reason = "the baseline and the provider are C interfaces")]

mod direct;
mod handles;
mod provider;

use std::process::ExitCode;
use std::sync::atomic::Ordering::Relaxed;

const USAGE: &str = "usage: verbsim|rdma-sys send|recv|send-list|recv-list REQUESTS";
/// The requests of a list.
const LIST: usize = 32;
const LEN: u32 = 64;
const LKEY: u32 = 7;

#[derive(Clone, Copy)]
enum Shape {
    Send,
    Recv,
    SendList,
    RecvList,
}

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let Some((run, shape, requests)) = parse(&arguments) else {
        eprintln!("{USAGE}\nREQUESTS is a multiple of {LIST}");
        return ExitCode::from(2);
    };
    // Each completion has the id 1.
    assert_eq!(run(shape, requests), requests, "completions");
    assert_eq!(provider::POSTED.load(Relaxed), requests, "requests");
    ExitCode::SUCCESS
}

/// Makes so many requests, and returns the sum of their completions' ids.
type Side = fn(Shape, u64) -> u64;

fn parse(arguments: &[String]) -> Option<(Side, Shape, u64)> {
    let [side, shape, requests] = arguments else { return None };
    let run: Side = match side.as_str() {
        "verbsim" => |shape, requests| handles::run(shape, requests).expect("nothing can fail"),
        "rdma-sys" => direct::run,
        _ => return None,
    };
    let shape = match shape.as_str() {
        "send" => Shape::Send,
        "recv" => Shape::Recv,
        "send-list" => Shape::SendList,
        "recv-list" => Shape::RecvList,
        _ => return None,
    };
    Some((run, shape, requests.parse().ok().filter(|count| count % LIST as u64 == 0)?))
}
