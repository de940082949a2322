//! What all of drydock's crates share: the stored formats, scoring, statistics and ranking.
//!
//! This crate knows no container engine, no HTTP and no command line.

pub mod digest;
pub mod event;
pub mod host;
pub mod image;
pub mod leaderboard;
pub mod limits;
pub mod log;
pub mod model;
pub mod network;
pub mod placement;
pub mod results;
pub mod rules;
pub mod score;
pub mod stats;
pub mod text;
pub mod transcript;
pub mod usage;

/// drydock's version, as it is written in results.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Environment variables, by name.
pub type Variables = std::collections::BTreeMap<String, String>;
