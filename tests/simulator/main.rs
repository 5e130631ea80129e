//! What only the simulator has: topologies, virtual time, loss, profiles and explanations.

mod explanations;
mod hostility;
mod kit;
mod loss;
mod profiles;
#[path = "../conformance/support.rs"]
#[allow(unused, reason = "shared with the conformance suite")]
mod support;
mod threads;
mod time;
mod topology;
