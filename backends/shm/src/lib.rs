//! The fabric between processes. It serves `verbsim run`, and is not a stable interface.
#![cfg(target_os = "linux")]

mod entry;
mod member;
pub mod memory;
mod settings;

pub use entry::{Ticket, enter, is_hub, serve};
pub use member::{DeviceInfo, Member};
pub use settings::{DeviceSettings, Settings};
