//! `drydock batch`: brings the job of each phase that has opened up to date, one after another.
//!
//! [`prepare`] takes in the submissions, [`jobs`] finds each phase's folder, and [`plan`] makes its
//! plan. [`forecast`] says what that will cost. The scheduler then asks [`rounds`] what to run, and
//! [`entrants`] loads the code for it. [`hosted`] runs one batch after another, for a server.

mod entrants;
mod forecast;
mod hosted;
mod jobs;
mod plan;
mod prepare;
mod rounds;

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use drydock_core::{Contest, Event, JobFolder, JobResults, Outcomes, Plan, Spending};

pub use self::entrants::{Entrants, LoadedAgents};
pub use self::forecast::Forecast;
pub use self::hosted::HostedChallenge;
use self::plan::PlannedPhase;
pub use self::plan::load_without_submissions;
use self::prepare::{Prepared, Purpose};
pub use self::rounds::{Allowance, Rounds, ask_to_rerun};
use crate::blocking::blocking;
use crate::connection::Connections;
use crate::job::{Job, JobInputs};
use crate::log;
use crate::request::{Batch, Request, RunOptions};
use crate::schedule::{HostedBatch, HostedRun, JobOutcome, run_job};
use crate::task_check::check_for_challenge;

/// What a batch would do in one phase.
pub struct PhasePreview {
    /// The phase's plan, and where its entries stand. No trial is listed.
    pub results: JobResults,
    /// What has changed since the last batch, a line for each change.
    pub changes: Vec<String>,
    /// What would be graded and run, and what that would cost.
    pub forecast: Forecast,
}

/// Runs a batch. It stops at the first phase that it cannot complete, since the next depends on it.
pub async fn run(
    batch: Batch,
    connections: &Connections,
    hosted: Option<&HostedBatch>,
    options: RunOptions,
) -> Result<JobOutcome> {
    let purpose = if hosted.is_some() { Purpose::Host } else { Purpose::Run };
    let prepared = prepare(&batch, purpose, &options).await?;
    let mut earlier_phases = Vec::<JobResults>::new();
    loop {
        let index = earlier_phases.len();
        let phase = run_phase(&prepared, earlier_phases, connections, hosted, options.clone());
        let mut outcome = log::in_job(phase).await?;
        let is_done = outcome.results.is_complete() && outcome.stop_reason.is_none();
        // The next batch, which has the news, finishes this phase.
        let gives_way = !is_done && hosted.is_some_and(|it| it.replan.is_cancelled());
        if index + 1 == prepared.tasks.len() || options.cancel.is_cancelled() || gives_way {
            return Ok(outcome);
        }
        if !is_done {
            let next =
                prepared.season.challenge.phases[index + 1].name.as_deref().unwrap_or_default();
            options.events.warn(format!("the phase {next} waits until the one before is complete"));
            return Ok(outcome);
        }
        earlier_phases = std::mem::take(&mut outcome.earlier_phases);
        earlier_phases.push(outcome.results);
    }
}

async fn prepare(batch: &Batch, purpose: Purpose, options: &RunOptions) -> Result<Arc<Prepared>> {
    let (batch, options) = (batch.clone(), options.clone());
    blocking(move || Prepared::new(batch, purpose, &options).map(Arc::new)).await
}

/// Plans the phase that comes after `earlier`, and hands those results back.
async fn plan_next(
    prepared: &Arc<Prepared>,
    earlier: Vec<JobResults>,
    connections: &Connections,
    options: &RunOptions,
) -> Result<(PlannedPhase, Vec<JobResults>)> {
    let (prepared, events) = (prepared.clone(), options.events.clone());
    let concurrency = connections.expected_concurrency();
    blocking(move || Ok((PlannedPhase::new(&prepared, &earlier, concurrency, &events)?, earlier)))
        .await
}

async fn run_phase(
    prepared: &Arc<Prepared>,
    earlier: Vec<JobResults>,
    connections: &Connections,
    hosted: Option<&HostedBatch>,
    options: RunOptions,
) -> Result<JobOutcome> {
    // An existing job is locked before it is read. A new job's folder is made last, so that a batch
    // that is refused leaves no job behind.
    let place = prepared.job_after(&earlier);
    let mut hosted_run = hosted.zip(place.existing()).map(|(batch, path)| batch.join(&path));
    let existing = place.existing().map(|path| open_job(&path, hosted_run.as_ref())).transpose()?;
    let (mut planned, mut earlier_phases) =
        plan_next(prepared, earlier, connections, &options).await?;
    if let Some(run) = &hosted_run
        && run.job.is_busy()
        && !(planned.changes.is_empty() && run.job.runs_under(&planned.inputs.plan))
    {
        options.events.preparing("the challenge has changed; the running trials end first".into());
        run.job.until_idle().await;
        run.job.take_ended();
        (planned, earlier_phases) =
            plan_next(prepared, earlier_phases, connections, &options).await?;
    }
    let PlannedPhase { inputs, mut contest, mut changes, mut forecast } = planned;
    // Only the gateway of the trials that are running knows what is left of the job's limit.
    let gateway_in_use = hosted_run.as_ref().and_then(|run| run.job.gateway_in_use());
    let spending = place.existing().as_deref().map(Spending::read).transpose()?.flatten();
    let mut job = Job::new(inputs, spending.unwrap_or_default().spent_usd)?;
    if gateway_in_use.is_some() {
        job.rows[0].gateway = gateway_in_use;
    }

    // A phase that is over and complete needs no check, so its tasks' images and downloads may be gone.
    let is_last = earlier_phases.len() + 1 == prepared.tasks.len();
    let is_idle = !is_last && contest.count_wanted(&job.plan) == 0;
    if !is_idle {
        say_or_ask(&forecast, &job.plan, &[&prepared.news[..], &changes].concat(), &options)
            .await?;
    }
    let connection = connections.get(&job.tasks, &job.plan.cluster, options).await?;
    if !is_idle {
        let unchecked = job.plan.clone();
        check_for_challenge(&mut job, &Request::Batch(prepared.batch.clone()), &connection).await?;
        // Only the check shows whether tests now download something else.
        let found = job.plan.changes_since(&unchecked);
        if !found.is_empty() {
            contest = Contest::new(&job.plan, Outcomes::read(&job.plan, &place.path()));
            forecast = Forecast::of(
                &job.plan,
                &job.tasks,
                &contest,
                None,
                &place.path(),
                forecast.concurrency,
            );
            say_or_ask(&forecast, &job.plan, &found, &connection.options).await?;
            changes.extend(found);
        }
    }
    let folder = existing.map_or_else(|| place.create().map(Arc::new), Ok)?;
    if let Some(batch) = hosted {
        let run = hosted_run.get_or_insert_with(|| batch.join(&folder.path));
        run.job.adopt(&folder, &mut job, &contest, !changes.is_empty());
    }
    jobs::enter(prepared, &job.plan, &folder.path, &earlier_phases, changes, &forecast)?;
    let events = connection.options.events.clone();
    let announce = |count| events.send(Event::TrialsPlanned { count: Some(count) });
    let job = Job { contest: Some(contest), hosted: hosted_run, ..job };
    Ok(JobOutcome { earlier_phases, ..run_job(job, folder, connection, announce).await? })
}

/// Locks the job in `path`, and puts in order what a drydock that was killed has left there.
fn open_job(path: &Path, hosted: Option<&HostedRun>) -> Result<Arc<JobFolder>> {
    let folder = match hosted {
        Some(run) => run.job.lock(path)?,
        None => Arc::new(JobFolder::open(path)?),
    };
    if hosted.is_none_or(|run| !run.job.is_busy()) {
        folder.set_aside_killed_tries()?;
        let regraded = Plan::load(path)?.regrade_of;
        regraded.map_or(Ok(()), |job| Spending::inherit(&job, path))?;
    }
    Ok(folder)
}

/// Says what has changed and what it will cost. If that means paying for trials again, asks first.
async fn say_or_ask(
    forecast: &Forecast,
    plan: &Plan,
    changes: &[String],
    options: &RunOptions,
) -> Result<()> {
    let summary = forecast.describe(plan, changes, "will");
    if forecast.needs_consent {
        return ask_to_rerun(options, summary).await;
    }
    options.events.preparing(summary);
    Ok(())
}

/// Says what a batch would do in each phase that has opened, after checking the model's key.
pub async fn preview(
    batch: Batch,
    connections: &Connections,
    options: RunOptions,
) -> Result<Vec<PhasePreview>> {
    let prepared = prepare(&batch, Purpose::Preview, &options).await?;
    if let Some(gateway) = &prepared.gateway {
        gateway.check_key(&options.events).await?;
    }
    let mut results = Vec::new();
    let mut plans = Vec::new();
    for _ in &prepared.tasks {
        let folder = prepared.job_after(&results).path();
        let (planned, earlier) = plan_next(&prepared, results, connections, &options).await?;
        let PlannedPhase { inputs, contest, mut changes, forecast } = planned;
        results = earlier;
        results.push(JobResults::abridged(inputs.plan, &folder, contest));
        if plans.is_empty() {
            changes.splice(0..0, prepared.news.clone());
        }
        plans.push((changes, forecast));
    }
    let preview = |(results, (changes, forecast))| PhasePreview { results, changes, forecast };
    Ok(results.into_iter().zip(plans).map(preview).collect())
}

/// The inputs of the last phase that has opened, with the code of every entry loaded.
pub async fn load_all(
    batch: &Batch,
    connections: &Connections,
    options: &RunOptions,
) -> Result<JobInputs> {
    let prepared = prepare(batch, Purpose::BuildImages, options).await?;
    let mut results = Vec::new();
    loop {
        let folder = prepared.job_after(&results).path();
        let (PlannedPhase { inputs, contest, .. }, earlier) =
            plan_next(&prepared, results, connections, options).await?;
        results = earlier;
        if results.len() + 1 == prepared.tasks.len() {
            return blocking(move || Entrants::load_all(inputs)).await;
        }
        results.push(JobResults::abridged(inputs.plan, &folder, contest));
    }
}
