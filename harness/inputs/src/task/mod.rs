//! A task in Harbor's format.
//!
//! [`discover`] finds task folders. [`Task::load`] parses one's `task.toml` (`config`), checks it
//! and fills in every default (`environment`, `step`). [`lint`] and [`show`] serve task authors.

mod compose;
mod config;
mod discover;
mod environment;
pub mod lint;
mod load;
mod secrets;
pub mod show;
mod step;
#[cfg(test)]
mod tests;

pub use config::{Artifact, Healthcheck, Hook, RewardStrategy};
pub use discover::{Filter, discover, discover_one, name_of};
pub use environment::Environment;
pub use load::Task;
pub use step::Step;
