//! What the libraries export, and the ways in which a program can load them.

mod absent;
mod exports;
#[path = "../support/mod.rs"]
mod support;
mod ways;
