//! Runs whole jobs on the fake engine and tokio's paused clock, so hours pass in milliseconds.
//!
//! The paused clock jumps ahead whenever every task waits. It holds still for `spawn_blocking`, but
//! not for a child process or a socket, so these tests must use neither.

#![allow(clippy::unwrap_used, reason = "a test may panic, and so may its helpers")]

mod admission;
mod cancellation;
mod deadlines;
mod events;
mod retries;
mod support;
