//! Runs a job from its plan to its results. [`queue`] runs the trials: all at once in a plain job, and a
//! round at a time in a challenge. Under a server, rounds overlap: see [`hosted`] and [`shared_job`].

mod hosted;
mod queue;
mod shared_job;
mod unloadable;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use drydock_core::text::{self, count};
use drydock_core::{
    Contest, JobFolder, JobResults, NetworkPolicy, OrLog, Outcomes, PlannedTrial, TrialRecord,
    VERSION, Validity,
};
use drydock_inputs::task::Step;
use tokio_util::sync::CancellationToken;
use tracing::info;

pub use self::hosted::{HostedBatch, HostedRun};
use self::queue::{Round, Scheduler};
pub use self::shared_job::{RunningTrial, SharedJobs};
use crate::blocking::blocking;
use crate::challenge::{Allowance, Rounds, ask_to_rerun};
use crate::connection::Connection;
use crate::job::{Job, Work};
use crate::trial::Allotment;
use crate::{log, metrics};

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
    folder: impl Into<Arc<JobFolder>>,
    mut connection: Connection,
    announce: impl Fn(usize),
) -> Result<JobOutcome> {
    let folder = folder.into();
    // `resume` goes back to the same engine. The stored format calls that the plan's cluster.
    let placement = &connection.placement;
    job.plan.cluster = placement.is_worth_storing().then(|| placement.clone());
    job.plan.folder = Some(fs_err::canonicalize(&folder.path)?);
    folder.write_plan(&job.plan)?;
    job.keep_agents(&folder.path)?;
    log::write_to(&folder.path).or_log("opening the job's log");
    if !job.has_running_trials() {
        folder.set_aside_killed_tries()?;
    }
    job.record_spending_in(&folder.path)?;
    warn_of_shortfalls(&job, &connection);
    warn_of_unused_files(&job, &connection);
    if connection.options.offline {
        warn_of_lost_networks(&job, &connection);
    }
    let so_far = results_so_far(&mut job, &folder.path);
    folder.write_summary(&so_far).or_log("writing the job's summary");
    let agents = text::list_names(job.plan.entries.iter().map(|entry| entry.label()), 20);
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
    if scheduler.job.has_running_trials() {
        // The next batch goes on with the job.
        let stop_reason = scheduler.stop_reason.get().cloned();
        return Ok(JobOutcome { results: results?, stop_reason, earlier_phases: Vec::new() });
    }
    scheduler.connection.engine.wait_for_background().await;

    let (folder, results) = (&scheduler.folder, results?);
    if let Err(error) = folder.tidy().and_then(|()| folder.write_summary(&results)) {
        scheduler.stop(format!("{error:#}"));
    }
    if let Err(error) = metrics::write(&results).await {
        let resume = format!("drydock resume {}", folder.path.display());
        scheduler.stop_reason.get_or_init(|| format!("{error:#}; mend that, and run `{resume}`"));
    }
    let how =
        if scheduler.connection.options.cancel.is_cancelled() { "was stopped" } else { "ended" };
    info!("the job {how} with {} left to run", count(results.count_unfinished(), "trial"));
    let stop_reason = scheduler.stop_reason.get().cloned().or_else(|| scheduler.load_failures());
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

/// Warns of what the files of the user's own agents ask for, and drydock does not do.
fn warn_of_unused_files(job: &Job, connection: &Connection) {
    let Work::Run(agents) = &job.work else { return };
    let mut warnings = BTreeSet::new();
    for agent in agents {
        warnings.extend(agent.warnings().iter().map(|it| format!("{}: {it}", agent.entry.name)));
    }
    warnings.into_iter().for_each(|warning| connection.options.events.warn(warning));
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
        let trials = missing.into_iter().map(|planned| (planned, None)).collect();
        self.run_all(trials, CancellationToken::new()).await;
        JobResults::load(&folder.path)
    }

    /// Runs a challenge's rounds, until one has nothing new to try.
    async fn run_rounds(
        self: &Arc<Self>,
        so_far: JobResults,
        announce: impl Fn(usize),
    ) -> Result<JobResults> {
        let JobResults { plan, path, contest, .. } = so_far;
        let contest = contest.context("the job is no challenge")?;
        let mut rounds = Rounds { contest, tried: Vec::new(), running: Vec::new() };
        let options = &self.connection.options;
        let hosted = self.job.hosted.as_ref();
        if let Some(run) = hosted {
            rounds.tried = run.resting(&plan);
            self.catch_up(run, &mut rounds).await;
        }
        while !options.cancel.is_cancelled() {
            let trials = rounds.next(&plan, &path)?;
            if trials.is_empty() && rounds.running.is_empty() {
                break;
            }
            self.load_entrants(&trials, &rounds.contest).await?;
            announce(trials.len());
            let has_progress = if let Some(run) = hosted {
                self.run_until_next_decision(run, trials, &mut rounds).await
            } else {
                let round = self.run_all(trials, CancellationToken::new()).await;
                let has_any = !round.tried.is_empty() || !round.unsaved.is_empty();
                self.learn(&mut rounds, round).await;
                has_any
            };
            if hosted.is_some_and(HostedRun::gives_way) {
                // No report is made of these results, so no trial is read for them.
                return Ok(JobResults::abridged(plan, &path, rounds.contest));
            } else if !has_progress {
                break;
            }
        }
        if let Some(run) = hosted.filter(|_| options.cancel.is_cancelled()) {
            run.batch.replan.run_until_cancelled(run.job.until_idle()).await;
        }
        Ok(JobResults::after_batch(plan, &path, rounds.contest, &rounds.tried))
    }

    /// Decides anew after a `round`. If that means paying for trials again, it asks first.
    async fn learn(&self, rounds: &mut Rounds, Round { tried, unsaved }: Round) {
        let (plan, options) = (&self.job.plan, &self.connection.options);
        if !unsaved.is_empty() && plan.settings.model.is_some() && !options.cancel.is_cancelled() {
            let trials = count(unsaved.len(), "trial");
            let summary = format!(
                "The saved work of {trials} could not be graded again, so only a new run will do."
            );
            if let Err(refusal) = ask_to_rerun(options, summary).await {
                self.stop(format!("{refusal:#}"));
            }
        }
        rounds.learn(plan, &self.folder.path, tried, &unsaved);
    }

    async fn load_entrants(
        self: &Arc<Self>,
        trials: &[(PlannedTrial, Option<Allowance>)],
        contest: &Contest,
    ) -> Result<()> {
        let runs = trials.iter().filter(|(planned, _)| !planned.is_regrade);
        let entries = BTreeSet::from_iter(runs.map(|(planned, _)| planned.entry));
        // One failure to load condemns only an agent that has never loaded, in this batch or an earlier one.
        let has_loaded = |entry: usize| {
            let mut trials = contest.outcomes.of_entry(entry).iter();
            trials.any(|trial| trial.validity == Validity::Settled && !trial.failed_to_load)
        };
        let entries = Vec::from_iter(entries.into_iter().map(|entry| (entry, has_loaded(entry))));
        let scheduler = self.clone();
        blocking(move || {
            let Self { job, folder, .. } = &*scheduler;
            let Work::Challenge(entrants) = &job.work else { return Ok(()) };
            for (entry, has_loaded) in entries {
                entrants.load(&job.plan, entry, &folder.path);
                if let Some(agent) = entrants.get(entry).filter(|_| has_loaded) {
                    agent.load_probe.loaded();
                }
            }
            Ok(())
        })
        .await
    }
}
