//! Decides which of a challenge's trials to run, and ranks its entries. Nothing here does I/O.
//!
//! All of it is worked out anew from the plan and the trials' [`Outcomes`], so a job that was stopped,
//! edited or moved needs no other state.
//!
//! | module | decides |
//! | --- | --- |
//! | `outcomes` | whether a stored trial still counts, and what it earns |
//! | `stopping` | whether an entry has fallen too far behind to go on |
//! | `progress` | which trials each entry needs next, and which entry of a team is ranked |
//! | `leaderboard` | the rows and their ranks |

mod leaderboard;
mod outcomes;
mod progress;
mod stopping;

pub use self::leaderboard::{
    Row, Standing, TIE, count_flags, every_row, leaderboard, rows_by_participant, score_digits,
};
pub use self::outcomes::{Flags, Outcomes, Series, Slot, TrialOutcome, Validity};
pub use self::progress::{Contest, EntryProgress, Stage};
pub use self::stopping::Behind;
