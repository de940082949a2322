//! Runs a job's missing trials, each as soon as it has its images and there is room.

mod admission;
mod built_in;
mod outage;

use std::{
    collections::HashMap,
    num::NonZeroU32,
    path::Path,
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::Result;
pub use built_in::run_built_in;
use jiff::Timestamp;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use self::admission::Admission;
use crate::{agent::{Agent, AgentImage}, trial::{self, TrialImages, Trial}};
use drydock_sandbox::{engine::Engine, images::Images};
use drydock_core::{limits::Limits, event::{Event, Events}, results::{FORMAT, Hashes, JobFolder, Plan, TrialRecord, JobResults, PlannedTrial, TimeSpan}, score::{AgentStop, Status}, Variables};
use drydock_gateway::{self, Fault, Gateway};
use drydock_inputs::task::Task;

/// The pause before each new try after a fault of the infrastructure.
const RETRY_PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(4)];

/// A plan with all that it names loaded. `tasks` and `agents` are in the plan's order.
pub struct Job {
    pub plan: Plan,
    pub tasks: Vec<Task>,
    pub agents: Vec<Agent>,
    pub gateway: Option<Gateway>,
    pub verifier_env: Variables,
    /// The job that this one grades again.
    pub earlier: Option<JobResults>,
}

/// How to run a job. None of this can change a score.
#[derive(Clone)]
pub struct Conditions {
    pub engine: Engine,
    pub concurrency: Option<NonZeroU32>,
    pub force_build: bool,
    /// Save the task container of a trial that fails.
    pub keep: bool,
    pub events: Events,
    pub cancel: CancellationToken,
}

struct Runner {
    job: Job,
    settings_hash: String,
    /// The place of each trial in the job that is graded again.
    places: HashMap<String, usize>,
    folder: Arc<JobFolder>,
    images: Images,
    admission: Admission,
    keep: bool,
    events: Events,
    cancel: CancellationToken,
    /// Why the job stopped itself.
    halt: OnceLock<String>,
}

impl Job {
    /// Runs `slots`, and removes their containers. Gives the reason if it had to stop early.
    pub async fn run(
        self,
        slots: Vec<PlannedTrial>,
        folder: Arc<JobFolder>,
        conditions: Conditions,
    ) -> Option<String> {
        let Conditions { engine, concurrency, force_build, keep, events, cancel } = conditions;
        engine.sweep_in_background();
        let earlier = self.earlier.iter().flat_map(|job| job.trials.iter().enumerate());
        let runner = Arc::new(Runner {
            settings_hash: self.plan.settings.hash(),
            places: earlier.map(|(place, trial)| (trial.planned.name.clone(), place)).collect(),
            job: self,
            folder,
            images: Images::new(engine.clone(), events.clone(), force_build),
            admission: Admission::new(concurrency, engine.machine()),
            events,
            keep,
            cancel: cancel.child_token(),
            halt: OnceLock::new(),
        });
        // Enough trials wait their turn for images to be built ahead, but not a whole challenge.
        let window = concurrency.map_or(0, |count| count.get() as usize) + 256;
        let (mut slots, mut waiting) = (slots.into_iter(), JoinSet::new());
        loop {
            while waiting.len() < window
                && !runner.cancel.is_cancelled()
                && let Some(slot) = slots.next()
            {
                let runner = runner.clone();
                waiting.spawn(async move { runner.see_through(&slot).await });
            }
            match waiting.join_next().await {
                None => break,
                Some(Ok(Ok(()))) => {}
                Some(Ok(Err(error))) => {
                    runner.stop(format!("results cannot be written: {error:#}"))
                }
                Some(Err(panic)) => runner.stop(format!("drydock has a bug: {panic}")),
            }
        }
        engine.wait_for_background().await;
        runner.halt.get().cloned()
    }
}

impl Runner {
    fn stop(&self, reason: String) {
        self.halt.get_or_init(|| reason);
        self.cancel.cancel();
    }

    /// Takes a trial from the queue to its result file.
    async fn see_through(&self, slot: &PlannedTrial) -> Result<()> {
        let plan = &self.job.plan;
        let loading = self
            .job
            .agents
            .get(slot.entry)
            .map(|agent| &agent.loading)
            .filter(|_| plan.challenge.is_some());
        let blank = || self.blank(slot, None);
        // An error is the record of a trial that need not start.
        let ready = async {
            let cast = TrialImages::gather(
                &self.images,
                &self.job.tasks[slot.task],
                self.job.agents.get(slot.entry),
            )
            .await
            .map_err(|error| TrialRecord {
                status: Status::InfraError,
                reason: Some(format!("{error:#}")),
                ..blank()
            })?;
            let scout = match loading {
                Some(loading) => loading
                    .wait()
                    .await
                    .map_err(|cause| unloaded(blank(), plan.tasks[slot.task].idle_reward, cause))?,
                None => None,
            };
            let (room, engine) =
                self.admission.admit(self.needs(slot, &cast), || self.ahead(slot, &cast)).await;
            Ok((cast, engine.unwrap_or_else(|| self.images.engine.clone()), (scout, room)))
        };
        let ready = self.cancel.run_until_cancelled(ready).await;
        let record = match ready.filter(|_| !self.cancel.is_cancelled()) {
            None => return Ok(()),
            Some(Err(record)) => self.folder.begin_trial(&slot.name).map(|_| record)?,
            Some(Ok((cast, engine, _held))) => {
                let record = Box::pin(self.with_retries(slot, &cast, &engine)).await?;
                match loading.zip(record.agent_stop) {
                    Some((loading, AgentStop::LoadFailed)) => {
                        loading.settle(Err(record.agent_message.clone().unwrap_or_default()))
                    }
                    Some((loading, _)) => loading.settle(Ok(())),
                    None => {}
                }
                record
            }
        };
        self.folder.end_trial(plan, slot, &record)?;
        self.events.send(Event::Finished(Box::new(record)));
        Ok(())
    }

    /// The task container's limits, with the memory of the largest container that runs beside it.
    fn needs(&self, slot: &PlannedTrial, cast: &TrialImages) -> Limits {
        let (task, settings) = (&self.job.tasks[slot.task], &self.job.plan.settings);
        let verifiers = task
            .steps
            .iter()
            .filter_map(|step| Some(settings.limits(step.separate.as_ref()?.limits)));
        let agent = matches!(cast.agent, AgentImage::Image(_)).then_some(settings.agent_limits);
        let beside = verifiers.chain(agent).map(|limits| limits.memory_mb).max().unwrap_or(0);
        let own = settings.limits(task.environment.limits);
        Limits { memory_mb: own.memory_mb.saturating_add(beside), ..own }
    }

    /// Starts a trial's containers before its turn, unless it is only to be graded again.
    fn ahead(&self, slot: &PlannedTrial, cast: &TrialImages) -> Option<Engine> {
        let Job { tasks, plan, earlier, .. } = &self.job;
        let start = || trial::ahead(&self.images.engine, &tasks[slot.task], cast, &plan.settings);
        earlier.is_none().then(start)
    }

    async fn with_retries(&self, slot: &PlannedTrial, cast: &TrialImages, engine: &Engine) -> Result<TrialRecord> {
        let mut retries = 0;
        loop {
            let folder = self.folder.begin_trial(&slot.name)?;
            let mut record = TrialRecord { retries, ..self.blank(slot, Some(cast)) };
            self.try_once(slot, cast, engine, &folder, &mut record).await?;
            let pause =
                RETRY_PAUSES.get(retries as usize).filter(|_| record.status == Status::InfraError);
            let Some(pause) = pause.filter(|_| !self.cancel.is_cancelled()) else {
                return Ok(record);
            };
            self.events.send(Event::Retrying {
                trial: slot.name.clone(),
                cause: record.reason.clone().unwrap_or_default(),
            });
            if !self.recover(*pause).await {
                return Ok(record);
            }
            retries += 1;
        }
    }

    async fn try_once(
        &self,
        slot: &PlannedTrial,
        cast: &TrialImages,
        engine: &Engine,
        folder: &Path,
        record: &mut TrialRecord,
    ) -> Result<()> {
        let Job { plan, gateway, earlier, .. } = &self.job;
        let replay =
            plan.replay_of.as_ref().map(|job| job.join(&slot.name).join(gateway::MODEL_CALLS_FILE));
        let tap = gateway
            .as_ref()
            .map(|gateway| gateway.open(folder.join(gateway::MODEL_CALLS_FILE), replay))
            .transpose()?;
        let (mut fault, lifetime) =
            (None, trial::lifetime(&self.job.tasks[slot.task], &plan.settings));
        let trial = Trial {
            engine: &engine.lasting(lifetime),
            events: &self.events,
            settings: &plan.settings,
            verifier_env: &self.job.verifier_env,
            task: &self.job.tasks[slot.task],
            end_leftovers: plan.settings.end_leftovers || plan.tasks[slot.task].end_leftovers,
            keep: self.keep,
            cast,
            tap: tap.as_ref(),
            folder,
            record,
            fault: &mut fault,
        };
        let work = async {
            match earlier.as_ref().and_then(|job| {
                Some((job, job.trials[*self.places.get(&slot.name)?].record.as_ref()?))
            }) {
                Some((job, old)) => trial.regrade(old, &job.path.join(&slot.name)).await,
                None => trial.run(&self.job.agents[slot.entry]).await,
            }
        };
        let outcome = self.cancel.run_until_cancelled(work).await;
        if let Some(tap) = &tap {
            record.usage = tap.close().await.usage;
            record.usage.cost_usd.map_or(Ok(()), |cost| self.folder.note_spending(cost))?;
        }
        if earlier.is_none() {
            record.time = TimeSpan::since(record.time.started_at);
        }
        if let Some(Fault::WrongKey(cause) | Fault::JobBudget(cause)) = &fault {
            self.stop(cause.clone());
        }
        (record.status, record.reason) = match outcome {
            Some(Ok(())) => return Ok(()),
            Some(Err(error)) if !matches!(fault, Some(Fault::JobBudget(_))) => {
                (Status::InfraError, Some(format!("{error:#}")))
            }
            _ => (
                Status::Cancelled,
                Some(self.halt.get().map_or("interrupted", String::as_str).to_owned()),
            ),
        };
        Ok(())
    }

    /// The record of a trial that has not begun.
    fn blank(&self, slot: &PlannedTrial, cast: Option<&TrialImages>) -> TrialRecord {
        let (task, entry, settings) = (
            &self.job.tasks[slot.task],
            &self.job.plan.entries[slot.entry],
            &self.job.plan.settings,
        );
        TrialRecord {
            format: FORMAT,
            version: drydock_core::VERSION.to_owned(),
            name: slot.name.clone(),
            task: task.name.clone(),
            attempt: slot.attempt,
            agent: entry.name.clone(),
            status: Status::Cancelled,
            reason: None,
            reward: None,
            rewards: Default::default(),
            steps: Vec::new(),
            agent_stop: None,
            agent_message: None,
            agent_metadata: None,
            flags: Default::default(),
            usage: Default::default(),
            usage_is_self_reported: false,
            hashes: Hashes {
                agent: entry.hash.clone(),
                task: task.hash.clone(),
                settings: self.settings_hash.clone(),
            },
            image: cast.map(|cast| cast.task.main.id.clone()),
            architecture: cast.map(|cast| cast.task.main.architecture.clone()),
            limits: settings.limits(task.environment.limits),
            agent_network: settings.network.apply(&task.steps[0].agent.network),
            verifier_network: settings.verifier_network.apply(&task.steps[0].verifier.network),
            verifier_mode: task.verifier_mode(),
            agent_on_host: entry.agent.on_host,
            peak_memory_bytes: None,
            cpu_seconds: None,
            kept_image: None,
            retries: 0,
            time: TimeSpan::since(Timestamp::now()),
            phases: Default::default(),
        }
    }
}

/// The record of a trial whose agent is known not to load: it earns what doing nothing earns.
fn unloaded(blank: TrialRecord, idle_reward: f64, cause: String) -> TrialRecord {
    TrialRecord {
        status: Status::Graded,
        reason: Some("not run, since the agent failed to load in another trial".to_owned()),
        reward: Some(idle_reward),
        rewards: [("reward".to_owned(), idle_reward)].into(),
        agent_stop: Some(AgentStop::LoadFailed),
        agent_message: Some(cause),
        ..blank
    }
}
