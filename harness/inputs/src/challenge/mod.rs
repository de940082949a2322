//! A challenge: an organizer's settings and rulings, and a folder of submissions to rank.

mod arrival;
mod config;
mod intake;
mod rulings;
mod selection;
#[cfg(test)]
mod tests;

pub use config::Challenge;
pub use intake::{Entrant, intake};
pub use selection::Selection;
