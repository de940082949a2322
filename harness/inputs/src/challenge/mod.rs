//! A challenge: an organizer's settings and rulings, and a folder of submissions to rank.

mod config;
mod intake;
mod rulings;
mod selection;

pub use config::Challenge;
pub use intake::{Entrant, intake};
pub use selection::Selection;
