//! Runs one round of a job's trials: queues them, retries those that the infrastructure failed, and
//! stores their results.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Result;
use drydock_core::{
    Cause, Event, Flag, JobFolder, PlannedTrial, Remedy, Slot, Status, TrialRecord, awake,
};
use drydock_gateway::Budget;
use drydock_sandbox::engine_timeout;
use drydock_sandbox::images::Images;
use futures_util::future::OptionFuture;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, info, info_span, warn};

use crate::admission::{Permits, RetryShare};
use crate::agent::ProbeGuard;
use crate::challenge::Allowance;
use crate::connection::Connection;
use crate::job::{Job, Work};
use crate::request::RunOptions;
use crate::trial::{self, Trial, TrialImages, record_of_unloadable, record_without_images};

const DEFAULT_RETRIES: u32 = 2;
/// The pause before each retry, in seconds. The last is repeated.
const RETRY_PAUSES: [u64; 4] = [1, 4, 16, 60];
/// How many trials may be queued, beyond those that run. Queued trials get their images built
/// early. The limit keeps a challenge of 100,000 trials from holding them all in memory.
const MAX_QUEUED: usize = 256;

pub struct Scheduler {
    pub job: Job,
    pub folder: Arc<JobFolder>,
    pub connection: Connection,
    pub images: Images,
    pub stop_reason: OnceLock<String>,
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
pub struct Round {
    /// Those that had their turn, whether or not they got a result.
    pub tried: Vec<Slot>,
    /// Regrades in place whose saved work was not enough.
    pub unsaved: Vec<Slot>,
}

/// What became of one trial.
#[derive(Clone, Copy, PartialEq)]
pub enum Turn {
    Taken,
    /// It had its turn, and the infrastructure failed it.
    Failed,
    /// The job was stopped, its round was closed, its agent does not load, or its participant could not afford it.
    NotTaken,
    NothingToRegrade,
}

impl Scheduler {
    /// Gives each trial a tokio task of its own, and returns once all have ended. Once the round is
    /// `closed`, no more start.
    pub async fn run_all(
        self: &Arc<Self>,
        trials: Vec<(PlannedTrial, Option<Allowance>)>,
        closed: CancellationToken,
    ) -> Round {
        let mut round = Round::default();
        let running = self.connection.admission.fixed_limit();
        let mut trials = trials.into_iter();
        let mut spawned = JoinSet::new();
        loop {
            while spawned.len() < running + MAX_QUEUED
                && !self.connection.options.cancel.is_cancelled()
                && !closed.is_cancelled()
                && let Some((planned, allowance)) = trials.next()
            {
                let (scheduler, closed) = (self.clone(), closed.clone());
                let span = info_span!("trial", name = %planned.name);
                let run = async move {
                    (planned.slot(), scheduler.run_trial(&planned, allowance, &closed).await)
                };
                spawned.spawn(run.instrument(span));
            }
            match spawned.join_next().await {
                None => return round,
                Some(Ok((slot, Ok(Turn::Taken | Turn::Failed)))) => round.tried.push(slot),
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
    pub fn stop(&self, reason: String) {
        tracing::error!("the job is stopping: {reason}");
        self.stop_reason.get_or_init(|| drydock_core::secret::redact(&reason).into());
        self.connection.options.cancel.cancel();
    }

    /// Takes one trial from the queue to its `result.json`.
    async fn run_trial(
        &self,
        planned: &PlannedTrial,
        allowance: Option<Allowance>,
        closed: &CancellationToken,
    ) -> Result<Turn> {
        let cancel = &self.connection.options.cancel;
        let may_start = || {
            !cancel.is_cancelled()
                && !self.is_abandoned(planned)
                && allowance.as_ref().is_none_or(Allowance::lets_a_trial_start)
        };
        if !may_start() {
            return Ok(Turn::NotTaken);
        }
        let slot =
            OptionFuture::from(self.job.row(planned).slots.as_deref().map(Semaphore::acquire));
        let Some(_slot) = cancel.run_until_cancelled(slot).await else { return Ok(Turn::NotTaken) };
        let queued = tokio::select! {
            biased;
            () = cancel.cancelled() => None,
            () = self.abandoned(planned) => None,
            queued = self.wait_in_queue(planned, closed) => queued,
        };
        let is_due = |queued: &Queued| match queued {
            Queued::Skipped(_) => !cancel.is_cancelled(),
            Queued::Ready(..) => may_start(),
        };
        let Some(queued) = queued.filter(is_due) else { return Ok(Turn::NotTaken) };
        let budget = allowance.as_ref().map(|allowance| allowance.budget.clone());
        // The future is large, and this keeps it out of the trials that are only queued.
        let start = |budget| Box::pin(self.start(planned, queued, budget));
        let Some(run) = &self.job.hosted else { return start(budget).await };
        let Some(mut running) = run.begin(&self.job.plan, planned, budget.clone(), closed) else {
            return Ok(Turn::NotTaken);
        };
        running.turn = start(budget).await?;
        Ok(running.turn)
    }

    /// Runs a trial that has left the queue, and stores its result.
    async fn start<'a>(
        &'a self,
        planned: &PlannedTrial,
        queued: Queued<'a>,
        budget: Option<Budget>,
    ) -> Result<Turn> {
        let RunOptions { cancel, events, .. } = &self.connection.options;
        let record = match queued {
            Queued::Skipped(record) => {
                self.folder.begin_trial(&planned.name)?;
                record
            }
            Queued::Ready(mut trial, mut permits, _probe) => {
                trial.budget = budget;
                let record = self.run_with_retries(&trial, &mut permits).await?;
                if let Some(agent) = self.job.agent(planned)
                    && agent.load_probe.learn_from(&record)
                {
                    self.abandon(agent);
                }
                record
            }
        };
        let turn = if record.status == Status::InfraError { Turn::Failed } else { Turn::Taken };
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
            return Ok(if not_regraded.is_some() { Turn::NothingToRegrade } else { turn });
        }
        self.folder.write_try(&self.job.plan, planned, &record)?;
        self.folder.end_trial(&planned.name)?;
        match record.reward {
            Some(reward) => info!("ended with the reward {reward}"),
            None if record.lacks_single_reward() => info!("ended with no single reward"),
            None => warn!("ended as {}: {}", record.status, record.reason.as_deref().unwrap_or("")),
        }
        events.send(Event::Finished { record: Box::new(record) });
        Ok(turn)
    }

    /// Waits for a trial's images, and then for its turn unless the round is `closed`. A build goes on
    /// regardless, or one that takes longer than a round would never end.
    async fn wait_in_queue<'a>(
        &'a self,
        planned: &'a PlannedTrial,
        closed: &CancellationToken,
    ) -> Option<Queued<'a>> {
        let job = &self.job;
        if let Work::Challenge(entrants) = &job.work
            && let Some(error) = entrants.failure(planned.entry).filter(|_| !planned.is_regrade)
        {
            return Some(Queued::Skipped(record_without_images(job, planned, error)));
        }
        match TrialImages::of_trial(&self.images, job, planned).await {
            // As a closed round's line empties, each trial would otherwise come first, and start containers.
            Ok(images) => tokio::select! {
                biased;
                () = closed.cancelled() => None,
                queued = self.wait_for_turn(planned, images) => Some(queued),
            },
            Err(error) => Some(Queued::Skipped(record_without_images(job, planned, &error))),
        }
    }

    /// Waits for word that a trial's agent loads, and for room on the engine.
    async fn wait_for_turn<'a>(
        &'a self,
        planned: &'a PlannedTrial,
        images: TrialImages<'a>,
    ) -> Queued<'a> {
        let job = &self.job;
        let mut probe = None;
        if let Some(agent) = job.agent(planned).filter(|agent| agent.is_entrant) {
            match agent.load_probe.wait().await {
                Ok(guard) => probe = guard,
                Err(why) => return Queued::Skipped(record_of_unloadable(job, planned, why)),
            }
        }
        let front_of_team = job.hosted.as_ref().map(|run| run.front_of_team(&job.plan, planned));
        let _front_of_team = OptionFuture::from(front_of_team).await;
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
        let RunOptions { cancel, events, max_retries, .. } = &self.connection.options;
        let pause = |retry: u32| RETRY_PAUSES[(retry as usize).min(RETRY_PAUSES.len() - 1)];
        let mut pauses =
            (0..max_retries.unwrap_or(DEFAULT_RETRIES)).map(pause).map(Duration::from_secs);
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
            // The organizer pays for a try that the infrastructure failed.
            if let Some(budget) =
                trial.budget.as_ref().filter(|_| record.status == Status::InfraError)
            {
                budget.refund(record.usage.cost_usd.unwrap_or(0.0));
            }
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
