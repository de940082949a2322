//! Runs a job's trials: queues them, retries those that the infrastructure failed, and stores their
//! results.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Result;
use drydock_core::text::count;
use drydock_core::{
    Cause, Event, JobFolder, JobResults, NetworkPolicy, OrLog, PlannedTrial, Remedy, TrialRecord,
    VERSION, awake,
};
use drydock_inputs::task::Step;
use drydock_sandbox::engine_timeout;
use drydock_sandbox::images::Images;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tracing::{Instrument, info, info_span, warn};

use crate::admission::{Permits, RetryShare};
use crate::agent::ProbeGuard;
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
}

/// Runs the trials that `folder` has no result for. `announce` is first told how many those are.
pub async fn run_job(
    mut job: Job,
    folder: JobFolder,
    mut connection: Connection,
    announce: impl FnOnce(usize),
) -> Result<JobOutcome> {
    // `resume` goes back to the same engine. The stored format calls that the plan's cluster.
    let placement = &connection.placement;
    job.plan.cluster = placement.is_worth_storing().then(|| placement.clone());
    folder.write_plan(&job.plan)?;
    job.keep_agents(&folder.path)?;
    log::write_to(&folder.path).or_log("opening the job's log");
    folder.set_aside_killed_tries()?;
    job.gateway.iter().try_for_each(|gateway| gateway.record_spending_in(&folder.path))?;
    warn_of_shortfalls(&job, &connection);
    if connection.options.offline {
        warn_of_lost_networks(&job, &connection);
    }
    let missing = {
        let so_far = JobResults::load(&folder.path)?;
        folder.write_summary(&so_far).or_log("writing the job's summary");
        so_far.missing()
    };
    let agents = Vec::from_iter(job.plan.entries.iter().map(|entry| &*entry.name)).join(", ");
    info!("drydock {VERSION} has {} to run, of {agents}", count(missing.len(), "trial"));
    announce(missing.len());

    // A job that stops itself must not cancel the caller's other jobs.
    connection.options.cancel = connection.options.cancel.child_token();
    let mut images = connection.images();
    images.is_for_one_trial = missing.len() == 1;
    let scheduler =
        Arc::new(Scheduler { job, folder, connection, images, stop_reason: OnceLock::new() });
    scheduler.connection.engine.sweep_in_background();
    scheduler.run_all(missing).await;
    scheduler.connection.engine.wait_for_background().await;

    let folder = &scheduler.folder;
    let results = JobResults::load(&folder.path)?;
    if let Err(error) = folder.tidy().and_then(|()| folder.write_summary(&results)) {
        scheduler.stop(format!("{error:#}"));
    }
    let how =
        if scheduler.connection.options.cancel.is_cancelled() { "was stopped" } else { "ended" };
    info!("the job {how} with {} left to run", count(results.missing().len(), "trial"));
    Ok(JobOutcome { results, stop_reason: scheduler.stop_reason.get().cloned() })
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
    if tasks > 0 && matches!(job.work, Work::Run(_)) {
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

impl Scheduler {
    /// Gives each trial a tokio task of its own, and returns once all have ended.
    async fn run_all(self: &Arc<Self>, trials: Vec<PlannedTrial>) {
        let running = self.connection.admission.fixed_limit();
        let mut trials = trials.into_iter();
        let mut spawned = JoinSet::new();
        loop {
            while spawned.len() < running + MAX_QUEUED
                && !self.connection.options.cancel.is_cancelled()
                && let Some(planned) = trials.next()
            {
                let scheduler = self.clone();
                let span = info_span!("trial", name = %planned.name);
                spawned.spawn(async move { scheduler.run_trial(&planned).await }.instrument(span));
            }
            match spawned.join_next().await {
                None => return,
                Some(Ok(Ok(()))) => {}
                Some(Ok(Err(error))) => self.stop(format!("results cannot be written: {error:#}")),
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
    async fn run_trial(&self, planned: &PlannedTrial) -> Result<()> {
        let cancel = &self.connection.options.cancel;
        let queued = cancel.run_until_cancelled(self.wait_in_queue(planned)).await;
        let record = match queued {
            Some(Queued::Skipped(record)) if !cancel.is_cancelled() => {
                self.folder.begin_trial(&planned.name)?;
                record
            }
            Some(Queued::Ready(trial, mut permits, _probe)) if !cancel.is_cancelled() => {
                // The future is large, and this keeps it out of the trials that are only queued.
                let record = Box::pin(self.run_with_retries(&trial, &mut permits)).await?;
                if let Some(agent) = self.job.agent(planned) {
                    agent.load_probe.learn_from(&record);
                }
                record
            }
            _ => return Ok(()),
        };
        self.folder.write_try(&self.job.plan, planned, &record)?;
        self.folder.end_trial(&planned.name)?;
        match record.reward {
            Some(reward) => info!("ended with the reward {reward}"),
            None if record.lacks_single_reward() => info!("ended with no single reward"),
            None => warn!("ended as {}: {}", record.status, record.reason.as_deref().unwrap_or("")),
        }
        self.connection.options.events.send(Event::Finished { record: Box::new(record) });
        Ok(())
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
