//! A challenge: an organizer's settings and rulings, and a folder of submissions to rank.
//!
//! A batch goes through these modules in turn:
//!
//! 1. `config`, `phases` and `participants` read the organizer's files.
//! 2. `import` enters what a job from before the ledger knows.
//! 3. `folder` lists the submissions, and `intake` checks them and enters them in the ledger.
//!    `file_state` tells when one arrived, and whether it has changed.
//! 4. `rulings` ties the organizer's rulings to code, and `placement` puts each entry in its phase.
//! 5. `season` lists the submissions of one phase, from `standing` or, for a final, from `finalists`.
//! 6. `screen` holds copies and stored answers, and `selection` picks the tasks.
//!
//! A server writes to the same folder and ledger: `upload` takes in one entry, and `teams` tells what each
//! team has sent, may still send, and has chosen.

mod config;
mod file_state;
mod finalists;
mod findings;
mod folder;
mod import;
mod intake;
mod participants;
mod phases;
mod placement;
mod rulings;
mod screen;
mod screened_files;
mod season;
mod selection;
mod standing;
mod teams;
#[cfg(test)]
mod tests;
mod upload;

pub use config::Challenge;
pub use import::import;
pub use intake::{Entrant, Intake};
pub use phases::{EntryRule, Phase};
pub use rulings::KnownTrials;
pub use season::Season;
pub use selection::Selection;
pub use teams::{Choice, Denial, Quota, Teams};
pub use upload::{Receipt, Upload, check_team_name, clear_uploads};
