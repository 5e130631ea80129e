//! The functions that the header's inline calls go through. They refuse by themselves what is null.

use super::{port, query};
use crate::c::verbs_context;

pub fn functions() -> verbs_context {
    let mut table = verbs_context {
        query_device_ex: Some(query::query_device_ex),
        query_rt_values: Some(query::query_rt_values),
        query_port: Some(port::query_port),
        ..verbs_context::default()
    };
    table.context.ops._compat_query_device = Some(query::ibv_query_device);
    table.context.ops._compat_query_port = Some(port::ibv_query_port);
    table
}
