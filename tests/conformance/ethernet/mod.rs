//! Raw Ethernet. On hardware, frames come back through the port's loopback, and tests that run at
//! once share that port: so each sender has a source address of its own, which its rules match.

mod counters;
mod frame;
mod lifetimes;
mod offloads;
mod rig;
mod rss;
mod rules;
mod steering;
mod traffic;
mod work_queues;
