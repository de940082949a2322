//! One try at one trial: start the containers, run the agent, run the tests, and return the record.
//!
//! [`run`] is the entry point, and [`steps`] has the sequence of a trial.

mod artifacts;
mod attributes;
mod changed_files;
mod changes;
mod containers;
mod context;
mod control;
mod downloads;
mod grade;
mod images;
mod limits;
mod protected;
mod recorder;
mod regrade;
mod setup;
mod starvation;
mod steps;
mod tampering;
mod trajectory;
mod verifier;

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use drydock_core::awake::Stopwatch;
use drydock_core::transcript::MODEL_CALLS_FILE;
use drydock_core::{AgentStop, Blame, Cause, Failure, Flag, Remedy, Status, TimeSpan, TrialRecord};
use drydock_gateway::GatewaySession;

pub use self::containers::{prewarm, start_environment};
pub use self::context::Trial;
pub use self::downloads::{
    Fetched, LOG_FILE as DOWNLOAD_LOG, References, fetch, record_id, record_name,
};
pub use self::images::{EnvironmentImages, TrialImages};
pub use self::limits::Allotment;
use self::recorder::{Recorder, new_record};
pub use self::recorder::{record_of_unloadable, record_without_images};
pub use self::regrade::recover_secrets;
pub use self::setup::prepare_step;
pub use self::tampering::Solution;

/// Runs one try of `trial` in the empty `folder`. `retries` is the number of tries before it in
/// this run of the job.
///
/// Whatever goes wrong in the trial is in its record. An error means that the record of model calls
/// could not be opened.
pub async fn run(trial: &Trial<'_>, folder: &Path, retries: u32) -> Result<TrialRecord> {
    let stopwatch = Stopwatch::start();
    let gateway = open_gateway(trial, folder)?;
    let record = new_record(trial.job, trial.planned, Some(&trial.images));
    let limits = trial.allotment(&trial.task.environment).limits;
    let agent_network = trial.agent_network(&trial.task.steps[0]);
    let verifier_network = trial.verifier_network(&trial.task.steps[0]);
    let record = TrialRecord { retries, limits, agent_network, verifier_network, ..record };
    let mut recorder = Recorder::new(record, gateway.clone());
    let work = downloads::run(trial, folder, &mut recorder);
    // Cancelling drops `work`, and with it the containers.
    let ended = trial.options.cancel.run_until_cancelled(work).await;
    let mut failure = ended.map_or(Some(Cause::Interrupted.because("interrupted")), Result::err);
    if let Some(gateway) = gateway {
        let metered = gateway.close().await;
        // A lost container does not hide that the job must stop.
        let stops_job = |it: &Failure| it.cause.policy().remedy == Remedy::StopJob;
        failure = metered.failure.clone().filter(stops_job).or(failure);
        recorder.metered(metered);
    }
    if failure.as_ref().is_none_or(|failure| failure.blame() == Blame::Agent) {
        failure = trajectory::write_for(trial, folder).await.err().map(Failure::from).or(failure);
    }
    let mut record = conclude(trial, recorder, failure, stopwatch.suspended());
    // A regrade keeps the times of the trial that did the work.
    if trial.job.agent(trial.planned).is_some() {
        record.time = TimeSpan::since(record.time.started_at);
    }
    Ok(record)
}

/// Runs the agent and the tests, or in a regrade only the tests.
async fn work(trial: &Trial<'_>, folder: &Path, recorder: &mut Recorder) -> Result<(), Failure> {
    match trial.job.agent(trial.planned) {
        Some(agent) => Box::pin(steps::run(trial, agent, folder, recorder)).await,
        None => Ok(Box::pin(regrade::run(trial, folder, recorder)).await?),
    }
}

/// Gives a try its final status. A pass stands, whatever the machine did. Any other score stands
/// only if the try was not starved, and did not go wrong around a suspension.
fn conclude(
    trial: &Trial<'_>,
    recorder: Recorder,
    failure: Option<Failure>,
    suspended: Duration,
) -> TrialRecord {
    let Recorder { mut record, starved, overran, .. } = recorder;
    if !suspended.is_zero() {
        tracing::warn!("drydock was suspended for {} s", suspended.as_secs());
        record.suspended_seconds = Some(suspended.as_secs_f64());
    }
    if let Some(failure) = failure {
        if failure.blame() == Blame::Agent {
            record.agent_stop.get_or_insert(match failure.cause {
                Cause::OutOfMemory => AgentStop::OutOfMemory,
                _ => AgentStop::Crashed,
            });
        }
        record.fail(failure);
    }
    if trial.is_pass(record.reward) || record.flags.contains_key(&Flag::NotRegraded) {
        return record;
    }
    let is_scored = record.status.is_settled();
    let is_retried = record
        .cause
        .is_some_and(|it| !matches!(it.policy().remedy, Remedy::None | Remedy::StopJob));
    let finished_on_time = record.status == Status::Graded
        && matches!(record.agent_stop, Some(AgentStop::Finished | AgentStop::Budget))
        && !overran;
    if !suspended.is_zero() && (is_retried || is_scored && !finished_on_time) {
        let seconds = suspended.as_secs();
        record.fail(Cause::Suspended.because(format!("drydock was suspended for {seconds} s")));
    } else if let Some(starved) = starved.filter(|_| is_scored) {
        record.fail(starved);
    } else if is_scored {
        let limits = record.limits_reached.iter().cloned();
        record.reason =
            record.reason.take().into_iter().chain(limits).reduce(|a, b| format!("{a}; {b}"));
    }
    record
}

/// Opens the try's own session on the job's gateway, if the job has a model.
fn open_gateway(trial: &Trial<'_>, folder: &Path) -> Result<Option<GatewaySession>> {
    let gateway = trial.job.row(trial.planned).gateway.as_ref();
    let Some(gateway) = gateway.filter(|_| !trial.planned.is_regrade) else {
        return Ok(None);
    };
    let gateway = trial.budget.clone().map_or(gateway.clone(), |it| gateway.for_participant(it));
    let plan = &trial.job.plan;
    let recorded_trial =
        plan.replay_of.as_ref().map(|job| job.join(plan.name_in_replayed_job(trial.planned)));
    let replay = recorded_trial.map(|folder| (folder.join(MODEL_CALLS_FILE), plan.replay_match));
    let timeouts = trial.task.steps.iter().map(|step| trial.agent_timeout(step));
    let agent_time = timeouts.fold(Duration::ZERO, Duration::saturating_add);
    gateway.open(folder.join(MODEL_CALLS_FILE), replay, agent_time).map(Some)
}
