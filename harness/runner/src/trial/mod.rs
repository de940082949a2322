//! One try at one trial: container, agent, verifier, record.

mod artifacts;
mod cast;
mod notes;
mod regrade;
mod script;
mod stage;
mod verify;

use std::{
    future::pending,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;
pub use cast::{TrialImages, EnvironmentImages};
use drydock_bridge::Allowance;
use drydock_guest::{BeginTurn, EndTurn, StopCommands};
use jiff::Timestamp;
pub use script::Script;
pub use stage::{ahead, lifetime, prepare, start};

use self::verify::{Verdict, Verifier};
use crate::agent::{Agent, AgentRuntime, Turn};
use drydock_sandbox::{engine::Engine, images, sandbox::{Sandbox, SandboxError}};
use drydock_core::{event::{Event, Events}, network::{self, NetworkPolicy}, results::{Flag, TrialRecord, Settings, TimeSpan, StepRecord}, score::{AgentStop, Rewards, Status}, Variables, trajectory};
use drydock_gateway::{Fault, GatewaySession};
use drydock_inputs::task::{RewardStrategy, Step, Task};

pub const AGENT_LOGS: &str = "/logs/agent";
/// For each folder of logs.
const LOG_ALLOWANCE: Allowance = Allowance { bytes: 100 << 20, entries: 2_000 };

pub struct Trial<'a> {
    pub engine: &'a Engine,
    pub events: &'a Events,
    pub settings: &'a Settings,
    /// The job's variables for the verifier, with secrets filled in.
    pub verifier_env: &'a Variables,
    pub task: &'a Task,
    pub end_leftovers: bool,
    /// Save the task container if the trial fails.
    pub keep: bool,
    pub cast: &'a TrialImages,
    /// Taken when it is closed.
    pub tap: Option<&'a GatewaySession>,
    pub folder: &'a Path,
    /// Filled in as the trial goes, so that one cut short still says how far it got.
    pub record: &'a mut TrialRecord,
    /// What the gateway found wrong, once the agent has stopped.
    pub fault: &'a mut Option<Fault>,
}

impl Trial<'_> {
    /// Runs the trial. An error is the infrastructure's fault; all else is in the record.
    pub async fn run(mut self, agent: &Agent) -> Result<()> {
        let verdict = match self.attempt(agent).await {
            Err(SandboxError::Infrastructure(error)) => return Err(error),
            verdict => verdict,
        };
        self.meter().await?;
        match verdict {
            Ok(verdict) => self.note_verdict(verdict),
            Err(trouble) => {
                self.record.agent_stop.get_or_insert(AgentStop::Crashed);
                (self.record.status, self.record.reason) =
                    (Status::SandboxLost, Some(trouble.to_string()));
            }
        }
        if agent.is_autonomous() {
            let about = trajectory::About {
                session_id: &self.record.name,
                agent: &self.record.agent,
                version: &self.record.hashes.agent,
                model: self.settings.model.as_ref().map(|model| model.name.as_str()),
                instruction: &self.task.steps[0].instruction,
            };
            tokio::task::block_in_place(|| trajectory::write_if_missing(self.folder, about))?;
        }
        Ok(())
    }

    async fn attempt(&mut self, agent: &Agent) -> Result<Verdict, SandboxError> {
        let began = self.enter("starting");
        let (mut sandbox, berth) = self.start_first(agent).await?;
        self.record.phases.environment_setup = Some(TimeSpan::since(began));
        let verdict = self.take_steps(agent, berth, &mut sandbox).await;
        if let (Err(_), Some(reading)) = (&verdict, sandbox.latest_reading().await) {
            self.note_last_use(reading);
        }
        verdict
    }

    async fn take_steps(
        &mut self,
        agent: &Agent,
        berth: AgentRuntime,
        sandbox: &mut Sandbox,
    ) -> Result<Verdict, SandboxError> {
        let (task, mut berth, mut earned) = (self.task, Some(berth), Vec::new());
        let mut verdict = Verdict { rewards: Err("no step ran".to_owned()), remark: None };
        for (place, step) in task.steps.iter().enumerate() {
            let folder = self.folder_of(step)?;
            let berth = match berth.take() {
                Some(first) => first,
                None => self.berth(self.engine, agent).await?,
            };
            self.set_up(place, agent, sandbox, &folder).await?;
            self.agents_turn(step, agent, berth, sandbox, &folder).await?;
            verdict = self.grade(place, sandbox, &folder).await?;
            let Ok(rewards) = &verdict.rewards else { break };
            let named = step
                .name
                .clone()
                .map(|name| StepRecord { name, rewards: rewards.clone().into_named() });
            self.record.steps.extend(named);
            earned.push(rewards.clone());
            if !rewards.reach(&step.min_reward) {
                break;
            }
        }
        if let Some(mean) =
            Rewards::mean_of(&earned).filter(|_| task.reward_strategy == RewardStrategy::Mean)
        {
            verdict.rewards = verdict.rewards.and(Ok(mean));
        }
        if self.keep && !verdict.rewards.as_ref().is_ok_and(|rewards| rewards.overall() >= 1.0) {
            let tag = format!("kept-{}", uuid::Uuid::new_v4().simple());
            let kept = sandbox.commit(images::REPOSITORY, &tag).await;
            kept.map(|()| self.record.kept_image = Some(format!("{}:{tag}", images::REPOSITORY)))
                .unwrap_or_else(|error| self.events.send(Event::Warning(format!("{error:#}"))));
        }
        Ok(verdict)
    }

    async fn berth(&self, engine: &Engine, agent: &Agent) -> Result<AgentRuntime> {
        agent.berth(&self.cast.agent, engine, self.settings.agent_limits).await
    }

    fn folder_of(&self, step: &Step) -> Result<PathBuf> {
        let Some(name) = &step.name else { return Ok(self.folder.to_owned()) };
        let folder = self.folder.join("steps").join(name);
        drydock_core::results::make_step_folder(&folder)?;
        Ok(folder)
    }

    /// Readies the task container for a step, and lets the agent in.
    async fn set_up(
        &self,
        place: usize,
        agent: &Agent,
        sandbox: &mut Sandbox,
        folder: &Path,
    ) -> Result<(), SandboxError> {
        let step = &self.task.steps[place];
        let network = self.settings.network.apply(&step.agent.network);
        let ready = async {
            if place > 0 {
                // The step before has left its tests and logs, and perhaps a proxy.
                sandbox.call_guest(StopCommands {}).await?;
                for leftovers in ["/tests", "/logs/verifier", AGENT_LOGS] {
                    sandbox.reset_folder(leftovers).await?;
                }
            }
            sandbox.set_online(network == NetworkPolicy::Public).await?;
            stage::prepare(sandbox, step, &network, folder).await?;
            let user = step.agent.user.as_ref().unwrap_or(&sandbox.user).clone();
            let env = network::open_proxy(sandbox, &network).await?;
            sandbox
                .call_guest(BeginTurn {
                    user,
                    env,
                    watch: step.separate.is_none() && agent.is_autonomous(),
                })
                .await
        };
        // Until an agent has been in, nothing can be its fault.
        ready.await.map_err(|trouble| {
            if place == 0 { SandboxError::Infrastructure(trouble.into()) } else { trouble }
        })
    }

    /// Runs the agent, and then sees to it that nothing it asked for is still in flight.
    async fn agents_turn(
        &mut self,
        step: &Step,
        agent: &Agent,
        berth: AgentRuntime,
        sandbox: &Sandbox,
        folder: &Path,
    ) -> Result<(), SandboxError> {
        let began = self.enter("agent");
        let turn = Turn {
            task: self.task,
            step,
            sandbox,
            trial: self.folder,
            folder,
            session_id: &self.record.name.clone(),
            timeout: self.scaled(step.agent.timeout),
            model: self.settings.model.as_ref().map(|model| model.label()),
            tap: self.tap,
            gateway_in_task: self.settings.gateway_in_task,
        };
        let halted =
            async { if let Some(tap) = turn.tap { tap.halted().await } else { pending().await } };
        let stopped = tokio::select! {
            biased;
            () = sandbox.closed() => return Err(sandbox.loss_cause().await),
            () = halted => None,
            trouble = sandbox.watch_disk() => return Err(trouble),
            stopped = agent.run(berth, &turn) => Some(stopped?),
        };
        let was_halted = stopped.is_none();
        self.note_stop(stopped, began);
        // Hooks may need the services that the agent started. Nothing else does, in separate mode.
        let end_leftovers =
            if step.separate.is_some() { step.collect.is_empty() } else { self.end_leftovers };
        let findings = sandbox.call_guest(EndTurn { end_leftovers }).await?;
        self.note_findings(step, findings);
        if was_halted {
            self.meter().await?;
        }
        sandbox.check_storage().await
    }

    async fn grade(
        &mut self,
        place: usize,
        sandbox: &mut Sandbox,
        folder: &Path,
    ) -> Result<Verdict, SandboxError> {
        let (step, began) = (&self.task.steps[place], self.enter("grading"));
        let keep_work = async {
            stage::run_hooks(sandbox, step).await?;
            keep_logs(sandbox, AGENT_LOGS, &folder.join("agent")).await?;
            let left_out = artifacts::collect(sandbox, &step.artifacts, folder).await;
            // In a full cluster, the verifier is waiting for this room.
            if step.separate.is_some() && place + 1 == self.task.steps.len() {
                sandbox.container.release();
            }
            left_out
        };
        let (left_out, fresh) = tokio::join!(keep_work, self.start_verifier(place));
        self.record.flag(Flag::ArtifactsLeftOut, left_out?);
        let verdict = match fresh? {
            Some(fresh) => self.grade_artifacts(step, &fresh, folder).await?,
            None => {
                let verifier = self.verifier(step);
                sandbox.set_online(verifier.network == NetworkPolicy::Public).await?;
                verifier.run(sandbox, folder).await?
            }
        };
        self.record.phases.verifier = Some(TimeSpan::since(began));
        Ok(self.within_range(verdict))
    }

    /// The artifacts are the agent's work, so a verifier that they break gives no reward.
    async fn grade_artifacts(
        &self,
        step: &Step,
        fresh: &Sandbox,
        folder: &Path,
    ) -> Result<Verdict> {
        let graded = async {
            artifacts::restore(fresh, &step.artifacts, folder).await?;
            self.verifier(step).run(fresh, folder).await
        };
        match graded.await {
            Ok(verdict) => Ok(verdict),
            Err(SandboxError::Infrastructure(error)) => Err(error),
            Err(trouble) => Ok(Verdict {
                rewards: Err(format!("the verifier failed: {trouble}")),
                remark: None,
            }),
        }
    }

    fn verifier<'s>(&self, step: &'s Step) -> Verifier<'s> {
        Verifier {
            step,
            env: step.verifier.env.clone().into_iter().chain(self.verifier_env.clone()).collect(),
            timeout: self.scaled(step.verifier.timeout),
            network: self.settings.verifier_network.apply(&step.verifier.network),
        }
    }

    fn enter(&self, phase: &'static str) -> Timestamp {
        self.events.send(Event::Phase { trial: self.record.name.clone(), phase });
        Timestamp::now()
    }

    fn scaled(&self, timeout: Duration) -> Duration {
        timeout.mul_f64(self.settings.timeout_multiplier)
    }
}

/// Saves a folder of logs, as far as its allowance goes.
pub async fn keep_logs(sandbox: &Sandbox, remote: &str, local: &Path) -> Result<(), SandboxError> {
    let mut allowance = LOG_ALLOWANCE;
    sandbox.download(remote, local, &mut allowance, &|_| true).await.map(drop)
}
