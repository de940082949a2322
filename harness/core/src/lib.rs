//! What all of drydock's crates share: the stored formats, scoring, statistics and ranking.
//!
//! This crate knows no container engine, no HTTP and no command line.
//!
//! | modules | what they hold |
//! | --- | --- |
//! | `results` | a job's folder: its plan, and the record of each trial |
//! | `score`, [`stats`] | rewards and scores, and their intervals |
//! | `contest` | which of a challenge's trials to run, and the ranking |
//! | `ledger` | what has happened to a challenge |
//! | [`excerpt`], [`failing_tests`] | the part of a log that says what went wrong |
//! | `blame` | whose fault a failure is, and what follows from it |
//! | [`awake`] | timers that leave out suspensions |
//! | `usage`, [`transcript`] | what an agent spent, and what it did |
//! | `container`, `network`, `placement`, `model`, `rules` | a job's settings |
//! | `event`, `log` | how the libraries report progress and errors without printing |
//! | [`secret`] | finding credentials, and keeping them out of all output |
//! | [`host`] | the one way to run a program on this machine |
//! | [`digest`], [`text`] | hashes, and helpers for reading and showing text |

pub mod awake;
mod blame;
mod container;
mod contest;
pub mod digest;
mod event;
pub mod excerpt;
pub mod failing_tests;
pub mod host;
mod ledger;
mod log;
mod model;
mod network;
mod parallel;
mod placement;
mod results;
mod rules;
mod score;
pub mod secret;
pub mod stats;
pub mod text;
pub mod transcript;
mod usage;

pub use self::blame::*;
pub use self::container::*;
pub use self::contest::*;
pub use self::event::*;
pub use self::ledger::*;
pub use self::log::*;
pub use self::model::*;
pub use self::network::*;
pub use self::parallel::*;
pub use self::placement::*;
pub use self::results::*;
pub use self::rules::*;
pub use self::score::*;
pub use self::usage::*;

/// drydock's version, as it is written in results.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Environment variables, by name.
pub type Variables = std::collections::BTreeMap<String, String>;
