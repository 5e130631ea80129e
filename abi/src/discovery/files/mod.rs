//! Hooks on the calls that take a path. One that is [simulated](verbsim_shm::machine::Mount) is led
//! into the hub's directory, where the kernel does the rest.

mod listing;
mod matching;
mod names;
mod open;
mod path;
mod route;
mod status;
mod whereabouts;
