//! A job's folder, and the formats of its files.
//!
//! [`JobFolder`] writes the folder, and [`JobResults`] reads it. Harbor's tools read it too. What
//! Harbor has no field for is under the key `drydock`, and only that key is read back.

mod basis;
mod changed_files;
mod files;
mod finding;
mod folder;
mod harbor;
mod index;
mod job;
mod listing;
mod live;
mod metrics;
mod moved;
mod plan;
mod progress;
mod record;
mod rescore;
mod roster;
mod settings;
mod spending;
mod tampering;

pub use basis::{AssumedBasis, Basis, TaskParts};
pub use changed_files::{CHANGED_FILES, ChangedFile, ChangedFiles, FileChange};
pub use files::{FORMAT, write_whole};
pub use finding::{Excerpt, Finding, FindingKind, Passage};
pub use folder::{FAILED_TRIES, JobFolder, RUNNING, SET_ASIDE, make_step_folder};
pub use index::CHANGES_FOLDER;
pub(crate) use index::TrialSummary;
pub use job::{JobResults, StoredTrial, Visibility};
pub use listing::{JobListing, JobProgress, list_jobs, resolve_latest};
pub use live::LiveResults;
pub use metrics::{Metric, MetricValues};
pub use plan::{
    AgentSpec, Entry, MatrixRow, Plan, PlannedTask, PlannedTrial, ReplayMatch, TaskOrigin,
};
pub use progress::{PROGRESS_FILE, ProgressFile, ProgressLine};
pub use record::{
    CallFailures, DownloadTotals, Flag, Hashes, Phases, StepRecord, TimeSpan, TrialRecord,
    VerifierMode, why,
};
pub use roster::{
    Arrival, Exclusion, IntakeResult, Listing, PhaseInfo, Roster, Ruling, Scoring, TieBreak,
    TrialRuling, TrialVerdict, Verdict,
};
pub use settings::{PinnedPath, Settings, TaskAdditions, TimeoutRule, Timeouts};
pub use spending::{Spending, SpendingLog};
pub use tampering::{Tampering, TamperingCheck};
