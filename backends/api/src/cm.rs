//! The connection manager: rdma_cm.

/// One host's rdma_cm.
pub trait Manager: Send + Sync {}
