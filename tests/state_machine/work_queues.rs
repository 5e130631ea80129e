//! Random sequences of modify, post, frames and polls on a work queue.
