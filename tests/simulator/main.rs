//! What only the simulator has: topologies, virtual time, loss, profiles and explanations.

mod checker;
mod cm;
mod convoys;
mod dc;
mod ethernet;
mod explanations;
mod faults;
mod hostility;
mod kit;
mod loss;
mod manual;
mod outages;
mod paging;
mod profiles;
mod recording;
mod rxe;
mod scenarios;
mod schedules;
mod stress;
#[path = "../conformance/support.rs"]
#[allow(unused, reason = "shared with the conformance suite")]
mod support;
mod threads;
mod time;
mod topology;
mod transports;
mod windows;
mod xrc;

use verbsim::Net;
use verbsim::sim::{Fabric, Profile};

/// A seeded network of the default profile.
fn net(seed: u64) -> Net {
    Net::simulated(&Fabric::new(seed), Profile::roce()).unwrap()
}
