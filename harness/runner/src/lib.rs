//! Runs drydock's jobs. This is the library behind the `drydock` command.
//!
//! A [`Harness`] takes a [`Request`], runs its trials in containers, writes the job's folder and
//! returns the results. It prints nothing. It reports its progress as [`Event`]s.
//!
//! ```no_run
//! use drydock_runner::{Harness, Request, Run, RunOptions};
//!
//! # async fn example() -> anyhow::Result<()> {
//! let request = Request::Run(Run::new("tasks/hello-world", "oracle"));
//! let job = Harness::default().run(request, RunOptions::default()).await?;
//! assert_eq!(job.results.score(), Some(1.0));
//! # Ok(())
//! # }
//! ```

// Proving that a trial's future is `Send` takes the compiler more than its usual depth.
#![recursion_limit = "256"]

mod admission;
mod agent;
mod blocking;
mod build_images;
mod challenge;
mod connection;
mod copy;
mod doctor;
mod fetch;
mod harness;
mod job;
mod load;
pub mod log;
mod metrics;
mod model_check;
mod request;
mod schedule;
mod shell;
mod task_check;
mod trial;

pub use drydock_core::{Event, Events};
pub use drydock_gateway::{Checkup, ModelLimits, api_formats, check_model};
pub use drydock_gateway::{RecordedCall, read_call, read_exchanges, read_picture};
pub use drydock_inputs as inputs;
pub use drydock_sandbox::downloads::{
    CacheContents, Pruned, RecordSummary, list_cache, prune_cache, verify_cache,
};
pub use drydock_sandbox::{Diagnosis, ENGINES, Health, NoEngine};
pub use tokio_util::sync::CancellationToken;

pub use self::agent::LoadFailure;
pub use self::build_images::BuiltImages;
pub use self::challenge::{Forecast, HostedChallenge, PhasePreview};
pub use self::fetch::FetchOutcome;
pub use self::harness::Harness;
pub use self::model_check::try_model;
pub use self::request::{
    Batch, CheckTasks, Consent, Destination, PlanCheck, Regrade, Request, Resume, Run, RunOptions,
};
pub use self::schedule::{JobOutcome, RunningTrial};
pub use self::task_check::{
    AttackOutcome, AttackReport, AttackResult, ChallengeError, CheckedTask, TaskChecks,
};
pub use self::trial::Fetched;
