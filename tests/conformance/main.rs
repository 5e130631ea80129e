//! The conformance suite: the rules of verbs, written once for the simulator and for hardware.
//!
//! Where NICs are known to differ, a test accepts each known outcome, and `tests/simulator` pins
//! the one that each profile gives.

mod addressing;
mod atomics;
mod cm;
mod completions;
mod datagrams;
mod dc;
mod errors;
mod ethernet;
mod lifetimes;
mod memory;
mod multicast;
mod odp_traffic;
mod paging;
mod patterns;
mod placement;
mod players;
mod posting;
#[cfg(all(feature = "sim", target_os = "linux"))]
mod processes;
mod rdma;
mod regions;
mod retries;
mod send;
mod shared_receive;
mod srd;
mod states;
mod support;
mod transitions;
mod unreliable;
mod windows;
mod xrc;

fn main() -> std::process::ExitCode {
    let suite = verbsim::Test::new().seeds(8);
    #[cfg(feature = "sim")]
    let suite = {
        use verbsim::sim::{Mode, Profile};
        suite.profiles(Profile::all()).modes([Mode::Seeded, Mode::Threaded])
    };
    #[cfg(all(feature = "sim", target_os = "linux"))]
    return processes::main(&suite);
    #[cfg(not(all(feature = "sim", target_os = "linux")))]
    suite.main()
}
