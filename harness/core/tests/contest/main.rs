//! The code that stops, picks and ranks a challenge's entries, on outcomes that are made up.

#![allow(
    clippy::unwrap_used,
    clippy::print_stdout,
    reason = "these are tests, and some print figures"
)]

mod ranking;
mod simulation;
mod support;
