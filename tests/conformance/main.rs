//! The conformance suite: the rules of verbs, written once for the simulator and for hardware.
//!
//! Where NICs are known to differ, a test accepts each known outcome, and `tests/simulator` pins
//! the one that each profile gives.

mod addressing;
mod atomics;
mod cm;
mod completions;
mod datagrams;
mod errors;
mod ethernet;
mod lifetimes;
mod memory;
mod posting;
mod rdma;
mod retries;
mod send;
mod shared_receive;
mod states;
mod support;
mod transitions;
mod unreliable;

fn main() -> std::process::ExitCode {
    let suite = verbsim::Test::new().seeds(8);
    #[cfg(feature = "sim")]
    let suite = {
        use verbsim::sim::{Mode, Profile};
        suite.profiles(Profile::all().into_iter().take(4)).modes([Mode::Seeded, Mode::Threaded])
    };
    suite.main()
}
