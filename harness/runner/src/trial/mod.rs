//! One try at one trial: start the containers, run the agent, run the tests, and return the record.
//!
//! [`run`] is the entry point, and [`steps`] has the sequence of a trial.

mod artifacts;
mod containers;
mod context;
mod grade;
mod images;
mod recorder;
mod regrade;
mod setup;
mod steps;
mod trajectory;
mod verifier;

use std::path::Path;

use anyhow::Result;
use drydock_core::transcript::MODEL_CALLS_FILE;
use drydock_core::{Status, TimeSpan, TrialRecord};
use drydock_gateway::{Fault, GatewaySession};

pub use self::containers::{prewarm, start_environment};
pub use self::context::Trial;
pub use self::images::{EnvironmentImages, TrialImages};
use self::recorder::{Recorder, new_record};
pub use self::recorder::{record_of_unloadable, record_without_images};
pub use self::setup::prepare_step;
use crate::job::Work;

/// How one try ended.
pub struct Outcome {
    /// The result. If the try was cut short, this still says how far it got.
    pub record: TrialRecord,
    /// What its model calls cost, as the gateway counted.
    pub spent_usd: Option<f64>,
    /// Why no other trial of the job can succeed either: the key is wrong, or the budget is spent.
    pub stop_job: Option<String>,
}

/// Runs one try of `trial` in the empty `folder`. `retries` is the number of tries before it in
/// this run of the job.
///
/// Whatever goes wrong in the trial is in its record. An error means that the record of model calls
/// could not be opened.
pub async fn run(trial: &Trial<'_>, folder: &Path, retries: u32) -> Result<Outcome> {
    let gateway = open_gateway(trial, folder)?;
    let record = new_record(trial.job, trial.planned, Some(&trial.images));
    let mut recorder = Recorder::new(TrialRecord { retries, ..record }, gateway.clone());
    let work = async {
        match &trial.job.work {
            Work::Run(agents) => {
                steps::run(trial, &agents[trial.planned.entry], folder, &mut recorder).await
            }
            Work::Regrade(earlier) => regrade::run(trial, earlier, folder, &mut recorder).await,
        }
    };
    // Cancelling drops `work`, and with it the containers.
    let mut result = trial.options.cancel.run_until_cancelled(work).await;
    if let Some(Ok(())) = result {
        result = Some(trajectory::write_for(trial, folder).await);
    }

    let Recorder { mut record, gateway_fault, .. } = recorder;
    let mut spent_usd = None;
    if let Some(gateway) = gateway {
        record.usage = gateway.close().await.usage;
        spent_usd = record.usage.cost_usd;
    }
    // A regrade keeps the times of the trial that did the work.
    if let Work::Run(_) = trial.job.work {
        record.time = TimeSpan::since(record.time.started_at);
    }
    match (result, &gateway_fault) {
        (Some(Ok(())), _) => {}
        (None, _) | (_, Some(Fault::JobBudget(_))) => record.status = Status::Cancelled,
        (Some(Err(error)), _) => {
            record.status = Status::InfraError;
            record.reason = Some(format!("{error:#}"));
        }
    }
    let stop_job = match gateway_fault {
        Some(Fault::WrongKey(cause) | Fault::JobBudget(cause)) => Some(cause),
        _ => None,
    };
    Ok(Outcome { record, spent_usd, stop_job })
}

/// Opens the try's own session on the job's gateway, if the job has a model.
fn open_gateway(trial: &Trial<'_>, folder: &Path) -> Result<Option<GatewaySession>> {
    let Some(gateway) = &trial.job.gateway else { return Ok(None) };
    let replayed_job = trial.job.plan.replay_of.as_ref();
    let replay = replayed_job.map(|job| job.join(&trial.planned.name).join(MODEL_CALLS_FILE));
    gateway.open(folder.join(MODEL_CALLS_FILE), replay).map(Some)
}
