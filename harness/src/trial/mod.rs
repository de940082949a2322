//! One try at one trial: container, agent, verifier, record.

mod artifacts;
mod regrade;
mod script;
mod verify;

use std::{future::pending, path::Path, time::Duration};

use anyhow::{Result, anyhow};
use drydock_bridge::{Allowance, Finish};
use drydock_guest::{Admit, Findings, Settle};
use jiff::Timestamp;
pub use script::Script;

use self::verify::{Verdict, Verifier};
use crate::{
    agent::{Agent, Berth, Readiness, Stopped, Turn},
    engine::{Engine, Image},
    event::{Event, Events},
    gateway::{Fault, Tap, Usage},
    results::{Flag, Record, Settings, Span},
    sandbox::{Sandbox, Setup, Trouble},
    score::{AgentStop, Status},
    task::{Environment, Task, Variables},
    text, trajectory,
};

pub const AGENT_LOGS: &str = "/logs/agent";
/// For each folder of logs.
const LOG_ALLOWANCE: Allowance = Allowance { bytes: 100 << 20, entries: 2_000 };
const MAX_METADATA_BYTES: usize = 64 << 10;

/// The images that a trial needs.
#[derive(Clone)]
pub struct Cast {
    pub task: Image,
    pub verifier: Option<Image>,
    pub agent: Readiness,
}

pub struct Trial<'a> {
    pub engine: &'a Engine,
    pub events: &'a Events,
    pub settings: &'a Settings,
    /// The job's variables for the verifier, with secrets filled in.
    pub verifier_env: &'a Variables,
    pub task: &'a Task,
    pub end_leftovers: bool,
    pub cast: &'a Cast,
    pub tap: Option<&'a Tap>,
    pub folder: &'a Path,
    /// Filled in as the trial goes, so that one cut short still says how far it got.
    pub record: &'a mut Record,
    /// What the gateway found wrong, once the agent has stopped.
    pub fault: &'a mut Option<Fault>,
}

impl Trial<'_> {
    /// Runs the trial. An error is the infrastructure's fault; all else is in the record.
    pub async fn run(mut self, agent: &Agent) -> Result<()> {
        match self.attempt(agent).await {
            Ok(()) => Ok(()),
            Err(Trouble::Infrastructure(error)) => Err(error),
            Err(trouble) => {
                self.record.agent_stop.get_or_insert(AgentStop::Crashed);
                self.record.status = Status::SandboxLost;
                self.record.reason = Some(trouble.to_string());
                Ok(())
            }
        }
    }

    async fn attempt(&mut self, agent: &Agent) -> Result<(), Trouble> {
        let began = self.enter("starting");
        let task = self.task;
        let own = self.start(&task.environment, &self.cast.task, self.record.agent_online);
        let berth = agent.berth(&self.cast.agent, self.engine, self.settings.agent_limits);
        let (mut sandbox, berth) = tokio::try_join!(own, berth)?;
        let user = task.agent.user.as_ref().unwrap_or(&sandbox.user).clone();
        let watch = task.separate.is_none() && agent.is_autonomous();
        sandbox.control(Admit { user, watch }).await.map_err(anyhow::Error::from)?;
        self.record.phases.environment_setup = Some(Span::since(began));

        self.agents_turn(agent, berth, &sandbox).await?;

        let began = self.enter("grading");
        let (kept, fresh) = tokio::join!(self.keep_work(agent, &sandbox), self.start_verifier());
        self.record.flag(Flag::ArtifactsLeftOut, kept?);
        match fresh? {
            Some(fresh) => {
                drop(sandbox);
                self.grade_artifacts(&fresh).await?;
            }
            None => {
                sandbox.set_online(self.record.verifier_online).await?;
                let verdict = self.verifier().run(&sandbox, self.folder).await?;
                self.note_verdict(verdict);
            }
        }
        self.record.phases.verifier = Some(Span::since(began));
        Ok(())
    }

    /// Runs the agent, and then sees to it that nothing it asked for is still in flight.
    async fn agents_turn(
        &mut self,
        agent: &Agent,
        berth: Berth,
        sandbox: &Sandbox,
    ) -> Result<(), Trouble> {
        let began = self.enter("agent");
        let task = self.task;
        let turn = Turn {
            task,
            sandbox,
            folder: self.folder,
            session_id: &self.record.name.clone(),
            timeout: self.scaled(task.agent.timeout),
            model: self.settings.model.as_ref().map(|model| model.label()),
            tap: self.tap,
        };
        let halted =
            async { if let Some(tap) = self.tap { tap.halted().await } else { pending().await } };
        let stopped = tokio::select! {
            biased;
            () = sandbox.closed() => Err(sandbox.lost().await),
            () = halted => Ok(None),
            stopped = agent.run(berth, &turn) => stopped.map(Some),
        };
        let settled = sandbox
            .control(Settle { end_leftovers: self.end_leftovers || task.separate.is_some() });
        let settled = match stopped {
            Ok(stopped) => {
                self.note_stop(stopped, began);
                settled.await
            }
            Err(trouble) => Err(trouble),
        };
        self.meter().await?;
        self.note_findings(settled?);

        Ok(())
    }

    fn enter(&self, phase: &'static str) -> Timestamp {
        self.events.send(Event::Phase { trial: self.record.name.clone(), phase });
        Timestamp::now()
    }

    fn scaled(&self, timeout: Duration) -> Duration {
        timeout.mul_f64(self.settings.timeout_multiplier)
    }

    async fn start(
        &self,
        environment: &Environment,
        image: &Image,
        online: bool,
    ) -> Result<Sandbox> {
        let Environment { limits, workdir, env, files, .. } = environment;
        let setup = Setup {
            image,
            limits: self.settings.limits(*limits),
            online,
            workdir: workdir.as_deref(),
            env: env.clone(),
            confined: false,
        };
        let sandbox = Sandbox::start(self.engine, setup).await?;
        if let Some(files) = files {
            sandbox.upload(files, &sandbox.workdir).await?;
        }
        Ok(sandbox)
    }

    async fn start_verifier(&self) -> Result<Option<Sandbox>> {
        let Some((environment, image)) =
            self.task.separate.as_ref().zip(self.cast.verifier.as_ref())
        else {
            return Ok(None);
        };
        self.start(environment, image, self.record.verifier_online).await.map(Some)
    }

    /// Closes the gateway to the agent. A fault of the provider ends the trial ungraded.
    async fn meter(&mut self) -> Result<()> {
        let Some(tap) = self.tap else { return Ok(()) };
        let metered = tap.close().await;
        if metered.limit_reached
            && self.record.agent_stop.is_some_and(|stop| stop != AgentStop::Timeout)
        {
            self.record.agent_stop = Some(AgentStop::Budget);
        }
        let Some(fault) = metered.fault else { return Ok(()) };
        match self.fault.insert(fault) {
            Fault::ReplayMismatch(how) => {
                self.record.agent_stop = Some(AgentStop::Crashed);
                self.record.agent_message = Some(how.clone());
                self.record.flag(Flag::ReplayMismatch, vec![how.clone()]);
                Ok(())
            }
            Fault::Outage(cause) | Fault::WrongKey(cause) | Fault::JobBudget(cause) => {
                Err(anyhow!("{cause}"))
            }
        }
    }

    /// Saves what the agent left in the task container, and says what had to be left out.
    async fn keep_work(&self, agent: &Agent, sandbox: &Sandbox) -> Result<Vec<String>, Trouble> {
        keep_logs(sandbox, AGENT_LOGS, &self.folder.join("agent")).await?;
        if agent.is_autonomous() {
            let about = trajectory::About {
                session_id: &self.record.name,
                agent: &self.record.agent,
                version: &self.record.hashes.agent,
                model: self.settings.model.as_ref().map(|model| model.name.as_str()),
                instruction: &self.task.instruction,
            };
            tokio::task::block_in_place(|| trajectory::write_if_missing(self.folder, about))?;
        }
        artifacts::collect(sandbox, &self.task.artifacts, self.folder).await
    }

    /// The artifacts are the agent's work, so a verifier that they break gives no reward.
    async fn grade_artifacts(&mut self, fresh: &Sandbox) -> Result<()> {
        let graded = async {
            artifacts::restore(fresh, &self.task.artifacts, self.folder).await?;
            self.verifier().run(fresh, self.folder).await
        };
        let verdict = match graded.await {
            Ok(verdict) => verdict,
            Err(Trouble::Infrastructure(error)) => return Err(error),
            Err(trouble) => {
                Verdict { rewards: Err(format!("the verifier failed: {trouble}")), remark: None }
            }
        };
        self.note_verdict(verdict);
        Ok(())
    }

    fn verifier(&self) -> Verifier<'_> {
        let env =
            self.task.verifier.env.clone().into_iter().chain(self.verifier_env.clone()).collect();
        let timeout = self.scaled(self.task.verifier.timeout);
        Verifier { task: self.task, env, timeout, online: self.record.verifier_online }
    }

    fn note_stop(&mut self, stopped: Option<Stopped>, began: Timestamp) {
        let started_at = stopped.as_ref().and_then(|stopped| stopped.started_at);
        self.record.phases.agent_setup =
            started_at.map(|finished_at| Span { started_at: began, finished_at });
        self.record.phases.agent_execution = Some(Span::since(started_at.unwrap_or(began)));
        let Some(Stopped { stop, finish, .. }) = stopped else { return };
        let Finish {
            summary, input_tokens, cached_tokens, output_tokens, cost_usd, metadata, ..
        } = finish;
        self.record.agent_stop = Some(stop);
        self.record.agent_message = summary.map(|summary| text::shorten(&summary, 10_000));
        self.record.agent_metadata = metadata
            .filter(|metadata| serde_json::json!(metadata).to_string().len() <= MAX_METADATA_BYTES);
        // With a gateway, its meter is the only count.
        if self.tap.is_none() {
            let [input_tokens, cached_tokens, output_tokens] =
                [input_tokens, cached_tokens, output_tokens]
                    .map(|count| count.unwrap_or(0).min(1 << 40));
            let cost_usd = cost_usd.filter(|cost| (0.0..1e9).contains(cost));
            self.record.usage =
                Usage { calls: 0, input_tokens, cached_tokens, output_tokens, cost_usd };
            self.record.usage_is_self_reported = self.record.usage != Usage::default();
        }
    }

    fn note_findings(&mut self, findings: Findings) {
        self.record.peak_memory_bytes = findings.peak_memory_bytes;
        self.record.cpu_seconds = findings.cpu_seconds;
        if self.task.separate.is_none() {
            self.record.flag(Flag::ProcessesLeftRunning, findings.processes);
        }
        self.record.flag(Flag::WroteTests, findings.test_writes);
        self.record.flag(Flag::WroteVerifierLogs, findings.reward_writes);
        self.record.flag(Flag::ExecutablesReplaced, findings.executables);
    }

    fn note_verdict(&mut self, Verdict { rewards, remark }: Verdict) {
        let in_range = |rewards: crate::score::Rewards| match self.settings.reward_range {
            Some([low, high]) if !(low..=high).contains(&rewards.overall()) => Err(format!(
                "the reward {} is outside the range {low} to {high}",
                rewards.overall()
            )),
            _ => Ok(rewards),
        };
        match rewards.and_then(in_range) {
            Ok(rewards) => {
                (self.record.status, self.record.reason) = (Status::Graded, remark);
                self.record.reward = Some(rewards.overall());
                self.record.rewards = rewards.into_named();
            }
            Err(why) => {
                self.record.status = Status::NoReward;
                self.record.reason =
                    Some(remark.map_or(why.clone(), |remark| format!("{why} ({remark})")));
            }
        }
    }
}

/// Saves a folder of logs, as far as its allowance goes.
pub async fn keep_logs(sandbox: &Sandbox, remote: &str, local: &Path) -> Result<(), Trouble> {
    let mut allowance = LOG_ALLOWANCE;
    sandbox.download(remote, local, &mut allowance, &|_| true).await.map(drop)
}
