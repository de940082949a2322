//! Runs a job's trials: queues them, retries those that the infrastructure failed, and stores their
//! results.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};
use drydock_core::text::{self, count};
use drydock_core::{
    Cause, Contest, Event, Flag, JobFolder, JobResults, NetworkPolicy, OrLog, Outcomes,
    PlannedTrial, Remedy, Slot, TrialRecord, VERSION, awake,
};
use drydock_inputs::task::Step;
use drydock_sandbox::engine_timeout;
use drydock_sandbox::images::Images;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tracing::{Instrument, info, info_span, warn};

use crate::admission::{Permits, RetryShare};
use crate::agent::ProbeGuard;
use crate::blocking::blocking;
use crate::challenge::{Allowance, Rounds, ask_to_rerun};
use crate::connection::Connection;
use crate::job::{Job, Work};
use crate::log;
use crate::request::RunOptions;
use crate::trial::{
    self, Allotment, Trial, TrialImages, record_of_unloadable, record_without_images,
};

/// The pause before each retry. So a trial gets three tries in all.
const RETRY_PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(4)];
/// How many trials may be queued, beyond those that run. Queued trials get their images built
/// early. The limit keeps a challenge of 100,000 trials from holding them all in memory.
const MAX_QUEUED: usize = 256;

/// How a job ended.
pub struct JobOutcome {
    /// The job's plan and the results of its trials, as its folder now holds them.
    pub results: JobResults,
    /// Why the job stopped itself, if it did. For example, the provider refused its key.
    pub stop_reason: Option<String>,
    /// In a batch, the results of the phases before this job's.
    pub earlier_phases: Vec<JobResults>,
}

/// Runs the trials that `folder` has no result for. `announce` is first told how many those are. A
/// challenge has several rounds of trials, and each is announced.
pub async fn run_job(
    mut job: Job,
    folder: JobFolder,
    mut connection: Connection,
    announce: impl Fn(usize),
) -> Result<JobOutcome> {
    // `resume` goes back to the same engine. The stored format calls that the plan's cluster.
    let placement = &connection.placement;
    job.plan.cluster = placement.is_worth_storing().then(|| placement.clone());
    job.plan.folder = Some(fs_err::canonicalize(&folder.path)?);
    folder.write_plan(&job.plan)?;
    job.keep_agents(&folder.path)?;
    log::write_to(&folder.path).or_log("opening the job's log");
    folder.set_aside_killed_tries()?;
    job.gateway.iter().try_for_each(|gateway| gateway.record_spending_in(&folder.path))?;
    warn_of_shortfalls(&job, &connection);
    if connection.options.offline {
        warn_of_lost_networks(&job, &connection);
    }
    let so_far = results_so_far(&mut job, &folder.path);
    folder.write_summary(&so_far).or_log("writing the job's summary");
    let agents = text::list_names(job.plan.entries.iter().map(|entry| &*entry.name), 20);
    info!(
        "drydock {VERSION} has {} to run, of {agents}",
        count(so_far.count_unfinished(), "trial")
    );

    // A job that stops itself must not cancel the caller's other jobs.
    connection.options.cancel = connection.options.cancel.child_token();
    let mut images = connection.images();
    images.is_for_one_trial = so_far.count_unfinished() == 1;
    let scheduler =
        Arc::new(Scheduler { job, folder, connection, images, stop_reason: OnceLock::new() });
    scheduler.connection.engine.sweep_in_background();
    let results = scheduler.run_to_the_end(so_far, announce).await;
    scheduler.connection.engine.wait_for_background().await;

    let (folder, results) = (&scheduler.folder, results?);
    if let Err(error) = folder.tidy().and_then(|()| folder.write_summary(&results)) {
        scheduler.stop(format!("{error:#}"));
    }
    let how =
        if scheduler.connection.options.cancel.is_cancelled() { "was stopped" } else { "ended" };
    info!("the job {how} with {} left to run", count(results.count_unfinished(), "trial"));
    let stop_reason = scheduler.stop_reason.get().cloned();
    Ok(JobOutcome { results, stop_reason, earlier_phases: Vec::new() })
}

fn results_so_far(job: &mut Job, folder: &Path) -> JobResults {
    let plan = job.plan.clone();
    let Work::Challenge(_) = job.work else { return JobResults::of(plan, folder) };
    let read = || Contest::new(&plan, Outcomes::read(&plan, folder));
    let contest = job.contest.take().unwrap_or_else(read);
    JobResults::abridged(plan, folder, contest)
}

/// Warns of the tasks that ask for more than the machine has. They get what there is.
fn warn_of_shortfalls(job: &Job, connection: &Connection) {
    let Some(machine) = connection.engine.capabilities().machine else { return };
    let mut tasks_by_shortfall = BTreeMap::<_, Vec<_>>::new();
    for task in &job.tasks {
        if let Some(shortfall) =
            task.environments().find_map(|it| Allotment::shortfall(it, &job.plan.settings, machine))
        {
            tasks_by_shortfall.entry(shortfall).or_default().push(task.name.as_str());
        }
    }
    for (shortfall, tasks) in tasks_by_shortfall {
        let verb = if tasks.len() == 1 { "asks" } else { "ask" };
        let tasks = tasks.join(", ");
        connection
            .options
            .events
            .warn(format!("{tasks} {verb} for {shortfall}, which can change scores"));
    }
}

/// Warns of the tasks whose agents would have had a network, if the job were not offline.
fn warn_of_lost_networks(job: &Job, connection: &Connection) {
    let is_online = |step: &Step| {
        job.plan.settings.network.apply(&step.agent.network) != NetworkPolicy::NoNetwork
    };
    let tasks = job.tasks.iter().filter(|task| task.steps.iter().any(is_online)).count();
    if tasks > 0 && !matches!(job.work, Work::Regrade(_)) {
        connection.options.events.warn(format!(
            "offline, the agent has no network in {} that would give it one, which can change scores",
            count(tasks, "task")
        ));
    }
}

struct Scheduler {
    job: Job,
    folder: JobFolder,
    connection: Connection,
    images: Images,
    stop_reason: OnceLock<String>,
}

/// How a trial leaves the queue.
#[allow(clippy::large_enum_variant, reason = "it is taken apart at once")]
enum Queued<'a> {
    /// It may start. It holds its share of the machine, and perhaps the guard that keeps its
    /// agent's other trials waiting until the agent is known to load.
    Ready(Trial<'a>, Permits<'a>, Option<ProbeGuard<'a>>),
    /// Its result is already known, so it starts no container.
    Skipped(TrialRecord),
}

/// What became of the trials of a round.
#[derive(Default)]
struct Round {
    /// Those that had their turn, whether or not they got a result.
    tried: Vec<Slot>,
    /// Regrades in place whose saved work was not enough.
    unsaved: Vec<Slot>,
}

/// What became of one trial.
enum Turn {
    Taken,
    /// The job was stopped, or its participant could not afford it.
    NotTaken,
    NothingToRegrade,
}

impl Scheduler {
    /// Runs what the job lacks, given its results `so_far`, and returns its results then.
    async fn run_to_the_end(
        self: &Arc<Self>,
        so_far: JobResults,
        announce: impl Fn(usize),
    ) -> Result<JobResults> {
        let Self { job, folder, .. } = &**self;
        let missing = match (&job.work, so_far.contest.is_some()) {
            (Work::Challenge(_), _) => return self.run_rounds(so_far, announce).await,
            // A regrade of a challenge runs no agent, so it can only have the earlier job's trials.
            (Work::Regrade(earlier), true) => {
                let is_done = |it: &PlannedTrial| {
                    TrialRecord::read(&folder.path.join(&it.name))
                        .is_some_and(|it| it.status.is_settled())
                };
                let saved = earlier.trials.iter().filter(|trial| trial.is_settled());
                saved.map(|trial| trial.planned.clone()).filter(|it| !is_done(it)).collect()
            }
            _ => so_far.missing(),
        };
        drop(so_far);
        announce(missing.len());
        self.run_all(missing.into_iter().map(|planned| (planned, None)).collect()).await;
        JobResults::load(&folder.path)
    }

    /// Runs a challenge's rounds, until one has nothing new to try.
    async fn run_rounds(
        self: &Arc<Self>,
        so_far: JobResults,
        announce: impl Fn(usize),
    ) -> Result<JobResults> {
        let JobResults { plan, path, contest, .. } = so_far;
        let mut rounds =
            Rounds { contest: contest.context("the job is no challenge")?, tried: Vec::new() };
        let options = &self.connection.options;
        while !options.cancel.is_cancelled() {
            let trials = rounds.next(&plan, &path)?;
            if trials.is_empty() {
                break;
            }
            self.load_entrants(&trials).await?;
            announce(trials.len());
            let Round { tried, unsaved } = self.run_all(trials).await;
            if !unsaved.is_empty()
                && plan.settings.model.is_some()
                && !options.cancel.is_cancelled()
            {
                let trials = count(unsaved.len(), "trial");
                let summary = format!(
                    "The saved work of {trials} could not be graded again, so only a new run will do."
                );
                if let Some(Err(refusal)) =
                    options.cancel.run_until_cancelled(ask_to_rerun(options, summary)).await
                {
                    self.stop(format!("{refusal:#}"));
                }
            }
            let is_stuck = tried.is_empty() && unsaved.is_empty();
            rounds.learn(&plan, &path, tried, &unsaved);
            if is_stuck {
                break;
            }
        }
        Ok(JobResults::after_batch(plan, &path, rounds.contest, &rounds.tried))
    }

    async fn load_entrants(
        self: &Arc<Self>,
        trials: &[(PlannedTrial, Option<Allowance>)],
    ) -> Result<()> {
        let runs = trials.iter().filter(|(planned, _)| !planned.is_regrade);
        let entries = BTreeSet::from_iter(runs.map(|(planned, _)| planned.entry));
        let scheduler = self.clone();
        blocking(move || {
            let Self { job, folder, .. } = &*scheduler;
            let Work::Challenge(entrants) = &job.work else { return Ok(()) };
            entries.into_iter().try_for_each(|entry| entrants.load(&job.plan, entry, &folder.path))
        })
        .await
    }

    /// Gives each trial a tokio task of its own, and returns once all have ended.
    async fn run_all(self: &Arc<Self>, trials: Vec<(PlannedTrial, Option<Allowance>)>) -> Round {
        let mut round = Round::default();
        let running = self.connection.admission.fixed_limit();
        let mut trials = trials.into_iter();
        let mut spawned = JoinSet::new();
        loop {
            while spawned.len() < running + MAX_QUEUED
                && !self.connection.options.cancel.is_cancelled()
                && let Some((planned, allowance)) = trials.next()
            {
                let scheduler = self.clone();
                let span = info_span!("trial", name = %planned.name);
                let run =
                    async move { (planned.slot(), scheduler.run_trial(&planned, allowance).await) };
                spawned.spawn(run.instrument(span));
            }
            match spawned.join_next().await {
                None => return round,
                Some(Ok((slot, Ok(Turn::Taken)))) => round.tried.push(slot),
                Some(Ok((slot, Ok(Turn::NothingToRegrade)))) => round.unsaved.push(slot),
                Some(Ok((_, Ok(Turn::NotTaken)))) => {}
                Some(Ok((_, Err(error)))) => {
                    self.stop(format!("results cannot be written: {error:#}"))
                }
                Some(Err(panic)) => self.stop(format!("drydock has a bug: {panic}")),
            }
        }
    }

    /// Cancels every trial of the job. The first reason is the one that is reported.
    fn stop(&self, reason: String) {
        tracing::error!("the job is stopping: {reason}");
        self.stop_reason.get_or_init(|| drydock_core::secret::redact(&reason).into());
        self.connection.options.cancel.cancel();
    }

    /// Takes one trial from the queue to its `result.json`.
    async fn run_trial(
        &self,
        planned: &PlannedTrial,
        allowance: Option<Allowance>,
    ) -> Result<Turn> {
        let RunOptions { cancel, events, .. } = &self.connection.options;
        let may_start = || {
            !cancel.is_cancelled() && allowance.as_ref().is_none_or(Allowance::lets_a_trial_start)
        };
        if !may_start() {
            return Ok(Turn::NotTaken);
        }
        let queued = cancel.run_until_cancelled(self.wait_in_queue(planned)).await;
        let record = match queued {
            Some(Queued::Skipped(record)) if !cancel.is_cancelled() => {
                self.folder.begin_trial(&planned.name)?;
                record
            }
            Some(Queued::Ready(mut trial, mut permits, _probe)) if may_start() => {
                trial.budget = allowance.as_ref().map(|allowance| allowance.budget.clone());
                // The future is large, and this keeps it out of the trials that are only queued.
                let record = Box::pin(self.run_with_retries(&trial, &mut permits)).await?;
                if let Some(agent) = self.job.agent(planned) {
                    agent.load_probe.learn_from(&record);
                }
                record
            }
            _ => return Ok(Turn::NotTaken),
        };
        // A regrade in place that gives no grade must not take the place of the work that was paid for.
        let not_regraded = record.flags.get(&Flag::NotRegraded).filter(|_| planned.is_regrade);
        if not_regraded.is_some() || planned.is_regrade && !record.status.is_settled() {
            self.folder.drop_try(&planned.name)?;
            let why = not_regraded.and_then(|why| why.first()).or(record.reason.as_ref());
            if !cancel.is_cancelled() {
                events.warn(format!(
                    "{} was not graded again: {}",
                    planned.name,
                    why.map_or("", |it| it)
                ));
            }
            return Ok(if not_regraded.is_some() { Turn::NothingToRegrade } else { Turn::Taken });
        }
        self.folder.write_try(&self.job.plan, planned, &record)?;
        self.folder.end_trial(&planned.name)?;
        match record.reward {
            Some(reward) => info!("ended with the reward {reward}"),
            None if record.lacks_single_reward() => info!("ended with no single reward"),
            None => warn!("ended as {}: {}", record.status, record.reason.as_deref().unwrap_or("")),
        }
        events.send(Event::Finished { record: Box::new(record) });
        Ok(Turn::Taken)
    }

    /// Waits for a trial's images, for word that its agent loads, and for room on the engine.
    async fn wait_in_queue<'a>(&'a self, planned: &'a PlannedTrial) -> Queued<'a> {
        let job = &self.job;
        let agent = job.agent(planned);
        let images = match TrialImages::of_trial(&self.images, job, planned).await {
            Ok(images) => images,
            Err(error) => return Queued::Skipped(record_without_images(job, planned, &error)),
        };
        let mut probe = None;
        if let Some(agent) = agent.filter(|agent| agent.is_entrant) {
            match agent.load_probe.wait().await {
                Ok(guard) => probe = guard,
                Err(why) => return Queued::Skipped(record_of_unloadable(job, planned, why)),
            }
        }
        let mut trial = Trial::new(job, planned, images, &self.connection);
        let limits = trial.reserved();
        let admission = &self.connection.admission;
        let permits = if trial.shares_gpus() {
            admission.admit_with(limits, RetryShare::All).await
        } else {
            admission.admit(limits, || trial::prewarm(&mut trial)).await
        };
        Queued::Ready(trial, permits, probe)
    }

    /// Tries a trial until it ends in a way whose [`Remedy`] is not another try, or has no try left.
    async fn run_with_retries<'a>(
        &'a self,
        trial: &Trial<'_>,
        permits: &mut Permits<'a>,
    ) -> Result<TrialRecord> {
        let RunOptions { cancel, events, .. } = &self.connection.options;
        let mut pauses = RETRY_PAUSES.into_iter();
        let mut room = RetryShare::Double;
        let mut retries = 0;
        loop {
            let folder = self.folder.begin_trial(&trial.planned.name)?;
            let mut record = trial::run(trial, &folder, retries).await?;
            let Some(cause) = record.cause else { return Ok(record) };
            if let (Cause::Interrupted, Some(reason)) = (cause, self.stop_reason.get()) {
                record.reason = Some(reason.clone());
            }
            let reason = record.reason.clone().unwrap_or_default();
            let remedy = cause.policy().remedy;
            // Only the user suspends drydock, so that uses up no try.
            let pause =
                if cause == Cause::Suspended { Some(Duration::ZERO) } else { pauses.next() };
            let pause = match (remedy, pause) {
                (Remedy::StopJob, _) | (Remedy::RetryThenStopJob, None) => {
                    self.stop(reason);
                    return Ok(record);
                }
                (Remedy::None, _) | (_, None) => return Ok(record),
                _ if cancel.is_cancelled() => return Ok(record),
                (Remedy::Retry | Remedy::RetryWithRoom | Remedy::RetryThenStopJob, Some(pause)) => {
                    pause
                }
            };
            warn!("trying again after: {reason}");
            events.send(Event::Retrying { trial: trial.planned.name.clone(), cause: reason });
            let get_ready = async {
                if remedy == Remedy::RetryWithRoom {
                    *permits = [None, None];
                    let room = std::mem::replace(&mut room, RetryShare::All);
                    let room = if trial.shares_gpus() { RetryShare::All } else { room };
                    *permits = self.connection.admission.admit_with(trial.reserved(), room).await;
                }
                self.wait_for_engine(pause).await;
            };
            cancel.run_until_cancelled(get_ready).await;
            if cancel.is_cancelled() {
                return Ok(record);
            }
            self.folder.write_try(&self.job.plan, trial.planned, &record)?;
            self.folder.set_aside_try(&trial.planned.name)?;
            retries += 1;
        }
    }

    /// Waits for `pause`, and then until the engine answers, since a trial's few retries would not
    /// outlast a restart of the engine. If the engine stays down, the job stops.
    async fn wait_for_engine(&self, pause: Duration) {
        sleep(pause).await;
        let answering = async {
            while !self.connection.engine.is_answering().await {
                sleep(Duration::from_millis(500)).await;
            }
        };
        if awake::timeout(engine_timeout(), answering).await.is_none() {
            self.stop(format!(
                "the engine has not answered for {} s; once it does, run `drydock resume {}`",
                engine_timeout().as_secs(),
                self.folder.path.display()
            ));
        }
    }
}
