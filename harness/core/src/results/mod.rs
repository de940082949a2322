//! A job's folder, and the formats of its files.
//!
//! [`JobFolder`] writes the folder, and [`JobResults`] reads it. Harbor's tools read it too. What
//! Harbor has no field for is under the key `drydock`, and only that key is read back.

mod files;
mod folder;
mod harbor;
mod job;
mod plan;
mod record;
mod rescore;
mod roster;
mod spending;
mod tampering;

pub use files::{FORMAT, write_whole};
pub use folder::{FAILED_TRIES, JobFolder, make_step_folder};
pub use job::{JobResults, StoredTrial};
pub use plan::{AgentSpec, Entry, Plan, PlannedTask, PlannedTrial, Settings, TaskOrigin};
pub use record::{
    CallFailures, DownloadTotals, Flag, Hashes, Phases, StepRecord, TimeSpan, TrialRecord,
    VerifierMode, why,
};
pub use roster::{IntakeResult, Listing, Roster, Ruling, Verdict};
pub use spending::{Ledger, Spending};
pub use tampering::{Tampering, TamperingCheck};
