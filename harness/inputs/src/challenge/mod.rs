//! A challenge: an organizer's settings and rulings, and a folder of submissions to rank.

mod arrival;
mod config;
mod findings;
mod intake;
mod rulings;
mod screen;
mod screened_files;
mod selection;
#[cfg(test)]
mod tests;

pub use config::Challenge;
pub use intake::{Entrant, intake};
pub use rulings::rule_on_trials;
pub use screen::screen;
pub use selection::Selection;
