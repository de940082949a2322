//! drydock runs AI agents on tasks in offline containers and scores them.
//!
//! The command line and its JSON are the interface. `docs/architecture.md` maps the code.

mod agent;
mod challenge;
mod cli;
mod digest;
mod engine;
mod event;
mod gateway;
mod git;
mod host;
mod images;
mod job;
mod leaderboard;
mod network;
mod report;
mod results;
mod sandbox;
mod score;
mod stats;
mod submission;
mod subprocess;
mod task;
#[doc(hidden)]
pub mod testing;
mod text;
mod tls;
mod trajectory;
mod trial;
mod variables;

pub use cli::main;

const VERSION: &str = env!("CARGO_PKG_VERSION");
