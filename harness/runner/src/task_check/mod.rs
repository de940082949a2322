//! Checks that a task's tests tell work from no work: `oracle` must pass them, and `nop` must not.
//!
//! [`oracle_and_nop`] is the check. A task's [`author`] asks for it with `task check`, and a
//! [`challenge`] needs it to pass before any submission runs. [`same_downloads`] holds its job to
//! what the tests downloaded then. Both can go on to run [`attacks`], which check that the tests
//! tell work from cheating.

mod attack_report;
mod attacks;
mod author;
mod challenge;
mod oracle_and_nop;
mod same_downloads;

pub use attack_report::{AttackOutcome, AttackReport, AttackResult};
pub use author::{CheckedTask, TaskChecks, check_for_author};
pub use challenge::{ChallengeError, check_for_challenge};
