//! A task in Harbor's format.
//!
//! [`Task::load`] parses its `task.toml` (`config`), checks it and fills in every default
//! (`environment`, `step`). [`lint`] and [`show`] serve task authors.

mod additions;
mod compose;
mod config;
mod downloads;
mod environment;
pub(crate) mod harborignore;
mod ignored;
mod lax;
pub mod lint;
mod load;
mod parts;
mod secrets;
pub mod show;
mod step;
#[cfg(test)]
mod tests;

pub use config::{Artifact, Healthcheck, Hook, RewardStrategy};
pub use environment::Environment;
pub use ignored::{Ignored, ignored_warning};
pub use load::Task;
pub use step::Step;

pub use self::additions::checked_additions;
pub(crate) use self::config::mcp_transport;
pub(crate) use self::secrets::note_secrets_of_server;
