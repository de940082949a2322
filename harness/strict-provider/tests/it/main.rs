//! All of the crate's integration tests, in one binary because linking is slow.

#![allow(clippy::unwrap_used, reason = "a test's helpers fail as tests do")]

mod baseagent_runs;
mod client;
mod replies;
mod rules;
