//! Agents that cheat on purpose, to show where a task is weak. They use no model.
//!
//! Each attack of the [`battery`] is a shell script. [`prepare`] works out its arguments for a task,
//! and [`run`] runs it in the task's container. [`search`] looks through the image for answers.

mod battery;
mod named_paths;
mod prepare;
mod run;
pub mod search;
mod task_files;

pub use self::battery::{Attack, BATTERY, FOUND_ANSWER};
pub use self::prepare::{Attacker, Target};
pub use self::run::run;
