//! rdma_cm on a simulated host.

use std::sync::Arc;

use verbsim_api::cm::Manager;
use verbsim_api::{Errno, Error, Result};

use super::shared::Shared;

pub(super) fn open(_shared: &Arc<Shared>, _nic: u32) -> Result<Box<dyn Manager>> {
    Err(Error::from_errno(Errno::EOPNOTSUPP).in_call("create_event_channel"))
}
